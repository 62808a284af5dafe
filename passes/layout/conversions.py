"""What it takes to bring the elements of a register tile to the threads that want them.

The answer comes from a table of every register of every thread, so it is exact for any pair of layouts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tilekernel.core.index import Index
from tilekernel.core.statements import Axis
from tilekernel.passes.layout.algebra import Digit, Layout, cut
from tilekernel.passes.layout.registers import Table, ThreadLayout

_WORD_BITS = 32
_MOST_SHUFFLES = 2  # for each word of the result, as a trip through LDS takes two accesses


@dataclass(frozen=True)
class Shuffle:
    """The registers `results` all come from one other lane, out of the one of `choices` that the receiver asks for."""

    results: range
    choices: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Swap:
    """Both lanes of a pair take a register from the lower or the higher one: each its own of two `registers`."""

    registers: tuple[int, int]
    from_high: bool


@dataclass(frozen=True)
class _Sources:
    """For each register of each thread that is `wanted`, the thread and the register that hold its element now."""

    threads: Table
    registers: Table
    wanted: Table

    @staticmethod
    def of(source: ThreadLayout, position: Sequence[Table], wanted: Table) -> "_Sources":
        threads, registers = source.locate(position, np.arange(len(wanted))[:, None])
        return _Sources(np.broadcast_to(threads, wanted.shape), np.broadcast_to(registers, wanted.shape), wanted)

    def stay_within(self, group: int) -> bool:
        """Whether no element leaves its group of that many neighbouring threads."""
        own = np.arange(len(self.wanted))[:, None]
        return bool((self.threads // group == own // group)[self.wanted].all())

    def permutation(self) -> tuple[int, ...] | None:
        chosen = np.where(self.wanted, self.registers, 0).max(axis=0)
        same_in_all = (self.registers == chosen)[self.wanted].all()
        return tuple(chosen.tolist()) if same_in_all and self.stay_within(1) else None

    def swaps(self, distance: int) -> tuple[Swap, ...] | None:
        own = np.arange(len(self.wanted))[:, None]
        high = self.threads[0] == distance
        if len(own) % (2 * distance) or not (self.threads == own & ~distance | high * distance).all():
            return None
        registers = self.registers[0], self.registers[distance]
        if not (self.registers == np.where(own & distance, registers[1], registers[0])).all():
            return None
        return tuple(Swap((int(first), int(second)), bool(each)) for first, second, each in zip(*registers, high))

    def shuffles(self, width: int) -> tuple[Shuffle, ...] | None:
        """Of `width` registers each. `None` unless each such group comes from one lane."""
        found = []
        for first in range(0, self.wanted.shape[1], width):
            part = np.s_[:, first : first + width]
            threads, wanted = self.threads[part], self.wanted[part]
            if (wanted != wanted[:, :1]).any() or (threads != threads[:, :1])[wanted].any():
                return None
            choices = np.unique(self.registers[part][wanted[:, 0]], axis=0)
            if len(set(choices[:, 0])) < len(choices):  # the first register must tell the choices apart
                return None
            found.append(Shuffle(range(first, first + width), tuple(map(tuple, choices.tolist()))))
        return tuple(found)


@lru_cache(maxsize=256)
def permutation(source: ThreadLayout, result: ThreadLayout, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """For each register of `result`, the one of `source` that has its element in the same thread, if all have one."""
    if source == result:
        return tuple(range(result.registers))
    return _Sources.of(source, *result.table(shape)).permutation()


@lru_cache(maxsize=256)
def shuffles(
    source: ThreadLayout, result: ThreadLayout, shape: tuple[int, ...], bits: int, wave: int
) -> tuple[Shuffle, ...] | None:
    """The exchanges between lanes that convert a tile of `bits`-bit elements. `None` if it is better left to LDS."""
    sources, width = _Sources.of(source, *result.table(shape)), max(_WORD_BITS // bits, 1)
    if not sources.stay_within(wave):
        return None
    while result.registers % width or (found := sources.shuffles(width)) is None:
        width //= 2
    words = -(-result.registers * min(bits, _WORD_BITS) // _WORD_BITS)
    return found if sum(len(each.choices) for each in found) <= _MOST_SHUFFLES * words else None


def swaps(source: ThreadLayout, result: ThreadLayout, shape: tuple[int, ...], distance: int) -> tuple[Swap, ...] | None:
    """For each register of `result`, if all come from an exchange between lanes that far apart."""
    return _Sources.of(source, *result.table(shape)).swaps(distance)


def with_longer_runs(layout: ThreadLayout, distance: int) -> ThreadLayout | None:
    """Where lanes `distance` apart hold neighbouring runs at each step, each takes both runs of every other step."""
    if layout.separated is None or layout.threads % (2 * distance) or layout.steps % 2:
        return None
    points, threads, steps = layout.separated.inputs
    if len(points) != 1 or cut(threads, distance, 2) != (Digit(2, points[0].axis, points[0].size),):
        return None
    lanes = cut(threads, 1, distance), cut(steps, 1, 2), cut(threads, 2 * distance, layout.threads // (2 * distance))
    parts = (*lanes, cut(steps, 2, layout.steps // 2))
    if None in parts or points[0].stride != 1:
        return None
    run, dealt = replace(points[0], size=2 * points[0].size), tuple(digit for part in parts for digit in part or ())
    return ThreadLayout(Layout(layout.layout.rank, ((run,), dealt)), layout.threads)


def is_convertible(source: ThreadLayout, result: ThreadLayout, shape: tuple[int, ...], bits: int, wave: int) -> bool:
    """Whether a `tk.convert_layout` can do it."""
    if permutation(source, result, shape) is not None:
        return True
    return wave > 1 and shuffles(source, result, shape, bits, wave) is not None


@lru_cache(maxsize=256)
def registers_read(
    source: ThreadLayout,
    shape: tuple[int, ...],
    at: tuple[Index, ...],
    axes: tuple[Axis, ...],
    layout: ThreadLayout,
    leaders: bool,
) -> tuple[int, ...] | None:
    """For each point that a thread of a map takes, its own register that holds the tile's element `at`.

    `None` if some point needs another thread's. A position outside the tile needs none.
    """
    names, extents = [axis.name for axis in axes], tuple(axis.extent.offset for axis in axes)
    if not all(position.symbols.issubset(names) for position in at):
        return None
    if extents == shape and list(map(str, at)) == names and source == layout:
        return permutation(source, layout, shape)
    points, wanted = layout.table(extents, leaders)
    position = [np.broadcast_to(each.evaluate(dict(zip(names, points))), wanted.shape) for each in at]
    for along, size in zip(position, shape):
        wanted = wanted & (along >= 0) & (along < size)
    return _Sources.of(source, position, wanted).permutation()
