"""The LDS of each workgroup in a batch, and the hazards between its waves and copy engines."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from tilekernel.runtime.sim.faults import Fault, Kind
from tilekernel.runtime.sim.ir.types import JUNK, Array, round_up
from tilekernel.runtime.sim.memory.access import Access, Bytes, Mode
from tilekernel.runtime.sim.memory.history import LdsHistory
from tilekernel.runtime.sim.memory.ordering import Ordering
from tilekernel.runtime.sim.roster import WAVE_MASK

# Planes of the history: the last write, and the copy that is filling or draining a cell.
_WRITTEN, _FILLING, _DRAINING = "written", "filling", "draining"

# The stamp of a write that is ordered before everything.
_LONG_AGO = 1

_MAY_READ_UNWRITTEN = ContextVar("may_read_unwritten", default=False)


@contextmanager
def unwritten_reads_allowed() -> Iterator[None]:
    """Lets the launches inside read junk from LDS that nothing wrote, as it is known to reach no result."""
    token = _MAY_READ_UNWRITTEN.set(True)
    try:
        yield
    finally:
        _MAY_READ_UNWRITTEN.reset(token)


class Lds:
    def __init__(self, size: int, groups: int, threads: int, ordering: Ordering) -> None:
        self._size, self._ordering, self._roster = size, ordering, ordering.roster
        pitch = round_up(size, 16)
        self._bases = np.arange(groups).repeat(threads) * pitch if groups > 1 and size else None
        self.bytes = Bytes(np.full(groups * pitch, JUNK, np.uint8))
        self._history = LdsHistory(groups * pitch, ordering.per_group)

    def load(self, access: Access, mode: Mode = Mode.READ) -> Array:
        offsets = self._offsets(access)
        self._check_read(access, offsets, mode)
        self._history.log(mode, access, offsets)
        return self.bytes.read(offsets, access.width)

    def store(self, access: Access, rows: Array, mode: Mode = Mode.WRITE) -> None:
        offsets, history = self._offsets(access), self._history
        writers = self._check_write(access, offsets, mode, rows)
        self.bytes.write(offsets, rows)
        if mode is Mode.WRITE:
            self._claim(access, offsets, rows)
        else:
            history.set(_WRITTEN, access, offsets, np.maximum(writers, _LONG_AGO))
            history.log(mode, access, offsets)

    def update(self, access: Access) -> Array:
        """Checks an atomic update, and returns its offsets in `bytes`."""
        offsets = self._offsets(access)
        self._check_read(access, offsets, Mode.ATOMIC)
        self._check_idle(_DRAINING, access, offsets)
        self._history.log(Mode.ATOMIC, access, offsets)
        return offsets

    def begin_fill(self, access: Access) -> None:
        offsets = self._offsets(access)
        self._check_write(access, offsets, Mode.WRITE, None)
        self._history.set(_FILLING, access, offsets, access.stamps[:, None])

    def end_fill(self, access: Access, issued: Array, rows: Array) -> None:
        offsets = self._offsets(access)
        self._history.release(_FILLING, access, offsets, issued[0])
        self._check_order(access, offsets, Mode.WRITE, self._history.get(_WRITTEN, access, offsets), rows)
        self.bytes.write(offsets, rows)
        self._claim(access, offsets, rows)

    def begin_drain(self, access: Access) -> None:
        offsets = self._offsets(access)
        self._check_read(access, offsets, Mode.READ)
        self._history.set(_DRAINING, access, offsets, access.stamps[:, None])

    def end_drain(self, access: Access, issued: Array) -> Array:
        offsets = self._offsets(access)
        self._history.release(_DRAINING, access, offsets, issued[0])
        self._history.log(Mode.READ, access, offsets)
        return self.bytes.read(offsets, access.width)

    def after_barrier(self) -> None:
        self._history.forget(self._ordering.lds_settled)

    def _offsets(self, access: Access) -> Array:
        if access.low < 0 or access.high > self._size:
            row = np.argmax((access.addresses < 0) | (access.addresses + access.width > self._size))
            detail = f"{access.width} bytes at LDS address {access.addresses[row]:#x}; LDS has {self._size:#x} bytes"
            raise Fault(Kind.OUT_OF_BOUNDS, detail, [self._roster.side(access.stamps[row])])
        return access.addresses if self._bases is None else access.addresses + self._bases.take(access.lanes)

    def _check_read(self, access: Access, offsets: Array, mode: Mode) -> None:
        if self._history.has(_FILLING) and (copies := self._history.get(_FILLING, access, offsets)).any():
            raise self._fault(Kind.NOT_WAITED, "the copy may still be on its way", access, copies != 0, copies)
        writers = self._history.get(_WRITTEN, access, offsets)
        if not writers.all() and not _MAY_READ_UNWRITTEN.get():
            raise self._fault(Kind.UNWRITTEN, "it holds whatever ran before", access, writers == 0, None)
        self._check_order(access, offsets, mode, writers, None)

    def _check_write(self, access: Access, offsets: Array, mode: Mode, rows: Array | None) -> Array:
        """`rows` is `None` for a copy, which may queue behind an earlier one of its own wave."""
        self._check_idle(_DRAINING, access, offsets)
        self._check_idle(_FILLING, access, offsets, may_queue=rows is None)
        writers = self._history.get(_WRITTEN, access, offsets)
        self._check_order(access, offsets, mode, writers, rows)
        return writers

    def _check_idle(self, plane: str, access: Access, offsets: Array, may_queue: bool = False) -> None:
        if self._history.has(plane) and (copies := self._history.get(plane, access, offsets)).any():
            busy = copies != 0
            if may_queue:
                busy &= (copies ^ access.stamps[:, None]) & WAVE_MASK != 0
            if busy.any():
                detail = f"a copy that was not waited for may still be {plane} it"
                raise self._fault(Kind.REUSED_EARLY, detail, access, busy, copies)

    def _check_order(self, access: Access, offsets: Array, mode: Mode, writers: Array, rows: Array | None) -> None:
        unordered = self._ordering.unordered_in_lds(writers, access)
        if unordered is not None and rows is not None:  # writing the bytes that are there harms no writer
            unordered &= self._history.per_cell(self.bytes.read(offsets, access.width) != rows)
        if unordered is not None and unordered.any():
            raise self._unordered(Kind.MISSING_BARRIER, access, unordered, writers)
        for earlier in self._history.conflicts(mode):
            for visitors in self._history.visitors(earlier, access, offsets):
                if (unordered := self._ordering.unordered_in_lds(visitors, access)) is not None:
                    kind = Kind.MISSING_BARRIER if earlier is Mode.ATOMIC else Kind.REUSED_EARLY
                    raise self._unordered(kind, access, unordered, visitors)

    def _claim(self, access: Access, offsets: Array, rows: Array) -> None:
        """Records a write that was just made, and finds waves that made it to one place."""
        stamps = access.stamps[:, None]
        self._history.set(_WRITTEN, access, offsets, stamps)
        winners = self._history.get(_WRITTEN, access, offsets)
        if (lost := winners != stamps).any():
            lost &= self._history.per_cell(self.bytes.read(offsets, access.width) != rows)
            if lost.any():
                raise self._unordered(Kind.MISSING_BARRIER, access, lost, winners)

    def _unordered(self, kind: Kind, access: Access, unordered: Array, earlier: Array) -> Fault:
        row, column = np.argwhere(unordered)[0]
        if self._ordering.has_barrier_between(int(earlier[row, column]), int(access.stamps[row])):
            detail = "the other wave reached the barrier with no fence or wait for its access"
        else:
            detail = "no barrier stands between these two"
        return self._fault(kind, detail, access, unordered, earlier)

    def _fault(self, kind: Kind, detail: str, access: Access, wrong: Array, earlier: Array | None) -> Fault:
        row, column = np.argwhere(wrong)[0]
        stamps = [access.stamps[row]] if earlier is None else [access.stamps[row], earlier[row, column]]
        address = access.addresses[row] + self._history.byte(column)
        return Fault(kind, f"at LDS address {address:#x}, {detail}", [self._roster.side(stamp) for stamp in stamps])
