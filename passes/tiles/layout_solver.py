"""Gives each map and register tile of a grid a layout, such that few elements have to change threads.

A map takes the layout of a register tile that it covers, and hands its own on to the tiles that have none. A tile that
it broadcasts gets a slice. Layouts spread first from what a user or a matrix instruction has fixed.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.algebra import Digit, Layout
from tilekernel.passes.layout.conversions import with_longer_runs
from tilekernel.passes.layout.folds import Folding, layout_for_folding, meeting_lanes
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.tensors.axes import is_dense
from tilekernel.passes.tiles.thread_choice import choose_layout, is_blockwise


@dataclass
class MapLayout:
    """`views` has the map's accesses to register tiles, the target's first, each with its `view_of`."""

    statement: st.Statement
    views: dict[st.Access, Layout | None]
    layout: ThreadLayout | None

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(axis.extent.offset for axis in self.statement.axes)


def view_of(access: st.Access, axes: Sequence[st.Axis]) -> Layout | None:
    """From a map's point to the access's position, if each of the map's axes moves it along one axis at most."""
    digits = {axis.name: Digit(axis.extent.offset) for axis in axes}
    for number, position in enumerate(access.at):
        for monomial, stride in position.terms.items():
            if len(monomial) != 1 or monomial[0] not in digits or digits[monomial[0]].stride or stride < 0:
                return None
            digits[monomial[0]] = Digit(digits[monomial[0]].size, number, stride)
    return Layout(len(access.at), tuple((digit,) for digit in digits.values()))


def _has_longer_runs(layout: ThreadLayout) -> bool:
    """Whether a thread's pieces are runs of a matrix's row, and the next piece goes on where one ends."""
    if not (layout.separated and layout.sub == (1, layout.per_step) and layout.per_step > 1):
        return False
    return layout.in_blocks_of((1, layout.layout.extents[-1])).per_step > layout.per_step


class LayoutSolver:
    """`operands` are the register tiles that matrix instructions read. `tiles` has the layouts chosen so far.

    All sources of one of the `folds` have one layout, and that decides the layout of its results.
    """

    def __init__(
        self,
        scope: Scope,
        block: int,
        tiles: dict[str, ThreadLayout],
        operands: Collection[str],
        folds: Sequence[ops.Fold] = (),
    ) -> None:
        self.unit, self.scope, self.block = scope.unit, scope, block
        self.tiles, self.operands = tiles, operands
        # A map takes these a whole run of a row at a time, even if that spans the registers of several instructions.
        self._in_rows = {*operands, *(name for name, layout in tiles.items() if _has_longer_runs(layout))}
        self._folds = {name: fold for fold in folds for name in fold.sources}
        self._results = {name for fold in folds for name in fold.results}
        self._reduced = {self.unit.tile(name).shape: fold.axes for name, fold in self._folds.items()}

    def describe(self, statement: st.Statement, layout: ThreadLayout | None) -> MapLayout:
        """A register tile is written only whole and plainly, so any other target has no view."""
        target, scope = statement.target, self.scope.within(statement.axes)
        accesses = [each for each in (target, *statement.reads()) if self.unit.space(each.buffer) == "reg"]
        views = {access: view_of(access, statement.axes) for access in accesses}
        if target in views and (statement.combine or scope.needed(target.limits)):
            views[target] = None
        return MapLayout(statement, views, layout)

    def solve(self, maps: Sequence[MapLayout]) -> None:
        sums = [name for name in self.tiles if name not in self.operands]
        for each in maps:
            if each.layout or is_blockwise(each.statement):
                self._settle(each, each.layout or choose_layout(self.scope, each.statement, self.block))
        # Sums go before operands, so that a value is converted once it is narrow and before it has copies.
        self._spread(maps, sums)
        self._spread(maps, self.operands)
        for each in sorted(maps, key=self._priority):
            if each.layout is None:
                settled = self.settle(each)
                if self._folds:  # so that terms and results stay where a later statement needs them
                    self._spread(maps, settled)
        for name, fold in self._folds.items():
            if name not in self.tiles and name not in self._results:
                self._give(name, self._foldable(name, fold))

    def _priority(self, each: MapLayout) -> tuple[int, int]:
        """A matrix goes before the vectors that are sliced from it, and coalescing before other wishes."""
        spaces = {self.unit.space(access.buffer) for access in (each.statement.target, *each.statement.reads())}
        return -math.prod(each.extents), 0 if "global" in spaces else 1 if "lds" in spaces else 2

    def _spread(self, maps: Sequence[MapLayout], sources: Collection[str]) -> None:
        users, reached = defaultdict(list), set(sources)
        for number, each in enumerate(maps):
            for access in each.views:
                users[access.buffer].append((-math.prod(each.extents), number))
        pending = sorted(user for name in sources for user in users[name])
        while pending:
            each = maps[heapq.heappop(pending)[1]]
            if each.layout is None and (layout := self._taken_from(each, reached)):
                for name in self._settle(each, self._for_wide_stores(each, layout)):
                    reached.add(name)
                    for user in users[name]:
                        heapq.heappush(pending, user)

    def _for_wide_stores(self, each: MapLayout, layout: ThreadLayout) -> ThreadLayout:
        """Sums whose runs are too short for the widest store are swapped between lanes, if that is one instruction."""
        statement, tiles = each.statement, [self.unit.tile(access.buffer) for access in each.views]
        if self.unit.space(statement.target.buffer) != "global" or statement.combine:
            return layout
        if any(tile.shape != each.extents or tile.element.bits != 32 for tile in tiles):
            return layout
        for distance in self.unit.target.lane_swaps:
            wider = with_longer_runs(layout, distance)
            if wider and statement.target.type.nbytes(wider.per_step) <= MAX_ACCESS_BYTES:
                along = statement.axes[wider.sub.index(wider.per_step)]
                return wider if is_dense(self.unit, statement.target, along) else layout
        return layout

    def settle(self, each: MapLayout) -> list[str]:
        """Chooses for one map, from the tiles that have a layout or else from its accesses to memory."""
        layout = self._taken_from(each, self.tiles)
        reduced = self._reduced.get(each.extents, ())
        return self._settle(each, layout or choose_layout(self.scope, each.statement, self.block, reduced))

    def _taken_from(self, each: MapLayout, names: Collection[str]) -> ThreadLayout | None:
        for access, view in each.views.items():
            if access.buffer in names and view and (inverse := view.invert()):
                tile, held = self.unit.tile(access.buffer), self.tiles[access.buffer]
                held = held.in_blocks_of((1, tile.shape[-1])) if tile.name in self._in_rows else held.in_blocks()
                whole = all(reach >= size for reach, size in zip(view.extents, tile.shape))
                if whole and (layout := held.through(inverse)) and layout.covers(each.extents):
                    return layout.in_blocks()
        return None

    def _settle(self, each: MapLayout, layout: ThreadLayout) -> list[str]:
        """Gives the names of the tiles that get their layout from this."""
        each.layout, settled = layout, []
        for access in each.views:
            is_free = access.buffer not in self.tiles and access.buffer not in self._results
            if is_free and (wanted := self.wanted(each, access)):
                settled += self._give(access.buffer, wanted)
        return settled

    def _give(self, name: str, layout: ThreadLayout) -> list[str]:
        if (fold := self._folds.get(name)) is None:
            self.tiles[name] = layout
            return [name]
        layout = layout if layout.separated else self._foldable(name, fold)
        self.tiles |= dict.fromkeys(fold.sources, layout)
        result = Folding(layout, fold.axes, meeting_lanes(self.unit.target.wave, self.block)).result(fold.reach)
        return [*fold.sources, *(given for each in fold.results for given in self._give(each, result))]

    def _foldable(self, name: str, fold: ops.Fold) -> ThreadLayout:
        shape = self.unit.tile(name).shape
        return layout_for_folding(shape, fold.axes, len(shape) - 1, 1, self.block)

    def wanted(self, each: MapLayout, access: st.Access) -> ThreadLayout | None:
        """The layout of a tile under which a map that has its own finds each element in the thread that needs it."""
        view, shape, layout = each.views[access], self.unit.tile(access.buffer).shape, each.layout
        assert layout is not None
        wanted = view and layout.through(view)
        if not (wanted and wanted.covers(shape) and (wanted.is_in_blocks or wanted.separated)):
            return None
        if access != each.statement.target:
            return wanted
        # Each step must fill one fragment, and no register may seem to hold an element that no point gives it.
        whole = view and view.extents == shape and math.prod(shape) == math.prod(each.extents)
        if not whole or (wanted.per_step, wanted.steps) != (layout.per_step, layout.steps):
            return None
        exact = layout.layout.extents == each.extents
        return wanted if exact or wanted.table(shape)[1].sum() == layout.table(each.extents)[1].sum() else None
