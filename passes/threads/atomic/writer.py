"""The atomic updates of one thread: combined where they meet, then issued as widely as the chip allows."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby

from tilekernel.core import statements as st
from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.threads.atomic.combining import Combiner, Update
from tilekernel.passes.threads.atomic.instructions import AtomicInstructions
from tilekernel.passes.threads.atomic.operators import Operator
from tilekernel.passes.threads.atomic.policy import policy_for
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Place
from tilekernel.passes.threads.code.lanes import Lanes
from tilekernel.passes.threads.code.memory_access import MemoryAccess
from tilekernel.passes.threads.code.runs import Run, Spot, cut_runs


@dataclass(frozen=True)
class _ImaginaryPart(Place):
    """Of a complex number. Its `alignment` is the size of a part."""

    def address(self) -> Value:
        return emit.byte_offset(super().address(), self.alignment)


class AtomicWriter:
    def __init__(self, memory: MemoryAccess, statement: st.Statement) -> None:
        self.memory, self.statement, self.scope = memory, statement, memory.scope
        self.unit, self.element = memory.scope.unit, memory.element
        self.operator, self.policy = Operator.of(statement), policy_for(self.unit, statement)
        self.instructions = AtomicInstructions.of(self.unit)
        self.origin = memory.buffer.misalignment if isinstance(memory.buffer, ops.Tensor) else Index.of(0)

    def write(self, steps: Sequence[tuple[Sequence[Spot], Lanes]]) -> None:
        updates = [
            Update(spot, value, step)
            for step, (spots, lanes) in enumerate(steps)
            for spot, value in zip(spots, self._operands(lanes))
        ]
        if not writes_each_place_once(self.statement):
            updates = self._combined(updates)
        if any(self.unit.space(read.buffer) == "lds" for read in self.statement.reads()):
            # A tile of partial results is often sparse, and a place that had no update must be left alone.
            updates = [replace(each, wanted=(*each.wanted, self.operator.changes(each.value))) for each in updates]
        widest = self.instructions.elements_at_once(self.operator.name, self.element, self.memory.place.space)
        spots = [update.spot for update in updates]
        # A pair of 16-bit elements is worth testing for alignment at run time: AMD has no instruction for just one.
        for run in cut_runs(self.scope, spots, self.origin, widest, lambda width: self.element.nbytes(width) == 4):
            with emit.where(run.limits):
                self._write_run(run, [updates[number] for (number,) in run.points])

    def fetch(self, steps: Sequence[tuple[Sequence[Spot], Lanes]]) -> list[Value]:
        """Makes each update on its own, and gives a vector for each step of what they found."""
        found = [list(map(self._fetch, spots, self._operands(lanes))) for spots, lanes in steps]
        return [emit.from_elements([part for parts in step for part in parts]) for step in found]

    def _fetch(self, spot: Spot, operand: Value) -> list[Value]:
        pieces = self._pieces(spot.position, [self._narrowed(operand)], widest=1)

        def made() -> list[Value]:
            return [
                self.instructions.fetch(self.operator.name, self.element.part, *each, self.policy) for each in pieces
            ]

        skipped = [emit.constant(value.type, 0) for _, value in pieces]
        return emit.choose(emit.test(spot.conditions), made, lambda: skipped, [value.type for value in skipped])

    def _narrowed(self, operand: Value) -> Value:
        return emit.cast("fptrunc", operand, emit.storage(self.element))

    def _operands(self, lanes: Lanes) -> list[Value]:
        values = emit.cast("fpext", lanes.vector(), emit.storage(self.operator.element))
        if self.statement.combine == "sub":
            # Few chips subtract floats, and PCIe does not subtract at all.
            values = emit.binary("sub", 0, values) if self.element.is_integer else emit.unary("fneg", values)
        if self.operator.skips_nan:  # chips differ over a signalling one
            values = emit.select(self.operator.changes(values), values, self.operator.identity.value)
        operands = Lanes.of(values, self.operator.element, len(lanes.places))
        return [operands.scalar(number) for number in range(len(lanes.places))]

    def _combined(self, updates: list[Update]) -> list[Update]:
        combiner, named = Combiner(self.scope, self.instructions, self.operator), st.symbols_of(self.statement.target)
        scattered = any(gather.name in named for gather in self.statement.gathers)
        updates = combiner.by_formula(updates, across_lanes=not scattered)
        # Where the formulas set neighbours apart, as along a row or among the copies of a tile, no runs can form.
        offsets = {update.spot.offset for update in updates}
        if not scattered or len(offsets) < len(updates) or any(THREAD in offset.symbols for offset in offsets):
            return updates
        buffer = self.memory.buffer
        low, high = buffer.span() if isinstance(buffer, ops.Tensor) else (Index.of(0), Index.of(0))
        bits = 32 if self.unit.at_most(high - low, 2**31 - 1) else 64
        steps = groupby(updates, lambda update: update.step)
        return [update for _, step in steps for update in combiner.by_value(list(step), bits)]

    def _write_run(self, run: Run, updates: list[Update]) -> None:
        values = [self._narrowed(update.value) for update in updates]
        tests = [[*update.wanted, *[emit.test(run.inside(n))] * bool(run.ragged)] for n, update in enumerate(updates)]

        def singly() -> list[Value]:
            for number, value in enumerate(values):
                with _when_all(tests[number]):
                    self._update(run.offset + number, [value])
            return []

        def together() -> list[Value]:
            self._update(run.offset, values)
            return []

        whole = [test for each in tests for test in each]
        if not run.aligned:
            whole.append(emit.test([-((self.origin + run.offset) % len(values))]))
        if len(values) == 1:
            singly()
        elif whole:
            emit.choose(_all(whole), together, singly)
        else:
            together()

    def _update(self, offset: Index, values: list[Value]) -> None:
        widest = self.instructions.widest(self.operator.name, self.element.part, self.memory.place.space)
        for place, value in self._pieces(offset, values, widest):
            self.instructions.update(self.operator.name, self.element.part, place, value, self.policy)

    def _pieces(self, offset: Index, values: list[Value], widest: int) -> list[tuple[Place, Value]]:
        """The instructions for neighbouring elements. A complex number takes two if `widest` is one part."""
        place = replace(self.memory.place, offset=offset, alignment=self.element.nbytes(len(values)))
        if self.element.is_complex:
            values = [part for value in values for part in emit.elements(value)]
            if widest == 1:
                real = replace(place, alignment=self.element.part.whole_bytes)
                return [(real, values[0]), (_ImaginaryPart(**vars(real)), values[1])]
        return [(place, emit.from_elements(values) if len(values) > 1 else values[0])]


def _all(tests: Sequence[Value]) -> Value:
    return reduce(lambda a, b: emit.binary("and", a, b), tests)


def _when_all(tests: Sequence[Value]) -> AbstractContextManager[None]:
    return emit.when(_all(tests)) if tests else nullcontext()
