"""Attention and decoding beside cuDNN and PyTorch's flash back end. A causal product counts half of its operations.

python benchmarks/attention.py [--json FILE]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from harness import Report, run_jobs, seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilekernel as tk

EXAMPLES = Path(__file__).parents[1] / "examples"
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
PAGE = 16
Run = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Workload:
    """`written` runs one of the examples in place of `ops.attention`. `goal` is a share of cuDNN's speed."""

    batch: int
    heads: int
    groups: int
    queries: int
    keys: int
    depth: int
    causal: bool = False
    goal: float | None = None
    written: bool = False

    def __str__(self) -> str:
        heads = f"{self.heads}" if self.heads == self.groups else f"{self.heads} on {self.groups}"
        traits = ["decoding"] * (self.queries == 1) + ["causal"] * self.causal + ["example"] * self.written
        return ", ".join([f"{self.batch} x {heads} x {self.keys} x {self.depth}", *traits])


WORKLOADS = (
    Workload(4, 32, 32, 4096, 4096, 128, goal=0.8),
    Workload(4, 32, 32, 4096, 4096, 128, causal=True, goal=0.8),
    Workload(16, 16, 16, 2048, 2048, 64, goal=0.8),
    Workload(1, 32, 32, 16384, 16384, 128, causal=True, goal=0.8),
    Workload(64, 32, 8, 1, 4096, 128, goal=0.95),
    Workload(4, 32, 32, 4096, 4096, 128, causal=True, goal=0.8, written=True),
    Workload(64, 32, 8, 1, 4096, 128, written=True),
    Workload(2, 32, 8, 3000, 3000, 128, causal=True),
    Workload(16, 16, 16, 2048, 2048, 64, causal=True),
    Workload(32, 16, 16, 512, 512, 128),
    Workload(2, 16, 16, 4096, 4096, 256, causal=True),
    Workload(4, 32, 32, 2048, 2048, 96),
    Workload(1, 32, 8, 1, 65536, 128),
    Workload(7, 64, 8, 1, 5000, 128),
)


def operands(work: Workload) -> list[torch.Tensor]:
    shapes = [(work.heads, work.queries), (work.groups, work.keys), (work.groups, work.keys)]
    return [torch.randn(work.batch, *shape, work.depth, dtype=torch.bfloat16, device="cuda") for shape in shapes]


def ours(work: Workload, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Run:
    if not work.written:
        return lambda: tk.ops.attention(q, k, v, is_causal=work.causal)
    out, scale = torch.empty_like(q), work.depth**-0.5
    if work.queries > 1:
        kernel = tk.load(EXAMPLES / "causal_attention.tk", defines={"D": work.depth, "KEYS": 128}).attention
        *given, result = (each.flatten(0, 1) for each in (q, k, v, out))
        return lambda: kernel(*given, scale, o=result)
    kernel = tk.load(EXAMPLES / "paged_decoding.tk", defines={"D": work.depth, "PAGE": PAGE, "BLOCK": 128}).decode
    order = torch.randperm(work.batch * work.keys // PAGE, device="cuda")
    keys, values = (each.unflatten(2, (-1, PAGE)).transpose(1, 2).flatten(0, 1)[order] for each in (k, v))
    table, lengths = order.argsort().int().view(work.batch, -1), torch.full((work.batch,), work.keys).int().cuda()
    grouped, result = (each.view(work.batch, work.groups, -1, work.depth) for each in (q, out))
    return lambda: kernel(grouped, keys, values, table, lengths, scale, o=result)


def prepare(work: Workload) -> None:
    ours(work, *operands(work))()


def check(work: Workload, got: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    """The first and the last head, against f32."""
    for end in (0, -1):
        scores = q[end, end].float() @ k[end, end].float().T * work.depth**-0.5
        if work.causal:
            scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
        want = scores.softmax(-1) @ v[end, end].float()
        assert (got.view_as(q)[end, end] - want).norm() < 1e-2 * want.norm(), work
    assert got.isfinite().all(), work


def measure(report: Report, work: Workload) -> None:
    q, k, v = operands(work)
    run, grouped = ours(work, q, k, v), work.groups < work.heads
    check(work, run(), q, k, v)
    times = {"tilekernel": seconds(run, 15)}
    for name, backend in PEERS.items():
        with sdpa_kernel(backend):
            times[name] = seconds(
                lambda: scaled_dot_product_attention(q, k, v, is_causal=work.causal, enable_gqa=grouped), 15
            )
    operations = 4 * q.numel() * work.keys / (1 + work.causal)
    amount, unit = (2 * k.nbytes / 1e9, "GB/s") if work.queries == 1 else (operations / 1e12, "TFLOP/s")
    ratio = times["cuDNN"] / times["tilekernel"]
    report.row(str(work), unit=unit, **{name: amount / time for name, time in times.items()}, ratio=ratio)
    if work.goal:
        report.goal(f"{work} reaches {work.goal} of cuDNN", ratio >= work.goal)


if __name__ == "__main__":
    sys.exit(run_jobs(__doc__, "Attention in bf16", WORKLOADS, prepare, measure, processes=14))
