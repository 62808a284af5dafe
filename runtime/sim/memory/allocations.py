"""The address space that all simulated devices share. A simulated address is the host address of its bytes."""

import mmap
import os
import sys
import threading
from bisect import bisect_right, insort
from dataclasses import dataclass

import numpy as np

from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import Memory
from tilekernel.runtime.sim.ir.types import JUNK, Array

CAPACITY = 64 << 30

# Unused addresses on each side of an allocation, so that a stray access does not land in its neighbour.
_MARGIN = 1 << 20

# Fresh memory holds junk, as on a chip. Larger allocations are left untouched, and cost only the pages in use.
_JUNK_LIMIT = 64 << 20

_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def sparse_bytes(size: int) -> Array:
    """Zeros whose pages exist only once they are written."""
    try:
        return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANON | _NO_RESERVE), np.uint8)
    except OSError as error:
        raise LaunchError(f"out of memory: the host cannot map {size} bytes for the simulator ({error})") from None


@dataclass(eq=False)
class Allocation:
    address: int
    data: Array
    label: str
    owner: str
    kind: Memory = Memory.DEVICE
    shared: bool | None = None

    @property
    def end(self) -> int:
        return self.address + len(self.data)

    def kind_for(self, device: str) -> Memory:
        return Memory.PEER if self.kind == Memory.DEVICE and device != self.owner else self.kind

    def is_shared(self, device: str) -> bool:
        """Whether anyone but `device` may update it during a kernel."""
        if self.shared is not None:
            return self.shared
        return device != self.owner or self.kind not in (Memory.DEVICE, Memory.FINE_GRAINED)


class AddressSpace:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._allocations: dict[int, Allocation] = {}
        self._used = 0
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)  # another thread may have held it

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()  # a finalizer may free while its thread allocates

    def allocate(self, nbytes: int, misalignment: int, label: str, owner: str, junk: bool = True) -> Allocation:
        with self._lock:
            if not 0 <= nbytes <= CAPACITY - self._used:
                raise LaunchError(f"{owner} is out of memory: {nbytes} bytes wanted, {CAPACITY - self._used} free")
            mapping, start = sparse_bytes(nbytes + misalignment + 2 * _MARGIN), _MARGIN + misalignment
            allocation = Allocation(mapping.ctypes.data + start, mapping[start : start + nbytes], label, owner)
            if junk and nbytes <= _JUNK_LIMIT:
                allocation.data.fill(JUNK)
            self._allocations[allocation.address] = allocation
            insort(self._starts, allocation.address)
            self._used += nbytes
            return allocation

    def free(self, address: int) -> None:
        with self._lock:
            if address not in self._allocations:
                raise LaunchError(f"{address:#x} is not the start of a live simulated allocation")
            self._starts.remove(address)
            self._used -= len(self._allocations.pop(address).data)

    def find(self, address: int, slack: int = 0) -> Allocation | None:
        """The allocation that holds `address`, ends there, or is within `slack` bytes of it."""
        with self._lock:
            position = bisect_right(self._starts, address + slack)
            allocation = self._allocations[self._starts[position - 1]] if position else None
        return allocation if allocation and address <= allocation.end + slack else None

    def near(self, address: int) -> Allocation | None:
        return self.find(address, _MARGIN // 2)

    def require(self, address: int, nbytes: int) -> Allocation:
        allocation = self.find(address)
        if allocation is None or address + nbytes > allocation.end:
            raise LaunchError(f"the {nbytes} bytes at {address:#x} are not within a simulated allocation")
        return allocation


ADDRESS_SPACE = AddressSpace()
