"""The GEMM and movement workloads from bundles, as shares of their speed from source. Every result is checked.

python benchmarks/bundles.py [gemm] [movement] [images] [random] [--json FILE]

A `default` bundle is told nothing about the calls. A `listed` one is given their shapes.
"""

import argparse
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gemm
import torch
from harness import Report, seconds, warm_caches
from move_workloads import RGB_4K, YARDSTICK, Workload, random_permutations

import tilekernel as tk
from tilekernel.runtime.cache import digest
from tilekernel.runtime.description import describe_device

PARTS = ("gemm", "movement", "images", "random")
_KINDS = ("default", "listed")
_ROUNDS, _REPEATS = 3, 9


@dataclass(frozen=True)
class Call:
    name: str
    source: str
    kernel: str
    # Gives the tensors by name, the output last, and a test of that output.
    draw: Callable[[], tuple[dict[str, torch.Tensor], Callable[[torch.Tensor], bool]]]

    def bundle(self, folder: Path, kind: str) -> Path:
        return folder / f"{digest([self.source, self.kernel, kind == 'listed' and self.name])}.tkb"


def product(kernel: str, shape: gemm.Shape) -> Call:
    def draw() -> tuple[dict[str, torch.Tensor], Callable[[torch.Tensor], bool]]:
        given = gemm.inputs(shape)
        want = given["a"].float() @ given["b"].float().T
        if kernel == "bias_gelu":
            want = torch.nn.functional.gelu(want + given["bias"])
        else:
            del given["bias"]
        c = torch.empty(shape[:2], dtype=torch.bfloat16, device="cuda")
        return {**given, "c": c}, lambda got: bool((got - want).norm() <= gemm.TOLERANCE * want.norm())

    return Call(f"{kernel} {' x '.join(map(str, shape))}", gemm.SOURCE, kernel, draw)


def move(workload: Workload) -> Call:
    def draw() -> tuple[dict[str, torch.Tensor], Callable[[torch.Tensor], bool]]:
        inputs = workload.inputs()
        want = workload.peer(*inputs)
        names = [parameter.name for parameter in tk.loads(workload.source).job.interface.parameters]
        return dict(zip(names, [*inputs, workload.output(want)])), partial(torch.equal, want)

    return Call(workload.name, workload.source, "job", draw)


def calls_of(part: str, count: int) -> list[Call]:
    if part == "gemm":
        return [*(product("nt", shape) for shape in gemm.SHAPES), product("bias_gelu", gemm.FUSED)]
    return list(map(move, {"movement": YARDSTICK, "images": RGB_4K, "random": random_permutations(count, 0)}[part]))


def shape_of(kernel: tk.Kernel, tensors: dict[str, torch.Tensor]) -> dict[str, int]:
    shape = {}
    for parameter in kernel.interface.parameters:
        tensor = tensors[parameter.name]
        lengths = zip(map(str, parameter.shape or ()), tensor.shape)
        shape |= {size: length for size, length in lengths if size in kernel.interface.sizes}
        shape[f"{parameter.name}.misalignment"] = tensor.data_ptr() % 256 // tensor.element_size()
    return shape


def prepare(job: tuple[str, int, int, str, Path]) -> None:
    part, count, number, kind, folder = job
    call, device = calls_of(part, count)[number], describe_device("cuda")
    module = tk.loads(call.source)
    save = partial(tk.save, module, call.bundle(folder, kind), device.target, kernels=call.kernel)
    if kind == "default":
        save(jobs=7 if part == "gemm" else 1)  # the other families are quick, and there are many
    else:
        tensors, _ = call.draw()
        module[call.kernel](**tensors)
        save(shapes=[shape_of(module[call.kernel], tensors)], cus=device.units, family=False)


def jobs_for(parts: Sequence[str], count: int, folder: Path) -> Iterator[tuple[str, int, int, str, Path]]:
    """One for each bundle, the slowest first."""
    for kind in _KINDS:
        for part in parts:
            numbers = {call.bundle(folder, kind): number for number, call in enumerate(calls_of(part, count))}
            yield from ((part, count, number, kind, folder) for number in numbers.values())


def shares(call: Call, folder: Path) -> dict[str, float]:
    tensors, is_right = call.draw()
    modules = {"source": tk.loads(call.source), **{kind: tk.load(call.bundle(folder, kind)) for kind in _KINDS}}
    runs = {kind: partial(module[call.kernel], **tensors) for kind, module in modules.items()}
    for kind, run in runs.items():
        list(tensors.values())[-1].fill_(77)
        if not is_right(run()):
            raise SystemExit(f"{call.name}: wrong result from the {kind} kernel")
    # They take turns, as the card slows down when it warms up.
    orders = ([*runs][turn:] + [*runs][:turn] for turn in range(_ROUNDS))
    rounds = [{kind: seconds(runs[kind], _REPEATS) for kind in order} for order in orders]
    times = {kind: statistics.median(each[kind] for each in rounds) for kind in runs}
    return {"source_us": times["source"] * 1e6, **{kind: times["source"] / times[kind] for kind in _KINDS}}


def measure(report: Report, part: str, calls: Sequence[Call], folder: Path) -> None:
    rows = []
    for call in calls:
        rows.append(shares(call, folder))
        report.row(call.name, **rows[-1])
    means = {kind: statistics.geometric_mean(row[kind] for row in rows) for kind in _KINDS}
    least = {kind: min(row[kind] for row in rows) for kind in _KINDS}
    report.row(f"{part}, geometric mean", **means)
    report.row(f"{part}, least", **least)
    report.goal(f"{part}: default bundles reach a geometric mean of 0.9", means["default"] >= 0.9)
    report.goal(f"{part}: none from a default bundle is under 0.6", least["default"] >= 0.6)
    report.goal(f"{part}: with their shapes listed they are level, within 2%", means["listed"] >= 0.98)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--count", type=int, default=50, help="of random permutations")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    parts, report = options.parts or PARTS, Report("Bundles, as shares of the speed from source")
    warnings.simplefilter("always")  # each call that falls to the general variant says so
    with tempfile.TemporaryDirectory() as name:
        warm_caches(prepare, list(jobs_for(parts, options.count, Path(name))), 16)
        for part in parts:
            measure(report, part, calls_of(part, options.count), Path(name))
    return report.finish(options.json)


if __name__ == "__main__":
    sys.exit(main())
