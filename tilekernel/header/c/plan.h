/* A variant's steps, evaluated for one call. All that can be refused is, before any work is queued. */
#pragma once

#include "call.h"

/* One for each buffer. */
typedef struct {
  uintptr_t address; /* of position 0; until memory is reserved, counted from the start of a workspace's block */
  bool in_workspace, zeroed;
  void *function; /* of a launch that is not empty */
  unsigned groups;
} tk_slot;

typedef struct {
  tk_slot *slots;
  tk_int nbytes[2]; /* of scratch that holds anything, and zeros */
  int most_arguments, most_argument_bytes;
  bool has_table, has_copies;
} tk_plan;

static bool tk_refuse_overflow(const tk_call *call) {
  return TK_REFUSE(call->status, "the sizes or strides are too large for %s: its launch's formulas overflow",
                   call->kernel->name);
}

static void tk_plan_scratch(tk_plan *plan, tk_slot *slot, tk_int nbytes, bool zeroed) {
  if (nbytes <= 0) return;
  slot->address = (uintptr_t)plan->nbytes[zeroed], slot->in_workspace = true, slot->zeroed = zeroed;
  plan->nbytes[zeroed] = tk_add(plan->nbytes[zeroed], tk_add(nbytes, tk_modulo(-nbytes, TK_ALIGNMENT)));
}

/* `numbers` has room for the extents and the strides. Gives false if one does not fit. */
static bool tk_view_of_region(const tk_call *call, const tk_region *region, int64_t *numbers, tk_view *view) {
  tk_int offset = tk_value_of(call, region->offset);
  int rank = region->extents.count;
  for (int each = 0; each < 2 * rank; each++) {
    tk_int number = tk_listed(call, each < rank ? region->extents : region->strides, each % rank);
    if (!tk_fits_64_bits(number)) return false;
    numbers[each] = (int64_t)number;
  }
  if (!tk_fits_64_bits(offset)) return false;
  *view = call->views[region->tensor];
  view->address += offset * view->bytes, view->rank = rank, view->extents = numbers, view->strides = numbers + rank;
  return true;
}

static bool tk_needs_copy(const tk_call *call, const tk_snapshot *snapshot) {
  int64_t numbers[2][2 * TK_MOST_AXES];
  tk_view source, target;
  /* A region may reach past its tensor, so the tensors are compared first. */
  if (!tk_may_share(&call->views[snapshot->read.tensor], &call->views[snapshot->written.tensor])) return false;
  return !tk_view_of_region(call, &snapshot->read, numbers[0], &source) ||
         !tk_view_of_region(call, &snapshot->written, numbers[1], &target) ||
         tk_may_overwrite(&source, &target, snapshot->in_step);
}

/* A copy has the strides and the misalignment of its tensor. */
static bool tk_plan_snapshot(const tk_call *call, tk_plan *plan, const tk_snapshot *snapshot, tk_slot *slot) {
  const tk_view *view = &call->views[snapshot->read.tensor];
  tk_int misalignment;
  if (!tk_needs_copy(call, snapshot)) return slot->address = (uintptr_t)view->address, true;
  if (!snapshot->may_copy)
    return TK_REFUSE(call->status,
                     "%s and %s share memory, and a statement in a grid whose size is not constant reads one while it "
                     "writes the other; pass a copy, or use windows of a constant size",
                     call->parameters[snapshot->read.tensor].name, call->parameters[snapshot->written.tensor].name);
  plan->has_copies = true;
  misalignment = tk_start(view) % TK_ALIGNMENT;
  tk_plan_scratch(plan, slot, misalignment + tk_span(view), false);
  slot->address += (uintptr_t)(misalignment + tk_reach(view, true));
  return true;
}

static bool tk_all_fit(const tk_call *call, tk_range list) {
  for (int each = 0; each < list.count; each++)
    if (!tk_fits_64_bits(tk_listed(call, list, each))) return false;
  return true;
}

static bool tk_plan_arguments(const tk_call *call, tk_plan *plan, const tk_step *step) {
  TK_EACH(tk_argument, argument, call->tables->arguments, step->arguments) {
    if (argument->kind == TK_INDEX_ARGUMENT && tk_value_of(call, argument->source) == TK_OVERFLOW)
      return tk_refuse_overflow(call);
    if (argument->kind == TK_TENSOR_MAP_ARGUMENT) {
      const tk_tensor_map *map = &call->tables->maps[argument->tensor_map];
      if (!tk_fits_64_bits(tk_value_of(call, map->offset)) || !tk_all_fit(call, map->extents) ||
          !tk_all_fit(call, map->strides))
        return tk_refuse_overflow(call);
    }
  }
  plan->most_arguments = (int)tk_max(plan->most_arguments, step->arguments.count);
  plan->most_argument_bytes = (int)tk_max(plan->most_argument_bytes, step->argument_bytes);
  return true;
}

static bool tk_plan_launch(const tk_call *call, tk_plan *plan, const tk_step *step, tk_slot *slot) {
  const tk_launch *launch = &call->tables->launches[step->detail];
  tk_int groups = tk_value_of(call, launch->groups);
  if (!groups) return true;
  if (groups < 0 || groups > tk_most_groups(launch->block)) {
    TK_REFUSE(call->status, "%s needs ", launch->symbol);
    tk_say_number(call->status, groups);
    tk_say(call->status, " workgroups of %d threads, and one launch on %s holds at most %" PRId64, launch->block,
           call->gpu->description.name, tk_most_groups(launch->block));
    return false;
  }
  slot->groups = (unsigned)groups;
  return tk_plan_arguments(call, plan, step) &&
         (slot->function = tk_function_of(call->status, call->tables, call->gpu, call->variant, step->detail));
}

static bool tk_plan_step(const tk_call *call, tk_plan *plan, const tk_step *step, tk_slot *slot) {
  switch (step->kind) {
    case TK_LAUNCH: return tk_plan_launch(call, plan, step, slot);
    case TK_SNAPSHOT: return tk_plan_snapshot(call, plan, &call->tables->snapshots[step->detail], slot);
    case TK_ARGUMENT_TABLE:
      plan->has_table = true;
      tk_plan_scratch(plan, slot, step->argument_bytes, false);
      return tk_plan_arguments(call, plan, step);
    default: tk_plan_scratch(plan, slot, tk_value_of(call, step->detail), step->kind == TK_ZEROED_SCRATCH); return true;
  }
}

static bool tk_make_plan(tk_call *call, tk_plan *plan) {
  int count = call->count + call->variant->steps.count;
  tk_slot *slot;
  memset(plan, 0, sizeof *plan);
  if (!(slot = plan->slots = TK_TEMPORARY(call, tk_slot, count))) return false;
  memset(plan->slots, 0, (size_t)count * sizeof *slot);
  for (int each = 0; each < call->count; each++) slot++->address = (uintptr_t)call->values[each].pointer;
  TK_EACH(tk_step, step, call->tables->steps, call->variant->steps) {
    if (!tk_plan_step(call, plan, step, slot++)) return false;
  }
  return true;
}
