"""Numbers the memory of one call, so that a check can keep a note for each cell of it."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilekernel.compiler.reference.evaluation import Array, Points
from tilekernel.core.statements import Access


@dataclass(frozen=True)
class _Buffer:
    """An element is `width` cells, and the one at position 0 starts at the cell `origin`."""

    origin: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int


class Memory:
    """Holds copies of a call's tensors, which overlap as the originals do. A cell is as wide as the narrowest element.

    The cells of the tiles and named values, whose shapes are `locals_`, follow those of the tensors.
    """

    def __init__(
        self, tensors: Mapping[str, Array], locals_: Mapping[str, tuple[int, ...]], packed: Collection[str] = ()
    ) -> None:
        """The tensors that are `packed` hold two elements in each byte."""
        cell = 1 if packed else min((2 * tensor.itemsize for tensor in tensors.values()), default=2)  # in nibbles
        offsets, nbytes = _pack(tensors)
        arena = np.zeros(nbytes, np.uint8)
        self.tensors: dict[str, Array] = {}
        self._buffers: dict[str, _Buffer] = {}
        for name, tensor in tensors.items():
            self.tensors[name] = np.ndarray(tensor.shape, tensor.dtype, arena, offsets[name], tensor.strides)
            self.tensors[name][...] = tensor
            origin, strides = 2 * offsets[name] // cell, tuple(2 * stride // cell for stride in tensor.strides)
            self._buffers[name] = _Buffer(origin, tensor.shape, strides, 2 * tensor.itemsize // cell)
            if name in packed:
                self._buffers[name] = _Buffer(origin, (*tensor.shape[:-1], 2 * tensor.shape[-1]), (*strides[:-1], 1), 1)
        self.size = self.tensor_cells = 2 * nbytes // cell
        for name, shape in locals_.items():
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            self._buffers[name] = _Buffer(self.size, shape, strides, 1)
            self.size += math.prod(shape)

    def notes(self) -> Array:
        """A zero for each cell, and for one more, which stands for every position outside its buffer."""
        return np.zeros(self.size + 1, np.int32)

    def cells(self, access: Access, points: Points) -> Array:
        """The cells of the element at each point, along a further last axis."""
        buffer, inside = self._buffers[access.buffer], points.inside(access)
        positions = [points.index(position) for position in access.at]
        for position, length in zip(positions, buffer.shape):  # a join's piece lacks limits where it is not chosen
            inside = inside & (position >= 0) & (position < length)
        return np.where(inside[..., None], _cells_at(buffer, positions), self.size)

    def all_cells(self, name: str) -> Array:
        buffer = self._buffers[name]
        return _cells_at(buffer, np.indices(buffer.shape, sparse=True))

    def element_at(self, name: str, cell: int) -> str:
        """Spells the element of a buffer that has this cell."""
        position = np.argwhere(self.all_cells(name) == cell)[0, :-1]
        return f"{name}[{', '.join(map(str, position))}]" if len(position) else name


def _cells_at(buffer: _Buffer, positions: Iterable[Array]) -> Array:
    first = np.asarray(buffer.origin + sum(position * stride for position, stride in zip(positions, buffer.strides)))
    return np.asarray(first[..., None] + np.arange(buffer.width))


def _pack(tensors: Mapping[str, Array]) -> tuple[dict[str, int], int]:
    """Closes the gaps between the tensors. Gives the offset of each one's position 0, and the bytes that all take."""
    offsets, nbytes, end = dict.fromkeys(tensors, 0), 0, 0
    for (low, high), name in sorted((byte_bounds(tensor), name) for name, tensor in tensors.items() if tensor.size):
        nbytes += max(high - max(low, end), 0)
        end = max(end, high)
        offsets[name] = nbytes - (end - tensors[name].ctypes.data)
    return offsets, nbytes
