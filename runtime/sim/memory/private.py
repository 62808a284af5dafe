"""Each lane's own stack memory."""

import numpy as np

from tilekernel.runtime.sim.faults import Fault, Kind
from tilekernel.runtime.sim.ir.types import JUNK, Array
from tilekernel.runtime.sim.memory.access import Access, Bytes, Mode
from tilekernel.runtime.sim.roster import Roster


class PrivateMemory:
    def __init__(self, size: int, lanes: int, roster: Roster) -> None:
        self._size, self._roster = size, roster
        self._bytes = Bytes(np.full(size * lanes, JUNK, np.uint8))

    def load(self, access: Access, mode: Mode = Mode.READ) -> Array:
        return self._bytes.read(self._offsets(access), access.width)

    def store(self, access: Access, rows: Array, mode: Mode = Mode.WRITE) -> None:
        self._bytes.write(self._offsets(access), rows)

    def _offsets(self, access: Access) -> Array:
        if access.high > self._size:
            row = access.addresses.argmax()
            detail = f"{access.width} bytes at private address {access.addresses[row]:#x}; a lane has {self._size}"
            raise Fault(Kind.OUT_OF_BOUNDS, detail, [self._roster.side(access.stamps[row])])
        offsets: Array = access.addresses + access.lanes * self._size
        return offsets
