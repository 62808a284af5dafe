"""The host's time for a warm call, beside a warm Triton launch: python benchmarks/launch_overhead.py"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from harness import Report

import tilekernel as tk

SOURCE = """
kernel axpy(x: f32[N], y: f32[N], alpha: f32, out z: f32[N]) {
  copy z = alpha * x + y
}
kernel count(keys: i32[N], inout bins: i32[B]) {
  atomic bins[keys[i]] += 1
}
"""
LENGTH = 1024
CALLS, ROUNDS = 500, 41
GOAL = 0.6  # of Triton's time


@triton.jit
def triton_axpy(x, y, alpha, z, length, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < length
    tl.store(z + at, alpha * tl.load(x + at, inside) + tl.load(y + at, inside), inside)


def microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The candidates take turns, in rounds too short to fill the driver's queue."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times[name].append((time.perf_counter() - start) / CALLS * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> int:
    report = Report("Host time of a warm call")
    module = tk.loads(SOURCE)
    x, y, z = (torch.randn(LENGTH, device="cuda") for _ in range(3))
    keys, bins = (torch.zeros(LENGTH, dtype=torch.int32, device="cuda") for _ in range(2))
    in_turn = itertools.cycle([(x, y), (x[: LENGTH // 2], y[: LENGTH // 2])])
    times = microseconds(
        {
            "tilekernel": lambda: module.axpy(x, y, 2.0, z=z),
            "Triton": lambda: triton_axpy[(1,)](x, y, 2.0, z, LENGTH, BLOCK=LENGTH),
            "tilekernel, allocating": lambda: module.axpy(x, y, 2.0),
            "Triton, allocating": lambda: triton_axpy[(1,)](x, y, 2.0, torch.empty_like(x), LENGTH, BLOCK=LENGTH),
            "tilekernel, two shapes in turn": lambda: module.axpy(*next(in_turn), 2.0),
            "tilekernel, atomic": lambda: module.count(keys, bins),
            "tilekernel.ops.copy": lambda: tk.ops.copy(x, out=z),
            "torch.add": lambda: torch.add(y, x, alpha=2.0, out=z),
        }
    )
    torch.testing.assert_close(module.axpy(x, y, 2.0), 2 * x + y)
    for name, each in times.items():
        report.row(name, microseconds=each)
    for case in ("", ", allocating"):
        share = times[f"tilekernel{case}"] / times[f"Triton{case}"]
        report.goal(f"at most {GOAL} of the time of Triton{case}: {share:.2f}", share <= GOAL)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
