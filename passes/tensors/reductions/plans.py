"""Chooses a group's tile: how many rows a workgroup takes, and whether it holds them in registers or streams them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilekernel.core import statements as st
from tilekernel.core.index import Index, IndexLike, equal, maximum
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir.scope import DEFAULT_BLOCK, Scope
from tilekernel.passes.ir.unit import LARGE, Unit
from tilekernel.passes.layout.folds import LANES_PER_LINE, layout_for_folding, power_of_two_above, power_of_two_below
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.tensors.axes import length
from tilekernel.passes.tensors.reductions.members import Group, Member
from tilekernel.passes.tensors.reductions.ordering import walks_of
from tilekernel.passes.tensors.reductions.orientation import Flattened, Orientation, dense_axis

_SMALLEST_BLOCK = 128
_LEAST_TERMS_PER_THREAD = 16
_POINTS_TO_FILL_A_UNIT = 8192
_GUEST_SHARE = 2  # how many times as many points a thread may take of a guest as of the terms
_MOST_STAGED_BYTES = 32 << 10


@dataclass(frozen=True)
class Dim:
    """An axis of the tile, of `size` points. `length` is that of `walked`, or `None` if tiles divide it."""

    walked: Flattened
    size: int
    length: Index | None
    skew: Index = field(default_factory=lambda: Index.of(0))  # the tile starts this far before the row


@dataclass(frozen=True)
class Plan:
    """The first of `dims` counts rows. If it `streams`, a loop takes the other, the only one, a tile at a time."""

    dims: tuple[Dim, ...]
    fastest: int
    width: int
    block: int
    streams: bool
    sides: tuple[Dim, ...] = ()  # for the axes of guests, which lie as their own accesses suit
    sharers: int | None = None  # the threads that share a row, where the order of its terms depends on that

    @property
    def layout(self) -> ThreadLayout:
        sizes = [dim.size for dim in self.dims]
        width = math.gcd(self.width, sizes[self.fastest])
        if self.sharers is None:
            return layout_for_folding(sizes, range(1, len(sizes)), self.fastest, width, self.block)
        sub, order = ([1, self.width], [0, 1]) if self.fastest else ([self.width, 1], [1, 0])
        return ThreadLayout.blocked(sizes, sub, [power_of_two_below(self.block) // self.sharers, self.sharers], order)

    def describe(self) -> str:
        rows, terms = self.dims[0].size, " x ".join(str(dim.size) for dim in self.dims[1:])
        taken = "1 result" if rows == 1 else f"{rows} results"
        held = f"streams {terms} terms of each at a time" if self.streams else f"holds {terms} terms of each"
        return f"a workgroup of {self.block} threads takes {taken} of a reduction, and {held}"


def can_plan(unit: Unit, group: Group) -> bool:
    """Whether one launch serves the group about as well as several would."""
    orientation = group.orientation(unit)
    if orientation.invariant:
        is_plain = group.is_flat and not group.has_guests
        return is_plain and all(_has_order_of(orientation, group, member) for member in group.members)
    if (group.has_guests or not group.is_flat) and _held(orientation, group) is None:
        return False
    if not unit.expects_at_most(LARGE, length(group.axes)):
        return True
    return all(_is_coalesced(orientation, group, member) for member in group.members)


def _has_order_of(seed: Orientation, group: Group, member: Member) -> bool:
    """Whether an invariant member's terms meet as they would in a launch of its own."""
    if not member.reduces or member is group.seed:
        return True
    own = Orientation.of(seed.unit, member.statement)
    is_alike = (own.is_along_terms, own.terms_per_thread) == (seed.is_along_terms, seed.terms_per_thread)
    return is_alike and len(member.reduced) == 1 and not member.limits


def _is_coalesced(orientation: Orientation, group: Group, member: Member) -> bool:
    names = {axis.name for axis in (member.axes if member.side else group.axes)}
    large = (access for access in member.accesses if names <= st.symbols_of(access))
    if member.side:
        wanted = member.side if orientation.is_along_terms else (orientation.axis,)
        return all(dense_axis(orientation.unit, access, member.axes) in (None, *wanted) for access in large)
    across = [access for access in large if _goes_across(orientation, group, access)]
    return member is group.seed or not across or (across == member.targets and is_staged(orientation, group, member))


def _goes_across(orientation: Orientation, group: Group, access: st.Access) -> bool:
    along = dense_axis(orientation.unit, access, group.axes)
    return along is not None and orientation.axis not in (None, along)


def is_staged(orientation: Orientation, group: Group, member: Member) -> bool:
    """Whether it writes a block transposed, which then goes through LDS."""
    target, terms = member.statement.target, length(group.inner).constant
    if member.reduces or terms is None or target.type.nbytes(terms) > _MOST_STAGED_BYTES or member.statement.gathers:
        return False
    along = dense_axis(orientation.unit, target, group.axes)
    return set(member.axes) == set(group.axes) and along in group.inner and _goes_across(orientation, group, target)


def plan_for(unit: Unit, group: Group) -> Plan:
    orientation = group.orientation(unit)
    if orientation.invariant:
        return _invariant(orientation, group)
    if plan := _held(orientation, group):
        return plan
    # With a larger block, so few rows are under way that a later pass over one finds it in the cache.
    block = _given_block(group) or DEFAULT_BLOCK * (2 if walks_of(unit, group) > 1 else 1)
    inner, size = orientation.flattened(group.inner, group.statements), orientation.most_held(group.outer, block)
    size = size if orientation.is_along_terms else max(size // 2, 1)  # a thread has several states besides
    terms = Dim(inner, size, inner.length, orientation.skew(inner))
    dims = _rows(orientation, group, orientation.least_rows(group.outer)), terms
    return Plan(dims, int(orientation.is_along_terms), orientation.width, block, streams=True)


def _invariant(orientation: Orientation, group: Group) -> Plan:
    """Every variant gives a term to the same thread of a row, so all give the same bits.

    A short row leaves out only the threads and steps that would have no terms.
    """
    inner, width, along_terms = Flattened(group.inner), orientation.width, orientation.is_along_terms
    across = 1 if along_terms else orientation.line // width
    block = max(_given_block(group) or DEFAULT_BLOCK * (1 if along_terms else 2), across)
    threads, piece = power_of_two_below(block), width if along_terms else 1
    sharers = threads // across
    most = sharers * piece * (orientation.terms_per_thread // width)
    held = _bounded(orientation.unit, inner, piece, most, Index.of(0))
    sharers = min(sharers, power_of_two_above(-(-held.size // piece))) if held else sharers
    rows = threads // sharers * (1 if along_terms else width)
    dims = _rows(orientation, group, rows), held or Dim(inner, most, inner.length)
    return Plan(dims, int(along_terms), width, block, held is None, sharers=sharers)


def _given_block(group: Group) -> int | None:
    block = group.schedule.get("block")
    return block if isinstance(block, int) else None


def _rows(orientation: Orientation, group: Group, size: int) -> Dim:
    walked = orientation.flattened(group.outer, group.statements)
    if walked.length.constant and not orientation.invariant:
        size = min(size, power_of_two_above(walked.length.constant))
    is_whole = not orientation.unit.is_broad and orientation.unit.holds(equal(walked.length % size, 0))
    return Dim(walked, size, None if is_whole or size == 1 else walked.length)


def _held(orientation: Orientation, group: Group) -> Plan | None:
    """The plan that holds whole rows in registers, if they fit."""
    unit, inner, least_rows = orientation.unit, orientation.ordered(group.inner), orientation.least_rows(group.outer)
    is_one = group.is_flat and (not length(inner).constant or orientation.merges(inner, group.statements))
    walks = [orientation.flattened(inner, group.statements)] if is_one else [Flattened((axis,)) for axis in inner]
    given = _given_block(group)
    room = orientation.most_held(group.outer, given)
    fastest = len(walks) if orientation.is_along_terms else 0
    if orientation.axis in inner:
        fastest = 1 + next(number for number, walk in enumerate(walks) if orientation.axis in walk.axes)
    skew = orientation.skew(walks[0]) if is_one and not group.has_guests else 0
    if (dims := _all_bounded(unit, walks, room, {fastest - 1: orientation.line}, skew)) is None:
        return None
    points = power_of_two_above(least_rows * math.prod(dim.size for dim in dims))
    each = orientation.terms_per_thread
    # With too little work to fill the device, what counts is how long one thread takes.
    if unit.expects_at_most(length(group.axes), UNITS * _POINTS_TO_FILL_A_UNIT):
        each = max(orientation.width, points // power_of_two_below(given or unit.target.max_block))
    # Half lines cost less than a workgroup that has a compute unit to itself, and so never loads while it works.
    if least_rows == orientation.line and points > each * DEFAULT_BLOCK and not given:
        least_rows, points = least_rows // 2, points // 2
    threads = max(points // each, 1)
    along = dims[fastest - 1].size if fastest else least_rows
    threads = max(threads, min(power_of_two_above(along) // orientation.width, LANES_PER_LINE))
    block = given or max(threads, _SMALLEST_BLOCK)
    rows = least_rows * max(power_of_two_below(block) // threads, 1)
    rows *= max(min(_LEAST_TERMS_PER_THREAD, each) * threads // points, 1)
    sides: list[Dim] = []
    for member in group.members:
        room = _GUEST_SHARE * orientation.terms_per_thread * block // rows
        if (own := _all_bounded(unit, [Flattened((axis,)) for axis in member.side], room)) is None:
            return None
        sides += own
    return Plan((_rows(orientation, group, rows), *dims), fastest, orientation.width, block, False, tuple(sides))


def _all_bounded(
    unit: Unit, walks: Sequence[Flattened], room: int, granules: Mapping[int, int] = {}, skew: IndexLike = 0
) -> list[Dim] | None:
    """`None` unless they have at most `room` points together."""
    dims: list[Dim] = []
    for number, walk in enumerate(walks):
        if (dim := _bounded(unit, walk, granules.get(number, 1), room, Index.of(skew))) is None:
            return None
        dims.append(dim)
        room //= dim.size
    return dims


def _bounded(unit: Unit, walk: Flattened, granule: int, most: int, skew: Index) -> Dim | None:
    """Lengths share a variant by quarters of the power of two above them, so only a thread's last step needs masks."""
    slack = slack_of(unit, skew)
    if (constant := walk.length.constant) is not None and not slack:
        return Dim(walk, constant, None) if 0 < constant <= most else None
    span = walk.length + slack
    if not (unit.expects_at_most(span, most) and unit.expects_at_most(1, walk.length) and (example := unit.hint(span))):
        return None
    step = max(power_of_two_above(example) // 4, min(power_of_two_above(example), granule))
    size = -(-example // step) * step
    least = max(size - step, power_of_two_above(example) // 2) + 1
    if unit.is_broad and unit.expects_at_most(least, span):  # in a bundle it may serve shorter rows too
        least = 1 + slack
    if size > most or not (unit.at_most(span, size) and unit.at_most(least, span)):
        return None
    is_exact = not (slack or unit.is_broad) and unit.holds(equal(walk.length, size))
    return Dim(walk, size, None if is_exact else maximum(walk.length, least - slack), skew)


def slack_of(unit: Unit, skew: Index) -> int:
    return int(Scope(unit).interval(skew)[1])
