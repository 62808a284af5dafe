"""Ping-pong: of the two waves on each SIMD, one multiplies while the other reads and loads, and then they change over.

An iteration becomes a few *phases*, each of which has accesses to memory and then products:

    reads of lhs and of half of rhs;  loads       barrier;  products with that half;   hand_over
    reads of the other half of rhs;   loads       barrier;  products with that half;   hand_over

Half of the waves pass one `tk.hand_over` before the loop, and so stay one step behind. Only products stand between a
`tk.barrier` and its `tk.hand_over`, so to all accesses the two are one barrier, and waits are placed as for any other.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Op, Operation, before, read, uses_within
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code.fragments import operand_rows
from tilekernel.passes.tiles.residency import SPARE_REGISTERS

_LEAST_PRODUCTS = 8  # fragments of sums in a phase, below which its barriers cost more than it hides


@dataclass(frozen=True)
class PingPong:
    """The factors on one side of the products are read a part in each phase, and the others whole in the first."""

    parted: frozenset[str]  # register tiles
    phases: int
    stages: int
    early: frozenset[str]  # the LDS tiles that only the first phase reads, whose slot can be filled again at once

    @staticmethod
    def of(unit: Unit, block: int, stages: int, work: Sequence[Operation]) -> "PingPong | None":
        """For a loop that does `work` besides its copies, if that is nothing but products, by two waves to a SIMD."""
        target, body = unit.target, list(map(read, work))
        loads = [op for op in body if isinstance(op, ops.LoadOperand)]
        products = [op for op in body if isinstance(op, ops.Mma)]
        if not (target.ping_pong and block == 2 * target.compute_unit.simds * target.wave and products):
            return None
        if not all(isinstance(op, ops.LoadOperand | ops.Mma | ops.Define | ops.Tile) for op in body):
            return None
        sides = {op.lhs.tile for op in products}, {op.rhs.tile for op in products}
        if sorted(op.result for op in loads) != sorted([*sides[0], *sides[1]]):
            return None
        whole, parted = sorted(sides, key=lambda names: _registers(unit, names))
        sums = {op.acc for op in products}
        sources = {op.source.tile for op in loads}
        early = sources - {op.source.tile for op in loads if op.result in parted}
        # With one slot, the next tiles wait in registers, and a last phase with no reads has to store them.
        waiting = sum(unit.tile(name).element.nbytes(math.prod(unit.tile(name).shape[-2:])) for name in sources)
        for phases in (2,) if stages > 1 else (4, 3):
            held = _registers(unit, parted) * (1 if stages > 1 else 2) // phases + _registers(unit, whole | sums)
            if (
                all(operand_rows(unit.tile(name)) % phases == 0 for name in parted)
                and all(unit.tile(name).layout.threads == block for name in sums)
                and sum(unit.tile(op.acc).layout.steps for op in products) >= phases * _LEAST_PRODUCTS
                and held + (stages == 1) * waiting // (4 * block) + SPARE_REGISTERS <= target.register_limit(block)
            ):
                return PingPong(frozenset(parted), phases, stages, frozenset(early))
        return None

    def order(
        self, unit: Unit, ring: str, loads: Sequence[Operation], work: Sequence[Operation], stores: Sequence[Operation]
    ) -> Iterator[Operation | Op]:
        """The ops of an iteration. The reads and products of `work` are replaced by their parts."""
        yield from (op for op in (*loads, *work) if not isinstance(read(op), ops.Map | ops.LoadOperand | ops.Mma))
        copies = self._phases_of_copies(unit, list(filter(ops.Map.matches, loads)), stores)
        reads, products = (list(filter(kind.matches, work)) for kind in (ops.LoadOperand, ops.Mma))
        last_read = self.phases - (1 if self.stages > 1 else 2)
        for phase in range(self.phases):
            due = [copy for copy, when in copies.items() if when == phase]
            # Stores go first, as they free registers for the reads.
            yield from (ops.Priority(1), *(copy for copy in due if copy in stores), ops.PinOrder())
            for part in range(phase, phase + 1 if phase < last_read else self.phases * (phase == last_read)):
                for operation in reads:
                    if (load := ops.LoadOperand.of(operation)).result in self.parted or part == 0:
                        yield _changed(operation, replace(load, source=self._part(load.result, load.source, part)))
            yield from (copy for copy in due if copy not in stores)
            yield from (ops.PinOrder(), ops.Priority(0))
            yield from (ops.Barrier(before_turn=ring if phase == self.phases - 1 else None), ops.PinOrder())
            for operation in products:
                mma = ops.Mma.of(operation)
                lhs, rhs = (self._part(operand.tile, operand, phase) for operand in (mma.lhs, mma.rhs))
                yield _changed(operation, replace(mma, lhs=lhs, rhs=rhs))
            yield from (ops.PinOrder(), ops.HandOver(), ops.PinOrder())
        for operation in (*reads, *products):
            operation.erase()

    def _part(self, tile: str, operand: ops.Operand, part: int) -> ops.Operand:
        return replace(operand, part=part, parts=self.phases) if tile in self.parted else operand

    def _phases_of_copies(
        self, unit: Unit, loads: Sequence[Operation], stores: Sequence[Operation]
    ) -> dict[Operation, int]:
        """Spreads them over the iteration, and gives each load as long as it can have."""
        stored: dict[str, int] = {}
        for store in stores:
            *sources, (tile, _) = uses_within(store)
            phase = self.phases - 1 - (tile in self.early and self.phases > 2)
            stored |= {name: phase for name, _ in sources if unit.space(name) == "reg"}
        found = {}
        for load in loads:
            tile, _ = uses_within(load)[-1]
            found[load] = max(stored[tile] - 2, 0) if tile in stored else int(tile in self.early)
        return found | {store: max(stored.get(name, 0) for name, _ in uses_within(store)) for store in stores}


def _registers(unit: Unit, names: set[str]) -> int:
    return sum(tile.element.nbytes(tile.layout.registers) // 4 for tile in map(unit.tile, names))


def _changed(operation: Operation, op: Op) -> Operation:
    """Makes a variation of an op, at its location."""
    with before(operation), operation.location:
        return op.create()
