"""The schedules worth trying. A knob is one key at one site, with the values to try from where it stands."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilekernel.compiler.clauses import Site, is_tunable, sites
from tilekernel.compiler.program import Definition, For, Grid, Kernel, within
from tilekernel.core import launch_facts
from tilekernel.core.elements import Element
from tilekernel.core.index import symbol, total
from tilekernel.core.schedule import ScheduleValue
from tilekernel.core.statements import Access, Apply, Axis, Dot, Expr, Statement, symbols_of, walk
from tilekernel.passes.targets.target import Target

_BLOCKS = (128, 256, 512, 1024)
_SIDES = (32, 64, 128, 256)
_MOVE_TILE_BYTES = range(4 << 10, (64 << 10) + 1)
_DEPTH_BYTES = 128
# What must be unset, in the checked program, for a knob to be free.
_SETTLED_BY = {"occupancy": ("occupancy", "groups")}


@dataclass(frozen=True)
class Knob:
    site: int
    key: str
    values: tuple[ScheduleValue, ...]
    longest: tuple[int, ...] = ()  # of a tile, the most that is any use on each axis

    def alternatives(self, current: ScheduleValue | None) -> list[ScheduleValue]:
        """A tile that has been chosen is refined, by doubling or halving a side."""
        if not isinstance(current, tuple):
            return [value for value in self.values if value != current]
        return [
            (*current[:axis], side, *current[axis + 1 :])
            for axis, length in enumerate(current)
            for side in (2 * length, length // 2)
            if length > 1 and 1 < side <= self.longest[axis] and side & (side - 1) == 0
        ]


def knobs_of(kernel: Kernel, target: Target, facts: Mapping[str, int]) -> list[Knob]:
    """Keys that the source or an override sets have none, and nor do those that could break `reduce = invariant`."""
    knobs, reduced = [], set[str]()
    for number, site in enumerate(sites(kernel)):
        choices, tiles = _choices(site, target), None
        if isinstance(site, Statement):
            follows = any(read.buffer in reduced for read in site.reads())
            if dot := _product(site):
                tiles = _product_tiles(site, dot, facts)
            elif follows or site.reductions():
                reduced.add(site.target.buffer)
                choices = _reduction_choices(site, starts=not follows)
            elif isinstance(site, Definition):
                continue
            elif not site.combine:
                tiles = _move_tiles(site, facts)
        if tiles and "tile" not in site.schedule:
            knobs.append(Knob(number, "tile", tuple(dict.fromkeys(tiles[0])), tiles[1]))
        knobs += [Knob(number, key, tuple(values)) for key, values in choices if _is_free(site, key)]
    return [knob for knob in knobs if knob.values and is_tunable(kernel, knob.key)]


def _statements(site: Site) -> list[Statement]:
    return [site] if isinstance(site, Statement) else [n for n in within(site.body) if isinstance(n, Statement)]


def _product(statement: Statement) -> Dot | None:
    return next((node for node in walk(statement.value) if isinstance(node, Dot)), None)


def _is_free(site: Site, key: str) -> bool:
    if key in ("via", "load_cache", "store_cache"):  # the checker has passed these on to the statements
        return any(key not in statement.schedule for statement in _statements(site))
    return site.schedule.keys().isdisjoint(_SETTLED_BY.get(key, (key,)))


def _choices(site: Site, target: Target) -> Iterator[tuple[str, Iterable[ScheduleValue]]]:
    """The keys that matter most come first."""
    multiplies = any(map(_product, _statements(site)))
    atomic = isinstance(site, Statement) and site.combine and not multiplies
    if atomic:
        yield "space", ("global", "lds")
    elif not isinstance(site, Grid):
        yield "stages", (1, 2, 3, 4, 6) if multiplies else (2, 3)
    if isinstance(site, For):
        return
    if multiplies and isinstance(site, Statement):
        yield "split", ("tiles", "streamk", 2, 4, 8, 16)
    yield "block", _BLOCKS[:-1] if multiplies else _BLOCKS
    if not atomic:
        yield "via", target.engines
        yield "order", ("sequential", "grouped", "interleaved")
    yield "occupancy", (1, 2, 4) if multiplies else (2, 4, 8, 16)
    if multiplies and target.clusters:
        yield "cluster", (1, *target.clusters.sizes)
    if not multiplies:
        yield "load_cache", ("stream",)
    if not atomic:
        yield "store_cache", ("stream",)


def _reduction_choices(statement: Statement, starts: bool) -> Iterator[tuple[str, Iterable[ScheduleValue]]]:
    """Statements share a reduction's launch only if they agree on it, so only the one that `starts` it has a say."""
    if starts:
        yield "block", (64, *_BLOCKS)
        yield "occupancy", (2, 4, 8, 16)
        yield "load_cache", ("stream",)
    if not (isinstance(statement, Definition) or statement.combine):
        yield "store_cache", ("stream",)


def _power_above(length: int) -> int:
    return 1 << max(length - 1, 0).bit_length()


def _length(axes: Iterable[Axis], facts: Mapping[str, int]) -> int:
    return math.prod(int(axis.extent.evaluate(facts)) for axis in axes)


def _axes_in(statement: Statement, operand: Expr) -> set[Axis]:
    """Through the gathers too."""
    names = symbols_of(operand)
    for gather in reversed(statement.gathers):
        names |= symbols_of(gather.value) if gather.name in names else frozenset()
    return {axis for axis in statement.axes if axis.name in names}


Tiles = tuple[list[ScheduleValue], tuple[int, ...]]


def _product_tiles(statement: Statement, dot: Dot, facts: Mapping[str, int]) -> Tiles:
    left, right = (_axes_in(statement, operand) for operand in (dot.lhs, dot.rhs))
    m, n, k = (max(_power_above(_length(axes, facts)), 16) for axes in (left - right, right - left, dot.axes))
    depth = min(_multiplied_type(dot).count_in(_DEPTH_BYTES), k)
    pairs = [(rows, columns) for rows, columns in itertools.product(_SIDES, _SIDES) if 1 / 4 <= rows / columns <= 4]
    return [(min(rows, m), min(columns, n), depth) for rows, columns in pairs], (min(m, 256), min(n, 256), k)


def _multiplied_type(dot: Dot) -> Element:
    """Where an operand has a scale, that of the values: the reads that move with each term."""
    if not any(isinstance(operand, Apply) and operand.op == "mul" for operand in (dot.lhs, dot.rhs)):
        return dot.lhs.type
    reads = (node for node in walk(dot) if isinstance(node, Access))
    values = (read.type for read in reads if any(symbol(axis.name) in read.at for axis in dot.axes))
    return max(values, key=lambda element: element.bits, default=dot.lhs.type)


def _move_tiles(statement: Statement, facts: Mapping[str, int]) -> Tiles:
    """Boxes with a run along the target and one along the source. A move that needs no LDS gets rectangles."""
    extents = {axis: _length([axis], facts) for axis in statement.axes}
    reads = [node for node in walk(statement.value) if isinstance(node, Access)]
    source = max(reads, key=lambda read: len(_axes_in(statement, read)), default=statement.target)
    written, read = (_fastest_first(statement, access, facts) for access in (statement.target, source))
    if read[:1] == written[:1]:
        read = read[1:]
    tiles: list[ScheduleValue] = []
    for runs in itertools.product(_SIDES, _SIDES) if read else ():
        lengths = dict.fromkeys(statement.axes, 1)
        for axes, run in zip((written, read), runs):
            for axis in axes:
                lengths[axis] = max(lengths[axis], min(extents[axis], 1 << run.bit_length() - 1))
                run = max(run // extents[axis], 1)
        for axis in read:  # what a short axis, such as a pixel's channels, could not take
            while 2 * math.prod(lengths.values()) <= math.prod(runs) and lengths[axis] < extents[axis]:
                lengths[axis] = min(2 * lengths[axis], extents[axis])
        if statement.target.type.nbytes(math.prod(lengths.values())) in _MOVE_TILE_BYTES:
            tiles.append(tuple(lengths.values()))
    return tiles, tuple(map(_power_above, extents.values()))


def _fastest_first(statement: Statement, access: Access, facts: Mapping[str, int]) -> Sequence[Axis]:
    """The axes that move `access`, by how far one step does."""
    # A named value and a tensor of rank 0 have no strides among the facts.
    strides = [facts.get(str(launch_facts.stride(access.buffer, axis)), 1) for axis in range(len(access.at))]
    offset = total(at * stride for at, stride in zip(access.at, strides))
    origin = dict.fromkeys(offset.symbols, 0) | dict(facts)
    axes = [axis for axis in statement.axes if axis.name in offset.symbols and _length([axis], facts) > 1]
    return sorted(axes, key=lambda axis: abs(offset.evaluate(origin | {axis.name: 1}) - offset.evaluate(origin)))
