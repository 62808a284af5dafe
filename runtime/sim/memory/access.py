"""One instruction's access to memory, by many lanes at once."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Protocol

import numpy as np

from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array


class Access:
    """Each row is `width` bytes at an address, on behalf of a lane. There is at least one, and lanes never fall."""

    __slots__ = ("addresses", "high", "is_bulk", "lanes", "low", "low_bits", "op", "stamps", "width")

    def __init__(self, op: Instruction, lanes: Array, stamps: Array, addresses: Array, width: int) -> None:
        self.op, self.lanes, self.stamps, self.addresses, self.width = op, lanes, stamps, addresses, width
        self.low = int(np.minimum.reduce(addresses))
        self.high = int(np.maximum.reduce(addresses)) + width
        self.low_bits = int(np.bitwise_or.reduce(addresses))  # ends in as many zeros as every address does
        self.is_bulk = False  # a TDM transfer, whose rows are not the work of single lanes

    def only(self, rows: Array) -> Access:
        return Access(self.op, self.lanes[rows], self.stamps[rows], self.addresses[rows], self.width)


class Mode(IntEnum):
    """How an access touches memory."""

    READ = auto()
    WRITE = auto()
    ATOMIC = auto()  # an atomic update, or a store of which any one may win
    ATOMIC_READ = auto()
    NARROW_ATOMIC = auto()  # an update that is atomic only within its workgroup


class Space(Protocol):
    """`load` and `store` check an access and carry it out. Rows are bytes."""

    def load(self, access: Access, mode: Mode = Mode.READ) -> Array: ...

    def store(self, access: Access, rows: Array, mode: Mode = Mode.WRITE) -> None: ...


class Bytes:
    """Reads and writes rows of one width at any byte offsets."""

    def __init__(self, data: Array) -> None:
        self.data = data
        self._windows: dict[int, Array] = {}

    def read(self, offsets: Array, width: int) -> Array:
        rows: Array = self._window(width)[offsets]
        return rows.view(np.uint8).reshape(-1, width)

    def write(self, offsets: Array, rows: Array) -> None:
        window = self._window(rows.shape[1])
        window[offsets] = np.ascontiguousarray(rows).view(window.dtype)[:, 0]

    def _window(self, width: int) -> Array:
        """Has an element of `width` bytes starting at every byte."""
        if width not in self._windows:
            dtype = f"u{width}" if width in (1, 2, 4, 8) else f"V{width}"
            self._windows[width] = np.ndarray((len(self.data) - width + 1,), dtype, self.data.data, strides=(1,))
        return self._windows[width]
