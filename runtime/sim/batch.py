"""The state of several workgroups that run in step, as one array of lanes."""

from __future__ import annotations

import copy

import numpy as np

from tilekernel.runtime.sim.barriers import Barrier, ClusterBarrier
from tilekernel.runtime.sim.chips import Chip
from tilekernel.runtime.sim.counters import Counters
from tilekernel.runtime.sim.faults import Fault, Kind
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import CONSTANT, GLOBAL, LDS, PRIVATE, Array
from tilekernel.runtime.sim.memory.access import Access, Space
from tilekernel.runtime.sim.memory.global_memory import Arguments, GlobalMemory
from tilekernel.runtime.sim.memory.in_flight import InFlight
from tilekernel.runtime.sim.memory.lds import Lds
from tilekernel.runtime.sim.memory.multicast import Multicasts
from tilekernel.runtime.sim.memory.ordering import Ordering
from tilekernel.runtime.sim.memory.private import PrivateMemory
from tilekernel.runtime.sim.memory.wait_counters import Queue
from tilekernel.runtime.sim.roster import Roster
from tilekernel.runtime.sim.values import of_lanes, spread


class Batch:
    """Each workgroup is padded to whole waves with lanes that are never active.

    `only` gives a view of some of the waves, which shares their memory and barriers. Values and masks have an entry
    for each lane of the view, while an `Access` numbers lanes through the whole batch.
    """

    def __init__(
        self,
        chip: Chip,
        roster: Roster,
        positions: range,
        arguments: Arguments,
        counters: Counters | None,
        *,
        block: int,
        lds_bytes: int,
        private_bytes: int,
    ) -> None:
        self.chip, self.roster, self.counters = chip, roster, counters
        per_group, groups = roster.waves_per_group, len(positions)
        threads, waves = per_group * chip.wave, range(positions.start * per_group, positions.stop * per_group)
        self.ordering = Ordering(roster, waves)
        self.barrier = Barrier(roster, waves, members=per_group, waves_per_member=1)
        self.cluster_barrier = ClusterBarrier(roster, waves, self.barrier)
        self.multicasts = Multicasts(roster, self.cluster_barrier)
        self.globals = GlobalMemory(arguments, self.ordering)
        self.lds = Lds(lds_bytes, groups, threads, self.ordering)
        private = PrivateMemory(private_bytes, groups * threads, roster)
        self.spaces: dict[int, Space] = {GLOBAL: self.globals, CONSTANT: self.globals, LDS: self.lds, PRIVATE: private}
        self.in_flight = InFlight(self.globals, self.lds, self.ordering)
        lanes = np.arange(groups * threads)
        self.thread_ids: Array = (lanes % threads).astype(np.uint32)
        ids = np.array(roster.groups[positions.start : positions.stop], np.uint32)
        self.group_ids: Array = ids if groups == 1 else ids.repeat(threads)
        self._view(lanes, self.thread_ids < block)

    def _view(self, lane_numbers: Array, mask: Array) -> None:
        self.size = len(lane_numbers)
        self._is_whole = self.size == self.ordering.count * self.chip.wave
        self._lane_numbers, self._wave_numbers = lane_numbers, lane_numbers[:: self.chip.wave] // self.chip.wave
        self._all_lanes = lane_numbers if self._is_whole else np.arange(self.size)
        self.wave_of: Array = lane_numbers // self.chip.wave + self.ordering.first_wave  # as the roster counts
        self.mask: Array = np.empty(0)
        self.activate(mask)

    def only(self, waves: Array) -> tuple[Batch, Array]:
        """A view of `waves`, a mask over the whole batch's, and which lanes of this one it has."""
        lanes = waves[self._wave_numbers].repeat(self.chip.wave).nonzero()[0]
        view = copy.copy(self)
        view.thread_ids, view.group_ids = self.thread_ids[lanes], of_lanes(self.group_ids, lanes)
        view._view(self._lane_numbers[lanes], self.mask[lanes])
        return view, lanes

    def finish(self) -> None:
        """Checks what must hold once every wave has ended."""
        self.barrier.require_balance()
        self.multicasts.require_matched()
        self.in_flight.finish()

    def activate(self, mask: Array) -> None:
        if mask is not self.mask:
            self.mask = mask
            self.is_full = np.count_nonzero(mask) == self.size
            self._lanes: Array | None = self._all_lanes if self.is_full else None
            self._issuers: Array | None = None

    @property
    def lanes(self) -> Array:
        """The numbers of the active lanes."""
        if self._lanes is None:
            self._lanes = self.mask.nonzero()[0]
        return self._lanes

    @property
    def waves(self) -> Array:
        """Whether each wave has an active lane."""
        if self.is_full:
            return np.ones(self.size // self.chip.wave, np.bool_)
        return np.asarray(self.mask.reshape(-1, self.chip.wave).any(axis=1))

    @property
    def issuers(self) -> Array:
        """The same for each wave of the whole batch."""
        if self._issuers is None:
            self._issuers = self.waves if self._is_whole else self.waves_with(self.mask)
        return self._issuers

    def waves_with(self, lanes: Array) -> Array:
        """Whether each wave of the whole batch has one of `lanes`, which is a mask."""
        waves = np.zeros(self.ordering.count, np.bool_)
        waves[self._wave_numbers] = lanes.reshape(-1, self.chip.wave).any(axis=1)
        return waves

    @property
    def leaders(self) -> Array:
        """The first active lane of each wave, or its first lane if none is."""
        first: Array = self.mask.reshape(-1, self.chip.wave).argmax(axis=1)
        return first + self._all_lanes[:: self.chip.wave]

    def active(self, value: Array) -> Array:
        """The entries of `value` that belong to active lanes."""
        if value.shape[-1] == 1:
            return spread(value, len(self.lanes))
        return value if self.is_full else value.take(self.lanes, axis=-1)

    def active_rows(self, rows: Array) -> Array:
        if len(rows) == 1:
            return rows.repeat(len(self.lanes), axis=0)
        return rows if self.is_full else rows.take(self.lanes, axis=0)

    def all_rows(self, rows: Array) -> Array:
        """The reverse of `active_rows`."""
        if self.is_full:
            return rows
        everyone = np.zeros((self.size, *rows.shape[1:]), rows.dtype)
        everyone[self.lanes] = rows
        return everyone

    def access(
        self, op: Instruction, action: str, addresses: Array, width: int, align: int = 1, lanes: Array | None = None
    ) -> Access:
        """`addresses` has an entry for each of `lanes`, by default the active ones."""
        lanes = self.lanes if lanes is None else lanes
        waves = self.wave_of if lanes is self._all_lanes else self.wave_of.take(lanes)
        stamps = self.roster.stamp(op, action, waves)
        numbers = lanes if self._is_whole else self._lane_numbers.take(lanes)
        access = Access(op, numbers, stamps, addresses.astype(np.int64), width)
        if align > 1 and access.low_bits & (align - 1):
            row = int(np.argmax(access.addresses & (align - 1) != 0))
            detail = f"address {access.addresses[row]:#x} is not a multiple of {align}"
            raise Fault(Kind.MISALIGNED, detail, [self.roster.side(stamps[row])])
        return access

    def issue(self, queue: Queue, instructions: int) -> None:
        """Advances a wait counter of each active wave. It must come before the accesses that it stands for."""
        self.in_flight.counters[queue].issue(self.roster.now, instructions, self._wave_numbers, self.mask)

    def count(self, space: int, access: Access, is_write: bool) -> None:
        self.roster.changes += is_write
        if self.counters is not None:
            self.counters.add(space, access, is_write, self.chip)

    def require_whole_waves(self, op: Instruction) -> None:
        if not self.is_full and len(missing := (self.waves.repeat(self.chip.wave) & ~self.mask).nonzero()[0]):
            detail = f"{op.opcode} needs every lane of a wave, but lane {missing[0] % self.chip.wave} is not active"
            raise self.fault(Kind.UNDEFINED, detail, op, missing[0])

    def require_uniform(self, op: Instruction, value: Array, what: str, kind: Kind = Kind.UNDEFINED) -> None:
        """For an operand that the chip takes from a scalar register."""
        if value.shape[-1] > 1:
            leading = value.take(self.leaders, axis=-1).repeat(self.chip.wave, axis=-1)
            differs = (value != leading).reshape(-1, self.size).any(axis=0) & self.mask
            if differs.any():
                raise self.fault(kind, f"{what} differs between the lanes of a wave", op, differs.argmax())

    def fault(self, kind: Kind, detail: str, op: Instruction, lane: int | np.integer, action: str = "") -> Fault:
        return Fault(kind, detail, [self.roster.side_of(op, action or op.opcode, self.wave_of[lane])])
