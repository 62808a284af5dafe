"""A schedule under which two workgroups on one compute unit fall into turns, as the halves of a ping-pong are made to.

    barrier;  all reads;  loads;  priority 1;  products;  priority 0;  stores

A wave that multiplies goes ahead of the other workgroup's, and so is soon done and hides that one's accesses in turn.
"""

from collections.abc import Sequence

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Op, Operation, read
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tiles.ping_pong import counted_products, only_multiplies
from tilekernel.passes.tiles.residency import residents, tile_registers

_LEAST_PRODUCTS = 32  # fragments of sums in an iteration. A shorter one waits for its loads, which should go first


def by_priority(
    unit: Unit, grid: Operation, loads: Sequence[Operation], work: Sequence[Operation], stores: Sequence[Operation]
) -> list[Operation | Op] | None:
    """For loads through registers, if two workgroups fit with all of an iteration's operands in their registers."""
    if not (unit.target.ping_pong and stores and only_multiplies(work)):
        return None
    products = list(filter(ops.Mma.matches, work))
    declared = {op.name for op in map(read, (*loads, *work)) if isinstance(op, ops.Tile) and op.space == "reg"}
    registers = tile_registers(unit, declared | {ops.Mma.of(operation).acc for operation in products})
    fragments = sum(counted_products(unit, ops.Mma.of(operation)) for operation in products)
    if fragments < _LEAST_PRODUCTS or residents(unit, grid, block_size(grid), registers) == 1:
        return None
    scalars = [operation for operation in loads if not isinstance(read(operation), ops.Map | ops.If)]
    reads, pin = [operation for operation in work if operation not in products], ops.PinOrder()
    accesses = [*scalars, *reads, pin, *(operation for operation in loads if operation not in scalars)]
    return [ops.Barrier(), *accesses, pin, ops.Priority(1), *products, ops.Priority(0), pin, *stores]
