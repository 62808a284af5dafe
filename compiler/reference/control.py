"""Runs a kernel's statements in order, and a grid's workgroups one after another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from tilekernel.compiler.program import Definition, For, Grid, If, Kernel, Let, Range, Tile, TileNode
from tilekernel.compiler.reference.assignment import assign
from tilekernel.compiler.reference.buffers import as_accessed
from tilekernel.compiler.reference.evaluation import Points, State
from tilekernel.core.conversion import convert_number
from tilekernel.core.index import Index
from tilekernel.core.statements import Statement

# Is shown each node just before it runs. It must change nothing.
Observer = Callable[[TileNode | Grid, State], None]


def run_reference(
    kernel: Kernel, arguments: Mapping[str, Any], sizes: Mapping[str, int], observe: Observer | None = None
) -> None:
    """Writes the `out` and `inout` arrays in place.

    `arguments` holds an array or a number for every parameter. They must be such as a launch accepts.
    """
    state = State(symbols={name: np.int64(size) for name, size in sizes.items()})
    with np.errstate(all="ignore"):
        for parameter in kernel.interface.parameters:
            if parameter.shape is None:
                value = convert_number(arguments[parameter.name], parameter.type)
                state.set_scalar(parameter.name, value, parameter.type)
            else:
                state.buffers[parameter.name] = np.atleast_1d(as_accessed(parameter, arguments, sizes))
        state.at_launch = {name: int(value) for name, value in state.symbols.items()}
        _run(kernel.body, state, observe)


def _run(body: Iterable[TileNode | Grid], state: State, observe: Observer | None) -> None:
    for node in body:
        if observe:
            observe(node, state)
        match node:
            case Definition():
                shape = [extent.evaluate(state.symbols) for extent in node.shape]
                state.buffers[node.target.buffer] = np.zeros(shape, node.target.type.dtype)
                assign(node, state)
            case Statement():
                assign(node, state)
            case Tile():
                state.buffers[node.name] = np.zeros(node.shape, node.type.dtype)
            case Let():
                state.set_scalar(
                    node.name, Points(state, {}, node.gathers, node.value).values.reshape(()), node.value.type
                )
            case If():
                _run(node.then if _integer(node.condition, state) else node.otherwise, state, observe)
            case For():
                _loop([node.range], node.body, state, observe)
            case Grid():
                _loop(node.ranges, node.body, state, observe)


def _loop(ranges: Sequence[Range], body: Sequence[TileNode], state: State, observe: Observer | None) -> None:
    starts, steps, counts = zip(*([_integer(part, state) for part in (r.start, r.step, r.count)] for r in ranges))
    for point in product(*map(range, counts)):
        for each, start, step, number in zip(ranges, starts, steps, point):
            state.symbols[each.name] = np.uint64((start + step * number) % 2**64).astype(np.int64)
        _run(body, state, observe)


def _integer(index: Index, state: State) -> int:
    """What is known at launch is exact, as the host works it out. The rest wraps."""
    return int(index.evaluate(state.at_launch if index.symbols <= state.at_launch.keys() else state.symbols))
