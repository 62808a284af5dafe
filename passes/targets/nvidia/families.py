"""NVIDIA's chip families, one record each."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilekernel.core.elements import Element
from tilekernel.passes.targets.nvidia import matrix_instructions as instructions
from tilekernel.passes.targets.target import KIB, OCP_FP8, Clustering, ComputeUnit, GridShaping, Packing, Target
from tilekernel.passes.targets.tilings import COSTED_DEPTH_BYTES, Machine, Tiling

F32, F64, C64, C128 = map(Element, ("f32", "f64", "c64", "c128"))


def _hopper(m: int, n: int, depth_bytes: int = COSTED_DEPTH_BYTES, swapped: bool = False, percent: int = 100) -> Tiling:
    """As many stages as LDS holds beside a buffer for the result. The cycles are fitted to timings."""
    staging = min(2 * m * n, (32 if m + n <= 384 else 16) << 10)
    stages = min(((226 << 10) - staging) // ((m + n) * depth_bytes), 8)
    shorter, longer = sorted((m * n // 32 + (256 - n) // 4, 5 * (m + n) // 3))
    block = 256 if m == 256 else 128 if n < 64 else 2 * m
    return Tiling(m, n, depth_bytes, block, stages, cycles=(longer + shorter // 4) * percent // 100, swapped=swapped)


def _fitted(*shapes: tuple[int, int, int], percent: int = 100) -> Iterator[Tiling]:
    """Each shape is a height, and the least and the greatest width. They take `percent` of the usual cycles."""
    for (m, least, most), swapped in itertools.product(shapes, (False, True)):
        widest = _hopper(m, most, swapped=swapped, percent=percent)
        yield replace(widest, narrowest=_hopper(m, least, percent=percent))


def _unpacking(m: int, n: int, k: int) -> Tiling:
    """With `m` rows of 4-bit weights. A warpgroup unpacks 64 of them while the instructions of its last slab run.

    A lone warpgroup cannot keep an SM busy, so thin ones come in pairs.
    """
    staging = min(2 * m * n, 16 << 10)
    stages = min(((226 << 10) - staging) // (m * k // 2 + n * k * 2), 8)
    shorter, longer = sorted((m * n // 32, 5 * m // 2 + 10 * (m > 64)))
    tiling = Tiling(m, n, 2 * k, min(2 * m, 256), stages, cycles=longer + shorter * 11 // 20)
    return replace(tiling, occupancy=2 if n < 64 else 1, lone_percent=135) if m == 64 else tiling


def _wide(element: Element, *tilings: Tiling) -> Machine:
    """For a type that `wgmma` does not take. An SM does 128 real multiply-adds in a cycle, in f32 and in f64."""
    thin = (Tiling(16, 128, 128, 128, 4, 2), Tiling(128, 16, 128, 128, 4, 2))
    rate = 128 * element.bits // 16 // (4 if element.is_complex else 1)
    small = Tiling(64, 64, 128, 128 if element is F64 else 256, 2)
    return Machine((*tilings, *thin), small, rate, memory_bytes=15, launch_cycles=3400, split_margin=1)


_WIDE = {
    F32: _wide(F32, Tiling(128, 128, 64, 128, 2, 2), Tiling(64, 64, 128, 128, 3, 3)),
    F64: _wide(F64, Tiling(128, 128, 128, 256, 6), Tiling(64, 64, 128, 128, 3, 3)),
    C64: _wide(C64, Tiling(128, 128, 128, 256, 3), Tiling(64, 64, 128, 256, 3, 2)),
    C128: _wide(C128, Tiling(64, 64, 128, 128, 3, 2), Tiling(32, 32, 128, 128, 4, 4)),
}

_FIXED = (
    *(_hopper(m, n) for m, n in ((128, 256), (128, 128))),
    *(_hopper(m, n, 256) for m, n in ((64, 128), (128, 64), (64, 64))),
    *(
        _hopper(m, n, depth_bytes, swapped)
        for m, n, depth_bytes in ((64, 16, 512), (64, 32, 512), (128, 16, 256), (128, 32, 256), (128, 48, 256))
        for swapped in (False, True)
    ),
)
_GEMM = Machine(
    (*_FIXED, *_fitted((64, 64, 192), (128, 64, 256), (192, 96, 192), (256, 96, 160))),
    Tiling(64, 64, 128, 128, 3),
    2048,
    bytes=26,
    sum_bytes=20,
    memory_bytes=15,
    latency_cycles=2500,
    straddling_percent=450,
    tile_cycles=200,
    arrival_cycles=4000,
    launch_cycles=3200,
    split_margin=1,
    adds_in_parts=True,
    block_granule=128,
    quantised=(
        *(_unpacking(m, n, 256) for m in (64, 128) for n in (8, 16, 32)),
        *(_unpacking(m, n, k) for n, k in ((64, 256), (128, 128)) for m in (128, 64)),
        *(_unpacking(m, n, k) for m, n, k in ((256, 128, 128), (128, 256, 64))),
    ),
    weights_left=True,
)
# A thread also holds sums that are yet to be promoted, so its tiles are narrower. A third warpgroup hides more of that.
_NATIVE_FP8 = replace(_GEMM, tilings=(*_FIXED, *_fitted((128, 64, 192)), *_fitted((192, 96, 128), percent=95)))

HOPPER = Target(
    name="sm_90",
    vendor="nvidia",
    generation=9,
    wave=32,
    lds_bytes=227 * KIB,
    lds_banks=32,
    engines=("tdm", "async", "vector"),
    typical_units=132,
    compute_unit=ComputeUnit(
        registers=512, granule=8, addressable=255, waves=16, lds_bytes=228 * KIB, lds_granule=128, reserved_bytes=KIB
    ),
    matrix_instructions=instructions.HOPPER,
    gemm=replace(_GEMM, by_operand={**_WIDE, **dict.fromkeys(OCP_FP8, _NATIVE_FP8)}),
    # A copy pays from about three tiles' use of it, once the product takes much longer than the launch that it adds.
    packing=Packing("tdm", "wgmma", least_uses=384, least_terms=1 << 27),
    # The two halves of L2 each keep their own copy of a line.
    grid_shaping=GridShaping(cached_bytes=24 << 20, persistent_iterations=None, in_step=True),
    stages=6,  # one workgroup's loads alone must cover the latency
    unaligned_access=False,
    clusters=Clustering(sizes=(2,), largest=8, most_receivers=8),  # larger ones leave some SMs unused
    fp8_types=OCP_FP8,
    rounds_to_bf16=True,
    multiplies_bf16=True,
    extremes_keep_nan=True,
    argument_bytes=32764,
    lane_bytes=(16, 8, 4),
)

CHIPS = (HOPPER,)
