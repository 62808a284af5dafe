"""Keeps freed blocks of device memory for reuse, on a driver whose own stream-ordered pool cannot be trusted."""

import threading
from collections.abc import Callable, Hashable

_MOST_IDLE_BLOCKS = 256
_SIZE_BITS = 3  # a block's size keeps this many, so that similar requests share blocks


class MemoryPool:
    """A freed block goes only to its last *queue*, whose later work runs after all that used the block.

    `obtain` gives a new block, or `None` if there is no room. `release` takes one that the pool will not use again,
    and that queued work may still use. At most `idle_bytes` are kept.
    """

    def __init__(self, obtain: Callable[[int], int | None], release: Callable[[int], None], idle_bytes: int) -> None:
        self._obtain, self._release, self._idle_bytes = obtain, release, idle_bytes
        self._sizes: dict[int, int] = {}
        self._idle: dict[int, Hashable] = {}  # the queue of each, the oldest first
        self._lock = threading.RLock()  # a finalizer may free while its thread allocates

    def __contains__(self, address: int) -> bool:
        return address in self._sizes

    def allocate(self, nbytes: int, queue: Hashable) -> int | None:
        with self._lock:
            for address, owner in self._idle.copy().items():
                if owner == queue and nbytes <= self._sizes.get(address, 0) <= 2 * nbytes:
                    del self._idle[address]
                    return address
            size = nbytes + -nbytes % (1 << max(nbytes.bit_length() - _SIZE_BITS, 0))
            if (block := self._obtain(size)) is None:
                self._trim(0)
                size, block = nbytes, self._obtain(nbytes)
            if block is not None:
                self._sizes[block] = size
            return block

    def free(self, address: int, queue: Hashable) -> None:
        with self._lock:
            if self._sizes[address] > self._idle_bytes:
                self._drop(address)
            else:
                self._idle[address] = queue
                self._trim(self._idle_bytes)

    def _trim(self, nbytes: int) -> None:
        while len(self._idle) > _MOST_IDLE_BLOCKS or sum(map(self._sizes.__getitem__, self._idle)) > nbytes:
            self._drop(next(iter(self._idle)))

    def _drop(self, address: int) -> None:
        self._idle.pop(address, None)
        del self._sizes[address]
        self._release(address)
