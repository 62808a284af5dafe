"""What the statements of a group need of each other: whether they may share a launch, and in which pass each runs."""

from collections.abc import Iterator
from itertools import product

from tilekernel.core import statements as st
from tilekernel.core.index import Index, equal, symbol
from tilekernel.core.launch_facts import Overlap
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.disjointness import overlap_fact
from tilekernel.passes.tensors.reductions.members import Group, Member


def keep_to_rows(unit: Unit, group: Group, earlier: Member, later: Member) -> bool:
    """Whether all that one of them writes and the other touches, they do at the same point, or a guest in its row."""
    for writer, target, user, other, overlap in _meetings(unit, earlier, later):
        gathered = any(gather.name in st.symbols_of(target) for gather in writer.statement.gathers)
        is_read = writer is earlier and other in later.statement.reads()
        if overlap is Overlap.PARTIAL or gathered or writer.unordered:
            return False
        if is_read and (writer.side or other.buffer != target.buffer):
            return False
        if other.at == target.at and set(writer.statement.axes) <= set(user.axes):
            # The value is handed on in registers, so it must have been written wherever it is read.
            if is_read and not {*target.limits, *_own_limits(writer)} <= {*other.limits, *user.limits}:
                return False
        elif not ((writer.side or user.side) and _are_in_one_row(group, target, other)):
            return False
    return True


def _are_in_one_row(group: Group, first: st.Access, second: st.Access) -> bool:
    agreed = {a for a, b in zip(first.at, second.at) if a == b}
    return all(symbol(axis.name) in agreed for axis in group.outer)


def _meetings(
    unit: Unit, earlier: Member, later: Member
) -> Iterator[tuple[Member, st.Access, Member, st.Access, Overlap]]:
    """Each write of one of them, with each access of the other to memory that may be the same."""
    for writer, user, accesses in ((earlier, later, later.accesses), (later, earlier, earlier.statement.reads())):
        for target, other in product(writer.targets, accesses):
            if (overlap := _overlap(unit, target.buffer, other.buffer)) is not Overlap.NONE:
                yield writer, target, user, other, overlap


def _own_limits(member: Member) -> list[Index]:
    """Those that keep its target from being written."""
    reduced = {axis.name for axis in member.reduced}
    return [limit for limit in member.limits if reduced.isdisjoint(limit.symbols)]


def _overlap(unit: Unit, written: str, other: str) -> Overlap:
    """A snapshot that turned out to be needless is its tensor under another name."""
    if written == other:
        return Overlap.SAME_VIEW
    if "local" in (unit.space(written), unit.space(other)):
        return Overlap.NONE
    if (original := other.partition(".")[0]) == written:
        return Overlap.SAME_VIEW
    if not unit.may_alias() or not unit.scratch_names().isdisjoint((written, other)):
        return Overlap.NONE
    fact = overlap_fact(unit, written, original)
    known = (kind for kind in Overlap if fact is not None and unit.holds(equal(fact, kind)))
    return next(known, Overlap.PARTIAL)


def passes_of(unit: Unit, group: Group) -> list[int]:
    """For each member, in which pass over a streamed row it runs, or before which if it walks no row."""
    found: list[int] = []
    for member in group.members:
        after = [0]
        for number, earlier in zip(found, group.members):
            if any(_meetings(unit, earlier, member)):
                waits = earlier.reduces or len(earlier.axes) > len(member.axes)
                after.append(number + waits)
        found.append(max(after))
    return found


def walks_of(unit: Unit, group: Group) -> int:
    """How many times a streamed row is read."""
    return len({number for number, member in zip(passes_of(unit, group), group.members) if member.axes != group.outer})
