"""Checks that asynchronous copies between global memory and LDS are waited for, and that a barrier publishes them.

Addresses in LDS are not known here, and a pipeline rightly leaves copies in flight across barriers. So each rule finds
only what would be wrong for any addresses. Whether a counted wait has the right count is for the simulator to say.
"""

from collections.abc import Iterator
from operator import or_

from tilekernel.compiler.codegen.checker.functions import Function, Problem
from tilekernel.compiler.codegen.checker.instructions import Instruction

_COUNTERS = {"direct": "vmcnt", "async": "asynccnt", "tensor": "tensorcnt"}
_LONGEST_QUEUE = 63
_MOST_TENSOR_COPIES = 11  # LLVM waits until ten are left before it issues another
_ISSUED, _WAITED, _VISIBLE = 1, 2, 4


def check(function: Function) -> Iterator[Problem]:
    engines = [engine for engine in _COUNTERS if engine in function.traits]
    for engine in engines:
        yield from _in_loops(function, engine)
        for number, instruction in enumerate(function.code):
            if engine in instruction.traits and not _is_published(function, engine, number):
                yield number, "is not waited for before any barrier after its last run"
    if engines:
        yield from _first_reads(function, engines)
    if "tensor" in engines:
        yield from _too_many(function)


def _left_by(instruction: Instruction, engine: str) -> int | None:
    """How many of an engine's instructions a wait leaves in flight, if it is a wait for that engine."""
    return dict(instruction.waits).get(_COUNTERS[engine]) if instruction.waits else None


def _in_loops(function: Function, engine: str) -> Iterator[Problem]:
    """A loop that copies, passes a barrier and uses LDS must wait for copies too."""
    for loop in function.loops().values():
        code = [function.code[number] for number in loop]
        traits = frozenset().union(*{instruction.traits for instruction in code})
        if "barrier" in traits and all(_left_by(instruction, engine) is None for instruction in code):
            for number, copy in zip(loop, code):
                if engine in copy.traits and ("lds_read" if "copy_in" in copy.traits else "lds_write") in traits:
                    yield number, "is in a loop that passes a barrier and uses LDS, and never waits for it"


def _is_published(function: Function, engine: str, copy: int) -> bool:
    """Whether some path that does not issue a copy again waits for it, and then lets the other waves know."""
    code = function.code
    ages: dict[int, int] = {}
    paths = [(number, 0) for number in function.successors[copy]]
    while paths:
        number, age = paths.pop()
        if number != copy and ages.get(number, -1) < age:
            ages[number], instruction = age, code[number]
            left = _left_by(instruction, engine)
            if left is not None and left <= age and _tells_others(function, number):
                return True
            if instruction.traits == code[copy].traits or (engine == "direct" and "vmem" in instruction.traits):
                age = min(age + 1, _LONGEST_QUEUE)
            paths += [(successor, age) for successor in function.successors[number]]
    return False


def _tells_others(function: Function, wait: int) -> bool:
    """Whether a barrier can follow a wait, or none is needed: there is one wave, or it touches no more memory."""
    seen, waiting, touches = {wait}, [wait], False
    while waiting and function.waves > 1:
        number = waiting.pop()
        traits = function.code[number].traits
        if "barrier" in traits:
            return True
        touches = touches or not traits.isdisjoint(("ds", "vmem", "copy_in", "copy_out"))
        waiting += set(function.successors[number]) - seen
        seen.update(function.successors[number])
    return not touches


def _first_reads(function: Function, engines: list[str]) -> list[Problem]:
    """With a copy on its way and nothing else in LDS, a read must be meant for that copy."""

    def run(state: int, block: range, problems: list[Problem]) -> int:
        for number in block:
            instruction = function.code[number]
            traits = instruction.traits
            if "copy_in" in traits:
                state |= _ISSUED
            elif state & _ISSUED and any(_left_by(instruction, engine) is not None for engine in engines):
                state |= _WAITED if function.waves > 1 else _VISIBLE
            elif "lds_write" in traits or ("barrier" in traits and state & _WAITED):
                state |= _VISIBLE
            elif ("lds_read" in traits or "copy_out" in traits) and state & _ISSUED and not state & _VISIBLE:
                problems.append((number, "reads LDS before any copy to it is waited for and published by a barrier"))
            if state & _VISIBLE:
                break
        return state

    return function.follow(0, run, or_)


def _too_many(function: Function) -> list[Problem]:
    def run(count: int, block: range, problems: list[Problem]) -> int:
        for number in block:
            instruction = function.code[number]
            if "tensor" in instruction.traits:
                if count == _MOST_TENSOR_COPIES:
                    problems.append((number, f"may find {count} TDM instructions in flight already"))
                count = min(count + 1, _MOST_TENSOR_COPIES)
            elif (left := _left_by(instruction, "tensor")) is not None:
                count = min(count, left)
        return count

    return function.follow(0, run, max)
