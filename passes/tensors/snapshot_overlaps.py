"""Makes a statement read from a snapshot wherever its target might overlap the source.

    copy x[1:] = x[:-1]   ->   tk.host_step {step = {kind = "Snapshot", name = "x.v0", ...}}
                               copy x[1:] = x.v0[:-1]

The runtime copies only if the actual elements overlap out of step, so one variant serves both cases. But a snapshot
stands between two launches, so a statement that may share one with its neighbours has none where a guard can do.
"""

from collections import Counter
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.records import Region, Snapshot
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import is_only_write, is_read_across_parts, writes_each_place_once
from tilekernel.passes.ir.dialect import Operation, before
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.disjointness import Parts
from tilekernel.passes.tensors.values.hoisting import repeats_reductions


def run(unit: Unit) -> None:
    scratch = unit.scratch_names()
    statements = {operation: read_map(operation) for operation in unit.steps(ops.Map)}
    parts, writers = Parts(unit), Counter(statement.target.buffer for statement in statements.values())
    for operation, statement in statements.items():
        if writers[statement.target.buffer] == 1 or not _reads_elsewhere(parts, statement):
            _protect(unit, operation, operation, scratch, whole_tensors=False)
    for grid in unit.steps(ops.Grid):
        # A statement of unbounded size cannot hold what it reads in registers, as `bound-tiles` has the others do.
        for operation in ops.Map.within(grid):
            if any(axis.extent.constant is None for axis in ops.Map.of(operation).axes):
                for side in range(len(read_map(operation).writes())):
                    operation = _protect(unit, operation, grid, scratch, whole_tensors=True, side=side)


def _reads_elsewhere(parts: Parts, statement: st.Statement) -> bool:
    """Whether it reads no element that it writes."""
    target, *reads = (parts.of(access, statement.axes) for access in (statement.target, *statement.reads()))
    return all(parts.are_disjoint(target, read) for read in reads)


def _protect(
    unit: Unit, operation: Operation, step: Operation, scratch: set[str], whole_tensors: bool, side: int = 0
) -> Operation:
    """Builds the snapshots that one map needs before `step`, for one `side` of its writes, and gives the map.

    Tensors in `scratch` overlap nothing.
    """
    statement = read_map(operation)
    target, renamed = statement.writes()[side], {}
    if unit.space(target.buffer) != "global" or target.buffer in scratch:
        return operation
    once = writes_each_place_once(replace(statement, target=target))
    # A copy made before a grid starts would miss whatever the grid writes first.
    may_copy = not whole_tensors or is_only_write(unit, operation, step)
    # A reduction that gets a statement of its own has read its terms before this one writes.
    hoisted = not whole_tensors or repeats_reductions(statement)
    exposed = list(st.walk(*statement.roots(), skip=lambda node: hoisted and isinstance(node, st.Reduce)))
    summed = set(st.walk(*filter(st.is_reduction, exposed)))
    reduced = dict.fromkeys(axis for node in statement.reductions() for axis in node.axes)
    for read in dict.fromkeys(node for node in exposed if isinstance(node, st.Access)):
        if read.buffer == target.buffer:
            if whole_tensors and not (may_copy and read in summed and is_read_across_parts(statement, read)):
                continue
            if once and read.at == target.at and read not in summed:
                continue
        elif unit.space(read.buffer) != "global" or read.buffer in scratch or not unit.may_alias():
            continue
        axes = statement.axes + tuple(axis for axis in reduced if axis.name in st.symbols_of(read))
        source, destination = _region(unit, read, axes), _region(unit, target, statement.axes)
        in_step = source is not None and destination is not None and once and read not in summed
        if whole_tensors and read.at == target.at and read not in summed:
            source, destination, in_step = (
                None,
                None,
                once and unit.tensor(read.buffer).packed == unit.tensor(target.buffer).packed,
            )
        name, tensor = unit.fresh(read.buffer), unit.tensor(read.buffer)
        regions = source or tensor.region(), destination or unit.tensor(target.buffer).region()
        with before(step):
            ops.HostStep(Snapshot(name, *regions, in_step, may_copy)).create()
            if may_copy:
                replace(tensor, name=name, volatile=True).create()
                renamed[read] = name

    def rename(node: st.Expr) -> st.Expr:
        return replace(node, buffer=renamed[node]) if isinstance(node, st.Access) and node in renamed else node

    return replace_map(operation, statement.transform(rename)) if renamed else operation


def _region(unit: Unit, access: st.Access, axes: tuple[st.Axis, ...]) -> Region | None:
    """`None` unless the access is a strided view that the host can work out."""
    if unit.tensor(access.buffer).packed:
        return None
    offset = unit.tensor(access.buffer).offset(access.at)
    start = offset.substitute({axis.name: 0 for axis in axes})
    strides = tuple(slope for axis in axes if (slope := offset.coefficient(axis.name)) is not None)
    extents = tuple(axis.extent for axis in axes)
    if len(strides) < len(axes) or not all(map(unit.on_host, (start, *strides, *extents))):
        return None
    return Region(access.buffer, start, extents, strides)
