"""The elements that one thread holds at one step, and their repacking.

Arithmetic wants a vector. A pure move never makes one: elements stay references into the words that were loaded,
and each word to store is picked from those with byte permutes. So a move keeps every bit, and a transpose of narrow
elements costs two instructions a word.
"""

from collections.abc import Sequence

from mlir import ir

from tilekernel.core.caching import cached_property
from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Type, Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip


def raw_type(nbytes: int) -> Type:
    """What a load or store of that size moves."""
    return emit.vector(nbytes // 4, emit.integer(32)) if nbytes > 4 else emit.integer(8 * nbytes)


def vector_type(element: Element, count: int) -> Type:
    """A complex element is two entries."""
    return emit.vector(count * (1 + element.is_complex), emit.storage(element))


class Chunk:
    """`count` consecutive elements, in a value of any type of that size."""

    def __init__(self, value: Value, element: Element, count: int) -> None:
        self.value, self.element, self.count = value, element, count
        self._words: dict[int, Value] = {}
        self._entries: dict[int, Value] = {}

    @cached_property
    def vector(self) -> Value:
        return emit.bitcast(self.value, vector_type(self.element, self.count))

    @cached_property
    def _packed(self) -> Value:
        nbytes = self.element.nbytes(self.count)
        if nbytes < 3:
            return emit.resize(emit.bitcast(self.value, raw_type(nbytes)), 32)
        padding = self.element.count_in(-nbytes % 4)
        whole = emit.shuffle(self.vector, self.vector, [*range(self.count), *[0] * padding]) if padding else self.value
        return emit.bitcast(whole, raw_type(nbytes + -nbytes % 4))

    def word(self, number: int) -> Value:
        if number not in self._words:
            several = isinstance(self._packed.type, ir.VectorType)
            self._words[number] = emit.extract(self._packed, number) if several else self._packed
        return self._words[number]

    def entry(self, number: int) -> Value:
        if number not in self._entries:
            self._entries[number] = emit.extract(self.vector, number)
        return self._entries[number]


class Lanes:
    """What it builds is reused, so call its methods outside any branch that later uses are not in."""

    def __init__(self, element: Element, places: Sequence[tuple[Chunk, int]]) -> None:
        self.element, self.places = element, list(places)

    @staticmethod
    def of(value: Value, element: Element, count: int) -> "Lanes":
        chunk = Chunk(value, element, count)
        return Lanes(element, [(chunk, number) for number in range(count)])

    def pick(self, numbers: Sequence[int]) -> "Lanes":
        return Lanes(self.element, [self.places[number] for number in numbers])

    def _whole_chunk(self) -> Chunk | None:
        chunk = self.places[0][0]
        return chunk if self.places == [(chunk, number) for number in range(chunk.count)] else None

    def vector(self) -> Value:
        if chunk := self._whole_chunk():
            return chunk.vector
        parts = 1 + self.element.is_complex
        return emit.from_elements([chunk.entry(n * parts + part) for chunk, n in self.places for part in range(parts)])

    def widened(self) -> Value:
        """bf16s as f32s, by one instruction each. Left to itself, LLVM first takes their words apart."""
        words = [
            emit.binary("and", chunk.word(n // 2), 0xFFFF0000) if n % 2 else emit.binary("shl", chunk.word(n // 2), 16)
            for chunk, n in self.places
        ]
        return emit.cast("bitcast", emit.from_elements(words), emit.storage(Element.F32))

    def scalar(self, number: int) -> Value:
        chunk, position = self.places[number]
        return self.pick([number]).vector() if self.element.is_complex else chunk.entry(position)

    def raw(self, chip: Chip) -> Value:
        """All of the elements as a `raw_type`."""
        size = self.element.whole_bytes
        kind = raw_type(size * len(self.places))
        if chunk := self._whole_chunk():
            return emit.bitcast(chunk.value, kind)
        if size * len(self.places) < 4:
            return emit.bitcast(self.vector(), kind)
        places = [(chunk, number * size + byte) for chunk, number in self.places for byte in range(size)]
        words = [_gather_word(chip, places[start : start + 4]) for start in range(0, len(places), 4)]
        return emit.from_elements(words) if len(words) > 1 else words[0]


def _gather_word(chip: Chip, places: Sequence[tuple[Chunk, int]]) -> Value:
    sources = [(chunk.word(byte // 4), byte % 4) for chunk, byte in places]
    if len({word for word, _ in sources}) > 2:
        sources = [*_interleave(chip, *sources[:2]), *_interleave(chip, *sources[2:])]
    words = list(dict.fromkeys(word for word, _ in sources))
    picks = [4 * words.index(word) + byte for word, byte in sources]
    return words[0] if picks == [0, 1, 2, 3] else chip.permute_bytes(words[0], words[-1], picks)


def _interleave(chip: Chip, first: tuple[Value, int], second: tuple[Value, int]) -> list[tuple[Value, int]]:
    """Brings two bytes into one word, along with their neighbours, which the next word of a transpose needs."""
    (low, i), (high, j) = first, second
    if low == high:
        return [first, second]
    word = chip.permute_bytes(low, high, [i & 2, 4 + (j & 2), (i & 2) + 1, 5 + (j & 2)])
    return [(word, i % 2 * 2), (word, j % 2 * 2 + 1)]
