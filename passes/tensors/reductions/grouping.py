"""Finds the neighbours that can share a reduction's launch: those that depend on each other only within a row."""

from collections.abc import Iterator
from itertools import product, takewhile

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.reductions.matching import joined, seeded, with_guest
from tilekernel.passes.tensors.reductions.members import Group, Member
from tilekernel.passes.tensors.reductions.ordering import keep_to_rows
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
    member = Member.of(unit, statements, numbers)
    candidates = filter(None, (join(unit, group, member) for join in (joined, with_guest)))
    return next((larger for larger in candidates if _holds_together(unit, group, larger)), None)


def _holds_together(unit: Unit, group: Group, larger: Group) -> bool:
    first, *between, last = larger.members
    is_last = last.numbers > group.members[-1].numbers
    pairs = product([first, *between], [last]) if is_last else product([first], [*between, last])
    # A row that took in an axis of any length could leave most of the device idle.
    kept_rows = all(axis.extent.constant for axis in larger.inner if axis in group.outer)
    kept_rows &= larger.outer == group.outer or not group.has_guests
    return kept_rows and all(keep_to_rows(unit, larger, *pair) for pair in pairs) and can_plan(unit, larger)


def _suits(group: Group, statement: st.Statement) -> bool:
    schedule, seed = statement.schedule, group.seed.statement.schedule
    if statement.combine or any(isinstance(node, st.Dot) for node in statement.reductions()):
        return False
    if isinstance(statement.value, st.Reduce) and schedule.get("reduce") != seed.get("reduce"):
        return False
    wants_own_plan = "tile" in schedule or "stages" in schedule or schedule.get("via", "auto") not in ("auto", "vector")
    return not wants_own_plan and all(schedule.get(key, value) == value for key, value in group.schedule.items())
