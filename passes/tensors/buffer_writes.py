"""Sends a statement's values through scratch memory where that costs far less than snapshots of its sources would.

    reorder c[to[n], e] = c[from[n], e]   ->   reorder values[n, e] = c[from[n], e]
                                               reorder c[to[n], e] = values[n, e]

A snapshot copies the whole span of a tensor, however little of it the statement touches.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilekernel.core import launch_facts
from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, equal, maximum, minimum, product, symbol, total
from tilekernel.core.launch_facts import Overlap
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.unit import Unit

_LEAST_SAVING = 4  # the snapshots must be more than this many times as large as the values


def run(unit: Unit) -> None:
    for operation in unit.steps(ops.Map):
        statement = read_map(operation)
        # Atomics that add up the parts of a product need its own target.
        if statement.schedule.get("reduce") != "atomic" and _pays(unit, statement):
            with replacing(operation):
                _build_buffered(unit, statement)


def _pays(unit: Unit, statement: st.Statement) -> bool:
    sources = replace(statement, gathers=st.gathers_for(statement.gathers, statement.value)).reads()
    copied = total(_may_clash(unit, statement, read) * _span_bytes(unit.tensor(read.buffer)) for read in sources)
    if copied == 0:
        return False
    if unit.example is None:  # positions from data tend to pick a few places of many
        return bool(statement.gathers)
    needed = statement.target.type.nbytes(product(axis.extent for axis in statement.axes))
    return unit.holds(at_least(copied, _LEAST_SAVING * needed + 1))


def _span_bytes(tensor: ops.Tensor) -> Index:
    low, high = tensor.span()
    return tensor.element.nbytes(high - low + 1)


def _may_clash(unit: Unit, statement: st.Statement, read: st.Access) -> Index:
    """1 where one point may write what another reads, else 0."""
    target = statement.target
    in_step = read.at == target.at and writes_each_place_once(statement)
    if read.buffer == target.buffer:
        return Index.of(0) if in_step else _may_meet(unit, statement, read)
    overlap = launch_facts.overlap(target.buffer, read.buffer)
    if not unit.may_alias() or str(overlap) not in (unit.example or ()):
        return Index.of(0)
    as_one_tensor = 0 if in_step else _may_meet(unit, statement, read)
    return equal(overlap, Overlap.PARTIAL) + equal(overlap, Overlap.SAME_VIEW) * as_one_tensor


def _may_meet(unit: Unit, statement: st.Statement, read: st.Access) -> Index:
    """0 where, on some axis of their tensor, all of `read` lies to one side of all of the target. Else 1."""
    axes = statement.axes + tuple(axis for reduction in statement.reductions() for axis in reduction.axes)
    apart = []
    for positions in zip(read.at, statement.target.at):
        first, second = (_range_of(unit, position, axes) for position in positions)
        if first and second:
            apart += [at_least(first[0], second[1] + 1), at_least(second[0], first[1] + 1)]
    return equal(total(apart), 0)


def _range_of(unit: Unit, position: Index, axes: Sequence[st.Axis]) -> tuple[Index, Index] | None:
    """The least and the greatest value, if the host can work them out."""
    start, reaches = position.substitute({axis.name: 0 for axis in axes}), []
    for axis in dict.fromkeys(axes):
        if (slope := position.coefficient(axis.name)) is None:
            return None
        reaches.append(slope * (axis.extent - 1))
    if not all(map(unit.on_host, (start, *reaches))):
        return None
    return start + total(minimum(r, 0) for r in reaches), start + total(maximum(r, 0) for r in reaches)


def _build_buffered(unit: Unit, statement: st.Statement) -> None:
    target, axes, schedule = statement.target, statement.axes, statement.schedule
    name = unit.add_scratch("values", target.type, [axis.extent for axis in axes] or [1])
    at = tuple(symbol(axis.name) for axis in axes) or (Index.of(0),)
    values = st.Access(name, at, target.limits, target.type)
    fill = replace(statement, target=values, combine=None, schedule={} if statement.combine else schedule)
    kept = {key: value for key, value in schedule.items() if statement.combine or key == "store_cache"}
    for part in (fill, replace(statement, value=values, schedule=kept)):
        build_map(part.without_unused_gathers())
    unit.note(f"the values for {target.buffer} go through scratch memory, as the statement may overwrite what it reads")
