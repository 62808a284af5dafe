"""Proofs that an index formula is never negative, for the checker and the passes alike."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tilekernel.core.index import Index, total
from tilekernel.core.intervals import Interval

_STEPS = 32  # goals to try before giving up


class Variable(NamedTuple):
    """A symbol that is at least each of `lows` and at most each of `highs`, wherever it has a value."""

    name: str
    lows: tuple[Index, ...]
    highs: tuple[Index, ...]


def proves_nonnegative(
    index: Index,
    interval: Callable[[Index], Interval],
    variables_in: Callable[[Index], Iterable[Variable]],
    is_given: Callable[[Index], bool] = lambda _: False,
) -> bool:
    """Whether `index >= 0` can be shown.

    Where intervals do not show it, a variable is replaced by the bound that makes the formula least, so that
    `N - 1 - i` becomes 0 for `i` below `N`. `variables_in` lists a formula's variables, the innermost first, and
    `is_given` recognises formulas that the caller knows for other reasons not to be negative.
    """
    # The device would take a sum past 2^63 for a negative one. Only a huge factor gets there in a run that ends.
    if any(abs(factor) >> 32 for factor in index.terms.values()) and interval(index)[1] >= 1 << 63:
        return False
    pending = [index]
    for _ in range(_STEPS):
        goal = pending.pop()
        if interval(goal)[0] >= 0 or is_given(goal):
            return True
        smaller = _at_bounds(goal, interval, variables_in(goal))
        if not smaller and interval(_without_floors(goal))[0] >= 0:
            return True
        pending += smaller
        if not pending:
            break
    return False


def _at_bounds(index: Index, interval: Callable[[Index], Interval], variables: Iterable[Variable]) -> list[Index]:
    """Formulas that are at most `index`, and lack the first of `variables` in which it is monotonic."""
    for name, lows, highs in variables:
        slopes = set(_slopes(index, name, interval))
        if bounds := lows if slopes == {1} else highs if slopes == {-1} else ():
            return [index.substitute({name: bound}) for bound in bounds]
    return []


def _slopes(index: Index, name: str, interval: Callable[[Index], Interval]) -> Iterator[int]:
    """For each atom that holds `name`: 1 if `index` never falls as `name` grows, -1 if it never rises, else 0."""
    for atom in {atom for monomial in index.terms for atom in monomial if name in atom.symbols}:
        terms = {monomial: factor for monomial, factor in index.terms.items() if atom in monomial}
        if any(sum(name in other.symbols for other in monomial) > 1 for monomial in terms):
            yield 0
            continue
        low, high = interval(Index({tuple(a for a in monomial if a != atom): f for monomial, f in terms.items()}))
        sign = 1 if low >= 0 else -1 if high <= 0 else 0
        if not atom.op:
            yield sign
        elif atom.op in ("min", "max") or (atom.op == "div" and (atom.args[1].constant or 0) > 0):
            yield from (sign * slope for arg in atom.args for slope in _slopes(arg, name, interval))
        else:
            yield 0


def _without_floors(index: Index) -> Index:
    """A formula that is at most `index`: each `-d * (x // d)` becomes `-x`."""
    parts = []
    for monomial, factor in index.terms.items():
        divisor = monomial[0].args[1].constant if len(monomial) == 1 and monomial[0].op == "div" else None
        whole = divisor and factor < 0 and factor % divisor == 0
        parts.append(monomial[0].args[0] * (factor // divisor) if divisor and whole else Index({monomial: factor}))
    return total(parts)
