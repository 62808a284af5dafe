"""Copies and reorders with default schedules, beside the driver's copy, PyTorch and torch.compile.

python benchmarks/movement.py [yardstick] [random] [images] [halo] [sizes] [--json FILE]
"""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from halo import JOBS, Halo
from harness import Report, seconds, warm_caches
from move_workloads import GIB, OTHER_IMAGES, RGB_4K, YARDSTICK, Workload, copy, draw, permute, random_permutations

import tilekernel as tk

PARTS = ("yardstick", "random", "images", "halo", "sizes")
IMAGES = RGB_4K + OTHER_IMAGES


class Trial:
    """One workload's tensors. Making it runs our kernel once and checks the result."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.inputs = workload, workload.inputs()
        want = workload.peer(*self.inputs)
        self.dst = workload.output(want)
        self.ours = partial(tk.loads(workload.source).job, *self.inputs, dst=self.dst)
        self.ours()
        if not torch.equal(self.dst, want):
            raise SystemExit(f"{workload.name}: wrong result")

    def eager(self) -> Callable[[], object]:
        """PyTorch at its best: one that makes a new tensor is not charged for copying it."""
        is_view = (
            self.workload.peer(*self.inputs).untyped_storage().data_ptr() == self.inputs[0].untyped_storage().data_ptr()
        )
        return lambda: self.dst.copy_(self.workload.peer(*self.inputs)) if is_view else self.workload.peer(*self.inputs)

    def compiled(self) -> Callable[[], object]:
        torch.compiler.reset()
        peer = self.workload.peer
        if self.workload.target_offset:
            return partial(torch.compile(lambda dst, *xs: dst.copy_(peer(*xs)), dynamic=False), self.dst, *self.inputs)
        fresh = torch.compile(lambda *xs: peer(*xs).clone(memory_format=torch.contiguous_format), dynamic=False)
        return partial(fresh, *self.inputs)

    def rate(self, run: Callable[[], object]) -> float:
        """GB/s, read plus written."""
        return 2 * self.dst.nbytes / seconds(run) / 1e9


def prepare(job: tuple[str, int, int]) -> None:
    part, number, seed = job
    if part == "yardstick":
        Trial(YARDSTICK[number]).compiled()()
    elif part == "images":
        Trial(IMAGES[number])
    elif part == "halo":
        Halo(JOBS[number])
    else:
        Trial(random_permutations(number + 1, seed)[number])


def driver_rate() -> float:
    source, target = draw("u8", GIB), draw("u8", GIB)
    return 2 * GIB / seconds(lambda: target.copy_(source)) / 1e9


def yardstick(report: Report, limit: float) -> None:
    shares, ahead = {}, True
    for workload in YARDSTICK:
        trial = Trial(workload)
        ours, eager, compiled = (trial.rate(run) for run in (trial.ours, trial.eager(), trial.compiled()))
        shares[workload.name], best = ours / limit, max(eager, compiled)
        ahead &= ours >= best * (0.98 if best >= 0.9 * limit else 1)
        report.row(workload.name, ours=ours, pytorch=eager, compiled=compiled, of_driver=ours / limit)
    mean = statistics.geometric_mean(shares.values())
    report.row("geometric mean", of_driver=mean)
    report.goal("the aligned copy at 0.95 of the driver's", shares[YARDSTICK[0].name] >= 0.95)
    report.goal("each as fast as the better peer, within 2% at the limit", ahead)
    report.goal("none under 0.80 of the driver's copy", min(shares.values()) >= 0.80)
    report.goal("a geometric mean of 0.92", mean >= 0.92)


def permutations(report: Report, limit: float, count: int, seed: int) -> None:
    """Each beside the driver's copy of as many bytes, which is a little slower than its copy of 1 GiB."""
    shares, rates = defaultdict(list), []
    for workload in random_permutations(count, seed):
        trial = Trial(workload)
        plain = partial(trial.dst.view(-1).copy_, trial.inputs[0].view(-1))
        ours, eager, driver = (trial.rate(run) for run in (trial.ours, trial.eager(), plain))
        rates.append(ours)
        for kind in (workload.name.split()[0], "all"):
            shares[kind].append(ours / driver)
        report.row(workload.name, of_driver=ours / driver, pytorch_of_driver=eager / driver)
    for kind, found in sorted(shares.items()):
        report.row(f"random permutations, {kind}", count=len(found), median=statistics.median(found), least=min(found))
    report.row("the same, beside the copy of 1 GiB", median=statistics.median(rates) / limit)
    report.goal("a median of 0.85 on random permutations", statistics.median(shares["all"]) >= 0.85)


def images(report: Report) -> None:
    """Each beside the driver's copy of as many bytes."""
    shares = []
    for workload in IMAGES:
        trial = Trial(workload)
        plain = partial(trial.dst.copy_, torch.randint_like(trial.dst, 99))
        ours, eager, driver = (trial.rate(run) for run in (trial.ours, trial.eager(), plain))
        shares.append(ours / driver)
        report.row(workload.name, ours=ours, of_driver=ours / driver, pytorch_of_driver=eager / driver)
    report.goal("flips and rotations of 4K RGB at 0.85 of the driver's copy", min(shares[: len(RGB_4K)]) >= 0.85)
    report.goal("other pixels and odd sizes at 0.85 too", min(shares[len(RGB_4K) :]) >= 0.85)


def halos(report: Report) -> None:
    for job in JOBS:
        halo = Halo(job)
        ours, graph = (seconds(run) * 1e6 for run in (halo.ours, halo.graphed_peer()))
        launches = halo.launches()
        report.row(f"halo, {job}", launches=launches, ours_us=ours, pytorch_graph_us=graph)
        report.goal(f"the halo's {job} is one launch", launches == 1)


def sizes(report: Report) -> None:
    for power in range(10, 33, 2):
        side = 1 << power // 2 - 1
        for workload in (copy("copy", 1 << power), permute("transpose f32", "f32", (side, side), (1, 0))):
            trial = Trial(workload)
            ours, eager = (seconds(run) * 1e6 for run in (trial.ours, trial.eager()))
            report.row(f"{workload.name}, 2^{power} bytes", ours_us=ours, pytorch_us=eager)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--count", type=int, default=50, help="of random permutations")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    parts = options.parts or PARTS
    counts = {"yardstick": len(YARDSTICK), "random": options.count, "images": len(IMAGES), "halo": len(JOBS)}
    warm_caches(prepare, [(part, n, options.seed) for part in parts for n in range(counts.get(part, 0))], 16)
    report, limit = Report("Movement, GB/s"), driver_rate()
    report.row("the driver's copy of 1 GiB", rate=limit)
    if "yardstick" in parts:
        yardstick(report, limit)
    if "random" in parts:
        permutations(report, limit, options.count, options.seed)
    if "images" in parts:
        images(report)
    if "halo" in parts:
        halos(report)
    if "sizes" in parts:
        sizes(report)
    return report.finish(options.json)


if __name__ == "__main__":
    sys.exit(main())
