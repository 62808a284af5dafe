"""Raw buffer descriptors, and the range-checked loads and stores through them."""

import numpy as np

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Kind, Unsupported
from tilekernel.runtime.sim.instructions.loads import read, write
from tilekernel.runtime.sim.instructions.waits import counted_access
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import BUFFER, GLOBAL, Array
from tilekernel.runtime.sim.rules import Compute, effect, pure
from tilekernel.runtime.sim.values import from_bytes, to_bytes

_RAW_RANGE_MODE = 3
_DATA_FORMAT = 0x7F << 12


@pure("llvm.amdgcn.make.buffer.rsrc")
def _make_descriptor(op: Instruction, chip: Chip) -> Compute:
    """A descriptor is held as a vector of its base, its size in bytes and its flags."""
    if op.type.space != BUFFER:
        raise Unsupported("a buffer pointer outside address space 8")
    size_mask = (1 << (45 if Has.GFX1250 in chip.features else 32)) - 1
    return lambda base, stride, size, flags: np.stack(
        np.broadcast_arrays(base, size.astype(np.uint64) & size_mask, flags.astype(np.uint64))
    )


def locate(
    batch: Batch, op: Instruction, descriptor: Array, offset: Array, scalar_offset: Array, width: int
) -> tuple[Array, Array]:
    """For each active lane, the addresses of the pieces of its access and whether each is in range.

    Each dword is checked by itself, but where all are in range or none is, an access is one piece. The scalar offset
    takes no part in the check.
    """
    base, size, flags = batch.active(descriptor).astype(np.int64)
    features = batch.chip.features
    if Has.BUFFER_RANGE_MODES in features and (wrong := flags >> 28 & 3 != _RAW_RANGE_MODE).any():
        detail = "a raw buffer needs range mode 3 in bits 28 and 29 of its flags"
        raise batch.fault(Kind.DESCRIPTOR, detail, op, batch.lanes[wrong.argmax()])
    if Has.GFX1250 not in features and (wrong := flags & _DATA_FORMAT == 0).any():
        detail = "a buffer with no data format in its flags counts as unbound"
        raise batch.fault(Kind.DESCRIPTOR, detail, op, batch.lanes[wrong.argmax()])
    start = batch.active(offset).astype(np.int64)
    piece = 4 if width % 4 == 0 and ((start < size) & (start + width > size)).any() else width
    starts = start[:, None] + np.arange(0, width, piece)
    return (base + batch.active(scalar_offset))[:, None] + starts, starts + piece <= size[:, None]


def require_unswizzled(op: Instruction, chip: Chip) -> None:
    if op.immediate(-1) & (64 if Has.GFX12 in chip.features else 8):
        raise Unsupported("the simulator has no swizzled buffers")


@effect("llvm.amdgcn.raw.ptr.buffer.load")
def _load(op: Instruction, chip: Chip) -> Compute:
    require_unswizzled(op, chip)
    width = op.type.size

    def load(batch: Batch, descriptor: Array, offset: Array, scalar_offset: Array, _: Array) -> Array:
        addresses, inside = locate(batch, op, descriptor, offset, scalar_offset, width)
        pieces = np.zeros((*inside.shape, width // inside.shape[1]), np.uint8)
        if inside.any():
            lanes = batch.lanes[inside.nonzero()[0]]
            pieces[inside] = read(batch, op, GLOBAL, addresses[inside], pieces.shape[2], 1, lanes)
        return from_bytes(batch.all_rows(pieces.reshape(-1, width)), op.type)

    return counted_access(op, chip, GLOBAL, width, load)


@effect("llvm.amdgcn.raw.ptr.buffer.store")
def _store(op: Instruction, chip: Chip) -> Compute:
    require_unswizzled(op, chip)
    type = op.operands[0].type

    def store(batch: Batch, value: Array, descriptor: Array, offset: Array, scalar_offset: Array, _: Array) -> None:
        addresses, inside = locate(batch, op, descriptor, offset, scalar_offset, type.size)
        if inside.any():
            pieces = batch.active_rows(to_bytes(value, type)).reshape(*inside.shape, -1)
            write(batch, op, GLOBAL, addresses[inside], pieces[inside], 1, batch.lanes[inside.nonzero()[0]])

    return counted_access(op, chip, GLOBAL, type.size, store)
