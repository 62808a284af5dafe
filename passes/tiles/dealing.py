"""A schedule in which each wave hides its own accesses, by dealing them out among products that need none of them.

Each `tk.mma` is cut into quarters, by the halves of its two sides. A quarter goes with the reads for later ones, so
an iteration leaves its last quarters to the next, and the operands need no second set of registers:

    barrier;  read A0;  load      among   A1 x B0 of the iteration before
    read B0;  load                among   A1 x B1 of the iteration before
    read B1                       among   A0 x B0
    read A1                       among   A0 x B1

Those operands start as zeros, and the last iteration's quarters follow the ring's loops. `deal-accesses` does the rest.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Op, Operation, before, children, find, inside, read
from tilekernel.passes.ir.maps import element_of
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code.fragments import operand_rows
from tilekernel.passes.tiles.ping_pong import only_multiplies
from tilekernel.passes.tiles.residency import SPARE_REGISTERS, tile_registers

_LEAST_SUMS = 8  # fragments. With fewer, a quarter is too short to hide a read
_HALVES = ((0, 0), (1, 0), (1, 1), (0, 1))  # each a side and its half, in the order that the quarters need them


@dataclass(frozen=True)
class Dealing:
    """For all the loops of one ring."""

    one_slot: bool  # it is filled behind a second barrier, in a quarter that has no reads
    left_over: int  # the quarters that an iteration leaves to the next
    last: ops.Mma  # which they are of

    @staticmethod
    def of(
        unit: Unit, block: int, stages: int, copies: Sequence[Operation], work: Sequence[Operation]
    ) -> "Dealing | None":
        """For a loop that does `work` besides its `copies`, if that is nothing but products, and registers suffice."""
        products = _products(work)
        if not (unit.target.deals_accesses and all(map(_is_plain, work)) and only_multiplies(work)):
            return None
        if not all(_has_quarters(unit, mma) for mma in products):
            return None
        through_registers = [copy for copy in copies if ops.Map.matches(copy) and not ops.Map.of(copy).engine]
        if any(find(copy, ops.Convert.OP_NAME, ops.Apply.OP_NAME) for copy in through_registers):
            return None  # that arithmetic needs the registers that the left-over operands would hold
        first, last = products[0], products[-1]
        held = tile_registers(unit, {mma.acc for mma in products}) + sum(_in_flight(c) for c in through_registers)
        operands = tile_registers(unit, _operands(last))
        free = unit.target.register_limit(block) - SPARE_REGISTERS - held - operands
        # Such copies also need addresses and masks, and in a pinned order LLVM can only spill to make room.
        if free < (SPARE_REGISTERS + operands // 2 if through_registers else 0):
            return None
        # With plenty of room, reads run a further quarter ahead, unless they would overwrite what it needs.
        further = free >= operands + SPARE_REGISTERS and _operands(first).isdisjoint(_operands(last))
        return Dealing(stages == 1, min(stages, 2) + further, last)

    def surround(self, unit: Unit, ring: Operation) -> None:
        """Builds what comes before and after the loops."""
        tiles = {tile.name: tile for tile in map(ops.Tile.of, ops.Tile.within(ring))}
        with before(children(ring)[0]):
            for name in sorted(_operands(self.last)):
                tiles[name].create()
                ops.ClearOperand(name).create()
        with inside(ring), ring.location:
            for part in itertools.chain(*_quarters(unit, self.last)[-self.left_over :]):
                part.create()

    def order(
        self, unit: Unit, loads: Sequence[Operation], work: Sequence[Operation], stores: Sequence[Operation]
    ) -> list[Operation | Op]:
        """The ops of an iteration. The reads and products of `work` are replaced by their parts."""
        quarters = [quarter for mma in _products(work) for quarter in _quarters(unit, mma)]
        copies = [operation for operation in loads if isinstance(read(operation), ops.Map | ops.If)]
        accesses: list[list[Operation | Op]] = [[ops.Barrier()], *([] for _ in quarters[1:])]
        for number, load in _reads(work):
            accesses[max(number - self.one_slot, 0)].append(load)
        for number, copy in enumerate(copies):
            accesses[min(number, 1)].append(copy)
        accesses[-1] += [*[ops.Barrier()] * self.one_slot, *stores]
        # Of the waves on a SIMD, one that is behind goes first. Or else its loads would wait for the others' products.
        accesses[0].append(ops.Priority(1))
        accesses[len(quarters) // 2].append(ops.Priority(0))
        order: list[Operation | Op] = [*(op for op in loads if op not in copies), *self._declarations(work)]
        for group, quarter in zip(accesses, quarters[-self.left_over :] + quarters[: -self.left_over]):
            order += [ops.PinOrder(), *group, ops.Among(), *quarter]
        return [*order, ops.PinOrder()]

    def _declarations(self, work: Sequence[Operation]) -> Iterator[Operation]:
        """Erases the rest of `work`."""
        for operation in work:
            op = read(operation)
            if isinstance(op, ops.Define) or (isinstance(op, ops.Tile) and op.name not in _operands(self.last)):
                yield operation
            else:
                operation.erase()


def _is_plain(operation: Operation) -> bool:
    """Unpacking and the scaling of sums are vector work, with an order of their own."""
    match read(operation):
        case ops.LoadOperand(coding=coding):
            return not coding
        case ops.Mma(sum_scales=scales):
            return not scales
        case op:
            return isinstance(op, ops.Define | ops.Tile)


def _has_quarters(unit: Unit, mma: ops.Mma) -> bool:
    return (
        any(row.name == mma.instruction for row in unit.target.matrix_instructions)
        and unit.tile(mma.acc).layout.steps >= _LEAST_SUMS
        and all(operand_rows(unit.tile(name)) % 2 == 0 for name in _operands(mma))
    )


def _in_flight(copy: Operation) -> int:
    """The registers in which a thread holds what it has loaded."""
    layout, value = ops.Map.of(copy).layout, children(copy)[-1].operands[0]
    assert layout is not None
    return element_of(value.type).nbytes(layout.registers) // 4


def _products(work: Sequence[Operation]) -> list[ops.Mma]:
    return [ops.Mma.of(operation) for operation in work if ops.Mma.matches(operation)]


def _operands(mma: ops.Mma) -> set[str]:
    return {*mma.lhs.tiles, *mma.rhs.tiles}


def _half(operand: ops.Operand, half: int) -> ops.Operand:
    return replace(operand, part=half, parts=2)


def _quarters(unit: Unit, mma: ops.Mma) -> list[list[ops.Mma]]:
    """A product goes row by row. So the first two, whose columns have only just been read, are cut between those."""
    cuts = 2 if all(operand_rows(unit.tile(name)) % 4 == 0 for name in mma.rhs.tiles) else 1
    return [
        [
            replace(mma, lhs=_half(mma.lhs, m), rhs=replace(mma.rhs, part=n * each + i, parts=2 * each))
            for i in range(each)
        ]
        for m, each in enumerate((cuts, 1))
        for n in range(2)
    ]


def _reads(work: Sequence[Operation]) -> Iterator[tuple[int, ops.LoadOperand]]:
    """The halves of the reads, scales first. No quarter before number `n - 1` needs one that comes with `n`."""
    loads = {load.result: load for load in map(read, work) if isinstance(load, ops.LoadOperand)}
    done = set()
    for number, (mma, (side, half)) in enumerate(itertools.product(_products(work), _HALVES)):
        for name in reversed((mma.lhs, mma.rhs)[side].tiles):
            if (name, half) not in done:
                done.add((name, half))
                yield number, replace(loads[name], source=_half(loads[name].source, half))
