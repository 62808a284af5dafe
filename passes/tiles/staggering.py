"""A schedule for a chain of products whose factors pass through registers into a single LDS buffer each.

    load K';  s = q @ K;  softmax;   barrier;  K = K';  load V';  acc += p @ V;   barrier;  V = V'

It has the usual two barriers, and only one of the two factors waits in registers at a time.
"""

from collections.abc import Sequence

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Op, Operation, uses_within
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tiles.residency import sum_registers

_CROWDED = 128  # registers of sums and of loads under way. With fewer, more loads in flight are worth more


def staggered(
    unit: Unit, loads: Sequence[Operation], work: Sequence[Operation], stores: Sequence[Operation]
) -> list[Operation | Op] | None:
    """An iteration's ops in their order, if this schedule suits it. The loop must follow a barrier."""
    if len(stores) != 2 or not all(map(ops.Map.matches, stores)):
        return None
    uses = [dict(uses_within(operation)) for operation in work]
    readers = [[n for n, used in enumerate(uses) if uses_within(store)[-1][0] in used] for store in stores]
    held = [unit.tile(uses_within(store)[0][0]) for store in stores]
    waiting = sum(tile.element.nbytes(tile.layout.registers) // 4 for tile in held)
    if not all(readers) or sum_registers(unit, filter(ops.Mma.matches, work)) + waiting < _CROWDED:
        return None
    if readers[0][-1] >= (middle := readers[1][0]) or not any(map(ops.Mma.matches, work[:middle])):
        return None
    late = [load for load in loads if held[1].name in dict(uses_within(load))]
    early, pin = [load for load in loads if load not in late], ops.PinOrder()
    first = [*early, pin, *work[:middle], pin, ops.Barrier(), stores[0]]
    return [*first, *late, pin, *work[middle:], pin, ops.Barrier(), stores[1]]
