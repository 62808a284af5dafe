"""The algebra of layouts: functions from counters, such as a register's and a lane's number, to positions in a tile.

Each counter is written in a mixed radix, and each of its digits moves the position along one axis:

    Layout(rank=2, inputs=(
        (Digit(4, axis=1, stride=1),),                                # register r:  column r
        (Digit(16, axis=0, stride=1), Digit(4, axis=1, stride=4)),    # lane l:  row l % 16, column l // 16 * 4
    ))

Sizes need not be powers of two. A layout is always in normal form, so equal functions compare equal.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilekernel.core.caching import cached_property


@dataclass(frozen=True)
class Digit:
    """It takes `size` values, each `stride` further along `axis`. With stride 0, all of them are the same place."""

    size: int
    axis: int = 0
    stride: int = 0


Digits = tuple[Digit, ...]  # the fastest first


def count(digits: Iterable[Digit]) -> int:
    """How many values the digits take together."""
    return math.prod(digit.size for digit in digits)


def _merged(digits: Iterable[Digit]) -> Digits:
    """Drops the digits of size 1, and joins each to the one before if it carries on where that one stops."""
    result: list[Digit] = []
    for digit in (digit if digit.stride else Digit(digit.size) for digit in digits if digit.size > 1):
        if result and (digit.axis, digit.stride) == (result[-1].axis, result[-1].size * result[-1].stride):
            result[-1] = replace(result[-1], size=result[-1].size * digit.size)
        else:
            result.append(digit)
    return tuple(result)


def cut(digits: Digits, stride: int, size: int) -> Digits | None:
    """The digits that `size` values of a counter, `stride` apart, run through. `None` if they do not divide."""
    taken: list[Digit] = []
    for digit in digits[:-1]:
        if stride % digit.size == 0:
            stride //= digit.size
            continue
        share = min(digit.size // stride, size)
        if digit.size % (stride * max(share, 1)) or size % share:
            return None
        taken.append(Digit(share, digit.axis, digit.stride * stride))
        size, stride = size // share, 1
        if size == 1:
            break
    last = digits[-1] if digits else Digit(1)
    return _merged([*taken, Digit(size, last.axis, last.stride * stride)])


@dataclass(frozen=True)
class Layout:
    """`inputs` has the digits of each counter. The slowest is not reduced, so a counter can run past its size."""

    rank: int
    inputs: tuple[Digits, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", tuple(map(_merged, self.inputs)))

    @staticmethod
    def identity(shape: Sequence[int]) -> "Layout":
        return Layout(len(shape), tuple((Digit(size, axis, 1),) for axis, size in enumerate(shape)))

    def __call__(self, *counters: Any) -> list[Any]:
        """The position. The counters may be integers, NumPy arrays or formulas."""
        position: list[Any] = [0] * self.rank
        for number, digits in zip(counters, self.inputs, strict=True):
            for later, digit in zip(reversed(range(len(digits))), digits):
                if digit.stride:
                    value = number % digit.size if later else number
                    position[digit.axis] = position[digit.axis] + value * digit.stride
                number = number // digit.size if later else number
        return position

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many values each counter takes."""
        return tuple(map(count, self.inputs))

    @cached_property
    def extents(self) -> tuple[int, ...]:
        """The smallest box that holds all of its positions."""
        return tuple(1 + sum((d.size - 1) * d.stride for d, _, _ in self._on(axis)) for axis in range(self.rank))

    def _on(self, axis: int) -> list[tuple[Digit, int, int]]:
        """The digits that move along an axis, by stride, each with its counter and its weight in that counter."""
        found = [
            (digit, number, count(digits[:place]))
            for number, digits in enumerate(self.inputs)
            for place, digit in enumerate(digits)
            if digit.stride and digit.axis == axis
        ]
        return sorted(found, key=lambda each: each[0].stride)

    def compose(self, inner: "Layout") -> "Layout | None":
        """The layout of `self(*inner(...))`. `None` if that has no digits, as the two radices do not divide."""
        for axis, digits in enumerate(self.inputs):
            pairs = itertools.pairwise(digit for digit, _, _ in inner._on(axis))
            if len(digits) > 1 and any(high.stride < low.stride * low.size for low, high in pairs):
                return None  # digits that overlap could carry into each other
        inputs = []
        for digits in inner.inputs:
            parts = [cut(self.inputs[d.axis], d.stride, d.size) if d.stride else (d,) for d in digits]
            if None in parts:
                return None
            inputs.append(tuple(digit for part in parts for digit in part or ()))
        return Layout(self.rank, tuple(inputs))

    def invert(self) -> "Layout | None":
        """From a position to the least counters that reach it. `None` if its digits leave gaps or overlap."""
        inputs = []
        for axis in range(self.rank):
            digits: list[Digit] = []
            for digit, number, weight in self._on(axis):
                if digit.stride != count(digits):
                    return None
                digits.append(Digit(digit.size, number, weight))
            inputs.append(tuple(digits))
        return Layout(len(self.inputs), tuple(inputs))

    def slice(self, axis: int) -> "Layout":
        """Without an axis. The digits that moved along it now repeat, as for a vector that is broadcast along it."""

        def moved(digit: Digit) -> Digit:
            return Digit(digit.size) if digit.axis == axis else replace(digit, axis=digit.axis - (digit.axis > axis))

        return Layout(self.rank - 1, tuple(tuple(map(moved, digits)) for digits in self.inputs))

    def without_repeats(self) -> "Layout":
        return Layout(self.rank, tuple(tuple(digit for digit in digits if digit.stride) for digits in self.inputs))

    def transposed(self) -> "Layout":
        """With its axes in the opposite order."""
        inputs = (tuple(replace(d, axis=self.rank - 1 - d.axis) for d in digits) for digits in self.inputs)
        return Layout(self.rank, tuple(inputs))

    def tiled(self, counter: int, times: int, axis: int | None) -> "Layout":
        """A new slowest digit of a counter lays copies end to end along `axis`. With none, they are in one place."""
        return self._extended(counter, Digit(times) if axis is None else Digit(times, axis, self.extents[axis]))

    def interleaved(self, counter: int, times: int, axis: int) -> "Layout":
        """Like `tiled`, but the copies take the positions along the axis in turn."""
        spread = self.along(axis, Layout(1, ((Digit(self.extents[axis], 0, times),),)))
        return spread._extended(counter, Digit(times, axis, 1))

    def _extended(self, counter: int, digit: Digit) -> "Layout":
        return Layout(self.rank, tuple((*old, digit) if n == counter else old for n, old in enumerate(self.inputs)))

    def along(self, axis: int, renumbering: "Layout") -> "Layout":
        """With the positions on one axis passed through a layout that has one counter and one axis."""
        inputs = list(Layout.identity(self.extents).inputs)
        inputs[axis] = tuple(replace(digit, axis=axis) for digit in renumbering.inputs[0])
        composed = Layout(self.rank, tuple(inputs)).compose(self)
        if composed is None:
            raise ValueError(f"the digits of {renumbering} do not divide those of {self}")
        return composed
