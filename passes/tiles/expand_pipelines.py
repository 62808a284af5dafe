"""Expands each pipeline into a prologue, a steady loop and a tail, made of tile ops. With `lead = stages - 1`:

    tk.pipeline                      tk.ring {
      produce { t[s] = x[k] }          for p < lead:             turn;  t[lead ahead] = x[p], if p < count
      consume { ... = t[s] }    ->     for k < steady:           turn;  ... = t[0 ahead];  t[lead ahead] = x[k + lead]
                                       for steady <= k < count:  the same, but x[k + lead] only if there is one
                                     }

The steady loop ends before the first copy that meets an edge of the loop's own axis, and does not start if another
edge would cost a branch. So its copies are straight code. A copy that no engine carries out becomes a load into a
register tile and a store from it. `schedule-loops` then moves the loads up, and later passes order the accesses.

A steady loop of nothing but products is unrolled once round a short ring. Over two slots, a ping-pong loads one of its
operands a further iteration ahead.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, maximum, minimum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, inside, replacing
from tilekernel.passes.ir.limits import restrict
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.names import name_declared, rename, scalars_for
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.copies.engines import CountedEngine
from tilekernel.passes.threads.copies.transfers import without_limits
from tilekernel.passes.tiles.dealing import Dealing
from tilekernel.passes.tiles.ping_pong import PingPong
from tilekernel.passes.tiles.straight_copies import StraightCopies, simplified_map

_MOST_UNROLLED = 4  # slots. Where accesses are dealt out, there is time to add a slot to a base address


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if pipelines := ops.Pipeline.within(grid):
            scope, outer = Scope.of_grid(unit, grid), _holding_others(pipelines)
            for pipeline in reversed(pipelines):
                with replacing(pipeline):
                    _Expansion(scope, block_size(grid), pipeline).run(steady=pipeline not in outer)


def _holding_others(pipelines: Sequence[Operation]) -> set[Operation]:
    """The ops around pipelines. Only an innermost one is worth a steady loop, as each doubles the code within it."""
    found: set[Operation] = set()
    for operation in pipelines:
        while not ops.Grid.matches(operation := operation.parent) and operation not in found:
            found.add(operation)
    return found


class _Expansion:
    def __init__(self, scope: Scope, block: int, pipeline: Operation) -> None:
        self.scope, self.unit, self.block = scope, scope.unit, block
        self.head = head = ops.Pipeline.of(pipeline)
        self.produce, self.consume = children(pipeline, 0), children(pipeline, 1)
        self.ring = ops.Ring(self.unit.fresh("ring"), head.stages, head.ring)
        # The iteration that is being produced, and its place in the ring.
        self.later = self.unit.fresh(head.name)
        self.slot = ops.Slot(self.unit.fresh(head.stage), max(head.stages - 1, 1))
        scope.bounds |= {self.later: head.count, self.slot.name: Index.of(head.stages)}
        for operation in self.produce:
            rename(operation, {head.name: self.later, head.stage: self.slot.name})
        copies = list(filter(ops.Map.matches, self.produce))
        self.transfers = [copy for copy in copies if ops.Map.of(copy).engine]
        self.prefetches = {copy: simplified_map(scope, copy) for copy in copies if copy not in self.transfers}
        dealing = Dealing.of(self.unit, block, head.stages, copies, self.consume)
        self.ping_pong = None if dealing else PingPong.of(self.unit, block, head.stages, self.consume)
        # Two slots leave a load too little time. So where a slot is read early, it is filled again in the same turn.
        # That repeats a load at the loop's end, which the other workgroups of a cluster might not.
        shared = any(ops.Map.of(copy).receivers for copy in copies)
        early = self.ping_pong.early if self.ping_pong and head.stages == 2 and not shared else ()
        self.early = [copy for copy in self.transfers if ops.Write.of(children(copy)[-1]).buffer in early]
        # Unrolled once round the ring, a loop finds each slot at a constant address.
        most = _MOST_UNROLLED if self.ping_pong and self.transfers else 2 if self.ping_pong or dealing else 1
        self.unrolling = head.stages if head.stages <= most else 1
        self.early_slot = ops.Slot(self.unit.fresh(head.stage), head.stages) if self.early else None
        self.held = {copy: self.unit.fresh("prefetched") for copy in self.prefetches}

    def run(self, steady: bool) -> None:
        with self.ring.build():
            iterations, assumed = self._steady_iterations() if steady else (Index.of(0), ())
            if iterations == 0:
                self._fill()
            elif self.ping_pong or (self.transfers and self.slot.ahead > 1):
                # The steady loop's first waits count the prologue's loads, so these must be straight code too.
                branch = ops.If(at_least(iterations, 1)).create()
                with inside(branch, 0):
                    self._fill(assumed)
                    self._loop(Index.of(0), iterations, assumed)
                with inside(branch, 1):
                    self._fill()
            else:
                self._fill()
                self._loop(Index.of(0), iterations, assumed)
            self._loop(iterations, self.head.count)

    def _steady_iterations(self) -> tuple[Index, tuple[Index, ...]]:
        """Gives their number, and the limits that hold for their copies and, if there are any, the prologue's."""
        engines, count = CountedEngine.of_grid(self.scope, self.block), self.head.count
        straight = StraightCopies(self.scope, engines, self.produce, self.later)
        iterations = self.scope.simplify(maximum(straight.iterations(count) - self.slot.ahead, 0))
        iterations = iterations // self.unrolling * self.unrolling
        if iterations != 0:
            ops.Define(name := self.unit.fresh("steady"), iterations, count + 1).create()
            iterations = symbol(name)
        return iterations, tuple(straight.assumed)

    @contextmanager
    def _turns(
        self, count: Index, *slots: ops.Slot | None, ping_pong: bool = False, together: int = 1
    ) -> Iterator[Index]:
        """Builds a loop in which the ring turns once in each iteration. So many are unrolled `together`."""
        name, inner = self.unit.fresh("turn"), None
        loop = ops.For(name, count // together, independent=self.head.independent)
        if together > 1:
            inner = replace(loop, name=self.unit.fresh("turn"), count=Index.of(together), unrolled=True)
        with loop.build(), inner.build() if inner else nullcontext():
            ops.Turn(self.ring.name, self.ring.stages, tuple(filter(None, slots)), ping_pong).create()
            yield symbol(name) * together + (symbol(inner.name) if inner else 0)

    def _fill(self, assumed: tuple[Index, ...] | None = None) -> None:
        """Builds the prologue. With `assumed`, all of its iterations exist and those limits hold in them."""
        turns = self._turns(Index.of(self.slot.ahead), self.slot, None if assumed is None else self.early_slot)
        with turns as number, _where((self.head.count - 1 - number,) if assumed is None else ()):
            self._name_later(number)
            self._copy(assumed or (), (), self.transfers)
            if assumed is not None:
                self._copy_early(number + 1, assumed)

    def _loop(self, start: Index, stop: Index, assumed: tuple[Index, ...] | None = None) -> None:
        """With `assumed`, each iteration has a later one to load for, and those limits hold there."""
        head, steady = self.head, assumed is not None
        slots = ops.Slot(head.stage, 0), self.slot, self.early_slot if steady else None
        # A tail whose copies have no branch can keep the schedule, and with it the few registers that it needs.
        ping_pong = self.ping_pong is not None and (steady or not (self.transfers or head.keeps_last))
        unrolling = self.unrolling if steady else 1
        with self._turns(stop - start, *slots, ping_pong=ping_pong, together=unrolling) as number:
            ops.Define(head.name, start + number, head.count).create()
            for operation in self.consume:
                operation.clone()
            later = symbol(head.name) + self.slot.ahead
            self._name_later(later if steady else minimum(later, head.count - 1))
            if assumed is None:
                self._copy((), (head.count - 1 - later,), self.transfers)
            else:
                self._copy(assumed, (), [copy for copy in self.transfers if copy not in self.early])
                # The last of these may not be straight. It loads an iteration again, and the tail then overwrites that.
                self._copy_early(minimum(later + 1, stop), assumed)

    def _name_later(self, number: Index) -> None:
        ops.Define(self.later, number, self.head.count).create()
        for operation in filter(name_declared, self.produce):
            operation.clone()

    def _copy_early(self, number: Index, assumed: tuple[Index, ...]) -> None:
        """Builds the transfers that run one iteration further ahead than the others, for the iteration `number`."""
        if self.early_slot:
            scalars = scalars_for(self.early, self.produce)
            names = {name: self.unit.fresh(name) for name in (self.later, *map(str, map(name_declared, scalars)))}
            ops.Define(names[self.later], number, self.head.count).create()
            for operation in (*scalars, *self.early):
                if ops.Map.matches(clone := operation.clone().operation):
                    ops.Map.update(clone, given=assumed, ahead=True)
                rename(clone, {**names, self.slot.name: self.early_slot.name})

    def _copy(self, assumed: tuple[Index, ...], wanted: tuple[Index, ...], transfers: Sequence[Operation]) -> None:
        """Builds the copies for the later iteration, which exists where the limits `wanted` hold."""
        # Sharing a transfer's arithmetic with the other loops would hold its registers through all of them.
        with _where(wanted if transfers else (), likely=False):
            for copy in transfers:
                ops.Map.update(copy.clone().operation, given=assumed, ahead=True)
        stores = [self._prefetch(copy, assumed, wanted) for copy in self.prefetches]
        # Zeros in a slot that is done with do no harm, and LLVM would move products past a branch, and spill.
        with _where(wanted if stores and self.head.keeps_last and self.head.stages == 1 else ()):
            for copy, store in zip(self.prefetches, stores):
                build_map(store, layout=ops.Map.of(copy).layout, loose=ops.Map.of(copy).loose)

    def _prefetch(self, copy: Operation, assumed: tuple[Index, ...], wanted: tuple[Index, ...]) -> st.Statement:
        """Builds the load of a copy into a register tile, and gives the store that ends the copy."""
        head, statement = ops.Map.of(copy), without_limits(self.prefetches[copy], assumed)
        shape, element = tuple(axis.extent.offset for axis in head.axes), statement.target.type
        tile = ops.Tile(self.held[copy], "reg", element, shape, thread_layout=head.layout)
        tile.create()
        held = st.Access(tile.name, tuple(symbol(axis.name) for axis in head.axes), (), element)
        load = replace(statement.transform(lambda node: restrict(node, wanted)), target=held)
        build_map(load, layout=head.layout, loose=head.loose, ahead=True)
        return replace(statement, value=held, gathers=())


@contextmanager
def _where(limits: Sequence[Index], likely: bool = True) -> Iterator[None]:
    if limits:
        (limit,) = limits
        with ops.If(at_least(limit, 0), likely).build():
            yield
    else:
        yield
