"""Ping-pong: of the two waves on each SIMD, one multiplies while the other reads and loads, and then they change over.

An iteration becomes a few *phases*, each of which has accesses to memory and then a share of the products:

    reads for the first share;   loads      barrier;  the first share;   hand_over
    reads for the second share;  loads      barrier;  the second share;  hand_over

Half of the waves pass one `tk.hand_over` before the loop, and so stay one step behind. Only products stand between a
`tk.barrier` and its `tk.hand_over`, so to all accesses the two are one barrier, and waits are placed as for any other.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Op, Operation, before, read, uses_within
from tilekernel.passes.ir.tiles import dense_bytes
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code.fragments import operand_rows
from tilekernel.passes.tiles.residency import SPARE_REGISTERS, tile_registers

_LEAST_PRODUCTS = 8  # fragments of sums in a phase, below which its barriers cost more than it hides
_AMPLE_STAGES = 3  # with so many, no read need be early


def ping_pong_block(unit: Unit) -> int:
    return 2 * unit.target.compute_unit.simds * unit.target.wave


def counted_products(unit: Unit, mma: ops.Mma) -> int:
    """Its fragments of sums, for each 16 bytes that a lane has of an operand's row if it then scales them."""
    steps, rhs = unit.tile(mma.acc).layout.steps, unit.tile(mma.rhs.tile)
    return steps * max(tile_registers(unit, [rhs.name]) // (4 * operand_rows(rhs)), 1) if mma.sum_scales else steps


def only_multiplies(work: Sequence[Operation]) -> bool:
    """Whether it is nothing but products and their scales, and reads each operand from LDS for one side alone."""
    scaling = _for_scales(work)
    body = [read(operation) for operation in work if operation not in scaling]
    products = [op for op in body if isinstance(op, ops.Mma)]
    loaded = sorted(op.result for op in body if isinstance(op, ops.LoadOperand))
    plain = all(isinstance(op, ops.LoadOperand | ops.Mma | ops.Define | ops.Tile) for op in body)
    return plain and bool(products) and loaded == sorted(name for side in _sides(products) for name in side)


def fetched_to_registers(work: Sequence[Operation]) -> set[str]:
    """The tiles that products may have loaded past LDS: the scales of sums, and all that operands are unpacked from."""
    loads = map(ops.LoadOperand.of, filter(ops.LoadOperand.matches, work))
    scales = {each.tile for op in filter(ops.Mma.matches, work) for each in ops.Mma.of(op).sum_scales}
    return scales | {name for load in loads if load.coding for name, how in load.uses() if how == "read"}


def _for_scales(work: Sequence[Operation]) -> list[Operation]:
    """The ops that pass those tiles round, and the ops that fetch them an iteration ahead."""
    scales = fetched_to_registers(work)
    found = [op for op in filter(ops.ConvertLayout.matches, work) if ops.ConvertLayout.of(op).result in scales]
    waiting = {ops.ConvertLayout.of(operation).source for operation in found}
    maps = {op: uses_within(op) for op in filter(ops.Map.matches, work)} if found else {}
    waiting |= {name for uses in maps.values() if uses[-1][0] in waiting for name, _ in uses}
    return found + [operation for operation, uses in maps.items() if uses[-1][0] in waiting]


def _sides(products: Sequence[ops.Mma]) -> list[set[str]]:
    """The register tiles of the left operands, and those of the right."""
    return [{name for op in products for name in (op.lhs, op.rhs)[side].tiles} for side in range(2)]


def _can_be_cut(rows: set[int], parts: int) -> bool:
    """Whether tiles with so many fragments of `rows` are all cut at the same places. The parts need not be equal."""
    return all(each % parts == 0 for each in rows) or (len(rows) == 1 and min(rows) > parts)


@dataclass(frozen=True)
class PingPong:
    """If there are too few `tk.mma`s for the phases, each is cut into `parts` along the side that has more to read."""

    stages: int
    phases: int
    parts: int
    parted: frozenset[str]  # the register tiles of that side
    early: frozenset[str]  # the LDS tiles of the other side. They are read early, so that their slot is soon free

    @staticmethod
    def of(unit: Unit, block: int, stages: int, work: Sequence[Operation]) -> "PingPong | None":
        """For a loop that does `work` besides its copies, if that is nothing but products, by two waves to a SIMD."""
        if not (unit.target.ping_pong and block == ping_pong_block(unit) and only_multiplies(work)):
            return None
        loads = [ops.LoadOperand.of(op) for op in work if ops.LoadOperand.matches(op)]
        products = [ops.Mma.of(op) for op in work if ops.Mma.matches(op)]
        sides = _sides(products)
        whole, parted = sorted(sides, key=lambda names: tile_registers(unit, names))
        sources = {op.source.tile for op in loads}
        early = sources - {op.source.tile for op in loads if op.result in parted}
        # With one slot the next tiles wait in registers, and a last phase with no reads has to store them.
        phases, waiting = (2, 0) if stages > 1 else (4, sum(dense_bytes(unit.tile(name)) for name in sources))
        parts = phases // math.gcd(phases, len(products))
        held = tile_registers(unit, whole | {op.acc for op in products}) + tile_registers(unit, parted) // 2
        if (
            sum(counted_products(unit, op) for op in products) >= phases * _LEAST_PRODUCTS
            and _can_be_cut({operand_rows(unit.tile(name)) for name in parted}, parts)
            and all(unit.tile(op.acc).layout.threads == block for op in products)
            and held + waiting // (4 * block) + SPARE_REGISTERS <= unit.target.register_limit(block)
        ):
            return PingPong(stages, phases, parts, frozenset(parted), frozenset(early))
        return None

    def order(
        self, unit: Unit, ring: str, loads: Sequence[Operation], work: Sequence[Operation], stores: Sequence[Operation]
    ) -> Iterator[Operation | Op]:
        """The ops of an iteration. The reads and products of `work` are replaced by their parts."""
        placed = ops.Map | ops.LoadOperand | ops.Mma | ops.ConvertLayout
        yield from (op for op in (*loads, *work) if not isinstance(read(op), placed))
        scaling = _for_scales([*work, *loads, *stores])
        maps = [op for op in loads if ops.Map.matches(op) and op not in scaling]
        copies = self._phases_of_copies(unit, maps, [op for op in stores if op not in scaling])
        # Products that scale their sums have vector work of their own, which the other wave's must not hold up.
        urgent = any(ops.Mma.of(operation).sum_scales for operation in filter(ops.Mma.matches, work))
        reads, products = self.cut(work)
        # Loads end in order, so a wait for the scales must not take in the copies that have longer to go.
        yield from (op for op in scaling if op not in stores)
        for phase in range(self.phases):
            due = [copy for copy, when in copies.items() if when == phase]
            for accesses in filter(None, self._accesses(reads[phase], due, stores)):
                yield from (*accesses, ops.PinOrder())
            yield ops.Priority(int(urgent))
            yield ops.Barrier(before_turn=ring if phase == self.phases - 1 else None)
            yield from (ops.PinOrder(), *products[phase], ops.PinOrder())
            yield from (ops.Priority(int(not urgent)), ops.HandOver(), ops.PinOrder())
        yield from (op for op in scaling if op in stores)

    def _accesses(
        self, reads: list[Operation], copies: Sequence[Operation], stores: Sequence[Operation]
    ) -> tuple[list[Operation], ...]:
        """One phase's, in their order. The products wait for the reads, and not for the loads."""
        storing, loads = [each for each in copies if each in stores], [each for each in copies if each not in stores]
        if self.stages == 1:  # stores go first, as they free registers
            return storing, reads, loads
        # A store comes only a phase after its load, and its wait must not take in transfers that have longer to go.
        transfers = [load for load in loads if ops.Map.of(load).engine]
        return [load for load in loads if load not in transfers], reads, storing, transfers

    def cut(self, work: Sequence[Operation]) -> tuple[list[list[Operation]], list[list[Operation]]]:
        """Gives each phase's reads and products. A read is as late as its slot allows, to spare registers."""
        loads = {ops.LoadOperand.of(op).result: op for op in work if ops.LoadOperand.matches(op)}
        mmas = list(filter(ops.Mma.matches, work))
        shares = list(itertools.product(mmas, range(self.parts)))
        reads: list[list[Operation]] = [[] for _ in range(self.phases)]
        products: list[list[Operation]] = [[] for _ in range(self.phases)]
        done = set()
        for number, (operation, part) in enumerate(shares):
            phase, mma = number * self.phases // len(shares), ops.Mma.of(operation)
            lhs, rhs = (self._part(operand.tile, operand, part) for operand in (mma.lhs, mma.rhs))
            # LLVM would sink block-scaled instructions past the branch by which some waves skip a load, and spill.
            products[phase].append(_variation(operation, replace(mma, lhs=lhs, rhs=rhs, anchored=mma.is_scaled)))
            needed = [(name, operand.part) for operand in (lhs, rhs) for name in operand.tiles]
            for name, _ in (each for each in needed if each not in done):
                load = ops.LoadOperand.of(loads[name])
                cut = replace(load, source=self._part(load.result, load.source, part))
                reads[min(phase, self._last_read(load.source.tile))].append(_variation(loads[name], cut))
            done.update(needed)
        for operation in (*loads.values(), *mmas):
            operation.erase()
        return reads, products

    def _part(self, tile: str, operand: ops.Operand, part: int) -> ops.Operand:
        return replace(operand, part=part, parts=self.parts) if tile in self.parted else operand

    def _last_read(self, tile: str) -> int:
        """The last phase that may read an LDS tile. With few slots, the next phase fills the same one."""
        return self.phases - 1 - (self.stages == 1) - (self.stages <= 2 and tile in self.early)

    def _phases_of_copies(
        self, unit: Unit, loads: Sequence[Operation], stores: Sequence[Operation]
    ) -> dict[Operation, int]:
        """Spreads them over the iteration. A load into registers comes two phases before its store, if it can."""
        found: dict[Operation, int] = {}
        stored: dict[str, int] = {}
        for store in stores:
            *sources, (tile, _) = uses_within(store)
            found[store] = min(self._last_read(tile) + 1, self.phases - 1)
            stored |= {name: found[store] for name, _ in sources if unit.space(name) == "reg"}
        for load in loads:
            tile, _ = uses_within(load)[-1]
            found[load] = max(stored[tile] - 2, 0) if tile in stored else int(tile in self.early)
        return found


def in_shares(unit: Unit, block: int, work: Sequence[Operation]) -> Sequence[Operation | Op]:
    """Products that scale their sums, cut as for phases if registers cannot hold all their operands at once.

    Their order is pinned, so LLVM cannot spare registers by reading late.
    """
    products = [ops.Mma.of(op) for op in work if ops.Mma.matches(op)]
    if not (any(op.sum_scales for op in products) and only_multiplies(work)):
        return work
    whole, parted = sorted(_sides(products), key=lambda names: tile_registers(unit, names))
    held = tile_registers(unit, whole | {op.acc for op in products}) + 3 * SPARE_REGISTERS
    if (room := unit.target.register_limit(block) - held) >= (needed := tile_registers(unit, parted)):
        return work
    parts = math.gcd(2 if 2 * room >= needed else 4, *(operand_rows(unit.tile(name)) for name in parted))
    others = [op for op in work if not isinstance(read(op), ops.LoadOperand | ops.Mma)]
    plan = PingPong(_AMPLE_STAGES, parts * len(products), parts, frozenset(parted), frozenset())
    shares = ((*reads, *mmas, ops.PinOrder()) for reads, mmas in zip(*plan.cut(work)))
    return [*others, *itertools.chain.from_iterable(shares)]


def _variation(operation: Operation, op: Op) -> Operation:
    with before(operation), operation.location:
        return op.create()
