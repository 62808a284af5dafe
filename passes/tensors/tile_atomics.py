"""Tiles each whole-tensor `atomic` whose updates can meet, so that few of them reach global memory.

A small target is *privatised*: persistent workgroups gather updates in LDS, with a copy for each lane if there is room.

    atomic bins[keys[i]] += 1   ->   grid:  lds local[256, 32] = 0
                                            for turn: atomic local[keys[...], thread.id % 32] += 1
                                            atomic bins[b] += local[b, copy]

Axes that the target does not depend on are *reduced*, in registers and then across the workgroup.

    atomic dst[j] += src[i, j]  ->   grid:  reg total = 0;  for turn: total = total + src[...]
                                            lds local = 0;  atomic local[j] += total[j, i]
                                            atomic dst[...] += local[j]

Any other scatter goes straight to global memory. A statement that writes each place once is left to `tile-moves`.

With `into`, each update needs its own old value, so only integers in a small target are gathered, a tile at a time.

    atomic n[keys[i]] += 1 into rank[i]   ->   grid:  lds local = 0;  atomic local[keys[...]] += 1 into within[i]
                                                      atomic n[b] += local[b] into before[b]
                                                      rank[...] = before[keys[...]] + within[i]
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, maximum, minimum, product, symbol
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.dialect import inside, replacing
from tilekernel.passes.ir.limits import holds, limited, restrict, stored_where_updated, with_explicit_limits
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.scope import DEFAULT_BLOCK
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.layout.radix import digits, row_major
from tilekernel.passes.targets.target import KIB
from tilekernel.passes.tensors.atomics.covers import Placement
from tilekernel.passes.tensors.atomics.tiling import Planner, Tiling
from tilekernel.passes.threads.atomic.operators import Operator

# Places in a private tile, with its number of copies. With one for each bank, no keys can cause a conflict.
_COPIES = {256: 32, 2048: 4}
_SINGLE_COPY_BYTES = 64 * KIB
_UPDATES_PER_PLACE = 64  # fewer would not pay for filling and flushing a large tile
_PRIVATE_BLOCK = 1024  # a large workgroup shares those costs among many threads
_PRIVATE_OCCUPANCY = 2
_REDUCTION_OCCUPANCY = 4


def run(unit: Unit) -> None:
    for operation in unit.steps(ops.Map):
        statement = read_map(operation)
        if statement.into or (statement.combine and not writes_each_place_once(statement)):
            with replacing(operation):
                _Tiler(unit, statement, ops.Map.of(operation).launch).build()


class _Tiler:
    def __init__(self, unit: Unit, statement: st.Statement, launch: str | None) -> None:
        self.unit, self.statement, self.schedule, self.launch = unit, statement, statement.schedule, launch
        self.planner, self.operator = Planner(unit, statement), Operator.of(statement)
        self.tensor = unit.tensor(statement.target.buffer)
        self.size = product(self.tensor.shape)

    def build(self) -> None:
        if self.statement.into:
            places = self._fetched_places()
            return self._fetch_privately(places) if places else self._scatter()
        named = st.symbols_through(self.statement.gathers, self.statement.target)
        kept = tuple(axis for axis in self.statement.axes if axis.name in named)
        reduced = [axis for axis in self.statement.axes if axis not in kept and axis.extent != 1]
        collide = not writes_each_place_once(replace(self.statement, axes=kept))
        if collide and (shape := self._private_shape()):
            self._privatise(*shape)
        elif reduced:
            self._reduce(reduced)
        else:
            self._scatter()

    def _private_shape(self) -> tuple[int, int, bool] | None:
        """The places and copies of the tile, and whether it holds the whole target."""
        unit, space, size = self.unit, self.schedule.get("space"), self.operator.element.whole_bytes
        if space == "global":
            return None
        single = {nbytes // size: 1 for nbytes in (_SINGLE_COPY_BYTES, unit.target.lds_bytes)}
        for places, copies in (_COPIES | single).items():
            if unit.at_most(self.size, places):
                always = space == "lds" or places == min(_COPIES)
                worth = always or unit.expects(at_least(self.planner.points, self.size * _UPDATES_PER_PLACE))
                return (places, max(copies * 4 // size, 1), True) if worth else None
        return (min(single), 1, False) if space == "lds" else None

    def _fetched_places(self) -> int | None:
        """The places of a private tile for `into`. The sum of two floats need not be a value that the target had."""
        space, statement = self.schedule.get("space"), self.statement
        if not self.operator.element.is_integer or space == "global" or writes_each_place_once(statement):
            return None
        sizes = _COPIES if space == "lds" else [min(_COPIES)]
        return next((places for places in sizes if self.unit.at_most(self.size, places)), None)

    def _fetch_privately(self, places: int) -> None:
        statement, target, block = self.statement, self.statement.target, self._setting("block", DEFAULT_BLOCK)
        tiling, tile = self.planner.stream(block), self.unit.fresh("tile")
        self.unit.note(f"updates of all of {target.buffer} are gathered in LDS, in 1 x {places} places")
        with self._grid([st.Axis(tile, tiling.covers[0].count)], block):
            bins, points = self._axes([places]), self._axes([tiling.covers[0].length])
            local, before = self._partial("local", "lds", bins), self._tile("before", "lds", bins)
            within, number = self._partial("within", "lds", points), (row_major(target.at, self.tensor.shape),)

            def gather(each: st.Statement, _: list[Index]) -> None:
                build_map(replace(each, into=within), layout=tiling.layout)

            def store(each: st.Statement, _: list[Index]) -> None:
                assert statement.into is not None
                old = st.as_type(self.operator.expression(each.value, within), statement.into.type)
                build_map(replace(each, value=old), layout=tiling.layout, unordered=_is_unordered(statement))

            private = self._into(replace(local, at=number, limits=target.limits), replace(statement, into=None))
            self._tiles(tiling, [symbol(tile)], private.without_unused_gathers(), gather)
            build_map(replace(self._flush(bins, self._by_number(bins[0]), local, ()), into=before))
            made = with_explicit_limits(statement)
            base, into = replace(before, at=number, limits=made.target.limits), stored_where_updated(made)
            self._tiles(tiling, [symbol(tile)], replace(made, target=into, value=base, combine=None, into=None), store)

    def _by_number(self, place: st.Axis) -> st.Access:
        """The element of the target that a place of a private tile stands for."""
        at = tuple(digits(symbol(place.name), self.tensor.shape))
        return replace(self.statement.target, at=at, limits=(self.size - 1 - symbol(place.name),))

    def _scatter(self) -> None:
        block = self._setting("block", DEFAULT_BLOCK)
        tiling, tile = self.planner.scatter(block), self.unit.fresh("tile")
        self.unit.note(f"updates of {self.tensor.name} go straight to global memory, {tiling.layout.per_step} a step")
        build = partial(build_map, layout=tiling.layout, unordered=_is_unordered(self.statement))
        with self._grid([st.Axis(tile, tiling.covers[0].count)], block):
            self._tiles(tiling, [symbol(tile)], self.statement, lambda each, _: build(each))

    def _privatise(self, places: int, copies: int, whole: bool) -> None:
        unit, target, block = self.unit, self.statement.target, self._setting("block", _PRIVATE_BLOCK)
        tiling, room = self.planner.stream(block), self.operator.element.count_in(unit.target.lds_bytes)
        occupancy = self._setting("occupancy", min(_PRIVATE_OCCUPANCY, room // (places * copies)))
        wanted = Index.of(self._setting("groups", 0)) if "groups" in self.schedule else UNITS * occupancy
        group = st.Axis(unit.fresh("group"), minimum(tiling.covers[0].count, wanted))
        part = "all" if whole else f"the first {places} elements"
        unit.note(f"updates of {part} of {target.buffer} are gathered in LDS, in {copies} x {places} places")

        def add(each: st.Statement, _: list[Index]) -> None:
            build_map(each, layout=tiling.layout)

        with self._grid([group], block):
            place, copy = self._axes([places, copies])
            local = self._partial("local", "lds", (place, copy))
            ops.Barrier().create()  # here, or each turn would have one
            number = row_major(target.at, self.tensor.shape)
            limits = target.limits + (places - 1 - number,) * (not whole)
            private = replace(local, at=(number, symbol(THREAD) % copies), limits=limits)
            with self._turns(group, tiling.covers[0].count) as tile:
                self._tiles(tiling, [tile], self._into(private, self.statement), add)
                if not whole:
                    rest = replace(target, limits=(*target.limits, number - places))
                    self._tiles(tiling, [tile], replace(self.statement, target=rest), add)
            build_map(self._flush((place, copy), self._by_number(place), local, ()))

    def _reduce(self, reduced: Sequence[st.Axis]) -> None:
        unit, block = self.unit, self._setting("block", DEFAULT_BLOCK)
        tiling = self.planner.reduction(reduced, block)
        kept_cover, reduced_cover = tiling.covers
        shares = maximum(UNITS * _REDUCTION_OCCUPANCY // kept_cover.count, 1)
        share = st.Axis(unit.fresh("share"), minimum(reduced_cover.count, shares))
        tile = st.Axis(unit.fresh("tile"), kept_cover.count)
        unit.note(f"updates of {self.tensor.name} are reduced in tiles of {kept_cover.length} x {reduced_cover.length}")
        with self._grid([share, tile], block):
            axes = self._axes([cover.length for cover in tiling.covers])
            total = self._partial("total", "reg", axes, layout=tiling.layout)

            def accumulate(each: st.Statement, limits: list[Index]) -> None:
                update = st.where(holds(limits), each.value, self.operator.identity)
                value = self.operator.expression(total, update if limits else each.value)
                gathers = st.gathers_for(each.gathers, value)
                build_map(replace(each, target=total, value=value, gathers=gathers, combine=None), layout=tiling.layout)

            with self._turns(share, reduced_cover.count) as turn:
                self._tiles(tiling, [symbol(tile.name), turn], self._into(total, self.statement), accumulate)
            if tiling.threads[1] > 1 and self.schedule.get("space") != "global":
                local = self._partial("local", "lds", axes[:1])
                build_map(st.Statement(axes, local, total, (), self.operator.name), layout=tiling.layout)
                axes, total = axes[:1], local
            flush = self._flush(axes, self.statement.target, total, self.statement.gathers)
            placement = kept_cover.place(symbol(tile.name), symbol(axes[0].name))
            build_map(replace(_on_tile(flush, axes, placement), value=flush.value))

    def _setting(self, key: str, default: int) -> int:
        value = self.schedule.get(key, default)
        assert isinstance(value, int)
        return value

    @contextmanager
    def _grid(self, axes: Sequence[st.Axis], block: int) -> Iterator[None]:
        schedule, is_piece = {**self.schedule, "block": block}, self.launch is not None
        with ops.Grid(tuple(axes), schedule, independent=True, fusable=is_piece, launch=self.launch).build():
            yield

    @contextmanager
    def _turns(self, group: st.Axis, tiles: Index) -> Iterator[Index]:
        """A loop over the tiles that fall to one of `group`."""
        turn, tile, first = self.unit.fresh("turn"), self.unit.fresh("tile"), symbol(group.name)
        with ops.For(turn, (tiles - 1 - first) // group.extent + 1, independent=True).build():
            ops.Define(tile, first + symbol(turn) * group.extent, tiles).create()
            yield symbol(tile)

    @staticmethod
    def _axes(lengths: Sequence[int]) -> tuple[st.Axis, ...]:
        return tuple(st.Axis(f"along.{number}", Index.of(length)) for number, length in enumerate(lengths))

    def _tiles(
        self,
        tiling: Tiling,
        numbers: Sequence[Index],
        statement: st.Statement,
        build: Callable[[st.Statement, list[Index]], object],
    ) -> None:
        """Calls `build` with `statement` on one tile, and the limits of that. Full tiles get code with fewer."""
        axes = self._axes([cover.length for cover in tiling.covers])
        placed = [cover.place(n, symbol(axis.name)) for cover, n, axis in zip(tiling.covers, numbers, axes)]
        at = {name: value for positions, _ in placed for name, value in positions.items()}
        limits = {limit: bounded for _, each in placed for limit, bounded in each.items()}
        corners = {limit: _least(limit, axes) for limit in limits if self.planner.is_large}
        edges = {limit: least for limit, least in corners.items() if least is not None}
        if not edges:
            build(_on_tile(statement, axes, (at, limits)), list(limits))
            return
        branch = ops.If(product(at_least(least, 0) for least in edges.values())).create()
        for region, needed in enumerate(({key: limits[key] for key in limits if key not in edges}, limits)):
            with inside(branch, region):
                build(_on_tile(statement, axes, (at, needed)), list(needed))

    def _partial(
        self, stem: str, space: Literal["lds", "reg"], axes: tuple[st.Axis, ...], **attributes: object
    ) -> st.Access:
        """Declares a tile of partial results, and fills it with the identity."""
        access = self._tile(stem, space, axes)
        build_map(st.Statement(axes, access, self.operator.identity), **attributes)
        return access

    def _tile(self, stem: str, space: Literal["lds", "reg"], axes: tuple[st.Axis, ...]) -> st.Access:
        name, element = self.unit.fresh(stem), self.operator.element
        shape = tuple(axis.extent.offset for axis in axes)
        ops.Tile(name, space, element, shape, LdsLayout() if space == "lds" else None).create()
        return st.Access(name, tuple(symbol(axis.name) for axis in axes), (), element)

    def _into(self, tile: st.Access, statement: st.Statement) -> st.Statement:
        value = st.as_type(statement.value, tile.type)
        if statement.combine == "sub":
            value = st.Apply("neg", (value,), tile.type)
        return replace(statement, target=tile, value=value, combine=self.operator.name)

    def _flush(
        self, axes: tuple[st.Axis, ...], target: st.Access, tile: st.Access, gathers: Sequence[st.Gather]
    ) -> st.Statement:
        value = st.as_type(tile, target.type)
        return st.Statement(axes, target, value, st.gathers_for(gathers, target), self.operator.name, self.schedule)


def _on_tile(statement: st.Statement, axes: tuple[st.Axis, ...], placement: Placement) -> st.Statement:
    """A gather gets only the limits of its own axes, so that one position still serves a whole row."""
    at, limits = placement
    gathers = []
    for gather in statement.gathers:
        named = st.symbols_of(gather.value)
        own = [limit for limit, bounded in limits.items() if any(axis.name in named for axis in bounded)]
        gathers.append(st.Gather(gather.name, restrict(st.substitute(gather.value, at), own)))
    return replace(limited(statement.substitute(at), axes, list(limits)), gathers=tuple(gathers))


def _is_unordered(statement: st.Statement) -> bool:
    """Whether two old values may go to one place."""
    return statement.into is not None and not writes_each_place_once(replace(statement, target=statement.into))


def _least(limit: Index, axes: Sequence[st.Axis]) -> Index | None:
    """The least value of `limit` within a tile, if it plainly falls towards the tile's last point."""
    names = {axis.name for axis in axes}
    for monomial, factor in limit.terms.items():
        if any(atom.symbols & names for atom in monomial):
            atom = monomial[0]
            rises = not atom.op or (atom.op == "div" and atom.args[0].atom in names and atom.args[1].offset > 0)
            if len(monomial) > 1 or factor > 0 or not rises:
                return None
    return limit.substitute({axis.name: axis.extent - 1 for axis in axes})
