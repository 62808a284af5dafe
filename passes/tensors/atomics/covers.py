"""Ways to cover a box of axes with numbered tiles, each of them seen as one flat axis."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core.index import Index, ceildiv, product
from tilekernel.core.statements import Axis
from tilekernel.passes.layout.radix import digits

# The position along each axis, and the limits that are >= 0 within the box, each with the axes that it bounds.
Placement = tuple[dict[str, Index], dict[Index, Sequence[Axis]]]


class Cover(ABC):
    @property
    @abstractmethod
    def length(self) -> int:
        """The points in a tile."""

    @property
    @abstractmethod
    def count(self) -> Index:
        """The number of tiles."""

    @abstractmethod
    def place(self, tile: Index, point: Index) -> Placement: ...


@dataclass(frozen=True)
class Boxes(Cover):
    """Tiles of a given shape."""

    axes: Sequence[Axis]
    shape: Sequence[int]

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def count(self) -> Index:
        return product(self._counts())

    def _counts(self) -> list[Index]:
        return [ceildiv(axis.extent, size) for axis, size in zip(self.axes, self.shape)]

    def place(self, tile: Index, point: Index) -> Placement:
        parts = zip(self.axes, self.shape, digits(tile, self._counts()), digits(point, self.shape))
        at = {axis.name: start * size + within for axis, size, start, within in parts}
        return at, {axis.extent - 1 - at[axis.name]: [axis] for axis in self.axes}


@dataclass(frozen=True)
class Stream(Cover):
    """Cuts each row into vectors of `width` points, and deals `vectors` of them to a tile, whatever the rows' length.

    `row` holds axes that are contiguous together, and `outer` the rest. With `strip`, the first that many vectors
    of all the rows come first, then the next.
    """

    outer: Sequence[Axis]
    row: Sequence[Axis]
    width: int
    vectors: int
    strip: int | None = None

    @property
    def length(self) -> int:
        return self.vectors * self.width

    @property
    def count(self) -> Index:
        return ceildiv(self.total, self.vectors)

    @property
    def total(self) -> Index:
        """The number of vectors."""
        return product(self._radices())

    def _radices(self) -> list[Index]:
        in_row = ceildiv(product(axis.extent for axis in self.row), self.width)
        outer = [axis.extent for axis in self.outer]
        return [ceildiv(in_row, self.strip), *outer, Index.of(self.strip)] if self.strip else [*outer, in_row]

    def place(self, tile: Index, point: Index) -> Placement:
        number, extents = tile * self.vectors + point // self.width, [axis.extent for axis in self.row]
        *outer, vector = digits(number, self._radices())
        if self.strip:
            vector += outer.pop(0) * self.strip
        column = vector * self.width + point % self.width if self.outer else tile * self.length + point
        limits = {self.total - 1 - number: self.outer} if self.outer else {}
        if not self.outer or self.width > 1 or self.strip:
            limits[product(extents) - 1 - column] = self.row
        names = [axis.name for axis in (*self.outer, *self.row)]
        return dict(zip(names, [*outer, *digits(column, extents)])), limits
