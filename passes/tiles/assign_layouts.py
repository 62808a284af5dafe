"""Decides which thread handles which points of each map, and so where the elements of register tiles live.

    p[m, n] = s[m, n] - top[m]   ->   tk.convert_layout {source = "top", result = "top.v1"}
                                      p[m, n] = s[m, n] - top.v1[m]

Most tiles end up where their maps need them. Any other is converted: by renaming registers or by shuffles, if its
elements stay within their waves, and else by a round trip through LDS.
"""

import math
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.errors import CompileError
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, after, before, span_of
from tilekernel.passes.ir.maps import build_let, build_map, read_let, read_map, replace_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import whole, whole_axes
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.conversions import is_convertible, registers_read
from tilekernel.passes.layout.folds import meeting_lanes
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.tiles.layout_solver import LayoutSolver, MapLayout


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        _Assigner(unit, grid).run()


class _Assigner:
    def __init__(self, unit: Unit, grid: Operation) -> None:
        self.unit, self.grid = unit, grid
        self.scope, self.block = Scope.of_grid(unit, grid), block_size(grid)
        tiles, mmas = map(ops.Tile.of, ops.Tile.within(grid)), list(map(ops.Mma.of, ops.Mma.within(grid)))
        self.layouts = {tile.name: tile.thread_layout for tile in tiles if tile.thread_layout}
        self.sums = {mma.acc for mma in mmas}
        operands = {each.tile: None for mma in mmas for each in (mma.lhs, mma.rhs) if each.tile in self.layouts}
        folds = list(map(ops.Fold.of, ops.Fold.within(grid)))
        self.solver = LayoutSolver(self.scope, self.block, self.layouts, operands, folds)

    def run(self) -> None:
        operations = ops.Map.within(self.grid)
        maps = [self.solver.describe(read_map(operation), ops.Map.of(operation).layout) for operation in operations]
        self.solver.solve(maps)
        for operation, each in zip(operations, maps):
            self._apply(operation, each)
        for operation in ops.Let.within(self.grid):
            self._spill_for_let(operation)
        for operation in ops.Tile.within(self.grid):
            if layout := self.layouts.get(ops.Tile.of(operation).name):
                ops.Tile.update(operation, thread_layout=layout)
                self._check_registers(operation)

    def _check_registers(self, operation: Operation) -> None:
        """A tile that takes all of a thread's registers leaves none for addresses, and would live in scratch memory."""
        tile, target = ops.Tile.of(operation), self.unit.target
        # A layout that a tile has only taken over is no fault of the program's.
        elements = tile.layout.registers if tile.name in self.sums else -(-math.prod(tile.shape) // self.block)
        if (needed := tile.element.nbytes(elements) // 4) < (limit := target.register_limit(self.block)):
            return
        blocks = (self.block << shift for shift in range(1, (target.max_block // self.block).bit_length()))
        larger = next((block for block in blocks if needed * self.block < target.register_limit(block) * block), None)
        raise CompileError(
            f"a register tile of shape {list(tile.shape)} needs {needed} registers in each of {self.block} threads, "
            f"and {target.name} has {limit} for all that such a thread does; use a smaller tile"
            + (f", or spread it over block = {larger}" if larger else ", as no block has room for this one"),
            span_of(operation),
        )

    def _apply(self, operation: Operation, each: MapLayout) -> None:
        ops.Map.update(operation, layout=each.layout)
        misplaced = {access: self.solver.wanted(each, access) for access in each.views if not self._fits(each, access)}
        if not misplaced:
            return
        statement, target = each.statement, each.statement.target
        spilled = {access.buffer for access, wanted in misplaced.items() if not self._converts(each, access, wanted)}
        with before(operation):
            in_lds = {name: self._stand_in(name, self._is_needed(statement, name)) for name in sorted(spilled)}
            stand_ins = {access: in_lds[access.buffer] for access in each.views if access.buffer in spilled}
            for access, wanted in misplaced.items():
                if wanted and access not in stand_ins:
                    stand_ins[access] = self._converted(access.buffer, wanted, filled=access in statement.reads())
        if target in stand_ins:
            with after(operation):
                self._move(stand_ins[target], self.unit.tile(target.buffer))
            statement = replace(statement, target=replace(target, buffer=stand_ins[target].name))
        replace_map(operation, statement.transform(lambda node: _renamed(node, stand_ins)))

    def _fits(self, each: MapLayout, access: st.Access) -> bool:
        """Whether the map can use the tile as it lies."""
        held, statement = self.layouts.get(access.buffer), each.statement
        if held is None or access == statement.target:
            return held is not None and held == self.solver.wanted(each, access)
        shape, leaders = self.unit.tile(access.buffer).shape, self.unit.space(statement.target.buffer) != "reg"
        return registers_read(held, shape, access.at, statement.axes, each.layout, leaders) is not None

    def _converts(self, each: MapLayout, access: st.Access, wanted: ThreadLayout | None) -> bool:
        """Whether the tile gets from its layout to the map's, and back if it is written, without LDS."""
        tile, held, statement = self.unit.tile(access.buffer), self.layouts.get(access.buffer), each.statement
        if held is None or wanted is None:
            return False
        routes = [(held, wanted)] * (access in statement.reads()) + [(wanted, held)] * (access == statement.target)
        lanes = meeting_lanes(self.unit.target.wave, self.block)
        return all(is_convertible(*route, tile.shape, tile.element.bits, lanes) for route in routes)

    def _is_needed(self, statement: st.Statement, name: str) -> bool:
        """Whether what a tile holds before the statement matters to it or outlives it."""
        target, scope = statement.target, self.scope.within(statement.axes)
        if name != target.buffer or statement.combine or any(read.buffer == name for read in statement.reads()):
            return True
        return bool(scope.needed(target.limits)) or not whole_axes(target, self.unit.tile(name).shape, statement.axes)

    def _converted(self, name: str, layout: ThreadLayout, filled: bool) -> ops.Tile:
        tile = self.unit.tile(name)
        converted = replace(tile, name=self.unit.fresh(name), thread_layout=layout)
        converted.create()
        if filled:
            self._move(tile, converted)
        return converted

    def _stand_in(self, name: str, filled: bool) -> ops.Tile:
        tile = self.unit.tile(name)
        stand_in = ops.Tile(self.unit.fresh(name), "lds", tile.element, tile.shape)
        stand_in.create()
        if filled:
            self._move(tile, stand_in)
        return stand_in

    def _move(self, source: ops.Tile, destination: ops.Tile) -> None:
        if source.space == destination.space:
            ops.ConvertLayout(source.name, destination.name).create()
            return
        statement = st.Statement(*whole(destination), whole(source)[1])
        each = self.solver.describe(statement, None)
        self.solver.settle(each)
        self._apply(build_map(statement), each)

    def _spill_for_let(self, operation: Operation) -> None:
        name, value, gathers = read_let(operation)
        parts = (value, *(gather.value for gather in gathers))
        reads = [node for part in parts for node in st.walk(part) if isinstance(node, st.Access)]
        if names := sorted({read.buffer for read in reads if self.unit.space(read.buffer) == "reg"}):
            with before(operation):
                in_lds = {buffer: self._stand_in(buffer, filled=True) for buffer in names}
                stand_ins = {read: in_lds[read.buffer] for read in reads if read.buffer in in_lds}
                renamed = [st.transform(part, lambda node: _renamed(node, stand_ins)) for part in parts]
                build_let(name, renamed[0], [st.Gather(g.name, part) for g, part in zip(gathers, renamed[1:])])
            operation.erase()


def _renamed(node: st.Expr, stand_ins: dict[st.Access, ops.Tile]) -> st.Expr:
    return replace(node, buffer=stand_ins[node].name) if isinstance(node, st.Access) and node in stand_ins else node
