"""The operators that turn the codes of f4e2m1fn and f8e8m0fnu into f32s, and numbers into those codes."""

import math

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.conversions import to_f32_sticky
from tilekernel.passes.threads.code.emit import binary, cast, compare, select
from tilekernel.passes.threads.code.float_unit import FloatUnit
from tilekernel.passes.threads.code.lanes import Lanes
from tilekernel.passes.threads.code.nibbles import PER_WORD, NibbleChunk, packed_words

F32, U8 = Element.F32, Element.U8
_LEAST_SCALE = 0x400000  # 2^-127, which is a denormal f32
_LARGEST_FP4 = 6.0


def recode(op: str, operand: Lanes, floats: FloatUnit) -> Lanes:
    """`op` is one of `operators.CODINGS`."""
    count = len(operand.places)
    if op == "from_f4e2m1fn" and floats.target.unpacks_fp4:
        numbers = [number for word in packed_words(operand) for number in floats.unpack_fp4(word)]
        return Lanes.of(emit.from_elements(numbers[:count]), F32, count)
    if op.startswith("from_"):
        decode = _from_fp4 if op == "from_f4e2m1fn" else _from_scale
        return Lanes.of(decode(emit.resize(operand.vector(), 32)), F32, count)
    value = to_f32_sticky(operand.vector(), operand.element)
    if op == "to_f4e2m1fn" and floats.target.packs_fp4:
        groups = (range(first, min(first + PER_WORD, count)) for first in range(0, count, PER_WORD))
        chunk = NibbleChunk([floats.pack_fp4(emit.shuffle(value, value, group)) for group in groups], U8, count)
        return Lanes(U8, [(chunk, number) for number in range(count)])
    return Lanes.of(emit.resize((_to_fp4 if op == "to_f4e2m1fn" else _to_scale)(value), 8), U8, count)


def _from_fp4(code: Value) -> Value:
    """As an f32 the bits are the number scaled down, denormals included."""
    bits = binary("and", binary("ashr", binary("shl", code, 28), 6), 0x81C00000)
    return binary("fmul", cast("bitcast", bits, emit.storage(F32)), 2.0**126)


def _to_fp4(value: Value) -> Value:
    """With its exponent rebiased, a number from 1 on has its code in the bits from 22 on."""
    word, magnitude = emit.integer(32), binary("intr.minnum", emit.unary("intr.fabs", value), _LARGEST_FP4)
    bits = cast("bitcast", magnitude, word)
    rebiased = binary("add", bits, (-126 << 23) + (1 << 21) - 1)
    normal = binary("lshr", binary("add", rebiased, binary("and", binary("lshr", bits, 22), 1)), 22)
    # Adding a number whose last place is 0.5 leaves the rounded code in the low bits.
    denormal = binary("and", cast("bitcast", binary("fadd", magnitude, 2.0**22), word), 7)
    sign = binary("and", binary("lshr", cast("bitcast", value, word), 28), 8)
    return binary("or", select(compare("olt", magnitude, 1.0), denormal, normal), sign)


def _from_scale(code: Value) -> Value:
    bits = binary("intr.umax", binary("shl", code, 23), _LEAST_SCALE)
    return select(compare("eq", code, 0xFF), math.nan, cast("bitcast", bits, emit.storage(F32)))


def _to_scale(value: Value) -> Value:
    bits = binary("and", cast("bitcast", value, emit.integer(32)), 0x7FFFFFFF)
    nearest = binary("intr.umin", binary("lshr", binary("add", bits, 1 << 22), 23), 0xFE)
    return select(compare("uno", value, value), 0xFF, select(compare("ult", bits, 3 * _LEAST_SCALE // 2), 0, nearest))
