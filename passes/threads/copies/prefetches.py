"""A map that loads a register tile for a later iteration: the copy engine of a chip that has no other."""

from tilekernel.core import statements as st
from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, later_siblings, uses_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.threads.code.map_code import MapCode, Step
from tilekernel.passes.threads.code.memory_access import MemoryAccess
from tilekernel.passes.threads.copies.transfers import cuts_runs


class _Prefetch(MapCode):
    def memory(self, access: st.Access, side: str) -> MemoryAccess:
        return super().memory(access, side).without_branches(access, self.statement)


def lower_prefetch(scope: Scope, written: set[str], operation: Operation) -> None:
    """Builds only the loads here. Converting or repacking would wait for them, so that goes where the tile is used."""
    code = _Prefetch(scope, written, read_map(operation), ops.Map.of(operation))
    statement, layout = code.statement, code.points.layout
    steps = [Step(code, Index.of(number)) for number in range(layout.steps)]
    for step in steps:
        step.gather()
    for step in steps:
        step.issue(statement.value)
    runs = list(zip(statement.axes, layout.sub))
    for access in statement.reads():
        if any(cuts_runs(scope, limit, axis.name, width) for limit in access.limits for axis, width in runs):
            for step in steps:  # mending a cut run takes a branch, which must not follow the products
                step.evaluate(access)
    with before(_first_user(operation, statement.target.buffer)), operation.location:
        for step in steps:
            step.write(step.evaluate(statement.value))


def _first_user(operation: Operation, tile: str) -> Operation:
    """The next op of the block that uses the tile, or else the block's end."""
    *later, end = later_siblings(operation)
    return next((each for each in later if each.name.startswith("tk.") and _uses(each, tile)), end)


def _uses(operation: Operation, tile: str) -> bool:
    """Of an op that has been lowered already, only the addresses show it."""
    if ops.Address.matches(operation):
        return ops.Address.of(operation).buffer == tile
    return tile in dict(uses_within(operation))
