/* Decides a bounds check for a call's sizes, and finds a point that breaks it.
 *
 * Intervals settle most checks at once. Where they cannot, the box of points is halved until they can. */
#pragma once

#include "call.h"
#include "intervals.h"

enum { TK_MOST_BOXES = 1 << 21 };

typedef enum { TK_INSIDE, TK_OUTSIDE, TK_UNDECIDED } tk_verdict;

typedef struct {
  const tk_call *call;
  const tk_bounds_check *check;
  tk_interval box[TK_MOST_AXES]; /* after TK_OUTSIDE, the point */
  int boxes_left;
} tk_search;

static tk_interval tk_bound(const tk_search *search, tk_formula formula) {
  return tk_interval_of(&search->call->evaluator, search->box, formula);
}

/* The first of the `witnesses` is how far the position is inside this end of the axis. */
static tk_verdict tk_search_box(tk_search *search, tk_range witnesses) {
  const int *lists = search->call->tables->lists;
  tk_interval *longest = search->box, whole;
  tk_verdict verdict;
  bool overflows = false;
  TK_EACH(int, witness, lists, witnesses) {
    if (tk_bound(search, *witness).low >= 0) return TK_INSIDE;
  }
  TK_EACH(int, condition, lists, search->check->where) {
    tk_int high = tk_bound(search, *condition).high;
    if (high < 0) return TK_INSIDE;
    overflows |= high == TK_OVERFLOW;
  }
  for (tk_interval *ends = search->box; ends < search->box + search->check->axes.count; ends++)
    if (ends->high - ends->low > longest->high - longest->low) longest = ends;
  whole = *longest;
  if (whole.low == whole.high) return overflows ? TK_UNDECIDED : TK_OUTSIDE;
  if (--search->boxes_left < 0) return TK_UNDECIDED;
  longest->high = whole.low + (whole.high - whole.low) / 2;
  if ((verdict = tk_search_box(search, witnesses)) != TK_INSIDE) return verdict;
  longest->low = longest->high + 1, longest->high = whole.high;
  if ((verdict = tk_search_box(search, witnesses)) == TK_INSIDE) *longest = whole;
  return verdict;
}

static bool tk_report_outside(const tk_search *search) {
  const tk_call *call = search->call;
  const tk_bounds_check *check = search->check;
  const char *lead = " at ";
  TK_REFUSE(call->status, "%s is ", check->subject);
  tk_say_number(call->status, tk_bound(search, check->position).high);
  for (int each = 0; each < check->axes.count; each++) {
    const tk_axis *axis = &call->tables->axes[check->axes.first + each];
    if (!axis->used || !axis->name) continue;
    tk_say(call->status, "%s%s = ", lead, axis->name);
    tk_say_number(call->status, search->box[each].low);
    lead = ", ";
  }
  tk_explain(call, check->position, lead);
  tk_say(call->status, ", outside an axis of length ");
  tk_say_number(call->status, tk_value_of(call, check->extent));
  return false;
}

static bool tk_check_bounds(const tk_call *call, const tk_bounds_check *check) {
  tk_search search;
  tk_verdict verdict = TK_INSIDE;
  bool overflows = false;
  search.call = call, search.check = check, search.box[0] = tk_between(0, 0);
  for (int each = 0; each < check->axes.count; each++) {
    const tk_axis *axis = &call->tables->axes[check->axes.first + each];
    tk_int extent = tk_value_of(call, axis->extent);
    if (extent <= 0) return true;
    overflows |= extent == TK_OVERFLOW;
    search.box[each] = tk_between(0, axis->used ? extent - 1 : 0);
  }
  for (int end = 0; end < 2 && verdict == TK_INSIDE; end++) {
    search.boxes_left = TK_MOST_BOXES;
    verdict = overflows ? TK_UNDECIDED : tk_search_box(&search, check->witnesses[end]);
  }
  if (verdict == TK_OUTSIDE) return tk_report_outside(&search);
  return verdict == TK_INSIDE ||
         TK_REFUSE(call->status, "%s is too intricate to be proved inside its axis; under `pad` it needs no proof",
                   check->subject);
}

/* So far the facts hold only sizes and integers. */
static bool tk_check_all_bounds(const tk_call *call) {
  tk_library *library = call->library;
  tk_memo *memo;
  if (!call->kernel->bounds.count) return true;
  if (!(memo = tk_bounds_memo(call->status, library, call->kernel))) return false;
  if (tk_recall(memo, &library->lock, call->evaluator.facts, (size_t)call->count) != TK_UNKNOWN) return true;
  TK_EACH(tk_bounds_check, check, call->tables->bounds, call->kernel->bounds) {
    if (!tk_check_bounds(call, check)) return false;
  }
  tk_remember(memo, &library->lock, call->evaluator.facts, (size_t)call->count, true);
  return true;
}
