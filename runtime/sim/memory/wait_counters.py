"""The chip's counts of unfinished memory instructions, which say what a wait for at most n of them makes sure of."""

from collections import deque
from enum import IntEnum, auto

import numpy as np

from tilekernel.runtime.sim.ir.types import Array

LARGEST_COUNT = 63

# Most kernels never wait for a count above 0, so instructions are only noted until one does. Forgetting the oldest of
# them can only make a wait look weaker than it is.
_NOTES_KEPT = 512


class Queue(IntEnum):
    """Instructions that finish in the order of their issue. A counter covers one queue, or two that may overtake."""

    LDS = auto()  # lgkmcnt or dscnt
    GLOBAL = auto()  # gfx9's vmcnt; later chips count stores apart from loads, and this is their storecnt
    ASYNC_LOADS = auto()
    ASYNC_STORES = auto()
    TENSOR_LOADS = auto()
    TENSOR_STORES = auto()


class WaitCounter:
    """Knows, for each wave of a batch, when it issued its latest instructions to one queue."""

    def __init__(self, waves: int) -> None:
        self._issued = np.zeros(waves, np.int64)
        self._times = np.zeros((waves, LARGEST_COUNT + 1), np.int64)  # a ring for each wave
        self._notes: deque[tuple[int, int, Array, Array]] = deque(maxlen=_NOTES_KEPT)

    def issue(self, now: int, instructions: int, waves: Array, lanes: Array) -> None:
        """`waves` holds some waves' numbers, and `lanes` is a mask over their lanes. One with none issues nothing."""
        self._notes.append((now, instructions, waves, lanes))

    def done_until(self, allowed: int) -> Array:
        """For each wave, the time up to which all is done once at most `allowed` instructions, not 0, are left."""
        while self._notes:
            time, instructions, waves, lanes = self._notes.popleft()
            active = waves[lanes.reshape(len(waves), -1).any(axis=1)]
            for _ in range(instructions):
                self._times[active, self._issued[active] % (LARGEST_COUNT + 1)] = time
                self._issued[active] += 1
        times: Array = self._times[np.arange(len(self._times)), (self._issued - allowed) % (LARGEST_COUNT + 1)]
        return times
