"""Loads the rows of an operand past an end that comes from data, where they reach no result. TMA can then fetch them.

    t[r, c] = x[lo + r, c] where r < n               t[r, c] = x[lo + r, c] where lo + r < M
    acc += t @ w                               ->    acc += t @ w
    y[lo + r, c] = acc[r, c] where r < n             y[lo + r, c] = acc[r, c] where r < n

A row of the sums depends on no other row of a factor, so whatever lies there, a NaN too, is dropped with it.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, find, read, written_within
from tilekernel.passes.ir.limits import with_explicit_limits
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.names import name_declared
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit

_ROW = "row.id"
_Side = tuple[str, int]  # a tile, and one of its axes counted from the end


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
                if _Rows(scope, grid, end.substitute({row.atom: symbol(_ROW)})).are_dropped((target.buffer, side)):
                    loosened[end] = size - 1 - position  # which may have been left out, as the other implied it
    if loosened and _stays_unchanged(unit, grid, source.buffer):
        limits = tuple(dict.fromkeys(loosened.get(each, each) for each in limits))
        replace_map(operation, replace(statement, value=replace(source, limits=limits)))


def _stays_unchanged(unit: Unit, grid: Operation, name: str) -> bool:
    written = written_within(grid)
    return name not in written and (ops.Grid.of(grid).independent or not unit.may_alias())


class _Rows:
    """Follows the rows at which `limit` is negative from tile to tile."""

    def __init__(self, scope: Scope, grid: Operation, limit: Index) -> None:
        self.scope, self.unit, self.grid, self.limit = scope, scope.unit, grid, limit
        self._seen: set[_Side] = set()

    def are_dropped(self, side: _Side) -> bool:
        if side in self._seen:
            return True
        self._seen.add(side)
        return self._is_fixed_for(side[0]) and all(self._are_dropped_by(each, side) for each in self._readers(side[0]))

    def _is_fixed_for(self, tile: str) -> bool:
        """Whether the limit means the same for as long as the tile lives."""
        changing = set()
        for operation in find(self.unit.declaration(tile).parent)[1:]:
            is_loop = ops.For.matches(operation) or ops.Pipeline.matches(operation)
            if is_loop or operation.parent != self.unit.declaration(tile).parent:
                changing.add(operation.attributes["name"].value if is_loop else name_declared(operation))
        return changing.isdisjoint(self.limit.symbols)

    def _readers(self, tile: str) -> Iterator[Operation]:
        for operation in find(self.grid):
            if (op := read(operation)) and (tile, "read") in op.uses():
                yield operation.parent if isinstance(op, ops.Read) else operation

    def _are_dropped_by(self, operation: Operation, side: _Side) -> bool:
        match op := read(operation):
            case ops.Mma():
                if op.uses().count((side[0], "read")) > 1:
                    return False
                operands = enumerate((op.lhs, op.rhs), -2)
                return any(side == _rows_of(each) and self.are_dropped((op.acc, axis)) for axis, each in operands)
            case ops.LoadOperand():
                return side == _rows_of(op.source) and op.source.parts == 1 and self.are_dropped((op.result, -2))
            case ops.Map():
                return self._are_dropped_by_map(with_explicit_limits(read_map(operation)), side)
        return False

    def _are_dropped_by_map(self, statement: st.Statement, side: _Side) -> bool:
        target, rows = statement.target, {each.at[side[1]] for each in statement.reads() if each.buffer == side[0]}
        row = rows.pop().atom
        if rows or row is None or all(axis.name != row for axis in statement.axes) or statement.into:
            return False
        if self.unit.space(target.buffer) == "global":
            wanted = self.limit.substitute({_ROW: symbol(row)})
            return wanted in self.scope.within(statement.axes).needed(target.limits)
        sides = [number for number, at in enumerate(target.at, -len(target.at)) if at == symbol(row)]
        return bool(sides) and self.are_dropped((target.buffer, sides[0]))


def _rows_of(operand: ops.Operand) -> _Side:
    return operand.tile, -2 if operand.k_last else -1
