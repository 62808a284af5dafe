"""Turns each whole-tensor statement that is left into the grid that a user would have written for it.

    reorder dst[j, i] = src[i, j]   ->   grid j in 0:N:64, i in 0:M:64 {
                                           lds t: f32[64, 64]
                                           copy t = src[i:+64, j:+64]
                                           reorder dst[j:+64, i:+64][c, r] = t[r, c]
                                         }

Neighbouring independent statements that read the same elements are tiled together, and read them once.
"""

from tilekernel.core import statements as st
from tilekernel.core.index import symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import independent
from tilekernel.passes.ir.dialect import Operation, before, children
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import pin_sizes
from tilekernel.passes.tensors.moves import boxes
from tilekernel.passes.tensors.moves.crossing import crossing_box
from tilekernel.passes.tensors.moves.direct import build_direct
from tilekernel.passes.tensors.moves.long_runs import with_long_runs
from tilekernel.passes.tensors.moves.space import NeedsConstants, Space
from tilekernel.passes.tensors.moves.staged import build_staged

_MAX_TOGETHER = 8


def run(unit: Unit) -> None:
    for operations in _sharing_a_source(unit):
        with before(operations[0]):
            _tile_with_constants(unit, operations)
        for operation in operations:
            operation.erase()


def _tile_with_constants(unit: Unit, operations: list[Operation]) -> None:
    try:
        _tile(unit, operations)
    except NeedsConstants as need:
        pin_sizes(unit, need.sizes)
        _tile_with_constants(unit, operations)


def _sharing_a_source(unit: Unit) -> list[list[Operation]]:
    groups: list[list[Operation]] = []
    previous = None
    for operation in children(unit.kernel):
        if ops.Map.matches(operation):
            joins = (
                previous is not None
                and len(groups[-1]) < _MAX_TOGETHER
                and ops.Map.of(operation).launch == ops.Map.of(previous).launch
                and _on_axes_of(read_map(groups[-1][0]), read_map(operation)) is not None
                and independent(unit, groups[-1], operation)
            )
            groups += [] if joins else [[]]
            groups[-1].append(operation)
        previous = operation if ops.Map.matches(operation) else None
    return groups


def _on_axes_of(first: st.Statement, other: st.Statement) -> st.Statement | None:
    """`other` over the axes of `first`, if a read that uses all of their axes then is the same in both."""
    if first.schedule != other.schedule or len(first.axes) != len(other.axes):
        return None
    extents = [{symbol(axis.name): axis.extent for axis in statement.axes} for statement in (first, other)]
    for mine in first.reads():
        for theirs in (read for read in other.reads() if read.buffer == mine.buffer):
            renamed = {}
            for a, b in zip(mine.at, theirs.at):
                old, new = ([name for name in each if str(name) in p.symbols] for each, p in zip(extents[::-1], (b, a)))
                if len(old) == len(new) == 1 and extents[1][old[0]] == extents[0][new[0]]:
                    renamed[str(old[0])] = new[0]
            if len(set(renamed.values())) == len(first.axes) and st.substitute(theirs, renamed) == mine:
                moved = other.substitute(renamed)
                return st.Statement(
                    first.axes, moved.target, moved.value, moved.gathers, moved.combine, moved.schedule, moved.span
                )
    return None


def _tile(unit: Unit, operations: list[Operation]) -> None:
    first, *others = map(read_map, operations)
    statements = [first, *(moved for other in others if (moved := _on_axes_of(first, other)))]
    assert len(statements) == len(operations)
    schedule, box = first.schedule, None
    for lead in range(len(statements)):
        space = with_long_runs(Space(unit, statements[lead:] + statements[:lead], ops.Map.of(operations[0]).launch))
        reads = space.data_reads()
        if box := next(filter(None, (crossing_box(space, read) for read in reads)), None):
            break
    source = box.source if box else None
    if source is None and (space.wants_engine or schedule.get("stages", 1) != 1):
        dims = space.dims(None)
        source = next((read for read in reads if dims and space.chain(read, dims)[:1] == dims[:1]), None)
    if isinstance(tile := schedule.get("tile"), tuple):
        box = boxes.stated_box(space, source, tile)
    elif source and not box:
        box = boxes.plain_box(space, source)
    if box:
        build_staged(space, box)
    else:
        build_direct(space)
