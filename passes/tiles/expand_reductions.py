"""Turns each reduction in a grid into maps: a loop that gives each result a row of states, and a tree over the row.

    y[r] = sum(x[r, j])   ->   reg state[R, 256] = 0
                               for turn: state[r, lane] = state[r, lane] + x[r, 256 * turn + lane]
                               lds wide = state;  lds narrow[r, lane] = wide[r, lane] + wide[r, lane + 32] + ...
                               y[r] = narrow[r, 0] + narrow[r, 1] + ...

It works for any combiner and on any chip. The order is fixed and there are no atomics, so every run has the same bits.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.fusions import Fusion, fusions_of, read_fusion
from tilekernel.passes.ir.limits import holds, restrict
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import length, unflattened

_LANE = "lane.id"
_STATES_PER_THREAD = 4
_FAN_IN = 8

# A tile for each part of the state, as its element at a result's point and `_LANE`.
_States = list[st.Access]


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in fusions_of(ops.Reduce, ops.Fusion.within(grid)):
            with replacing(operation):
                _Expander(unit, read_fusion(operation)).run(block_size(grid), ops.Fusion.of(operation).unordered)


class _Expander:
    def __init__(self, unit: Unit, fusion: Fusion) -> None:
        self.unit, self.fusion, self.producer = unit, fusion, fusion.producers[0]
        assert isinstance(self.producer.value, st.Reduce)
        self.reduction, self.combiner = self.producer.value, self.producer.value.combiner

    def run(self, block: int, unordered: bool) -> None:
        lanes = self._lanes(block)
        states = self._accumulate(lanes)
        if lanes > 1:
            states = self._store("lds", lanes, states)
        while lanes > _FAN_IN:
            lanes //= _FAN_IN
            states = self._store("lds", lanes, self._fold(states, [symbol(_LANE) + n * lanes for n in range(_FAN_IN)]))
        whole = self._fold(states, [Index.of(lane) for lane in range(lanes)])
        producers = self.fusion.producers
        results = {
            each.target.buffer: whole[each.value.part] for each in producers if isinstance(each.value, st.Reduce)
        }
        for consumer in self.fusion.consumers:
            build_map(consumer.reading(results), unordered=unordered)

    def _lanes(self, block: int) -> int:
        """The states for each result: a power of two, and no more than its terms need."""
        room, terms = (
            _STATES_PER_THREAD * block // length(self.fusion.axes).offset,
            length(self.reduction.axes).constant,
        )
        most = 1 << max(room.bit_length() - 1, 0)
        return most if terms is None else min(most, 1 << max(terms - 1, 0).bit_length())

    def _accumulate(self, lanes: int) -> _States:
        """Each lane combines every `lanes`th term."""
        states = self._store("reg", lanes, self.combiner.identity)
        count, turn = length(self.reduction.axes), self.unit.fresh("turn")
        number = symbol(turn) * lanes + symbol(_LANE)
        limits = [] if count % lanes == 0 else [count - 1 - number]
        placed = self.producer.substitute(unflattened(number, self.reduction.axes))
        placed = placed.transform(lambda node: restrict(node, limits) if isinstance(node, st.Access) else node)
        values = self.combiner.combine(states, st.children(placed.value))
        if limits:
            values = [st.where(holds(limits), new, old) for new, old in zip(values, states)]
        with ops.For(turn, ceildiv(count, lanes), independent=True).build():
            # Each part may need the old value of every other, so all but the last wait in tiles of their own.
            waiting = self._store("reg", lanes, values[:-1], placed.gathers)
            for state, value in [(states[-1], values[-1]), *zip(states, waiting)]:
                self._assign(lanes, state, value, placed.gathers)
        return states

    def _fold(self, states: _States, lanes: Sequence[Index]) -> Sequence[st.Expr]:
        rows: list[Sequence[st.Expr]] = [[replace(part, at=(*part.at[:-1], lane)) for part in states] for lane in lanes]
        return reduce(self.combiner.combine, rows)

    def _store(
        self, space: Literal["lds", "reg"], lanes: int, values: Sequence[st.Expr], gathers: Sequence[st.Gather] = ()
    ) -> _States:
        """Builds a new tile for each of `values`, and fills it."""
        shape = (*(axis.extent.offset for axis in self.fusion.axes), lanes)
        at = (*(symbol(axis.name) for axis in self.fusion.axes), symbol(_LANE))
        states = [st.Access(self.unit.fresh("state"), at, (), value.type) for value in values]
        for state, value in zip(states, values):
            ops.Tile(state.buffer, space, state.type, shape).create()
            self._assign(lanes, state, value, gathers)
        return states

    def _assign(self, lanes: int, state: st.Access, value: st.Expr, gathers: Sequence[st.Gather]) -> None:
        axes = (*self.fusion.axes, st.Axis(_LANE, Index.of(lanes)))
        schedule = {key: setting for key, setting in self.producer.schedule.items() if key in ("load_cache", "scope")}
        build_map(st.Statement(axes, state, value, st.gathers_for(gathers, value), None, schedule, self.producer.span))
