"""Writes a group's grid. What its statements hand to each other, and what several of them read, stays in registers."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.core.schedule import Schedule
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import location
from tilekernel.passes.ir.folds import TileReduction, reduction_of
from tilekernel.passes.ir.limits import restrict
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes
from tilekernel.passes.tensors.moves.grids import LAUNCH_KEYS
from tilekernel.passes.tensors.reductions.members import Group, Member
from tilekernel.passes.tensors.reductions.ordering import passes_of, walks_of
from tilekernel.passes.tensors.reductions.plans import Plan, is_staged, slack_of

_Element = tuple[str, tuple[Index, ...]]  # a buffer, and a position on the group's axes
_Load = tuple[_Element, frozenset[Index], Axes]  # with its limits, for the members over some of the tile's axes


def build_grid(unit: Unit, group: Group, plan: Plan, read_elsewhere: Collection[str]) -> None:
    """A local tensor is stored only if it is `read_elsewhere`, or by a later pass over a row that is streamed."""
    _Writer(unit, group, plan, read_elsewhere).run()


@dataclass
class _Tile:
    """Where the tile lies on the group's axes, what limits it along each of its own, and what is in registers."""

    positions: dict[str, Index] = field(default_factory=dict)
    limits: dict[st.Axis, list[Index]] = field(default_factory=dict)
    written: dict[_Element, st.Expr] = field(default_factory=dict)
    loaded: dict[_Load, st.Expr] = field(default_factory=dict)


def _streaming(member: Member) -> Member:
    """In the last pass over a row, which should leave the cache to the rows that will be read again."""
    policies: Schedule = {"load_cache": "stream", "store_cache": "stream"}
    return replace(member, statements=tuple(replace(s, schedule={**policies, **s.schedule}) for s in member.statements))


class _Writer:
    def __init__(self, unit: Unit, group: Group, plan: Plan, read_elsewhere: Collection[str]) -> None:
        self.unit, self.group, self.plan, self.layout = unit, group, plan, plan.layout
        self.orientation, self.stored = group.orientation(unit), set(read_elsewhere)
        self.dims = {st.Axis(unit.fresh("point"), Index.of(dim.size)): dim for dim in plan.dims + plan.sides}
        self.axes = tuple(self.dims)[: len(plan.dims)]
        self.irregular: set[str] = set()  # tensors that threads touch other than at their own points of the tile
        self.touched: list[tuple[str, tuple[int, ...], bool]] = []  # a tensor, by whom, and whether it is written

    def run(self) -> None:
        unit, rows, members = self.unit, self.plan.dims[0], self.group.members
        number = st.Axis(unit.fresh("tile"), ceildiv(rows.walked.length, rows.size))
        with ops.Grid((number,), {**self.group.schedule, "block": self.plan.block}).build() as grid:
            tile = self._moved(_Tile(), self.axes[0], symbol(number.name) * rows.size, rows.length)
            if self.plan.streams:
                self._stream(tile)
            else:
                for axis, dim in list(self.dims.items())[1:]:
                    tile = self._moved(tile, axis, Index.of(0), dim.length)
                lets = {target.buffer for m in members if not self._is_open_to_guests(m) for target in m.targets}
                self.stored |= lets & {read.buffer for m in members if m.side for read in m.statement.reads()}
                self._run(members, tile, {})
        ops.Grid.update(grid, independent=not self._needs_barriers())

    def _moved(self, tile: _Tile, axis: st.Axis, start: Index, length: Index | None) -> _Tile:
        walked, skew = self.dims[axis].walked, self.dims[axis].skew
        width = self.layout.sub[self.axes.index(axis)] if axis in self.axes else 1
        number = start + symbol(axis.name) - skew.substitute(tile.positions)
        limits = walked.limits(number) + [number] * (skew != 0)
        if length is not None:
            # Where the end cuts no vector, one test serves all of its elements.
            is_whole = skew == 0 and Scope(self.unit).divides(width, walked.length)
            limits.append(length - 1 - number + symbol(axis.name) % width * is_whole)
        return _Tile(tile.positions | walked.positions(number), tile.limits | {axis: limits}, dict(tile.written))

    def _stream(self, rows: _Tile) -> None:
        passes, members = passes_of(self.unit, self.group), self.group.members
        for writer, first in zip(members, passes):
            later = (read.buffer for m, n in zip(members, passes) if n > first for read in m.statement.reads())
            if len(writer.statement.axes) == len(self.group.axes):
                self.stored |= {writer.statement.target.buffer} & set(later)
        for number in range(max(passes) + 1):
            own = [member for member, each in zip(members, passes) if each == number]
            self._run([member for member in own if self._axes_of(member) != self.axes], rows, {})
            if walking := [member for member in own if self._axes_of(member) == self.axes]:
                is_last = number + 1 == walks_of(self.unit, self.group) > 1
                self._walk(list(map(_streaming, walking)) if is_last else walking, rows, backwards=number % 2 == 1)

    def _walk(self, members: Sequence[Member], rows: _Tile, backwards: bool) -> None:
        """Whole tiles need no masks. A pass starts where the one before it ended, which is still in the cache."""
        size, length, turn = self.plan.dims[1].size, self.plan.dims[1].walked.length, self.unit.fresh("turn")
        running = {member.numbers: self._reduction(member) for member in members if member.reduces}
        for reduction in running.values():
            reduction.begin()

        def whole_tiles() -> None:
            with ops.For(turn, length // size, independent=True).build():
                number = length // size - 1 - symbol(turn) if backwards else symbol(turn)
                self._run(members, self._moved(rows, self.axes[1], number * size, None), running)

        def rest() -> None:
            with ops.For(last := self.unit.fresh("turn"), ceildiv(left, size), independent=True).build():
                start = (length // size + symbol(last)) * size
                self._run(members, self._moved(rows, self.axes[1], start, length), running)

        left = length % size + slack_of(self.unit, self.plan.dims[1].skew)
        parts = [whole_tiles] * (length // size != 0) + [rest] * (left != 0)
        for part in reversed(parts) if backwards else parts:
            part()
        for member in members:
            if member.reduces:
                self._keep(member, rows, running[member.numbers].end())

    def _run(self, members: Sequence[Member], tile: _Tile, running: dict[tuple[int, ...], TileReduction]) -> None:
        loads = Counter(self._load(member, read) for member in members for read in member.statement.reads())
        for member in members:
            statement = self._placed(member, tile, {load for load, count in loads.items() if count > 1})
            if not member.reduces:
                self._assign(member, tile, statement)
                continue
            names = {axis.name for axis in member.reduced}
            limits = [limit.substitute(tile.positions) for limit in member.limits if names & limit.symbols]
            limits += [limit for axis in self._among(member.reduced) for limit in tile.limits[axis]]
            if member.numbers in running:
                running[member.numbers].add(statement, limits)
            else:
                self._keep(member, tile, self._reduction(member).at_once(statement, limits))

    def _among(self, axes: Axes) -> Axes:
        """The tile's axes that walk some of the group's."""
        return tuple(own for own, dim in self.dims.items() if set(dim.walked.axes) & set(axes))

    def _axes_of(self, member: Member) -> Axes:
        return tuple(dict.fromkeys([self.axes[0], *self._among(member.axes)]))

    def _reduction(self, member: Member) -> TileReduction:
        axes = self._axes_of(member)
        layout = self.layout if axes == self.axes else None
        return TileReduction(Scope(self.unit), member.statement, axes, self._among(member.reduced), layout)

    def _load(self, member: Member, read: st.Access) -> _Load:
        return (read.buffer, read.at), frozenset((*read.limits, *member.limits)), self._axes_of(member)

    def _in_memory(self, member: Member, tile: _Tile, access: st.Access, axes: Axes, written: bool) -> st.Access:
        """The access at the point of the tile, where that is one of the member's."""
        others = {axis.name for axis in member.reduced} if written else set()
        limits = [limit for limit in member.limits if others.isdisjoint(limit.symbols)]
        placed = st.substitute(restrict(access, limits), tile.positions)
        placed = restrict(placed, [limit for axis in axes for limit in tile.limits[axis]])
        assert isinstance(placed, st.Access)
        name = "" if self.unit.may_alias() else access.buffer.partition(".")[0]
        self.touched.append((name, member.numbers, written))
        self.irregular |= set() if axes == self.axes else {name}
        return placed

    def _needs_barriers(self) -> bool:
        writers = {(name, who) for name, who, written in self.touched if written and name in self.irregular}
        return any(name == other and who != user for name, who in writers for other, user, _ in self.touched)

    def _placed(self, member: Member, tile: _Tile, shared: Collection[_Load]) -> st.Statement:
        """The member's statement over the tile, but for its target. It loads the reads that are `shared` first."""
        statement, axes = member.statement, self._axes_of(member)
        # Otherwise it does not matter whether a read fell outside, once it has given zero.
        counts = bool(statement.gathers) or any(isinstance(node, st.Pad) for node in statement.nodes())
        gathered = {gather.name for gather in statement.gathers}
        schedule = {key: value for key, value in statement.schedule.items() if key not in LAUNCH_KEYS}

        def place(node: st.Expr) -> st.Expr:
            if not isinstance(node, st.Access):
                return st.map_own_indices(node, lambda index: index.substitute(tile.positions))
            limits, load = [limit.substitute(tile.positions) for limit in node.limits], self._load(member, node)
            if (node.buffer, node.at) in tile.written:
                return restrict(tile.written[node.buffer, node.at], limits)
            if member.side and (held := self._for_guest(tile, node)):
                return restrict(held, limits + [limit for axis in axes for limit in tile.limits[axis]])
            if load not in shared or gathered & st.symbols_of(node) or axes != self.axes:
                return self._in_memory(member, tile, node, axes, written=False)
            if load not in tile.loaded:
                value = self._in_memory(member, tile, node, axes, written=False)
                tile.loaded[load] = self._hold(st.Statement(axes, node, value, (), None, schedule, statement.span))
            return restrict(tile.loaded[load], limits if counts else ())

        return replace(statement.transform(place), axes=axes, schedule=schedule)

    def _is_open_to_guests(self, member: Member) -> bool:
        """Whether a position in what it writes is a position in the tile."""
        plain = [dim.walked.axes for dim in self.plan.dims[1:] if dim.skew == 0]
        inner = [axis for axis in member.statement.axes if axis in self.group.inner]
        return all((axis,) in plain and symbol(axis.name) in member.statement.target.at for axis in inner)

    def _for_guest(self, tile: _Tile, read: st.Access) -> st.Expr | None:
        """Another element of its row of a `let` that is in registers."""
        if read.buffer in self.stored or self.unit.space(read.buffer) != "local":
            return None
        for (name, at), held in tile.written.items():
            if name == read.buffer:
                moved = ((own.substitute(tile.positions), to) for own, to in zip(at, read.at) if own != to)
                return st.substitute(held, {str(own): to.substitute(tile.positions) for own, to in moved})
        return None

    def _hold(self, statement: st.Statement, space: str = "reg") -> st.Access:
        """Puts the statement's values in a new tile."""
        name, axes, element = self.unit.fresh(statement.target.buffer), statement.axes, statement.target.type
        held = st.Access(name, tuple(symbol(axis.name) for axis in axes), (), element)
        shape = tuple(axis.extent.offset for axis in axes)
        with location(statement.span):
            ops.Tile(name, "lds" if space == "lds" else "reg", element, shape).create()
        self._build(replace(statement, target=held).without_unused_gathers())
        return held

    def _build(self, statement: st.Statement, unordered: bool = False) -> None:
        build_map(statement, layout=self.layout if statement.axes == self.axes else None, unordered=unordered)

    def _assign(self, member: Member, tile: _Tile, statement: st.Statement) -> None:
        target = statement.target
        later = (other for other in self.group.members if other.numbers > member.numbers)
        if any(read.buffer == target.buffer for other in later for read in other.statement.reads()):
            tile.written[target.buffer, target.at] = held = self._hold(statement)
            statement = replace(statement, value=held)
        self._store(member, tile, statement)

    def _keep(self, member: Member, tile: _Tile, parts: Sequence[st.Expr]) -> None:
        axes = tuple(axis for axis in self._axes_of(member) if axis not in self._among(member.reduced))
        for each in member.statements:
            tile.written[each.target.buffer, each.target.at] = value = parts[reduction_of(each).part]
            self._store(member, tile, st.Statement(axes, each.target, value, span=each.span))

    def _store(self, member: Member, tile: _Tile, statement: st.Statement) -> None:
        target = statement.target
        if self.unit.space(target.buffer) == "local" and target.buffer not in self.stored:
            self.unit.note(f"{target.buffer.partition('.')[0]} is kept in registers")
            return
        placed = self._in_memory(member, tile, target, statement.axes, written=True)
        unordered = member.unordered
        if len(self.axes) > 2 and is_staged(self.orientation, self.group, member):
            self.irregular.add(self.touched[-1][0])
            build_map(replace(statement, target=placed, value=self._hold(statement, "lds")), unordered=unordered)
        else:
            self._build(replace(statement, target=placed).without_unused_gathers(), unordered)
