"""Orders a hand-written grid of products by what its points load, and by how long they take.

    tk.grid {axes = [h < H, i < P]} {              tk.grid {axes = [h < H, n < P], uneven, order = "sequential"} {
      tk.pipeline {count = "i + 1"} ...      ->      tk.define {name = "i", value = "P - 1 - n"} ...

Under a causal mask the last rows take longest. If they start first, the short ones fill the gaps at the end.
"""

from mlir import ir

from tilekernel.core.index import Index, at_least, equal, product, symbol, total
from tilekernel.core.statements import Axis
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.grid_order import DIES
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tiles.pipeline_loads import PipelineLoads


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        head = ops.Grid.of(grid)
        if head.independent or "order" in head.schedule or not ops.Mma.within(grid):
            continue
        found = unit.implementations(PipelineLoads)[0](unit, grid)
        for axis in head.axes:
            first, last = (_iterations(found, axis, position) for position in (Index.of(0), axis.extent - 1))
            if _is_far_more(unit, last, first):
                _reverse(unit, grid, axis)
            elif _is_far_more(unit, first, last):
                ops.Grid.update(grid, uneven=True)
        loaded = found.sources(name for load in found.loads for name in load.names)
        if found.loads and head.axes[-1].name not in loaded:  # neighbours then share all that they load
            ops.Grid.update(grid, schedule={**head.schedule, "order": _order_for_sharing(unit, grid)})


def _order_for_sharing(unit: Unit, grid: Operation) -> str:
    """Where each die has its own cache, neighbours go to one die, unless that would leave some dies more to do."""
    head = ops.Grid.of(grid)
    rows = product(axis.extent for axis in head.axes[:-1])
    if unit.target.die_units and (not head.uneven or unit.expects(equal(rows % DIES, 0))):
        return "interleaved"
    return "sequential"


def _iterations(found: PipelineLoads, axis: Axis, position: Index) -> Index:
    """Of all the pipelines, at a position along one axis and at the start of the others."""
    count = total(ops.Pipeline.of(pipeline).count for pipeline in found.pipelines)
    for define in map(ops.Define.of, reversed(ops.Define.within(found.grid))):
        count = count.substitute({define.name: define.value})
    return count.substitute({each.name: 0 for each in ops.Grid.of(found.grid).axes} | {axis.name: position})


def _is_far_more(unit: Unit, more: Index, fewer: Index) -> bool:
    return (
        more != fewer and unit.on_host(more) and unit.on_host(fewer) and unit.expects(at_least(4 * more, 5 * fewer + 1))
    )


def _reverse(unit: Unit, grid: Operation, axis: Axis) -> None:
    backward = Axis(unit.fresh(axis.name), axis.extent)
    with ir.InsertionPoint.at_block_begin(grid.regions[0].blocks[0]), grid.location:
        ops.Define(axis.name, axis.extent - 1 - symbol(backward.name), axis.extent).create()
    axes = tuple(backward if each == axis else each for each in ops.Grid.of(grid).axes)
    ops.Grid.update(grid, axes=axes, uneven=True)
    unit.note(f"{axis.name} is walked backwards, so that the workgroups that take longest start first")
