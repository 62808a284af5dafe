"""Accesses to an LDS tile that has become a ring, with a leading axis of stages."""

from dataclasses import replace

from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, find, read


def in_ring(ring: ops.Tile, stage: Index, at: tuple[Index, ...]) -> tuple[Index, ...]:
    return stage, *[Index.of(0)] * (len(ring.shape) - 1 - len(at)), *at


def index_rings(loop: Operation, rings: dict[str, ops.Tile], stage: Index) -> None:
    """Makes all under `loop` use a stage of each ring in place of the tile that `rings` lists it under."""

    def operand(old: ops.Operand) -> ops.Operand:
        return replace(old, tile=rings[old.tile].name, at=(stage, *old.at)) if old.tile in rings else old

    for operation in find(loop, ops.Read.OP_NAME, ops.Write.OP_NAME, ops.LoadOperand.OP_NAME, ops.Mma.OP_NAME):
        match op := read(operation):
            case ops.Read() | ops.Write() if op.buffer in rings:
                ring = rings[op.buffer]
                replace(op, buffer=ring.name, at=in_ring(ring, stage, op.at)).store(operation)
            case ops.LoadOperand():
                replace(op, source=operand(op.source)).store(operation)
            case ops.Mma():
                replace(op, lhs=operand(op.lhs), rhs=operand(op.rhs)).store(operation)
