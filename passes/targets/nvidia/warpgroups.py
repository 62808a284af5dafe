"""How the warpgroups of a block share the sums of `wgmma`."""

from dataclasses import dataclass

from tilekernel.core.index import Index
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.targets.nvidia.ptx import WARP, WARPGROUP

ROWS = 64
WARP_ROWS = 16

_PART_REGISTERS = 32  # up to which all of a thread's sums are promoted together


@dataclass(frozen=True)
class Warpgroups:
    """`down` x `across` warpgroups, each with `bands` bands of 64 rows and `columns` columns."""

    down: int
    across: int
    bands: int
    columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.down * self.bands * ROWS, self.across * self.columns

    @property
    def registers(self) -> int:
        return self.bands * ROWS * self.columns // WARPGROUP

    @property
    def promoted_bands(self) -> int:
        """How many are formed together, if their sums are to be promoted."""
        return self.bands if self.registers <= _PART_REGISTERS else 1

    def held(self, promoted: bool) -> int:
        """The registers of the sums, and of those on their way to be promoted."""
        return self.registers + promoted * self.registers // self.bands * self.promoted_bands

    def corner(self, warpgroup: Index) -> tuple[Index, Index]:
        down, across = digits(warpgroup, [self.down, self.across])
        return down * self.bands * ROWS, across * self.columns

    def warp_corner(self, warp: Index) -> tuple[Index, Index]:
        row, column = self.corner(warp // (WARPGROUP // WARP))
        return row + warp % (WARPGROUP // WARP) * WARP_ROWS, column
