/* Picks the variant for a call, from its sizes and from what its addresses and its GPU decide. */
#pragma once

#include "binding.h"
#include "fallback.h"

/* The kind of memory at one end of a tensor. The GPU can reach it, or the call is refused. */
static bool tk_locate_end(const tk_call *call, int number, bool last, int *kind) {
  const tk_parameter *parameter = &call->parameters[number];
  const tk_description *gpu = &call->gpu->description;
  const tk_view *view = &call->views[number];
  tk_int address = tk_start(view) + (last ? tk_span(view) - 1 : 0);
  bool exists = address > 0 && address == (uintptr_t)address, reached = true;
  int owner = 0;
  *kind = TK_PAGEABLE;
  if (exists && !tk_memory_kind(call->status, &call->gpu->context, (uintptr_t)address, kind, &owner)) return false;
  if (*kind == TK_PEER && !tk_reach_peer(call->status, call->gpu, owner, &reached)) return false;
  if (!reached)
    return TK_REFUSE(call->status, "%s is on GPU %d, which a kernel on %s cannot reach", parameter->name, owner,
                     gpu->name);
  if (*kind != TK_PAGEABLE || (exists && gpu->reaches_pageable)) return true;
  TK_REFUSE(call->status, "%s %s memory that the driver has not allocated or pinned, which a kernel on %s cannot reach",
            parameter->name, last ? "ends in" : "is in", gpu->name);
  return tk_show_layout(call, view);
}

static bool tk_is_aliased(const tk_call *call) {
  for (int written = 0; written < call->count; written++)
    for (int other = 0; call->parameters[written].written && other < call->count; other++)
      if (other != written && call->parameters[other].kind == TK_TENSOR &&
          tk_may_share(&call->views[written], &call->views[other]))
        return true;
  return false;
}

static bool tk_locate(const tk_call *call) {
  int64_t *facts = call->evaluator.facts;
  for (int each = 0; each < call->count; each++) {
    const tk_parameter *parameter = &call->parameters[each];
    int kind = TK_PAGEABLE, kind_at_end;
    if (parameter->kind != TK_TENSOR || tk_is_empty(&call->views[each])) continue;
    if (TK_LOOKS_UP_POINTERS &&
        !(tk_locate_end(call, each, false, &kind) && tk_locate_end(call, each, true, &kind_at_end)))
      return false;
    facts[each] = (int64_t)(call->views[each].address % TK_ALIGNMENT) / parameter->bytes;
    /* The atomics for pinned host memory are safe on any. */
    if (parameter->atomic_target) facts[parameter->facts] = kind == TK_PAGEABLE ? TK_PINNED_HOST : kind;
  }
  facts[call->count] = call->gpu->description.units;
  facts[call->count + 1] = tk_is_aliased(call);
  return true;
}

static bool tk_is_right(const tk_call *call, const tk_variant *variant) {
  TK_EACH(int, guard, call->tables->lists, variant->guards) {
    if (!tk_holds(call, *guard)) return false;
  }
  return true;
}

/* Of those that are right for the call, the first with the least penalty. */
static const tk_variant *tk_best_variant(const tk_call *call) {
  const tk_variant *best = NULL;
  TK_EACH(tk_variant, variant, call->tables->variants, call->kernel->variants) {
    if (strcmp(variant->target, call->gpu->description.target) || !tk_is_right(call, variant)) continue;
    if (!best || tk_value_of(call, variant->penalty) < tk_value_of(call, best->penalty)) best = variant;
  }
  return best;
}

static bool tk_choose_variant(tk_call *call) {
  const tk_kernel *kernel = call->kernel;
  tk_gpu *gpu = call->gpu;
  tk_memo *memo = &gpu->chosen[kernel - call->tables->kernels];
  int known = tk_recall(memo, &gpu->lock, call->evaluator.facts, (size_t)kernel->fact_count);
  if (known != TK_UNKNOWN) return call->variant = &call->tables->variants[known], true;
  if (!(call->variant = tk_best_variant(call)))
    return tk_fail(call->status, TILEKERNEL_UNSUPPORTED,
                   "the header holds %s for %s, and none of it serves this call on %s: compile it with --target %s",
                   kernel->name, kernel->targets, gpu->description.name, gpu->description.target);
  tk_warn_of_fallback(call);
  tk_remember(memo, &gpu->lock, call->evaluator.facts, (size_t)kernel->fact_count,
              (int)(call->variant - call->tables->variants));
  return true;
}
