"""f32 arithmetic that gets cheaper where many of a thread's elements share an operand, as a row shares its sum."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.elementary import LOG2_E
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary
from tilekernel.passes.threads.code.float_unit import FloatUnit
from tilekernel.passes.threads.code.groups import first_members

_DIVISORS = 2.0**-60, 2.0**60  # within these, a dividend too small for a remainder gives a quotient below 2^-42
_LEAST_DIVIDEND = 2.0**-102  # the last place of its remainder is the least denormal
_LEAST_QUOTIENT = 2.0**-125
_HUGE_OFFSET = 2.0**24  # its rounding error is more than 1


def divide(floats: FloatUnit, a: Value, b: Value, groups: Sequence[int], keeps_tiny: bool, signed: bool) -> Value:
    """`a / b`, correctly rounded, where the elements of `b` that have one number in `groups` are the same.

    With a correctly rounded reciprocal, one step of Newton's method rounds a quotient correctly (Markstein). What
    it does not cover takes a true division: overflow, underflow, NaN, and divisors that are extreme or negative, as
    those would spoil the sign of a zero. Without `keeps_tiny`, a quotient below 2^-42 need only have the right sign.
    `signed` is false if `a` is never negative.
    """
    divisors, word = emit.shuffle(b, b, first_members(groups)), emit.integer(32)
    usable = binary("and", compare("oge", divisors, _DIVISORS[0]), compare("ole", divisors, _DIVISORS[1]))
    inverses = select(usable, floats.rounded_reciprocal(divisors), math.nan)
    inverse = emit.shuffle(inverses, inverses, groups)
    estimate = binary("fmul", a, inverse)
    quotient = fma(unary("fneg", fma(b, estimate, unary("fneg", a))), inverse, estimate)
    doubts = [emit.any_nan(emit.elements(quotient))]
    if keeps_tiny:

        def order(x: Value) -> list[Value]:
            """As integers that are in the order of the magnitudes, but for 0, which comes last."""
            return emit.elements(binary("sub", binary("shl", cast("bitcast", x, word), int(signed)), 1))

        sizes, bounds = order(a), binary("intr.maxnum", binary("fmul", divisors, _LEAST_QUOTIENT), _LEAST_DIVIDEND)
        for group, least in enumerate(order(bounds)):
            smallest = reduce(partial(binary, "intr.umin"), (size for size, own in zip(sizes, groups) if own == group))
            doubts.append(compare("ult", smallest, least))
    return emit.seldom(reduce(partial(binary, "or"), doubts), lambda: [binary("fdiv", a, b)], [quotient])[0]


def rounded_coarsely(statement: st.Statement) -> set[st.Expr]:
    """The nodes whose every use rounds what is below 2^-42 to zero."""
    coarse, fine = set[st.Expr](), set(statement.roots())
    for node in statement.nodes():
        if isinstance(node, st.Convert):
            vanishes = node.type.is_integer or node.type.is_fp8 or node.type is Element.F16
        else:
            vanishes = isinstance(node, st.Apply) and node.op == "round"
        (coarse if vanishes else fine).update(st.children(node))
    return coarse - fine


def in_base_two(exponent: st.Expr, vector: Callable[[st.Expr], Value], is_shared: Callable[[st.Expr], bool]) -> Value:
    """`exponent / ln 2`, for `math = fast`. That of `a * scale - top` is one fma for each `a`."""
    slope, offsets = vector(st.Constant(LOG2_E, Element.F32)), []
    while isinstance(exponent, st.Apply) and exponent.op in ("add", "sub", "mul"):
        first, second = exponent.operands
        if is_shared(first) == is_shared(second):
            break
        varying, shared = (first, second) if is_shared(second) else (second, first)
        product = binary("fmul", slope, vector(shared))
        if exponent.op == "mul":
            slope = product
        else:
            offsets.append(unary("fneg", product) if exponent.op == "sub" and shared is second else product)
            slope = unary("fneg", slope) if exponent.op == "sub" and shared is first else slope
        exponent = varying
    if not offsets:
        return binary("fmul", vector(exponent), slope)
    # Where a mask such as -1e30 is its own row's maximum, the offset's rounding error must not make an infinity.
    offset = reduce(partial(binary, "fadd"), offsets)
    lowered = binary("fmul", binary("intr.minnum", offset, 2.0**127), 1 - 2.0**-21)
    return fma(vector(exponent), slope, select(compare("ogt", offset, _HUGE_OFFSET), lowered, offset))
