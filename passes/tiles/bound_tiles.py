"""Gives every map in a grid a constant shape, and makes it safe to run its points in any order.

copy y[lo:hi] = x[lo:hi]     ->   for part in ...: copy y[lo:hi][part * 1024 :+ 1024] = ...
reorder t[c, r] = t[r, c]    ->   reg held;  held[c, r] = t[r, c];  t = held
"""

from contextlib import ExitStack
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import is_read_across_parts, writes_each_place_once
from tilekernel.passes.ir.dialect import Operation, before, replacing
from tilekernel.passes.ir.held_values import held_in_registers
from tilekernel.passes.ir.limits import limited
from tilekernel.passes.ir.maps import build_map, read_map, replace_map
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.values.hoisting import hoist, repeats_reductions

_ELEMENTS_PER_THREAD = 8


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in ops.Map.within(grid):
            if ops.Reduce.within(operation) and repeats_reductions(read_map(operation)):
                hoist(unit, operation)
        for operation in ops.Map.within(grid):
            statement = read_map(operation)
            shape = [axis.extent.constant for axis in statement.axes]
            if 0 in shape:
                operation.erase()
            elif None in shape:
                _loop_over_parts(unit, operation, statement, block_size(grid) * _ELEMENTS_PER_THREAD)
            elif not ops.Grid.of(grid).independent and _overlaps(unit, statement, unit.may_alias()):
                with before(operation):
                    held = held_in_registers(unit, statement)
                replace_map(operation, held)


def _overlaps(unit: Unit, statement: st.Statement, aliased: bool) -> bool:
    """Whether one point may read what another writes."""
    target = statement.target
    if statement.into and _overlaps(unit, replace(statement, target=statement.into, into=None), aliased):
        return True
    varying = {axis.name for axis in statement.axes} | {gather.name for gather in statement.gathers}
    # A reduction has read all of its terms before its result is written.
    direct = {node for node in st.walk(*statement.roots(), skip=st.is_reduction) if isinstance(node, st.Access)}
    for read in statement.reads():
        if read.buffer == target.buffer:
            in_step = all(a == b or varying.isdisjoint(a.symbols | b.symbols) for a, b in zip(read.at, target.at))
            if read in direct and not (in_step and writes_each_place_once(statement)):
                return True
        elif aliased and unit.space(read.buffer) == unit.space(target.buffer) == "global":
            return True
    return False


def _loop_over_parts(unit: Unit, operation: Operation, statement: st.Statement, elements: int) -> None:
    terms = st.walk(*(node for node in statement.reductions() if isinstance(node, st.Reduce)))
    stale = any(isinstance(node, st.Access) and is_read_across_parts(statement, node) for node in terms)
    if stale or _overlaps(unit, statement, aliased=False):
        read = {access.buffer for access in statement.reads()}
        names = " and ".join(access.buffer for access in statement.writes() if access.buffer in read)
        raise CompileError(
            f"this statement reads {names} at other positions than it writes, and its size is not "
            "constant; use windows of a constant size, or move it out of the grid",
            statement.span,
        )
    reduces = bool(statement.reductions())
    for axis in statement.axes:
        elements = max(elements // (axis.extent.constant or 1), 1)
    with replacing(operation), ExitStack() as loops:
        axes, starts, limits = list(statement.axes), {}, []
        for number, axis in reversed(list(enumerate(axes))):
            if axis.extent.constant is None:
                part, length = unit.fresh("part"), 64 if reduces else elements
                axes[number], elements = st.Axis(axis.name, Index.of(length)), 1
                starts[axis.name] = symbol(part) * length + symbol(axis.name)
                limits.append(axis.extent - 1 - starts[axis.name])
                loops.enter_context(ops.For(part, ceildiv(axis.extent, length), independent=True).build())
        build_map(limited(statement.substitute(starts), tuple(axes), limits))
