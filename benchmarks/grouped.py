"""Grouped products beside torch._grouped_mm, and batches of tiny ones beside bmm, in microseconds. All are checked.

python benchmarks/grouped.py [--json FILE]
"""

import itertools
import sys
from dataclasses import dataclass

import torch
from gemm import TOLERANCE, Run, Shape
from harness import Report, run_jobs, seconds

import tilekernel as tk

SOURCE = """
kernel one_statement(x: bf16[M, K], w: bf16[G, N, K], starts: i32[G + 1], out y: bf16[M, N]) {
  grid g in 0:G {
    let lo = starts[g]
    let hi = starts[g + 1]
    gemm y[lo:hi][m, n] = dot(x[lo:hi][m, k], w[g, n, k])
  }
}

kernel by_hand(x: bf16[M, K], w: bf16[G, N, K], starts: i32[G + 1], out y: bf16[M, N]) {
  grid g in 0:G, j in 0:N:256 with block = 256 {
    let lo = starts[g]
    let hi = starts[g + 1]
    for i in 0:hi - lo:128 {
      reg acc: f32[128, 256] = 0
      for k in 0:K:64 {
        gemm acc[m, n] += dot(x[lo:hi][i:+128, k:+64][m, p], w[g, j:+256, k:+64][n, p])
      }
      copy y[lo:hi][i:+128, j:+256] = acc
    }
  }
}
"""
GOAL = 0.9
OURS = "tilekernel"


@dataclass(frozen=True)
class Grouped:
    """The rows of M x N x K go to the groups in shares that differ by a factor of up to ten."""

    groups: int
    shape: Shape
    has_goal: bool = True
    written: bool = False  # also as the kernels of `SOURCE`
    peer = "torch._grouped_mm"

    def __str__(self) -> str:
        return f"{self.groups} groups in {' x '.join(map(str, self.shape))}"

    def inputs(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        (m, n, k), generator = self.shape, torch.Generator().manual_seed(0)
        shares = 10 ** torch.rand(self.groups, generator=generator)
        counts = torch.multinomial(shares, m, replacement=True, generator=generator).bincount(minlength=self.groups)
        starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).to("cuda", torch.int32)
        x, w = (torch.randn(size, dtype=torch.bfloat16, device="cuda") for size in ((m, k), (self.groups, n, k)))
        return x, w, starts

    def prepare(self) -> dict[str, Run]:
        x, w, starts = self.inputs()
        want = torch.cat([x[lo:hi] @ each.T for each, (lo, hi) in zip(w, itertools.pairwise(starts.tolist()))])
        y, ends, b = torch.empty_like(want), starts[1:].clone(), w.mT
        runs: dict[str, Run] = {OURS: lambda: tk.ops.grouped_matmul(x, b, ends, out=y)}
        if self.written:
            module = tk.loads(SOURCE)
            runs["one statement"] = lambda: module.one_statement(x, w, starts, y=y)
            runs["by hand"] = lambda: module.by_hand(x, w, starts, y=y)
        check(self, runs, y, want)
        return {**runs, self.peer: lambda: torch._grouped_mm(x, b, ends)}


@dataclass(frozen=True)
class Batch:
    count: int
    shape: Shape
    element: torch.dtype = torch.bfloat16
    has_goal: bool = True
    peer = "bmm"

    def __str__(self) -> str:
        return f"{self.count} of {' x '.join(map(str, self.shape))}, {str(self.element).removeprefix('torch.')}"

    def prepare(self) -> dict[str, Run]:
        m, n, k = self.shape
        a, b = (torch.randn((self.count, *size), dtype=self.element, device="cuda") for size in ((m, k), (k, n)))
        c = a.new_empty((self.count, m, n))
        runs: dict[str, Run] = {OURS: lambda: tk.ops.matmul(a, b, out=c)}
        check(self, runs, c, a.float() @ b.float())
        return {**runs, self.peer: lambda: torch.bmm(a, b, out=c)}


Job = Grouped | Batch
JOBS: list[Job] = [
    Grouped(8, (8192, 14336, 4096), written=True),
    Grouped(64, (16384, 2048, 2048), written=True),
    Grouped(128, (32768, 1536, 2048), has_goal=False),
    Grouped(64, (512, 2048, 2048), has_goal=False),
    Batch(50000, (16, 16, 16)),
    Batch(20000, (32, 32, 32)),
    Batch(200000, (8, 8, 8)),
    Batch(30000, (24, 12, 20)),
    Batch(1000000, (3, 3, 3), torch.float32),
    Batch(50000, (16, 16, 16), torch.float32),
]


def check(job: Job, runs: dict[str, Run], got: torch.Tensor, want: torch.Tensor) -> None:
    """Row by row, so that one wrong row among many shows."""
    for name, run in runs.items():
        got.fill_(torch.nan)
        run()
        errors, sizes = ((got.float() - want).norm(dim=-1), want.float().norm(dim=-1))
        assert (errors <= 2 * TOLERANCE * (sizes + sizes.mean())).all(), f"{name} is wrong for {job}"


def compile_only(job: Job) -> None:
    job.prepare()


def measure(report: Report, job: Job) -> None:
    times = {name: seconds(run) * 1e6 for name, run in job.prepare().items()}
    ratios = {name: times[job.peer] / time for name, time in times.items() if name != job.peer}
    report.row(str(job), ratio=ratios[OURS], **times)
    if job.has_goal:
        report.goal(f"{job} reaches {GOAL} of {job.peer}", min(ratios.values()) >= GOAL)


if __name__ == "__main__":
    sys.exit(run_jobs(__doc__, "Grouped and tiny products, microseconds", JOBS, compile_only, measure))
