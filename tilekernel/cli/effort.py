"""Shrinks drawn sizes until a kernel finishes quickly on the simulator.

Small tensors are not enough: attention's work is the product of lengths that no one tensor has.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from tilekernel.compiler.program import For, Grid, If, Let, TileNode
from tilekernel.core.index import Index
from tilekernel.core.records import Interface
from tilekernel.core.statements import Dot, Reduction, Statement, symbols_through, walk

_MOST_STEPS = 400_000
_TERMS_IN_A_STEP = 64  # of a product, as a matrix instruction is simulated whole
_SHORTEST = 3

Effort = tuple[tuple[Index, ...], int]  # the product of some lengths, over a divisor


def efforts(body: Sequence[TileNode | Grid], repeats: tuple[Index, ...] = ()) -> Iterator[Effort]:
    """The points of each statement, and the terms of each product and reduction."""
    for node in body:
        match node:
            case Grid():
                yield from efforts(node.body, (*repeats, *(each.count for each in node.ranges)))
            case For():
                yield from efforts(node.body, (*repeats, node.range.count))
            case If():
                yield from efforts(node.then + node.otherwise, repeats)
            case Statement() | Let():
                own = node.axes if isinstance(node, Statement) else ()
                parts = walk(node.value, *(gather.value for gather in node.gathers))
                reductions = [part for part in parts if isinstance(part, Reduction)]
                axes = {*own, *(axis for each in reductions for axis in each.axes)}
                yield (*repeats, *(axis.extent for axis in own)), 1
                for each in reductions:
                    inner = {axis for part in walk(each) if isinstance(part, Reduction) for axis in part.axes}
                    names = symbols_through(node.gathers, each)
                    extents = (axis.extent for axis in axes - inner | set(each.axes) if axis.name in names)
                    yield (*repeats, *extents), _TERMS_IN_A_STEP if isinstance(each, Dot) else 1


def affordable(
    interface: Interface, work: Sequence[Effort], integers: Mapping[str, int], free: Collection[str]
) -> dict[str, int]:
    """Halves the `free` sizes, leading axes first: a smaller batch loses no case, while a shorter row may."""
    depths = dict.fromkeys(free, 0)
    for parameter in interface.parameters:
        for depth, length in enumerate(reversed(parameter.shape or ())):
            depths |= {name: max(depths[name], depth) for name in length.symbols if name in depths}
    values = dict(integers)
    while (steps := _steps(work, values)) > _MOST_STEPS:
        halved = {name: values | {name: values[name] // 2} for name in free if values[name] >= 2 * _SHORTEST}
        if not (helpful := [name for name, smaller in halved.items() if _steps(work, smaller) < 0.9 * steps]):
            break
        values = halved[max(helpful, key=lambda name: (depths[name], values[name]))]
    return values


def _steps(work: Sequence[Effort], values: Mapping[str, int]) -> int:
    """What only the run will tell, such as a loop's variable, is taken to be as large as any size."""
    largest = max(values.values(), default=1)

    def guessed(length: Index) -> int:
        return max(int(length.evaluate({name: values.get(name, largest) for name in length.symbols})), 1)

    return sum(math.prod(map(guessed, lengths)) // divisor for lengths, divisor in work)
