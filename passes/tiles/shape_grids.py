"""Launches a grid of products as persistent workgroups, and streams the operands that nothing will load again.

    tk.grid {axes = [i < P, j < Q]} { ... }   ->   tk.grid {axes = [i < P, j < Q], occupancy = 1} { ... }

Where only one workgroup fits on a compute unit, the next cannot start until it has ended. A persistent one starts its
next tile's loads while its stores drain. The chip's `GridShaping` says what pays, and what the schedule says is kept.
"""

from tilekernel.core.index import at_least, product, total
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.target import GridShaping
from tilekernel.passes.tiles.pipeline_loads import PipelineLoads
from tilekernel.passes.tiles.residency import sum_registers


def run(unit: Unit) -> None:
    if shaping := unit.target.grid_shaping:
        for grid in unit.steps(ops.Grid):
            if (found := unit.implementations(PipelineLoads)[0](unit, grid)).feed_products():
                _stream_operands(unit, shaping, grid, found)
                _shape(unit, shaping, grid, found)


def _stream_operands(unit: Unit, shaping: GridShaping, grid: Operation, found: PipelineLoads) -> None:
    """Keeps operands that the cache could not hold from sweeping it, if all who need a line need it at once."""
    axes, nbytes = ops.Grid.of(grid).axes, total(load.nbytes for load in found.loads)
    if any(pipeline.parent != grid for pipeline in found.pipelines) or unit.expects_at_most(
        nbytes, shaping.cached_bytes
    ):
        return
    together = shaping.in_step and unit.expects_at_most(product(axis.extent for axis in axes), UNITS)
    for load in found.loads:
        readers = product(axis.extent for axis in axes if axis.name not in found.sources(load.names))
        if not load.has_policy and (together or unit.expects_at_most(readers, 1)):
            unit.note(f"{load.tensor.partition('.')[0]} is loaded with cache = stream, as it is needed only once")
            found.stream(load)


def _shape(unit: Unit, shaping: GridShaping, grid: Operation, found: PipelineLoads) -> None:
    head = ops.Grid.of(grid)
    grouped = shaping.in_step or (unit.target.die_units and _shares_strips(head, found))
    schedule = {"order": "grouped", **head.schedule} if grouped else {**head.schedule}
    points = product(axis.extent for axis in head.axes)
    axes, is_free = head.axes, schedule.keys().isdisjoint(("groups", "occupancy"))
    is_one_wave = is_free and shaping.in_step and unit.expects_at_most(points, UNITS)
    if shaping.in_step and schedule["order"] == "grouped":
        # A grouped walk goes down the columns, and a sequential one along the rows.
        if _shares_strips(head, found) and _rows_are_larger(unit, head, found) != is_one_wave:
            axes = (*axes[:-2], axes[-1], axes[-2])
        if is_one_wave:  # working out a better order would only delay the first loads
            schedule["order"] = "sequential"
    if is_free and _persistence_pays(unit, shaping, found) and not unit.expects_at_most(points, UNITS):
        schedule["occupancy"] = 1
        unit.note("the workgroups are persistent, as only one fits on a compute unit")
    ops.Grid.update(grid, axes=axes, schedule=schedule)


def _rows_are_larger(unit: Unit, head: ops.Grid, found: PipelineLoads) -> bool:
    """Than the operand of the columns. Neighbours should share the larger, as they also share a half of the cache."""
    rows, columns = (
        total(load.nbytes for load in found.loads if axis.name in found.sources(load.names)) for axis in head.axes[-2:]
    )
    return unit.expects(at_least(rows, columns + 1))


def _shares_strips(head: ops.Grid, found: PipelineLoads) -> bool:
    """Whether the points take equally long, and those of a row share one operand and those of a column another."""
    plane = {axis.name for axis in head.axes[-2:]}
    strips = {frozenset(plane & found.sources(load.names)) for load in found.loads}
    return len(plane) == 2 and plane.isdisjoint(found.control) and strips == {frozenset([name]) for name in plane}


def _persistence_pays(unit: Unit, shaping: GridShaping, found: PipelineLoads) -> bool:
    """Where data decides how long a point takes, the hardware deals the points out better."""
    if shaping.persistent_iterations == 0 or found.residents() > 1 or found.is_uneven:
        return False
    if shaping.persistent_iterations and _is_short_of_registers(unit, found.grid):
        return False
    counts = (ops.Pipeline.of(pipeline).count for pipeline in found.pipelines)
    return shaping.persistent_iterations is None or unit.expects_at_most(total(counts), shaping.persistent_iterations)


def _is_short_of_registers(unit: Unit, grid: Operation) -> bool:
    """Whether it scales sums that take half of them. What a loop over tiles keeps would then be spilled."""
    scaling = [operation for operation in ops.Mma.within(grid) if ops.Mma.of(operation).sum_scales]
    return 2 * sum_registers(unit, scaling) >= unit.target.register_limit(block_size(grid))
