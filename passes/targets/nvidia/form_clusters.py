"""Groups the workgroups of a grid of TMA-fed products in clusters, which share their loads.

    tk.grid {axes = [i < P, j < Q]}   ->   tk.grid {axes = [pair < P/2, j < Q], cluster = 2} {
                                             tk.define {name = "i", value = "2*pair + group.rank"} ...

`flatten-grids` then gives each point to a whole cluster.
"""

from mlir import ir

from tilekernel.core.index import Index, equal, product, symbol
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.statements import Axis
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import GROUP, RANK
from tilekernel.passes.targets.nvidia.producers import Producers
from tilekernel.passes.targets.nvidia.residency import wgmma_registers
from tilekernel.passes.targets.nvidia.tma import copied_bytes

_PAIR = 2  # larger clusters leave some SMs unused
# A cluster starts later and its workgroups hold each other up. Only large tiles, in several waves, make up for that.
_CLUSTER_SUMS = 128 * 256
_CLUSTER_WAVES = 2


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        head, producers = ops.Grid.of(grid), Producers(unit, grid)
        schedule = {key: value for key, value in head.schedule.items() if key != "cluster"}
        if producers.feed_products():
            cluster = head.schedule.get("cluster") or _default_size(unit, grid)
            assert isinstance(cluster, int)
            if cluster > 1 and _form_clusters(unit, grid, producers, cluster):
                schedule["cluster"] = cluster
        if head.schedule.get("cluster", 1) not in (1, schedule.get("cluster")):
            unit.note("the workgroups form no clusters, as they have no loads to share in equal parts")
        ops.Grid.update(grid, schedule=schedule)


def _default_size(unit: Unit, grid: Operation) -> int:
    points = product(axis.extent for axis in ops.Grid.of(grid).axes)
    is_large = wgmma_registers(unit, grid) * block_size(grid) >= _CLUSTER_SUMS
    return _PAIR if is_large and unit.expects_at_most(UNITS * _CLUSTER_WAVES, points) else 1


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
