"""Puts a statement on the axes of a group, such that its accesses meet the group's point for point.

scale[m, g] = max(abs(x[m, 128*g + j]))
q[m, n] = x[m, n] / scale[m, n // 128]      ->   q[m, 128*g + j] = x[m, 128*g + j] / scale[m, g]
"""

from collections.abc import Iterator
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import LARGE, Unit
from tilekernel.passes.tensors.axes import Axes, length
from tilekernel.passes.tensors.reductions.members import Group, Member

_Block = tuple[st.Axis, st.Axis]  # a block's number, and a position within it


def seeded(unit: Unit, member: Member) -> Group:
    axes, positions = _renamed(unit, member.axes)
    return Group(axes, (member.moved(unit, positions, axes),))


def _renamed(unit: Unit, axes: Axes) -> tuple[Axes, dict[str, Index]]:
    fresh = tuple(st.Axis(unit.fresh(axis.name), axis.extent) for axis in axes)
    return fresh, {old.name: symbol(new.name) for old, new in zip(axes, fresh)}


def joined(unit: Unit, group: Group, member: Member) -> Group | None:
    """`None` if it has an axis that is none of the group's, or if they share no tensor and a launch costs little."""
    for own, theirs in _meeting(group, member):
        block, whole = _as_block(own, member.axes), _as_axis(theirs, group.axes)
        if block and whole and _spans(unit, block, whole):
            return joined(unit, _refined(unit, group, whole, block), member)
    matcher = _Matcher(unit, group.axes, member.axes)
    for own, theirs in _meeting(group, member):
        matcher.meet(own, theirs)
    if not matcher.completes():
        return None
    if not any(_shared(group, member)) and not (member.reduces and unit.expects_at_most(length(group.axes), LARGE)):
        return None
    return _with(group, member.moved(unit, matcher.positions, group.axes))


def with_guest(unit: Unit, group: Group, member: Member) -> Group | None:
    """Matches only the group's rows. `None` unless the statement has those, further axes, and no reduction."""
    matcher = _Matcher(unit, group.outer, member.axes)
    for own, theirs in _meeting(group, member):
        matcher.meet(own, theirs)
    if matcher.free or not matcher.open or not group.outer or member.reduces:
        return None
    side, positions = _renamed(unit, matcher.open)
    return _with(group, replace(member.moved(unit, matcher.positions | positions, group.axes + side), side=side))


def _with(group: Group, member: Member) -> Group:
    return replace(group, members=tuple(sorted((*group.members, member), key=lambda each: each.numbers)))


def _shared(group: Group, member: Member) -> Iterator[tuple[st.Access, st.Access]]:
    """Accesses to one tensor, first those with a write, which must meet."""
    written = {target.buffer for each in (member, *group.members) for target in each.targets}
    for own in sorted(member.accesses, key=lambda access: access.buffer not in written):
        yield from ((own, other) for each in group.members for other in each.accesses if other.buffer == own.buffer)


def _meeting(group: Group, member: Member) -> Iterator[tuple[Index, Index]]:
    return (pair for own, theirs in _shared(group, member) for pair in zip(own.at, theirs.at))


def _as_axis(position: Index, axes: Axes) -> st.Axis | None:
    return next((axis for axis in axes if position == symbol(axis.name)), None)


def _position(block: _Block) -> Index:
    return symbol(block[0].name) * block[1].extent + symbol(block[1].name)


def _blocks(axes: Axes) -> Iterator[_Block]:
    return ((number, within) for number in axes for within in axes if within != number and within.extent.constant)


def _as_block(position: Index, axes: Axes) -> _Block | None:
    return next((block for block in _blocks(axes) if position == _position(block)), None)


def _spans(unit: Unit, block: _Block, axis: st.Axis) -> bool:
    reach = block[0].extent * block[1].extent
    return Scope(unit).is_nonnegative(reach - axis.extent) or unit.at_most(axis.extent, reach)


def _refined(unit: Unit, group: Group, whole: st.Axis, block: _Block) -> Group:
    """With one of its axes cut into blocks."""
    (number, within), _ = _renamed(unit, block)
    axes = tuple(new for axis in group.axes for new in ((number, within) if axis == whole else (axis,)))
    positions = {axis.name: symbol(axis.name) for axis in group.axes} | {whole.name: _position((number, within))}
    return Group(axes, tuple(member.moved(unit, positions, axes) for member in group.members))


class _Matcher:
    """Each of the group's axes serves at most one of the statement's."""

    def __init__(self, unit: Unit, free: Axes, open_axes: Axes) -> None:
        self.unit, self.free, self.open = unit, free, open_axes
        self.positions: dict[str, Index] = {}

    def meet(self, own: Index, theirs: Index) -> None:
        axis, block = _as_axis(own, self.open), _as_block(own, self.open)
        their_axis, their_block = _as_axis(theirs, self.free), _as_block(theirs, self.free)
        if axis and their_axis:
            self._take_axis(axis, their_axis)
        elif axis and their_block:
            self._take_block(axis, their_block)
        elif block and their_block:
            for pair in zip(block, their_block):
                self._take_axis(*pair)
        elif their_axis:
            for axis in self.open:
                for block in _blocks(self.free):
                    if block[0] == their_axis and own == symbol(axis.name) // block[1].extent:
                        return self._take_block(axis, block)

    def completes(self) -> bool:
        """Gives the axes that are left any that are as long."""
        for axis in self.open:
            if same := next((other for other in self.free if other.extent == axis.extent), None):
                self._take_axis(axis, same)
        return not self.open

    def _take_axis(self, axis: st.Axis, theirs: st.Axis) -> None:
        if axis.extent == theirs.extent:
            self._take(axis, symbol(theirs.name))

    def _take_block(self, axis: st.Axis, block: _Block) -> None:
        if _spans(self.unit, block, axis):
            self._take(axis, _position(block))

    def _take(self, axis: st.Axis, position: Index) -> None:
        self.positions[axis.name] = position
        self.open = tuple(each for each in self.open if each != axis)
        self.free = tuple(each for each in self.free if each.name not in position.symbols)
