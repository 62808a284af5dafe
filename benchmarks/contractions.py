"""Convolutions beside cuDNN, and products whose axes do not merge beside `einsum`, in TFLOP/s. All are checked.

python benchmarks/contractions.py [--json FILE]
"""

import argparse
import math
import statistics
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from gemm import Run, speeds
from harness import Report, warm_caches

import tilekernel as tk

MEAN_GOAL, LEAST_GOAL, EINSUM_GOAL = 0.8, 0.7, 0.9
_TOLERANCES = {torch.bfloat16: 2.5e-3, torch.float16: 5e-4}


@dataclass(frozen=True)
class Convolution:
    """In bf16, with the channels last and as much padding as keeps the size at a stride of 1."""

    batch: int
    image: tuple[int, ...]
    channels: int
    outputs: int
    taps: int = 3
    stride: int = 1
    dilation: int = 1

    peer_name, dtype = "cuDNN", torch.bfloat16

    def __str__(self) -> str:
        spacing = "".join(f", {name} {n}" for name in ("stride", "dilation") if (n := getattr(self, name)) > 1)
        shape = " x ".join(map(str, (self.batch, *self.image, self.channels)))
        return f"{shape} to {self.outputs}, {self.taps} taps{spacing}"

    @property
    def margin(self) -> int:
        return self.taps // 2 * self.dilation

    @property
    def source(self) -> str:
        axes = range(len(self.image))
        image, taps, result, pixel, tap = (", ".join(f"{stem}{n}" for n in axes) for stem in "HRYir")
        at = ", ".join(f"i{n} * {self.stride} + r{n} * {self.dilation} - {self.margin}" for n in axes)
        return f"""kernel k(x: bf16[B, {image}, C], w: bf16[O, {taps}, C], out z: bf16[B, {result}, O]) {{
          gemm z[b, {pixel}, o] = dot(pad(x[b, {at}, c], 0), w[o, {tap}, c])
        }}"""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.batch, *self.image, self.channels), (self.outputs, *[self.taps] * len(self.image), self.channels)]

    @property
    def depth(self) -> int:
        return math.prod(self.shapes[1][1:])

    def peer(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        convolve = getattr(torch.nn.functional, f"conv{len(self.image)}d")
        spacing = {"stride": self.stride, "padding": self.margin, "dilation": self.dilation}
        return convolve(x.movedim(-1, 1), w.movedim(-1, 1), **spacing).movedim(1, -1)


@dataclass(frozen=True)
class Einsum:
    """In f16. `sizes` are those of the letters in alphabetical order."""

    x: str
    y: str
    z: str
    sizes: tuple[int, ...]

    peer_name, dtype = "einsum", torch.float16

    def __str__(self) -> str:
        return f"{self.x},{self.y}->{self.z} {' x '.join(map(str, self.sizes))}"

    @property
    def source(self) -> str:
        x, y, z = (", ".join(letters) for letters in (self.x, self.y, self.z))
        return f"""kernel k(x: f16[{x.upper()}], y: f16[{y.upper()}], out z: f16[{z.upper()}]) {{
          gemm z[{z}] = dot(x[{x}], y[{y}])
        }}"""

    @property
    def _sizes(self) -> dict[str, int]:
        return dict(zip(sorted({*self.x, *self.y}), self.sizes))

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(self._sizes[letter] for letter in letters) for letters in (self.x, self.y)]

    @property
    def depth(self) -> int:
        return math.prod(size for letter, size in self._sizes.items() if letter not in self.z)

    def peer(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.einsum(f"{self.x},{self.y}->{self.z}", x, y)


Job = Convolution | Einsum

RESNET = [Convolution(64, (side, side), 3584 // side, 3584 // side) for side in (56, 28, 14, 7)]
# These have no goal.
OTHER_CONVOLUTIONS = [
    Convolution(64, (56, 56), 128, 128, stride=2),
    Convolution(8, (65, 65), 256, 256, dilation=2),
    Convolution(32, (27, 27), 96, 256, taps=5),
    Convolution(32, (224, 224), 3, 64, taps=7, stride=2),
    Convolution(4, (16, 28, 28), 64, 128),
    Convolution(32, (1500,), 384, 384),
]
EINSUMS = [Einsum("lik", "jkl", "ji", (384, 376, 384, 384)), Einsum("ki", "jk", "ji", (7240, 7248, 7248))]
JOBS: list[Job] = [*RESNET, *OTHER_CONVOLUTIONS, *EINSUMS]


def inputs(job: Job) -> list[torch.Tensor]:
    """They are scaled so that the sums are about 1."""
    return [torch.randn(shape, dtype=job.dtype, device="cuda") / job.depth**0.25 for shape in job.shapes]


def prepare(job: Job, given: list[torch.Tensor], schedule: Mapping[str, object] | None = None) -> tuple[Run, int]:
    """Compiles, runs and checks a kernel. Gives what runs it again, and the size of its result."""
    kernel = tk.loads(job.source, schedule=schedule).k
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        want = job.peer(*(each.float() for each in given))
    z = torch.full(want.shape, torch.nan, dtype=job.dtype, device="cuda")
    kernel(*given, z=z)
    assert (z - want).norm() <= _TOLERANCES[job.dtype] * want.norm(), f"{job} is wrong"
    return lambda: kernel(*given, z=z), z.numel()


def compile_only(job: Job) -> None:
    prepare(job, inputs(job))


def measure(report: Report, job: Job) -> float:
    ours, results = prepare(job, given := inputs(job))
    found = speeds((results, 1, job.depth), {job.peer_name: lambda: job.peer(*given), "tilekernel": ours}, 9)
    report.row(str(job), ratio=(ratio := found["tilekernel"] / found[job.peer_name]), **found)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options, report = parser.parse_args(), Report("Convolutions and contractions, TFLOP/s")
    warm_caches(compile_only, JOBS, 12)
    torch.backends.cudnn.benchmark = True
    ratios = {job: measure(report, job) for job in JOBS}
    resnet = [ratios[job] for job in RESNET]
    report.goal(f"ResNet's 3 x 3 convolutions average {MEAN_GOAL} of cuDNN", statistics.mean(resnet) >= MEAN_GOAL)
    report.goal(f"none of them is under {LEAST_GOAL}", min(resnet) >= LEAST_GOAL)
    for job in EINSUMS:
        report.goal(f"{job} reaches {EINSUM_GOAL} of einsum", ratios[job] >= EINSUM_GOAL)
    return report.finish(options.json)


if __name__ == "__main__":
    sys.exit(main())
