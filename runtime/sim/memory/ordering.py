"""Which accesses happen before which, whatever order the simulator ran them in.

The lanes of a wave are in order. Waves of a workgroup are ordered by a barrier, if the earlier one first made sure that
it was done. Workgroups are ordered by a release, an atomic on one address by each side, and an acquire.
"""

import numpy as np

from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.memory.access import Access
from tilekernel.runtime.sim.roster import LANDED, TIME_SHIFT, WAVE_MASK, Roster

# For a wave, the time up to which its accesses are known to be done; for `~wave`, the same for its atomics alone.
Knowledge = dict[int, int]

# Rows of the clocks below.
_ISSUED, _LDS_DONE, _GLOBAL_DONE = range(3)

# A wave may signal barrier n + 1 while another has passed only n - 1, so the signals of three are kept.
_ROUNDS = 3


class _SharedKnowledge:
    """What each wave knows of other workgroups. A barrier passes it on to the other waves of its own."""

    def __init__(self, waves_per_group: int) -> None:
        self.of: dict[int, Knowledge] = {}
        self._waves_per_group = waves_per_group
        self._signalled: dict[tuple[int, int], Knowledge] = {}  # by round and wave

    def add(self, wave: int, *more: Knowledge) -> None:
        self.of[wave] = _merged(self.of.get(wave, {}), *more)

    def signal(self, waves: Array, rounds: Array) -> None:
        self._signalled.update({(int(rounds[wave]), wave): known for wave, known in self.of.items() if waves[wave]})

    def pass_barrier(self, waves: Array, rounds: Array) -> None:
        if not self._signalled:
            return
        pooled: dict[int, Knowledge] = {}
        for wave, round in zip(waves.nonzero()[0].tolist(), rounds[waves].tolist()):
            first = wave - wave % self._waves_per_group
            if first not in pooled:
                members = range(first, first + self._waves_per_group)
                pooled[first] = _merged(*(self._signalled.get((round, member), {}) for member in members))
            if self.of.get(wave) is not self._signalled.get((round, wave)):
                self.add(wave, pooled[first])
            elif pooled[first]:  # it has learnt nothing since its signal
                self.of[wave] = pooled[first]


class Ordering:
    """Arrays have an entry for each wave of the batch, and `waves` arguments are masks over them."""

    def __init__(self, roster: Roster, waves: range) -> None:
        self.roster, self.first_wave, self.count = roster, waves.start, len(waves)
        self.per_group = roster.waves_per_group
        self.lds_settled = 0  # the time up to which all know that all LDS accesses are done
        self._numbers = np.arange(self.count)
        self._own = np.zeros((3, self.count), np.int64)  # up to when each wave's accesses are done
        self._signalled = np.zeros((3, _ROUNDS, self.count), np.int64)  # the same at each of its latest signals
        self._passed = np.zeros(self.count, np.int64)  # barriers; a wave knows what all signalled at its latest
        self._released = _SharedKnowledge(self.per_group)  # what a wave's next atomic publishes
        self._observed = _SharedKnowledge(self.per_group)  # seen through an atomic
        self._acquired = _SharedKnowledge(self.per_group)

    def complete_lds(self, until: Array) -> None:
        """Takes a time for each wave, up to which its LDS accesses are now done."""
        np.maximum(self._own[_LDS_DONE], until, out=self._own[_LDS_DONE])

    def complete_global(self, until: Array) -> None:
        np.maximum(self._own[_GLOBAL_DONE], until, out=self._own[_GLOBAL_DONE])

    def signal(self, waves: Array) -> None:
        self._own[_ISSUED] = self.roster.now
        rounds = (self._passed + 1) % _ROUNDS
        self._signalled[:, rounds[waves], waves] = self._own[:, waves]
        for knowledge in (self._released, self._observed, self._acquired):
            knowledge.signal(waves, rounds)

    def pass_barrier(self, waves: Array) -> None:
        self._passed += waves
        slowest = self._passed.reshape(-1, self.per_group).min(axis=1).repeat(self.per_group)
        self.lds_settled = int(self._signalled[_LDS_DONE, slowest % _ROUNDS, self._numbers].min())
        rounds = self._passed % _ROUNDS
        for knowledge in (self._released, self._observed, self._acquired):
            knowledge.pass_barrier(waves, rounds)

    def release(self, waves: Array) -> None:
        """Carries out a release at agent scope or wider."""
        for wave in waves.nonzero()[0].tolist():
            first = wave - wave % self.per_group
            times = self._signalled[_GLOBAL_DONE, self._passed[wave] % _ROUNDS, first : first + self.per_group]
            done = dict(enumerate(times.tolist(), self.first_wave + first)) | {self.first_wave + wave: self.roster.now}
            self._released.add(wave, self._acquired.of.get(wave, {}), done)

    def acquire(self, waves: Array) -> None:
        self._acquired.of.update({wave: seen for wave, seen in self._observed.of.items() if waves[wave]})

    def exchange(self, access: Access, published: dict[int, Knowledge], reads: bool, writes: bool) -> None:
        """An atomic at agent scope or wider takes what was `published` at its address, and adds what was released."""
        if not (published or self._released.of):
            return
        for stamp, address in dict.fromkeys(zip(access.stamps.tolist(), access.addresses.tolist())):
            wave = (stamp & WAVE_MASK) - self.first_wave
            if reads and address in published:
                self._observed.add(wave, published[address])
            if writes and wave in self._released.of:
                atomic = {~(stamp & WAVE_MASK): stamp >> TIME_SHIFT}
                published[address] = _merged(published.get(address, {}), self._released.of[wave], atomic)

    def unordered_in_lds(self, earlier: Array, access: Access) -> Array | None:
        """Which of the `earlier` stamps, a row for each of `access`, may not be done before it. `None` if none."""
        if earlier.max() >> TIME_SHIFT <= self.lds_settled:
            return None
        unordered = self._unordered_in_group(earlier, access, _LDS_DONE)
        return unordered if unordered.any() else None

    def unordered_in_global(self, earlier: Array, access: Access, are_writes: bool, atomic: bool) -> Array | None:
        if not earlier.any():
            return None
        theirs, mine = earlier & WAVE_MASK, access.stamps & WAVE_MASK
        foreign = (theirs // self.per_group != (mine // self.per_group)[:, None]) & (earlier != 0)
        unordered: Array = foreign | self._unordered_in_group(earlier, access, _GLOBAL_DONE if are_writes else _ISSUED)
        if self._observed.of:
            for wave in np.unique(mine[unordered.any(axis=1)]).tolist():
                rows = slice(*np.searchsorted(mine, [wave, wave + 1]))
                known = self._acquired.of.get(wave - self.first_wave, {})
                seen = self._observed.of.get(wave - self.first_wave, {}) if atomic else {}
                others, which = np.unique(theirs[rows], return_inverse=True)
                limits = np.array([max(known.get(other, 0), seen.get(~other, 0)) for other in others.tolist()])
                unordered[rows] &= earlier[rows] >> TIME_SHIFT > limits[which]
        return unordered if unordered.any() else None

    def _unordered_in_group(self, earlier: Array, access: Access, clock: int) -> Array:
        theirs, mine = earlier & WAVE_MASK, access.stamps & WAVE_MASK
        starts = self._passed % _ROUNDS * self.count - self.first_wave  # of the round that each wave knows
        entries = theirs + starts.take(mine - self.first_wave)[:, None]
        limits = self._signalled[clock].take(entries, mode="clip")
        if clock != _ISSUED:
            limits = np.where(earlier & LANDED, self._signalled[_ISSUED].take(entries, mode="clip"), limits)
        unordered: Array = (earlier >> TIME_SHIFT > limits) & (theirs != mine[:, None])
        return unordered

    def has_barrier_between(self, earlier: int, later: int) -> bool:
        """Takes the stamps of two waves of one workgroup."""
        theirs, mine = ((stamp & WAVE_MASK) - self.first_wave for stamp in (earlier, later))
        return bool(earlier >> TIME_SHIFT <= self._signalled[_ISSUED, self._passed[mine] % _ROUNDS, theirs])


def _merged(*parts: Knowledge) -> Knowledge:
    """Changes none of its arguments, so that waves can share one."""
    first, *others = {id(part): part for part in parts}.values()
    result = dict(first)
    for other in others:
        result.update({wave: time for wave, time in other.items() if time > result.get(wave, 0)})
    return result
