"""What the planner's two kinds of grid have in common."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, minimum, symbol
from tilekernel.core.schedule import Schedule
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.limits import limited
from tilekernel.passes.tensors.moves.space import Space

LAUNCH_KEYS = ("block", "groups", "occupancy", "order")
_TILES_FOR_EACH_STAGE = 4


@contextmanager
def tile_grid(space: Space, counts: Sequence[Index], schedule: Schedule) -> Iterator[list[Index]]:
    """Builds a grid over tiles and gives their numbers, slowest first. With `stages`, a workgroup takes several."""
    unit = space.unit
    axes = [st.Axis(unit.fresh("tile"), count) for count in counts or [Index.of(1)]]
    numbers, stages = [symbol(axis.name) for axis in axes], schedule.get("stages", 1)
    assert isinstance(stages, int)
    last, share = axes[-1], stages * _TILES_FOR_EACH_STAGE
    if stages > 1:
        axes[-1] = st.Axis(last.name, ceildiv(last.extent, share))
    own = {key: value for key, value in schedule.items() if key in LAUNCH_KEYS}
    with ExitStack() as stack:
        stack.enter_context(ops.Grid(tuple(axes), own, independent=True, fusable=True, launch=space.launch).build())
        if stages > 1:
            turn, first = unit.fresh("turn"), numbers[-1] * share
            stack.enter_context(ops.For(turn, minimum(last.extent - first, share), {"stages": stages}, True).build())
            numbers[-1] = first + symbol(turn)
        yield numbers[: len(counts)]


def on_tile(
    statement: st.Statement, axes: Sequence[st.Axis], positions: Mapping[str, Index], limits: Iterable[Index]
) -> st.Statement:
    """`statement` over a tile's `axes`. An axis that `positions` leaves out has length 1."""
    values = {axis.name: Index.of(0) for axis in statement.axes} | dict(positions)
    schedule = {key: value for key, value in statement.schedule.items() if key not in (*LAUNCH_KEYS, "tile", "stages")}
    return replace(limited(statement.substitute(values), tuple(axes), list(limits)), schedule=schedule)


def reading_from(statement: st.Statement, stand_ins: Mapping[st.Access, st.Access]) -> st.Statement:
    """Replaces whole accesses of the statement's value."""
    value = st.transform(statement.value, lambda n: stand_ins.get(n, n) if isinstance(n, st.Access) else n)
    return replace(statement, value=value).without_unused_gathers()
