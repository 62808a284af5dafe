/* Warns of a large call that only a kernel's general variant can take, with the cause and the cure. */
#pragma once

#include "call.h"
#include "options.h"

enum { TK_SMALL_CALL = 3 << 16 }; /* elements in all, which cost little but their launch */

static bool tk_is_large(const tk_call *call) {
  tk_int total = 0;
  for (int each = 0; each < call->count; each++) {
    tk_int elements = 1;
    if (call->parameters[each].kind != TK_TENSOR) continue;
    for (int axis = 0; axis < call->views[each].rank; axis++)
      elements = tk_multiply(elements, call->views[each].extents[axis]);
    if (!elements) return false;
    total = tk_add(total, elements);
  }
  return total > TK_SMALL_CALL;
}

/* The variant with the fewest broken guards. NULL unless the call runs the last for its GPU, and there are others. */
static const tk_variant *tk_nearest_variant(const tk_call *call) {
  const tk_variant *nearest = NULL;
  int fewest = 0;
  TK_EACH(tk_variant, variant, call->tables->variants, call->kernel->variants) {
    int broken = 0;
    if (variant == call->variant || strcmp(variant->target, call->variant->target)) continue;
    if (variant > call->variant) return NULL;
    TK_EACH(int, guard, call->tables->lists, variant->guards) { broken += !tk_holds(call, *guard); }
    if (!nearest || broken < fewest) nearest = variant, fewest = broken;
  }
  return nearest;
}

/* As `tkc compile --shape` takes it. */
static void tk_print_fact(const tk_call *call, int fact, const char **separator) {
  const tk_parameter *owner = call->parameters;
  fputs(*separator, stderr);
  *separator = ",";
  if (fact < call->count) {
    fprintf(stderr, "%s%s", owner[fact].name, owner[fact].kind == TK_TENSOR ? ".misalignment" : "");
  } else if (fact < call->count + 2) {
    fputs(fact == call->count ? "device.units" : "call.aliased", stderr);
  } else {
    while (owner->kind != TK_TENSOR || fact > owner->facts + owner->shape.count) owner++;
    if (fact == owner->facts) fprintf(stderr, "%s.memory", owner->name);
    if (fact > owner->facts) fprintf(stderr, "%s.stride%d", owner->name, fact - owner->facts - 1);
  }
  fprintf(stderr, "=%" PRId64, call->evaluator.facts[fact]);
}

static void tk_print_causes(const tk_call *call, const tk_variant *nearest, bool *involved) {
  const char *separator = ", because of ";
  TK_EACH(int, guard, call->tables->lists, nearest->guards) { involved[*guard] |= !tk_holds(call, *guard); }
  for (int each = call->kernel->nodes.count - 1; each >= 0; each--) { /* a node follows its operands */
    const tk_node *node = &call->evaluator.nodes[each];
    if (involved[each] && node->op >= TK_NONNEG) involved[node->left] = true;
    if (involved[each] && node->op >= TK_ADD) involved[node->right] = true;
  }
  for (int each = 0; each < call->kernel->nodes.count; each++)
    if (involved[each] && call->evaluator.nodes[each].op == TK_FACT)
      tk_print_fact(call, call->evaluator.nodes[each].left, &separator);
}

/* It leaves out what is dense and aligned. */
static void tk_print_shape(const tk_call *call) {
  const int64_t *facts = call->evaluator.facts;
  const char *separator = "";
  for (int each = 0; each < call->count; each++) {
    const tk_parameter *parameter = &call->parameters[each];
    const tk_view *view = &call->views[each];
    if (facts[each] || parameter->kind == TK_SIZE || parameter->kind == TK_INTEGER)
      tk_print_fact(call, each, &separator);
    if (parameter->kind != TK_TENSOR) continue;
    if (facts[parameter->facts]) tk_print_fact(call, parameter->facts, &separator);
    for (int axis = 0, next = 1; axis < view->rank; axis++, next++)
      if (view->strides[axis] != (next < view->rank ? (tk_int)view->strides[next] * view->extents[next] : 1))
        tk_print_fact(call, parameter->facts + next, &separator);
  }
  tk_print_fact(call, call->count, &separator);
  if (facts[call->count + 1]) tk_print_fact(call, call->count + 1, &separator);
}

static void tk_warn_of_fallback(const tk_call *call) {
  bool *warned = &call->library->warned[call->kernel - call->tables->kernels], *involved;
  const tk_variant *nearest;
  if (!TK_WARNS || __atomic_load_n(warned, __ATOMIC_RELAXED) || !tk_is_large(call)) return;
  if (!(nearest = tk_nearest_variant(call)) || __atomic_exchange_n(warned, true, __ATOMIC_RELAXED)) return;
  fprintf(stderr, "tilekernel: warning: %s runs the general variant of its header, which may be many times slower",
          call->kernel->name);
  if ((involved = (bool *)calloc((size_t)call->kernel->nodes.count, sizeof *involved)))
    tk_print_causes(call, nearest, involved);
  free(involved);
  fprintf(stderr, ". To add one for this call, pass this to tkc compile:\n  --shape=%s:", call->kernel->name);
  tk_print_shape(call);
  fputs("\n", stderr);
}
