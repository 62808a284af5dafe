"""Products with quantised weights beside cuBLAS on 16-bit ones, and thin fp8 beside `_scaled_mm`. All are checked.

python benchmarks/weights.py [--json FILE]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch
from gemm import Run, Shape, speeds
from harness import Report, run_jobs

import tilekernel as tk

SOURCE = """
const T = f16
const G = 128

layout awq_order[n] = [n // 8, n % 2, n % 8 // 2]
layout gptq_order[k, n] = [k // 8, n, k % 8]

kernel rows(x: T[M, K], w: i4[N, K], s: T[N, K // G], out y: T[M, N]) {
  require K % G == 0
  gemm y[m, n] = dot(x[m, k], T(w[n, k] * s[n, k // G]))
}

kernel awq(x: T[M, K], w: u4[K, N] as awq_order, z: u4[K // G, N] as awq_order, s: T[K // G, N], out y: T[M, N]) {
  require K % G == 0
  gemm y[m, n] = dot(x[m, k], T((w[k, n] - z[k // G, n]) * s[k // G, n]))
}

kernel gptq(x: T[M, K], w: u4[K, N] as gptq_order, z: u4[K // G, N], s: T[K // G, N], out y: T[M, N]) {
  require K % G == 0
  gemm y[m, n] = dot(x[m, k], T((w[k, n] - (z[k // G, n] + 1)) * s[k // G, n]))
}

kernel mxfp4(x: T[M, K], w: f4e2m1fn[N, K], s: f8e8m0fnu[N, K // 32], out y: T[M, N]) {
  require K % 32 == 0
  gemm y[m, n] = dot(x[m, k], T(w[n, k] * s[n, k // 32]))
}

kernel int8(x: T[M, K], w: i8[N, K], s: T[N], out y: T[M, N]) {
  gemm y[m, n] = dot(x[m, k], T(w[n, k] * s[n]))
}

kernel fp8(x: f8e4m3fn[M, K], w: f8e4m3fn[N, K], sx: f32[M], s: f32[N], out y: T[M, N]) {
  gemm y[m, n] = dot(x[m, k], w[n, k]) * sx[m] * s[n]
}
"""
GROUP = 128
LAYER = 14336, 4096
TYPES = {"f16": torch.float16, "bf16": torch.bfloat16}
TOLERANCES = {"f16": 4e-4, "bf16": 2.5e-3}  # the errors that rounding the result explains
FP4_VALUES = 0, 0.5, 1, 1.5, 2, 3, 4, 6


@dataclass(frozen=True)
class Job:
    kernel: str
    element: str
    shape: Shape
    goal: float | None = None  # the least speed, over the peer's

    def __str__(self) -> str:
        return f"{self.element} {self.kernel} {' x '.join(map(str, self.shape))}"


JOBS = [
    *(Job("rows", "f16", (m, *LAYER), goal) for m, goal in ((1, 2.5), (16, 2.5), (128, None), (2048, 0.85))),
    Job("fp8", "bf16", (32, *LAYER), 0.95),
    *(Job(kernel, "f16", (m, *LAYER)) for kernel in ("awq", "gptq") for m in (16, 2048)),
    *(Job(kernel, "bf16", (16, *LAYER)) for kernel in ("rows", "mxfp4", "int8")),
]

# A kernel's arguments after `x`, and the weights that they stand for, as `f32[N, K]`.
Weights = tuple[list[torch.Tensor], torch.Tensor]


def _codes(low: int, high: int, *shape: int) -> torch.Tensor:
    return torch.randint(low, high, shape, device="cuda")


def _scales(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return ((torch.rand(shape, device="cuda") + 0.5) / 256).to(dtype)


def _packed(codes: torch.Tensor, *shape: int) -> torch.Tensor:
    """In the order of `codes`, for a tensor of `shape`."""
    nibbles = codes.reshape(shape) & 15
    return (nibbles[..., 0::2] | nibbles[..., 1::2] << 4).to(torch.uint8)


def _rows(dtype: torch.dtype, n: int, k: int) -> Weights:
    w, s = _codes(-8, 8, n, k), _scales(dtype, n, k // GROUP)
    return [_packed(w, n, k), s], w * s.float().repeat_interleave(GROUP, 1)


def _with_zeros(dtype: torch.dtype, n: int, k: int, gptq: bool) -> Weights:
    w, z, s = _codes(0, 16, k, n), _codes(0, 16, k // GROUP, n), _scales(dtype, k // GROUP, n)
    values = (w - (z + gptq).repeat_interleave(GROUP, 0)) * s.float().repeat_interleave(GROUP, 0)
    if gptq:
        w = w.view(k // 8, 8, n).transpose(1, 2)
    else:
        w, z = (each.view(-1, n // 8, 4, 2).transpose(2, 3) for each in (w, z))
    return [_packed(w, k, n), _packed(z, k // GROUP, n), s], values.T


def _mxfp4(dtype: torch.dtype, n: int, k: int) -> Weights:
    w, s = _codes(0, 16, n, k), _codes(118, 123, n, k // 32)
    values = torch.tensor([*FP4_VALUES, *(-each for each in FP4_VALUES)], device="cuda")[w]
    scales = s.to(torch.uint8).view(torch.float8_e8m0fnu)
    return [_packed(w, n, k), scales], values * torch.exp2(s - 127.0).repeat_interleave(32, 1)


def _int8(dtype: torch.dtype, n: int, k: int) -> Weights:
    w, s = _codes(-128, 128, n, k).to(torch.int8), _scales(dtype, n)
    return [w, s], w * s.float()[:, None]


WEIGHTS: dict[str, Callable[[torch.dtype, int, int], Weights]] = {
    "rows": _rows,
    "awq": lambda *sizes: _with_zeros(*sizes, gptq=False),
    "gptq": lambda *sizes: _with_zeros(*sizes, gptq=True),
    "mxfp4": _mxfp4,
    "int8": _int8,
}


def inputs(job: Job) -> tuple[list[torch.Tensor], torch.Tensor, dict[str, Run]]:
    """The kernel's arguments, the exact result, and the peer."""
    (m, n, k), dtype = job.shape, TYPES[job.element]
    if job.kernel == "fp8":
        x, w = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
        sx, s = _scales(torch.float32, m, 1), _scales(torch.float32, 1, n)
        peer = {"_scaled_mm": lambda: torch._scaled_mm(x, w.T, sx, s, out_dtype=dtype)}
        return [x, w, sx.view(m), s.view(n)], x.double() @ w.double().T * sx * s, peer
    x, (arguments, values) = torch.randn(m, k, dtype=dtype, device="cuda"), WEIGHTS[job.kernel](dtype, n, k)
    wide, y = values.to(dtype).contiguous(), torch.empty(m, n, dtype=dtype, device="cuda")
    return [x, *arguments], x.double() @ wide.double().T, {"cuBLAS": lambda: torch.mm(x, wide.T, out=y)}


def checked(job: Job, given: list[torch.Tensor], want: torch.Tensor, **schedule: object) -> Run:
    """Compiles, runs and checks a kernel. Gives what runs it again."""
    kernel = tk.loads(SOURCE, defines={"T": job.element}, schedule=schedule)[job.kernel]
    y = torch.full(job.shape[:2], torch.nan, dtype=TYPES[job.element], device="cuda")
    kernel(*given, y=y)
    assert (y - want).norm() <= TOLERANCES[job.element] * want.norm(), f"{job} is wrong"
    return lambda: kernel(*given, y=y)


def compile_only(job: Job) -> None:
    checked(job, *inputs(job)[:2])


def measure(report: Report, job: Job) -> None:
    given, want, peer = inputs(job)
    (name,), found = peer, speeds(job.shape, {**peer, "tilekernel": checked(job, given, want)})
    ratio = found["tilekernel"] / found[name]
    report.row(str(job), ratio=ratio, **found)
    if job.goal:
        report.goal(f"{job} reaches {job.goal} times {name}", ratio >= job.goal)


if __name__ == "__main__":
    sys.exit(run_jobs(__doc__, "Products with quantised weights, TFLOP/s", JOBS, compile_only, measure))
