"""Values that have no type until they meet one: a literal, and an element of a constant table."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.core.statements import Apply, Convert, Expr, IndexValue, Pad, where

Number = int | float | complex
INTEGER_TYPES = (Element.I32, Element.I64, Element.U64)


def literal_type(*numbers: Number) -> Element:
    """The type that literals have when nothing decides."""
    if any(isinstance(number, complex) for number in numbers):
        return Element.C64
    if any(isinstance(number, float) for number in numbers):
        return Element.F32
    return next((e for e in INTEGER_TYPES if all(number in e.integers for number in numbers)), Element.U64)


@dataclass(frozen=True)
class Lookup:
    """The literal at `position` in `numbers`. The last stands for every position outside the table.

    It is outside where one of `limits` is negative, or where one of `reads`, on which the position rests, is.
    """

    numbers: tuple[Number, ...] = field(compare=False)
    position: Index
    limits: tuple[Index, ...]
    reads: tuple[Expr, ...]
    is_watched: bool  # a `pad` or a subscript around it has taken the limits, and sees the reads
    spelling: str = field(init=False)  # as numbers, 1 equals 1.0, and NaN not itself

    def __post_init__(self) -> None:
        vars(self)["spelling"] = repr(self.numbers)

    @property
    def type(self) -> Element:
        return literal_type(*self.numbers)

    def expression(self, typed: Callable[[Number], Expr]) -> Expr:
        """A search by halves. Where a loop over the position is unrolled, only the literal is left."""
        *elements, outside = map(typed, self.numbers)

        def among(first: int, stop: int) -> Expr:
            if stop - first == 1:
                return elements[first]
            middle = (first + stop) // 2
            low, high = among(first, middle), among(middle, stop)
            below = Apply("lt", (IndexValue(self.position), IndexValue(Index.of(middle))), Element.BOOL)
            return low if low == high else where(below, low, high)

        value = among(0, len(elements))
        for read in self.reads:
            value = where(Convert(read, Element.BOOL), value, value)
        if self.is_watched or not (self.limits or self.reads):
            return value
        return Pad(value, outside, self.limits, value.type)
