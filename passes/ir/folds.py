"""Reductions of tiles as `tk.fold`s: the terms go to register tiles, and are folded at once or chunk by chunk."""

from collections.abc import Sequence
from dataclasses import replace

from tilekernel.core import combiners
from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import location
from tilekernel.passes.ir.limits import holds
from tilekernel.passes.ir.maps import build_fold, build_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.tiles import whole
from tilekernel.passes.layout.folds import Folding, Reach
from tilekernel.passes.layout.registers import ThreadLayout

_KEYS_OF_TERMS = ("load_cache", "scope", "math", "reduce")


def reduction_of(statement: st.Statement) -> st.Reduce:
    """Of a statement that hoisting has made of one."""
    assert isinstance(statement.value, st.Reduce)
    return statement.value


def terms_within(reduction: st.Reduce, limits: Sequence[Index]) -> tuple[st.Expr, ...]:
    """Its terms, with ones that change nothing where one of `limits` is negative."""
    if not limits:
        return reduction.terms
    inside, idle = holds(limits), combiners.idle_terms(reduction)
    return tuple(term if term == other else st.where(inside, term, other) for term, other in zip(reduction.terms, idle))


class TileReduction:
    """`statement` gives the combiner and the schedule. Its terms lie along the tile's `axes`.

    The results are expressions over those of the axes that are not `reduced`.
    """

    def __init__(
        self,
        scope: Scope,
        statement: st.Statement,
        axes: Sequence[st.Axis],
        reduced: Sequence[st.Axis],
        layout: ThreadLayout | None,
    ) -> None:
        self.unit, self.axes, self.layout, self.span = scope.unit, tuple(axes), layout, statement.span
        self.reduced = tuple(number for number, axis in enumerate(axes) if axis in reduced)
        self.own = [axis for axis in axes if axis not in reduced]
        self.schedule = {key: statement.schedule[key] for key in _KEYS_OF_TERMS if key in statement.schedule}
        reduction = reduction_of(statement)
        self.types = [part.type for part in reduction.combiner.identity]
        self.combiner = reduction.combiner
        if isinstance(position := reduction.terms[-1], st.IndexValue):
            narrow, within = combiners.with_narrow_position(self.combiner), scope.within(reduction.axes)
            if narrow and within.is_nonnegative(position.index) and within.fits_i32(position.index):
                self.combiner = narrow
        self.states: list[ops.Tile] = []

    def at_once(self, placed: st.Statement, limits: Sequence[Index]) -> list[st.Expr]:
        """`placed` has the terms at the tile's point. They count where all of `limits` are >= 0."""
        if self.schedule.get("reduce") != "invariant":
            return self._results(self._terms(placed, limits), self.reduced)
        self.begin()  # as in a loop, so that even a zero has the same sign
        self.add(placed, limits)
        return self.end()

    def begin(self) -> None:
        """Gives each thread states of its own, which meet only at the `end`."""
        assert self.layout is not None
        self.states = self._tiles("state", self._shape(Folding(self.layout, self.reduced, 1).groups("thread")))
        for tile, identity in zip(self.states, self.combiner.identity):
            build_map(st.Statement(*whole(tile), identity, span=self.span))

    def add(self, placed: st.Statement, limits: Sequence[Index]) -> None:
        self._fold(self._terms(placed, limits), self.states, self.reduced, "thread")

    def end(self) -> list[st.Expr]:
        return self._results(self.states, (len(self.own),))

    def _shape(self, groups: int) -> tuple[int, ...]:
        return *(axis.extent.offset for axis in self.own), groups

    def _tiles(self, stem: str, shape: tuple[int, ...]) -> list[ops.Tile]:
        tiles = [ops.Tile(self.unit.fresh(stem), "reg", part.type, shape) for part in self.combiner.identity]
        with location(self.span):
            for tile in tiles:
                tile.create()
        return tiles

    def _terms(self, placed: st.Statement, limits: Sequence[Index]) -> list[ops.Tile]:
        reduction, at = reduction_of(placed), tuple(symbol(axis.name) for axis in self.axes)
        terms = tuple(st.as_type(term, part.type) for term, part in zip(reduction.terms, self.combiner.identity))
        tiles = self._tiles("terms", tuple(axis.extent.offset for axis in self.axes))
        for tile, term in zip(tiles, terms_within(replace(reduction, terms=terms, combiner=self.combiner), limits)):
            target, gathers = st.Access(tile.name, at, (), tile.element), st.gathers_for(placed.gathers, term)
            statement = st.Statement(self.axes, target, term, gathers, schedule=self.schedule, span=self.span)
            build_map(statement, layout=self.layout)
        return tiles

    def _fold(self, sources: list[ops.Tile], results: list[ops.Tile], axes: tuple[int, ...], reach: Reach) -> None:
        names = (tuple(tile.name for tile in tiles) for tiles in (sources, results))
        with location(self.span):
            build_fold(ops.Fold(next(names), next(names), axes, reach), self.combiner)

    def _results(self, sources: list[ops.Tile], axes: tuple[int, ...]) -> list[st.Expr]:
        tiles, at = self._tiles("result", self._shape(1)), (*(symbol(axis.name) for axis in self.own), Index.of(0))
        self._fold(sources, tiles, axes, "workgroup")
        results = (st.Access(tile.name, at, (), tile.element) for tile in tiles)
        return [st.as_type(each, wide) for each, wide in zip(results, self.types)]
