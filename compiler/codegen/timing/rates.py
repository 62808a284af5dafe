"""How fast each chip's parts are, in clocks. docs/timing.md gives the sources.

The figures come from documents and from other people's loops. Never change one for what it does to ours.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

SIMDS = 4  # of a compute unit, in two pairs


@dataclass(frozen=True, eq=False)
class Rates:
    multiply_adds: Mapping[str, int]  # of one SIMD in a clock, by the kind of the operands
    lds_bytes: int  # in a clock. Each pair of SIMDs has a bus of half that
    issue: int = 4  # between two instructions of a wave
    least_matrix: int = 16  # that a matrix instruction with 16 x 16 sums takes, however shallow
    matrix_reading: int | None = 8  # in which it keeps the SIMD's vector instructions out; `None` for all of it
    vector_latency: int = 4
    transcendental: int = 16
    lds_latency: int = 60
    lds_queue: int = 8  # instructions of a pair of SIMDs
    lds_write_issue: int = 8  # for each word of a lane, in which the wave issues nothing else
    load_bytes: int = 64  # in a clock, on the unit's one path to global memory
    load_queue: int = 12  # instructions that wait for that path
    bytes_in_flight: int = 32 << 10
    load_latency: int = 750
    validated: bool = False  # against loops that were measured on the chip


_CDNA2 = Rates({"16": 128, "i8": 128, "f32": 32, "f64": 32}, lds_bytes=128)
_CDNA3 = replace(_CDNA2, multiply_adds={"16": 256, "i8": 512, "f8": 512, "f32": 32, "f64": 32}, validated=True)
_CDNA4 = replace(
    _CDNA3,
    multiply_adds={"16": 512, "i8": 1024, "f8": 1024, "f4": 2048, "f32": 32, "f64": 16},
    lds_bytes=256,
    lds_write_issue=4,
    transcendental=8,
)
# A workgroup processor is two of the older compute units. Its WMMAs run on the vector units.
_RDNA3 = Rates(
    {"16": 128, "i8": 128},
    lds_bytes=256,
    issue=1,
    least_matrix=8,
    matrix_reading=None,
    vector_latency=5,
    transcendental=4,
    lds_queue=16,
    lds_write_issue=1,
    load_bytes=128,
    load_queue=24,
    bytes_in_flight=64 << 10,
)
_RDNA4 = replace(_RDNA3, multiply_adds={"16": 256, "i8": 512, "f8": 512})
_CDNA5 = replace(
    _RDNA3,
    multiply_adds={"16": 1024, "i8": 1024, "f8": 4096, "f4": 8192, "f32": 64},
    lds_bytes=512,
    least_matrix=4,
    matrix_reading=2,
    transcendental=2,
)

RATES = {
    "gfx90a": _CDNA2,
    "gfx942": _CDNA3,
    "gfx950": _CDNA4,
    **dict.fromkeys(("gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151"), _RDNA3),
    **dict.fromkeys(("gfx1200", "gfx1201"), _RDNA4),
    "gfx1250": _CDNA5,
}
