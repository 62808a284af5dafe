/* Opens up the parts of a header's runtime that test_arithmetic.py compares with Python's. */
#define KERNELS_IMPLEMENTATION
#include "kernels.h"

uint64_t encode_float(double value, int kernel) {
  const tk_tables *tables = &tk_table_all_kernels;
  return tk_encode_float(value, tables->parameters[tables->kernels[kernel].parameters.first].format);
}

/* The address, bytes and rank, then the extents, then the strides. */
static tk_view view_of(const int64_t *numbers) {
  tk_view view = {numbers[0], (int)numbers[1], (int)numbers[2], numbers + 3, numbers + 3 + numbers[2]};
  return view;
}

int may_share(const int64_t *a, const int64_t *b) {
  tk_view views[] = {view_of(a), view_of(b)};
  return tk_may_share(&views[0], &views[1]);
}

int may_overlap_itself(const int64_t *a) {
  tk_view view = view_of(a);
  return tk_may_overlap_itself(&view);
}
