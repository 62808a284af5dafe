/* Matches a call's arguments to a kernel's interface, and refuses a call that is wrong. Touches no device. */
#pragma once

#include "bounds.h"

static bool tk_bind_integer(const tk_call *call, int number) {
  const tk_parameter *parameter = &call->parameters[number];
  int64_t value = call->evaluator.facts[number] = call->values[number].integer;
  if (value >= parameter->low && value <= parameter->high) return true;
  if (parameter->kind == TK_SIZE)
    return TK_REFUSE(call->status, "the size %s must be an integer from 0 to 2^63 - 1, not %" PRId64, parameter->name,
                     value);
  return TK_REFUSE(call->status, "`%s` takes an integer from %" PRId64 " to %" PRId64 ", not %" PRId64,
                   parameter->declaration, parameter->low, parameter->high, value);
}

static bool tk_check_requirement(const tk_call *call, const tk_requirement *requirement) {
  if (tk_holds(call, requirement->condition)) return true;
  TK_REFUSE(call->status, "%s", requirement->message);
  if (tk_value_of(call, requirement->condition)) tk_say(call->status, " (checking this overflows)");
  return tk_explain(call, requirement->condition, ", with ");
}

static void tk_say_tuple(tilekernel_status *status, const int64_t *numbers, int count) {
  tk_say(status, "(");
  for (int each = 0; each < count; each++) tk_say(status, "%s%" PRId64, each ? ", " : "", numbers[each]);
  tk_say(status, "%s", count == 1 ? ",)" : ")");
}

/* Adds a tensor's shape and strides to the message. Gives false. */
static bool tk_show_layout(const tk_call *call, const tk_view *view) {
  tk_say(call->status, ": shape ");
  tk_say_tuple(call->status, view->extents, view->rank);
  tk_say(call->status, ", strides ");
  tk_say_tuple(call->status, view->strides, view->rank);
  return false;
}

static bool tk_bind_shape(const tk_call *call, const tk_parameter *parameter, int64_t *extents) {
  for (int axis = 0; axis < parameter->shape.count; axis++) {
    tk_int length = tk_listed(call, parameter->shape, axis);
    if (length < 0 || length > INT64_MAX) {
      TK_REFUSE(call->status, "axis %d of `%s` would have length ", axis, parameter->declaration);
      tk_say_number(call->status, length);
      return tk_explain(call, call->tables->lists[parameter->shape.first + axis], ", with ");
    }
    extents[axis] = (int64_t)length;
  }
  return true;
}

/* Strides that are not given, or that move to no other element, become those of a dense tensor. */
static bool tk_settle_strides(const tk_view *view, const int64_t *given, int64_t *strides) {
  tk_int dense = 1;
  if (tk_is_empty(view)) given = NULL;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    tk_int stride = given && view->extents[axis] != 1 ? given[axis] : dense;
    if (!tk_fits_64_bits(stride)) return false;
    strides[axis] = (int64_t)stride, dense = stride * view->extents[axis];
  }
  return true;
}

static bool tk_ends_dense(const tk_view *view, int count) {
  tk_int dense = 1;
  for (int axis = view->rank - 1; axis >= view->rank - count; dense *= view->extents[axis--])
    if (view->strides[axis] != dense) return false;
  return true;
}

static bool tk_bind_tensor(const tk_call *call, int number, int64_t *extents) {
  const tk_parameter *parameter = &call->parameters[number];
  const tk_value *value = &call->values[number];
  int64_t *strides = &call->evaluator.facts[parameter->facts + 1];
  tk_view *view = &call->views[number];
  view->address = (uintptr_t)value->pointer, view->bytes = parameter->bytes, view->rank = parameter->shape.count;
  view->extents = extents, view->strides = strides;
  if (!tk_bind_shape(call, parameter, extents)) return false;
  if (!tk_settle_strides(view, value->strides, strides) || (!tk_is_empty(view) && tk_span(view) > TK_MOST_BYTES)) {
    TK_REFUSE(call->status, "%s would span more than 2^62 bytes: shape ", parameter->name);
    tk_say_tuple(call->status, extents, view->rank);
    if (value->strides) tk_say(call->status, ", strides "), tk_say_tuple(call->status, value->strides, view->rank);
    return false;
  }
  if (tk_is_empty(view)) return true;
  if (!value->pointer) {
    TK_REFUSE(call->status, "%s is a null pointer, but not empty", parameter->name);
    return tk_show_layout(call, view);
  }
  if ((uintptr_t)value->pointer % (unsigned)view->bytes)
    return TK_REFUSE(call->status, "%s is at the address %p, which is not aligned to its %d-byte elements",
                     parameter->name, value->pointer, view->bytes);
  if (!tk_ends_dense(view, parameter->dense_axes)) {
    TK_REFUSE(call->status, "`%s` must be dense on its last %d of %d axes", parameter->declaration,
              parameter->dense_axes, view->rank);
    return tk_show_layout(call, view);
  }
  if (!parameter->written || !tk_may_overlap_itself(view)) return true;
  TK_REFUSE(call->status, "%s is written, but its elements overlap each other", parameter->name);
  return tk_show_layout(call, view);
}

static bool tk_bind(tk_call *call) {
  int64_t *extents = TK_TEMPORARY(call, int64_t, call->kernel->fact_count); /* placed as the strides are */
  if (!extents) return false;
  for (int each = 0; each < call->count; each++) {
    int kind = call->parameters[each].kind;
    if ((kind == TK_SIZE || kind == TK_INTEGER) && !tk_bind_integer(call, each)) return false;
  }
  TK_EACH(tk_requirement, requirement, call->tables->requirements, call->kernel->requirements) {
    if (!tk_check_requirement(call, requirement)) return false;
  }
  for (int each = 0; each < call->count; each++) {
    const tk_parameter *parameter = &call->parameters[each];
    if (parameter->kind == TK_TENSOR && !tk_bind_tensor(call, each, &extents[parameter->facts + 1])) return false;
  }
  return tk_check_all_bounds(call);
}
