/* Runs a call: checks it, picks its variant, and queues that one's steps. */
#pragma once

#include "packing.h"
#include "placement.h"

#if TK_ON_CUDA
#include "driver_cuda.h"
#else
#include "driver_hip.h"
#endif

static bool tk_run_step(const tk_call *call, const tk_plan *plan, const tk_step *step, const tk_slot *slot,
                        tk_packed *packed) {
  if (slot->function)
    return tk_pack(call, plan, step, packed) && tk_start_launch(call->status, &call->tables->launches[step->detail],
                                                                slot->function, slot->groups, packed, call->stream);
  if (step->kind == TK_ARGUMENT_TABLE)
    return tk_pack(call, plan, step, packed) &&
           tk_upload(call->status, slot->address, packed->bytes, packed->size, call->stream);
  if (step->kind == TK_SNAPSHOT && slot->in_workspace) {
    const tk_view *view = &call->views[call->tables->snapshots[step->detail].read.tensor];
    return tk_copy(call->status, slot->address - (uintptr_t)tk_reach(view, true), (uintptr_t)tk_start(view),
                   (size_t)tk_span(view), call->stream);
  }
  return true;
}

static bool tk_run_steps(tk_call *call, const tk_plan *plan) {
  const tk_slot *slot = plan->slots + call->count;
  tk_packed packed;
  if (!(packed.bytes = TK_TEMPORARY(call, char, plan->most_argument_bytes)) ||
      !(packed.pointers = TK_TEMPORARY(call, void *, plan->most_arguments)))
    return false;
  TK_EACH(tk_step, step, call->tables->steps, call->variant->steps) {
    if (!tk_run_step(call, plan, step, slot++, &packed)) return false;
  }
  return true;
}

static bool tk_run_in_workspace(tk_call *call, tk_plan *plan, tk_workspace *workspace) {
  tk_pool *pool = &call->gpu->pool;
  uintptr_t starts[2] = {0, 0};
  for (int zeroed = 0; zeroed < 2; zeroed++)
    if (!tk_reserve(call->status, pool, workspace, plan->nbytes[zeroed], zeroed, call->stream, &starts[zeroed]))
      return false;
  for (tk_slot *slot = plan->slots; slot < plan->slots + call->count + call->variant->steps.count; slot++)
    if (slot->in_workspace) slot->address += starts[slot->zeroed];
  if (tk_run_steps(call, plan)) return true;
  tk_discard(workspace, true); /* the launch that would have cleared it may never have started */
  return false;
}

static bool tk_run_plan(tk_call *call, tk_plan *plan) {
  tk_workspace *workspace;
  tk_queue queue;
  bool queued;
  if (!plan->nbytes[false] && !plan->nbytes[true]) return tk_run_steps(call, plan);
  if (!tk_queue_of(call->status, call->stream, &queue)) return false;
  if (plan->has_table && queue.captured)
    return tk_fail(call->status, TILEKERNEL_UNSUPPORTED,
                   "a graph cannot capture this call: it has more arguments than one launch on %s takes, and the rest "
                   "are copied from the host each time; split it into calls with fewer tensors",
                   call->gpu->description.name);
  if (!(workspace = tk_take_workspace(call->status, &call->gpu->pool, &queue))) return false;
  queued = tk_run_in_workspace(call, plan, workspace);
  tk_return_workspace(&call->gpu->pool, workspace, plan->has_copies);
  return queued;
}

static tilekernel_status tk_run(tk_library *library, int kernel, void *stream, const tk_value *values) {
  tilekernel_status status = {TILEKERNEL_OK, ""};
  tk_context context, before;
  tk_call call;
  tk_plan plan;
  if (tk_begin_call(&call, &status, library, kernel, stream, values) && tk_bind(&call) &&
      tk_context_of(&status, call.stream, &context) && tk_enter(&status, &context, &before)) {
    call.gpu = tk_gpu_of(&status, library, &context);
    if (call.gpu && tk_locate(&call) && tk_choose_variant(&call) && tk_make_plan(&call, &plan))
      tk_run_plan(&call, &plan);
    tk_leave(&context, &before);
  }
  tk_end_call(&call);
  return status;
}
