"""Lets neighbouring independent moves share a launch: each takes a range of the workgroups.

tk.grid {axes = [i < P]} { A }        tk.grid {axes = [part < P + Q]} {
tk.grid {axes = [j < Q]} { B }   ->     tk.if {condition = part < P} { i = part; A } else { j = part - P; B }
                                      }
"""

from tilekernel.core.index import Index, at_least, maximum, product, symbol
from tilekernel.core.statements import Axis
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import independent
from tilekernel.passes.ir.dialect import Operation, before, children, inside, move_into
from tilekernel.passes.ir.grid_order import walk
from tilekernel.passes.ir.unit import Unit

_MAX_UNRELATED = 64  # statements of one launch that no pass has grouped: all get the registers of the neediest
_MAX_SPELLED_OUT = 16  # terms in the formula for where a statement's workgroups start


def run(unit: Unit) -> None:
    groups: list[list[Operation]] = [[]]
    for operation in children(unit.kernel):
        fusable = ops.Grid.matches(operation) and ops.Grid.of(operation).fusable
        if not (fusable and groups[-1] and _can_share(unit, groups[-1], operation)):
            groups.append([])
        if fusable:
            groups[-1].append(operation)
    for grids in groups:
        if len(grids) > 1:
            _fuse(unit, grids)


def _can_share(unit: Unit, grids: list[Operation], grid: Operation) -> bool:
    first, last = ops.Grid.of(grids[0]), ops.Grid.of(grid)
    if any(first.schedule.get(key) != last.schedule.get(key) for key in ("block", "groups", "occupancy")):
        return False
    if last.launch is not None:
        return last.launch == first.launch
    return len(grids) < _MAX_UNRELATED and independent(unit, grids, grid)


def _fuse(unit: Unit, grids: list[Operation]) -> None:
    heads = [ops.Grid.of(grid) for grid in grids]
    starts = [Index.of(0)]
    for head in heads:
        end = starts[-1] + product(axis.extent for axis in head.axes)
        starts.append(unit.abbreviate(end) if len(heads) > _MAX_SPELLED_OUT else end)
    starts = [maximum(start, 0) for start in starts]  # one atom each, so one argument
    part = Axis(unit.fresh("part"), starts[-1])

    def dispatch(parent: Operation, region: int, first: int, stop: int) -> None:
        with inside(parent, region), grids[first].location:
            if stop - first > 1:
                middle = (first + stop) // 2
                branch = ops.If(at_least(starts[middle] - 1, symbol(part.name))).create()
                dispatch(branch, 0, first, middle)
                dispatch(branch, 1, middle, stop)
                return
            head, number = heads[first], unit.fresh("point")
            ops.Define(number, symbol(part.name) - starts[first], product(a.extent for a in head.axes)).create()
            order = str(head.schedule.get("order", "sequential"))
            for axis, position in zip(head.axes, walk(unit, symbol(number), head.axes, order)):
                ops.Define(axis.name, position, axis.extent).create()
        move_into(children(grids[first]), parent, region)

    with before(grids[0]):
        schedule = {key: value for key, value in heads[0].schedule.items() if key != "order"}
        dispatch(ops.Grid((part,), schedule, independent=True).create(), 0, 0, len(grids))
    for grid in grids:
        grid.erase()
