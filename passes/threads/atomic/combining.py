"""Combines the updates that meet at one address, first within a thread and then across its wave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

from tilekernel.core.index import Index, symbol
from tilekernel.core.statements import Axis
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.threads.atomic.instructions import AtomicInstructions
from tilekernel.passes.threads.atomic.operators import Operator
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.runs import Spot


@dataclass(frozen=True)
class Update:
    """It is made where its spot is inside and all of the i1s in `wanted` are true."""

    spot: Spot
    value: Value  # of the operator's type
    step: int
    wanted: tuple[Value, ...] = ()


class Combiner:
    def __init__(self, scope: Scope, instructions: AtomicInstructions, operator: Operator) -> None:
        self.scope, self.instructions, self.operator = scope, instructions, operator
        wave = scope.unit.target.wave
        # A last wave that is partly filled has lanes that cannot be read.
        self.lanes = wave if scope.bounds[THREAD].offset % wave == 0 else 1
        self.distances = [1 << bit for bit in range(self.lanes.bit_length() - 1)]

    def by_formula(self, updates: Sequence[Update], across_lanes: bool) -> list[Update]:
        """Combines those whose positions are the same formula. `across_lanes` says that no position comes from data."""
        groups: dict[Index, list[Update]] = {}
        for update in updates:
            groups.setdefault(update.spot.position, []).append(update)
        offsets = dict.fromkeys(update.spot.offset for update in updates)
        distances = [d for d in self.distances if across_lanes and all(self._same(offset, d) for offset in offsets)]
        if not distances and len(groups) == len(updates):
            return list(updates)
        lane, identity = emit.index(symbol(THREAD)), self.operator.identity.value
        leads = emit.compare("eq", emit.binary("and", lane, sum(distances)), 0)
        combined = []
        for group in groups.values():
            values = [emit.select(emit.test(each.spot.conditions), each.value, identity) for each in group]
            total = reduce(self.operator.fold, values)
            for distance in distances:
                total = self.operator.fold(
                    total, self.instructions.chip.read_lane(total, emit.binary("xor", lane, distance))
                )
            # Anything but the identity came from a point that is inside, so the position is too.
            spot = replace(group[0].spot, limits=(), margins=())
            combined.append(Update(spot, total, group[0].step, (leads, self.operator.changes(total))))
        return combined

    def _same(self, offset: Index, distance: int) -> bool:
        """Whether lanes whose numbers differ only in the bit `distance` have the same `offset`."""
        groups = self.scope.bounds[THREAD] // (2 * distance)
        parts = Axis("lane.high", groups), Axis("lane.bit", Index.of(2)), Axis("lane.low", Index.of(distance))
        high, bit, low = (symbol(part.name) for part in parts)
        split = offset.substitute({THREAD: (2 * high + bit) * distance + low})
        return "lane.bit" not in self.scope.within(parts).simplify(split).symbols

    def by_value(self, updates: Sequence[Update], key_bits: int) -> list[Update]:
        """Combines runs of neighbours whose positions turn out equal, as with sorted or constant keys.

        `updates` are those of one step, and a position that is inside fits in `key_bits`.
        """
        keys = [self._key(update, key_bits) for update in updates]
        combined, last = [], updates[0]
        for (previous, key), update in zip(pairwise(keys), updates[1:]):
            ends = emit.compare("ne", previous, key)
            combined.append(replace(last, wanted=(*last.wanted, ends)))
            last = replace(update, value=emit.select(ends, update.value, self.operator.fold(last.value, update.value)))
        return [*combined, self._along_wave(last, keys[-1]) if self.distances else last]

    def _key(self, update: Update, bits: int) -> Value:
        made = reduce(lambda a, b: emit.binary("and", a, b), update.wanted, emit.test(update.spot.conditions))
        return emit.select(made, emit.index(update.spot.position, bits), -(1 << bits - 1))

    def _along_wave(self, update: Update, key: Value) -> Update:
        """A segmented scan, which leaves each run's total in its first lane. A wave with no run skips it."""
        lane = emit.index(symbol(THREAD) % self.lanes)
        differs = emit.compare("ne", key, self.instructions.chip.read_lane(key, emit.binary("sub", lane, 1)))
        first = emit.binary("or", differs, emit.compare("eq", lane, 0))
        firsts = self.instructions.ballot(first)

        def scan() -> list[Value]:
            ends = emit.binary("or", emit.binary("lshr", firsts, 1), 1 << self.lanes - 1)
            ahead, total = emit.binary("lshr", ends, emit.resize(lane, self.lanes)), update.value
            for distance in self.distances:
                in_run = emit.compare("eq", emit.binary("and", ahead, (1 << distance) - 1), 0)
                other = self.instructions.chip.read_lane(total, emit.binary("add", lane, distance))
                total = emit.select(in_run, self.operator.fold(total, other), total)
            return [total]

        (total,) = emit.choose(emit.compare("ne", firsts, -1), scan, lambda: [update.value], [update.value.type])
        return replace(update, value=total, wanted=(*update.wanted, first))
