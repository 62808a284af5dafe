/* Numeric bounds of a formula, over a box of positions. */
#pragma once

#include "formulas.h"

/* Both ends are inside. One that reaches TK_OVERFLOW bounds nothing. */
typedef struct {
  tk_int low, high;
} tk_interval;

static tk_interval tk_between(tk_int a, tk_int b) {
  tk_interval ends = {tk_min(a, b), tk_max(a, b)};
  if (ends.low <= -TK_OVERFLOW || ends.high >= TK_OVERFLOW) ends.low = -TK_OVERFLOW, ends.high = TK_OVERFLOW;
  return ends;
}

/* For an operator that is monotonic in each operand. */
static tk_interval tk_corners(int op, tk_interval a, tk_interval b) {
  tk_interval first = tk_between(tk_apply(op, a.low, b.low), tk_apply(op, a.low, b.high));
  tk_interval last = tk_between(tk_apply(op, a.high, b.low), tk_apply(op, a.high, b.high));
  return tk_between(tk_min(first.low, last.low), tk_max(first.high, last.high));
}

static tk_interval tk_apply_to_intervals(int op, tk_interval a, tk_interval b) {
  tk_int reach = tk_max(-a.low, a.high), power;
  if (a.high == TK_OVERFLOW || b.high == TK_OVERFLOW) return tk_between(0, TK_OVERFLOW);
  if (a.low == a.high && b.low == b.high) return tk_corners(op, a, b);
  switch (op) {
    case TK_NONNEG:
    case TK_ADD:
    case TK_MUL:
    case TK_MIN:
    case TK_MAX: return tk_corners(op, a, b);
    case TK_ZERO: return tk_between(0, a.low <= 0 && a.high >= 0);
    case TK_BIT_LENGTH: return tk_between(0, tk_bit_length(reach));
    case TK_DIV:
      if (b.low > 0 || b.high < 0) return tk_corners(op, a, b);
      return b.low == 0 ? tk_between(tk_min(a.low, 0), tk_max(a.high, 0)) : tk_between(-reach, reach);
    case TK_MOD:
      if (b.low == b.high && tk_divide(a.low, b.low) == tk_divide(a.high, b.low)) return tk_corners(op, a, b);
      return tk_between(tk_min(b.low + 1, 0), tk_min(tk_max(b.high - 1, 0), a.low >= 0 ? a.high : TK_OVERFLOW));
    case TK_SHR: return b.low == b.high ? tk_corners(op, a, b) : tk_between(tk_min(a.low, 0), tk_max(a.high, 0));
    case TK_SHL:
      return b.low == b.high ? tk_corners(op, a, b)
                             : tk_corners(TK_MUL, a, tk_between(0, (tk_int)1 << tk_min(tk_max(b.high, 0), 63)));
    default: break;
  }
  if (op == TK_AND && (a.low >= 0 || b.low >= 0))
    return tk_between(0, a.low < 0 ? b.high : b.low < 0 ? a.high : tk_min(a.high, b.high));
  power = (tk_int)1 << tk_bit_length(tk_max(reach, tk_max(-b.low, b.high)));
  return tk_between(a.low >= 0 && b.low >= 0 ? 0 : -power, power - 1);
}

/* Holds every value of the formula, and is exact where the box is one point. */
static tk_interval tk_interval_of(const tk_evaluator *evaluator, const tk_interval *box, tk_formula formula) {
  const tk_node *node = &evaluator->nodes[formula];
  tk_interval left;
  if (node->op == TK_POSITION) return box[node->left];
  if (node->op < TK_POSITION) return tk_between(tk_evaluate(evaluator, formula), tk_evaluate(evaluator, formula));
  left = tk_interval_of(evaluator, box, node->left);
  return tk_apply_to_intervals(node->op, left,
                               node->op >= TK_ADD ? tk_interval_of(evaluator, box, node->right) : tk_between(0, 0));
}
