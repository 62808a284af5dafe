"""Puts a barrier before each op that touches what other threads may still be using.

copy t = src[...]            copy t = src[...]
copy dst[...] = t      ->    tk.barrier
                             copy dst[...] = t
"""

from collections.abc import Iterable, Sequence

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, read
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tiles.hazards import Use, Walk

_Pending = frozenset[Use]  # the uses since the last barrier


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        _Placer(unit, grid).block(grid, 0, frozenset())


class _Placer(Walk[_Pending]):
    def join(self, first: _Pending, second: _Pending) -> _Pending:
        return first | second

    def without_tensors(self, state: _Pending) -> _Pending:
        return frozenset(filter(self.in_lds, state))

    def step(self, siblings: Sequence[Operation], number: int, state: _Pending) -> _Pending:
        operation = siblings[number]
        match read(operation):
            case ops.If() | ops.For() | ops.Roles():
                return self.through(operation, state)
            case ops.Ring() as ring:
                # A barrier for what came before would otherwise stand in its loops.
                uses = [use for use in self.uses(operation) if use.buffer in ring.tiles or not self.in_lds(use)]
                state = self.through(operation, self._make_way(siblings, number, uses, state))
                return frozenset(use.outside(ring) for use in state)
            case ops.Turn(ring=name):
                return frozenset(use.turned(self.rings[name]) for use in state)
            case ops.Barrier(global_memory=global_memory):
                return self._after_barrier(state, global_memory)
            case ops.Wait():  # other waves learn of what it ends at the next barrier
                return state | self.uses(operation)
        uses_here = self.uses(operation)
        return self._make_way(siblings, number, uses_here, state) | uses_here

    def _make_way(self, siblings: Sequence[Operation], number: int, uses: Iterable[Use], state: _Pending) -> _Pending:
        if not (clashing := self.clashing(state, uses)):
            return state
        global_memory = not all(map(self.in_lds, clashing))
        if number and ops.Barrier.matches(siblings[number - 1]):
            ops.Barrier.update(siblings[number - 1], global_memory=True)
        else:
            with before(siblings[number]):
                ops.Barrier(global_memory).create()
                if any(map(ops.HandOver.matches, siblings)):  # in a ping-pong, it takes both to order anything
                    ops.HandOver().create()
        return self._after_barrier(state, global_memory)

    def _after_barrier(self, state: _Pending, global_memory: bool) -> _Pending:
        return frozenset(() if global_memory else (use for use in state if not self.in_lds(use)))
