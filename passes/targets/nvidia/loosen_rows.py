"""Loads the rows of an operand past an end that comes from data, where they reach no result. TMA can then fetch them.

t[r, c] = x[lo + r, c] where r < n               t[r, c] = x[lo + r, c] where lo + r < M
acc += t @ w                               ->    acc += t @ w
y[lo + r, c] = acc[r, c] where r < n             y[lo + r, c] = acc[r, c] where r < n
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, written_within
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia.dropped_rows import ROW, DroppedRows


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for pipeline in ops.Pipeline.within(grid) if ops.Let.within(grid) else ():
            for operation in filter(ops.Map.matches, children(pipeline)):
                _loosen(unit, grid, operation)


def _loosen(unit: Unit, grid: Operation, operation: Operation) -> None:
    statement = read_map(operation)
    source, target = statement.value, statement.target
    if statement.gathers or statement.schedule.get("via", "auto") not in ("auto", "tdm"):
        return
    if not isinstance(source, st.Access):
        return
    scope, shape = Scope.of_grid(unit, grid), unit.tensor(source.buffer).shape
    limits, loosened = scope.within(statement.axes).needed(source.limits), {}
    for side, row in enumerate(target.at, -len(target.at)):
        moved = [(at, size) for at, size in zip(source.at, shape) if row.symbols & at.symbols]
        if row.atom and len(moved) == 1 and moved[0][0].coefficient(row.atom) == 1:
            ((position, size),) = moved
            ends = [each for each in limits if each.coefficient(row.atom) == -1 and not unit.on_host(each + position)]
            for end in ends:
                rows = DroppedRows(scope, grid, end.substitute({row.atom: symbol(ROW)}))
                if rows.are_dropped((target.buffer, side)):
                    loosened[end] = size - 1 - position  # which may have been left out, as the other implied it
    if loosened and _stays_unchanged(unit, grid, source.buffer):
        limits = tuple(dict.fromkeys(loosened.get(each, each) for each in limits))
        replace_map(operation, replace(statement, value=replace(source, limits=limits)))


def _stays_unchanged(unit: Unit, grid: Operation, name: str) -> bool:
    written = written_within(grid)
    return name not in written and (ops.Grid.of(grid).independent or not unit.may_alias())
