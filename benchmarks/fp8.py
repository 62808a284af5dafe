"""Products of fp8 with row and column scales, and with block scales, beside `torch._scaled_mm`, in TFLOP/s.

    python benchmarks/fp8.py [--json FILE]

All give bf16, and all are checked. Both sides add to their sums in f32 after each 128 terms, and read the same tensors.
The block scales of the left operand lie by columns, as PyTorch wants. `blocks by rows` gives ours a row-major copy.
Where PyTorch has no product with block scales, the peer is that with row and column scales.
"""

import sys
from dataclasses import dataclass
from functools import partial

import torch
from gemm import TOLERANCE, Run, Shape, speeds
from harness import Report, run_jobs

import tilekernel as tk

SOURCE = """
kernel rows(a: f8e4m3fn[M, K], sa: f32[M, 1], b: f8e4m3fn[N, K], sb: f32[N, 1], out y: bf16[M, N]) {
  gemm y[m, n] = dot(a[m, k], b[n, k]) * sa[m, 0] * sb[n, 0] with precision = native
}

kernel blocks(a: f8e4m3fn[M, K], sa: f32[M, ceildiv(K, 128)],
              b: f8e4m3fn[N, K], sb: f32[ceildiv(N, 128), ceildiv(K, 128)], out y: bf16[M, N]) {
  gemm y[m, n] = dot(a[m, k] * sa[m, k // 128], b[n, k] * sb[n // 128, k // 128]) with precision = native
}
"""
BLOCK = 128
GOALS = {"rows": 0.95, "blocks": 0.8, "blocks by rows": 0.8}
SHAPES: tuple[Shape, ...] = ((4096, 4096, 4096), (8192, 8192, 8192), (32, 14336, 4096))


@dataclass(frozen=True)
class Job:
    scales: str
    shape: Shape

    def __str__(self) -> str:
        return f"{self.scales} {' x '.join(map(str, self.shape))}"


JOBS = [Job(scales, shape) for scales in GOALS for shape in SHAPES]


def inputs(job: Job) -> list[torch.Tensor]:
    m, n, k = job.shape
    blocks, columns = (1, n) if job.scales == "rows" else (-(-k // BLOCK), -(-n // BLOCK))
    a, b = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
    sa, sb = (torch.rand(size, device="cuda") + 0.5 for size in ((blocks, m), (columns, blocks)))
    return [a, sa.reshape(m, 1) if job.scales == "rows" else sa.T, b, sb]


def expected(job: Job, a: torch.Tensor, sa: torch.Tensor, b: torch.Tensor, sb: torch.Tensor) -> torch.Tensor:
    if job.scales != "rows":
        _, n, k = job.shape
        sa, sb = (each.repeat_interleave(BLOCK, 1)[:, :k] for each in (sa, sb.repeat_interleave(BLOCK, 0)[:n]))
    return (a.float() * sa) @ (b.float() * sb).T


def prepare(job: Job, given: list[torch.Tensor], module: tk.Module | None = None) -> Run:
    """Compiles, runs and checks a kernel. Gives what runs it again."""
    (a, sa, b, sb), kernel = given, (module or tk.loads(SOURCE))[job.scales.split()[0]]
    sa = sa.contiguous() if job.scales == "blocks by rows" else sa
    y, want = torch.full(job.shape[:2], torch.nan, dtype=torch.bfloat16, device="cuda"), expected(job, *given)
    kernel(a, sa, b, sb, y=y)
    assert (y - want).norm() <= TOLERANCE * want.norm(), f"{job} is wrong"
    return lambda: kernel(a, sa, b, sb, y=y)


def peer(job: Job, given: list[torch.Tensor]) -> tuple[str, Run]:
    a, sa, b, sb = given
    run = partial(torch._scaled_mm, a, b.T, sa, sb.T, out_dtype=torch.bfloat16)
    try:
        run()
    except (RuntimeError, ValueError):
        if job.scales == "rows":
            raise
        rows = Job("rows", job.shape)
        return "_scaled_mm with row scales", peer(rows, inputs(rows))[1]
    return "_scaled_mm", run


def compile_only(job: Job) -> None:
    prepare(job, inputs(job))


def measure(report: Report, job: Job) -> None:
    given = inputs(job)
    name, run = peer(job, given)
    found = speeds(job.shape, {name: run, "tilekernel": prepare(job, given)})
    ratio = found["tilekernel"] / found[name]
    report.row(str(job), ratio=ratio, **found)
    report.goal(f"{job} reaches {GOALS[job.scales]} of {name}", ratio >= GOALS[job.scales])


if __name__ == "__main__":
    sys.exit(run_jobs(__doc__, "Scaled fp8 products, TFLOP/s", JOBS, compile_only, measure))
