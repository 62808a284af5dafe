"""The table of tilings for each chip, and the figures that the cost model compares them by.

Times are in cycles of one compute unit. The AMD figures are estimates, not measurements.
"""

from dataclasses import dataclass

LINE_BYTES = 128  # the depth of the iteration that `Tiling.cycles` is for


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    depth_bytes: int  # of the summed axis in one iteration
    block: int
    stages: int
    occupancy: int = 1  # workgroups that a compute unit runs together
    cycles: int | None = None  # by default, what `Machine.multiply_adds` and `Machine.bytes` allow
    swapped: bool = False  # `m` runs along the result's columns
    tight: bool = False  # it has registers only for aligned operands with no gather or conversion
    fits_waves: bool = False  # an odd width, only for whole tiles that would otherwise fill their few waves badly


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
    launch_cycles: int = 8000  # for a further launch
    split_margin: int = 15  # the percentage by which a split must beat whole tiles
    rotates_shares: bool = False  # see `tile_gemms`; it pays where a loop's addresses cost nothing to work out anew
    block_granule: int = 64  # the fewest threads that its matrix instructions take

    def cycles(self, tiling: Tiling) -> int:
        """For an iteration `LINE_BYTES` deep. Loads overlap the arithmetic, but not perfectly."""
        arithmetic = tiling.m * tiling.n * (LINE_BYTES // 2) // self.multiply_adds
        loads = (tiling.m + tiling.n) * LINE_BYTES // self.bytes
        return tiling.cycles or max(arithmetic, loads) + min(arithmetic, loads) // 4


_CDNA_THIN = (Tiling(64, 64, 128, 256, 2, 2), Tiling(16, 128, 128, 256, 1, 2), Tiling(128, 16, 128, 256, 1, 2))
_CDNA = (Tiling(128, 128, 128, 256, 1, 2), *_CDNA_THIN)
_RDNA = (
    Tiling(128, 128, 128, 256, 1, 2),
    Tiling(64, 64, 128, 128, 1, 4),
    Tiling(16, 128, 128, 128, 1, 4),
    Tiling(128, 16, 128, 128, 1, 4),
)


def _hopper(m: int, n: int, depth_bytes: int = LINE_BYTES, swapped: bool = False, fits_waves: bool = False) -> Tiling:
    """As many stages as LDS holds beside a buffer for the result. The cycles are fitted to timings on an H200."""
    stages = min(((226 << 10) - min(2 * m * n, 32 << 10)) // ((m + n) * depth_bytes), 8)
    arithmetic, loads = m * n // 32 + (256 - n) // 8, max(2 * (m + n), 5 * min(m, n, 64))
    block = 128 if n < 64 else 2 * m
    return Tiling(
        m, n, depth_bytes, block, stages, cycles=max(arithmetic, loads), swapped=swapped, fits_waves=fits_waves
    )


MACHINES = {
    "gfx90a": Machine(_CDNA, Tiling(64, 64, 64, 256, 2), 512),
    "gfx942": Machine((*_CDNA, Tiling(256, 256, 128, 512, 1, tight=True)), Tiling(64, 64, 64, 256, 2), 1024),
    "gfx950": Machine(
        (
            Tiling(128, 128, 128, 256, 2, 2),
            Tiling(256, 256, 128, 512, 2, tight=True),
            Tiling(64, 64, 128, 256, 3, 2),
            Tiling(16, 128, 256, 256, 2, 2),
            Tiling(128, 16, 256, 256, 2, 2),
        ),
        Tiling(64, 64, 64, 256, 2),
        2048,
    ),
    "gfx1100": Machine(_RDNA, Tiling(64, 64, 64, 128, 2), 512, block_granule=32),
    "gfx1201": Machine(_RDNA, Tiling(64, 64, 64, 128, 2), 1024, block_granule=32),
    "gfx1250": Machine(
        (
            Tiling(128, 128, 128, 128, 3, 2),
            Tiling(256, 256, 128, 256, 3),
            Tiling(64, 64, 128, 128, 3, 4),
            Tiling(16, 128, 256, 128, 3, 2),
            Tiling(128, 16, 256, 128, 3, 2),
        ),
        Tiling(64, 64, 64, 128, 2),
        4096,
        bytes=64,
        block_granule=32,
    ),
    "sm_90": Machine(
        (
            *(_hopper(m, n) for m, n in ((128, 256), (128, 128))),
            *(_hopper(m, n, 256) for m, n in ((64, 128), (128, 64), (64, 64))),
            *(_hopper(192, n, fits_waves=True) for n in (96, 128, 192)),
            *(
                _hopper(m, n, depth_bytes, swapped)
                for m, n, depth_bytes in ((64, 16, 512), (64, 32, 512), (128, 16, 256), (128, 32, 256), (128, 48, 256))
                for swapped in (False, True)
            ),
            *(
                _hopper(128, n, swapped=swapped, fits_waves=True)
                for swapped in (False, True)
                for n in range(80, 256, 8)
                if swapped or n != 128
            ),
        ),
        Tiling(64, 64, 128, 128, 3),
        2048,
        bytes=36,
        sum_bytes=18,
        memory_bytes=17,
        outside_cycles=5,
        tile_cycles=200,
        launch_cycles=1000,
        split_margin=3,
        block_granule=128,
    ),
}

# For a type that the chip has no matrix instruction for.
VECTOR_UNITS = Machine((Tiling(128, 128, 64, 256, 2), Tiling(64, 64, 64, 256, 2, 2)), Tiling(64, 64, 64, 256, 2), 64)
