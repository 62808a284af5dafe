"""Choosing among values, and taking vectors and structs apart."""

from functools import reduce

import numpy as np

from tilekernel.runtime.sim.chips import Chip
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.rules import Compute, pure, pure_function
from tilekernel.runtime.sim.values import choose, spread


@pure("select")
def _select(op: Instruction, chip: Chip) -> Compute:
    return lambda condition, a, b: (a if condition[0] else b) if condition.shape == (1,) else choose(condition, a, b)


@pure("freeze", "llvm.expect", "llvm.amdgcn.strict.wwm", "llvm.arithmetic.fence")
def _identity(op: Instruction, chip: Chip) -> Compute:
    return lambda value, *_: value


@pure("extractelement")
def _extract(op: Instruction, chip: Chip) -> Compute:
    count = op.operands[0].type.count
    if op.operands[1].constant is not None:
        position = op.immediate(1) % count
        return lambda vector, _: vector[position]
    return lambda vector, index: vector[index.astype(np.intp) % count, np.arange(vector.shape[1])]


@pure("insertelement")
def _insert(op: Instruction, chip: Chip) -> Compute:
    count = op.operands[0].type.count
    if op.operands[2].constant is None:
        positions = np.arange(count)[:, None]
        return lambda vector, element, index: np.where(positions == index, element, vector)
    position = op.immediate(2) % count

    def insert(vector: Array, element: Array, _: Array) -> Array:
        result = vector.copy() if vector.shape[1] >= len(element) else vector.repeat(len(element), axis=1)
        result[position] = element
        return result

    return insert


@pure("shufflevector")
def _shuffle(op: Instruction, chip: Chip) -> Compute:
    count, mask = op.operands[0].type.count, op.operands[2].constant
    assert isinstance(mask, np.ndarray)
    positions = np.where(mask[:, 0] < 2 * count, mask[:, 0], 0).astype(np.intp)  # any element will do for poison
    if positions.max() < count:
        return lambda a, b, _: a[positions]

    def shuffle(a: Array, b: Array, _: Array) -> Array:
        lanes = max(a.shape[1], b.shape[1])
        return np.concatenate([spread(a, lanes), spread(b, lanes)]).take(positions, axis=0)

    return shuffle


@pure("extractvalue")
def _extract_member(op: Instruction, chip: Chip) -> Compute:
    member = int(op.words[-1])
    return lambda struct: struct[member]


@pure("insertvalue")
def _insert_member(op: Instruction, chip: Chip) -> Compute:
    member = int(op.words[-1])
    return lambda struct, value: (*struct[:member], value, *struct[member + 1 :])


_REDUCTIONS = {
    **{name: name for name in ("add", "mul", "and", "or", "xor", "fadd", "fmul")},
    **{name: f"llvm.{name}" for name in ("smin", "smax", "umin", "umax")},
    **{"fmin": "llvm.minnum", "fmax": "llvm.maxnum", "fminimum": "llvm.minimum", "fmaximum": "llvm.maximum"},
}


@pure(*(f"llvm.vector.reduce.{name}" for name in _REDUCTIONS))
def _reduce(op: Instruction, chip: Chip) -> Compute:
    opcode = _REDUCTIONS[op.opcode.split(".")[3]]
    pairwise = Instruction(opcode, type=op.type, operands=op.operands[-1:] * 2)
    combine = pure_function(pairwise, chip)
    return lambda *operands: reduce(combine, [*operands[:-1], *operands[-1]])  # `fadd` and `fmul` have a start value
