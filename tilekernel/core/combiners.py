"""The combiners of the usual reductions. Each `element` is a type that arithmetic is done in."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.core.operators import operator_type
from tilekernel.core.statements import Apply, Combiner, Constant, Convert, Expr, Partial, Reduce, where

_Item = TypeVar("_Item")
_MOST_CANDIDATES = 8  # that wait in registers until their extreme is known


def summing(element: Element) -> Combiner:
    return Combiner((Constant(0, element),), (_apply("add", *_sides(0, element)),))


def extreme(op: str, element: Element) -> Combiner:
    """`op` is `min` or `max`. NaN is passed on."""
    return Combiner((_worst(op, element),), (_apply(op, *_sides(0, element)),))


def first_extreme(op: str, element: Element, position: Element = Element.I64) -> Combiner:
    """For `argmin` and `argmax`. The state is a value and its position. A NaN wins, and then the earlier."""
    identity = _worst(op, element), Constant(-1, position)
    return Combiner(identity, tuple(_first_best(op, list(zip(_sides(0, element), _sides(1, position))))))


def with_narrow_position(combiner: Combiner) -> Combiner | None:
    """The same with positions in i32, if it is a `first_extreme`."""
    op = _sought(combiner)
    return first_extreme(op, combiner.identity[0].type, Element.I32) if op else None


def online_softmax(element: Element) -> Combiner:
    """The state is the largest `x`, and the sum of `exp(x - largest)`. One term's state is `(x, 1)`.

    A term of `-inf` adds nothing, even if it is the largest.
    """
    identity = _worst("max", element), Constant(0, element)
    return Combiner(identity, tuple(_rescaled(list(zip(_sides(0, element), _sides(1, element))))))


def combine_all(combiner: Combiner, states: Sequence[Sequence[Expr]]) -> Sequence[Expr]:
    """Joins states in a fixed order, to which further ones that are the identity make no difference.

    A softmax and a search find their extreme first, which takes half the work that pairs would.
    """
    if len(states) > 1 and _is_softmax(combiner):
        return _rescaled(states)
    return _first_best(op, states) if (op := _sought(combiner)) else _in_pairs(combiner.combine, states)


def idle_terms(reduction: Reduce) -> tuple[Expr, ...]:
    """Terms that change no state. As many as can be are the reduction's own, which then need no mask."""
    identity, last = reduction.combiner.identity, reduction.terms[-1]
    is_one = last == Constant(1, last.type)
    return (identity[0], last) if is_one and _is_softmax(reduction.combiner) else identity


def _is_softmax(combiner: Combiner) -> bool:
    element = combiner.identity[0].type
    return len(combiner.identity) == 2 and element.is_float and combiner == online_softmax(element)


def _sought(combiner: Combiner) -> str | None:
    """The `op` of a `first_extreme`."""
    value, *rest = (part.type for part in combiner.identity)
    is_search = rest in ([Element.I32], [Element.I64]) and not value.is_complex
    return next((op for op in ("max", "min") if is_search and combiner == first_extreme(op, value, rest[0])), None)


def _first_best(op: str, states: Sequence[Sequence[Expr]]) -> list[Expr]:
    if len(states) > _MOST_CANDIDATES:
        starts = range(0, len(states), _MOST_CANDIDATES)
        return _first_best(op, [_first_best(op, states[start : start + _MOST_CANDIDATES]) for start in starts])
    best, position = _in_pairs(partial(_apply, op), [value for value, _ in states]), states[0][1].type
    # Unsigned, the identity's position of -1 comes after every other.
    unsigned = Element(f"u{position.bits}")
    found: list[Expr] = []
    for value, at in states:
        wins = _apply("eq", value, best)
        wins = where(wins, wins, _apply("ne", value, value)) if value.type.is_float else wins
        found.append(where(wins, Convert(at, unsigned), Constant((1 << position.bits) - 1, unsigned)))
    return [best, Convert(_in_pairs(partial(_apply, "min"), found), position)]


def _rescaled(states: Sequence[Sequence[Expr]]) -> list[Expr]:
    top = _in_pairs(partial(_apply, "max"), [own for own, _ in states])
    # A finite shift keeps the difference of two infinities out.
    shift = _apply("max", top, Constant(float(np.finfo(top.type.dtype).min), top.type))
    masses = [_apply("mul", mass, _decay(_apply("sub", own, shift))) for own, mass in states]
    return [top, _in_pairs(partial(_apply, "add"), masses)]


def _decay(distance: Expr) -> Expr:
    """`exp` of what is at most 0, for a sum of at least 1. In f32, what the chip's own loses is under 2 ulp of that."""
    if distance.type is not Element.F32:
        return _apply("exp", distance)
    scaled = _apply("mul", distance, Constant(float(np.float32(math.log2(math.e))), Element.F32))
    return Apply("exp2", (scaled,), Element.F32, fast=True)


def _in_pairs(join: Callable[[_Item, _Item], _Item], items: Sequence[_Item]) -> _Item:
    half = (1 << (len(items) - 1).bit_length()) // 2
    return join(_in_pairs(join, items[:half]), _in_pairs(join, items[half:])) if half else items[0]


def _sides(part: int, element: Element) -> tuple[Partial, Partial]:
    return Partial(0, part, element), Partial(1, part, element)


def _apply(op: str, *operands: Expr) -> Expr:
    return Apply(op, operands, operator_type(op, [operand.type for operand in operands]))


def _worst(op: str, element: Element) -> Constant:
    low, high = (
        (-math.inf, math.inf) if element.is_float else (np.iinfo(element.dtype).min, np.iinfo(element.dtype).max)
    )
    return Constant(low if op == "max" else high, element)
