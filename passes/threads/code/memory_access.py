"""Loads and stores of a thread's block, in global memory and LDS, at any alignment and with any edge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from mlir import ir
from mlir.dialects import scf

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Type, Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Buffer
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place
from tilekernel.passes.threads.code.lanes import Chunk, Lanes, raw_type
from tilekernel.passes.threads.code.runs import Run, Spot, cut_runs


@dataclass(frozen=True)
class MemoryAccess:
    """`place` gives what all of its instructions share; `widest` limits their elements."""

    chip: Chip
    scope: Scope
    buffer: Buffer
    place: Place
    widest: int = MAX_ACCESS_BYTES
    # A load of narrow elements may take a few more than it needs, to be of whole words.
    rounds_up: bool = field(default=False, kw_only=True)

    @property
    def element(self) -> Element:
        return self.buffer.element

    @classmethod
    def masking(cls, memory: "MemoryAccess", access: st.Access, statement: st.Statement) -> "MemoryAccess":
        """A vendor's subclass gives `memory` in a form that masks lanes with no branch, if the access allows it."""
        return memory

    def without_branches(self, access: st.Access, statement: st.Statement) -> "MemoryAccess":
        """The form of this access that suits the loads of a main loop."""
        kind = next(iter(self.chip.unit.implementations(MemoryAccess)), MemoryAccess)
        return kind.masking(self, access, statement)

    @property
    def _origin(self) -> Index:
        return self.buffer.misalignment if isinstance(self.buffer, ops.Tensor) else Index.of(0)

    def _runs(self, spots: Sequence[Spot], can_realign: bool) -> list[Run]:
        anywhere = self.place.space == "global" and self.chip.target.unaligned_access
        widest = min(self.widest, self.element.count_in(MAX_ACCESS_BYTES))
        return cut_runs(
            self.scope, spots, self._origin, widest, lambda n: anywhere or (can_realign and n >= 4), self._stays_whole
        )

    def _stays_whole(self, offset: Index, length: int) -> bool:
        """Not for a short table, whose rounded load would always pass its end and take the slow path."""
        if not self.rounds_up or self.element.bits >= 32:
            return False
        nbytes, loaded = self.element.nbytes(length), self._loaded(length)
        if self.place.space == "lds":
            return nbytes < MAX_ACCESS_BYTES and self.scope.divides(loaded, offset)
        return self.place.constant and 4 < nbytes < 2 * MAX_ACCESS_BYTES and not self.scope.unit.on_host(offset)

    def _loaded(self, length: int) -> int:
        """The elements that the load of a run takes."""
        if self.place.space == "lds" or length & (length - 1) == 0:
            return 1 << (length - 1).bit_length()
        return length + -length % self.element.count_in(4)

    def _at(self, run: Run) -> Place:
        return replace(
            self.place, offset=run.offset, alignment=self.element.nbytes(len(run.points) if run.aligned else 1)
        )

    def load(self, spots: Sequence[Spot], exact: bool) -> Callable[[], Lanes]:
        """Issues the loads. Calling the result makes their first use, so many can be in flight before any is awaited.

        Unless `exact`, an element that is outside may read as anything.
        """
        runs = self._runs(spots, can_realign=self.place.constant)
        pending = [self._issue(run, exact) for run in runs]

        def finish() -> Lanes:
            places: dict[int, tuple[Chunk, int]] = {}
            for run, value in zip(runs, pending):
                chunk = Chunk(value(), self.element, self._loaded(len(run.points)))
                places |= {point: (chunk, number) for number, points in enumerate(run.points) for point in points}
            return Lanes(self.element, [places[point] for point in range(len(spots))])

        return finish

    def _issue(self, run: Run, exact: bool) -> Callable[[], Value]:
        width, place = self._loaded(len(run.points)), self._at(run)
        kind, is_rounded = raw_type(self.element.nbytes(width)), width > len(run.points)
        realign = not run.aligned and not self.chip.target.unaligned_access
        if is_rounded and place.space == "lds":
            place, realign, is_rounded = replace(place, alignment=self.element.nbytes(width)), False, False
        # Reading past an edge is cheaper than masking, and harmless while it stays within a tensor that is not written.
        if realign or is_rounded or (run.ragged and not exact and place.constant):
            return self._issue_widely(run, exact, realign)
        (value,) = load_where(self.scope.needed(run.all_inside()), kind, lambda: [self.chip.load(place, kind)], 1)
        if not run.ragged:
            return lambda: value
        missed = but_not(run.maybe_inside(), run.all_inside())
        return lambda: _mended(value, missed, partial(self._masked_load, run, kind))

    def _issue_widely(self, run: Run, exact: bool, realign: bool) -> Callable[[], Value]:
        """Loads the whole run even if a part is outside. To `realign`, loads the aligned words that it lies in."""
        size, length, offset = self.element.whole_bytes, len(run.points), self._named(run.offset)
        width = self._loaded(length)
        piece = max(4 // size, 1) if realign else width
        kind, skew = raw_type(piece * size), Index.of(0)
        places = [replace(self._at(run), offset=offset)]
        if realign:
            in_words = self.rounds_up and self.scope.divides(piece, self._origin + run.offset)
            skew = Index.of(0) if in_words else (self._origin + offset) % piece
            starts = range(0, length + (piece - 1) * (not in_words), piece)
            places = [replace(self.place, offset=offset - skew + start, alignment=piece * size) for start in starts]
        low, high = self._span()
        fast = run.all_inside() if exact else run.maybe_inside()
        fast = self.scope.needed((*fast, places[0].offset - low, high - (places[-1].offset + piece - 1)))
        values = load_where(fast, kind, lambda: [self.chip.load(each, kind) for each in places], len(places))
        missed = but_not(run.maybe_inside(), fast)
        slow = partial(self._load_in_loop, offset, width)
        if exact and run.ragged:
            slow = partial(self._masked_load, run, raw_type(width * size))
        return lambda: _mended(funnel(values, skew * size, width * size) if realign else values[0], missed, slow)

    def _span(self) -> tuple[Index, Index]:
        assert isinstance(self.buffer, ops.Tensor)
        low, high = self.buffer.span()
        return Index.of(0) if all(map(self.scope.is_nonnegative, self.buffer.strides)) else low, high

    def _named(self, index: Index) -> Index:
        """One symbol for a formula, so that a later use keeps one register alive rather than all of its parts."""
        name, element = self.scope.unit.fresh("offset"), Element.I32 if self.scope.fits_i32(index) else Element.I64
        ops.Bind(name, element, reach=self.scope.magnitude(index)).create([emit.index(index, element.bits)])
        return symbol(name)

    def _masked_load(self, run: Run, kind: Type) -> Value:
        """Element by element. LLVM's masked load aborts on NVIDIA once it finds the mask to be constant."""
        parts = [self._load_element(run.offset + element, run.inside(element)) for element in range(len(run.points))]
        return emit.bitcast(emit.from_elements(parts + parts[-1:] * (self._loaded(len(parts)) - len(parts))), kind)

    def _element_at(self, offset: Index) -> Place:
        return replace(self.place, offset=offset, alignment=self.element.whole_bytes)

    def _load_element(self, offset: Index, limits: Sequence[Index]) -> Value:
        """One element's bits, or zero where one of `limits` is negative."""
        kind = emit.integer(self.element.bits)
        return load_where(limits, kind, lambda: [self.chip.load(self._element_at(offset), kind)], 1)[0]

    def _load_in_loop(self, offset: Index, width: int) -> Value:
        """Slow but short, for the two ends of a tensor. It takes whatever part of the run lies within the span."""
        bits, name = self.element.bits, self.scope.unit.fresh("element")
        whole = emit.integer(width * bits)
        loop = scf.ForOp(emit.i32(0), emit.i32(width), emit.i32(1), [emit.constant(whole, 0)])
        emit.set_unrolling(loop, False)
        with ir.InsertionPoint(loop.body):
            ops.Bind(name, Element.I32, Index.of(width)).create([loop.induction_variable])
            at, (low, high) = offset + symbol(name), self._span()
            part = self._load_element(at, (at - low, high - at))
            top = emit.binary("shl", emit.resize(part, width * bits), (width - 1) * bits)
            scf.YieldOp([emit.binary("or", emit.binary("lshr", loop.inner_iter_args[0], bits), top)])
        return emit.bitcast(loop.results[0], raw_type(self.element.nbytes(width)))

    def store(self, spots: Sequence[Spot], lanes: Lanes) -> None:
        for run in self._runs(spots, can_realign=False):
            value = lanes.pick([points[-1] for points in run.points]).raw(self.chip)
            with emit.where(self.scope.needed(run.all_inside())):
                self.chip.store(self._at(run), value)
            if run.ragged:
                with emit.when(but_not(run.maybe_inside(), run.all_inside()), rare=True):
                    self._store_ragged(run, value)

    def _store_ragged(self, run: Run, value: Value) -> None:
        entries = Lanes.of(value, self.element, len(run.points))
        parts = [entries.pick([element]).raw(self.chip) for element in range(len(run.points))]
        for element, part in enumerate(parts):
            with emit.where(run.inside(element)):
                self.chip.store(self._element_at(run.offset + element), part)


def load_where(limits: Sequence[Index], kind: Type, load: Callable[[], list[Value]], count: int) -> list[Value]:
    if not limits:
        return load()
    return emit.choose(emit.test(limits), load, lambda: [emit.constant(kind, 0)] * count, [kind] * count)


def but_not(limits: Sequence[Index], others: Sequence[Index]) -> Value:
    return emit.binary("and", emit.test(limits), emit.binary("xor", emit.test(others), 1))


def _mended(value: Value, missed: Value, reload: Callable[[], Value]) -> Value:
    (value,) = emit.choose(missed, lambda: [reload()], lambda: [value], [value.type])
    emit.mark_rare(value.owner)
    return value


def funnel(pieces: Sequence[Value], skew_bytes: Index, nbytes: int) -> Value:
    """The `nbytes` that start `skew_bytes` into the first of some consecutive pieces."""
    count = pieces[0].type.shape[0] if isinstance(pieces[0].type, ir.VectorType) else 1
    words = [emit.extract(piece, n) for piece in pieces for n in range(count)] if count > 1 else list(pieces)
    return shifted(words, skew_bytes, 4 * count - 1, nbytes)


def shifted(words: Sequence[Value], skew_bytes: Index, most: int, nbytes: int) -> Value:
    """The `nbytes` that start `skew_bytes`, which is up to `most`, into some i32s."""
    if skew_bytes != 0:
        skew, stride = emit.index(skew_bytes), 1 << (most // 4).bit_length() >> 1
        while stride:
            stay = emit.compare("eq", emit.binary("and", skew, 4 * stride), 0)
            words = [*map(partial(emit.select, stay), words, words[stride:]), *words[-stride:]]
            stride //= 2
        bits, following = emit.binary("shl", skew, 3), [*words[1:], words[-1]]
        words = [emit.op("intr.fshr", bits.type, following[n], words[n], bits) for n in range(nbytes // 4)]
    return emit.from_elements(words[: nbytes // 4]) if nbytes > 4 else words[0]
