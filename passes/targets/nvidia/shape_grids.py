"""Launches a grid of TMA-fed products as persistent workgroups, in clusters that share their loads.

    tk.grid {axes = [i < P, j < Q]}   ->   tk.grid {axes = [pair < P/2, j < Q], cluster = 2, occupancy = 1} {
                                             tk.define {name = "i", value = "2*pair + group.rank"} ...

`flatten-grids` then gives each point to a whole cluster. Loads that nothing will repeat get a cache policy. What the
schedule already says is kept.
"""

from dataclasses import replace

from mlir import ir

from tilekernel.core.index import Index, equal, product, symbol, total
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.schedule import Schedule, ScheduleValue
from tilekernel.core.statements import Axis
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import GROUP, RANK
from tilekernel.passes.targets.nvidia.ops import Copy, TensorLoad
from tilekernel.passes.targets.nvidia.producers import Producers, load_of
from tilekernel.passes.targets.nvidia.ptx import WARP
from tilekernel.passes.targets.nvidia.residency import residents, sum_registers
from tilekernel.passes.targets.nvidia.staging import SLOT_BYTES
from tilekernel.passes.targets.nvidia.tma import copied_bytes

_PAIR = 2  # larger clusters leave some SMs unused
# A cluster starts later and its workgroups hold each other up. Only large tiles, in several waves, make up for that.
_CLUSTER_SUMS = 128 * 256
_CLUSTER_WAVES = 2
_CACHED_BYTES = 24 << 20  # that every SM can find in L2, whose two halves each keep their own copy


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        head, producers = ops.Grid.of(grid), Producers(unit, grid)
        schedule = {key: value for key, value in head.schedule.items() if key != "cluster"}
        if any(map(ops.Mma.within, producers.pipelines)) and not producers.obstacle():
            _stream_operands(unit, grid, producers)
            schedule = _shape(unit, grid, Producers(unit, grid), schedule)
        if head.schedule.get("cluster", 1) not in (1, schedule.get("cluster")):
            unit.note("the workgroups form no clusters, as they have no loads to share in equal parts")
        ops.Grid.update(grid, schedule=schedule)


def _shape(unit: Unit, grid: Operation, producers: Producers, given: Schedule) -> dict[str, ScheduleValue]:
    head, block = ops.Grid.of(grid), block_size(grid)
    schedule, points = {"order": "grouped", **given}, product(axis.extent for axis in head.axes)
    if given.keys().isdisjoint(("groups", "occupancy")):
        if unit.at_most(points, UNITS):
            # All run at once, so working out a better order would only delay their first loads.
            schedule["order"] = "sequential" if schedule["order"] == "grouped" else schedule["order"]
        # Where data decides how long a point takes, the hardware deals the points out better.
        elif residents(unit, grid, block // WARP * SLOT_BYTES) == 1 and not producers.reads_data:
            schedule["occupancy"] = 1
    cluster = head.schedule.get("cluster")
    if cluster is None:
        pays = sum_registers(unit, grid) * block >= _CLUSTER_SUMS and unit.at_most(UNITS * _CLUSTER_WAVES, points)
        cluster = _PAIR if pays else 1
    assert isinstance(cluster, int)
    if cluster > 1 and _form_clusters(unit, grid, producers, cluster):
        schedule["cluster"] = cluster
    return schedule


def _stream_operands(unit: Unit, grid: Operation, producers: Producers) -> None:
    """Keeps operands that the cache could not hold from sweeping it, if all who need a line need it at once."""
    axes = ops.Grid.of(grid).axes
    nbytes = total(unit.tile(copy.tile).element.nbytes(product(copy.view.extents)) for copy in producers.copies)
    if any(pipeline.parent != grid for pipeline in producers.pipelines) or unit.at_most(nbytes, _CACHED_BYTES):
        return
    one_wave = unit.at_most(product(axis.extent for axis in axes), UNITS)

    def streamed(copy: Copy) -> Copy:
        readers = product(axis.extent for axis in axes if axis.name not in producers.position_names(copy))
        if copy.view.cache or not (one_wave or unit.at_most(readers, 1)):
            return copy
        unit.note(f"{copy.view.buffer.partition('.')[0]} is loaded with cache = stream, as it is needed only once")
        return replace(copy, view=replace(copy.view, cache="stream"))

    for load in map(load_of, producers.pipelines):
        TensorLoad.update(load, copies=tuple(map(streamed, TensorLoad.of(load).copies)))


def _form_clusters(unit: Unit, grid: Operation, producers: Producers, cluster: int) -> bool:
    head = ops.Grid.of(grid)
    shared = {
        axis: sum(
            copied_bytes(unit, copy) for copy in producers.copies if producers.can_share(copy, axis.name, cluster)
        )
        for axis in head.axes
    }
    for axis in sorted(filter(shared.get, shared), key=lambda axis: -shared[axis]):
        if unit.holds(equal(axis.extent % cluster, 0)):
            coarse = Axis(unit.fresh(axis.name), axis.extent // cluster)
            with ir.InsertionPoint.at_block_begin(grid.regions[0].blocks[0]), grid.location:
                ops.Define(RANK, symbol(GROUP) % cluster, Index.of(cluster)).create()
                ops.Define(axis.name, symbol(coarse.name) * cluster + symbol(RANK), axis.extent).create()
            ops.Grid.update(grid, axes=tuple(coarse if each == axis else each for each in head.axes))
            unit.note(f"clusters of {cluster} workgroups share {shared[axis]} bytes of each stage")
            return True
    return False
