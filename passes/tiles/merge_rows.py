"""Merges the row axes of register tiles around a product, so that a tile of several heads is one matrix.

    s[g, r, c] = dot(q[g, r, d], k[c, d])   ->   s[m, c] = dot(q[m // 32, m % 32, d], k[c, d])
    top[g, r] = max(s[g, r, c])                  top[m] = max(s[m, c])

Only a matrix can be a matrix instruction's sums or its operand in place. The axes stay as they are unless every
statement that touches the tiles walks both, whole and side by side.
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.fusions import fusions_of, read_fusion
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tiles.thread_choice import is_blockwise

_Pair = tuple[st.Axis, st.Axis]


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        while _merge_some(unit, grid):
            pass


def _merge_some(unit: Unit, grid: Operation) -> bool:
    fusions = fusions_of(ops.Dot, ops.Fusion.within(grid))
    for fusion in fusions if len(fusions) > 1 else ():
        found = Contraction.of(read_fusion(fusion))
        if unit.space(found.statement.target.buffer) == "reg":
            for axes in (found.rows, found.columns):
                if len(axes) > 1 and (merger := _Merger(unit, grid)).spread(fusion, (axes[0], axes[1])):
                    merger.apply()
                    return True
    return False


class _Merger:
    """A *step* is a map, or a fusion with all of its maps. `places` has the first of the two axes of each tile."""

    def __init__(self, unit: Unit, grid: Operation) -> None:
        self.unit, self.steps = unit, dict[Operation, dict[Operation, st.Statement]]()
        for operation in ops.Map.within(grid):
            step = operation.parent if ops.Fusion.matches(operation.parent) else operation
            self.steps.setdefault(step, {})[operation] = read_map(operation)
        self.in_lets = {ops.Read.of(each).buffer for let in ops.Let.within(grid) for each in ops.Read.within(let)}
        self.pairs: dict[Operation, _Pair] = {}
        self.places: dict[str, int] = {}

    def _accesses(self, step: Operation) -> list[st.Access]:
        accesses = (access for each in self.steps[step].values() for access in (*each.writes(), *each.reads()))
        return [access for access in accesses if self.unit.space(access.buffer) == "reg"]

    def spread(self, first: Operation, pair: _Pair) -> bool:
        """Finds all that must be merged with a pair of one step's axes, and says whether that can be done."""
        pending = [(first, pair)]
        while pending:
            step, pair = pending.pop()
            if step in self.pairs:
                continue
            self.pairs[step] = pair
            for access in self._accesses(step):
                if (place := self._place(access, pair)) is not None and access.buffer not in self.places:
                    self.places[access.buffer] = place
                    pending += filter(None, (self._pair_for(other, access.buffer) for other in self.steps))
        return bool(self.places) and self.in_lets.isdisjoint(self.places) and all(map(self._agrees, self.steps))

    def _place(self, access: st.Access, pair: _Pair) -> int | None:
        at, extents = tuple(symbol(axis.name) for axis in pair), tuple(axis.extent.offset for axis in pair)
        shape = self.unit.tile(access.buffer).shape
        return next((k for k in range(len(shape)) if access.at[k : k + 2] == at and shape[k : k + 2] == extents), None)

    def _pair_for(self, step: Operation, name: str) -> tuple[Operation, _Pair] | None:
        axes = {symbol(axis.name): axis for axis in next(iter(self.steps[step].values())).axes}
        for access in self._accesses(step):
            if access.buffer == name and {*(at := access.at[self.places[name] :][:2])} <= axes.keys():
                return (step, (axes[at[0]], axes[at[1]])) if at[0] != at[1] else None
        return None

    def _agrees(self, step: Operation) -> bool:
        pair, merged = self.pairs.get(step), [each for each in self._accesses(step) if each.buffer in self.places]
        if pair is None:
            return not merged
        has_mapping = any(ops.Map.of(each).layout or is_blockwise(own) for each, own in self.steps[step].items())
        return not has_mapping and all(self._place(each, pair) == self.places[each.buffer] for each in merged)

    def apply(self) -> None:
        for name, place in self.places.items():
            shape = self.unit.tile(name).shape
            self.unit.update_buffer(name, shape=(*shape[:place], shape[place] * shape[place + 1], *shape[place + 2 :]))
        for step, pair in self.pairs.items():
            axis = st.Axis(self.unit.fresh("row"), pair[0].extent * pair[1].extent)
            for operation, statement in self.steps[step].items():
                replace_map(operation, self._merged(statement, pair, axis))

    def _merged(self, statement: st.Statement, pair: _Pair, axis: st.Axis) -> st.Statement:
        def in_tile(access: st.Access) -> st.Access:
            if (place := self.places.get(access.buffer)) is None:
                return access
            return replace(access, at=(*access.at[:place], symbol(axis.name), *access.at[place + 2 :]))

        statement = statement.transform(lambda node: in_tile(node) if isinstance(node, st.Access) else node)
        statement = statement.with_writes(in_tile).substitute(unflattened(symbol(axis.name), pair))
        axes = (axis if each == pair[0] else each for each in statement.axes if each != pair[1])
        return replace(statement, axes=tuple(axes))
