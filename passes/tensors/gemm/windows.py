"""Finds the operands that are sliding windows over a tensor, as a convolution's image is.

    x[n, 2*h + r - 1, v + s - 1, c]

Each of the middle subscripts moves with an axis of the result and with a summed one: a *slide*. The operand is a matrix
with a row for each pixel (n, h, v), in which one tap (r, s) has dense channels c. For the gradient of the filter the
pixels are summed, and the taps are among the result's axes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes, is_dense, pin_sizes
from tilekernel.passes.tensors.gemm.contraction import Contraction

_LONGEST_STEP = 31  # of a stride


@dataclass(frozen=True)
class Window:
    pixels: Axes  # in the order of the tensor's axes
    taps: frozenset[st.Axis]
    channel: st.Axis


@dataclass(frozen=True)
class Slide:
    own: st.Axis  # on the operand's side of the result
    summed: st.Axis
    place: Index  # their part of the subscript, rising with `own`


def slides_of(unit: Unit, found: Contraction, side: int, read: st.Access) -> Iterator[Slide]:
    """For a read in the left (0) or the right (1) factor."""
    for position in read.at:
        groups = (found.rows, found.columns)[side], found.depth
        own, summed = ([axis for axis in group if axis.name in position.symbols] for group in groups)
        if len(own) == len(summed) == 1 and (place := _place(unit, position, own[0].name, summed[0].name)) is not None:
            yield Slide(own[0], summed[0], place)


def _place(unit: Unit, position: Index, own: str, summed: str) -> Index | None:
    """`None` for a matrix that is only flattened or shuffled, as in `a[m * K + k]`."""
    step, other = position.coefficient(own), position.coefficient(summed)
    if step is not None and other is not None:
        is_short = unit.expects(at_least(_LONGEST_STEP, step), at_least(step, -_LONGEST_STEP))
        return (symbol(own) * step + symbol(summed) * other) * (-1 if step == -1 else 1) if is_short else None
    # A clamped or wrapped subscript does not show its steps, so the usual ones are tried.
    for along, across in ((1, 1), (1, -1), (2, 1), (1, 2)):
        if position.substitute({own: symbol(own) + across, summed: symbol(summed) - along}) == position:
            return symbol(own) * along + symbol(summed) * across
    return None


def window_of(unit: Unit, found: Contraction, side: int) -> Window | None:
    """`None` unless the operand slides, and is dense along an axis that does not."""
    own = (found.rows, found.columns)[side]
    for read in found.reads(found.factors[side]):
        sliding = {axis for slide in slides_of(unit, found, side, read) for axis in (slide.own, slide.summed)}
        for across, pixels in ((found.depth, own), (own, found.depth)) if sliding else ():
            for channel in (axis for axis in across if axis not in sliding and is_dense(unit, read, axis)):
                places = {axis: [axis.name not in position.symbols for position in read.at] for axis in pixels}
                ordered = tuple(sorted(pixels, key=places.__getitem__))
                return Window(ordered, frozenset(sliding.intersection(across)), channel)
    return None


def pin_filter_sizes(unit: Unit, products: Sequence[Contraction]) -> None:
    """A program has few sizes of filter, and a loop over constant ones needs little arithmetic."""
    windows = [window for found in products for side in range(2) if (window := window_of(unit, found, side))]
    taps = [axis for axis in products[0].depth if any(axis in window.taps for window in windows)]
    sizes = [axis.extent for axis in taps if axis.extent.atom in ops.Kernel.of(unit.kernel).sizes]
    if few := {str(size) for size in sizes if unit.expects_at_most(size, ops.MOST_TABULATED)}:
        pin_sizes(unit, few)
