"""Integer arithmetic, comparisons, bit manipulation and address computation."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip
from tilekernel.runtime.sim.faults import Kind
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array, Type
from tilekernel.runtime.sim.rules import Compute, effect, pure
from tilekernel.runtime.sim.values import from_bytes, signed, to_bytes, wrap

_WORD = Type("int", 32)
_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_WRAPPING = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_PREDICATES = {
    "eq": np.equal,
    "ne": np.not_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
}


def _stem(op: Instruction) -> str:
    return op.opcode.split(".")[1]


def _reader(type: Type, is_signed: bool) -> Callable[[Array], Array]:
    if is_signed:
        return partial(signed, type=type)
    return (lambda a: a.view(np.uint8)) if type.bits == 1 else lambda a: a


def _exact(type: Type, is_signed: bool) -> Callable[[Array], Array]:
    """Reads operands into a type in which a sum or product of two cannot overflow."""
    read = _reader(type, is_signed)
    return lambda a: read(a).astype(np.int64 if type.bits < 32 + is_signed else object)


def _limits(type: Type, is_signed: bool) -> tuple[int, int]:
    return (-(1 << type.bits - 1), type.mask >> 1) if is_signed else (0, type.mask)


@pure(*_BITWISE)
def _bitwise(op: Instruction, chip: Chip) -> Compute:
    return _BITWISE[op.opcode]


@pure(*_WRAPPING)
def _wrapping(op: Instruction, chip: Chip) -> Compute:
    type, compute = op.operands[0].type, _WRAPPING[op.opcode]
    read = _reader(type, False)
    return compute if type.is_native else lambda a, b: wrap(compute(read(a), read(b)), type)


@pure("shl", "lshr", "ashr")
def _shift(op: Instruction, chip: Chip) -> Compute:
    """A shift by the width or more is poison. The chip uses the amount's low bits, so such a bug shows here too."""
    type, amount = op.operands[0].type, op.operands[1].constant
    compute = np.left_shift if op.opcode == "shl" else np.right_shift
    if type.is_native and op.opcode != "ashr":
        return compute if amount is not None else lambda a, b: compute(a, b & (type.bits - 1))
    read = _reader(type, op.opcode == "ashr")

    def shift(a: Array, b: Array) -> Array:
        value = read(a)
        return wrap(compute(value, (b % type.bits).astype(value.dtype)), type)

    return shift


@effect("udiv", "urem", "sdiv", "srem")
def _divide(op: Instruction, chip: Chip) -> Compute:
    type, is_signed = op.operands[0].type, op.opcode[0] == "s"
    read = _reader(type, is_signed)

    def divide(batch: Batch, a: Array, b: Array) -> Array:
        if not b.all():
            by_zero = (b == 0).reshape(-1, b.shape[-1]).any(axis=0) & batch.mask
            if by_zero.any():
                raise batch.fault(Kind.UNDEFINED, "division by zero", op, by_zero.argmax())
            b = np.where(b == 0, np.ones_like(b), b)
        a, b = read(a), read(b)
        quotient = a // b
        if is_signed:
            quotient = quotient + ((quotient < 0) & (quotient * b != a))
        return wrap(quotient if op.opcode.endswith("div") else a - quotient * b, type)

    return divide


@pure("icmp")
def _compare(op: Instruction, chip: Chip) -> Compute:
    type, predicate = op.operands[0].type, op.words[-1]
    compare = _PREDICATES[predicate[-2:]]
    return (lambda a, b: compare(signed(a, type), signed(b, type))) if predicate[0] == "s" else compare


@pure("getelementptr")
def _element_pointer(op: Instruction, chip: Chip) -> Compute:
    pointer, type = op.operands[0].type, op.type
    constant, terms = 0, []
    for position, index in enumerate(op.operands[1:]):
        if position and type.kind == "struct":
            member = op.immediate(position + 1)
            constant, type = constant + type.offset(member), type.members[member]
            continue
        if position:
            type = type.members[0] if type.members else type.scalar
        if isinstance(index.constant, np.ndarray) and not index.type.count:
            constant += int(signed(index.constant, index.type)[0]) * type.stride
        else:
            terms.append((position, index.type, type.stride))
    offset = np.array([constant & pointer.mask], pointer.dtype)

    def address(base: Array, *indices: Array) -> Array:
        for position, index_type, stride in terms:
            index = indices[position]
            if index_type.bits != pointer.bits:
                index = wrap(signed(index, index_type), pointer)
            base = base + (index if stride == 1 else index * stride)
        return base + offset if constant else base

    return address


@pure("llvm.ptrmask")
def _pointer_mask(op: Instruction, chip: Chip) -> Compute:
    return np.bitwise_and


@pure("llvm.umin", "llvm.umax", "llvm.smin", "llvm.smax")
def _extreme(op: Instruction, chip: Chip) -> Compute:
    type, compute = op.type, np.minimum if _stem(op).endswith("min") else np.maximum
    return (lambda a, b: wrap(compute(signed(a, type), signed(b, type)), type)) if _stem(op)[0] == "s" else compute


@pure("llvm.abs")
def _absolute(op: Instruction, chip: Chip) -> Compute:
    return lambda a, _: wrap(np.abs(signed(a, op.type)), op.type)


@pure("llvm.scmp", "llvm.ucmp")
def _three_way(op: Instruction, chip: Chip) -> Compute:
    read = _reader(op.operands[0].type, _stem(op)[0] == "s")
    return lambda a, b: wrap((read(a) > read(b)).view(np.int8) - (read(a) < read(b)).view(np.int8), op.type)


@pure("llvm.uadd.sat", "llvm.usub.sat", "llvm.sadd.sat", "llvm.ssub.sat")
def _saturating(op: Instruction, chip: Chip) -> Compute:
    if _stem(op) == "usub":
        return lambda a, b: a & ~b if op.type.bits == 1 else np.maximum(a, b) - b
    is_signed, compute = _stem(op)[0] == "s", _WRAPPING[_stem(op)[1:]]
    read, (low, high) = _exact(op.type, is_signed), _limits(op.type, is_signed)
    return lambda a, b: wrap(compute(read(a), read(b)).clip(low, high), op.type)


@pure(*(f"llvm.{sign}{name}.with.overflow" for sign in "su" for name in _WRAPPING))
def _with_overflow(op: Instruction, chip: Chip) -> Compute:
    type, is_signed, compute = op.operands[0].type, _stem(op)[0] == "s", _WRAPPING[_stem(op)[1:]]
    read, (low, high) = _exact(type, is_signed), _limits(type, is_signed)

    def checked(a: Array, b: Array) -> tuple[Array, Array]:
        exact = compute(read(a), read(b))
        return wrap(exact, type), (exact < low) | (exact > high)

    return checked


@pure("llvm.fshl", "llvm.fshr")
def _funnel_shift(op: Instruction, chip: Chip) -> Compute:
    type, is_left = op.type, _stem(op) == "fshl"

    def funnel(high: Array, low: Array, amount: Array) -> Array:
        left = amount % type.bits if is_left else type.bits - amount % type.bits
        return wrap(high << left | low >> (type.bits - left), type)  # NumPy shifts everything out at the full width

    return funnel


@pure("llvm.bswap", "llvm.bitreverse")
def _reverse(op: Instruction, chip: Chip) -> Compute:
    bits, unit = op.type.bits, 8 if _stem(op) == "bswap" else 1
    return lambda a: sum((a >> at & (1 << unit) - 1) << (bits - unit - at) for at in range(0, bits, unit))


@pure("llvm.ctpop", "llvm.cttz", "llvm.ctlz")
def _count_bits(op: Instruction, chip: Chip) -> Compute:
    type, stem = op.type, _stem(op)

    def count(a: Array, *_: Array) -> Array:
        if stem == "cttz":
            a = wrap(~a & (a - 1), type)
        elif stem == "ctlz":
            for step in range((type.bits - 1).bit_length()):
                a = a | a >> (1 << step)
            a = wrap(~a, type)
        return wrap(np.bitwise_count(a), type)

    return count


def _pick_bytes(picks: bytes) -> Compute:
    """The usual `perm`, whose selectors are constants that all name bytes."""

    def pick(high: Array, low: Array, _: Array) -> Array:
        result = np.empty((max(len(high), len(low)), 4), np.uint8)
        sources = [to_bytes(word, _WORD) for word in (low, high)]
        for position, byte in enumerate(picks):
            result[:, position] = sources[byte // 4][:, byte % 4]
        return from_bytes(result, _WORD)

    return pick


@pure("llvm.amdgcn.perm")
def _permute_bytes(op: Instruction, chip: Chip) -> Compute:
    """Selectors 0 to 7 pick a byte, 8 to 11 spread the sign of a half, 12 gives 0, and higher ones give 0xff."""
    if op.operands[2].constant is not None:
        picks = op.immediate(2).to_bytes(4, "little")
        if max(picks) < 8:
            return _pick_bytes(picks)

    def permute(high: Array, low: Array, selectors: Array) -> Array:
        both = high.astype(np.uint64) << 32 | low
        result = np.zeros(1, np.uint64)
        for at in range(0, 32, 8):
            selector = (selectors >> at & 0xFF).astype(np.uint64)
            byte = both >> 8 * selector & 0xFF
            if (selector >= 8).any():
                sign = both >> 16 * (selector & 3) + 15 & 1
                byte = np.where(selector < 8, byte, np.where(selector < 12, sign, selector > 12) * 0xFF)
            result = result | byte << at
        return result.astype(np.uint32)

    return permute


@pure("llvm.amdgcn.alignbyte")
def _align_bytes(op: Instruction, chip: Chip) -> Compute:
    return lambda high, low, amount: ((high.astype(np.uint64) << 32 | low) >> 8 * (amount & 3)).astype(np.uint32)


@pure("llvm.amdgcn.ubfe", "llvm.amdgcn.sbfe")
def _bit_field(op: Instruction, chip: Chip) -> Compute:
    type, is_signed = op.type, "sbfe" in op.opcode

    def extract(a: Array, offset: Array, width: Array) -> Array:
        read, offset, width = _reader(type, is_signed), offset % type.bits, width % type.bits
        field = wrap(read(a) >> read(offset), type) << type.bits - width
        return wrap(read(field) >> read(type.bits - width), type)

    return extract
