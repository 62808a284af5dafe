"""SwiGLU beside torch.compile, and products of f32, f64, c64 and c128 beside cuBLAS, in TFLOP/s. All are checked.

python benchmarks/products.py [--json FILE]
"""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from gemm import Run, Shape, speeds
from harness import Report, warm_caches

import tilekernel as tk

SOURCE = """
const T = bf16

kernel swiglu(x: T[M, K], gate: T[N, K], up: T[N, K], out y: T[M, N]) {
  gemm y[m, n] = silu(dot(x[m, k], gate[n, k])) * dot(x[m, k], up[n, k])
}

kernel nt(a: T[M, K], b: T[N, K], out y: T[M, N]) {
  gemm y[m, n] = dot(a[m, k], b[n, k])
}

kernel nn(a: T[M, K], b: T[K, N], out y: T[M, N]) {
  gemm y = a @ b
}
"""
# PyTorch's type, and the error that rounding explains.
TYPES = {
    "bf16": (torch.bfloat16, 2.5e-3),
    "f32": (torch.float32, 5e-6),
    "f64": (torch.float64, 1e-14),
    "c64": (torch.complex64, 5e-6),
    "c128": (torch.complex128, 1e-14),
}
CUBE: Shape = (4096, 4096, 4096)
WIDE_GOAL = 0.9


@dataclass(frozen=True)
class Job:
    kernel: str
    element: str
    shape: Shape

    def __str__(self) -> str:
        return f"{self.element} {self.kernel} {' x '.join(map(str, self.shape))}"


JOBS = [
    *(Job("swiglu", "bf16", (rows, 14336, 4096)) for rows in (16, 4096)),
    *(Job(kernel, element, CUBE) for element in ("f32", "f64", "c64", "c128") for kernel in ("nt", "nn")),
    *(Job("nt", element, (512, 7168, 2048)) for element in ("f32", "f64")),
]


def swiglu(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.silu(x @ gate.T) * (x @ up.T)


FORMULAS: dict[str, Callable[..., torch.Tensor]] = {"swiglu": swiglu, "nt": lambda a, b: a @ b.T, "nn": torch.mm}


def inputs(job: Job) -> list[torch.Tensor]:
    """The weights are scaled so that the sums are about 1."""
    (m, n, k), dtype = job.shape, TYPES[job.element][0]
    weights = {"swiglu": [(n, k)] * 2, "nt": [(n, k)], "nn": [(k, n)]}[job.kernel]
    x, *others = (torch.randn(size, dtype=dtype, device="cuda") for size in [(m, k), *weights])
    return [x, *(each / k**0.5 for each in others)]


def prepare(job: Job, given: list[torch.Tensor]) -> Run:
    """Compiles, runs and checks a kernel. Gives what runs it again."""
    kernel, (dtype, tolerance) = tk.loads(SOURCE, defines={"T": job.element})[job.kernel], TYPES[job.element]
    want = FORMULAS[job.kernel](*(each.to(torch.promote_types(dtype, torch.float64)) for each in given))
    y = torch.full(job.shape[:2], torch.nan, dtype=dtype, device="cuda")
    kernel(*given, y=y)
    assert (y - want).norm() <= tolerance * want.norm(), f"{job} is wrong"
    return lambda: kernel(*given, y=y)


def compile_only(job: Job) -> None:
    prepare(job, inputs(job))


def measure(report: Report, job: Job, compiled: Callable[..., object]) -> None:
    given, fused = inputs(job), job.kernel == "swiglu"
    name, peer = ("torch.compile", compiled) if fused else ("cuBLAS", FORMULAS[job.kernel])
    products = 2 if fused else 4 if job.element.startswith("c") else 1
    found = speeds(job.shape, {name: lambda: peer(*given), "tilekernel": prepare(job, given)}, 25 if fused else 7)
    ratio = found["tilekernel"] / found[name]
    report.row(str(job), ratio=ratio, **{who: speed * products for who, speed in found.items()})
    if fused:
        report.goal(f"{job} beats torch.compile", ratio > 1)
    else:
        report.goal(f"{job} reaches {WIDE_GOAL} of cuBLAS", ratio >= WIDE_GOAL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options, report = parser.parse_args(), Report("Fused and wide products, TFLOP/s")
    compiled = torch.compile(swiglu, dynamic=False)
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(warm_caches, compile_only, JOBS, 12)
        for job in JOBS:
            if job.kernel == "swiglu":
                compiled(*inputs(job))
        ours.result()
    for job in JOBS:
        measure(report, job, compiled)
    return report.finish(options.json)


if __name__ == "__main__":
    sys.exit(main())
