"""A factor that travels as it is stored, and which of its words and scales each thread needs."""

from dataclasses import dataclass, replace

from tilekernel.core.elements import Element
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.layout.algebra import Digit, Layout, count, cut
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.target import CACHE_LINE_BYTES

WORD_BYTES = 4
ROW, TERM = 0, 1  # the axes of a factor
OUTER, INNER = 0, 1  # and those of a box


@dataclass(frozen=True)
class Coding:
    """A box of memory holds a factor as *codes* of the type `kind`. `order` gives a row's and a term's place."""

    kind: Element
    order: Layout
    group: int = 0  # the terms that share a zero point and a scale, if it has either

    @property
    def element(self) -> Element:
        """The type of a tile that holds the box."""
        return Element.U8 if self.kind.is_packed else self.kind

    @property
    def shape(self) -> tuple[int, int]:
        """That of such a tile."""
        rows, columns = self.order.extents
        return rows, self.in_tile(columns)

    def in_tile(self, codes: int) -> int:
        return codes * self.kind.bits // self.element.bits

    @property
    def is_blocked(self) -> bool:
        """Whether the box is anything but the matrix or its transpose."""
        return any(len(digits) > 1 for digits in self.order.inputs)

    @property
    def run(self) -> int:
        """How many neighbouring terms lie together, in any order, within one access."""
        most, digits = self.kind.count_in(MAX_ACCESS_BYTES), self.order.inputs[TERM]
        run = 1
        while run < most and (taken := cut(digits, 1, 2 * run)) and count(digits) % (2 * run) == 0:
            if Layout(2, (taken,)).extents != (1, 2 * run):
                break
            run *= 2
        return run

    @property
    def is_k_last(self) -> bool:
        """Whether an access gets more terms of one row, and not more rows."""
        return self.run >= min(self.kind.count_in(MAX_ACCESS_BYTES), self.order.sizes[TERM])

    def places(self, operand: ThreadLayout) -> Layout | None:
        """Where the codes of a thread's terms are: by point, thread and step."""
        return operand.separated and self.order.compose(operand.separated)

    def words(self, operand: ThreadLayout) -> ThreadLayout | None:
        """Over the box's tile: each thread has the whole words in which the codes of its part of `operand` are."""
        if (places := self.places(operand)) is None or self.element.nbytes(self.shape[INNER]) % WORD_BYTES:
            return None
        points, threads, steps = ([self.split(digit) for digit in digits] for digits in places.inputs)
        if any(pair is None for pair in points + threads + steps):
            return None
        dealt = [digit for low, high in filter(None, threads) for digit in (Digit(low.size), high)]
        dealt += [high for _, high in filter(None, points + steps)]
        dealt = [replace(digit, stride=self.in_tile(digit.stride)) if digit.axis == INNER else digit for digit in dealt]
        word = Digit(self.element.count_in(WORD_BYTES), INNER, 1)
        words = ThreadLayout(Layout(2, ((word,), tuple(dealt))), operand.threads)
        return words.in_blocks_of((1, self.element.count_in(MAX_ACCESS_BYTES))) if words.separated else None

    def split(self, digit: Digit) -> tuple[Digit, Digit] | None:
        """The part of a digit that moves within a word, and the rest."""
        per_word = self.kind.count_in(WORD_BYTES)
        if digit.axis != INNER or not digit.stride:
            return Digit(1), digit
        within = min(digit.size, max(per_word // digit.stride, 1))
        if digit.size % within or (within < digit.size and digit.stride * within % per_word):
            return None
        return replace(digit, size=within), Digit(digit.size // within, INNER, digit.stride * within)

    def groups(self, operand: ThreadLayout) -> ThreadLayout | None:
        """Over rows and groups of terms: each thread has those of its part of `operand`."""
        rows, terms = operand.layout.extents
        by_group = (Digit(rows, ROW, 1),), (Digit(self.group), Digit(terms // self.group, TERM, 1))
        groups = operand.through(Layout(2, by_group))
        return groups.in_blocks_of(groups.layout.extents) if groups and groups.separated else None

    def feeds(self, slab: ThreadLayout) -> bool:
        """Whether threads can unpack it in slabs of terms that each have this layout."""
        whole = self.in_slabs(slab)
        if whole.layout.extents != self.order.sizes or not (self.words(slab) and self.words(whole)):
            return False
        starts = (self.order(0, term)[INNER] for term in range(0, self.order.sizes[TERM], slab.layout.extents[TERM]))
        starts_words = all(start % self.kind.count_in(WORD_BYTES) == 0 for start in starts)
        return starts_words and (not self.group or self.groups(whole) is not None)

    def in_slabs(self, slab: ThreadLayout) -> ThreadLayout:
        """The layout of all of its terms, given that of the first slab."""
        return replace(slab, layout=slab.layout.tiled(1, self.order.sizes[TERM] // slab.layout.extents[TERM], TERM))

    def suits_lanes(self, slab: ThreadLayout, wave: int) -> bool:
        """Whether neighbouring lanes need whole lines of it, in the widest accesses, and no two waves the same."""
        words = self.words(self.in_slabs(slab))
        assert words and words.separated
        threads, together = words.separated.inputs[1], CACHE_LINE_BYTES // MAX_ACCESS_BYTES
        waves = cut(threads, wave, words.threads // wave)
        return (
            self.element.nbytes(words.per_step) == MAX_ACCESS_BYTES
            and cut(threads, 1, together) == (Digit(together, INNER, words.per_step),)
            and waves is not None
            and all(digit.stride for digit in waves)
        )
