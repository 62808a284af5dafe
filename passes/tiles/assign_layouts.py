"""Decides which thread handles which points of each map, and so where register tiles live.

A map that touches a register tile takes the tile's layout. Where it cannot, because it moves elements between
threads, the tile makes a round trip through LDS.
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, after, before, find, span_of
from tilekernel.passes.ir.maps import build_let, build_map, read_let, read_map, replace_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import ThreadLayout
from tilekernel.passes.tiles.thread_choice import choose_layout


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        _Assigner(unit, grid).run()


def _axis_numbers(tile: ops.Tile, access: st.Access, axes: tuple[st.Axis, ...]) -> dict[int, int] | None:
    """Maps the tile's axes to the map's, if the access is to the whole tile with each element at one point."""
    numbers = {symbol(axis.name): number for number, axis in enumerate(axes) if axis.extent != 1}
    found = {}
    for k, (position, size) in enumerate(zip(access.at, tile.shape)):
        if size > 1:
            if position not in numbers or axes[numbers[position]].extent != size:
                return None
            found[k] = numbers.pop(position)
    return None if numbers else found


def _permuted(layout: ThreadLayout, sources: dict[int, int], rank: int) -> ThreadLayout:
    """Axis k of the result is axis `sources[k]` of `layout`; the others have length 1."""
    origin = tuple(layout.origin[sources[k]] if k in sources else Index.of(0) for k in range(rank))
    # An axis of length 1 may still have kept threads idle.
    idle = tuple(-position for k, position in enumerate(layout.origin) if k not in sources.values() and position != 0)
    sub = tuple(layout.sub[sources[k]] if k in sources else 1 for k in range(rank))
    return ThreadLayout(origin, sub, layout.steps, layout.limits + idle)


class _Assigner:
    def __init__(self, unit: Unit, grid: Operation) -> None:
        self.unit, self.grid = unit, grid
        self.scope, self.block = Scope.of_grid(unit, grid), block_size(grid)

    def run(self) -> None:
        for operation in ops.Let.within(self.grid):
            self._spill_for_let(operation)
        # Maps with the strongest wishes go first: a stated layout, then coalescing, then the rest.
        for operation in sorted(ops.Map.within(self.grid), key=self._priority):
            self._assign(operation)
        for operation in find(self.grid, ops.Tile.OP_NAME):
            self._check_registers(operation)

    def _check_registers(self, operation: Operation) -> None:
        """A tile that takes all of a thread's registers leaves none for addresses, and would live in scratch memory."""
        tile, target = ops.Tile.of(operation), self.unit.target
        if tile.thread_layout is None:
            return
        needed = tile.element.nbytes(tile.thread_layout.steps * tile.thread_layout.per_step) // 4
        if needed < (limit := target.register_limit(self.block)):
            return
        blocks = (self.block << shift for shift in range(1, (target.max_block // self.block).bit_length()))
        larger = next((block for block in blocks if needed * self.block < target.register_limit(block) * block), None)
        raise CompileError(
            f"a register tile of shape {list(tile.shape)} needs {needed} registers in each of {self.block} threads, "
            f"and {target.name} has {limit} for all that such a thread does; use a smaller tile"
            + (f", or spread it over block = {larger}" if larger else ", as no block has room for this one"),
            span_of(operation),
        )

    def _priority(self, operation: Operation) -> int:
        head = ops.Map.of(operation)
        if head.layout or not head.schedule.keys().isdisjoint(("sub", "threads")):
            return 0
        spaces = {
            self.unit.space(use.attributes["buffer"].value)
            for use in find(operation, ops.Read.OP_NAME, ops.Write.OP_NAME)
        }
        return 1 if "global" in spaces else 2 if "lds" in spaces else 3

    def _assign(self, operation: Operation) -> None:
        statement, layout = read_map(operation), ops.Map.of(operation).layout
        if layout is None and self._priority(operation) == 0:
            layout = choose_layout(self.scope, statement, self.block)
        scope, target = self.scope.within(statement.axes), statement.target
        matches = {
            access: _axis_numbers(self.unit.tile(access.buffer), access, statement.axes)
            for access in [target, *statement.reads()]
            if self.unit.space(access.buffer) == "reg"
        }
        for access in matches:
            if scope.needed(access.limits) or (access is target and statement.combine):
                matches[access] = None
        for access, numbers in matches.items():
            if numbers is not None and (held := self.unit.tile(access.buffer).thread_layout):
                layout = layout or _permuted(held, {axis: k for k, axis in numbers.items()}, len(statement.axes))
        layout = layout or choose_layout(self.scope, statement, self.block)
        spilled = set()
        for access, numbers in matches.items():
            tile = self.unit.tile(access.buffer)
            wanted = None if numbers is None else _permuted(layout, numbers, len(tile.shape))
            if wanted and wanted.per_step == layout.per_step and tile.thread_layout in (None, wanted):
                self.unit.update_buffer(tile.name, thread_layout=wanted)
            else:
                spilled.add(access.buffer)
        ops.Map.update(operation, layout=layout)
        if spilled:
            self._spill(operation, statement, sorted(spilled))

    def _copy(self, source: ops.Tile, destination: ops.Tile) -> Operation:
        axes = tuple(st.Axis(f"axis.{k}", Index.of(size)) for k, size in enumerate(source.shape))
        at = tuple(symbol(axis.name) for axis in axes)
        target, value = (st.Access(tile.name, at, (), tile.element) for tile in (destination, source))
        return build_map(st.Statement(axes, target, value))

    def _stand_in(self, name: str, filled: bool) -> ops.Tile:
        tile = self.unit.tile(name)
        stand_in = ops.Tile(self.unit.fresh(name), "lds", tile.element, tile.shape)
        stand_in.create()
        if filled:
            self._assign(self._copy(tile, stand_in))
        return stand_in

    def _spill(self, operation: Operation, statement: st.Statement, names: list[str]) -> None:
        target, scope = statement.target, self.scope.within(statement.axes)
        overwritten = (
            target.buffer in names
            and _axis_numbers(self.unit.tile(target.buffer), target, statement.axes) is not None
            and not (scope.needed(target.limits) or statement.combine)
            and all(read.buffer != target.buffer for read in statement.reads())
        )
        with before(operation):
            stand_ins = {name: self._stand_in(name, not (overwritten and name == target.buffer)) for name in names}
        if target.buffer in stand_ins:
            with after(operation):
                self._assign(self._copy(stand_ins[target.buffer], self.unit.tile(target.buffer)))
            target = replace(target, buffer=stand_ins[target.buffer].name)
        replace_map(operation, replace(statement.transform(lambda node: _renamed(node, stand_ins)), target=target))

    def _spill_for_let(self, operation: Operation) -> None:
        name, value, gathers = read_let(operation)
        reads = [ops.Read.of(read).buffer for read in ops.Read.within(operation)]
        if names := sorted({buffer for buffer in reads if self.unit.space(buffer) == "reg"}):
            with before(operation):
                stand_ins = {buffer: self._stand_in(buffer, filled=True) for buffer in names}
                renamed = [
                    st.transform(part, lambda node: _renamed(node, stand_ins))
                    for part in (value, *(g.value for g in gathers))
                ]
                build_let(name, renamed[0], [st.Gather(g.name, part) for g, part in zip(gathers, renamed[1:])])
            operation.erase()


def _renamed(node: st.Expr, stand_ins: dict[str, ops.Tile]) -> st.Expr:
    if isinstance(node, st.Access) and node.buffer in stand_ins:
        return replace(node, buffer=stand_ins[node.buffer].name)
    return node
