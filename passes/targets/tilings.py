"""A chip's tilings of a product, and the figures that the cost model compares them by, in cycles of one unit."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tilekernel.core.elements import Element

COSTED_DEPTH_BYTES = 128  # the depth of the iteration that `Tiling.cycles` is for
THIN = 64  # a tile with a shorter side is only for a result that is as thin


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    depth_bytes: int  # of the summed axis in one iteration
    block: int
    stages: int
    occupancy: int = 1  # workgroups that a compute unit runs together
    cycles: int | None = None  # by default, what `Machine.multiply_adds` and `Machine.bytes` allow
    scaling_cycles: int | None = None  # take their place in a loop that scales its partial sums
    swapped: bool = False  # `m` runs along the result's columns
    tight: bool = False  # it has registers, or time, only for aligned operands with no gather or conversion
    narrowest: "Tiling | None" = None  # `n` is fitted to the result, down to this one's, and the cycles go with it

    @property
    def area(self) -> int:
        return self.m * self.n


@dataclass(frozen=True)
class Machine:
    tilings: tuple[Tiling, ...]  # of equal cost, the earlier is taken
    small: Tiling  # for a product that is over too soon for a choice to matter, and for unknown arguments
    multiply_adds: int  # of 16-bit numbers, in a cycle
    bytes: int = 32  # to or from the cache that all units share, in a cycle
    sum_bytes: int | None = None  # the same for partial sums, which all units store at once; by default, `bytes`
    memory_bytes: int | None = None  # a unit's share of main memory's bytes in a cycle
    outside_cycles: int = 0  # to fill a row past an operand's end with zeros, where one inside takes 1
    tile_cycles: int = 1500  # to start a tile's loop and to end it, besides storing the result
    arrival_cycles: int = 3000  # for a workgroup to publish its part of a sum and to learn that it is the last
    launch_cycles: int = 8000  # for a further launch, with something for the host's time, which a short product feels
    split_margin: int = 15  # the percentage by which a split must beat whole tiles
    block_granule: int = 64  # the fewest threads that its matrix instructions take
    by_operand: Mapping[Element, "Machine"] = field(default_factory=dict)  # what takes its place for some types

    def cycles(self, tiling: Tiling) -> int:
        """For an iteration `COSTED_DEPTH_BYTES` deep. Loads overlap the arithmetic, but not perfectly."""
        arithmetic = tiling.m * tiling.n * (COSTED_DEPTH_BYTES // 2) // self.multiply_adds
        loads = (tiling.m + tiling.n) * COSTED_DEPTH_BYTES // self.bytes
        return tiling.cycles or max(arithmetic, loads) + min(arithmetic, loads) // 4


# For a type that the chip has no matrix instruction for.
VECTOR_UNITS = Machine((Tiling(128, 128, 64, 256, 2), Tiling(64, 64, 64, 256, 2, 2)), Tiling(64, 64, 64, 256, 2), 64)
