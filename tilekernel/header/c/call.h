/* The state of one call, which its stages fill in. */
#pragma once

#include "library.h"
#include "overlap.h"

typedef union tk_chunk {
  union tk_chunk *next;
  tk_int alignment;
} tk_chunk;

typedef struct {
  tilekernel_status *status;
  tk_library *library;
  const tk_tables *tables;
  const tk_kernel *kernel;
  const tk_parameter *parameters;
  const tk_value *values;
  int count; /* of parameters and sizes */
  void *stream;
  tk_evaluator evaluator;
  tk_view *views; /* for each parameter, though only a tensor's is set */
  tk_gpu *gpu;
  const tk_variant *variant;
  tk_chunk *chunks;
} tk_call;

/* An array that holds anything and lives as long as the call, or NULL. */
static void *tk_temporary(tk_call *call, size_t nbytes) {
  tk_chunk *chunk = (tk_chunk *)malloc(sizeof *chunk + nbytes);
  if (!chunk) return tk_fail(call->status, TILEKERNEL_OUT_OF_MEMORY, "the host is out of memory"), (void *)NULL;
  chunk->next = call->chunks, call->chunks = chunk;
  return chunk + 1;
}

#define TK_TEMPORARY(call, type, count) ((type *)tk_temporary(call, (size_t)(count) * sizeof(type)))

static bool tk_begin_call(tk_call *call, tilekernel_status *status, tk_library *library, int number, void *stream,
                          const tk_value *values) {
  const tk_tables *tables = library->tables;
  const tk_kernel *kernel = &tables->kernels[number];
  tk_evaluator *evaluator = &call->evaluator;
  memset(call, 0, sizeof *call);
  call->status = status, call->library = library, call->tables = tables, call->kernel = kernel;
  call->count = kernel->parameters.count, call->values = values, call->stream = tk_plain_stream(stream);
  call->parameters = call->count ? &tables->parameters[kernel->parameters.first] : NULL;
  evaluator->nodes = &tables->nodes[kernel->nodes.first];
  if (!(evaluator->facts = TK_TEMPORARY(call, int64_t, kernel->fact_count)) ||
      !(evaluator->values = TK_TEMPORARY(call, tk_int, kernel->nodes.count)) ||
      !(evaluator->known = TK_TEMPORARY(call, bool, kernel->nodes.count)) ||
      !(call->views = TK_TEMPORARY(call, tk_view, call->count)))
    return false;
  memset(evaluator->facts, 0, (size_t)kernel->fact_count * sizeof(int64_t));
  memset(evaluator->known, 0, (size_t)kernel->nodes.count * sizeof(bool));
  return true;
}

static void tk_end_call(tk_call *call) {
  for (tk_chunk *chunk; (chunk = call->chunks); free(chunk)) call->chunks = chunk->next;
}

static tk_int tk_value_of(const tk_call *call, tk_formula formula) { return tk_evaluate(&call->evaluator, formula); }

/* A condition that overflows proves nothing. */
static bool tk_holds(const tk_call *call, tk_formula condition) {
  tk_int truth = tk_value_of(call, condition);
  return truth && truth != TK_OVERFLOW;
}

static tk_int tk_listed(const tk_call *call, tk_range list, int index) {
  return tk_value_of(call, call->tables->lists[list.first + index]);
}

/* Adds the values of the sizes and integers in a formula to the message, the first after `lead`. Gives false. */
static bool tk_explain(const tk_call *call, tk_formula formula, const char *lead) {
  for (int each = 0; each < call->count; each++)
    if (tk_mentions(call->evaluator.nodes, formula, each)) {
      tk_say(call->status, "%s%s = %" PRId64, lead, call->parameters[each].name, call->evaluator.facts[each]);
      lead = ", ";
    }
  return false;
}
