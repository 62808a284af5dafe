"""Groups the workgroups of a grid of products in clusters, which share their loads.

    tk.grid {axes = [i < P, j < Q]}   ->   tk.grid {axes = [pair < P/2, j < Q], cluster = 2} {
                                             tk.define {name = "i", value = "2*pair + group.rank"} ...

A cluster is a row or a rectangle of points, and must divide the grid. Its members run the same loops, so an axis that
decides how long one is gives no side. `flatten-grids` then gives each point to a whole cluster.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

from mlir import ir

from tilekernel.core.index import Index, equal, product, symbol
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.statements import Axis
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import GROUP, RANK
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.targets.target import Clustering
from tilekernel.passes.targets.tilings import THIN
from tilekernel.passes.tensors.axes import straddles_sectors
from tilekernel.passes.tiles.pipeline_loads import Load, PipelineLoads

# A cluster starts later and its workgroups hold each other up. Only large tiles, in several waves, make up for that.
_CLUSTER_SUMS = 128 * 256
_CLUSTER_WAVES = 2
_BROADEST = 2  # the guard of a larger cluster would turn away most of the sizes that a bundle's variant stands for

_Shape = Mapping[Axis, int]  # a cluster's sides, by the axis that each lies along. Ranks count the last one fastest


def run(unit: Unit) -> None:
    if (clustering := unit.target.clusters) is None:
        return
    for grid in unit.steps(ops.Grid):
        head, found = ops.Grid.of(grid), unit.implementations(PipelineLoads)[0](unit, grid)
        schedule = {key: value for key, value in head.schedule.items() if key != "cluster"}
        wanted = head.schedule.get("cluster")
        if wanted != 1 and found.feed_products():
            for size in [wanted] if isinstance(wanted, int) else _default_sizes(unit, clustering, found):
                if not found.obstacle() and (shape := _best_shape(unit, clustering, found, size)):
                    _form(unit, found, shape)
                    schedule["cluster"] = size
                    break
        if wanted not in (None, 1, schedule.get("cluster")):
            unit.note("the workgroups form no clusters, as they have no loads to share in equal parts")
        ops.Grid.update(grid, schedule=schedule)


def _default_sizes(unit: Unit, clustering: Clustering, found: PipelineLoads) -> Iterator[int]:
    points = product(axis.extent for axis in ops.Grid.of(found.grid).axes)
    is_large = found.sum_registers() * block_size(found.grid) >= _CLUSTER_SUMS
    if (is_large and unit.expects_at_most(UNITS * _CLUSTER_WAVES, points)) or _waits_for_loads(unit, found):
        for size in clustering.sizes:
            suits = size <= _BROADEST or not unit.is_broad
            if suits and (not clustering.sections or unit.at_most(size * clustering.sections, UNITS)):
                yield size


def _waits_for_loads(unit: Unit, found: PipelineLoads) -> bool:
    """Whether it is a plain product, not a thin one, whose operands' rows are slow to load."""
    sums = {ops.Mma.of(operation).acc for operation in ops.Mma.within(found.grid)}
    if len(sums) > 1 or found.is_uneven or min(unit.tile(*sums).shape) < THIN:
        return False
    return any(straddles_sectors(unit, load.tensor) for load in found.loads)


def _best_shape(unit: Unit, clustering: Clustering, found: PipelineLoads, size: int) -> _Shape | None:
    """Of those that divide the grid, the one that fetches the fewest bytes."""

    def saved(shape: _Shape) -> float:
        return sum(found.stage_bytes(load) * (1 - 1 / shape[axis]) for load, axis in _sharing(found, shape))

    shapes = _shapes(clustering, ops.Grid.of(found.grid), size)
    useful = [shape for shape in shapes if {axis for _, axis in _sharing(found, shape)} == shape.keys()]
    for shape in sorted(useful, key=lambda shape: -saved(shape)):
        if unit.holds(*(equal(axis.extent % side, 0) for axis, side in shape.items())):
            return shape
    return None


def _shapes(clustering: Clustering, grid: ops.Grid, size: int) -> Iterator[_Shape]:
    for rank in range(1, clustering.axes + 1):
        for sides in itertools.product(range(2, clustering.most_receivers + 1), repeat=rank):
            if math.prod(sides) == size:
                yield from (dict(zip(axes, sides)) for axes in itertools.combinations(grid.axes, rank))


def _sharing(found: PipelineLoads, shape: _Shape) -> Iterator[tuple[Load, Axis]]:
    """The loads that can be shared, each with the longest side along which it can."""
    for load in found.loads:
        if axes := [axis for axis, side in shape.items() if found.can_share(load, axis.name, side)]:
            yield load, max(axes, key=shape.__getitem__)


def _form(unit: Unit, found: PipelineLoads, shape: _Shape) -> None:
    grid, size, sharing = found.grid, math.prod(shape.values()), list(_sharing(found, shape))
    coarse = {axis: Axis(unit.fresh(axis.name), axis.extent // side) for axis, side in shape.items()}
    with ir.InsertionPoint.at_block_begin(grid.regions[0].blocks[0]), grid.location:
        ops.Define(RANK, symbol(GROUP) % size, Index.of(size)).create()
        for (axis, side), within in zip(shape.items(), digits(symbol(RANK), list(shape.values()))):
            ops.Define(axis.name, symbol(coarse[axis].name) * side + within, axis.extent).create()
    for load, axis in sharing:
        found.share(load, _peers(shape, axis))
    ops.Grid.update(grid, axes=tuple(coarse.get(axis, axis) for axis in ops.Grid.of(grid).axes))
    nbytes = sum(found.stage_bytes(load) for load, _ in sharing)
    unit.note(f"clusters of {' x '.join(map(str, shape.values()))} workgroups share {nbytes} bytes of each stage")


def _peers(shape: _Shape, axis: Axis) -> tuple[int, ...]:
    """For each rank, a mask of those that differ from it only along `axis`."""
    positions = itertools.product(*map(range, shape.values()))
    lines = [[each for other, each in zip(shape, position) if other != axis] for position in positions]
    return tuple(sum(1 << rank for rank, other in enumerate(lines) if other == line) for line in lines)
