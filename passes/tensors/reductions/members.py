"""The statements of one launch, all over axes that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.caching import cached_property
from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import Schedule
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.limits import restrict_reads, with_explicit_limits
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes
from tilekernel.passes.tensors.moves.grids import LAUNCH_KEYS
from tilekernel.passes.tensors.reductions.orientation import Orientation, is_invariant
from tilekernel.passes.tensors.values.hoisting import ONCE


@dataclass(frozen=True)
class Member:
    """One statement, or one for each part of a reduction. It holds at the points where all of `limits` are >= 0.

    `numbers` are those of its ops in their `Block`. A *guest* has the group's rows, and `side` axes for the rest.
    """

    statements: tuple[st.Statement, ...]
    numbers: tuple[int, ...]
    unordered: bool  # see `ops.Map`
    limits: tuple[Index, ...] = ()
    side: Axes = ()

    @staticmethod
    def of(unit: Unit, statements: Sequence[st.Statement], numbers: Sequence[int]) -> "Member":
        """It drops the axis that says whether it is needed, and those of length 1 unless it is invariant."""
        own = tuple(with_explicit_limits(_without_once(unit, each)) for each in statements)
        member = Member(own, tuple(numbers), not writes_each_place_once(own[0]))
        kept = tuple(axis for axis in member.axes if axis.extent != 1 or is_invariant(own[0]))
        return member.moved(unit, {axis.name: symbol(axis.name) * (axis in kept) for axis in member.axes}, kept)

    @cached_property
    def statement(self) -> st.Statement:
        return self.statements[0]

    @cached_property
    def reduces(self) -> bool:
        return isinstance(self.statement.value, st.Reduce)

    @cached_property
    def reduced(self) -> Axes:
        return self.statement.value.axes if isinstance(self.statement.value, st.Reduce) else ()

    @cached_property
    def axes(self) -> Axes:
        return self.statement.axes + self.reduced

    @cached_property
    def targets(self) -> list[st.Access]:
        return [statement.target for statement in self.statements]

    @cached_property
    def accesses(self) -> list[st.Access]:
        return self.targets + self.statement.reads()

    def moved(self, unit: Unit, positions: Mapping[str, Index], axes: Axes) -> "Member":
        """Over some of other `axes`, given the position of each of its own. Those may run past its extents."""
        axes, positions = axes + self.side, {**positions, **{axis.name: symbol(axis.name) for axis in self.side}}
        scope = Scope(unit).within(axis for axis in axes if axis.extent != 1)

        def place(index: Index) -> Index:
            return scope.simplify(index.substitute(positions))

        def walked_by(old: Axes) -> Axes:
            return tuple(axis for axis in axes if any(axis.name in positions[each.name].symbols for each in old))

        def move(statement: st.Statement) -> st.Statement:
            moved = replace(statement.map_indices(place), axes=walked_by(statement.axes))
            if isinstance(moved.value, st.Reduce):
                return replace(moved, value=replace(moved.value, axes=walked_by(self.reduced)))
            return moved

        overhang = (axis.extent - 1 - symbol(axis.name) for axis in self.axes)
        limits = scope.needed(limit.substitute(positions) for limit in (*self.limits, *overhang))
        return replace(self, statements=tuple(map(move, self.statements)), limits=limits)

    def without_idle_limits(self, unit: Unit) -> "Member":
        """Drops those that hold at its last point in this launch, as where blocks divide an axis."""
        last = {axis.name: axis.extent - 1 for axis in self.axes}

        def needed(limits: tuple[Index, ...]) -> tuple[Index, ...]:
            return tuple(limit for limit in limits if not _holds_up_to(unit, limit, last))

        def trim(node: st.Expr) -> st.Expr:
            return replace(node, limits=needed(node.limits)) if isinstance(node, st.Access) else node

        statements = tuple(statement.transform(trim).with_writes(trim) for statement in self.statements)
        return replace(self, statements=statements, limits=needed(self.limits))


def _holds_up_to(unit: Unit, limit: Index, last: Mapping[str, Index]) -> bool:
    slopes = [limit.coefficient(name) for name in last if name in limit.symbols]
    falls = all(slope is not None and (slope.constant or 0) < 0 for slope in slopes)
    return bool(slopes) and falls and unit.at_most(0, limit.substitute(last))


def _without_once(unit: Unit, statement: st.Statement) -> st.Statement:
    limits = [axis.extent - 1 for axis in statement.axes if axis.name == ONCE and not unit.at_most(1, axis.extent)]
    return replace(restrict_reads(statement, limits), axes=tuple(axis for axis in statement.axes if axis.name != ONCE))


@dataclass(frozen=True)
class Group:
    """`members` are in the program's order. The first reduction among them, the `seed`, leads."""

    axes: Axes
    members: tuple[Member, ...]

    @cached_property
    def seed(self) -> Member:
        return next(member for member in self.members if member.reduces)

    @cached_property
    def outer(self) -> Axes:
        """The axes along which no member depends on another point. A *row* is a point of these."""
        return tuple(axis for axis in self.axes if all(axis in member.statement.axes for member in self.members))

    @cached_property
    def inner(self) -> Axes:
        return tuple(axis for axis in self.axes if axis not in self.outer)

    @cached_property
    def is_flat(self) -> bool:
        """Whether each member walks and reduces either whole rows or nothing of them."""
        counts = (len(each) for m in self.members for each in (m.reduced, set(m.axes) & set(self.inner)))
        return set(counts) <= {0, len(self.inner)}

    @cached_property
    def has_guests(self) -> bool:
        return any(member.side for member in self.members)

    @cached_property
    def statements(self) -> list[st.Statement]:
        return [statement for member in self.members for statement in member.statements]

    @cached_property
    def schedule(self) -> Schedule:
        """Of its launch."""
        return {key: each.schedule[key] for each in self.statements for key in LAUNCH_KEYS if key in each.schedule}

    def orientation(self, unit: Unit) -> Orientation:
        walking = [member.statement for member in self.members if member.axes != self.outer]
        return Orientation.of(unit, self.seed.statement, walking)
