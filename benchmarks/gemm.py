"""GEMMs beside cuBLAS and torch.compile, in TFLOP/s. All are bf16 in and out, on random data, and all are checked.

python benchmarks/gemm.py [--json FILE]
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from harness import REPEATS, Report, seconds, warm_caches

import tilekernel as tk

SOURCE = """
kernel nt(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) {
  gemm c[m, n] = dot(a[m, k], b[n, k])
}

kernel bias_gelu(a: bf16[M, K], b: bf16[N, K], bias: bf16[N], out c: bf16[M, N]) {
  gemm c[m, n] = gelu(dot(a[m, k], b[n, k]) + bias[n])
}

kernel by_hand(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) {
  grid i in 0:M:128, j in 0:N:256 with block = 256 {
    lds sa: bf16[128, 64]
    lds sb: bf16[256, 64]
    reg acc: f32[128, 256] = 0
    for k in 0:K:64 with stages = 4 {
      copy sa = a[i:+128, k:+64]
      copy sb = b[j:+256, k:+64]
      gemm acc[m, n] += dot(sa[m, p], sb[n, p])
    }
    copy c[i:+128, j:+256] = acc
  }
}
"""
Shape = tuple[int, int, int]
Run = Callable[[], object]

# The least share of cuBLAS's speed that each kind should reach. Shapes of the kind `other` have no goal.
GOALS = {"large": 0.95, "small": 0.90, "uneven": 1.0, "deep": 1.0, "skinny": 1.0, "unaligned": 2.5}
SHAPES: dict[Shape, str] = {
    (4096, 4096, 4096): "large",
    (8192, 8192, 8192): "large",
    (1024, 1024, 1024): "small",
    (2176, 1024, 16384): "uneven",
    (1536, 1536, 16384): "uneven",
    (256, 256, 65536): "deep",
    (16, 8192, 8192): "skinny",
    (4095, 4097, 4099): "unaligned",
    (2048, 2048, 2048): "other",
    (5120, 13824, 5120): "other",
    (3000, 1800, 12000): "other",
    (384, 512, 32768): "other",
    (48, 14336, 4096): "other",
    (8192, 8, 8192): "other",
    (8192, 8192, 512): "other",
}
FUSED: Shape = (4096, 4096, 4096)
_ROUNDS = 4
# Rounding to bf16 alone gives 1.7e-3.
TOLERANCE = 2.5e-3


@dataclass(frozen=True)
class Job:
    kernel: str
    shape: Shape
    split: str | None = None


def inputs(shape: Shape) -> dict[str, torch.Tensor]:
    m, n, k = shape
    sizes = {"a": (m, k), "b": (n, k), "bias": (n,)}
    return {name: torch.randn(size, dtype=torch.bfloat16, device="cuda") for name, size in sizes.items()}


def prepare(job: Job, given: dict[str, torch.Tensor] | None = None) -> Run:
    """Compiles, runs and checks a kernel. Gives what runs it again."""
    given = given or inputs(job.shape)
    kernel = tk.loads(SOURCE, schedule={"split": job.split} if job.split else {})[job.kernel]
    want = given["a"].double() @ given["b"].double().T
    arguments = [given["a"], given["b"]]
    if job.kernel == "bias_gelu":
        want = torch.nn.functional.gelu(want + given["bias"])
        arguments.append(given["bias"])
    c = torch.full(job.shape[:2], torch.nan, dtype=torch.bfloat16, device="cuda")
    kernel(*arguments, c=c)
    assert (c - want).norm() <= TOLERANCE * want.norm(), f"{job} is wrong"
    return lambda: kernel(*arguments, c=c)


def compile_only(job: Job) -> None:
    prepare(job)


def speeds(shape: Shape, runs: dict[str, Run], repeats: int = REPEATS) -> dict[str, float]:
    """The runs take turns, in both orders, as the card slows down when it warms up."""
    rounds = [{name: seconds(runs[name], repeats) for name in list(runs)[:: (-1) ** turn]} for turn in range(_ROUNDS)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in runs}
    return {name: 2 * shape[0] * shape[1] * shape[2] / time / 1e12 for name, time in medians.items()}


def jobs_for(shape: Shape) -> dict[str, Job]:
    jobs = {"tilekernel": Job("nt", shape)}
    if SHAPES[shape] in ("uneven", "deep"):
        jobs |= {split: Job("nt", shape, split) for split in ("tiles", "streamk")}
    if SHAPES[shape] == "large":
        jobs["by_hand"] = Job("by_hand", shape)
    return jobs


def plain(report: Report, shape: Shape) -> None:
    given, name, kind = inputs(shape), " x ".join(map(str, shape)), SHAPES[shape]
    c = torch.empty(shape[:2], dtype=torch.bfloat16, device="cuda")
    runs = {who: prepare(job, given) for who, job in jobs_for(shape).items()}
    found = speeds(shape, {"cuBLAS": lambda: torch.mm(given["a"], given["b"].T, out=c), **runs})
    ratio = found["tilekernel"] / found["cuBLAS"]
    report.row(f"{name}, {kind}", ratio=ratio, **found)
    if kind in GOALS:
        report.goal(f"{name} reaches {GOALS[kind]} of cuBLAS", ratio >= GOALS[kind])
    if "by_hand" in found:
        report.goal(f"{name} by hand is within 10% of one line", found["by_hand"] >= 0.9 * found["tilekernel"])


def bias_gelu(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(torch.nn.functional.linear(a, b, bias))


def fused(report: Report, compiled: Callable[..., object]) -> None:
    given = inputs(FUSED)
    runs = {"compiled": lambda: compiled(**given), "torch": lambda: bias_gelu(**given)}
    found = speeds(FUSED, {**runs, "tilekernel": prepare(Job("bias_gelu", FUSED), given)})
    ratio = found["tilekernel"] / found["compiled"]
    report.row(f"{' x '.join(map(str, FUSED))}, bias and GELU", ratio=ratio, **found)
    report.goal("with bias and GELU it is at least as fast as torch.compile", ratio >= 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options, report = parser.parse_args(), Report("GEMM, TFLOP/s")
    compiled, jobs = torch.compile(bias_gelu, dynamic=False), [job for s in SHAPES for job in jobs_for(s).values()]
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(warm_caches, compile_only, [Job("bias_gelu", FUSED), *jobs], 12)
        compiled(**inputs(FUSED))
        ours.result()
    for shape in SHAPES:
        plain(report, shape)
    fused(report, compiled)
    return report.finish(options.json)


if __name__ == "__main__":
    sys.exit(main())
