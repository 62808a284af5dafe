"""Layouts for reductions: where the terms of a register tile meet, and where their results then lie.

A result has the axes that are not reduced, and one more, which numbers the groups of threads that have not met.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tilekernel.passes.layout.algebra import Digit, Digits, Layout, count
from tilekernel.passes.layout.registers import ThreadLayout

Reach = Literal["thread", "wave", "workgroup"]  # within which the terms meet

LANES_PER_LINE = 8  # that cover a cache line of 128 bytes with the widest loads
_PARTIALS_IN_REGISTERS = 4  # one read of LDS


@dataclass(frozen=True)
class Folding:
    """The reduction of `axes` of a tile whose layout is `separated`. The lanes of a `wave` can read each other."""

    source: ThreadLayout
    axes: tuple[int, ...]
    wave: int

    def _is_reduced(self, digit: Digit) -> bool:
        return digit.stride != 0 and digit.axis in self.axes

    def _threads(self) -> list[tuple[Digit, Literal["own", "lanes", "waves"]]]:
        """The digits of a thread's number. Lanes can meet only if they differ in whole bits."""
        assert self.source.separated is not None
        found: list[tuple[Digit, Literal["own", "lanes", "waves"]]] = []
        for digit in self.source.separated.inputs[1]:
            weight = count(each for each, _ in found)
            if self._is_reduced(digit):
                low = math.gcd(digit.size, self.wave // weight) if self.wave % weight == 0 else 1
                found += [(replace(digit, size=low), "lanes")]
                found += [(Digit(digit.size // low, digit.axis, digit.stride * low), "waves")]
            else:
                found.append((digit, "own"))
        return found

    def distances(self) -> list[int]:
        """Between the lanes that meet in turn, each a power of two."""
        found, weight = [], 1
        for digit, role in self._threads():
            found += [weight << bit for bit in range(digit.size.bit_length() - 1) if role == "lanes"]
            weight *= digit.size
        return found

    def groups(self, reach: Reach) -> int:
        """How many states each result is left with."""
        return count(digit for digit, role in self._threads() if role in _APART[reach])

    def result(self, reach: Reach) -> ThreadLayout:
        """Threads that have met hold copies."""
        threads, groups = [], 1
        for digit, role in self._threads():
            apart = role in _APART[reach]
            threads.append(self._own(digit) if role == "own" else Digit(digit.size, self._last, groups * apart))
            groups *= digit.size if apart else 1
        return self._with((), threads)

    def regrouped(self) -> ThreadLayout:
        """For the states that the waves are left with, such that each wave can fold them all to the same `result`."""
        groups = self.groups("wave")
        lanes = count(digit for digit, role in self._threads() if role == "lanes")
        shared = math.gcd(lanes, groups // math.gcd(groups, _PARTIALS_IN_REGISTERS))
        threads, stride = [], groups // shared
        for digit, role in self._threads():
            taken = math.gcd(digit.size, groups // stride) if role == "lanes" else 1
            rest = self._own(digit) if role == "own" else Digit(digit.size // taken)
            threads += [Digit(taken, self._last, stride), rest]
            stride *= taken
        return self._with((Digit(groups // shared, self._last, 1),), threads)

    @property
    def _last(self) -> int:
        return self.source.layout.rank - len(self.axes)

    def _own(self, digit: Digit) -> Digit:
        return replace(digit, axis=digit.axis - sum(axis < digit.axis for axis in self.axes))

    def _with(self, fastest: Digits, threads: Sequence[Digit]) -> ThreadLayout:
        assert self.source.separated is not None
        points, _, steps = (
            tuple(self._own(digit) for digit in digits if not self._is_reduced(digit))
            for digits in self.source.separated.inputs
        )
        return ThreadLayout(Layout(self._last + 1, (fastest + points, (*threads, *steps))), count(threads))


_APART = {"thread": ("lanes", "waves"), "wave": ("waves",), "workgroup": ()}


def meeting_lanes(wave: int, block: int) -> int:
    """The lanes that can read each other. A last wave that is partly filled cannot shuffle."""
    return wave if block % wave == 0 else 1


def power_of_two_above(number: int) -> int:
    """The least that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()


def power_of_two_below(number: int) -> int:
    """The greatest that is at most `number`, or else 1."""
    return 1 << max(number.bit_length() - 1, 0)


def layout_for_folding(
    extents: Sequence[int], reduced: Collection[int], fastest: int, width: int, block: int
) -> ThreadLayout:
    """Lanes cover a cache line along `fastest`, `width` elements each. Beyond that, few threads share a result."""
    sub = [width if axis == fastest else 1 for axis in range(len(extents))]
    pieces, threads = [-(-extent // size) for extent, size in zip(extents, sub)], [1] * len(extents)
    wishes = sorted(range(len(extents)), key=lambda axis: (axis in reduced, axis == fastest, -axis))

    def give(axis: int, most: int) -> None:
        room = power_of_two_below(block // math.prod(threads))
        threads[axis] *= min(max(most // threads[axis], 1), room)

    give(fastest, min(power_of_two_above(pieces[fastest]), LANES_PER_LINE))
    for axis in wishes:
        give(axis, pieces[axis] & -pieces[axis])  # as far as no lane idles
    for axis in wishes:
        give(axis, power_of_two_above(pieces[axis]))
    order = sorted(range(len(extents)), key=lambda axis: (axis == fastest, axis in reduced))
    threads[order[0]] = max(min(threads[order[0]] * (block // math.prod(threads)), pieces[order[0]]), threads[order[0]])
    return ThreadLayout.blocked(extents, sub, threads, order)
