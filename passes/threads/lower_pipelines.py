"""Lowers each pipeline to three loops, with counted waits and one barrier in each iteration.

    for p < min(count, lead):   produce(p)                                   lead = stages - 1
    for i < steady:             wait(n);  barrier;  produce(i + lead);  consume(i)
    for steady <= i < count:    wait(0);  barrier;  produce(i + lead), if there is one;  consume(i)

The steady loop ends before the first copy that meets an edge of the loop's own axis, and does not start if another
edge would cost a branch. So its copies are straight code, and `n` is the count of `lead - 1` iterations of them.
A copy that no engine carries out loads into registers before `consume`, and stores to LDS after it. That also works
with a single buffer, given a second barrier.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, maximum, minimum, product, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, children, move_into, replacing, uses_within
from tilekernel.passes.ir.limits import restrict
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.names import name_declared, rename
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import ThreadLayout
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place
from tilekernel.passes.threads.code.map_code import MapCode, Step
from tilekernel.passes.threads.code.memory_access import MemoryAccess
from tilekernel.passes.threads.copies.engines import CountedEngine, issue
from tilekernel.passes.threads.copies.transfers import cuts_runs, transfer_of, whole_box, without_limits


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for pipeline in reversed(ops.Pipeline.within(grid)):
            with replacing(pipeline):
                _Lowering(unit, grid, pipeline).run()


def _ring_reads(root: Operation, head: ops.Pipeline) -> int:
    return sum(ops.Read.of(read).buffer in head.ring for read in ops.Read.within(root))


class _Prefetch(MapCode):
    def memory(self, access: st.Access, side: str) -> MemoryAccess:
        memory = super().memory(access, side)
        return memory.without_branches(access, self.statement) if side == "load" else memory


class _Lowering:
    def __init__(self, unit: Unit, grid: Operation, pipeline: Operation) -> None:
        self.unit, self.pipeline, self.chip = unit, pipeline, Chip.of(unit)
        self.last_stage = Place("reg", unit.fresh("stage"), Index.of(0), 4)
        self.head = head = ops.Pipeline.of(pipeline)
        self.lead = max(head.stages - 1, 1)
        # The iteration that is being produced, and its place in the ring.
        self.ahead, self.slot = unit.fresh(head.name), unit.fresh(head.stage)
        for operation in children(pipeline):
            rename(operation, {head.name: self.ahead, head.stage: self.slot})
        bounds = [st.Axis(self.ahead, head.count), st.Axis(self.slot, Index.of(head.stages))]
        self.scope = Scope.of_grid(unit, grid).within(bounds)
        self.engines = CountedEngine.of_grid(self.scope, block_size(grid))
        self.written = {name for name, how in uses_within(grid) if how != "read"}
        self.keeps_last = head.stages == 1 and _ring_reads(grid, head) > _ring_reads(pipeline, head)
        self.scalars = [operation for operation in children(pipeline) if name_declared(operation)]
        self.copies = [operation for operation in children(pipeline) if ops.Map.matches(operation)]
        self.drained = [
            ops.Wait.of(operation).engine for operation in children(pipeline) if ops.Wait.matches(operation)
        ]
        producers = filter(None, (ops.Map.of(copy).engine for copy in self.copies))
        self.used_engines = list(dict.fromkeys([*producers, *self.drained]))
        # Each limit that the steady loop relies on, and the same as a formula of `ahead` and the loop's constants.
        self.assumed: dict[Index, Index] = {}

    def run(self) -> None:
        count, lead, steady = self.head.count, self.lead, self.unit.fresh("steady")
        with self._loop(minimum(count, lead)) as (_, number):
            ops.Define(self.slot, number, Index.of(self.head.stages)).create()
            self._name_ahead(number)
            self._produce(straight=False)[1]()
        ops.Tile(self.last_stage.buffer, "reg", Element.I32, (), thread_layout=ThreadLayout((), (), 1)).create()
        self.chip.store(self.last_stage, emit.i32(self.head.stages - 1))
        for copy in self.copies:
            self._assume_for(copy)
        if (iterations := self.scope.simplify(maximum(self._straight_iterations() - lead, 0))) != 0:
            self.scope.bounds[steady] = count + 1
            ops.Define(steady, iterations, count + 1).create()
            iterations = symbol(steady)
            with self._loop(iterations) as (loop, number):
                self._iterate(loop, number, straight=True)
        with self._loop(count - iterations) as (loop, number):
            self._iterate(loop, iterations + number, straight=False)

    @contextmanager
    def _loop(self, count: Index) -> Iterator[tuple[Operation, Index]]:
        name = self.unit.fresh("turn")
        self.scope.bounds[name] = count
        with ops.For(name, count).build() as loop:
            yield loop, symbol(name)

    def _name_ahead(self, number: Index) -> None:
        ops.Define(self.ahead, number, self.head.count).create()
        for operation in self.scalars:
            operation.clone()

    def _turn_ring(self) -> None:
        """The buffer to fill is the one that was last consumed. A counter costs less than two remainders."""
        slot = self.chip.load(self.last_stage, emit.integer(32))
        stage = emit.select(emit.compare("eq", slot, self.head.stages - 1), 0, emit.binary("add", slot, 1))
        self.chip.store(self.last_stage, stage)
        for name, value in ((self.slot, slot), (self.head.stage, stage)):
            ops.Bind(name, Element.I32, Index.of(self.head.stages)).create([value])

    def _iterate(self, loop: Operation, number: Index, straight: bool) -> None:
        head = self.head
        ops.Define(head.name, number, head.count).create()
        self._turn_ring()
        barrier, ahead = ops.Barrier().create(), symbol(head.name) + self.lead
        self._name_ahead(ahead if straight else minimum(ahead, head.count - 1))
        counts, finish = self._produce(straight, () if straight else (head.count - 1 - ahead,))
        with before(barrier):
            for name in self.used_engines:
                left = counts[name] * (self.lead - 1) if straight and name not in self.drained else 0
                self.engines[name].wait(min(left, self.engines[name].most_in_flight))
        twin = self.pipeline.clone().operation
        move_into(children(twin, 1), loop)
        twin.erase()
        if any(ops.Map.of(copy).engine is None for copy in self.copies):
            self.chip.pin_order()  # or LLVM waits for the loads ahead of the arithmetic that should hide them
        if head.stages == 1:
            ops.Barrier().create()
        finish()

    def _produce(self, straight: bool, wanted: tuple[Index, ...] = ()) -> tuple[dict[str, int], Callable[[], None]]:
        """Starts the copies where the limits `wanted` hold. Gives each engine's count, and what builds their ends."""
        assumed = self.assumed if straight else {}
        counts, prefetched = dict.fromkeys(self.used_engines, 0), []
        for copy in self.copies:
            with copy.location:
                if name := ops.Map.of(copy).engine:
                    with emit.where(wanted):
                        counts[name] += issue(self.engines[name], transfer_of(self.scope, copy).given(assumed), assumed)
                else:
                    statement = self._simplified(copy)
                    statement = without_limits(statement, assumed).transform(lambda node: restrict(node, wanted))
                    prefetched.append((copy, self._prefetch(statement, ops.Map.of(copy))))
        if prefetched:
            self.chip.pin_order()

        def finish() -> None:
            # Zeros in a buffer that is done with do no harm. LLVM would move products past a branch, and spill.
            with emit.where(wanted if prefetched and self.keeps_last else ()):
                for copy, steps in prefetched:
                    with copy.location:
                        for step in steps:
                            step.write(step.evaluate(step.code.statement.value))

        return counts, finish

    def _prefetch(self, statement: st.Statement, head: ops.Map) -> list[Step]:
        code = _Prefetch(self.scope, self.written, statement, head)
        steps = [Step(code, Index.of(number)) for number in range(code.points.layout.steps)]
        for step in steps:
            step.gather()
        for step in steps:
            step.issue(code.statement.value)
        runs = list(zip(statement.axes, code.points.layout.sub))
        for access in code.statement.reads():
            if any(cuts_runs(self.scope, limit, axis.name, width) for limit in access.limits for axis, width in runs):
                for step in steps:  # mending a cut run takes a branch, which must not follow the products
                    step.evaluate(access)
        return steps

    def _simplified(self, copy: Operation) -> st.Statement:
        statement = read_map(copy)
        return statement.map_indices(self.scope.within(statement.axes).simplify)

    def _assume_for(self, copy: Operation) -> None:
        statement, head = self._simplified(copy), ops.Map.of(copy)
        assert head.layout is not None
        gathers = {gather.name for gather in statement.gathers}
        for limit in (limit for access in statement.reads() for limit in access.limits):
            if gathers.isdisjoint(limit.symbols) and (whole := whole_box(limit, statement.axes)) is not None:
                runs = () if head.engine else zip(statement.axes, head.layout.sub)
                if self.ahead in self._inlined(whole).symbols or any(
                    cuts_runs(self.scope, limit, axis.name, width) for axis, width in runs
                ):
                    self._assume(whole)
        if head.engine:
            for limit in self.engines[head.engine].needs(transfer_of(self.scope, copy).given(self.assumed)):
                self._assume(limit)

    def _inlined(self, index: Index) -> Index:
        for define in reversed([ops.Define.of(each) for each in self.scalars if ops.Define.matches(each)]):
            index = index.substitute({define.name: define.value})
        return index

    def _assume(self, limit: Index) -> None:
        """Only if the first iteration at which it fails can be told before the loop."""
        formula = self._inlined(limit)
        slope = formula.coefficient(self.ahead)
        if (
            slope is not None
            and slope.constant is not None
            and formula.symbols.isdisjoint(map(name_declared, self.scalars))
        ):
            self.assumed[limit] = formula

    def _straight_iterations(self) -> Index:
        """How many iterations, from the first, have everything that is assumed."""
        count, truths = self.head.count, []
        for formula in self.scope.needed(self.assumed.values()):
            first = formula.substitute({self.ahead: 0})
            if (fall := (first - formula.substitute({self.ahead: 1})).offset) > 0:
                count = minimum(count, first // fall + 1)
            else:
                truths.append(at_least(first, 0))
        return count * product(truths)
