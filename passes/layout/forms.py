"""Where a tile's elements live: in which thread, or at which LDS offset. Plain data, apart from any IR."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core.index import Index, IndexLike, call, total

THREAD = "thread.id"
WAVE = "wave.id"  # `THREAD // wave`, in a scalar register where the chip has them
GROUP = "group.id"
RANK = "group.rank"  # within a cluster
STEP = "step.id"


def digits(number: Index, extents: Sequence[IndexLike]) -> list[Index]:
    """`number` in the mixed radix `extents`, slowest first. The first digit is not reduced."""
    result = []
    for extent in reversed(extents[1:]):
        result.append(number % extent)
        number = number // extent
    return [number, *reversed(result)] if extents else []


def row_major(at: Sequence[IndexLike], extents: Sequence[IndexLike]) -> Index:
    """The inverse of `digits`."""
    number = Index.of(0)
    for position, extent in zip(at, extents):
        number = number * extent + position
    return number


@dataclass(frozen=True)
class Blocks:
    """At each of `steps` steps, a thread takes the block of shape `sub` at `origin`.

    `origin` and `limits` are formulas over `THREAD` and `STEP`; a thread idles where a limit is negative and past
    the tile's extents. A `ThreadLayout` derives these, and a copy engine, which holds no registers, writes its own.
    """

    origin: tuple[Index, ...]
    sub: tuple[int, ...]
    steps: int
    limits: tuple[Index, ...] = ()

    @property
    def per_step(self) -> int:
        return math.prod(self.sub)

    def points(self) -> list[tuple[int, ...]]:
        """The positions within one block."""
        return list(itertools.product(*map(range, self.sub)))


@dataclass(frozen=True)
class LdsLayout:
    """Row-major planes, each holding the last two axes. All figures count elements.

    - `pad` unused elements follow each `pad_interval` used ones, by default each row.
    - `panel` cuts a plane into strips of that many columns, stored one after another.
    - `phases` > 1 swizzles each row (of a strip): its runs of `granule` elements are permuted by an XOR with
      `row // rows_per_phase % phases`. The row's next digit, times `twist`, joins the XOR, so that rows a whole
      round of phases apart can differ too.
    """

    pad: int = 0
    pad_interval: int | None = None
    panel: int | None = None
    granule: int = 1
    rows_per_phase: int = 1
    phases: int = 1
    twist: int = 0

    def plane_size(self, shape: Sequence[int]) -> int:
        dense = math.prod(shape[-2:])
        return dense + -(-dense // (self.pad_interval or shape[-1] or 1)) * self.pad

    def size(self, shape: Sequence[int]) -> int:
        return math.prod(shape[:-2]) * self.plane_size(shape)

    def swizzle(self, row: Index, column: Index) -> Index:
        """Where a column is stored in its row. It is its own inverse."""
        if self.phases == 1:
            return column
        run, phase = column // self.granule, row // self.rows_per_phase % self.phases
        if self.twist:
            phase = call("xor", phase, row // (self.rows_per_phase * self.phases) * self.twist % self.phases)
        swapped = run // self.phases * self.phases + call("xor", run % self.phases, phase)
        return swapped * self.granule + column % self.granule

    def offset(self, at: Sequence[Index], shape: Sequence[int]) -> Index:
        row, rows = (at[-2], shape[-2]) if len(at) > 1 else (Index.of(0), 1)
        width = self.panel or shape[-1]
        strip, column = (at[-1] // width, at[-1] % width) if width < shape[-1] else (Index.of(0), at[-1])
        dense = (strip * rows + row) * width + self.swizzle(row, column)
        gaps = dense // self.pad_interval if self.pad_interval else row
        return total([row_major(at[:-2], shape[:-2]) * self.plane_size(shape), dense, gaps * self.pad])
