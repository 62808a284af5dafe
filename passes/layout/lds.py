"""Where the elements of an LDS tile lie: in rows that may be padded, cut into strips or swizzled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core.index import Index, call, total
from tilekernel.passes.layout.radix import row_major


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
