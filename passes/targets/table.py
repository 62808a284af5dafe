"""The table of chips. A pass asks a row for a fact; it never compares names."""

from dataclasses import dataclass, replace
from typing import Literal

from tilekernel.core.errors import CompileError

KIB = 1024

# Flags of a buffer descriptor: a data format, without which it counts as unbound, and RDNA's check by byte offset.
_PLAIN_WORDS = 7 << 12 | 4 << 15
_RAW_RANGE = 1 << 24 | 3 << 28


@dataclass(frozen=True)
class ComputeUnit:
    """What the workgroups on one unit share: a CU, an RDNA workgroup processor, or an SM."""

    registers: int  # for one lane of one SIMD
    granule: int  # that a wave's registers are rounded up to
    addressable: int  # by one thread
    waves: int  # on one SIMD
    lds_bytes: int
    reserved_bytes: int = 0  # of LDS, for each workgroup
    simds: int = 4


_CDNA = ComputeUnit(512, 8, 512, 8, 64 * KIB)
_RDNA = ComputeUnit(1536, 24, 256, 16, 128 * KIB)


@dataclass(frozen=True)
class Target:
    name: str
    vendor: Literal["amdgpu", "nvidia"]
    generation: int  # of the instruction encoding: gfx9, gfx11, gfx12, sm_9x
    wave: int
    lds_bytes: int  # the most that one workgroup may have
    lds_banks: int  # of 4 bytes each
    engines: tuple[str, ...]  # the values of `via`, besides `auto`
    typical_units: int  # assumed when compiling with no device at hand
    compute_unit: ComputeUnit
    preloaded_dwords: int = 0  # of kernel arguments, handed to a wave in scalar registers
    unaligned_access: bool = True  # a global vector access needs only its element's alignment
    max_block: int = 1024
    clusters: bool = False  # workgroups can share their loads
    argument_bytes: int = 4096  # of one launch
    lane_bytes: tuple[int, ...] = ()  # what a lane can copy straight to LDS, the widest first
    cache_bits: str = ""  # the row of `amdgpu.cache_policy`
    buffer_flags: int | None = None  # of a raw buffer descriptor that checks its range

    @property
    def stages(self) -> int:
        """Of a pipeline, unless the schedule says. A third buffer pays where one instruction fetches a whole tile."""
        if self.vendor == "nvidia":  # one workgroup's loads alone must cover the latency
            return 6
        return 3 if "tdm" in self.engines else 2

    def register_limit(self, block: int) -> int:
        """The most that each thread of a workgroup of this size can have."""
        unit = self.compute_unit
        waves_on_a_simd = -(-block // (self.wave * unit.simds))
        return min(unit.registers // waves_on_a_simd // unit.granule * unit.granule, unit.addressable)

    def max_groups(self, block: int) -> int:
        """HIP counts a grid's work-items in 32 bits, and CUDA its workgroups in 31."""
        return (2**32 - 1) // block if self.vendor == "amdgpu" else 2**31 - 1


TARGETS = {
    target.name: target
    for target in (
        Target(
            "gfx90a",
            "amdgpu",
            9,
            64,
            64 * KIB,
            32,
            ("async", "buffer", "vector"),
            104,
            _CDNA,
            preloaded_dwords=14,
            lane_bytes=(4,),
            cache_bits="glc",
            buffer_flags=_PLAIN_WORDS,
        ),
        Target(
            "gfx942",
            "amdgpu",
            9,
            64,
            64 * KIB,
            32,
            ("async", "buffer", "vector"),
            304,
            _CDNA,
            preloaded_dwords=14,
            lane_bytes=(4,),
            cache_bits="sc",
            buffer_flags=_PLAIN_WORDS,
        ),
        Target(
            "gfx950",
            "amdgpu",
            9,
            64,
            160 * KIB,
            64,
            ("async", "buffer", "vector"),
            256,
            replace(_CDNA, lds_bytes=160 * KIB),
            preloaded_dwords=14,
            lane_bytes=(16, 4),
            cache_bits="sc",
            buffer_flags=_PLAIN_WORDS,
        ),
        Target(
            "gfx1100",
            "amdgpu",
            11,
            32,
            64 * KIB,
            32,
            ("vector",),
            48,
            _RDNA,
            cache_bits="dlc",
            buffer_flags=_PLAIN_WORDS | _RAW_RANGE,
        ),
        Target(
            "gfx1201",
            "amdgpu",
            12,
            32,
            64 * KIB,
            32,
            ("vector",),
            32,
            _RDNA,
            cache_bits="th",
            buffer_flags=_PLAIN_WORDS | _RAW_RANGE,
        ),
        Target(
            "gfx1250",
            "amdgpu",
            12,
            32,
            320 * KIB,
            64,
            ("tdm", "async", "vector"),
            256,
            ComputeUnit(1024, 16, 1024, 16, 320 * KIB),
            preloaded_dwords=29,  # the chip takes 30, but LLVM 22 then writes its 32 user registers as 0
            lane_bytes=(16, 8, 4, 1),
            cache_bits="th",
            buffer_flags=0,
        ),
        Target(
            "sm_90",
            "nvidia",
            9,
            32,
            227 * KIB,
            32,
            ("tdm", "async", "vector"),
            132,
            ComputeUnit(512, 8, 255, 16, 228 * KIB, reserved_bytes=KIB),
            unaligned_access=False,
            clusters=True,
            argument_bytes=32764,
            lane_bytes=(16, 8, 4),
        ),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise CompileError(f"unknown target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
