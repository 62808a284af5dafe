"""One thread's code for a `tk.load_operand` with a coding: from words of codes to the terms of a matrix instruction.

An integer is never converted. Its bits are put under the exponent of a number whose last place is 1, and subtracting
that number, with the zero point, leaves its value. A pair takes a byte permute, a mask, a subtraction and its scale.
"""

import math
from functools import cache

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.algebra import Digit, Layout
from tilekernel.passes.layout.blocks import THREAD, Blocks
from tilekernel.passes.layout.codings import INNER, WORD_BYTES, Coding
from tilekernel.passes.layout.registers import Table, ThreadLayout
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.codings import recode
from tilekernel.passes.threads.code.conversions import convert, to_bf16
from tilekernel.passes.threads.code.emit import binary
from tilekernel.passes.threads.code.float_unit import FloatUnit
from tilekernel.passes.threads.code.fragments import Fragments, operand_rows, rows_meant
from tilekernel.passes.threads.code.lanes import Chunk, Lanes
from tilekernel.passes.threads.code.nibbles import NibbleChunk
from tilekernel.passes.threads.matrix.operand_reads import OperandReader

F16, BF16, F32 = Element.F16, Element.BF16, Element.F32
_BOTH = 0x10001  # times this, a number is in both halves of a word
_EACH = 0x01010101  # and times this, in each byte
_FRACTION_BITS = {F16: 10, BF16: 7}

_Place = tuple[Value, int]  # a word, and the bit at which a code starts in it


def reads_of_codes(unit: Unit, op: ops.LoadOperand, coding: Coding) -> Blocks:
    """What each thread addresses in a source in LDS. Idle waves read as busy ones do."""
    words, (row, column) = _words(unit, op, coding), coding.order(0, op.source.first_term)
    blocks, busy = words.blocks(), {THREAD: symbol(THREAD) % words.threads}
    origin = (
        position.substitute(busy) + first for position, first in zip(blocks.origin, (row, coding.in_tile(column)))
    )
    return Blocks(tuple(origin), blocks.sub, blocks.steps)


def _words(unit: Unit, op: ops.LoadOperand, coding: Coding) -> ThreadLayout:
    words = coding.words(unit.tile(op.result).layout)
    assert words is not None
    return words


def unpack(scope: Scope, op: ops.LoadOperand, coding: Coding, fragments: Fragments) -> None:
    """Fills the result, or the part of it that is meant."""
    result = scope.unit.tile(op.result)
    unpacker, rows = _Unpacker(scope, op, coding, fragments), operand_rows(result)
    for step in range(result.layout.steps):
        if step % rows in rows_meant(op.source, rows):
            fragments.fill(result.name, unpacker.fragment(step), step)


class _Unpacker:
    """Every thread finds its codes in the same registers as the first one does, but perhaps further on in the words."""

    def __init__(self, scope: Scope, op: ops.LoadOperand, coding: Coding, fragments: Fragments) -> None:
        unit = scope.unit
        self.unit, self.op, self.coding, self.kind = unit, op, coding, coding.kind
        self.result, self.fragments, self.chip, self.floats = (
            unit.tile(op.result),
            fragments,
            fragments.chip,
            FloatUnit.of(unit),
        )
        in_lds = unit.space(op.source.tile) == "lds"
        self.reader = OperandReader(scope, op.source, reads_of_codes(unit, op, coding)) if in_lds else None
        self.words = _words(unit, op, coding) if in_lds else unit.tile(op.source.tile).layout
        sides, element = [unit.tile(name).element for name in (op.zeros, op.scales) if name], self.result.element
        # What the arithmetic is done in.
        self.working = sides[0] if sides else element if element is F16 or unit.target.multiplies_bf16 else F32
        self.rounds_by_hand = element is BF16 and not (unit.target.rounds_to_bf16 or self.kind.is_fp8)
        self._joined, self._shifted, self._flipped = cache(self._join), cache(self._shift), cache(self._flip)
        self._read, self._whole = cache(self._read_step), cache(self._as_elements)
        self.skew = self._skew()
        self.is_skewed = any(each is not None for each in self.skew)

    def _skew(self) -> tuple[Value | None, Value | None]:
        """How much further on in its words a thread's codes are: in whole bytes, and then in bits."""
        places = self.coding.places(self.result.layout)
        assert places is not None
        pairs = filter(None, map(self.coding.split, places.inputs[1]))
        digits = [digit for low, high in pairs for digit in (low, Digit(high.size))]
        bits = Index.of(Layout(2, ((*digits, Digit(2)),))(symbol(THREAD))[INNER]) * self.kind.bits
        strides = [digit.stride * self.kind.bits for digit in digits if digit.size > 1 and digit.stride]
        whole = any(digit.size * digit.stride * self.kind.bits > 8 for digit in digits if digit.size > 1)
        return emit.index(bits // 8) if whole else None, emit.index(bits % 8) if 4 in strides else None

    def fragment(self, step: int) -> Lanes:
        layout, element = self.result.layout, self.result.element
        points = layout.position(0, step * layout.per_step + np.arange(layout.per_step))
        rows, terms = np.broadcast_arrays(*points)
        places = self._places(rows, terms)
        if element.bits == 8 or (self.kind is element and not self.coding.group):
            return Lanes(element, [(self._whole(word, bit % 8), bit // element.bits) for word, bit in places])
        zeros, scales = (
            self._of_groups(name, rows, terms) if name else None for name in (self.op.zeros, self.op.scales)
        )
        chunks = []
        for first in range(0, len(places), 2):
            zero, scale = (self._factors(each, first) if each else None for each in (zeros, scales))
            values = self._values(places[first], places[first + 1], zero)
            chunks.append(Chunk(self._narrowed(values if scale is None else binary("fmul", values, scale)), element, 2))
        return Lanes(element, [(chunk, n) for chunk in chunks for n in range(2)])

    def _factors(self, lanes: Lanes, first: int) -> Value:
        """Two zeros or scales. Taking a NaN's payload away here spares each term a test for it."""
        pair = [lanes.scalar(number) for number in (first, first + 1)]
        if self.rounds_by_hand:
            pair = [emit.select(emit.compare("uno", each, each), math.nan, each) for each in pair]
        return emit.from_elements(pair)

    def _read_step(self, step: int) -> Lanes:
        if self.reader:
            return self.reader.read(step)
        count = self.words.per_step
        return self.fragments.pick(self.op.source.tile, range(step * count, (step + 1) * count))

    def _places(self, rows: Table, terms: Table) -> list[_Place]:
        """Where the first thread has the codes of these terms."""
        first = 0 if self.reader else self.op.source.first_term  # a reader starts at its slab
        row, column = np.broadcast_arrays(*self.coding.order(rows, first + terms))
        places, bits = [], self.coding.element.bits
        column, skipped = divmod(column * self.kind.bits, bits)
        registers = np.broadcast_to(self.words.locate((row, column), 0)[1], row.shape)
        for register, within in zip(registers.tolist(), skipped.tolist()):
            step, point = divmod(register, self.words.per_step)
            chunk, number = self._read(step).places[point]
            word, bit = divmod(number * bits + within, 8 * WORD_BYTES)
            places.append((chunk.word(word), bit))
        return places

    def _of_groups(self, name: str, rows: Table, terms: Table) -> Lanes:
        groups = (self.op.source.first_term + terms) // self.coding.group
        _, registers = self.unit.tile(name).layout.locate((rows, groups), 0)
        return self.fragments.pick(name, np.broadcast_to(registers, rows.shape).tolist())

    def _as_elements(self, word: Value, nibble: int) -> Chunk:
        """A word's codes if they are the terms themselves, or else one nibble of each of its bytes as an i8."""
        word = self._own(word)
        if self.kind.is_packed:
            word = self.chip.mask_and_flip(self._shifted(word, nibble), 15 * _EACH, 8 * _EACH * self.kind.is_signed)
            word = binary("xor", binary("add", word, 0x78 * _EACH), 0x80 * _EACH) if self.kind.is_signed else word
        return Chunk(word, self.result.element, self.result.element.count_in(WORD_BYTES))

    def _values(self, first: _Place, second: _Place, zero: Value | None) -> Value:
        """Two terms without their scale, in the working type."""
        kind = self.kind
        if kind.is_fp8:
            return self._from_fp8(first, second)
        if kind.is_float:
            return self._from_fp4(first, second)
        if self.working is F32:
            return self._integers_in_f32(first, second, zero)
        if kind.bits > _FRACTION_BITS[self.working]:
            return self._bytes_in_bf16(first, second, zero)
        return self._integers(first, second, zero)

    def _join(self, low: Value, high: Value, picks: tuple[int, ...]) -> Value:
        """Some bytes of two words, as this thread must take them."""
        whole, odd = self.skew
        word = self.chip.permute_bytes(low, high, picks, whole)
        return word if odd is None else binary("lshr", word, odd)

    def _shift(self, word: Value, bits: int) -> Value:
        return binary("lshr", word, bits) if bits else word

    def _flip(self, word: Value) -> Value:
        """With signed codes made unsigned, by half of their range."""
        return binary("xor", word, 0x88888888 if self.kind.bits == 4 else 0x80808080)

    def _halves(self, first: _Place, second: _Place, room: int) -> tuple[Value, list[int]]:
        """A word with a code in each half, within its lowest `room` bits. Also gives where they start there."""
        (low, i), (high, j) = (
            (word, bit) if bit % 8 + self.kind.bits <= room else (self._shifted(word, 4), bit - 4)
            for word, bit in (first, second)
        )
        if low == high and j - i == 16 and not self.is_skewed:
            return self._shifted(low, i - i % 8), [i % 8] * 2
        return self._joined(low, high, (i // 8, i // 8, 4 + j // 8, 4 + j // 8)), [i % 8, j % 8]

    def _pair(self, word: Value) -> Value:
        return emit.bitcast(word, emit.vector(2, emit.storage(self.working)))

    def _numbers(self, *values: float) -> Value:
        return emit.from_elements([emit.constant(emit.storage(self.working), value) for value in values])

    def _bits_of(self, *values: float) -> int:
        return int(np.array(values, self.working.dtype).view(np.uint32)[0])

    def _integers(self, first: _Place, second: _Place, zero: Value | None) -> Value:
        kind, fraction = self.kind, _FRACTION_BITS[self.working]
        bias = -kind.integers[0]
        flips_words = bias and not self.is_skewed  # once for all of a word's codes, if the thread uses them all
        first, second = ((self._flipped(word) if flips_words else word, bit) for word, bit in (first, second))
        word, starts = self._halves(first, second, fraction)
        bases = [float(1 << fraction - start) for start in starts]
        mask = sum((1 << kind.bits) - 1 << start + 16 * half for half, start in enumerate(starts))
        exponents = self._bits_of(*(base + bias * (not flips_words) for base in bases))
        offset = self._numbers(*(base + bias for base in bases))
        biased = self._pair(self.chip.mask_and_flip(word, mask, exponents))
        return binary("fsub", biased, offset if zero is None else binary("fadd", offset, zero))

    def _bytes_in_bf16(self, first: _Place, second: _Place, zero: Value | None) -> Value:
        """Seven bits go under the exponent of 128. The eighth turns the 128 that is subtracted into 256."""
        signed, base = self.kind.is_signed, self._bits_of(128, 128)
        word, _ = self._halves(first, second, 8)
        low = self.chip.mask_and_flip(word, 0x7F * _BOTH, base)
        high = self.chip.mask_and_flip(word, 0x80 * _BOTH, base if signed else base | 0x80 * _BOTH)
        values = binary("fsub", self._pair(low), self._pair(high))
        if not signed:
            zero = self._numbers(-128, -128) if zero is None else binary("fsub", zero, self._numbers(128, 128))
        return values if zero is None else binary("fsub", values, zero)

    def _integers_in_f32(self, first: _Place, second: _Place, zero: Value | None) -> Value:
        """Chips convert any byte of a word with one instruction."""
        kind, numbers = self.kind, []
        for word, bit in (first, second):
            word = self._own(self._flipped(word) if kind.is_signed else word)
            word = binary("and", self._shifted(word, bit % 8), 15 * _EACH) if kind.bits == 4 else word
            byte = emit.extract(emit.bitcast(word, emit.vector(WORD_BYTES, emit.integer(8))), bit // 8)
            numbers.append(emit.cast("uitofp", byte, emit.storage(F32)))
        values = emit.from_elements(numbers)
        values = binary("fadd", values, float(kind.integers[0])) if kind.is_signed else values
        return values if zero is None else binary("fsub", values, zero)

    def _own(self, word: Value) -> Value:
        """With the thread's codes where the first thread has its."""
        whole, odd = self.skew
        word = word if whole is None else binary("lshr", word, binary("shl", whole, 3))
        return word if odd is None else binary("lshr", word, odd)

    def _from_fp8(self, first: _Place, second: _Place) -> Value:
        (low, i), (high, j) = first, second
        if low == high and i % 16 == 0 and j == i + 8 and not self.is_skewed:
            word, start = low, i // 8
        else:
            word, start = self._joined(low, high, (i // 8, 4 + j // 8) * 2), 0
        four = emit.bitcast(word, emit.vector(WORD_BYTES, emit.integer(8)))
        values = convert(four, self.kind, self.working, self.floats)
        return emit.shuffle(values, values, (start, start + 1))

    def _from_fp4(self, first: _Place, second: _Place) -> Value:
        """As a 16-bit float, a code's bits are its number scaled down, denormals included."""
        if self.working is F32 or self.unit.target.unpacks_fp4:
            chunks = [NibbleChunk([self._own(word)], Element.U8, 8) for word, _ in (first, second)]
            eights = [
                recode("from_f4e2m1fn", Lanes(Element.U8, [(c, n) for n in range(8)]), self.floats) for c in chunks
            ]
            numbers = [each.scalar(bit // 4) for each, (_, bit) in zip(eights, (first, second))]
            return convert(emit.from_elements(numbers), F32, self.working, self.floats)
        fraction = _FRACTION_BITS[self.working]
        word, _ = self._halves(first, second, 4)
        magnitudes = binary("and", binary("shl", word, fraction - 1), (7 << fraction - 1) * _BOTH)
        bits = binary("or", magnitudes, binary("and", binary("shl", word, 12), 0x8000 * _BOTH))
        return binary("fmul", self._pair(bits), 2.0 ** (2 ** (14 - fraction) - 2))

    def _narrowed(self, values: Value) -> Value:
        element = self.result.element
        if self.working is F32 and element is BF16 and not (self.op.zeros or self.op.scales):  # it is exact
            words = emit.elements(emit.cast("bitcast", values, emit.integer(32)))
            return self.chip.permute_bytes(words[0], words[1], (2, 3, 6, 7))
        if self.rounds_by_hand:
            return to_bf16(values, self.chip, has_payloads=False)
        return convert(values, self.working, element, self.floats)
