"""Finds the instructions that a wave runs in one iteration of a function's main loop."""

from dataclasses import dataclass

from tilekernel.compiler.codegen.checker.functions import Function
from tilekernel.compiler.codegen.checker.instructions import Instruction

MATRIX = frozenset({"mfma", "wmma"})
_LOADS = frozenset({"load", "copy_in"})


@dataclass(frozen=True)
class MainLoop:
    code: list[Instruction]
    staggered: bool  # half of the waves come to it one barrier behind the others, as in ping-pong


def main_loop(function: Function) -> MainLoop | None:
    """Of the loops with matrix instructions that hold no other such, the one with the most.

    Of equals it is the shortest of those with the fewest branches: a pipeline's tail branches round its loads.
    """
    matrix = {number for number, instruction in enumerate(function.code) if instruction.traits & MATRIX}
    loops = {head: set(body) for head, body in function.loops().items() if matrix.intersection(body)}
    paths = [_path(function, head, body) for head, body in loops.items() if not any(b < body for b in loops.values())]

    def rank(path: tuple[int, ...]) -> tuple[int, bool, int, int]:
        products, loads, brevity = _merit(function, path)
        return products, loads, -sum("branch" in function.code[number].traits for number in path), brevity

    if not (path := max(paths, key=rank, default=None)):
        return None
    return MainLoop([function.code[number] for number in path], _is_staggered(function, path[0]))


def _merit(function: Function, path: tuple[int, ...]) -> tuple[int, bool, int]:
    """A usual iteration multiplies and loads, and takes no detour for an edge."""
    traits = [function.code[number].traits for number in path]
    return sum(bool(each & MATRIX) for each in traits), any(each & _LOADS for each in traits), -len(path)


def _path(function: Function, head: int, body: set[int]) -> tuple[int, ...]:
    """The best way round a loop that passes each block once at most, by a depth-first search."""
    onward: dict[int, tuple[int, ...] | None] = {}  # the best way from a block back to the head, once it is known
    stack = [head]
    while stack:
        onward.setdefault(block := stack[-1], None)
        after = [each for each in function.after(block) if each in body]
        if unseen := [each for each in after if each not in onward]:
            stack.append(unseen[0])
            continue
        stack.pop()
        if ways := [way for each in after if (way := () if each == head else onward[each]) is not None]:
            onward[block] = (*function.blocks[block], *max(ways, key=lambda way: _merit(function, way)))
    return onward[head] or ()


def _is_staggered(function: Function, head: int) -> bool:
    """Whether the way to the loop has a branch around a lone barrier. A later one brings the waves together again."""
    predecessors, waiting, seen = function.predecessors, [head], {head}
    while waiting:
        block = waiting.pop()
        traits = frozenset().union(*(function.code[number].traits for number in function.blocks[block]))
        if block != head and "barrier" in traits:
            skipped = any(set(function.after(each)) > set(function.after(block)) for each in predecessors[block])
            if skipped and traits <= {"barrier", "barrier_wait", "wait", "salu", "branch"}:
                return True
        elif block == head or traits.isdisjoint(MATRIX):
            waiting += [each for each in predecessors[block] if each not in seen]
            seen.update(predecessors[block])
    return False
