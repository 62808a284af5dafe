"""Sends a statement's values through scratch memory where that costs far less than snapshots of its sources would.

    reorder c[to[n], e] = c[from[n], e]   ->   reorder values[n, e] = c[from[n], e]
                                               reorder c[to[n], e] = values[n, e]

A snapshot copies the whole span of a tensor, however little of it the statement touches. A statement in a grid
cannot be cut in two launches, so there the part of its source that the grid can read is copied first.
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.boxes import Box, reach_of
from tilekernel.core.index import Index, at_least, equal, product, symbol, total
from tilekernel.core.launch_facts import Overlap
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import is_only_write, writes_each_place_once
from tilekernel.passes.ir.dialect import Operation, before, replacing
from tilekernel.passes.ir.maps import build_map, read_map, replace_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.disjointness import Parts, overlap_fact

_LEAST_SAVING = 4  # the snapshots must be more than this many times as large as the values


def run(unit: Unit) -> None:
    for operation in unit.steps(ops.Map):
        statement = read_map(operation)
        # Atomics that add up the parts of a product need its own target.
        if statement.schedule.get("reduce") != "atomic" and _pays(unit, statement):
            with replacing(operation):
                _build_buffered(unit, statement)
    for grid in unit.steps(ops.Grid):
        for operation in ops.Map.within(grid):
            is_unbounded = any(axis.extent.constant is None for axis in ops.Map.of(operation).axes)
            if is_unbounded and unit.example is not None and is_only_write(unit, operation, grid):
                _read_from_parts(unit, operation, grid)


def _pays(unit: Unit, statement: st.Statement) -> bool:
    sources = replace(statement, gathers=st.gathers_for(statement.gathers, statement.value)).reads()
    copied = total(_may_clash(unit, statement, read) * _span_bytes(unit.tensor(read.buffer)) for read in sources)
    if copied == 0:
        return False
    if unit.example is None:  # positions from data tend to pick a few places of many
        return bool(statement.gathers)
    needed = statement.target.type.nbytes(product(axis.extent for axis in statement.axes))
    # Either way is right, but the wrong one may copy many times what the statement needs.
    return unit.decides(at_least(copied, _LEAST_SAVING * needed + 1))


def _span_bytes(tensor: ops.Tensor) -> Index:
    low, high = tensor.span()
    return tensor.element.nbytes(high - low + 1)


def _may_clash(unit: Unit, statement: st.Statement, read: st.Access) -> Index:
    """1 where one point may write what another reads, else 0."""
    target = statement.target
    in_step = read.at == target.at and writes_each_place_once(statement)
    if read.buffer == target.buffer:
        return Index.of(0) if in_step else _may_meet(unit, statement, read)
    if not unit.may_alias() or (overlap := overlap_fact(unit, target.buffer, read.buffer)) is None:
        return Index.of(0)
    as_one_tensor = 0 if in_step else _may_meet(unit, statement, read)
    return equal(overlap, Overlap.PARTIAL) + equal(overlap, Overlap.SAME_VIEW) * as_one_tensor


def _may_meet(unit: Unit, statement: st.Statement, read: st.Access) -> Index:
    """0 where, on some axis of their tensor, `read` and the target have no position in common. Else 1."""
    parts, axes = Parts(unit), _all_axes(statement)
    return equal(total(parts.reasons(parts.of(read, axes), parts.of(statement.target, axes))), 0)


def _all_axes(statement: st.Statement) -> tuple[st.Axis, ...]:
    return statement.axes + tuple(axis for reduction in statement.reductions() for axis in reduction.axes)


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


def _read_from_parts(unit: Unit, operation: Operation, grid: Operation) -> None:
    """Has the map read copies, made before its grid, of the small parts of those arguments that overlap its target."""
    statement = read_map(operation)
    axes, moved = ops.Grid.of(grid).axes + _all_axes(statement), {}
    for read in dict.fromkeys(statement.reads()):
        if read.buffer == statement.target.buffer or (clash := _may_clash(unit, statement, read)) == 0:
            continue
        tensor = unit.tensor(read.buffer)
        box = Box.around(read.buffer, tensor.shape, [[reach_of(at, axes, unit.on_host)] for at in read.at])
        needed = tensor.element.nbytes(product(box.lengths))
        pays = at_least(clash * _span_bytes(tensor), _LEAST_SAVING * needed + 1)
        if unit.holds(pays, at_least(needed, 1), *box.valid_if):
            with before(grid):
                moved[read] = box.moved(read, _build_part(unit, box, statement))
    if moved:
        replace_map(operation, statement.transform(lambda n: moved.get(n, n) if isinstance(n, st.Access) else n))


def _build_part(unit: Unit, box: Box, reader: st.Statement) -> str:
    element = unit.tensor(box.tensor).element
    name = unit.add_scratch(box.tensor, element, box.lengths)
    axes = tuple(st.Axis(unit.fresh("part"), length) for length in box.lengths)
    at = tuple(symbol(axis.name) for axis in axes)
    source = st.Access(box.tensor, tuple(start + step for start, step in zip(box.starts, at)), (), element)
    build_map(st.Statement(axes, st.Access(name, at, (), element), source, span=reader.span))
    return name
