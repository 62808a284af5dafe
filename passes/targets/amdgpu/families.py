"""AMD's chip families, one record each. The figures for products are estimates, not measurements."""

from dataclasses import replace

from tilekernel.core.elements import Element
from tilekernel.passes.targets.amdgpu import matrix_instructions as instructions
from tilekernel.passes.targets.target import (
    FNUZ_FP8,
    KIB,
    OCP_FP8,
    CacheBits,
    Clustering,
    ComputeUnit,
    GridShaping,
    Packing,
    Target,
)
from tilekernel.passes.targets.tilings import Machine, Tiling

# Flags of a buffer descriptor: a data format, without which it counts as unbound, and RDNA's check by byte offset.
_PLAIN_WORDS = 7 << 12 | 4 << 15
_RAW_RANGE = 1 << 24 | 3 << 28

_GLC, _SLC, _DLC = 1, 2, 4
_SC0, _NT, _SC1 = 1, 2, 16
_TH_NT, _TH_HT, _TH_LU, _DEVICE, _SYSTEM = 1, 2, 3, 2 << 3, 3 << 3

# Measured on MI300X, MI350X and W7900: docs/empirical-lds in github.com/nod-ai/amd-shark-ai.
_ORDER_OF_32_BANKS, _ORDER_OF_64_BANKS = (0, 5, 1, 4, 2, 7, 3, 6), (0, 3, 5, 6, 1, 2, 4, 7)

# An estimate, which docs/gemm.md works out.
_PACKING = Packing("buffer", "amdgcn", least_uses=4096, least_terms=1 << 37, least_uses_of_weights=1024)

# `cycles` are the timing model's, with up to a seventh more for the load on the caches, which it does not see.
_CDNA_TILINGS = (
    Tiling(128, 128, 128, 256, 1, 2),
    Tiling(64, 64, 128, 256, 2, 2),
    Tiling(16, 128, 128, 256, 1, 2),
    Tiling(128, 16, 128, 256, 1, 2),
)
_RDNA_TILINGS = (
    Tiling(128, 128, 128, 256, 1, 2),
    Tiling(64, 64, 128, 128, 1, 4),
    Tiling(16, 128, 128, 128, 1, 4),
    Tiling(128, 16, 128, 128, 1, 4),
)


def _thin(depth_bytes: int, stages: int) -> tuple[Tiling, ...]:
    """With these a few rows fill the chip with no split."""
    return tuple(Tiling(m, n, depth_bytes, 256, stages) for rows in (16, 32) for m, n in ((rows, 64), (64, rows)))


def _quantised(block: int, stages: int, occupancy: int, *shapes: tuple[int, int, int]) -> tuple[Tiling, ...]:
    """Each shape is the rows of weights, those of the other factor, and the terms."""
    return tuple(Tiling(m, n, 2 * k, block, stages, occupancy) for m, n, k in shapes)


def _with_room_for_u8(machine: Machine) -> Machine:
    """MFMAs take only signed bytes, and the largest tiles have no registers for the corrections."""
    roomy = tuple(tiling for tiling in machine.tilings if tiling.area <= 256 * 192)
    return replace(machine, by_operand={Element.U8: replace(machine, tilings=roomy)})


_THIN_QUANTISED = (128, 64, 128), (128, 32, 256), (128, 16, 256), (64, 16, 256)
_CDNA_QUANTISED = _quantised(256, 1, 2, (128, 128, 64), *_THIN_QUANTISED)
_RDNA_QUANTISED = (
    *_quantised(256, 1, 2, (128, 128, 64)),
    *_quantised(128, 1, 4, (64, 64, 128), (64, 32, 256), (64, 16, 256)),
)

CDNA2 = Target(
    name="gfx90a",
    vendor="amdgpu",
    generation=9,
    wave=64,
    lds_bytes=64 * KIB,
    lds_banks=32,
    wide_read_order=_ORDER_OF_32_BANKS,
    engines=("async", "buffer", "vector"),
    typical_units=104,
    grid_shaping=GridShaping(cached_bytes=8 << 20, persistent_iterations=0),
    compute_unit=ComputeUnit(registers=512, granule=8, addressable=512, waves=8, lds_bytes=64 * KIB),
    matrix_instructions=instructions.CDNA2,
    gemm=Machine(_CDNA_TILINGS, Tiling(64, 64, 64, 256, 2), 512, quantised=_CDNA_QUANTISED),
    ping_pong=True,
    preloaded_dwords=14,
    lane_bytes=(4,),
    cache_bits=CacheBits({"stream": _GLC | _SLC, "bypass": _GLC}, {"stream": _GLC | _SLC}),
    buffer_flags=_PLAIN_WORDS,
)

_CDNA3_GEMM = Machine(
    (
        *_CDNA_TILINGS,
        Tiling(256, 256, 128, 512, 1, cycles=4100, scaling_cycles=4200, tight=True),
        *(Tiling(m, n, 128, 512, 1, cycles=3230, tight=True) for m, n in ((256, 192), (192, 256))),
        Tiling(128, 256, 128, 512, 1, cycles=2300, scaling_cycles=2900, tight=True),
        Tiling(128, 128, 256, 512, 1, cycles=1325, scaling_cycles=1950, tight=True),
        *_thin(256, 2),
        Tiling(128, 64, 128, 256, 1, 2, tall=True),
    ),
    Tiling(64, 64, 64, 256, 2),
    1024,
    bytes=30,
    turning_cycles=100,
    quantised=_CDNA_QUANTISED,
)

CDNA3 = replace(
    CDNA2,
    name="gfx942",
    fp8_types=FNUZ_FP8,
    typical_units=304,
    die_units=38,
    grid_shaping=GridShaping(cached_bytes=32 << 20, persistent_iterations=32),
    packing=replace(_PACKING, engine="vector"),
    matrix_instructions=instructions.CDNA3,
    gemm=_with_room_for_u8(_CDNA3_GEMM),
    cache_bits=CacheBits(
        {"stream": _NT, "bypass": _SC0 | _SC1 | _NT},
        {"stream": _NT, "bypass": _SC0 | _SC1 | _NT},
        {"workgroup": _SC0, "agent": _SC1, "system": _SC0 | _SC1},
    ),
)

_CDNA4_GEMM = Machine(
    (
        Tiling(128, 128, 128, 256, 2, 2, scaling_cycles=1100),
        Tiling(256, 256, 128, 512, 2, cycles=2050, scaling_cycles=2060, tight=True),
        Tiling(256, 224, 128, 512, 2, cycles=1830, tight=True),
        *(Tiling(m, n, 128, 512, 2, cycles=1620, tight=True) for m, n in ((256, 192), (192, 256))),
        Tiling(192, 192, 128, 512, 3, cycles=1240, tight=True),
        Tiling(128, 256, 128, 512, 3, cycles=1240, scaling_cycles=1540, tight=True),
        Tiling(128, 128, 128, 512, 4, cycles=850, scaling_cycles=1040, tight=True),
        Tiling(64, 64, 128, 256, 3, 2),
        Tiling(16, 128, 256, 256, 2, 2),
        Tiling(128, 16, 256, 256, 2, 2),
        *_thin(512, 3),
        Tiling(256, 64, 128, 512, 2, 2, tight=True, tall=True),
    ),
    Tiling(64, 64, 64, 256, 2),
    2048,
    bytes=44,
    quantised=_quantised(256, 2, 2, (128, 128, 128), *_THIN_QUANTISED),
)

CDNA4 = replace(
    CDNA3,
    name="gfx950",
    rounds_to_bf16=True,
    packs_fp4=True,
    unpacks_fp4=True,
    fp8_types=OCP_FP8,
    extremes_keep_nan=True,
    lds_bytes=160 * KIB,
    lds_banks=64,
    wide_read_order=_ORDER_OF_64_BANKS,
    typical_units=256,
    die_units=32,
    compute_unit=replace(CDNA3.compute_unit, lds_bytes=160 * KIB, lds_granule=1280),
    matrix_instructions=instructions.CDNA4,
    transposing_reads=instructions.CDNA4_READS,
    gemm=_with_room_for_u8(_CDNA4_GEMM),
    packing=_PACKING,
    lane_bytes=(16, 4),
    lane_swaps=(16, 32),
)

RDNA3 = Target(
    name="gfx1100",
    vendor="amdgpu",
    generation=11,
    wave=32,
    lds_bytes=64 * KIB,
    lds_banks=32,
    wide_read_order=_ORDER_OF_32_BANKS,
    engines=("vector",),
    typical_units=48,
    grid_shaping=GridShaping(cached_bytes=96 << 20, persistent_iterations=0),
    compute_unit=ComputeUnit(
        registers=1536, granule=24, addressable=256, waves=16, lds_bytes=128 * KIB, lds_granule=KIB
    ),
    matrix_instructions=instructions.RDNA3,
    gemm=Machine(_RDNA_TILINGS, Tiling(64, 64, 64, 128, 2), 512, block_granule=32, quantised=_RDNA_QUANTISED),
    cache_bits=CacheBits(
        {"stream": _SLC | _DLC, "bypass": _GLC | _DLC}, {"stream": _GLC | _SLC | _DLC, "bypass": _GLC | _DLC}
    ),
    buffer_flags=_PLAIN_WORDS | _RAW_RANGE,
    deals_accesses=True,
)

RDNA4 = replace(
    RDNA3,
    name="gfx1201",
    fp8_types=OCP_FP8,
    extremes_keep_nan=True,
    generation=12,
    wide_read_order=tuple(range(8)),
    splits_barriers=True,
    typical_units=32,
    grid_shaping=GridShaping(cached_bytes=64 << 20, persistent_iterations=0),
    matrix_instructions=instructions.RDNA4,
    gemm=Machine(_RDNA_TILINGS, Tiling(64, 64, 64, 128, 2), 1024, block_granule=32, quantised=_RDNA_QUANTISED),
    cache_bits=CacheBits(
        {"stream": _TH_NT, "keep": _TH_HT, "last_use": _TH_LU, "bypass": _TH_LU | _SYSTEM},
        {"stream": _TH_NT, "keep": _TH_HT, "bypass": _TH_LU | _SYSTEM},
        {"agent": _DEVICE, "system": _SYSTEM},
    ),
)

_CDNA5_GEMM = Machine(
    (
        Tiling(128, 128, 128, 128, 3, 2),
        Tiling(256, 256, 128, 256, 3),
        Tiling(64, 64, 128, 128, 3, 4),
        Tiling(16, 128, 256, 128, 3, 2),
        Tiling(128, 16, 256, 128, 3, 2),
        Tiling(128, 64, 128, 128, 3, 2, tall=True),
    ),
    Tiling(64, 64, 64, 128, 2),
    4096,
    bytes=64,
    block_granule=32,
    quantised=_quantised(128, 3, 2, (128, 128, 128), *_THIN_QUANTISED),
)
# 8-bit and 4-bit floats multiply faster than LDS could feed eight waves. Four read a third less.
_CDNA5_NARROW_GEMM = replace(_CDNA5_GEMM, tilings=(Tiling(256, 256, 128, 128, 3, tight=True), *_CDNA5_GEMM.tilings))

CDNA5 = Target(
    name="gfx1250",
    rounds_to_bf16=True,
    multiplies_bf16=True,
    packs_fp4=True,
    fp8_types=OCP_FP8,
    extremes_keep_nan=True,
    vendor="amdgpu",
    generation=12,
    wave=32,
    lds_bytes=320 * KIB,
    lds_banks=64,
    engines=("tdm", "async", "vector"),
    typical_units=256,
    compute_unit=ComputeUnit(
        registers=1024, granule=16, addressable=1024, waves=16, lds_bytes=320 * KIB, lds_granule=2 * KIB
    ),
    matrix_instructions=instructions.CDNA5,
    transposing_reads=instructions.CDNA5_READS,
    gemm=replace(_CDNA5_GEMM, by_operand=dict.fromkeys((*OCP_FP8, Element.F4E2M1FN), _CDNA5_NARROW_GEMM)),
    packing=replace(_PACKING, engine="tdm"),
    grid_shaping=GridShaping(cached_bytes=96 << 20, persistent_iterations=32),
    # A load with more than five receivers is not combined. 256 units take clusters of 16, each in one shader engine.
    clusters=Clustering(sizes=(16, 8, 4), largest=16, most_receivers=5, axes=2, sections=16),
    ping_pong=True,
    deals_accesses=True,
    splits_barriers=True,
    stages=3,  # a third buffer pays where one instruction fetches a whole tile
    preloaded_dwords=29,  # the chip takes 30, but LLVM 22 then writes its 32 user registers as 0
    lane_bytes=(16, 8, 4, 1),
    cache_bits=RDNA4.cache_bits,
    buffer_flags=0,
)

# The smaller RDNA3 chips have two thirds of the registers. RDNA 3.5 (gfx115x) adds nothing that the passes use.
_SMALL_REGISTER_FILE = replace(RDNA3.compute_unit, registers=1024, granule=16)

CHIPS = (
    CDNA2,
    CDNA3,
    CDNA4,
    RDNA3,
    replace(RDNA3, name="gfx1101", typical_units=30),
    replace(RDNA3, name="gfx1102", typical_units=16, compute_unit=_SMALL_REGISTER_FILE),
    replace(RDNA3, name="gfx1150", typical_units=8, compute_unit=_SMALL_REGISTER_FILE),
    replace(RDNA3, name="gfx1151", typical_units=20),
    replace(RDNA4, name="gfx1200", typical_units=16),
    RDNA4,
    CDNA5,
)
