"""The part of a tensor that accesses can reach, as formulas that the host works out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tilekernel.core.index import Index, at_least, maximum, minimum, total
from tilekernel.core.statements import Access, Axis

_FAR = 1 << 62

Reach = tuple[Index, Index] | None  # the least and the greatest value of a position, if the host can work them out


def reach_of(position: Index, axes: Sequence[Axis], on_host: Callable[[Index], bool]) -> Reach:
    start, spreads = position.substitute({axis.name: 0 for axis in axes}), []
    for axis in dict.fromkeys(axis for axis in axes if axis.name in position.symbols):
        if (slope := position.coefficient(axis.name)) is None:
            return None
        spreads.append(slope * (axis.extent - 1))
    if not all(map(on_host, (start, *spreads))):
        return None
    return start + total(minimum(each, 0) for each in spreads), start + total(maximum(each, 0) for each in spreads)


@dataclass(frozen=True)
class Box:
    """A slice on each axis of a tensor. It lies inside the tensor, or is empty."""

    tensor: str
    starts: tuple[Index, ...]
    lengths: tuple[Index, ...]
    valid_if: tuple[Index, ...]  # where one is 0, a position may wrap around in 64 bits and land outside the box

    @staticmethod
    def around(tensor: str, shape: Sequence[Index], reaches: Sequence[Collection[Reach]]) -> "Box":
        """The box that holds all of the `reaches` on each axis."""
        starts, lengths = [], []
        valid_if: list[Index] = []
        for length, found in zip(shape, reaches):
            known = [reach for reach in found if reach]
            is_bounded = known and len(known) == len(found)
            start = maximum(reduce(minimum, (low for low, _ in known)), 0) if is_bounded else Index.of(0)
            stop = minimum(reduce(maximum, (high for _, high in known)) + 1, length) if is_bounded else length
            valid_if += [at_least(low, -_FAR) * at_least(_FAR, high) for low, high in known if is_bounded]
            starts.append(start)
            lengths.append(length if start == 0 and stop == length else maximum(stop - start, 0))
        return Box(tensor, tuple(starts), tuple(lengths), tuple(valid_if))

    def moved(self, access: Access, buffer: str) -> Access:
        """The same access, to a buffer that holds only the box."""
        return replace(access, buffer=buffer, at=tuple(at - start for at, start in zip(access.at, self.starts)))
