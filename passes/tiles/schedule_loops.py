"""Orders the tile ops of each loop that works on a ring, so that its loads are hidden behind its other work.

    turn                             turn;  barrier
    acc += t[0 ahead] @ ...          r = x[k + 1];  pin_order
    r = x[k + 1]              ->     acc += t[0 ahead] @ ...;  pin_order
    t[1 ahead] = r                   t[1 ahead] = r

An iteration is a list of *phases*, each of which starts at a barrier. `place-waits` ends the transfers that a phase
needs ahead of that barrier, and `place-barriers` adds any others, so a schedule can be slow but never racy.
This plain order is for loops that suit none of `ping_pong.py`, `dealing.py`, `priorities.py` and `staggering.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core.index import at_least, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Op, Operation, after, before, children, find, read, uses_within
from tilekernel.passes.ir.names import scalars_for
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import WAVE
from tilekernel.passes.tensors.axes import length
from tilekernel.passes.tiles.dealing import Dealing
from tilekernel.passes.tiles.ping_pong import PingPong, in_shares, ping_pong_block
from tilekernel.passes.tiles.priorities import by_priority
from tilekernel.passes.tiles.staggering import staggered


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for ring in ops.Ring.within(grid):
            _schedule(unit, grid, ring)


def _schedule(unit: Unit, grid: Operation, ring: Operation) -> None:
    head, iterations = ops.Ring.of(ring), {}
    for turn in ops.Turn.within(ring):
        _, *body = children(turn.parent)
        scheduled = any(isinstance(read(each), ops.Barrier | ops.Wait | ops.HandOver) for each in body)
        if ops.Turn.of(turn).ring == head.name and ops.Turn.of(turn).works and not scheduled:
            iterations[turn] = _Iteration.of(unit, body)
    plans = [Dealing.of(unit, block_size(grid), head.stages, each.loads, each.work) for each in iterations.values()]
    playing = any(ops.Turn.of(turn).ping_pong for turn in iterations)
    if dealing := plans[0] if plans and all(plans) and not playing else None:
        dealing.surround(unit, ring)
    for turn, iteration in iterations.items():
        if dealing:
            _arrange(turn, dealing.order(unit, iteration.loads, iteration.work, iteration.stores))
        elif ops.Turn.of(turn).ping_pong:
            _play_ping_pong(unit, turn, iteration)
        else:
            _schedule_together(unit, grid, turn, iteration)


@dataclass(frozen=True)
class _Iteration:
    """The ops after a turn, in three groups that each keep their order.

    `loads` run ahead, and so may go anywhere before `stores`, which put in LDS what they brought to registers. With a
    single slot, `stores` must also follow `work`.
    """

    loads: list[Operation]
    work: list[Operation]
    stores: list[Operation]

    @staticmethod
    def of(unit: Unit, body: Sequence[Operation]) -> "_Iteration":
        loads = [operation for operation in body if any(ops.Map.of(each).ahead for each in _maps(operation))]
        held = {name for load in loads for name, _ in uses_within(load) if unit.space(name) == "reg"}
        tiles = [operation for operation in body if ops.Tile.matches(operation) and ops.Tile.of(operation).name in held]
        stores = [op for op in body if op not in loads and any(held & dict(uses_within(m)).keys() for m in _maps(op))]
        loads = scalars_for(loads + stores, body) + tiles + loads
        taken = {*loads, *stores}
        return _Iteration(loads, [operation for operation in body if operation not in taken], stores)


def _maps(operation: Operation) -> list[Operation]:
    """The op if it is a map, or the maps that it guards if it is a branch."""
    return list(filter(ops.Map.matches, children(operation) if ops.If.matches(operation) else [operation]))


def _schedule_together(unit: Unit, grid: Operation, turn: Operation, iteration: _Iteration) -> None:
    """With all waves in the same phase."""
    groups = iteration.loads, iteration.work, iteration.stores
    order = ops.Turn.of(turn).stages == 1 and staggered(unit, *groups)
    _arrange(turn, order or by_priority(unit, grid, *groups) or _loads_first(unit, grid, iteration))
    if any(_has_idle_threads(block_size(grid), store) for store in iteration.stores):
        for last in {ops.Mma.of(each).acc: each for each in children(turn.parent) if ops.Mma.matches(each)}.values():
            ops.Mma.update(last, anchored=True)
    if order:
        with before(turn.parent):
            ops.Barrier().create()


def _has_idle_threads(block: int, store: Operation) -> bool:
    """Whether some threads branch around it."""
    heads = map(ops.Map.of, _maps(store))
    return any(head.layout and head.layout.registers * block > length(head.axes).offset for head in heads)


def _loads_first(unit: Unit, grid: Operation, iteration: _Iteration) -> list[Operation | Op]:
    """One phase, whose loads have all of its work to hide behind."""
    # Left to itself, LLVM waits for loads into registers ahead of the arithmetic that should hide them.
    pin = [ops.PinOrder()] if iteration.stores else []
    work = in_shares(unit, block_size(grid), iteration.work)
    return [ops.Barrier(), *iteration.loads, *pin, *work, *pin, *iteration.stores]


def _play_ping_pong(unit: Unit, turn: Operation, iteration: _Iteration) -> None:
    head, loop = ops.Turn.of(turn), turn.parent
    plan = PingPong.of(unit, ping_pong_block(unit), head.stages, find(loop, ops.LoadOperand.OP_NAME, ops.Mma.OP_NAME))
    assert plan is not None
    _arrange(turn, list(plan.order(unit, head.ring, iteration.loads, iteration.work, iteration.stores)))
    ops.Turn.update(turn, ping_pong=False)
    loop = loop.parent if ops.For.of(loop).unrolled else loop
    late = at_least(symbol(WAVE), unit.target.compute_unit.simds)
    with before(loop):
        ops.Barrier(before_turn=head.ring).create()
        with ops.If(late).build():
            ops.HandOver().create()
    with after(loop):
        ops.Priority(0).create()
        with ops.If(1 - late).build():
            ops.HandOver().create()


def _arrange(turn: Operation, order: Sequence[Operation | Op]) -> None:
    """Puts the ops after `turn` in this order, and builds the new ones among them."""
    last = turn
    for item in order:
        if isinstance(item, Op):
            with before(turn):
                item = item.create()
        item.move_after(last)
        last = item
