/* How a launch's arguments lie in the bytes that a driver is handed. */
#pragma once

#include "floats.h"
#include "plan.h"

/* The stride of an axis of length 1 is never used, but must be legal all the same. */
enum { TK_TENSOR_MAP_STRIDE_UNIT = 16 };

static void tk_put(char *to, uint64_t bits, int nbytes) { memcpy(to, &bits, (size_t)nbytes); }

static void tk_pack_scalar(const tk_parameter *parameter, const tk_value *value, char *to) {
  int parts = parameter->kind == TK_COMPLEX ? 2 : 1, nbytes = parameter->bytes / parts;
  for (int part = 0; part < parts; part++, to += nbytes)
    tk_put(to,
           parameter->kind == TK_INTEGER ? (uint64_t)value->integer
                                         : tk_encode_float(value->parts[part], parameter->format),
           nbytes);
}

static bool tk_pack_tensor_map(const tk_call *call, const tk_tensor_map *map, uintptr_t address, char *to) {
  tk_box_copy copy;
  memset(&copy, 0, sizeof copy);
  copy.address = address + (uintptr_t)(tk_value_of(call, map->offset) * map->bytes);
  copy.rank = map->extents.count, copy.bytes = map->bytes, copy.swizzle = map->swizzle;
  for (int axis = 0; axis < copy.rank; axis++) {
    tk_int extent = tk_listed(call, map->extents, axis);
    if (extent <= 0) return true; /* no driver encodes an empty one, and no tile lies in it */
    copy.extents[axis] = (uint64_t)extent, copy.steps[axis] = 1;
    if (axis < map->box.count) copy.box[axis] = (uint32_t)tk_listed(call, map->box, axis);
    copy.strides[axis] = TK_TENSOR_MAP_STRIDE_UNIT;
    if (axis && extent > 1) copy.strides[axis] = (uint64_t)(tk_listed(call, map->strides, axis - 1) * map->bytes);
  }
  copy.is_window = map->window.count > 0;
  for (int axis = 0, spatial = map->window.count / 3; axis < spatial; axis++) {
    copy.lower[axis] = (int)tk_listed(call, map->window, axis);
    copy.upper[axis] = (int)tk_listed(call, map->window, spatial + axis);
    copy.steps[axis + 1] = (uint32_t)tk_listed(call, map->window, 2 * spatial + axis);
  }
  return tk_encode_tensor_map(call->status, &copy, to);
}

static bool tk_pack(const tk_call *call, const tk_plan *plan, const tk_step *step, tk_packed *packed) {
  void **pointer = packed->pointers;
  memset(packed->bytes, 0, packed->size = (size_t)step->argument_bytes);
  TK_EACH(tk_argument, argument, call->tables->arguments, step->arguments) {
    char *to = packed->bytes + argument->offset;
    int source = argument->source;
    *pointer++ = to;
    switch (argument->kind) {
      case TK_POINTER_ARGUMENT: tk_put(to, plan->slots[source].address, argument->bytes); break;
      case TK_INDEX_ARGUMENT: tk_put(to, (uint64_t)tk_value_of(call, source), argument->bytes); break;
      case TK_SCALAR_ARGUMENT: tk_pack_scalar(&call->parameters[source], &call->values[source], to); break;
      default:
        if (!tk_pack_tensor_map(call, &call->tables->maps[argument->tensor_map], plan->slots[source].address, to))
          return false;
    }
  }
  return true;
}
