"""The combiners of the usual reductions. Each `element` is a type that arithmetic is done in."""

import math

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.core.operators import operator_type
from tilekernel.core.statements import Apply, Combiner, Constant, Convert, Expr, Partial, where


def summing(element: Element) -> Combiner:
    return Combiner((Constant(0, element),), (_apply("add", *_sides(0, element)),))


def extreme(op: str, element: Element) -> Combiner:
    """`op` is `min` or `max`. NaN is passed on."""
    return Combiner((_worst(op, element),), (_apply(op, *_sides(0, element)),))


def first_extreme(op: str, element: Element) -> Combiner:
    """For `argmin` and `argmax`. The state is a value and its position, an i64. A NaN wins, and then the earlier."""
    (a, b), (at_a, at_b) = _sides(0, element), _sides(1, Element.I64)
    # As a u64, the identity's position of -1 comes after every other.
    earlier = _apply("lt", Convert(at_a, Element.U64), Convert(at_b, Element.U64))
    a_wins = where(_apply("eq", a, b), earlier, _apply("gt" if op == "max" else "lt", a, b))
    if element.is_float:
        a_wins = where(_apply("ne", a, a), where(_apply("ne", b, b), earlier, Constant(1, Element.BOOL)), a_wins)
    return Combiner((_worst(op, element), Constant(-1, Element.I64)), (where(a_wins, a, b), where(a_wins, at_a, at_b)))


def online_softmax(element: Element) -> Combiner:
    """The state is the largest `x`, and the sum of `exp(x - largest)`. One term's state is `(x, 1)`."""
    tops, masses = _sides(0, element), _sides(1, element)
    top = _apply("max", *tops)
    # The `where` keeps the difference of two infinities out.
    rescaled = (
        where(_apply("eq", own, top), mass, _apply("mul", mass, _apply("exp", _apply("sub", own, top))))
        for own, mass in zip(tops, masses)
    )
    return Combiner((_worst("max", element), Constant(0, element)), (top, _apply("add", *rescaled)))


def _sides(part: int, element: Element) -> tuple[Partial, Partial]:
    return Partial(0, part, element), Partial(1, part, element)


def _apply(op: str, *operands: Expr) -> Apply:
    return Apply(op, operands, operator_type(op, [operand.type for operand in operands]))


def _worst(op: str, element: Element) -> Constant:
    low, high = (
        (-math.inf, math.inf) if element.is_float else (np.iinfo(element.dtype).min, np.iinfo(element.dtype).max)
    )
    return Constant(low if op == "max" else high, element)
