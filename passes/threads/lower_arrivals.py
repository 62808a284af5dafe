"""Lowers each `tk.arrive` to one thread's atomic, which releases and acquires for the whole workgroup.

tk.barrier                                                                 finish stores;  tk.barrier
tk.arrive {counters = "n", at = "tile", expected = "4", flag = "f"}   ->   if thread.id == 0:
                                                                             f[0] = left = 3 - atomic n[tile]++
                                                                             if left == 0: n[tile] = 0
"""

from mlir.dialects import llvm

from tilekernel.core.index import symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, replacing
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip


def run(unit: Unit) -> None:
    chip = Chip.of(unit)
    for operation in ops.Arrive.within(unit.kernel):
        op = ops.Arrive.of(operation)
        with before(_barrier_before(operation)):
            chip.finish_stores()
        with replacing(operation), emit.where([-symbol(THREAD)]):
            counter = emit.address("global", op.counters, op.at)
            earlier = chip.count_arrival(counter)
            left = emit.binary("sub", emit.index(op.expected - 1), earlier)
            llvm.StoreOp(left, emit.address("lds", op.flag, 0), alignment=4)
            with emit.when(emit.compare("eq", left, 0)):
                llvm.StoreOp(emit.i32(0), counter, alignment=4)


def _barrier_before(arrival: Operation) -> Operation:
    siblings = [view.operation for view in arrival.block.operations]
    return next(filter(ops.Barrier.matches, reversed(siblings[: siblings.index(arrival)])))
