"""Which thread holds which elements of a tile, and in which of its registers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilekernel.core.caching import cached_property
from tilekernel.core.index import Index, symbol
from tilekernel.passes.layout.algebra import Digit, Digits, Layout, count, cut
from tilekernel.passes.layout.blocks import STEP, THREAD, Blocks

Table = np.ndarray[Any, Any]  # by thread, then by register

REGISTER, LANE = 0, 1  # the counters of a layout that `ThreadLayout.of` takes

_TEXT = re.compile(r"rank (\d+); points(.*); dealt(.*); to (\d+) threads")
_DIGIT = re.compile(r" (\d+)x(\d+)@(\d+)")


@dataclass(frozen=True)
class ThreadLayout:
    """Pieces are dealt to the first `threads` threads in turn, one to each at every *step*. Other threads idle.

    `layout` takes a point of a piece, and the piece's number `thread + threads * step`, to a position. That the two
    share a counter lets a row of 12 pieces go to 256 threads. A thread's registers count points, and then steps.
    A register holds nothing if its position is past the tile's shape. Threads that differ only in a digit of stride 0
    hold copies, and the first of them is their *leader*.
    """

    layout: Layout
    threads: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "threads", min(self.threads, self.layout.sizes[1]))

    @staticmethod
    def of(layout: Layout, per_step: int) -> "ThreadLayout":
        """From a layout over a register's and a thread's number. `per_step` registers make a piece."""
        registers, threads = layout.inputs
        points, steps = cut(registers, 1, per_step), cut(registers, per_step, count(registers) // per_step)
        assert points is not None and steps is not None
        return ThreadLayout(Layout(layout.rank, (points, threads + steps)), count(threads))

    @staticmethod
    def dealt(sub: Sequence[int], order: Sequence[tuple[int, int]], threads: int) -> "ThreadLayout":
        """Deals out blocks of shape `sub`. `order` has an axis and a count for each digit, the fastest first."""
        layout = Layout(len(sub), (_block(sub), ()))
        for axis, times in order:
            layout = layout.tiled(1, times, axis)
        return ThreadLayout(layout, threads)

    @staticmethod
    def cyclic(extents: Sequence[int], sub: Sequence[int], order: Sequence[int], block: int) -> "ThreadLayout":
        """Deals the blocks to the threads in turn. `order` lists the axes, slowest first."""
        return ThreadLayout.dealt(sub, [(axis, -(-extents[axis] // sub[axis])) for axis in reversed(order)], block)

    @staticmethod
    def blocked(
        extents: Sequence[int], sub: Sequence[int], threads: Sequence[int], order: Sequence[int]
    ) -> "ThreadLayout":
        """A pattern of `threads` blocks along each axis, numbered in `order` and repeated to cover `extents`."""
        repeats = [(axis, -(-extent // (sub[axis] * threads[axis]))) for axis, extent in enumerate(extents)]
        pattern = [(axis, threads[axis]) for axis in reversed(order)]
        return ThreadLayout.dealt(sub, pattern + repeats[::-1], math.prod(threads))

    def repeated(self, times: int, axis: int) -> "ThreadLayout":
        """Copies lie end to end along `axis`, each in as many further threads. The steps must fill the threads."""
        points, dealt = self.layout.inputs
        threads, steps = cut(dealt, 1, self.threads), cut(dealt, self.threads, self.steps)
        assert threads is not None and steps is not None
        own = Layout(self.layout.rank, (points + steps, threads))
        return ThreadLayout.of(own.tiled(LANE, times, axis), self.per_step)

    def __str__(self) -> str:
        """Each digit is `SIZExSTRIDE@AXIS`."""
        points, dealt = ("".join(f" {d.size}x{d.stride}@{d.axis}" for d in digits) for digits in self.layout.inputs)
        return f"rank {self.layout.rank}; points{points}; dealt{dealt}; to {self.threads} threads"

    @staticmethod
    def parse(text: str) -> "ThreadLayout":
        """Reads what `str` prints. Raises `ValueError` on anything else."""
        if match := _TEXT.fullmatch(text):
            rank, found = int(match[1]), (_DIGIT.findall(part) for part in (match[2], match[3]))
            inputs = tuple(tuple(Digit(int(n), int(axis), int(step)) for n, step, axis in each) for each in found)
            parsed = ThreadLayout(Layout(rank, inputs), int(match[4]))
            on_its_axes = all(digit.axis < rank for digits in inputs for digit in digits if digit.stride)
            if str(parsed) == text and parsed.threads and on_its_axes:
                return parsed
        raise ValueError(f"malformed register layout {text!r}")

    @property
    def per_step(self) -> int:
        return self.layout.sizes[0]

    @property
    def steps(self) -> int:
        return -(-self.layout.sizes[1] // self.threads)

    @property
    def registers(self) -> int:
        """How many elements each thread has room for."""
        return self.steps * self.per_step

    @property
    def sub(self) -> tuple[int, ...]:
        """The shape of a piece."""
        return Layout(self.layout.rank, self.layout.inputs[:1]).extents

    @property
    def is_in_blocks(self) -> bool:
        """Whether a piece has no gaps."""
        return math.prod(self.sub) == self.per_step

    @cached_property
    def _ends_outside(self) -> bool:
        """Whether a number that is past the last piece's has a position that is past the tile."""
        last = self.layout.inputs[1][-1:]
        return any(digit.stride and digit.size * digit.stride >= self.layout.extents[digit.axis] for digit in last)

    @cached_property
    def separated(self) -> Layout | None:
        """The same over a point, a thread and a step. `None` if a digit is shared between the last two."""
        points, dealt = self.layout.inputs
        threads, steps = cut(dealt, 1, self.threads), cut(dealt, self.threads, self.steps)
        if threads is None or steps is None or (count(dealt) % self.threads and not self._ends_outside):
            return None
        return Layout(self.layout.rank, (points, threads, steps))

    @cached_property
    def _copies(self) -> Layout:
        """From a piece's number to how far that is past its leader's."""
        dealt = self.layout.inputs[1]
        return Layout(1, (tuple(Digit(d.size, 0, 0 if d.stride else count(dealt[:n])) for n, d in enumerate(dealt)),))

    def covers(self, shape: Sequence[int]) -> bool:
        """Whether each element of such a tile has exactly one place, apart from copies."""
        fits = len(shape) == self.layout.rank and all(a >= b for a, b in zip(self.layout.extents, shape))
        return fits and self.layout.invert() is not None

    def through(self, view: Layout) -> "ThreadLayout | None":
        """The layout of what lies at `view(*position)`. Registers of a thread that then repeat become one."""
        if (composed := view.compose(self.layout)) is None:
            return None
        points, dealt = composed.without_repeats().inputs[0], composed.inputs[1]
        if not all(digit.stride for digit in dealt):
            if self.separated is None or (parts := view.compose(self.separated)) is None:
                return None
            dealt = parts.inputs[1] + parts.without_repeats().inputs[2]
        return ThreadLayout(Layout(view.rank, (points, dealt)), self.threads)

    def in_blocks(self) -> "ThreadLayout":
        """With each thread's registers in an order in which every piece is a row-major block, as a map needs."""
        if self.is_in_blocks:
            return replace(self, layout=Layout(self.layout.rank, (_block(self.sub), self.layout.inputs[1])))
        runs = self.in_blocks_of(self.layout.extents).sub
        longest = max(reversed(range(len(runs))), key=runs.__getitem__)
        return self.in_blocks_of([run if axis == longest else 1 for axis, run in enumerate(runs)])

    def in_blocks_of(self, most: Sequence[int]) -> "ThreadLayout":
        """Likewise, with the largest blocks of neighbours that a thread holds and whose sides divide `most`."""
        assert self.separated is not None
        points, threads, steps = self.separated.inputs
        rest, sub = list(points + steps), [1] * len(most)
        for place, digit in sorted(enumerate(rest), key=lambda each: each[1].stride):
            if digit.stride == sub[digit.axis]:
                taken = math.gcd(digit.size, most[digit.axis] // sub[digit.axis])
                sub[digit.axis] *= taken
                rest[place] = Digit(digit.size // taken, digit.axis, digit.stride * taken)
        return ThreadLayout(Layout(len(sub), (_block(sub), (*threads, *rest))), self.threads)

    def blocks(self, leaders: bool = False) -> Blocks:
        """The formulas of a layout that is `in_blocks`. With `leaders`, the threads that hold copies idle."""
        assert self.layout.inputs[0] == _block(self.sub)
        thread, step = symbol(THREAD), symbol(STEP)
        number = thread + step * self.threads
        origin = self.separated(0, thread, step) if self.separated else self.layout(0, number)
        limits = [] if self.steps == 1 and self._ends_outside else [self.threads - 1 - thread]
        if self.layout.sizes[1] % self.threads and not self._ends_outside:
            limits.append(self.layout.sizes[1] - 1 - number)
        if leaders and (distance := self._copies(thread)[0]) != 0:
            limits.append(-distance)
        return Blocks(tuple(map(Index.of, origin)), self.sub, self.steps, tuple(limits))

    def position(self, thread: Any, register: Any) -> list[Any]:
        return self.layout(register % self.per_step, thread + register // self.per_step * self.threads)

    def locate(self, position: Sequence[Any], near: Any) -> tuple[Any, Any]:
        """The thread and the register that hold a position. Of several threads, the one most like the thread `near`."""
        inverse = self.layout.invert()
        assert inverse is not None
        point, number = inverse(*position)
        thread = number % self.threads + self._copies(near % self.threads)[0]
        return thread, number // self.threads * self.per_step + point

    def table(self, shape: Sequence[int], leaders: bool = False) -> tuple[list[Table], Table]:
        """The position in each register of each thread, and which of them hold an element of such a tile."""
        thread, register = np.ogrid[: self.threads, : self.registers]
        held = thread + register // self.per_step * self.threads < self.layout.sizes[1]
        if leaders:
            held = held & (self._copies(thread)[0] == 0)
        position = [np.broadcast_to(each, held.shape) for each in self.position(thread, register)]
        for along, size in zip(position, shape, strict=True):
            held = held & (along < size)
        return position, held


def _block(sub: Sequence[int]) -> Digits:
    return tuple(Digit(size, axis, 1) for axis, size in reversed(list(enumerate(sub))) if size > 1)
