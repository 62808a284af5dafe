"""Copies between global memory and LDS in which each lane moves a few bytes."""

import numpy as np

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Kind, Unsupported
from tilekernel.runtime.sim.instructions.buffers import locate, require_unswizzled
from tilekernel.runtime.sim.instructions.waits import counted
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import BUFFER, GLOBAL, LDS, Array
from tilekernel.runtime.sim.memory.in_flight import Copy
from tilekernel.runtime.sim.memory.wait_counters import Queue
from tilekernel.runtime.sim.rules import Compute, effect
from tilekernel.runtime.sim.values import spread

_BITS = (8, 32, 64, 128)


def begin_copy(batch: Batch, queue: Queue, copy: Copy) -> None:
    batch.in_flight.begin(queue, copy)
    batch.count(LDS, copy.lds, is_write=copy.is_load)
    if batch.counters is not None and (access := copy.in_global(copy.lds.stamps)):
        batch.count(GLOBAL, access, is_write=not copy.is_load)


@effect(*(f"llvm.amdgcn.global.load.async.to.lds.b{bits}" for bits in _BITS), needs=Has.GFX1250)
@effect(*(f"llvm.amdgcn.global.store.async.from.lds.b{bits}" for bits in _BITS), needs=Has.GFX1250)
@effect(*(f"llvm.amdgcn.cluster.load.async.to.lds.b{bits}" for bits in _BITS), needs=Has.GFX1250)
def _async_copy(op: Instruction, chip: Chip) -> Compute:
    width, is_load, offset = int(op.opcode.rpartition(".b")[2]) // 8, ".load." in op.opcode, op.immediate(2)
    action, queue = ("async load", Queue.ASYNC_LOADS) if is_load else ("async store", Queue.ASYNC_STORES)
    if offset >> 31:
        raise Unsupported("an async copy's offset cannot be negative")

    def copy(batch: Batch, pointer: Array, lds: Array, _: Array, policy: Array, receivers: Array | None = None) -> None:
        if receivers is not None and batch.roster.cluster > 1:  # outside a cluster it is an ordinary load
            _request_multicasts(batch, op, pointer + offset, lds + offset, receivers)
        access = batch.access(op, action, batch.active(lds + offset), width, width)
        begin_copy(batch, queue, Copy(action, is_load, access, batch.active(pointer + offset).astype(np.int64)))

    return counted(queue, copy)


def _request_multicasts(batch: Batch, op: Instruction, addresses: Array, lds: Array, receivers: Array) -> None:
    batch.require_uniform(op, receivers, "the multicast mask", Kind.DESCRIPTOR)
    sources = np.where(batch.mask, addresses, 0).reshape(-1, batch.chip.wave)
    for lane in batch.leaders[batch.waves].tolist():
        if mask := int(spread(receivers, batch.size)[lane]) & 0xFFFF:
            source, first = sources[lane // batch.chip.wave].tobytes(), int(spread(lds, batch.size)[lane])
            batch.multicasts.request(op, int(batch.wave_of[lane]), mask, source, first)


def _direct_width(op: Instruction, chip: Chip) -> int:
    width = op.immediate(2)
    if width not in chip.direct_load_sizes:
        raise Unsupported(f"the chip cannot load {width} bytes for each lane straight to LDS")
    if width not in (4, 16):
        raise Unsupported(f"sources disagree on where a load of {width} bytes for each lane lands in LDS")
    return width


def _slots(batch: Batch, op: Instruction, base: Array, width: int) -> Array:
    """A wave's lanes fill neighbouring slots, from one address."""
    batch.require_uniform(op, base, "the LDS address")
    slots: Array = batch.active(base) + batch.lanes % batch.chip.wave * width
    return slots


@effect("llvm.amdgcn.global.load.lds", "llvm.amdgcn.load.to.lds", needs=Has.GFX9)
def _direct_load(op: Instruction, chip: Chip) -> Compute:
    width, offset = _direct_width(op, chip), int(np.uint32(op.immediate(3)).view(np.int32))
    if op.operands[0].type.space >= BUFFER - 1:
        raise Unsupported("a load to LDS through a fat buffer pointer")

    def load(batch: Batch, pointer: Array, lds: Array, *_: Array) -> None:
        access = batch.access(op, "async load", _slots(batch, op, lds, width) + offset, width, 4)
        begin_copy(
            batch, Queue.GLOBAL, Copy("async load", True, access, batch.active(pointer).astype(np.int64) + offset)
        )

    return counted(Queue.GLOBAL, load)


@effect("llvm.amdgcn.raw.ptr.buffer.load.lds", needs=Has.GFX9)
def _direct_buffer_load(op: Instruction, chip: Chip) -> Compute:
    require_unswizzled(op, chip)
    width, offset = _direct_width(op, chip), op.immediate(5)

    def load(batch: Batch, descriptor: Array, lds: Array, _: Array, start: Array, scalar: Array, *rest: Array) -> None:
        addresses, inside = locate(batch, op, descriptor, start + offset, scalar, width)
        pieces = inside.shape[1]
        slots = _slots(batch, op, lds, width)[:, None] + np.arange(offset, offset + width, width // pieces)
        access = batch.access(op, "buffer load", slots.ravel(), width // pieces, 4, batch.lanes.repeat(pieces))
        begin_copy(batch, Queue.GLOBAL, Copy("buffer load", True, access, addresses.ravel(), inside.ravel()))

    return counted(Queue.GLOBAL, load)
