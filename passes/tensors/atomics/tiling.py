"""How the points of a whole-tensor `atomic` are dealt to tiles and threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, product
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import LARGE, Unit
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.tensors.atomics.covers import Boxes, Cover, Stream
from tilekernel.passes.threads.atomic.instructions import atomic_width

_STEPS = 4  # loads that a thread has in flight
_MOST_POINTS = 32  # of a tile for one thread
_ROW_LANES = 64
# A scatter into more than the caches hold goes strip by strip, so that each line of the target is fetched once.
_CACHED_BYTES = 16 << 20
_STRIP_BYTES = 256


@dataclass(frozen=True)
class Tiling:
    """A tile has one axis for each of `covers`, and `threads` threads along it."""

    covers: tuple[Cover, ...]
    threads: tuple[int, ...]
    layout: ThreadLayout


class Planner:
    def __init__(self, unit: Unit, statement: st.Statement) -> None:
        self.unit, self.statement = unit, statement
        self.points = product(axis.extent for axis in statement.axes)
        self.is_large = unit.expects_at_most(LARGE, self.points) and unit.at_most(1, self.points)
        names = {axis.name for axis in statement.axes}
        self._reads = sorted(statement.reads(), key=lambda read: -len(st.symbols_of(read) & names))
        self.axes = sorted(statement.axes, key=self._slowness, reverse=True)

    def _slope(self, access: st.Access, axis: st.Axis) -> Index | None:
        return self.unit.tensor(access.buffer).offset(access.at).coefficient(axis.name)

    def _slowness(self, axis: st.Axis) -> tuple[bool, float]:
        """By the read that has most axes. Its own order stands in for strides that are not known."""
        lead = self._reads[0] if self._reads else self.statement.target
        places = [number for number, position in enumerate(lead.at) if axis.name in position.symbols]
        return self._slope(lead, axis) not in (1, -1), -places[-1] if places else math.inf

    def _row(self, axes: Sequence[st.Axis], with_target: bool) -> int:
        """Where the last of `axes` that are contiguous together in every read, and perhaps in the target, begin."""
        start, accesses = max(len(axes) - 1, 0), self._reads + [self.statement.target] * with_target
        while start and all(self._continues(each, *axes[start - 1 : start + 1]) for each in accesses):
            start -= 1
        return start

    def _continues(self, access: st.Access, outer: st.Axis, inner: st.Axis) -> bool:
        slope = self._slope(access, inner)
        return slope is not None and self._slope(access, outer) == slope * inner.extent

    def _load_width(self, axes: Sequence[st.Axis]) -> int:
        """As wide as the loads can be, unless rows are so short that much of each last vector would be wasted."""
        sizes = [read.type.whole_bytes for read in self._reads if axes and self._slope(read, axes[-1]) in (1, -1)]
        width = MAX_ACCESS_BYTES // max(sizes, default=MAX_ACCESS_BYTES)
        row = product(axis.extent for axis in axes[self._row(axes, with_target=False) :])
        wasteful = width > 1 and self.is_large and self.unit.expects(at_least(2 * width, row), row % width)
        return 1 if wasteful else width

    def _cover(self, axes: Sequence[st.Axis], start: int, width: int, vectors: int, strip: int | None = None) -> Cover:
        shape = self.statement.schedule.get("tile")
        if isinstance(shape, tuple):
            sizes = dict(zip(reversed(self.statement.axes), reversed(shape)))
            return Boxes(axes, [sizes.get(axis, 1) for axis in axes])
        return Stream(axes[:start], axes[start:], width, vectors, strip if start else None)

    def stream(self, block: int) -> Tiling:
        """A tile of one axis, in which each thread has as many neighbouring points as a load can fetch."""
        return self._flat(self.axes, self._row(self.axes, with_target=False), self._load_width(self.axes), block)

    def scatter(self, block: int) -> Tiling:
        """A tile of one axis, along which the updates are coalesced if they can be."""
        target = self.statement.target
        dense = [axis for axis in self.axes if self._slope(target, axis) in (1, -1)]
        if not dense:
            return self.stream(block)
        axes = [axis for axis in self.axes if axis != dense[-1]] + dense[-1:]
        width = atomic_width(Scope(self.unit).within(axes), self.statement, axes[-1].name)
        size, per_strip = product(self.unit.tensor(target.buffer).shape), target.type.count_in(_STRIP_BYTES)
        in_strips = self.unit.holds(
            at_least(target.type.nbytes(size), _CACHED_BYTES),
            at_least(self.points, 2 * size),
            at_least(axes[-1].extent, 2 * per_strip),
        )
        strip = per_strip // width if in_strips else None
        return self._flat(axes, self._row(axes, with_target=True), width, block, strip)

    def _flat(self, axes: Sequence[st.Axis], start: int, width: int, block: int, strip: int | None = None) -> Tiling:
        cover = self._cover(axes, start, width, block * min(_STEPS, _MOST_POINTS // width), strip)
        return Tiling((cover,), (block,), ThreadLayout.cyclic([cover.length], [min(width, cover.length)], [0], block))

    def reduction(self, reduced: Sequence[st.Axis], block: int) -> Tiling:
        """A tile of two axes: the kept points, then the reduced ones."""
        groups = [[axis for axis in self.axes if (axis in reduced) == wanted] for wanted in (False, True)]
        fast = int(self.axes[-1] in reduced)
        widths, threads, steps = [1, 1], [1, 1], [1, 1]
        widths[fast] = self._load_width(groups[fast])
        counts = [product(axis.extent for axis in group) // width for group, width in zip(groups, widths)]
        threads[fast] = min(self._row_lanes(counts[fast], counts[1 - fast], block), block)
        threads[1 - fast] = block // threads[fast]
        if self.is_large:
            along = int(self.unit.expects(at_least(counts[1], threads[1] * _STEPS)))
            steps[along] = min(_STEPS, _MOST_POINTS // widths[fast])
        starts = [self._row(group, with_target=False) for group in groups]
        covers = tuple(self._cover(groups[k], starts[k], widths[k], threads[k] * steps[k]) for k in (0, 1))
        lengths = [cover.length for cover in covers]
        sub = [math.gcd(width, length) for width, length in zip(widths, lengths)]
        return Tiling(covers, tuple(threads), ThreadLayout.blocked(lengths, sub, threads, [1 - fast, fast]))

    def _row_lanes(self, vectors: Index, rows: Index, block: int) -> int:
        """The threads along the source's dense axis. The classes are coarse, as each is a variant."""
        if rows == 1 or (self.is_large and self.unit.expects_at_most(rows, 2)):
            return block
        if self.is_large:
            for lanes in (4, 16):
                if self.unit.expects_at_most(vectors, 2 * lanes):
                    return lanes
        return _ROW_LANES
