"""Describes the load of a sliding window to TMA's im2col mode, which walks pixels in order and fills the padding.

    t[p, c] = x[P // (H*W), P // W % H * 2 + r - 1, P % W * 2 + s - 1, c0 + c],  where P = first + p

The instruction names the first pixel, and the tap as offsets (s, r) from it. The tensor map has the corners of the box
that pixels lie in, before those offsets, and the steps between them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, equal, maximum, minimum, product, symbol
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.targets.nvidia.ops import Walk

_FIELD_BITS = {1: 16, 2: 8, 3: 5}  # of a corner or an offset, by the number of spatial axes
_MAX_STEP = 8


@dataclass(frozen=True)
class Pixels:
    """The axes of a tensor map after its channels: the spatial ones, and last that of the images."""

    origin: Index  # the offset of position 0 of all of them
    extents: tuple[Index, ...]
    strides: tuple[Index, ...]
    first: Index  # the number of the copy's first pixel
    offsets: tuple[Index, ...]
    walk: Walk


@dataclass(frozen=True)
class _Axis:
    """Its position is `step * digit + rest`, for a digit of the pixel's number that stays below `count`."""

    number: int  # among the tensor's
    step: Index
    count: Index
    rest: Index


def describe_pixels(scope: Scope, access: st.Access, row: str, limits: Sequence[Index]) -> Pixels | None:
    """For all of the tensor's axes that `row` moves along, and with `limits`, which must be theirs. May add guards."""
    unit, tensor = scope.unit, scope.unit.tensor(access.buffer)
    at = [scope.simplify(position) for position in access.at]
    if not (ends := [limit for limit in limits if limit.coefficient(row) == -1]):
        return None
    # The limit that has no tap ends the pixels, and the host's part of it is the number of the last.
    end = min(ends, key=lambda limit: len(scope.split_host(limit)))
    pixels = scope.split_host(end).get((), Index.of(0)) + 1
    pixel, left = pixels - 1 - end, [limit for limit in limits if limit != end]
    axes = _walked_axes(scope, at, row, pixel, pixels)
    if axes is None or not (scope.is_nonnegative(pixel) and scope.fits_i32(pixel)):
        return None
    origin, extents = Index.of(0), list[Index]()
    for axis in axes:
        low, high = _range(scope, at[axis.number], tensor.shape[axis.number], left)
        origin += low * tensor.strides[axis.number]
        axes[len(extents)] = replace(axis, rest=axis.rest - low)
        extents.append(high - low)
    strides = [tensor.strides[axis.number] for axis in axes]
    if axes[-1].step == 1 and axes[-1].rest == 0 and len(axes) > 1:
        extents[-1] = minimum(extents[-1], axes.pop().count)
    else:  # there is one image, and pixels past its end must fall outside
        extents, strides = [*extents, Index.of(1)], [*strides, Index.of(0)]
    spans = [span for axis in axes if (span := scope.span(axis.rest))]
    if left or len(spans) < len(axes) or len(axes) not in _FIELD_BITS:
        return None
    lower = tuple(low for low, _ in spans)
    upper = tuple(low + (axis.count - 1) * axis.step + 1 - extent for low, axis, extent in zip(lower, axes, extents))
    half = 1 << _FIELD_BITS[len(axes)] - 1
    if not unit.holds(
        *(at_least(corner, -half) * at_least(half - 1, corner) for corner in lower + upper),
        *(at_least(2 * half - 1, high - low) for low, high in spans),
    ):
        return None
    walk = Walk(tuple(axis.count for axis in axes), tuple(axis.step for axis in axes), lower, upper)
    offsets = tuple(axis.rest - low for axis, low in zip(axes, lower))
    return Pixels(origin, tuple(extents), tuple(strides), pixel - symbol(row), offsets, walk)


def coordinates(walk: Walk, pixel: Index) -> list[Index]:
    """Of a pixel along the spatial axes, before any offset, and then its image."""
    image, *within = digits(pixel, [1, *reversed(walk.counts)])
    return [*(low + step * digit for low, step, digit in zip(walk.lower, walk.steps, reversed(within))), image]


def _divisions(index: Index, row: str) -> list[Index]:
    """The divisors of the outermost remainders and quotients that depend on `row`."""
    atoms = (atom for monomial in index.terms for atom in monomial if row in atom.symbols)
    return [atom.args[1] for atom in atoms if atom.op in ("div", "mod")]


def _walked_axes(scope: Scope, at: Sequence[Index], row: str, pixel: Index, pixels: Index) -> list[_Axis] | None:
    """Innermost first, if their positions follow the digits of `pixel` in some radix."""
    unit, axes = scope.unit, list[_Axis]()
    moving, number = {k: position for k, position in enumerate(at) if row in position.symbols}, pixel
    while moving:
        if len(moving) == 1:
            inner = product(axis.count for axis in axes)
            guesses = [(k, number, pixels // inner) for k in moving if unit.holds(equal(pixels % inner, 0))]
        else:
            guesses = [(k, number % count, count) for k, each in moving.items() for count in _divisions(each, row)]
        found = (_following(scope, k, moving[k], row, scope.simplify(digit), count) for k, digit, count in guesses)
        axis = next(filter(None, found), None)
        if not (axis and unit.holds(at_least(axis.count, 1), at_least(axis.step, 1), at_least(_MAX_STEP, axis.step))):
            return None
        del moving[axis.number]
        axes.append(axis)
        number //= axis.count
    return axes or None


def _following(scope: Scope, number: int, position: Index, row: str, digit: Index, count: Index) -> _Axis | None:
    """The axis, if `row` moves its position only through `digit`."""
    parts = scope.split_host(position)
    step = next((parts[term] for term in digit.terms if term in parts and any(row in x.symbols for x in term)), None)
    if step is None or row in (rest := position - step * digit).symbols or not scope.unit.on_host(count):
        return None
    return _Axis(number, step, count, rest)


def _range(scope: Scope, position: Index, extent: Index, limits: list[Index]) -> tuple[Index, Index]:
    """From where to before where a position is inside. Takes the limits that say so out of the list."""
    low, high = Index.of(0), extent
    for limit in tuple(limits):
        if scope.unit.on_host(position - limit):
            low = maximum(low, position - limit)
        elif scope.unit.on_host(position + limit):
            high = minimum(high, position + limit + 1)
        else:
            continue
        limits.remove(limit)
    return low, high
