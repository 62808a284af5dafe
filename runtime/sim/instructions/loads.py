"""Loads and stores: plain, masked, by the block, and the LDS reads that transpose."""

import numpy as np

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Unsupported
from tilekernel.runtime.sim.instructions.synchronization import Fences
from tilekernel.runtime.sim.instructions.waits import counted_access
from tilekernel.runtime.sim.ir.records import Instruction, Operand
from tilekernel.runtime.sim.ir.types import CONSTANT, GLOBAL, LDS, PRIVATE, Array
from tilekernel.runtime.sim.memory.access import Mode
from tilekernel.runtime.sim.rules import Compute, Decode, effect
from tilekernel.runtime.sim.values import from_bytes, spread, to_bytes


def space_of(pointer: Operand) -> int:
    if pointer.type.space not in (GLOBAL, CONSTANT, LDS, PRIVATE):
        raise Unsupported(f"an access in address space {pointer.type.space}; pointers must name global memory or LDS")
    return pointer.type.space


def store_mode(op: Instruction) -> Mode:
    """A scatter's stores, of which any one may win, are marked with an alias scope: LLVM keeps those."""
    return Mode.ATOMIC if '"tk.unordered"' in op.metadata.get("alias.scope", "") else Mode.WRITE


def read(
    batch: Batch, op: Instruction, space: int, addresses: Array, width: int, align: int, lanes: Array | None = None
) -> Array:
    access = batch.access(op, "read", addresses, width, align, lanes)
    rows = batch.spaces[space].load(access)
    batch.count(space, access, is_write=False)
    return rows


def write(
    batch: Batch, op: Instruction, space: int, addresses: Array, rows: Array, align: int, lanes: Array | None = None
) -> None:
    access = batch.access(op, "write", addresses, rows.shape[1], align, lanes)
    batch.spaces[space].store(access, rows, store_mode(op))
    batch.count(space, access, is_write=True)


@effect("load")
def _load(op: Instruction, chip: Chip) -> Compute:
    type, space = op.type, space_of(op.operands[0])

    def load(batch: Batch, pointer: Array) -> Array:
        return from_bytes(batch.all_rows(read(batch, op, space, batch.active(pointer), type.size, op.align)), type)

    if "atomic" not in op.words:
        return counted_access(op, chip, space, type.size, load)
    fences = Fences(op)

    def load_atomically(batch: Batch, pointer: Array) -> Array:
        access = batch.access(op, "atomic read", batch.active(pointer), type.size, op.align)
        rows = batch.spaces[space].load(access, Mode.ATOMIC_READ)
        batch.count(space, access, is_write=False)
        fences.exchange(batch, space, access, reads=True, writes=False)
        fences.acquire(batch)
        return from_bytes(batch.all_rows(rows), type)

    return counted_access(op, chip, space, type.size, load_atomically)


@effect("store")
def _store(op: Instruction, chip: Chip) -> Compute:
    type, space = op.operands[0].type, space_of(op.operands[1])

    def store(batch: Batch, value: Array, pointer: Array) -> None:
        write(batch, op, space, batch.active(pointer), batch.active_rows(to_bytes(value, type)), op.align)

    if "atomic" not in op.words:
        return counted_access(op, chip, space, type.size, store)
    fences = Fences(op)

    def store_atomically(batch: Batch, value: Array, pointer: Array) -> None:
        fences.release(batch)
        access = batch.access(op, "atomic write", batch.active(pointer), type.size, op.align)
        batch.spaces[space].store(access, batch.active_rows(to_bytes(value, type)), Mode.ATOMIC)
        batch.count(space, access, is_write=True)
        fences.exchange(batch, space, access, reads=False, writes=True)

    return counted_access(op, chip, space, type.size, store_atomically)


def _enabled(batch: Batch, op: Instruction, pointer: Array, mask: Array, size: int) -> tuple[Array, Array, Array, int]:
    """The lane, position, address and alignment of each element that a masked access touches."""
    lanes, positions = (mask & batch.mask).T.nonzero()
    pointer = spread(pointer, batch.size)
    if pointer.ndim == 2:
        return lanes, positions, pointer[positions, lanes], op.align
    if len(lanes):
        batch.access(op, "masked access", pointer[lanes], size, op.align, lanes)  # checks the whole vector's alignment
    return lanes, positions, pointer[lanes].astype(np.int64) + positions * size, 1


@effect("llvm.masked.load", "llvm.masked.gather")
def _masked_load(op: Instruction, chip: Chip) -> Compute:
    element, space = op.type.scalar, space_of(op.operands[0])

    def load(batch: Batch, pointer: Array, mask: Array, otherwise: Array) -> Array:
        lanes, positions, addresses, align = _enabled(batch, op, pointer, mask, element.size)
        result = spread(otherwise, batch.size).copy()
        if len(lanes):
            result[positions, lanes] = from_bytes(
                read(batch, op, space, addresses, element.size, align, lanes), element
            )
        return result

    return load


@effect("llvm.masked.store", "llvm.masked.scatter")
def _masked_store(op: Instruction, chip: Chip) -> Compute:
    element, space = op.operands[0].type.scalar, space_of(op.operands[1])

    def store(batch: Batch, value: Array, pointer: Array, mask: Array) -> None:
        lanes, positions, addresses, align = _enabled(batch, op, pointer, mask, element.size)
        if len(lanes):
            rows = to_bytes(spread(value, batch.size)[positions, lanes], element)
            write(batch, op, space, addresses, rows, align, lanes)

    return store


@effect("llvm.memset", "llvm.memset.inline", "llvm.memcpy", "llvm.memcpy.inline", "llvm.memmove")
def _by_the_block(op: Instruction, chip: Chip) -> Compute:
    space, source_space = space_of(op.operands[0]), None if "memset" in op.opcode else space_of(op.operands[1])

    def move(batch: Batch, target: Array, source: Array, lengths: Array, _: Array) -> None:
        target, source, lengths = (spread(value, batch.size) for value in (target, source, lengths))
        for length in np.unique(lengths[batch.mask & (lengths > 0)]).tolist():
            lanes = (batch.mask & (lengths == length)).nonzero()[0]
            if source_space is None:
                rows = source[lanes, None].repeat(length, axis=1)
            else:
                rows = read(batch, op, source_space, source[lanes], length, 1, lanes)
            write(batch, op, space, target[lanes], rows, 1, lanes)

    return move


def _transposing(element_bytes: int, suppliers: Array) -> Decode:
    """Every lane reads n elements. Lane j of 16 then gets element `j % n` of each of the lanes `suppliers[j]`."""
    count = suppliers.shape[1]
    order = (suppliers * count + np.arange(16)[:, None] % count).ravel()

    def decode(op: Instruction, chip: Chip) -> Compute:
        width = count * element_bytes

        def load(batch: Batch, pointer: Array) -> Array:
            batch.require_whole_waves(op)
            rows = batch.all_rows(read(batch, op, LDS, batch.active(pointer), width, 8))
            moved = rows.view(f"u{element_bytes}").reshape(-1, 16 * count).take(order, axis=1)
            return from_bytes(moved.view(np.uint8).reshape(-1, width), op.type)

        return counted_access(op, chip, LDS, width, load)

    return decode


_LANE, _ELEMENT = np.arange(16)[:, None], np.arange(8)
effect("llvm.amdgcn.ds.read.tr16.b64", needs=Has.CDNA4)(_transposing(2, 4 * _ELEMENT[:4] + _LANE // 4))
effect("llvm.amdgcn.ds.read.tr8.b64", needs=Has.CDNA4)(_transposing(1, 2 * _ELEMENT + _LANE // 8))
effect("llvm.amdgcn.ds.load.tr16.b128", needs=Has.GFX1250)(_transposing(2, _ELEMENT + _LANE // 8 * 8))
effect("llvm.amdgcn.ds.load.tr8.b64", needs=Has.GFX1250)(
    _transposing(1, _ELEMENT // 4 * 8 + _ELEMENT % 4 + _LANE // 8 * 4)
)
