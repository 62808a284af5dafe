"""Norms, softmaxes and quantisers in bf16 beside PyTorch and `torch.compile`, in microseconds.

The limit is a plain copy of as many bytes as the job must read and write.

python benchmarks/reductions.py [--json FILE]
"""

import argparse
import math
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from harness import Report, seconds, warm_caches
from reduction_workloads import FP8, OTHERS, SOURCE, WORKLOADS, Workload

import tilekernel as tk

AT_THE_LIMIT = 0.97  # a peer that is this near a plain copy need only be matched as closely


def as_tuple(results: Any) -> tuple[torch.Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def check(workload: Workload, inputs: list[torch.Tensor]) -> None:
    """Our results must be within one step of their type of PyTorch's."""
    wanted = as_tuple(workload.peer(*(each.clone() for each in inputs)))
    results = as_tuple(tk.loads(SOURCE)[workload.peer.__name__](*inputs))
    for got, want in zip(results, wanted, strict=True):
        step = {FP8: 2**-3, torch.bfloat16: 2**-6, torch.float32: 1e-5}.get(got.dtype, 0)
        near_zero = step * want.float().abs().mean().item()
        torch.testing.assert_close(got.float(), want.float(), rtol=step, atol=near_zero, msg=workload.name)


def prepare(workload: Workload) -> None:
    inputs = workload.inputs()
    tk.loads(SOURCE)[workload.peer.__name__](*inputs)
    torch.compile(workload.peer, dynamic=False)(*inputs)


def measure(report: Report, workload: Workload) -> tuple[float, bool]:
    """Gives our share of the limit, and whether we keep up with the better peer."""
    inputs, kernel = workload.inputs(), tk.loads(SOURCE)[workload.peer.__name__]
    check(workload, inputs)
    source = torch.empty(math.prod(workload.shape) * workload.bytes_per_element // 2, dtype=torch.uint8, device="cuda")
    copy, compiled = torch.empty_like(source), torch.compile(workload.peer, dynamic=False)
    limit, ours = seconds(lambda: copy.copy_(source)), seconds(lambda: kernel(*inputs))
    peers = {"torch": seconds(lambda: workload.peer(*inputs), 5), "compiled": seconds(lambda: compiled(*inputs))}
    best, times = min(peers.values()), {"limit": limit, "tilekernel": ours, **peers}
    report.row(workload.name, **{who: time * 1e6 for who, time in times.items()}, share=limit / ours, ratio=best / ours)
    return limit / ours, best / ours >= (AT_THE_LIMIT if limit / best >= AT_THE_LIMIT else 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options, report = parser.parse_args(), Report("Reductions, microseconds")
    warm_caches(prepare, WORKLOADS + OTHERS, processes=12)
    shares, keeps_up = zip(*(measure(report, workload) for workload in WORKLOADS))
    report.row("geometric mean", share=(mean := statistics.geometric_mean(shares)))
    report.goal("each is as fast as the better peer, or within 3% of one that is at the limit", all(keeps_up))
    report.goal("their geometric mean is 0.88 of the limit", mean >= 0.88)
    others = [measure(report, workload)[0] for workload in OTHERS]
    report.row("geometric mean of the other shapes", share=statistics.geometric_mean(others))
    return report.finish(options.json)


if __name__ == "__main__":
    sys.exit(main())
