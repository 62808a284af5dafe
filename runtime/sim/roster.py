"""Who takes part in a launch, and a stamp for each thing that they do to memory."""

from collections.abc import Sequence

from tilekernel.runtime.sim.faults import Side
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array

# A stamp is `time << TIME_SHIFT | flags | wave`, where waves are numbered through the launch in the order that they
# run. It is 0 for nothing.
TIME_SHIFT = 32
LANDED = 1 << 31  # written by a copy engine, and waited for
WAVE_MASK = LANDED - 1


class Roster:
    def __init__(self, groups: Sequence[int], waves_per_group: int, cluster: int) -> None:
        self.groups = groups  # in the order that they run, with each cluster's side by side
        self.waves_per_group, self.cluster = waves_per_group, cluster
        self.changes = 0  # counts writes, to tell a loop that works from one that spins
        self._events: list[tuple[Instruction, str]] = []

    @property
    def now(self) -> int:
        return len(self._events)

    def stamp(self, op: Instruction, action: str, waves: Array) -> Array:
        self._events.append((op, action))
        return waves + (len(self._events) << TIME_SHIFT)

    def side(self, stamp: int) -> Side:
        op, action = self._events[(int(stamp) >> TIME_SHIFT) - 1]
        return self.side_of(op, action, int(stamp) & WAVE_MASK)

    def side_of(self, op: Instruction, action: str, wave: int) -> Side:
        position, within = divmod(int(wave), self.waves_per_group)
        return Side(action, op.span, int(self.groups[position]), within)
