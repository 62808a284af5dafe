/* Index formulas, with Python's meaning: arithmetic is exact, division floors, and a zero divisor gives 0. */
#pragma once

#include "status.h"
#include "tables.h"

__extension__ typedef __int128 tk_int;

/* Stands for any value of this magnitude or more, and for all that is worked out from one. */
#define TK_OVERFLOW ((tk_int)1 << 126)

static tk_int tk_min(tk_int a, tk_int b) { return a < b ? a : b; }
static tk_int tk_max(tk_int a, tk_int b) { return a > b ? a : b; }
static tk_int tk_abs(tk_int a) { return a < 0 ? -a : a; }
static bool tk_fits_64_bits(tk_int a) { return a == (int64_t)a; }
static tk_int tk_checked(tk_int a) { return tk_abs(a) < TK_OVERFLOW ? a : TK_OVERFLOW; }

static int tk_bit_length(tk_int a) {
  uint64_t high = (uint64_t)(tk_abs(a) >> 64), low = (uint64_t)tk_abs(a);
  return high ? 128 - __builtin_clzll(high) : low ? 64 - __builtin_clzll(low) : 0;
}

static tk_int tk_add(tk_int a, tk_int b) {
  return a == TK_OVERFLOW || b == TK_OVERFLOW ? TK_OVERFLOW : tk_checked(a + b);
}

static tk_int tk_multiply(tk_int a, tk_int b) {
  return tk_bit_length(a) + tk_bit_length(b) > 127 && a && b ? TK_OVERFLOW : tk_checked(a * b);
}

static tk_int tk_divide(tk_int a, tk_int b) {
  if (!b) return 0;
  if (tk_fits_64_bits(a | b) && (a | b) >= 0) return (int64_t)a / (int64_t)b;
  return a / b - (a % b && (a < 0) != (b < 0));
}

static tk_int tk_modulo(tk_int a, tk_int b) { return b ? a - tk_divide(a, b) * b : 0; }

static tk_int tk_apply(int op, tk_int a, tk_int b) {
  if (op != TK_MUL && (a == TK_OVERFLOW || b == TK_OVERFLOW)) return TK_OVERFLOW;
  switch (op) {
    case TK_NONNEG: return a >= 0;
    case TK_ZERO: return a == 0;
    case TK_BIT_LENGTH: return tk_bit_length(a);
    case TK_ADD: return tk_add(a, b);
    case TK_MUL: return tk_multiply(a, b);
    case TK_DIV: return tk_divide(a, b);
    case TK_MOD: return tk_modulo(a, b);
    case TK_MIN: return tk_min(a, b);
    case TK_MAX: return tk_max(a, b);
    case TK_AND: return tk_checked(a & b);
    case TK_OR: return a | b;
    case TK_XOR: return tk_checked(a ^ b);
    case TK_SHL: return b >= 0 && b < 64 ? tk_multiply(a, (tk_int)1 << b) : 0;
    default: return a >> (b >= 0 && b < 64 ? b : 63);
  }
}

/* Works out each node at most once, so a fact must be set before any formula over it is asked for. */
typedef struct {
  const tk_node *nodes;
  int64_t *facts;
  tk_int *values;
  bool *known;
} tk_evaluator;

static tk_int tk_evaluate(const tk_evaluator *evaluator, tk_formula formula) {
  const tk_node *node = &evaluator->nodes[formula];
  if (node->op == TK_CONSTANT) return node->left;
  if (node->op == TK_FACT) return evaluator->facts[node->left];
  if (!evaluator->known[formula]) {
    tk_int left = tk_evaluate(evaluator, node->left);
    tk_int right = node->op >= TK_ADD ? tk_evaluate(evaluator, node->right) : 0;
    evaluator->values[formula] = tk_apply(node->op, left, right);
    evaluator->known[formula] = true;
  }
  return evaluator->values[formula];
}

static bool tk_mentions(const tk_node *nodes, tk_formula formula, int fact) {
  const tk_node *node = &nodes[formula];
  if (node->op < TK_NONNEG) return node->op == TK_FACT && node->left == fact;
  return tk_mentions(nodes, node->left, fact) || (node->op >= TK_ADD && tk_mentions(nodes, node->right, fact));
}

static void tk_say_digits(tilekernel_status *status, tk_int magnitude) {
  if (magnitude >= 10) tk_say_digits(status, magnitude / 10);
  tk_say(status, "%d", (int)(magnitude % 10));
}

static void tk_say_number(tilekernel_status *status, tk_int number) {
  tk_say(status, "%s", number == TK_OVERFLOW ? "beyond 2^126" : number < 0 ? "-" : "");
  if (number != TK_OVERFLOW) tk_say_digits(status, tk_abs(number));
}
