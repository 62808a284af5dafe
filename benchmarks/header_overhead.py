"""The host's time for a warm call of a C header's function, on NVIDIA: python benchmarks/header_overhead.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Report

SOURCE = """
kernel axpy(x: f32[N], y: f32[N], alpha: f32, out z: f32[N]) {
  copy z = alpha * x + y
}
kernel matmul(a: f16[M, K], b: f16[K, N], out c: f16[M, N]) {
  gemm c = a @ b
}
"""
PROGRAM = r"""
#include <algorithm>
#include <chrono>
#include <cstdio>
#define KERNELS_IMPLEMENTATION
#include "kernels.h"

__global__ void axpy(const float *x, const float *y, float alpha, float *z) {
  z[threadIdx.x] = alpha * x[threadIdx.x] + y[threadIdx.x];
}

void check(const tilekernel_status &status) {
  if (status.code) std::fputs(status.message, stderr), std::exit(1);
}

// In rounds too short to fill the driver's queue.
template <class Call> void measure(const char *name, Call call) {
  const int calls = 200, rounds = 41;
  double times[rounds];
  for (int round = 0; round < rounds; round++) {
    cudaDeviceSynchronize();
    auto start = std::chrono::steady_clock::now();
    for (int each = 0; each < calls; each++) call(round * calls + each);
    times[round] = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::sort(times, times + rounds);
  std::printf("%s=%f\n", name, times[rounds / 2]);
}

int main() {
  float *x, *y, *z;
  cudaStream_t stream;
  for (float **each : {&x, &y, &z}) cudaMalloc(each, 1 << 26);
  cudaStreamCreate(&stream);
  auto product = [&](int m) { check(kernels_matmul(stream, x, nullptr, y, nullptr, z, nullptr, m, 1024, 1024)); };
  measure("axpy in CUDA C++", [&](int) { axpy<<<1, 1024, 0, stream>>>(x, y, 2, z); });
  measure("axpy", [&](int) { check(kernels_axpy(stream, x, nullptr, y, nullptr, 2, z, nullptr, 1024)); });
  measure("matmul", [&](int) { product(1024); });
  measure("matmul, new sizes each time", [&](int call) { product(1024 + call % 1024); });
}
"""


def main() -> int:
    report = Report("Host time of a warm call from C")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.tk").write_text(SOURCE)
        Path(folder, "main.cu").write_text(PROGRAM)
        tkc = [sys.executable, "-m", "tilekernel", "compile", "kernels.tk", "--target", "sm_90", "-o", "kernels.h"]
        for command in (tkc, ["nvcc", "-O2", "-arch=sm_90", "main.cu", "-lcuda", "-o", "main"]):
            subprocess.run(command, cwd=folder, check=True)
        for line in subprocess.check_output([Path(folder, "main")], text=True).splitlines():
            name, _, time = line.partition("=")
            report.row(name, microseconds=float(time))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
