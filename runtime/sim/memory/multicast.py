"""Loads that the workgroups of a cluster share.

Each workgroup in a mask issues the load itself, and gets the data through its own request, so a multicast lands like
any other copy. What is left to check is that the requests agree, and that the cluster's barrier keeps them together.
The ISA would only stop combining those that drift apart, but no published kernel relies on that.
"""

from collections import defaultdict
from collections.abc import Hashable

from tilekernel.runtime.sim.barriers import ClusterBarrier
from tilekernel.runtime.sim.faults import Fault, Kind
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.roster import Roster


class Multicasts:
    def __init__(self, roster: Roster, barrier: ClusterBarrier) -> None:
        self._roster, self._barrier = roster, barrier
        self._filled: dict[tuple[int, int], int] = {}  # by wave and LDS address: after so many rounds of the barrier
        # For each cluster, mask and source: the instruction and wave of each request, by the workgroup's rank.
        self._requests: dict[tuple[int, int, Hashable], dict[int, list[tuple[Instruction, int]]]] = {}

    def request(self, op: Instruction, wave: int, mask: int, source: Hashable, lds: int) -> None:
        """Notes a load by `wave` to the address `lds`. Two loads match if they have equal masks and sources."""
        size = self._roster.cluster
        cluster, rank = divmod(wave // self._roster.waves_per_group, size)
        if size == 1:
            raise self._fault(op, wave, mask, "must be 0 outside a cluster")
        if mask >> size:
            raise self._fault(op, wave, mask, f"names a workgroup beyond the cluster's {size}")
        if not mask >> rank & 1:
            raise self._fault(op, wave, mask, f"leaves out the workgroup itself, number {rank} of its cluster")
        if self._filled.get((wave, lds)) == (rounds := self._barrier.rounds_of(wave)):
            problem = "a multicast fills the same LDS again, with no round of the cluster's barrier since"
            raise Fault(Kind.MISSING_BARRIER, problem, [self._roster.side_of(op, "multicast", wave)])
        self._filled[wave, lds] = rounds
        self._requests.setdefault((cluster, mask, source), defaultdict(list))[rank].append((op, wave))

    def require_matched(self) -> None:
        for (_, mask, _), requests in self._requests.items():
            most = max(requests.values(), key=len)
            for rank in range(self._roster.cluster):
                if mask >> rank & 1 and len(requests[rank]) < len(most):
                    problem = f"names workgroup {rank} of the cluster, which issues no such load"
                    raise self._fault(*most[-1], mask, problem)

    def _fault(self, op: Instruction, wave: int, mask: int, problem: str) -> Fault:
        side = self._roster.side_of(op, "multicast", wave)
        return Fault(Kind.DESCRIPTOR, f"the multicast mask {mask:#x} {problem}", [side])
