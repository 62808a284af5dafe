"""Checks the pairs of instructions that a chip does not interlock, and that must therefore be some way apart."""

import operator
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import NamedTuple

from tilekernel.compiler.codegen.checker.chips import Chip, Quirk
from tilekernel.compiler.codegen.checker.functions import Function, Problem
from tilekernel.compiler.codegen.checker.instructions import EXEC, M0, SCALARS, VCC, VECTORS, Instruction

_Test = Callable[[Instruction], object]


class _Clock(NamedTuple):
    unit: str
    ticks: Callable[[Instruction], int]  # how much of a distance an instruction covers


def _wait_states(instruction: Instruction) -> int:
    return int(instruction.text[6:], 0) + 1 if instruction.name == "s_nop" else 1


def _after_transcendental(instruction: Instruction) -> int:
    if ("va_vdst", 0) in instruction.waits or not instruction.traits.isdisjoint(("vmem", "ds")):
        return 6
    return "valu" in instruction.traits


_WAIT_STATES = _Clock("wait states", _wait_states)
_VALUS = _Clock("VALU instructions", lambda instruction: "valu" in instruction.traits)
_REAL_VALUS = _Clock("VALU instructions other than v_nop", lambda each: "valu" in each.traits and each.name != "v_nop")
_VALUS_OR_WAIT = _Clock("VALU instructions, or a wait for va_vdst", _after_transcendental)
_TRANSCENDENTALS = _Clock("others of its kind", lambda instruction: "transcendental" in instruction.traits)


class _Hazard(NamedTuple):
    """For `distance` after an instruction, none with the trait `victim` may read `read` or write `written`."""

    distance: int
    victim: str
    read: int = 0
    written: int = 0
    only_if: _Test | None = None
    clock: _Clock = _WAIT_STATES
    also_ended_by: tuple[_Clock, int] | None = None


def check(function: Function) -> Iterator[Problem]:
    chip, present = function.chip, function.traits
    for number, first in enumerate(function.code):
        for hazard in _hazards_after(first, chip):
            if hazard.victim in present:
                for victim in _victims(function, number, hazard):
                    yield victim, f"follows `{first.text}` too closely: it needs {hazard.distance} {hazard.clock.unit}"
    if chip.generation == 9:
        yield from _in_clauses(function)
    if Quirk.F64_MFMA_HIDES_RESULT in chip.quirks and "mfma" in present:
        yield from _across_f64_mfma(function)


def _victims(function: Function, first: int, hazard: _Hazard) -> list[int]:
    distance, victim, _, written, only_if, (_, ticks), other_end = hazard
    code, successors = function.code, function.successors
    found, seen = [], set()
    paths = [(first, distance, other_end[1] if other_end else 1, hazard.read)]
    while paths:
        before, left, other_left, read = paths.pop()
        for number in successors[before]:
            second = code[number]
            touches = second.reads & read or second.writes & written
            if touches and victim in second.traits and (not only_if or only_if(second)):
                found.append(number)
            other = other_left - other_end[0].ticks(second) if other_end else 1
            superseded = second.writes if "mfma" in second.traits else 0  # the later product has hazards of its own
            path = number, left - ticks(second), other, read & ~superseded
            if path[1] > 0 and path[2] > 0 and path not in seen:
                seen.add(path)
                paths.append(path)
    return found


@lru_cache(maxsize=1 << 15)
def _hazards_after(first: Instruction, chip: Chip) -> tuple[_Hazard, ...]:
    hazards = _on_gfx9(first, chip) if chip.generation == 9 else _on_later_chips(first, chip)
    return tuple(hazard for hazard in hazards if hazard.read or hazard.written)


def _on_gfx9(first: Instruction, chip: Chip) -> Iterator[_Hazard]:
    newer = Quirk.CDNA3_FORWARDING in chip.quirks
    if "mfma" in first.traits:
        yield from _after_mfma(first, chip)
    elif "valu" in first.traits:
        if first.writes & (SCALARS | EXEC):
            yield from _after_scalar_result(first, newer)
        yield from _after_vector_result(first, newer)
    elif "salu" in first.traits:
        yield _Hazard(1, "direct", read=first.writes & M0)
    elif "store" in first.traits:
        buffer = first.name.startswith("buffer")
        data = first.operands[0 if buffer else 1 + ("load" in first.traits)]
        if data.bit_count() > 2:
            yield _Hazard(1 + newer - bool(buffer and first.operands[3]), "valu", written=data)


def _after_scalar_result(first: Instruction, newer: bool) -> Iterator[_Hazard]:
    scalars, lanes = first.writes & SCALARS, first.writes & EXEC
    yield _Hazard(5, "vmem", read=scalars)
    yield _Hazard(4, "lane", read=scalars, only_if=lambda second: second.operands[2:] and second.operands[2] & scalars)
    yield _Hazard(4, "plain", read=scalars & VCC, only_if=lambda second: second.name.startswith("v_div_fmas"))
    yield _Hazard(5, "dpp", read=lanes)
    yield _Hazard(4, "mfma", read=lanes)
    if newer:
        yield _Hazard(2, "valu", read=scalars)
        yield _Hazard(4, "lane", read=lanes)
        yield _Hazard(4, "permlane", read=lanes)


def _after_vector_result(first: Instruction, newer: bool) -> Iterator[_Hazard]:
    result = first.writes & VECTORS
    yield _Hazard(2, "dpp", read=result)
    yield _Hazard(2, "mfma", read=result)
    if first.name.startswith("v_dot"):
        yield _Hazard(3, "valu", result, result, lambda second: second.name != first.name)
        yield _Hazard(3, "valu", result, only_if=lambda second: any(each & result for each in second.operands[1:3]))
    if newer:
        yield _Hazard(1, "lane", read=result, only_if=lambda second: second.operands[1] & result)
        yield _Hazard(2, "permlane", read=result)
        if "transcendental" in first.traits:
            yield _Hazard(1, "valu", read=result, only_if=lambda second: "transcendental" not in second.traits)
        if _writes_part_of_a_register(first):
            yield _Hazard(1, "valu", result, result)


def _writes_part_of_a_register(instruction: Instruction) -> bool:
    selected = re.search(r"op_sel:\[([01,]+)\]", instruction.text)
    if selected and selected[1].count(",") >= len(instruction.operands) - 1:  # one entry more than it has sources
        return selected[1].endswith("1")
    return bool(re.search("dst_sel:(BYTE|WORD)", instruction.text))


def _after_mfma(first: Instruction, chip: Chip) -> Iterator[_Hazard]:
    result, accumulator, cdna4 = first.operands[0], first.operands[3], Quirk.CDNA4_LATENCIES in chip.quirks
    if "_f64_" in first.name:
        read, chained, overwritten, in_memory = (19, 17, 11, 18) if cdna4 else (11, 9, 11, 18)
        yield _Hazard(2, "plain", read=VECTORS, only_if=lambda second: re.match("v_fmac?_f64", second.name))
    else:
        passes, on_matrix_core = _passes(first, chip)
        read = overwritten = in_memory = passes + 2 + on_matrix_core + (cdna4 and on_matrix_core)
        chained = passes + (on_matrix_core and Quirk.CDNA3_FORWARDING in chip.quirks) + (cdna4 and on_matrix_core)
        if on_matrix_core and accumulator != result:
            yield from (_Hazard(passes - 1, victim, written=accumulator) for victim in ("plain", "vmem", "ds"))
    yield _Hazard(read, "plain", read=result)
    yield _Hazard(overwritten, "plain", written=result)
    for victim in ("vmem", "ds"):
        yield _Hazard(in_memory, victim, read=result)
        yield _Hazard(overwritten, victim, written=result)
    yield _Hazard(read, "mfma", read=result, only_if=lambda second: _factors(second) & result)
    # Only the same instruction on the very same registers has its accumulator forwarded.
    same = first.name, result
    yield _Hazard(chained, "mfma", read=result, only_if=lambda second: (second.name, second.operands[3]) != same)


def _factors(product: Instruction) -> int:
    """The registers of A and B, and of their scales."""
    return reduce(operator.or_, (*product.operands[1:3], *product.operands[4:]))


def _passes(mfma: Instruction, chip: Chip) -> tuple[int, bool]:
    """Also whether it has the timing of the matrix core proper, which on CDNA3 an f32 product does not."""
    passes = 8 if "32x32" in mfma.name else 4
    if Quirk.CDNA3_FORWARDING not in chip.quirks:
        return 2 * passes, True
    if re.search(r"x\d+_f32", mfma.name):
        return 2 * passes, False
    has_bytes = "f8f6f4" in mfma.name and len(re.findall(r"(?:cbsz|blgp):[234]", mfma.text)) < 2
    return passes * (1 + has_bytes), True


def _in_clauses(function: Function) -> Iterator[Problem]:
    """After a page fault, gfx9 replays a whole run of accesses, so none may overwrite what any of them reads."""
    for block in function.blocks.values():
        kind, reads, writes = "", 0, 0
        for number in block:
            instruction = function.code[number]
            own = "vmem" if "vmem" in instruction.traits else "smem" if "smem" in instruction.traits else ""
            if own != kind or not own:
                kind, reads, writes = own, instruction.reads, instruction.writes
                continue
            if writes and (reads | instruction.reads) & (writes | instruction.writes):
                yield number, "joins a clause of accesses that overwrites its own sources, and so cannot be replayed"
                reads = writes = 0
            reads, writes = reads | instruction.reads, writes | instruction.writes


def _across_f64_mfma(function: Function) -> Iterator[Problem]:
    for number, (first, middle, last) in enumerate(zip(function.code, function.code[1:], function.code[2:]), 2):
        hides = middle.name.startswith("v_mfma_f64") and "valu" in first.traits
        if hides and not last.traits.isdisjoint(("vmem", "ds")) and first.writes & last.reads & VECTORS:
            yield number, f"reads the result of `{first.text}` across an f64 product, which hides it from the interlock"


def _on_later_chips(first: Instruction, chip: Chip) -> Iterator[_Hazard]:
    result, coexecutes = first.writes & VECTORS, Quirk.COEXECUTION in chip.quirks
    if "wmma" in first.traits:
        slots = _coexecution_slots(first) if coexecutes else 0
        yield _Hazard(slots + 1, "wmma", result, 0, lambda each: _factors(each) & result, _VALUS)
        if slots:
            yield _Hazard(slots, "plain", result, (first.reads | result) & VECTORS, clock=_VALUS)
    elif "transcendental" in first.traits:
        if Quirk.TRANSCENDENTAL_USE in chip.quirks:
            yield _Hazard(6, "valu", read=result, clock=_VALUS_OR_WAIT, also_ended_by=(_TRANSCENDENTALS, 2))
        if coexecutes:
            sources = first.reads & VECTORS
            yield _Hazard(1, "valu", first.writes, sources, lambda each: "transcendental" not in each.traits, _VALUS)
    elif "valu" in first.traits:
        yield _Hazard(1, "permlane", read=first.writes & EXEC, clock=_REAL_VALUS)


def _coexecution_slots(wmma: Instruction) -> int:
    """How many VALU instructions run beside it."""
    if re.search(r"x4_f(32|64)", wmma.name):
        return 0
    if re.search(r"16x16x64_[fb][pf]8", wmma.name) or wmma.text.count("FMT_FP4") == 2:
        return 1
    return 8 if "_iu" in wmma.name else 4
