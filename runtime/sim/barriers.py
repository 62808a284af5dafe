"""Barriers, which match by count: a wave's nth wait ends once every member has signalled n times, wherever it did."""

import numpy as np

from tilekernel.runtime.sim.faults import Fault, Kind
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.roster import Roster

_FOREVER = np.iinfo(np.int64).max


class Barrier:
    """The barriers of all the workgroups in a batch, whose members are waves, or of its clusters, with workgroups.

    One wave signals for each member, and every wave waits. `waves` arguments are masks over the batch's waves.
    """

    def __init__(self, roster: Roster, waves: range, members: int, waves_per_member: int) -> None:
        self._roster, self._first_wave = roster, waves.start
        self._members, self._waves_per_member = members, waves_per_member
        self._signals = np.zeros(len(waves) // waves_per_member, np.int64)
        self._waits = np.zeros(len(waves), np.int64)
        self._latest_signal: Instruction | None = None

    def signal(self, op: Instruction, waves: Array) -> None:
        self._signals += waves.reshape(-1, self._waves_per_member).sum(axis=1)
        self._latest_signal = op
        if (early := waves & (self._signals.repeat(self._waves_per_member) > self._waits + 1)).any():
            side = self._roster.side_of(op, op.opcode, self._first_wave + int(early.argmax()))
            raise Fault(Kind.DIVERGENT_BARRIER, "a second signal before the wait", [side])

    def holds_back(self, waves: Array) -> Array:
        """Those of `waves` whose next wait cannot end yet."""
        rounds = self._signals.reshape(-1, self._members).min(axis=1)
        held: Array = waves & (rounds.repeat(self._members * self._waves_per_member) <= self._waits)
        return held

    def wait(self, op: Instruction, waves: Array) -> None:
        if self.holds_back(waves).any():
            raise Blocked(self, op)
        self._waits += waves

    def retire(self, ended: Array) -> None:
        """Stops counting the members whose waves have all ended."""
        self._signals[ended.reshape(-1, self._waves_per_member).all(axis=1)] = _FOREVER

    def require_balance(self) -> None:
        """Once all have ended, the members of each barrier must have signalled it equally often."""
        if self._latest_signal is not None:
            signals = self._signals.reshape(-1, self._members)
            if (ahead := signals > signals.min(axis=1, keepdims=True)).any():
                raise self.deadlock(self._latest_signal, int(ahead.argmax()) * self._waves_per_member)

    def deadlock(self, op: Instruction, wave: int) -> Fault:
        """The report for a wave that has reached `op`, where some member of its barrier never will."""
        member = wave // self._waves_per_member
        first = member - member % self._members
        absent = first + int(self._signals[first : first + self._members].argmin())
        reached = self._roster.side_of(op, "reached", self._first_wave + wave)
        if self._signals[member] == self._signals[absent]:
            return Fault(Kind.DIVERGENT_BARRIER, "a wait with no signal before it", [reached])
        missed = self._roster.side_of(op, "not reached", self._first_wave + absent * self._waves_per_member)
        return Fault(Kind.DIVERGENT_BARRIER, "some waves pass fewer barriers than others", [reached, missed])


class ClusterBarrier(Barrier):
    """A wave learns of only one finished round at a time, so all must have waited before their workgroup signals again.

    Only the `workgroups`' own barrier can make sure of that.
    """

    def __init__(self, roster: Roster, waves: range, workgroups: Barrier) -> None:
        super().__init__(roster, waves, members=roster.cluster, waves_per_member=roster.waves_per_group)
        self._workgroups = workgroups
        self._waited_after = np.full(len(waves), -1, np.int64)  # so many of the wave's signals to its workgroup

    def signal(self, op: Instruction, waves: Array) -> None:
        super().signal(op, waves)
        size = self._waves_per_member
        for wave in waves.nonzero()[0].tolist():
            others = np.delete(np.arange(size) + wave // size * size, wave % size)
            behind = self._waits[others] < self._signals[wave // size] - 1
            if (behind | (self._waited_after[others] >= self._workgroups._waits[wave])).any():
                side = self._roster.side_of(op, op.opcode, self._first_wave + wave)
                raise Fault(Kind.DIVERGENT_BARRIER, "a signal before all waves are sure to have waited", [side])

    def wait(self, op: Instruction, waves: Array) -> None:
        super().wait(op, waves)
        self._waited_after[waves] = self._workgroups._signals[waves]

    def rounds_of(self, wave: int) -> int:
        """How often the workgroup of a wave, as the roster numbers it, has signalled."""
        return int(self._signals[(wave - self._first_wave) // self._waves_per_member])


class Blocked(Exception):
    """Raised by a wait that cannot end yet. It has changed nothing, and the executor tries it again later."""

    def __init__(self, barrier: Barrier, op: Instruction) -> None:
        self.barrier, self.op = barrier, op
