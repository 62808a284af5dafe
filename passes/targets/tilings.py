"""A chip's tilings of a product, and the figures that the cost model compares them by, in cycles of one unit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tilekernel.core.elements import Element

COSTED_DEPTH_BYTES = 128  # the depth of the iteration that `Tiling.cycles` is for
THIN = 64  # a tile with a shorter side is only for a result that is as thin
_UNPACKING_CYCLES = 3  # for a row of weights in such an iteration


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    depth_bytes: int  # of the summed axis in one iteration
    block: int
    stages: int
    occupancy: int = 1  # workgroups that a compute unit runs together
    cycles: int | None = None  # by default, what `Machine.multiply_adds` and `Machine.bytes` allow
    scaling_cycles: int | None = None  # in a loop that scales its partial sums, which a tight one cannot without
    lone_percent: int = 100  # of `cycles`, for a workgroup that has no other on its unit to hide its latencies
    swapped: bool = False  # `m` runs along the result's columns
    tight: bool = False  # it has registers, or time, only for aligned operands with no gather or conversion
    tall: bool = False  # only for a result of one column of tiles, as a convolution with few filters has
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
    latency_cycles: int = 0  # of a load from there, which the stages in flight must cover
    straddling_percent: int = 0  # of a cycle, at least, for each row of an operand that straddles sectors
    tile_cycles: int = 1500  # to start a tile's loop and to end it, besides storing the result
    arrival_cycles: int = 3000  # for a workgroup to publish its part of a sum and to learn that it is the last
    launch_cycles: int = 8000  # for a further launch, with something for the host's time, which a short product feels
    turning_cycles: int = 0  # for each operand that a large tile's iteration transposes in registers
    split_margin: int = 15  # the percentage by which a split must beat whole tiles
    adds_in_parts: bool = False  # the assembler loads a piece of a split sum a few registers at a time, unlike LLVM
    block_granule: int = 64  # the fewest threads that its matrix instructions take
    quantised: tuple[Tiling, ...] = ()  # in the place of `tilings` if threads unpack weights, which `m` runs along
    weights_left: bool = False  # only the left factor can be unpacked in registers
    by_operand: Mapping[Element, "Machine"] = field(default_factory=dict)  # what takes its place for some types

    def cycles(self, tiling: Tiling) -> int:
        """For an iteration `COSTED_DEPTH_BYTES` deep. Loads overlap the arithmetic, but not perfectly."""
        arithmetic = tiling.m * tiling.n * (COSTED_DEPTH_BYTES // 2) // self.multiply_adds
        loads = (tiling.m + tiling.n) * COSTED_DEPTH_BYTES // self.bytes
        return tiling.cycles or max(arithmetic, loads) + min(arithmetic, loads) // 4

    def with_weights_on(self, side: int) -> "Machine":
        """For a product whose left (0) or right (1) factor threads unpack."""

        def turned(tiling: Tiling) -> Tiling:
            if self.weights_left or not side:
                return replace(tiling, swapped=bool(side))
            return replace(tiling, m=tiling.n, n=tiling.m)

        timed = (replace(tiling, cycles=self._unpacking_cycles(tiling)) for tiling in self.quantised)
        return replace(self, tilings=tuple(map(turned, timed)), small=turned(self.small))

    def _unpacking_cycles(self, tiling: Tiling) -> int:
        """The vector work overlaps the matrix instructions, but not perfectly."""
        unpacking, rest = _UNPACKING_CYCLES * tiling.m, self.cycles(replace(tiling, m=tiling.m // 4))
        rest = max(rest, tiling.area * (COSTED_DEPTH_BYTES // 2) // self.multiply_adds)
        return tiling.cycles or max(unpacking, rest) + min(unpacking, rest) // 2


# For a type that the chip has no matrix instruction for.
VECTOR_UNITS = Machine((Tiling(128, 128, 64, 256, 2), Tiling(64, 64, 64, 256, 2, 2)), Tiling(64, 64, 64, 256, 2), 64)
