"""Splits angles into a count of quarter turns and a small rest, with the rest accurate for every finite angle.

Both functions give an integer k, right modulo 4, and an r of at most about pi / 4, where `x = k pi / 2 + r`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary

ROUNDER = 1.5 * 2.0**23  # adding it to an f32 leaves the nearest integer in the low bits
# pi / 2 is the sum of each of these.
_HALF_PI_IN_F32 = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)
_HALF_PI_IN_F64 = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_LOW_HALF = (1 << 32) - 1


def quarter_turns_of_f32(x: Value) -> tuple[Value, Value]:
    rounded = fma(x, 2 / math.pi, ROUNDER)
    rest = _less_turns(x, binary("fsub", rounded, ROUNDER), _HALF_PI_IN_F32)
    return _unless_large(x, 2.0**20, [cast("bitcast", rounded, emit.integer(32)), rest], _by_pieces)


def quarter_turns_of_f64(x: Value) -> tuple[Value, Value]:
    k = unary("intr.roundeven", binary("fmul", x, 2 / math.pi))
    turns = emit.intrinsic("fptosi.sat", emit.like(k, emit.integer(64)), k)
    return _unless_large(x, 2.0**40, [turns, _less_turns(x, k, _HALF_PI_IN_F64)], _payne_hanek)


def _less_turns(x: Value, k: Value, half_pi: Sequence[float]) -> Value:
    for part in half_pi:
        x = fma(k, -part, x)
    return x


def _unless_large(
    x: Value, reach: float, usual: list[Value], exact: Callable[[Value], tuple[Value, Value]]
) -> tuple[Value, Value]:
    size = unary("intr.fabs", x)
    large = compare("oge", size, reach)

    def mended() -> list[Value]:
        finite = binary("and", large, compare("olt", size, math.inf))
        return [select(finite, new, old) for new, old in zip(exact(x), usual)]

    turns, rest = emit.seldom(emit.any_of(large), mended, usual)
    return turns, rest


def _by_pieces(x: Value) -> tuple[Value, Value]:
    """An f32's products with 28-bit pieces of 1 / (2 pi) are exact in f64, so each can shed its whole turns."""
    wide = cast("fpext", x, emit.storage(Element.F64))
    bits = sum(word << 64 * n for n, word in enumerate(reversed(_turns_per_radian(35)[:5])))
    fraction = emit.constant(wide.type, 0.0)
    for end in range(28, 200, 28):
        turns = binary("fmul", wide, (bits >> 256 - end & (1 << 28) - 1) * 2.0**-end)
        fraction = binary("fadd", fraction, binary("fsub", turns, unary("intr.roundeven", turns)))
    k = unary("intr.roundeven", binary("fmul", fraction, 4.0))
    rest = binary("fmul", fma(k, -0.25, fraction), math.tau)
    return cast("fptosi", k, emit.integer(32)), cast("fptrunc", rest, x.type.element_type)


def _payne_hanek(x: Value) -> tuple[Value, Value]:
    """Multiplies the mantissa by just those bits of 1 / (2 pi) that decide the fraction of a turn."""
    bits = cast("bitcast", x, emit.integer(64))
    mantissa = binary("or", binary("and", bits, (1 << 52) - 1), 1 << 52)
    first, second, third = _bits_from(binary("sub", binary("and", binary("lshr", bits, 52), 0x7FF), 1075))
    # The fraction has 128 bits, as an f64 can lie within 2^-61 of a multiple of pi / 2.
    partial = binary("mul", mantissa, second)
    low = binary("add", partial, _high_product(mantissa, third))
    carry = cast("zext", compare("ult", low, partial), emit.integer(64))
    high = binary("add", binary("add", binary("mul", mantissa, first), _high_product(mantissa, second)), carry)
    turns = binary("lshr", binary("add", high, 1 << 61), 62)
    high = binary("add", binary("sub", high, binary("shl", turns, 62)), binary("lshr", low, 63))  # `low` is signed now
    high, low = (cast("sitofp", half, emit.scalar_type(x.type)) for half in (high, low))
    rest, negative = binary("fmul", fma(low, 2.0**-64, high), math.tau * 2.0**-64), compare("olt", x, 0.0)
    return select(negative, binary("sub", 0, turns), turns), select(negative, unary("fneg", rest), rest)


def _bits_from(exponent: Value) -> list[Value]:
    """The first three words of the fraction of `2^exponent / (2 pi)`, picked by selects, so with no table in memory."""
    offset = binary("add", exponent, 64)
    words = [emit.constant(offset.type, word) for word in _turns_per_radian(35)]
    for step in (16, 8, 4, 2, 1):
        skip = compare("ne", binary("and", offset, 64 * step), 0)
        words = [select(skip, words[n + step], words[n]) for n in range(step + 3)]
    left = binary("and", offset, 63)
    right = binary("sub", 63, left)  # and once more, as a shift by 64 is undefined
    return [
        binary("or", binary("shl", words[n], left), binary("lshr", binary("lshr", words[n + 1], 1), right))
        for n in range(3)
    ]


def _high_product(a: Value, b: Value) -> Value:
    """The upper word of a product of two u64s."""
    (a_high, a_low), (b_high, b_low) = ((binary("lshr", x, 32), binary("and", x, _LOW_HALF)) for x in (a, b))
    middle = binary("add", binary("mul", a_high, b_low), binary("lshr", binary("mul", a_low, b_low), 32))
    other = binary("add", binary("mul", a_low, b_high), binary("and", middle, _LOW_HALF))
    carries = binary("add", binary("lshr", middle, 32), binary("lshr", other, 32))
    return binary("add", binary("mul", a_high, b_high), carries)


@cache
def _turns_per_radian(count: int) -> list[int]:
    """1 / (2 pi) in words of 64 bits, of which the first is its integer part. Machin's formula gives pi."""
    one = 1 << 64 * count

    def arccotangent(n: int) -> int:
        return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(16 * count))

    fraction = one * one // (32 * arccotangent(5) - 8 * arccotangent(239))
    return [fraction >> 64 * (count - n) & (1 << 64) - 1 for n in range(count)]
