"""Decides a `BoundsCheck` for a call's sizes, and finds a point that breaks it.

Intervals settle most checks at once. Where they cannot, the box of points is halved until they can, or until it
is small enough to evaluate whole.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tilekernel.core.errors import LaunchError
from tilekernel.core.index import Atom, Index
from tilekernel.core.intervals import interval
from tilekernel.core.records import BoundsCheck

Box = dict[str, tuple[int, int]]

_POINTS_AT_ONCE = 1 << 16
_MOST_BOXES = 4000


def check_bounds(check: BoundsCheck, values: Mapping[str, int]) -> None:
    box = {axis.name: (0, int(axis.extent.evaluate(values)) - 1) for axis in check.axes}
    if any(last < 0 for _, last in box.values()):
        return
    extent = int(check.extent.evaluate(values))
    low, high = interval(check.position, lambda name: box.get(name) or (values[name], values[name]))
    if low >= 0 and high < extent:
        return
    known = {name: value for name, value in values.items() if name not in box}
    position = check.position.substitute(known)
    where = [condition.substitute(known) for condition in check.where]
    used = position.symbols.union(*(condition.symbols for condition in where))
    box = {name: ends for name, ends in box.items() if name in used}
    subject = f"{check.span}: the position `{check.subscript}` in {check.tensor}"
    for margin in (position, extent - 1 - position):
        point = _find_negative(margin, where, box, subject)
        if point is not None:
            named = {**point, **{name: values[name] for name in sorted(check.position.symbols & known.keys())}}
            at = ", ".join(f"{name} = {value}" for name, value in named.items() if "." not in name)
            raise LaunchError(
                f"{subject} is {position.evaluate(point)}{f' at {at}' if at else ''}, "
                f"outside an axis of length {extent}"
            )


def witnesses_of(margin: Index, where: Sequence[Index]) -> list[Index]:
    """If any of these is never negative, neither is `margin` where none of `where` is. The first is `margin`."""
    witnesses = [margin, *(margin - condition for condition in where)]
    return witnesses + [_without_quotients(witness) for witness in witnesses]


def _find_negative(margin: Index, where: Sequence[Index], whole: Box, subject: str) -> dict[str, int] | None:
    """A point at which `margin` is negative and none of `where` is."""
    witnesses, boxes = witnesses_of(margin, where), [whole]
    for _ in range(_MOST_BOXES):
        if not boxes:
            return None
        box = boxes.pop()
        if any(interval(witness, box.__getitem__)[0] >= 0 for witness in witnesses):
            continue
        if any(interval(condition, box.__getitem__)[1] < 0 for condition in where):
            continue
        if math.prod(last - first + 1 for first, last in box.values()) <= _POINTS_AT_ONCE:
            if (point := _search(margin, where, box)) is not None:
                return point
            continue
        name = max(box, key=lambda name: box[name][1] - box[name][0])
        first, last = box[name]
        middle = (first + last) // 2
        boxes += [box | {name: (middle + 1, last)}, box | {name: (first, middle)}]
    raise LaunchError(f"{subject} is too intricate to be proved inside its axis; under `pad` it needs no proof")


def _without_quotients(margin: Index) -> Index:
    """Has the sign of `margin`, with each `a // c` written as `(a - a % c) / c`, so that `a` can cancel."""
    divisors = {
        monomial[0]: divisor
        for monomial in margin.terms
        if len(monomial) == 1 and monomial[0].op == "div" and (divisor := monomial[0].args[1].constant)
    }
    scale = math.lcm(*divisors.values())
    scaled = margin * scale
    for atom, divisor in divisors.items():
        factor = margin.terms[(atom,)] * scale
        scaled += (atom.args[0] - atom.args[0] % divisor) * (factor // divisor) - atom.as_index * factor
    return scaled + (scale - 1)  # a multiple of `scale` that is negative stays so


def _search(margin: Index, where: Sequence[Index], box: Box) -> dict[str, int] | None:
    dtype = np.int64 if all(_fits_64_bits(index, box) for index in (margin, *where)) else object
    axes = (np.arange(last - first + 1).astype(dtype) + first for first, last in box.values())
    points = dict(zip(box, np.meshgrid(*axes, indexing="ij", sparse=True)))
    broken = np.asarray(margin.evaluate(points) < 0)
    for condition in where:
        broken = broken & (condition.evaluate(points) >= 0)
    if not broken.any():
        return None
    found = np.argwhere(broken)[0].tolist() or [0] * len(box)
    return {name: first + step for (name, (first, _)), step in zip(box.items(), found)}


def _fits_64_bits(index: Index, box: Box) -> bool:
    def fits(atom: Atom) -> bool:
        return all(_fits_64_bits(operand, box) for operand in atom.args)

    terms = (interval(Index({monomial: factor}), box.__getitem__) for monomial, factor in index.terms.items())
    reach = sum(max(-low, high) for low, high in terms) + sum(map(abs, index.terms.values()))
    return reach < 1 << 61 and all(fits(atom) for monomial in index.terms for atom in monomial)
