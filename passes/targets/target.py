"""What the passes know of a chip, as plain data. A pass asks the record for a fact, and never compares names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tilekernel.core.elements import Element
from tilekernel.passes.targets.instructions import MatrixInstruction, TransposingRead
from tilekernel.passes.targets.tilings import Machine

KIB = 1024
CACHE_LINE_BYTES = 128  # taken to be the same on every chip
SECTOR_BYTES = 32  # the part of a line that a cache reads or writes together
OCP_FP8, FNUZ_FP8 = (Element.F8E4M3FN, Element.F8E5M2), (Element.F8E4M3FNUZ, Element.F8E5M2FNUZ)


@dataclass(frozen=True)
class ComputeUnit:
    """What the workgroups on one unit share: a CU, an RDNA workgroup processor, or an SM."""

    registers: int  # for one lane of one SIMD
    granule: int  # that a wave's registers are rounded up to
    addressable: int  # by one thread
    waves: int  # on one SIMD
    lds_bytes: int
    lds_granule: int = 512  # that a workgroup's LDS is rounded up to (llvm/llvm-project#205637)
    reserved_bytes: int = 0  # of LDS, for each workgroup
    simds: int = 4


@dataclass(frozen=True)
class CacheBits:
    """The policy operand of AMD's memory instructions. A policy that is missing has no bits on the chip."""

    load: Mapping[str, int] = field(default_factory=dict)
    store: Mapping[str, int] = field(default_factory=dict)
    scopes: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Packing:
    """When `pack-operands` copies an operand that `engine` cannot fetch as it lies. `vector` fetches any plain one.

    The copy must be small beside the product: each element is used `least_uses` times, in `least_terms` terms in all.
    """

    engine: str
    matrix_unit: str  # the one that is fast enough for loads to hold it up
    least_uses: int
    least_terms: int
    least_uses_of_weights: int = 8192  # in the place of `least_uses`, for those that threads can unpack in registers


@dataclass(frozen=True)
class GridShaping:
    """What `shape-grids` may choose for a grid of products."""

    cached_bytes: int  # operands that are larger together would sweep the cache
    persistent_iterations: int | None  # the longest main loop for which persistent workgroups pay; `None` for any
    in_step: bool = False  # tiles that run together are known to share what they load through the cache


@dataclass(frozen=True)
class Clustering:
    """What `form-clusters` may choose, where workgroups can share their loads."""

    sizes: tuple[int, ...]  # by default, the first of these that divides the grid
    largest: int  # that a schedule may ask for
    most_receivers: int  # of one load, and so the longest side
    axes: int = 1  # of the grid, that one cluster may span
    sections: int | None = None  # the most that the units lie in, where a cluster needs its size in units of one


@dataclass(frozen=True, eq=False)
class Target:
    """A family's first chip is written out, and its siblings replace what differs."""

    name: str
    vendor: Literal["amdgpu", "nvidia"]
    generation: int  # of the instruction encoding: gfx9, gfx11, gfx12, sm_9x
    wave: int
    lds_bytes: int  # the most that one workgroup may have
    lds_banks: int  # of 4 bytes each
    engines: tuple[str, ...]  # the values of `via`, besides `auto`
    typical_units: int  # assumed when compiling with no device at hand
    compute_unit: ComputeUnit
    gemm: Machine
    matrix_instructions: tuple[MatrixInstruction, ...] = ()
    transposing_reads: tuple[TransposingRead, ...] = ()
    packing: Packing | None = None
    grid_shaping: GridShaping | None = None
    die_units: int | None = None  # the most on one die, where workgroups go to the dies in turn and each has a cache
    ping_pong: bool = False  # two waves on a SIMD hide each other's accesses best if they take turns
    deals_accesses: bool = False  # a wave hides its own, among its matrix instructions, where that suits a loop
    splits_barriers: bool = False  # a wave can work between its signal and its wait
    stages: int = 2  # of a pipeline, unless the schedule says
    wide_read_order: tuple[int, ...] = tuple(range(8))  # in which LDS serves 16-byte reads to 32 lanes, by fours
    preloaded_dwords: int = 0  # of kernel arguments, handed to a wave in scalar registers
    unaligned_access: bool = True  # a global vector access needs only its element's alignment
    fp8_types: tuple[Element, ...] = ()  # that it has instructions to convert to and from
    packs_fp4: bool = False  # it has an instruction that converts f32s to f4e2m1fn
    unpacks_fp4: bool = False  # and one for the way back, which needs no other lane to be active
    rounds_to_bf16: bool = False  # by an instruction
    multiplies_bf16: bool = False  # it has arithmetic on pairs of them
    extremes_keep_nan: bool = False  # it has an f32 `min` and `max` that pass NaN on
    max_block: int = 1024
    clusters: Clustering | None = None
    argument_bytes: int = 4096  # of one launch
    lane_bytes: tuple[int, ...] = ()  # what a lane can copy straight to LDS, the widest first
    lane_swaps: tuple[int, ...] = ()  # the distances at which one instruction swaps two registers between lanes
    cache_bits: CacheBits = field(default_factory=CacheBits)
    buffer_flags: int | None = None  # of a raw buffer descriptor that checks its range

    def register_limit(self, block: int) -> int:
        """The most that each thread of a workgroup of this size can have."""
        unit = self.compute_unit
        waves_on_a_simd = -(-block // (self.wave * unit.simds))
        return min(unit.registers // waves_on_a_simd // unit.granule * unit.granule, unit.addressable)

    def max_groups(self, block: int) -> int:
        """HIP counts a grid's work-items in 32 bits, and CUDA its workgroups in 31."""
        return (2**32 - 1) // block if self.vendor == "amdgpu" else 2**31 - 1
