"""Loads and stores of a packed tensor, whose elements are bytes in registers and nibbles in memory.

Runs that start at a byte move as vectors. A nibble by itself is stored by compare-and-swap, which keeps its neighbour.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from mlir import ir
from mlir.dialects import llvm, scf

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Type, Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Place
from tilekernel.passes.threads.code.emit import binary
from tilekernel.passes.threads.code.lanes import Chunk, Lanes, raw_type
from tilekernel.passes.threads.code.memory_access import MemoryAccess, but_not, load_where
from tilekernel.passes.threads.code.runs import Run, Spot, cut_runs

PER_WORD = 8


class NibbleChunk(Chunk):
    """Bytes that came out of `words`, which those who need them packed can take as they are."""

    def __init__(self, words: Sequence[Value], element: Element, count: int) -> None:
        self.words, shift = words, "ashr" if element.is_signed else "lshr"
        tops = (binary("shl", words[n // PER_WORD], 28 - n % PER_WORD * 4) for n in range(count))
        super().__init__(emit.from_elements([emit.resize(binary(shift, top, 28), 8) for top in tops]), element, count)


def packed_words(lanes: Lanes) -> list[Value]:
    """The low nibbles of bytes, eight to an i32. Whatever follows the last is undefined."""
    words = []
    for start in range(0, len(lanes.places), PER_WORD):
        places = lanes.places[start : start + PER_WORD]
        chunk, first = places[0]
        in_order = places == [(chunk, first + n) for n in range(len(places))]
        if isinstance(chunk, NibbleChunk) and in_order and first % PER_WORD + len(places) <= PER_WORD:
            words.append(binary("lshr", chunk.words[first // PER_WORD], first % PER_WORD * 4))
        else:
            words.append(_word_of([binary("and", emit.resize(chunk.entry(n), 32), 15) for chunk, n in places]))
    return words


def _word_of(nibbles: Sequence[Value]) -> Value:
    return reduce(partial(binary, "or"), (binary("shl", nibble, 4 * n) for n, nibble in enumerate(nibbles)))


def _raw(words: Sequence[Value], count: int) -> Value:
    """What a store of `count` nibbles moves."""
    return emit.from_elements(words) if len(words) > 1 else emit.resize(words[0], max(4 * count, 8))


def _raw_of(nibbles: Sequence[Value]) -> Value:
    return _raw([_word_of(nibbles[n : n + PER_WORD]) for n in range(0, len(nibbles), PER_WORD)], len(nibbles))


@dataclass(frozen=True)
class NibbleAccess(MemoryAccess):
    """Offsets count nibbles, but for those in a `Place`, which count bytes."""

    is_written: bool = field(default=False, kw_only=True)  # in this launch, so a neighbour may change under a load

    @property
    def element(self) -> Element:
        return Element.U4

    def without_branches(self, access: st.Access, statement: st.Statement) -> MemoryAccess:
        return self

    def _runs(self, spots: Sequence[Spot], can_realign: bool) -> list[Run]:
        widest = self.widest if self.widest < MAX_ACCESS_BYTES else self.element.count_in(MAX_ACCESS_BYTES)
        cut = partial(cut_runs, self.scope, spots, self._origin, widest)
        if self.chip.target.unaligned_access:
            runs = cut(lambda width: True)
            if all(self.scope.divides(2, run.offset) for run in runs if len(run.points) > 1):
                return runs
        return cut(lambda width: False)

    def _at(self, run: Run) -> Place:
        return replace(super()._at(run), offset=run.offset // 2)

    def _byte_of(self, offset: Index) -> Place:
        return replace(self.place, offset=offset // 2, alignment=1)

    def load(self, spots: Sequence[Spot], exact: bool) -> Callable[[], Lanes]:
        runs, element = self._runs(spots, can_realign=False), self.buffer.element
        pending = [self._issue(run, exact=True) for run in runs]

        def finish() -> Lanes:
            places: dict[int, tuple[Chunk, int]] = {}
            for run, value in zip(runs, pending):
                raw, count = value(), len(run.points)
                chunk = NibbleChunk(emit.elements(raw) if count > PER_WORD else [emit.resize(raw, 32)], element, count)
                places |= {point: (chunk, number) for number, points in enumerate(run.points) for point in points}
            return Lanes(element, [places[point] for point in range(len(spots))])

        return finish

    def _issue(self, run: Run, exact: bool) -> Callable[[], Value]:
        if len(run.points) > 1:
            return super()._issue(run, exact)
        return self._issue_nibble(run.offset, self.scope.needed(run.limits))

    def _issue_nibble(self, offset: Index, limits: Sequence[Index]) -> Callable[[], Value]:
        """Gives an i32, which is zero where one of `limits` is negative."""
        place, kind = self._byte_of(offset), emit.integer(8)
        load = partial(self._load_atomically, place) if self.is_written else partial(self.chip.load, place, kind)
        (byte,) = load_where(limits, kind, lambda: [load()], 1)
        return lambda: binary("and", binary("lshr", emit.resize(byte, 32), emit.index(offset % 2 * 4)), 15)

    def _masked_load(self, run: Run, kind: Type) -> Value:
        pending = [self._issue_nibble(run.offset + n, run.inside(n)) for n in range(len(run.points))]
        return _raw_of([nibble() for nibble in pending])

    def store(self, spots: Sequence[Spot], lanes: Lanes) -> None:
        for run in self._runs(spots, can_realign=False):
            value = _raw(packed_words(lanes.pick([points[-1] for points in run.points])), len(run.points))
            with emit.where(self.scope.needed(run.all_inside())):
                if len(run.points) > 1:
                    self.chip.store(self._at(run), value)
                else:
                    shift = emit.resize(emit.index(run.offset % 2 * 4), 8)
                    self._merge(self._byte_of(run.offset), binary("shl", value, shift), binary("shl", 15, shift))
            if run.ragged:
                with emit.when(but_not(run.maybe_inside(), run.all_inside()), rare=True):
                    self._store_ragged(run, value)

    def _store_ragged(self, run: Run, value: Value) -> None:
        """A loop over its bytes."""
        count, name = len(run.points), self.scope.unit.fresh("byte")
        mask = _raw_of([emit.select(emit.test(run.inside(n)), emit.i32(15), 0) for n in range(count)])
        whole = [emit.bitcast(each, emit.integer(4 * count)) for each in (value, mask)]
        loop = scf.ForOp(emit.i32(0), emit.i32(count // 2), emit.i32(1), whole)
        emit.set_unrolling(loop, False)
        with ir.InsertionPoint(loop.body):
            ops.Bind(name, Element.I32, Index.of(count)).create([loop.induction_variable])
            place, (byte, bits) = self._byte_of(run.offset + 2 * symbol(name)), loop.inner_iter_args
            low_byte, low_bits = emit.resize(byte, 8), emit.resize(bits, 8)
            with emit.when(emit.compare("eq", low_bits, 0xFF)):
                self.chip.store(place, low_byte)
            with emit.when(binary("and", emit.compare("ne", low_bits, 0xFF), emit.compare("ne", low_bits, 0))):
                self._merge(place, low_byte, low_bits)
            scf.YieldOp([binary("lshr", each, 8) if count > 2 else each for each in (byte, bits)])

    def _load_atomically(self, place: Place) -> Value:
        ordering, scope = llvm.AtomicOrdering.monotonic, self.chip.syncscope(place.scope or "system")
        return llvm.LoadOp(raw_type(1), place.address(), alignment=1, ordering=ordering, syncscope=scope).result

    def _merge(self, place: Place, byte: Value, mask: Value) -> None:
        """Replaces the bits under `mask`. An `and` and an `or` could mix the values of two who write one nibble."""
        ordering, scope = llvm.AtomicOrdering.monotonic, self.chip.syncscope(place.scope or "system")
        address, new, others = place.address(), binary("and", byte, mask), binary("xor", mask, 0xFF)
        loop = scf.WhileOp([byte.type], [self._load_atomically(place)])
        attempt, again = loop.before.blocks.append(byte.type), loop.after.blocks.append(byte.type)
        with ir.InsertionPoint(attempt):
            (expected,) = attempt.arguments
            merged = binary("or", binary("and", expected, others), new)
            outcome = llvm.AtomicCmpXchgOp(address, expected, merged, ordering, ordering, syncscope=scope, alignment=1)
            found = emit.op("extractvalue", byte.type, outcome.result, position=ir.DenseI64ArrayAttr.get([0]))
            scf.ConditionOp(emit.compare("ne", found, expected), [found])
        with ir.InsertionPoint(again):
            scf.YieldOp(list(again.arguments))
