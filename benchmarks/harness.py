"""What the GPU benchmarks share: timing, tables and goals. They need PyTorch and a GPU."""

import argparse
import json
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

REPEATS = 25


@cache
def _cache_filler() -> torch.Tensor:
    return torch.empty(512 << 20, dtype=torch.uint8, device="cuda")


def seconds(run: Callable[[], object], repeats: int = REPEATS) -> float:
    """The median by device events. The L2 cache is flushed before each run, which also hides the host's time."""
    for _ in range(3):
        run()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for start, stop in events:
        _cache_filler().zero_()
        start.record()
        run()
        stop.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(stop) for start, stop in events)) / 1e3


def warm_caches(prepare: Callable[[Any], object], jobs: Sequence[Any], processes: int = 8) -> None:
    """Runs `prepare(job)` in other processes, so that compilers fill their disk caches side by side."""
    with ProcessPoolExecutor(min(processes, os.cpu_count() or 1), get_context("spawn")) as pool:
        list(pool.map(prepare, jobs))


class Report:
    """Prints rows as they come, then the goals; `finish` gives the exit status."""

    def __init__(self, title: str) -> None:
        self.rows: list[dict[str, Any]] = []
        self.goals: dict[str, bool] = {}
        self.machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
        print(f"{title} on {self.machine}", flush=True)

    def row(self, name: str, **figures: float | str) -> None:
        self.rows.append({"name": name, **figures})
        cells = (
            f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}" for key, value in figures.items()
        )
        print(f"{name:<44}", "  ".join(cells), flush=True)

    def goal(self, text: str, met: bool) -> None:
        self.goals[text] = bool(met)

    def finish(self, output: Path | None = None) -> int:
        for text, met in self.goals.items():
            print("met   " if met else "MISSED", text)
        if output:
            output.write_text(json.dumps({"machine": self.machine, "rows": self.rows, "goals": self.goals}, indent=1))
        return int(not all(self.goals.values()))


def run_jobs(
    usage: str | None,
    title: str,
    jobs: Sequence[Any],
    prepare: Callable[[Any], object],
    measure: Callable[[Report, Any], object],
    processes: int = 8,
) -> int:
    """The whole of a benchmark whose jobs each have their own goals. Gives the exit status."""
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options, report = parser.parse_args(), Report(title)
    warm_caches(prepare, jobs, processes)
    for job in jobs:
        measure(report, job)
    return report.finish(options.json)
