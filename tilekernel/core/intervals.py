"""Numeric bounds of an `Index`, given bounds on its symbols."""

import math
from collections.abc import Callable
from functools import lru_cache

from tilekernel.core.index import OPERATORS, Atom, Index

# Both ends are inside. They are exact integers, or `math.inf` with either sign.
Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)
_HUGE = 1 << 512


def interval(index: Index, of_symbol: Callable[[str], Interval], known: dict[str, Interval] | None = None) -> Interval:
    """Holds every value of `index`, and maybe more where a symbol occurs twice. `known` shares work between calls."""
    known = {} if known is None else known
    low: float = 0
    high: float = 0
    for monomial, factor in index.terms.items():
        term: Interval = (factor, factor)
        for atom in monomial:
            if atom.op and atom not in known:
                known[atom] = _of_operator(atom, [interval(arg, of_symbol, known) for arg in atom.args])
            term = _multiply(term, known[atom] if atom.op else of_symbol(atom))
        low, high = low + term[0], high + term[1]
    return low, high


@lru_cache(maxsize=1 << 12)
def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    low, high = min(corners), max(corners)
    # Python cannot add infinity to an integer that no float holds.
    return -math.inf if low < -_HUGE else min(low, _HUGE), math.inf if high > _HUGE else max(high, -_HUGE)


def _floor_divide(a: float, b: float) -> float:
    if abs(a) == math.inf:
        return a
    return -(a < 0) if b == math.inf else a // b


def _of_operator(atom: Atom, args: list[Interval]) -> Interval:
    if all(low == high for low, high in args):
        value = OPERATORS[atom.op](*(low for low, _ in args))
        return value, value
    (low, high), (right_low, right_high) = args[0], args[-1]
    reach = max(-low, high)
    match atom.op:
        case "div" if right_low >= 0:
            corners = [_floor_divide(a, max(b, 1)) for a in args[0] for b in args[1]] + [0] * (right_low == 0)
            return min(corners), max(corners)
        case "div":
            return -reach, reach
        case "mod" if right_low == right_high > 0 and high - low < right_low and low % right_low <= high % right_low:
            return low % right_low, high % right_low
        case "mod":
            top = max(right_high - 1, 0)
            return min(right_low + 1, 0), min(top, high) if low >= 0 else top
        case "min":
            return min(low, right_low), min(high, right_high)
        case "max":
            return max(low, right_low), max(high, right_high)
        case "nonneg":
            return int(low >= 0), int(high >= 0)
        case "zero":
            return 0, int(low <= 0 <= high)
        case "bit_length":
            return 0, math.inf if reach == math.inf else int(reach).bit_length()
        case "shr":
            return min(low, 0), max(high, 0)
        case "shl":
            return _multiply(args[0], (0, 1 << int(min(max(right_high, 0), 63))))
        case "and" if low >= 0 or right_low >= 0:
            return 0, min(top for bottom, top in args if bottom >= 0)
    reach = max(reach, -right_low, right_high)
    power = math.inf if reach == math.inf else 1 << int(reach).bit_length()
    return 0 if min(low, right_low) >= 0 else -power, power - 1
