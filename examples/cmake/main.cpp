// c += 2 * transposed(x) @ x, once from a transposed copy and once through strides.
#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "kernels.h"

void check(hipError_t error) {
  if (error != hipSuccess) throw std::runtime_error(hipGetErrorString(error));
}

void check(const tilekernel_status &status) {
  if (status.code != TILEKERNEL_OK) throw std::runtime_error(status.message);
}

float *filled(int64_t count, float value) {
  void *memory;
  check(hipMallocManaged(&memory, count * sizeof(float), hipMemAttachGlobal));
  std::fill_n(static_cast<float *>(memory), count, value);
  return static_cast<float *>(memory);
}

int main() try {
  const int64_t rows = 48, columns = 32;
  float *x = filled(rows * columns, 1), *turned = filled(columns * rows, 0), *c = filled(columns * columns, 0);
  hipStream_t stream;
  check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));

  // Each tensor is a pointer and its strides, which may be null if it is dense. The sizes come last.
  check(kernels_transpose(stream, x, nullptr, turned, nullptr, /*M=*/rows, /*N=*/columns));
  check(kernels_blas(stream, turned, nullptr, x, nullptr, 2, c, nullptr, /*M=*/columns, /*K=*/rows, /*N=*/columns));
  const int64_t swapped[] = {1, columns};
  check(kernels_blas(stream, x, swapped, x, nullptr, 2, c, nullptr, /*M=*/columns, /*K=*/rows, /*N=*/columns));
  check(hipStreamSynchronize(stream));
  std::printf("c[0, 0] = %g, and should be %d\n", c[0], int(4 * rows));

  const int64_t too_short[] = {rows - 1, 1};
  std::printf("A bad call: %s\n", kernels_transpose(stream, x, nullptr, turned, too_short, rows, columns).message);
} catch (const std::runtime_error &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
