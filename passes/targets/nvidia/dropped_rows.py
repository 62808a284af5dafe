"""Which rows of a factor reach no result.

A row of the sums depends on no other row of a factor, so whatever lies there, a NaN too, is dropped with it.
"""

from collections.abc import Iterator

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, find, read
from tilekernel.passes.ir.limits import with_explicit_limits
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.names import name_declared
from tilekernel.passes.ir.scope import Scope

ROW = "row.id"
_Side = tuple[str, int]  # a tile, and one of its axes counted from the end


class DroppedRows:
    """Follows from tile to tile the rows at which all of `limits`, which are over `ROW`, are negative."""

    def __init__(self, scope: Scope, grid: Operation, *limits: Index) -> None:
        self.scope, self.unit, self.grid, self.limits = scope, scope.unit, grid, limits
        self._seen: set[_Side] = set()

    def are_dropped(self, side: _Side) -> bool:
        if side in self._seen:
            return True
        self._seen.add(side)
        return self._is_fixed_for(side[0]) and all(self._are_dropped_by(each, side) for each in self._readers(side[0]))

    def _is_fixed_for(self, tile: str) -> bool:
        """Whether the limits mean the same for as long as the tile lives."""
        changing = set()
        for operation in find(self.unit.declaration(tile).parent)[1:]:
            is_loop = ops.For.matches(operation) or ops.Pipeline.matches(operation)
            if is_loop or operation.parent != self.unit.declaration(tile).parent:
                changing.add(operation.attributes["name"].value if is_loop else name_declared(operation))
        return all(changing.isdisjoint(limit.symbols) for limit in self.limits)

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
            needed = self.scope.within(statement.axes).needed(target.limits)
            return any(limit.substitute({ROW: symbol(row)}) in needed for limit in self.limits)
        sides = [number for number, at in enumerate(target.at, -len(target.at)) if at == symbol(row)]
        return bool(sides) and self.are_dropped((target.buffer, sides[0]))


def _rows_of(operand: ops.Operand) -> _Side:
    return operand.tile, -2 if operand.k_last else -1
