"""Memory instructions that have been issued and not waited for. A copy lands only when a wait forces it to."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilekernel.runtime.sim.faults import Fault, Kind
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.memory.access import Access
from tilekernel.runtime.sim.memory.global_memory import GlobalMemory
from tilekernel.runtime.sim.memory.lds import Lds
from tilekernel.runtime.sim.memory.ordering import Ordering
from tilekernel.runtime.sim.memory.wait_counters import Queue, WaitCounter
from tilekernel.runtime.sim.roster import LANDED, TIME_SHIFT, WAVE_MASK


@dataclass
class Copy:
    """Rows of one width. A load fills with zeros the rows of `lds` that are not `present` in global memory."""

    action: str
    is_load: bool
    lds: Access
    addresses: Array  # in global memory, for each row of `lds`
    present: Array | None = None

    def only(self, rows: Array) -> "Copy":
        present = None if self.present is None else self.present[rows]
        return Copy(self.action, self.is_load, self.lds.only(rows), self.addresses[rows], present)

    def in_global(self, stamps: Array) -> Access | None:
        rows = slice(None) if self.present is None else self.present
        addresses = self.addresses[rows]
        if not len(addresses):
            return None
        return Access(self.lds.op, self.lds.lanes[rows], stamps[rows], addresses, self.lds.width)


class InFlight:
    def __init__(self, memory: GlobalMemory, lds: Lds, ordering: Ordering) -> None:
        self._memory, self._lds, self._ordering = memory, lds, ordering
        self.counters: dict[Queue, WaitCounter] = defaultdict(partial(WaitCounter, ordering.count))
        self._copies: dict[Queue, list[Copy]] = {}

    def begin(self, queue: Queue, copy: Copy) -> None:
        # The chip may touch global memory at any time from now until the wait, so both ends are checked.
        if access := copy.in_global(copy.lds.stamps):
            (self._memory.begin_drain if copy.is_load else self._memory.begin_fill)(access)
        (self._lds.begin_fill if copy.is_load else self._lds.begin_drain)(copy.lds)
        self._copies.setdefault(queue, []).append(copy)

    def wait(self, queue: Queue, waves: Array, allowed: int) -> None:
        """Finishes all but the last `allowed` instructions of each of `waves`."""
        until = waves * (self.counters[queue].done_until(allowed) if allowed else self._ordering.roster.now)
        if queue is Queue.LDS:
            self._ordering.complete_lds(until)
        elif queue is Queue.GLOBAL:
            self._ordering.complete_global(until)
        if queue in self._copies:
            self._copies[queue] = self._land_until(self._copies[queue], until)

    def finish(self) -> None:
        """No source promises that a workgroup keeps its LDS until its stores have read it."""
        for copies in self._copies.values():
            for copy in copies:
                if not copy.is_load:
                    address = copy.lds.addresses[0]
                    detail = f"at LDS address {address:#x}, the workgroup ends before this copy is waited for"
                    raise Fault(Kind.REUSED_EARLY, detail, [self._ordering.roster.side(copy.lds.stamps[0])])
                self._land(copy)

    def _land_until(self, copies: list[Copy], until: Array) -> list[Copy]:
        """Lands what each wave issued up to its time, and returns the rest."""
        left = []
        for copy in copies:
            stamps = copy.lds.stamps
            due = until[(stamps & WAVE_MASK) - self._ordering.first_wave] >= stamps[0] >> TIME_SHIFT
            count = np.count_nonzero(due)
            if count < len(due):
                left.append(copy.only(~due) if count else copy)
            if count:
                self._land(copy if count == len(due) else copy.only(due))
        return left

    def _land(self, copy: Copy) -> None:
        lds, issued = copy.lds, copy.lds.stamps
        lds.stamps = self._ordering.roster.stamp(lds.op, copy.action, issued & WAVE_MASK | LANDED)
        access = copy.in_global(lds.stamps)
        if not copy.is_load:
            assert access is not None
            self._memory.end_fill(access, issued, self._lds.end_drain(lds, issued))
        elif access and copy.present is None:
            self._lds.end_fill(lds, issued, self._memory.load(access))
        else:
            rows = np.zeros((len(lds.lanes), lds.width), np.uint8)
            if access:
                rows[copy.present] = self._memory.load(access)
            self._lds.end_fill(lds, issued, rows)
