"""Finds the neighbours that can share a reduction's launch: those that depend on each other only within a row."""

from collections.abc import Iterator
from itertools import product, takewhile

from tilekernel.core import launch_facts
from tilekernel.core import statements as st
from tilekernel.core.index import Index, equal
from tilekernel.core.launch_facts import Overlap
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.reductions.matching import joined, seeded
from tilekernel.passes.tensors.reductions.members import Group, Member
from tilekernel.passes.tensors.reductions.plans import can_plan
from tilekernel.passes.tensors.values.blocks import Block

_MOST_MEMBERS = 32  # each is compared with every other


def groups_of(block: Block) -> Iterator[Group]:
    """Each reduction is in one."""
    reductions, taken = block.reductions(st.Reduce), -1
    parts = {number: numbers for numbers in reductions for number in numbers}
    for numbers in reductions:
        if numbers[0] > taken:
            seed = Member.of(block.unit, [block.statements[number] for number in numbers], numbers)
            group: Group | None = seeded(block.unit, seed)
            while group:
                largest, ends = group, (group.members[-1].numbers[-1] + 1, group.members[0].numbers[0] - 1)
                free = (parts.get(number, [number]) for number in ends if taken < number < len(block.operations))
                group = next(filter(None, (_with(block, largest, each) for each in free)), None)
            taken = largest.members[-1].numbers[-1]
            yield largest


def _with(block: Block, group: Group, numbers: list[int]) -> Group | None:
    unit, operations = block.unit, [block.operations[number] for number in numbers]
    statements = [read_map(operation) for operation in takewhile(ops.Map.matches, operations)]
    if not statements or len(group.members) == _MOST_MEMBERS or not _suits(group, statements[0]):
        return None
    larger = joined(unit, group, Member.of(unit, statements, numbers))
    if larger is None:
        return None
    *others, last = larger.members
    pairs = [(each, last) for each in others] if numbers[0] in last.numbers else product(others[:1], larger.members[1:])
    if not all(_keep_to_rows(unit, *pair) for pair in pairs):
        return None
    # A row that took in an axis of any length could leave most of the device idle.
    kept_rows = all(axis.extent.constant for axis in larger.inner if axis in group.outer)
    return larger if kept_rows and can_plan(unit, larger) else None


def _suits(group: Group, statement: st.Statement) -> bool:
    schedule, seed = statement.schedule, group.seed.statement.schedule
    if statement.combine or any(isinstance(node, st.Dot) for node in statement.reductions()):
        return False
    if isinstance(statement.value, st.Reduce) and schedule.get("reduce") != seed.get("reduce"):
        return False
    wants_own_plan = "tile" in schedule or "stages" in schedule or schedule.get("via", "auto") not in ("auto", "vector")
    return not wants_own_plan and all(schedule.get(key, value) == value for key, value in group.schedule.items())


def _keep_to_rows(unit: Unit, earlier: Member, later: Member) -> bool:
    """Whether all that one of them writes and the other touches, they do at the same point."""
    pairs = [(earlier, target, later, other) for target in earlier.targets for other in later.accesses]
    pairs += [(later, target, earlier, other) for target in later.targets for other in earlier.statement.reads()]
    for writer, target, user, other in pairs:
        if (overlap := _overlap(unit, target.buffer, other.buffer)) is Overlap.NONE:
            continue
        gathered = any(gather.name in st.symbols_of(target) for gather in writer.statement.gathers)
        if overlap is Overlap.PARTIAL or other.at != target.at or gathered:
            return False
        if writer.unordered or not set(writer.statement.axes) <= set(user.axes):
            return False
        # A value that is read later is handed on in registers, so it must have been written wherever it is read.
        is_written = {*target.limits, *_own_limits(writer)} <= {*other.limits, *user.limits}
        is_handed_on = writer is earlier and other in later.statement.reads()
        if is_handed_on and not (other.buffer == target.buffer and is_written):
            return False
    return True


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
    fact = launch_facts.overlap(written, original)
    known = (kind for kind in Overlap if str(fact) in (unit.example or ()) and unit.holds(equal(fact, kind)))
    return next(known, Overlap.PARTIAL)
