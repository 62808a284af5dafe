/* Whether strided views share memory, decided from their addresses alone. */
#pragma once

#include "formulas.h"

/* The problem is NP-complete. Past this many candidates, the answer is "maybe". */
enum { TK_MOST_CANDIDATES = 200000 };

/* No view reaches further than this many bytes, so sums of their reaches need no checks. */
#define TK_MOST_BYTES ((tk_int)1 << 62)

/* Elements of `bytes` bytes at `address + bytes * sum(position * stride)`. */
typedef struct {
  tk_int address;
  int bytes, rank;
  const int64_t *extents, *strides;
} tk_view;

static bool tk_is_empty(const tk_view *view) {
  for (int axis = 0; axis < view->rank; axis++)
    if (view->extents[axis] <= 0) return true;
  return false;
}

/* How many bytes the last element lies past the first; or, if `backwards`, position 0 does. */
static tk_int tk_reach(const tk_view *view, bool backwards) {
  tk_int elements = 0;
  for (int axis = 0; axis < view->rank; axis++)
    if (!backwards || view->strides[axis] < 0)
      elements = tk_add(elements, tk_checked(tk_abs(view->strides[axis]) * (view->extents[axis] - 1)));
  return tk_multiply(elements, view->bytes);
}

static tk_int tk_start(const tk_view *view) { return view->address - tk_reach(view, true); }
static tk_int tk_span(const tk_view *view) { return tk_reach(view, false) + view->bytes; }

/* Adds `stride` times any number from 0 to `most`. `reach` and `divisor` cover this term and all smaller ones. */
typedef struct {
  tk_int stride, most, reach, divisor;
} tk_term;

/* Keeps the terms in order of their strides, and gives their new count. */
static int tk_add_terms(tk_term *terms, int count, const tk_view *view) {
  for (int axis = 0; axis < view->rank; axis++) {
    tk_term term = {tk_abs(view->strides[axis]) * view->bytes, view->extents[axis] - 1, 0, 0};
    int place = count;
    if (!term.stride || !term.most) continue;
    for (; place && terms[place - 1].stride > term.stride; place--) terms[place] = terms[place - 1];
    terms[place] = term;
    count++;
  }
  return count;
}

static tk_int tk_gcd(tk_int a, tk_int b) { return b ? tk_gcd(b, tk_modulo(a, b)) : a; }

static bool tk_search_sums(const tk_term *terms, int count, tk_int low, tk_int high, int *candidates) {
  const tk_term *term;
  tk_int first, last;
  if (!count) return low <= 0 && high >= 0;
  term = &terms[count - 1];
  if (high - tk_modulo(high, term->divisor) < low) return false;
  first = tk_max(0, -tk_divide(term->reach - term->stride * term->most - low, term->stride));
  last = tk_min(term->most, tk_divide(high, term->stride));
  for (tk_int taken = first * term->stride; taken <= last * term->stride; taken += term->stride)
    if (--*candidates < 0 || tk_search_sums(terms, count - 1, low - taken, high - taken, candidates)) return true;
  return false;
}

/* Whether the terms, which it changes, may add up to a number from `low` to `high`. */
static bool tk_may_sum_to(tk_term *terms, int count, tk_int low, tk_int high) {
  int kept = 0, candidates = TK_MOST_CANDIDATES;
  for (int next = 0; next < count; next++) {
    tk_term term = terms[next], *last = kept ? &terms[kept - 1] : NULL;
    term.reach = term.stride * term.most + (last ? last->reach : 0);
    term.divisor = tk_gcd(term.stride, last ? last->divisor : 0);
    /* A term whose gaps the one before fills just makes that one longer. */
    if (last && !tk_modulo(term.stride, last->stride) && term.stride <= last->stride * (last->most + 1)) {
      last->most += term.most * tk_divide(term.stride, last->stride);
      last->reach = term.reach;
    } else {
      terms[kept++] = term;
    }
  }
  return tk_search_sums(terms, kept, low, high, &candidates);
}

/* Exact, but for views so tangled that the search gives up. */
static bool tk_may_share(const tk_view *a, const tk_view *b) {
  tk_term terms[2 * TK_MOST_AXES];
  tk_int distance;
  if (tk_is_empty(a) || tk_is_empty(b)) return false;
  if (tk_span(a) > TK_MOST_BYTES || tk_span(b) > TK_MOST_BYTES) return true;
  if (tk_start(a) >= tk_start(b) + tk_span(b) || tk_start(b) >= tk_start(a) + tk_span(a)) return false;
  /* Steps forward from the first element of one, and back from the last of the other, must meet. */
  distance = tk_start(b) + tk_reach(b, false) - tk_start(a);
  return tk_may_sum_to(terms, tk_add_terms(terms, tk_add_terms(terms, 0, a), b), distance - a->bytes + 1,
                       distance + b->bytes - 1);
}

static bool tk_may_overlap_itself(const tk_view *view) {
  tk_term axes[TK_MOST_AXES], terms[TK_MOST_AXES];
  tk_int reach = 0;
  int count;
  if (tk_is_empty(view)) return false;
  if (tk_span(view) > TK_MOST_BYTES) return true;
  for (int axis = 0; axis < view->rank; axis++)
    if (view->extents[axis] > 1 && !view->strides[axis]) return true;
  count = tk_add_terms(axes, 0, view);
  for (int axis = 0; axis < count; axis++) {
    /* Two positions that last differ on this axis do so by 1 or more, and on the earlier ones by either sign. */
    if (axes[axis].stride <= reach) {
      for (int each = 0; each <= axis; each++) {
        terms[each] = axes[each];
        terms[each].most += each < axis ? axes[each].most : -1;
      }
      if (tk_may_sum_to(terms, axis + 1, reach - axes[axis].stride, reach - axes[axis].stride)) return true;
    }
    reach += axes[axis].stride * axes[axis].most;
  }
  return false;
}

static bool tk_same_elements_in_order(const tk_view *a, const tk_view *b) {
  if (a->address != b->address || a->bytes != b->bytes || a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (a->extents[axis] != b->extents[axis] || (a->extents[axis] > 1 && a->strides[axis] != b->strides[axis]))
      return false;
  return true;
}

/* Whether a statement may write an element before it has read it. `in_step`: both list its points in one order. */
static bool tk_may_overwrite(const tk_view *source, const tk_view *target, bool in_step) {
  bool harmless = in_step && tk_same_elements_in_order(source, target) && !tk_may_overlap_itself(target);
  return !harmless && tk_may_share(source, target);
}
