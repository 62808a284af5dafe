"""Lowers each `tk.tensor_load` and `tk.tensor_store` to the instructions of one thread.

    tk.tensor_load {copies = [...]}   ->   mbarrier.arrive.expect_tx ...;  cp.async.bulk.tensor.2d ...

Outside a ring, thread 0 waits for its own load, and the barrier that follows passes the tile on to the others.
"""

from tilekernel.core.index import Index, symbol, total
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import before, replacing
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.targets.nvidia import ptx
from tilekernel.passes.targets.nvidia.ops import ReleaseStage, TensorLoad, TensorStore
from tilekernel.passes.targets.nvidia.tma import arriving_bytes, issue_copy
from tilekernel.passes.threads.code import emit

_FIRST_THREAD = (-symbol(THREAD),)


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for release in ReleaseStage.within(grid):
            if TensorStore.within(release.parent):  # it may still be reading the stage
                with before(release):
                    ptx.wait_for_stores()
        for operation in TensorLoad.within(grid):
            load = TensorLoad.of(operation)
            with replacing(operation):
                if load.stage is None:
                    _load_and_wait(unit, load)
                else:
                    _issue(unit, load, load.stage)
        for operation in TensorStore.within(grid):
            with replacing(operation), emit.where(_FIRST_THREAD):
                issue_copy(unit, TensorStore.of(operation).copy, None)
                ptx.commit_stores()


def _issue(unit: Unit, load: TensorLoad, slot: Index) -> None:
    barrier = ptx.lds_address(load.barriers, slot)
    ptx.expect_bytes(barrier, emit.index(total(arriving_bytes(unit, copy) for copy in load.copies)))
    for copy in load.copies:
        issue_copy(unit, copy, barrier)


def _load_and_wait(unit: Unit, load: TensorLoad) -> None:
    with emit.where(_FIRST_THREAD):
        barrier = ptx.lds_address(load.barriers, 0)
        ptx.init_barriers(barrier, [1])
        _issue(unit, load, Index.of(0))
        ptx.wait_for_phase(barrier, emit.i32(0))
        ptx.run("mbarrier.inval.shared::cta.b64 [$0];", barrier)
