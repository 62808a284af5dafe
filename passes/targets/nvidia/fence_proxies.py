"""Makes each barrier order TMA and `wgmma` too, which reach memory by another path than loads and stores do.

tk.barrier   ->   cp.async.bulk.wait_group.read 0;  fence.proxy.async;  tk.barrier
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import before, find, inside
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia import ptx
from tilekernel.passes.targets.nvidia.ops import StagedStore, TensorLoad, TensorStore


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        stores = find(grid, TensorStore.OP_NAME, StagedStore.OP_NAME)
        if not (stores or TensorLoad.within(grid) or ptx.occurs("wgmma", grid)):
            continue
        for barrier in ops.Barrier.within(grid):
            global_memory = ops.Barrier.of(barrier).global_memory
            with before(barrier):
                if stores:
                    ptx.wait_for_stores(landed=global_memory)
                ptx.fence_proxy(global_memory)
        if stores:  # LDS is handed on when the workgroup ends
            with inside(*next(((roles, 1) for roles in ops.Roles.within(grid)), (grid, 0))), grid.location:
                ptx.wait_for_stores()
