"""Shadow memory: who last wrote, read or updated each byte of a region."""

from abc import ABC, abstractmethod
from collections.abc import Hashable

import numpy as np

from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.memory.access import Access, Mode
from tilekernel.runtime.sim.memory.allocations import sparse_bytes
from tilekernel.runtime.sim.roster import TIME_SHIFT, WAVE_MASK

_WIDEST_CELL = 16
_LOG_LIMIT = 2048

# The accesses that a new one must come after, besides the last write.
_CONFLICTS = {
    Mode.READ: (Mode.ATOMIC, Mode.NARROW_ATOMIC),
    Mode.WRITE: (Mode.READ, Mode.ATOMIC, Mode.NARROW_ATOMIC, Mode.ATOMIC_READ),
    Mode.ATOMIC: (Mode.READ,),
    Mode.NARROW_ATOMIC: (Mode.READ,),
    Mode.ATOMIC_READ: (),
}


class History(ABC):
    """Holds planes of stamps, with one stamp for each cell. A cell is as wide as all accesses so far allow.

    Reads and atomics leave several planes each. They are only logged until something asks, which for most is never.
    """

    def __init__(self, size: int, origin: int, witnesses: int) -> None:
        self._size, self._witnesses = size, witnesses
        self._skew = origin % _WIDEST_CELL  # keeps aligned addresses at the start of a cell
        self._shift = _WIDEST_CELL.bit_length() - 1
        self._planes: dict[Hashable, Array] = {}
        self._logs: dict[Mode, list[tuple[Access, Array]]] = {}
        self._flushed_until: dict[Mode, int] = {}  # the time of the latest visit in the planes, if any still counts

    def has(self, plane: Hashable) -> bool:
        return plane in self._planes

    def get(self, plane: Hashable, access: Access, offsets: Array) -> Array:
        """A row of stamps for each row of `access`, which lies at `offsets` in the region."""
        cells = self._cells(access, offsets)
        return self._plane(plane).take(cells)

    def set(self, plane: Hashable, access: Access, offsets: Array, stamps: Array) -> None:
        cells = self._cells(access, offsets)
        self._plane(plane)[cells] = stamps

    def release(self, plane: Hashable, access: Access, offsets: Array, stamp: int) -> None:
        """Clears what was set at the time of `stamp`, and leaves what was set later."""
        holders = self.get(plane, access, offsets)
        self.set(plane, access, offsets, np.where(holders >> TIME_SHIFT == stamp >> TIME_SHIFT, 0, holders))

    def byte(self, column: int) -> int:
        """How far into its row a column of `get` lies."""
        return int(column) << self._shift

    def per_cell(self, flags: Array) -> Array:
        """From a flag for each byte of some rows to whether any is set in each cell."""
        return np.asarray(flags.reshape(len(flags), -1, 1 << self._shift).any(axis=2))

    def log(self, mode: Mode, access: Access, offsets: Array) -> None:
        log = self._logs.setdefault(mode, [])
        log.append((access, offsets))
        if len(log) > _LOG_LIMIT:
            self._flush(mode)

    def conflicts(self, mode: Mode) -> list[Mode]:
        """The kinds of access so far that one in `mode` must come after."""
        return [earlier for earlier in _CONFLICTS[mode] if earlier in self._logs]

    def visitors(self, mode: Mode, access: Access, offsets: Array) -> list[Array]:
        """The stamps of earlier visits in `mode`, as `get` gives them, from each plane that holds some."""
        if any(logged.low < access.high and access.low < logged.high for logged, _ in self._logs.get(mode, ())):
            self._flush(mode)
        if mode not in self._flushed_until:
            return []
        return [self.get((mode, n), access, offsets) for n in range(self._witnesses) if self.has((mode, n))]

    def forget(self, until: int) -> None:
        """Drops the visits up to a time after which none of them can conflict."""
        for log in self._logs.values():
            log[:] = [entry for entry in log if entry[0].stamps[0] >> TIME_SHIFT > until]
        self._flushed_until = {mode: time for mode, time in self._flushed_until.items() if time > until}

    def _flush(self, mode: Mode) -> None:
        for access, offsets in self._logs[mode]:
            self._record(mode, self._cells(access, offsets), access.stamps[:, None])
            self._flushed_until[mode] = max(self._flushed_until.get(mode, 0), int(access.stamps[0]) >> TIME_SHIFT)
        self._logs[mode] = []

    @abstractmethod
    def _record(self, mode: Mode, cells: Array, stamps: Array) -> None:
        """Enters a visit in the planes `(mode, n)`, for n below `_witnesses`."""

    def _cells(self, access: Access, offsets: Array) -> Array:
        bits = access.low_bits | access.width
        if bits & ((1 << self._shift) - 1):
            self._refine((bits & -bits).bit_length() - 1)
        first: Array = ((offsets + self._skew if self._skew else offsets) >> self._shift)[:, None]
        return first if access.width >> self._shift == 1 else first + np.arange(access.width >> self._shift)

    def _refine(self, shift: int) -> None:
        factor, self._shift = 1 << (self._shift - shift), shift
        coarse, self._planes = self._planes, {}
        for name, plane in coarse.items():
            used = plane.nonzero()[0]
            self._plane(name).reshape(-1, factor)[used] = plane[used, None]

    def _plane(self, name: Hashable) -> Array:
        if name not in self._planes:
            cells = (self._size // _WIDEST_CELL + 2) * (_WIDEST_CELL >> self._shift)
            small = cells < 1 << 22
            self._planes[name] = np.zeros(cells, np.int64) if small else sparse_bytes(8 * cells).view(np.int64)
        return self._planes[name]


class LdsHistory(History):
    """Keeps the latest visit of each wave, as any one of them may be the one that did not wait."""

    def __init__(self, size: int, waves_per_group: int) -> None:
        super().__init__(size, 0, witnesses=waves_per_group)

    def _record(self, mode: Mode, cells: Array, stamps: Array) -> None:
        waves = (stamps[:, 0] & WAVE_MASK) % self._witnesses
        for wave in np.bincount(waves).nonzero()[0].tolist():
            rows = waves == wave
            self._plane((mode, wave))[cells[rows]] = stamps[rows]


class GlobalHistory(History):
    """Keeps the latest visitor and another wave's before it, so that a writer always finds one that is not itself."""

    def __init__(self, size: int, origin: int, waves_per_group: int) -> None:
        super().__init__(size, origin, witnesses=2)
        self._waves_per_group = waves_per_group

    def _record(self, mode: Mode, cells: Array, stamps: Array) -> None:
        latest, other = self._plane((mode, 0)), self._plane((mode, 1))
        # Where rows overlap the last one stays, so one pass each way keeps the lowest and the highest wave.
        for where, new in ((cells[::-1].copy(), stamps[::-1]), (cells, stamps)):
            old, kept = latest.take(where), other.take(where)
            other[where] = np.where(self._is_better_witness(old, kept, new), old, kept)
            latest[where] = new

    def _is_better_witness(self, old: Array, kept: Array, new: Array) -> Array:
        """A visitor from another workgroup than `new` beats one from another wave, which beats one from its own."""
        old_wave, new_wave = old & WAVE_MASK, new & WAVE_MASK
        group = new_wave // self._waves_per_group
        kept_is_near = (kept == 0) | ((kept & WAVE_MASK) // self._waves_per_group == group)
        better: Array = (
            (old != 0) & (old_wave != new_wave) & (kept_is_near | (old_wave // self._waves_per_group != group))
        )
        return better
