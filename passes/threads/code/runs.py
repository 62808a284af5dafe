"""Cuts the elements that a thread touches in one buffer into the widest accesses that are legal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilekernel.core.index import Index, minimum
from tilekernel.passes.ir.scope import Scope


@dataclass(frozen=True)
class Spot:
    """Where one point of a thread's block lies: at `offset + shift`, inside where each `limit + margin` is >= 0.

    Neighbouring points share the formulas and differ only in the numbers.
    """

    offset: Index
    shift: int
    limits: tuple[Index, ...]
    margins: tuple[int, ...]

    @property
    def position(self) -> Index:
        return self.offset + self.shift

    @property
    def conditions(self) -> tuple[Index, ...]:
        return tuple(limit + margin for limit, margin in zip(self.limits, self.margins))


@dataclass(frozen=True)
class Run:
    """Consecutive elements that one instruction moves."""

    offset: Index
    points: tuple[tuple[int, ...], ...]  # for each element, the points of the block that lie there
    aligned: bool  # to its whole width
    limits: tuple[Index, ...]  # these hold for all of its elements or for none
    ragged: tuple[tuple[Index, ...], ...]  # the others, each with a formula for every element

    def all_inside(self) -> tuple[Index, ...]:
        return self.limits + tuple(min(each, key=lambda limit: limit.offset) for each in self.ragged)

    def maybe_inside(self) -> tuple[Index, ...]:
        return self.limits + tuple(max(each, key=lambda limit: limit.offset) for each in self.ragged)

    def inside(self, element: int) -> tuple[Index, ...]:
        """Given that `limits` hold."""
        return tuple(each[element] for each in self.ragged)


def cut_runs(
    scope: Scope,
    spots: Sequence[Spot],
    origin: Index,
    widest: int,
    may_be_unaligned: Callable[[int], bool],
    stays_whole: Callable[[Index, int], bool] = lambda offset, length: False,
) -> list[Run]:
    """`origin` is how far offset 0 lies past an aligned address. Widths count elements.

    `stays_whole` may have some consecutive elements be one run, though their number is no power of two.
    """
    runs = []
    for offset, limits, members in _families(_with_shared_margins(scope, spots)):
        spreads = [(min(column), max(column)) for column in zip(*(margins for margins, _ in members.values()))]
        shifts = sorted(members)
        while shifts:
            first = shifts[0]
            width, aligned = sum(shift == first + n for n, shift in enumerate(shifts)), False
            if not (width & (width - 1) and stays_whole(offset + first, width)):
                longest, width = width, widest
                while width > longest:
                    width //= 2
                while not (aligned := scope.divides(width, origin + offset + first)) and not may_be_unaligned(width):
                    width //= 2
            taken, shifts = [members[shift] for shift in shifts[:width]], shifts[width:]
            whole = []
            edges: dict[tuple[int, ...], Index] = {}  # limits that change alike along the run become one
            for limit, (low, high), column in zip(limits, spreads, zip(*(margins for margins, _ in taken))):
                if min(column) == max(column):
                    whole.append(limit + column[0])
                elif scope.divides(high - low + 1, limit + low):
                    whole.append(limit + low)
                else:
                    shape, first_limit = tuple(margin - column[0] for margin in column), limit + column[0]
                    edges[shape] = minimum(edges.get(shape, first_limit), first_limit)
            ragged = [tuple(limit + margin for margin in shape) for shape, limit in edges.items()]
            points = tuple(tuple(numbers) for _, numbers in taken)
            runs.append(Run(offset + first, points, aligned, tuple(whole), tuple(ragged)))
    return runs


def _with_shared_margins(scope: Scope, spots: Sequence[Spot]) -> list[Spot]:
    """Points at one element, as those of a block's scale, take one access if no limit can come between them."""
    at_element: dict[tuple[Index, int, tuple[Index, ...]], list[int]] = {}
    for number, spot in enumerate(spots):
        at_element.setdefault((spot.offset, spot.shift, spot.limits), []).append(number)
    shared = list(spots)
    for (_, _, limits), numbers in at_element.items():
        columns = list(zip(*(spots[number].margins for number in numbers)))
        lows, spans = tuple(map(min, columns)), [max(column) - min(column) + 1 for column in columns]
        if max(spans, default=1) > 1 and all(
            span & (span - 1) == 0 and scope.divides(span, limit + low) for limit, low, span in zip(limits, lows, spans)
        ):
            for number in numbers:
                shared[number] = replace(spots[number], margins=lows)
    return shared


_Members = dict[int, tuple[tuple[int, ...], list[int]]]


def _families(spots: Sequence[Spot]) -> Iterator[tuple[Index, tuple[Index, ...], _Members]]:
    """Groups the points that share their formulas; within a group, maps each shift to its margins and points."""
    families: dict[tuple[Index, tuple[Index, ...], tuple[int, ...] | None], _Members] = {}
    for number, spot in enumerate(spots):
        members = families.setdefault((spot.offset, spot.limits, None), {})
        if spot.shift in members and members[spot.shift][0] != spot.margins:
            members = families.setdefault((spot.offset, spot.limits, spot.margins), {})
        members.setdefault(spot.shift, (spot.margins, []))[1].append(number)
    for (offset, limits, _), members in families.items():
        yield offset, limits, members
