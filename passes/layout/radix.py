"""Numbers in a mixed radix whose lengths may be formulas."""

from collections.abc import Sequence

from tilekernel.core.index import Index, IndexLike


def digits(number: Index, extents: Sequence[IndexLike]) -> list[Index]:
    """`number` in the mixed radix `extents`, slowest first. The first digit is not reduced."""
    result = []
    for extent in reversed(extents[1:]):
        result.append(number % extent)
        number = number // extent
    return [number, *reversed(result)] if extents else []


def row_major(at: Sequence[IndexLike], extents: Sequence[IndexLike]) -> Index:
    """The inverse of `digits`."""
    number = Index.of(0)
    for position, extent in zip(at, extents):
        number = number * extent + position
    return number
