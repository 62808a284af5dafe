"""Statements over whole tiles, and the LDS that tiles take."""

import math
from collections.abc import Iterable, Sequence

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.maps import build_map


def whole(tile: ops.Tile) -> tuple[tuple[st.Axis, ...], st.Access]:
    """Axes that cover a tile, and its element at their point."""
    axes = tuple(st.Axis(f"axis.{number}", Index.of(size)) for number, size in enumerate(tile.shape))
    return axes, st.Access(tile.name, tuple(symbol(axis.name) for axis in axes), (), tile.element)


def clear(tile: ops.Tile) -> None:
    build_map(st.Statement(*whole(tile), st.Constant(0, tile.element)))


def whole_axes(access: st.Access, shape: Sequence[int], axes: Iterable[st.Axis]) -> tuple[str | None, ...] | None:
    """The map's axis for each of the last `len(shape)` of the access, if its points and those elements pair off."""
    free = {symbol(axis.name): axis for axis in axes if axis.extent != 1}
    names: list[str | None] = []
    for position, size in zip(access.at[len(access.at) - len(shape) :], shape):
        if size > 1 and (position not in free or free[position].extent != size):
            return None
        names.append(free.pop(position).name if size > 1 else None)
    return None if free else tuple(names)


def dense_bytes(tile: ops.Tile) -> int:
    """What a tile takes with no padding."""
    return tile.element.nbytes(math.prod(tile.shape))


def tile_bytes(tile: ops.Tile) -> int:
    assert tile.lds_layout is not None
    return tile.element.nbytes(tile.lds_layout.size(tile.shape))


def lds_footprint(grid: Operation) -> tuple[int, int]:
    """The bytes that an allocated grid needs, and their alignment."""
    tiles = [tile for tile in map(ops.Tile.of, ops.Tile.within(grid)) if tile.lds_address is not None]
    top = max(((tile.lds_address or 0) + tile_bytes(tile) for tile in tiles), default=0)
    return top, max((tile.alignment for tile in tiles), default=16)
