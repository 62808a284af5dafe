"""What one instruction asks of a compute unit."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from tilekernel.compiler.codegen.checker.instructions import VECTORS, Instruction
from tilekernel.compiler.codegen.timing.main_loop import MATRIX
from tilekernel.compiler.codegen.timing.rates import Rates


class Kind(Enum):
    MATRIX = auto()
    VECTOR = auto()
    SCALAR = auto()
    LDS = auto()
    GLOBAL = auto()
    TENSOR = auto()  # a copy whose size is in its descriptor, and so only takes its latency
    WAIT = auto()
    SIGNAL = auto()  # of a barrier
    MEET = auto()  # waits until all waves of the workgroup have signalled
    PRIORITY = auto()


@dataclass(frozen=True, slots=True)
class Step:
    kind: Kind
    issue: int  # the clocks until its wave's next step
    clocks: int = 0  # for which it holds its unit
    amount: int = 0  # a wave's bytes, a priority, or the clocks that a matrix instruction would take at the full rate
    counter: str = ""  # that it joins
    waits: tuple[tuple[str, int], ...] = ()
    reads: int = 0  # vector registers
    writes: int = 0
    to_lds: bool = False  # a load that writes LDS


_COUNTERS = {
    **dict.fromkeys(("vmcnt", "loadcnt"), "loads"),
    **dict.fromkeys(("vscnt", "storecnt"), "stores"),
    **dict.fromkeys(("lgkmcnt", "dscnt"), "lds"),
    "asynccnt": "async",
    "tensorcnt": "tensor",
}
_SHAPE = re.compile(r"(\d+)x(\d+)x(\d+)(.*)")
_OPERANDS = {"f8": r"[fb]p?f?8(?!f)|f8f6f4", "i8": r"iu?8", "16": r"f16", "f64": r"f64", "f32": r"f32"}
_FP4_FORMAT = re.compile(r"(?:cbsz|blgp):4|FMT_FP4")  # with one operand in fp8, the rate is that of fp8
_BYTES = {"dword": 4, "short": 2, "byte": 1}


def steps_of(instruction: Instruction, rates: Rates, wave: int) -> list[Step]:
    name, traits, issue = instruction.name, instruction.traits, rates.issue
    reads, writes = instruction.reads & VECTORS, instruction.writes & VECTORS
    if traits & MATRIX:
        clocks, at_full_rate = _matrix_clocks(instruction, rates)
        return [Step(Kind.MATRIX, issue, clocks, at_full_rate, reads=reads, writes=writes)]
    if "valu" in traits:
        clocks = rates.transcendental if "transcendental" in traits else issue
        return [Step(Kind.VECTOR, clocks, clocks, reads=reads, writes=writes)]
    if "ds" in traits:
        width = _lane_bytes(name)
        held = issue + rates.lds_write_issue * -(-width // 4) * ("lds_write" in traits)
        return [Step(Kind.LDS, held, amount=width * wave, counter="lds", reads=reads)]
    if "tensor" in traits:
        return [Step(Kind.TENSOR, issue, counter="tensor")]
    if not traits.isdisjoint(("vmem", "async")):
        width = _lane_bytes(name)
        clocks = (4 if width <= 4 else 16) * wave // rates.load_bytes
        counter = "async" if "async" in traits else "stores" if "store" in traits and wave == 32 else "loads"
        return [Step(Kind.GLOBAL, issue, clocks, width * wave, counter, reads=reads, to_lds="copy_in" in traits)]
    if "wait" in traits:
        waits = tuple((_COUNTERS[counter], left) for counter, left in instruction.waits if counter in _COUNTERS)
        return [Step(Kind.WAIT, issue, waits=waits)]
    if not traits.isdisjoint(("barrier", "barrier_wait")):  # a cluster's barrier is taken to hold nobody up
        return [Step(Kind.SIGNAL, 0)] * (name != "s_barrier_wait") + [
            Step(Kind.SCALAR if name == "s_barrier_signal" else Kind.MEET, issue)
        ]
    if name in ("s_nop", "s_setprio"):
        number = int(instruction.text.split()[1], 0)
        return [Step(Kind.SCALAR, issue * (number + 1)) if name == "s_nop" else Step(Kind.PRIORITY, issue, 0, number)]
    return [] if name in ("s_delay_alu", "s_clause") else [Step(Kind.SCALAR, issue)]


def matrix_shape(name: str) -> tuple[int, ...]:
    return tuple(map(int, _SHAPE.findall(name)[0][:3]))


def _matrix_clocks(instruction: Instruction, rates: Rates) -> tuple[int, int]:
    """Those that it takes, and those that its work needs at the chip's full rate for the type."""
    (m, n, k), types = matrix_shape(instruction.name), _SHAPE.findall(instruction.name)[0][3]
    kinds = (kind for kind, pattern in _OPERANDS.items() if re.search(pattern, types))
    kind = "f4" if len(_FP4_FORMAT.findall(instruction.text)) == 2 else next(kinds)
    needed = m * n * k // rates.multiply_adds[kind]
    return max(needed, rates.least_matrix * m // 16), needed


def _lane_bytes(name: str) -> int:
    if named := re.search(r"(dword|short|byte)(?:x(\d))?", name):
        return _BYTES[named[1]] * int(named[2] or 1)
    bits = max(map(int, re.findall(r"_[bfiu](\d+)", name)), default=32)
    return bits // 8 * (2 if re.search(r"(read|write|load_|store_)2", name) else 1)
