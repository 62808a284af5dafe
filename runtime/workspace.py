"""Scratch memory for a call's launches."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import ALIGNMENT
from tilekernel.runtime.arrays.numpy_arrays import address_of
from tilekernel.runtime.device import Device
from tilekernel.runtime.gpu import queue_of

_STREAMS_KEPT = 128


@dataclass(frozen=True)
class ScratchNeed:
    name: str
    slot: int  # where its address goes among the call's words
    nbytes: int
    zeroed: bool


class Workspace:
    """The scratch that one stream keeps between calls: a buffer of zeros, and one that holds anything.

    Calls on a stream run one after another, so all kernels share it. `lock` keeps two threads from interleaving
    the launches of their calls.
    """

    def __init__(self, device: Device, stream: int) -> None:
        self.lock = threading.Lock()
        self._device, self._stream = device, stream
        self._buffers = {False: (0, 0), True: (0, 0)}

    def reserve(self, nbytes: int, zeroed: bool) -> int:
        address, capacity = self._buffers[zeroed]
        if nbytes > capacity:
            self.discard(zeroed)
            address = self._device.allocate(nbytes, self._stream, label="scratch memory")
            if zeroed:
                self._device.zero(address, nbytes, self._stream)
            self._buffers[zeroed] = address, nbytes
        return address

    def discard(self, zeroed: bool) -> None:
        (address, _), self._buffers[zeroed] = self._buffers[zeroed], (0, 0)
        if address:
            self._device.free(address, self._stream)

    def abandon(self, stream: int) -> None:
        """Frees the buffers on another stream, as nothing tells whether its own still exists."""
        with self.lock:
            self._device.synchronize_all()
            own, self._stream = self._stream, stream
            for zeroed in self._buffers:
                self.discard(zeroed)
            self._stream = own


@cache
def _workspaces(device: Device) -> dict[tuple[int, int], Workspace]:
    return {}


def workspace_of(device: Device, stream: int) -> Workspace:
    key, workspaces = queue_of(stream), _workspaces(device)
    if workspace := workspaces.get(key):
        return workspace
    if len(workspaces) >= _STREAMS_KEPT:
        for old in filter(None, [workspaces.pop(each, None) for each in list(workspaces)]):
            old.abandon(stream)
    return workspaces.setdefault(key, Workspace(device, stream))


def pack_needs(needs: Sequence[ScratchNeed]) -> list[tuple[bool, int, list[tuple[int, int]]]]:
    """For each of a workspace's buffers that is needed: whether it is zeroed, its size, and each slot's offset."""
    packed = []
    for zeroed in sorted({need.zeroed for need in needs}):
        places, end = [], 0
        for need in (need for need in needs if need.zeroed == zeroed):
            places.append((need.slot, end))
            end += need.nbytes + -need.nbytes % ALIGNMENT
        packed.append((zeroed, end, places))
    return packed


def check_left_zeroed(device: Device, need: ScratchNeed, address: int, stream: int) -> None:
    """On a GPU, such a fault would show only in the next call."""
    held = np.empty(need.nbytes, np.uint8)
    device.download(address_of(held), address, need.nbytes, stream)
    if held.any():
        raise LaunchError(f"the kernel left byte {held.nonzero()[0][0]} of the scratch memory {need.name} non-zero")
