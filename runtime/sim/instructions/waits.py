"""The waits for a wave's own memory instructions, and which instructions each of their counters counts."""

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Unsupported
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import LDS, PRIVATE, Array
from tilekernel.runtime.sim.memory.wait_counters import LARGEST_COUNT, Queue
from tilekernel.runtime.sim.rules import Compute, effect

_WIDEST_INSTRUCTION = 16

_QUEUES = {
    "llvm.amdgcn.s.wait.dscnt": (Queue.LDS,),
    "llvm.amdgcn.s.wait.storecnt": (Queue.GLOBAL,),
    "llvm.amdgcn.s.wait.asynccnt": (Queue.ASYNC_LOADS, Queue.ASYNC_STORES),
    "llvm.amdgcn.s.wait.tensorcnt": (Queue.TENSOR_LOADS, Queue.TENSOR_STORES),
}


def counted(queue: Queue, compute: Compute, instructions: int = 1) -> Compute:
    """The effect `compute`, carried out by this many instructions of `queue`."""

    def count_and_compute(batch: Batch, *operands: Array) -> object:
        batch.issue(queue, instructions)
        return compute(batch, *operands)

    return count_and_compute


def counted_access(op: Instruction, chip: Chip, space: int, width: int, compute: Compute) -> Compute:
    """The same for a load, store or atomic of `width` bytes, which counts as the fewest instructions that it can be."""
    if space == PRIVATE:  # it may end up in registers
        return compute
    if space != LDS and Has.GFX9 in chip.features:
        if op.opcode == "load" and op.is_uniform and "atomic" not in op.words:  # it may be a scalar load
            return compute
    elif space != LDS and (op.is_used or "load" in op.opcode):  # nothing here depends on the counter of loads
        return compute
    return counted(Queue.LDS if space == LDS else Queue.GLOBAL, compute, -(-width // _WIDEST_INSTRUCTION))


def _waiting(counts: dict[Queue, int]) -> Compute:
    def wait(batch: Batch, _: Array) -> None:
        for queue, allowed in counts.items():
            batch.in_flight.wait(queue, batch.issuers, allowed)

    return wait


@effect("llvm.amdgcn.s.waitcnt", needs=Has.WAITCNT)
def _wait_for_all(op: Instruction, chip: Chip) -> Compute:
    """A field with all its bits set waits for nothing. On gfx11 `vmcnt` counts only loads."""
    bits = op.immediate(0)
    if Has.GFX9 in chip.features:
        fields = {Queue.GLOBAL: (bits & 15 | bits >> 10 & 0x30, 63), Queue.LDS: (bits >> 8 & 15, 15)}
    else:
        fields = {Queue.LDS: (bits >> 4 & 63, 63)}
    return _waiting({queue: allowed for queue, (allowed, largest) in fields.items() if allowed < largest})


@effect("llvm.amdgcn.s.wait.dscnt", "llvm.amdgcn.s.wait.storecnt", needs=Has.GFX12)
@effect("llvm.amdgcn.s.wait.asynccnt", "llvm.amdgcn.s.wait.tensorcnt", needs=Has.GFX1250)
def _wait_for_one(op: Instruction, chip: Chip) -> Compute:
    if op.immediate(0) > LARGEST_COUNT:
        raise Unsupported(f"{op.opcode.rpartition('.')[2]} counts to {LARGEST_COUNT}")
    return _waiting(dict.fromkeys(_QUEUES[op.opcode], op.immediate(0)))
