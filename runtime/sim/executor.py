"""Runs a decoded kernel on one batch of workgroups, block by block, under a mask of lanes.

All waves start in step, as one array of lanes. Where some wait at a barrier that others must first run on to, they
part into strands, which take turns from then on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekernel.runtime.sim.barriers import Barrier, Blocked
from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.decoder import BATCH, FIRST_PARAMETER, Code, Edge, Program, Registers, Step
from tilekernel.runtime.sim.faults import Kind
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.values import choose, of_lanes

# Turns of loops between two looks at whether a loop still gets anywhere.
_PATIENCE = 256


def execute(program: Program, batch: Batch, arguments: Sequence[Array], on_long_run: Callable[[], None]) -> None:
    registers = program.registers.copy()
    registers[FIRST_PARAMETER : FIRST_PARAMETER + len(arguments)] = arguments
    strands = [_Strand(program, batch, registers, {0: (batch.mask, [])}, None)]
    while strands:
        strand = _next_to_run(strands, batch)
        strand.run(on_long_run)
        if strand.pause is None:
            strands.remove(strand)
    batch.finish()


def _next_to_run(strands: list[_Strand], batch: Batch) -> _Strand:
    """Splits a strand only if none can go on whole, as each further one costs as much as the first."""
    for strand in strands:
        if strand.pause is None or not strand.held().any():
            return strand
    live = [strand.live() for strand in strands]
    batch.cluster_barrier.retire(~np.any(live, axis=0))
    for position, strand in enumerate(strands):
        held = strand.held()
        if (free := live[position] & ~held).any():
            strands[position : position + 1] = [strand.only(waves) for waves in (free, held) if waves.any()]
            return strands[position]
    pause = strands[0].pause
    assert pause is not None
    raise pause.barrier.deadlock(pause.op, int(strands[0].held().argmax()))


@dataclass(frozen=True)
class _Pause:
    """Where the active lanes stand while they wait: `steps` is what is left of `code`, from the wait on."""

    barrier: Barrier
    op: Instruction
    code: Code
    steps: list[Step]


@dataclass(eq=False)
class _Strand:
    """Waves that run in step, with registers of their own. Masks of waves cover all those of the whole batch."""

    program: Program
    batch: Batch
    registers: Registers
    waiting: dict[int, tuple[Array, list[Any]]]  # at each place: the lanes, and their phis' values
    pause: _Pause | None
    _turns: int = 0
    _watched: object = None

    def run(self, on_long_run: Callable[[], None]) -> None:
        """Runs to the end, or to a barrier that holds back some of the waves."""
        self.registers[BATCH] = self.batch
        if pause := self.pause:
            self.pause = None
            self._run_block(pause.code, pause.steps)
        while self.waiting and self.pause is None:
            place = min(self.waiting)
            mask, incoming = self.waiting.pop(place)
            code = self.program.places[place]
            self.batch.activate(mask)
            if place in self.program.loop_ends:
                self._turns += 1
                if self._watched is not None or self._turns % _PATIENCE == 0:
                    self._require_progress(place, incoming)
                    on_long_run()
            for slot, value in zip(code.phis, incoming):
                self.registers[slot] = value
            self._run_block(code, code.steps)

    def held(self) -> Array:
        """The waves of a paused strand that cannot pass their barrier yet."""
        assert self.pause is not None
        return self.pause.barrier.holds_back(self.batch.issuers)

    def live(self) -> Array:
        """The waves of a paused strand that have not ended."""
        return self.batch.waves_with(np.any([self.batch.mask, *(mask for mask, _ in self.waiting.values())], axis=0))

    def only(self, waves: Array) -> _Strand:
        batch, lanes = self.batch.only(waves)
        waiting = {
            place: (mask[lanes], [of_lanes(value, lanes) for value in incoming])
            for place, (mask, incoming) in self.waiting.items()
            if mask[lanes].any()
        }
        registers = [of_lanes(value, lanes) for value in self.registers]
        return _Strand(self.program, batch, registers, waiting, self.pause if batch.mask.any() else None)

    def _run_block(self, code: Code, steps: list[Step]) -> None:
        registers, waiting, left = self.registers, self.waiting, iter(steps)
        try:
            for step in left:
                step(registers)
        except Blocked as blocked:
            self.pause = _Pause(blocked.barrier, blocked.op, code, [step, *left])
            return
        for edge, lanes in _branch(code, registers[code.selector], self.batch):
            values = [registers[source] for source in edge.sources]
            if edge.place in waiting:
                others, theirs = waiting[edge.place]
                values = [choose(lanes, mine, other) for mine, other in zip(values, theirs)]
                lanes = lanes | others
            waiting[edge.place] = lanes, values

    def _require_progress(self, place: int, incoming: list[Any]) -> None:
        """Compares one turn of a loop with the next."""
        batch = self.batch
        state = (place, batch.roster.changes, batch.mask.tobytes(), [_fingerprint(v, batch.mask) for v in incoming])
        if state == self._watched:
            detail = "it waits for memory to change, but no workgroup may count on another running beside it"
            raise batch.fault(Kind.HANG, detail, self.program.places[place].terminator, batch.lanes[0], "loop")
        self._watched = state if self._watched is None else None


def _branch(code: Code, selector: Array, batch: Batch) -> Iterator[tuple[Edge, Array]]:
    """The edges that some lane takes, each with its lanes."""
    op, left = code.terminator, batch.mask
    if op.opcode == "br" and (len(code.edges) == 1 or len(selector) == 1):
        yield code.edges[0 if len(code.edges) == 1 or selector[0] else 1], left
        return
    if op.opcode == "unreachable":
        raise batch.fault(Kind.UNDEFINED, "code that LLVM took to be unreachable was reached", op, batch.lanes[0])
    if op.opcode == "switch":
        cases = [(edge, selector == case.constant) for edge, case in zip(code.edges[1:], op.operands[1:])]
        default = code.edges[0]
    elif code.edges:
        cases, default = [(edge, selector) for edge in code.edges[:-1]], code.edges[-1]
    else:
        return
    for edge, matches in cases:
        taken = left & matches
        if count := np.count_nonzero(taken):
            if count == np.count_nonzero(left):
                yield edge, left
                return
            yield edge, taken
            left = left ^ taken
    yield default, left


def _fingerprint(value: Any, mask: Array) -> Any:
    if isinstance(value, tuple):
        return [_fingerprint(member, mask) for member in value]
    active = value[..., mask] if value.shape[-1] > 1 else value
    return active.tolist() if active.dtype == object else active.tobytes()
