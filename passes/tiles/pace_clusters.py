"""Keeps the workgroups of a cluster in step, as a shared load is fetched once only if they ask for it together.

    turn;  barrier;  loads;  work   ->   turn;  barrier;  cluster_signal;  loads;  work;  cluster_wait

No access relies on it. Each workgroup asks for a shared load itself and gets it through its own request, so its own
waits and barriers guard its LDS.

One wave signals for its workgroup and all wait. A wave that had not yet waited at the next signal would miss a round,
so a barrier of the workgroup stands between the two. Every turn that works has one round, whichever of a ring's loops
runs it, as the members may leave the steady loop at different turns.
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, after, before, children
from tilekernel.passes.ir.unit import Unit


def run(unit: Unit) -> None:
    for ring in ops.Ring.within(unit.kernel):
        if any(ops.Map.of(copy).receivers for copy in ops.Map.within(ring)) and ops.Ring.within(ring) == [ring]:
            for turn in ops.Turn.within(ring):
                if ops.Turn.of(turn).works:
                    _pace(children(turn.parent))


def _pace(body: list[Operation]) -> None:
    """`body` starts with its turn. A loop whose last barrier serves the next turn has one before it too."""
    barriers = list(filter(ops.Barrier.matches, body))
    serves_next = ops.Barrier.of(barriers[-1]).before_turn is not None
    with after(body[0] if serves_next else barriers[0]):
        ops.ClusterSignal().create()
    with before(barriers[-1]) if serves_next else after(body[-1]):
        ops.ClusterWait().create()
