"""Lowers each `tk.fold`: a thread combines its own registers, and then the lanes that share a result meet in pairs.

    tk.fold {sources = ["terms"], axes = [1], reach = "wave"}   ->   %s = llvm.fadd %t0, %t1 ...
                                                                     %p = llvm.call_intrinsic "llvm.amdgcn.update.dpp"
                                                                     llvm.fadd %s, %p ...

A combiner is commutative, so both lanes of a pair end up with the same bits.
"""

from collections import defaultdict
from collections.abc import Sequence

from tilekernel.core import combiners
from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.limits import holds
from tilekernel.passes.ir.maps import read_combiner
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import THREAD, Blocks
from tilekernel.passes.layout.folds import Folding, meeting_lanes
from tilekernel.passes.threads.code.fragments import Fragments
from tilekernel.passes.threads.code.lanes import Lanes
from tilekernel.passes.threads.code.map_code import MapCode, Step

# For each part of the combiner, an element for each of the thread's results.
_State = list[Lanes]


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if operations := ops.Fold.within(grid):
            scope, lanes = Scope.of_grid(unit, grid), meeting_lanes(unit.target.wave, block_size(grid))
            for operation in operations:
                lowering = _Lowering(scope, ops.Fold.of(operation), read_combiner(operation))
                with replacing(operation):
                    lowering.run(lanes)


class _Lowering:
    def __init__(self, scope: Scope, fold: ops.Fold, combiner: st.Combiner) -> None:
        self.scope, self.fold, self.combiner, self.fragments = scope, fold, combiner, Fragments(scope.unit)
        self.source, self.count = scope.unit.tile(fold.sources[0]), scope.unit.tile(fold.results[0]).layout.registers
        axes, target = (st.Axis("result.id", Index.of(self.count)),), st.Access("", (), (), self.source.element)
        statement = st.Statement(axes, target, combiner.identity[0])
        self.code = MapCode(scope, set(), statement, ops.Map(()), Blocks((Index.of(0),), (self.count,), 1))

    def run(self, lanes: int) -> None:
        fold, terms = self.fold, self._terms()
        states = [[self.fragments.pick(name, registers) for name in fold.sources] for registers in terms]
        limits = [self._limits(registers[0]) for registers in terms]
        if fold.reach == "thread":
            states.append([self.fragments.pick(name, range(self.count)) for name in fold.results])
        state, met = self._combined(states, limits), 0
        for distance in Folding(self.source.layout, fold.axes, lanes).distances() if fold.reach == "wave" else ():
            pairs = [self._with_partner(part, distance, met) for part in state]
            state, met = self._combined([list(side) for side in zip(*pairs)]), met | distance
        for name, part in zip(fold.results, state):
            self.fragments.fill(name, part)
        self.fragments.store()

    def _position(self, thread: Index | int, register: int) -> list[Index]:
        layout = self.source.layout
        assert layout.separated is not None
        step, point = divmod(register, layout.per_step)
        return list(map(Index.of, layout.separated(point, thread, step)))

    def _terms(self) -> list[list[int]]:
        """For each term that a thread has of a result, the register that holds it for each result."""
        found: dict[tuple[Index, ...], list[int]] = defaultdict(list)
        for register in range(self.source.layout.registers):
            position = self._position(0, register)
            found[tuple(position[axis] for axis in self.fold.axes)].append(register)
        return list(found.values())

    def _limits(self, register: int) -> tuple[Index, ...]:
        """A register that is past the tile's shape holds nothing."""
        position, shape, layout = self._position(symbol(THREAD), register), self.source.shape, self.source.layout
        assert layout.separated is not None
        padded = (axis for axis in self.fold.axes if layout.separated.extents[axis] > shape[axis])
        return self.scope.needed(shape[axis] - 1 - position[axis] for axis in padded)

    def _combined(self, states: Sequence[_State], limits: Sequence[tuple[Index, ...]] = ()) -> _State:
        step, terms = Step(self.code, Index.of(0)), []
        for side, state in enumerate(states):
            parts: list[st.Expr] = []
            for number, (lanes, identity) in enumerate(zip(state, self.combiner.identity)):
                step.give(part := st.Partial(side, number, lanes.element), lanes)
                is_padded = side < len(limits) and limits[side]
                parts.append(st.where(holds(limits[side]), part, identity) if is_padded else part)
            terms.append(parts)
        return step.evaluate_all(combiners.combine_all(self.combiner, terms))

    def _with_partner(self, part: Lanes, distance: int, met: int) -> tuple[Lanes, Lanes]:
        first, second = self.fragments.chip.pair(part.raw(self.fragments.chip), distance, met)
        return Lanes.of(first, part.element, self.count), Lanes.of(second, part.element, self.count)
