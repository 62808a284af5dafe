"""bf16 GEMMs of random shapes beside cuBLAS, with default schedules. All are checked.

python benchmarks/random_gemms.py [--seed N] [--count N] [--step N] [--json FILE]

The cost model is fitted on the draws of seeds 0, 2, 3 and 4, so report another.
"""

import argparse
import math
import random
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from gemm import TOLERANCE, Run
from harness import Report, seconds, warm_caches

import tilekernel as tk

SOURCE = """
kernel nt(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) {
  gemm c[m, n] = dot(a[m, k], b[n, k])
}

kernel nn(a: bf16[M, K], b: bf16[K, N], out c: bf16[M, N]) {
  gemm c = a @ b
}
"""
MEAN_GOAL, LEAST_GOAL = 1.0, 0.85
_REPEATS = 7  # in each of two rounds


@dataclass(frozen=True)
class Job:
    kernel: str
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.kernel} {self.m} x {self.n} x {self.k}"


# Those that were once among the slowest. They are not counted in the draw.
AWKWARD = [
    Job("nt", 3, 512, 10496),
    Job("nt", 312, 11200, 8064),
    Job("nn", 3971, 3520, 7104),
    Job("nt", 1, 2112, 7168),
    Job("nt", 200, 4096, 14336),
    Job("nt", 777, 57344, 8192),
]
AWKWARD_GOAL = 0.9


def draw(seed: int, count: int, step: int) -> list[Job]:
    source = random.Random(seed)

    def size(least: int, most: int, step: int = 1) -> int:
        return round(math.exp(source.uniform(math.log(least), math.log(most))) / step) * step

    return [
        Job(source.choice(("nt", "nn")), size(1, 10_000), size(512, 32_768, step), size(512, 16_384, step))
        for _ in range(count)
    ]


def prepare(job: Job) -> dict[str, Run]:
    """Compiles, runs and checks our kernel. Gives what runs it again, and its peer."""
    kernel, by_rows = tk.loads(SOURCE)[job.kernel], job.kernel == "nt"
    shapes = (job.m, job.k), (job.n, job.k) if by_rows else (job.k, job.n)
    a, b = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes)
    right, c = b.T if by_rows else b, torch.full((job.m, job.n), torch.nan, dtype=torch.bfloat16, device="cuda")
    kernel(a, b, c=c)
    want = torch.mm(a, right, out_dtype=torch.float32)
    assert (c - want).norm() <= TOLERANCE * want.norm(), f"{job} is wrong"
    return {"cuBLAS": lambda: torch.mm(a, right, out=c), "tilekernel": lambda: kernel(a, b, c=c)}


def compile_only(job: Job) -> None:
    prepare(job)
    torch.cuda.empty_cache()


def measure(report: Report, job: Job) -> float:
    runs = prepare(job)
    rounds = [{name: seconds(runs[name], _REPEATS) for name in list(runs)[::step]} for step in (1, -1)]
    times = {name: statistics.mean(each[name] for each in rounds) * 1e6 for name in runs}
    ratio = times["cuBLAS"] / times["tilekernel"]
    report.row(str(job), ratio=ratio, **times)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--step", type=int, default=64, help="of which N and K are multiples; the goals are for 64")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options, report = parser.parse_args(), Report("Random GEMMs, microseconds")
    jobs = draw(options.seed, options.count, options.step)
    warm_caches(compile_only, AWKWARD + jobs, 16)
    for job in AWKWARD:
        report.goal(f"{job} reaches {AWKWARD_GOAL} of cuBLAS", measure(report, job) >= AWKWARD_GOAL)
    ratios = [measure(report, job) for job in jobs]
    mean, least = statistics.geometric_mean(ratios), min(ratios)
    report.row("the draw", mean=mean, least=least, under_nine_tenths=sum(ratio < 0.9 for ratio in ratios))
    report.goal(f"the geometric mean is {MEAN_GOAL} of cuBLAS", mean >= MEAN_GOAL)
    report.goal(f"none is under {LEAST_GOAL} of cuBLAS", least >= LEAST_GOAL)
    return report.finish(options.json)


if __name__ == "__main__":
    sys.exit(main())
