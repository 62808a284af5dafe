"""Decides which of a product's axes are flattened into one M, N or K, and which are looped over."""

from collections.abc import Collection, Sequence

from tilekernel.core import statements as st
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes, is_dense, length, offset_of
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tensors.gemm.windows import Window

# From these lengths on, an axis fills tiles well enough without the axes that do not continue it in memory.
_LONG_SIDE = 64
_LONG_DEPTH = 32
LEAST_CHANNELS = 16  # a window is worth a shallow tile, as one that spanned several taps would suit no copy engine

Flattened = tuple[Axes, Axes]  # the axes to loop over, and those to flatten into one, slowest first


def flatten_side(unit: Unit, axes: Axes, accesses: Sequence[st.Access], windows: Sequence[Window]) -> Flattened:
    """For the rows or the columns. `windows` are those of that side's operands."""
    return _for_windows(unit, axes, accesses, windows, _LONG_SIDE) or _by_density(unit, axes, accesses, _LONG_SIDE)


def flatten_depth(
    unit: Unit, found: Contraction, lhs: list[st.Access], rhs: list[st.Access], windows: Sequence[Window]
) -> Flattened:
    """Where the operands are dense along different axes, the larger has its way, and the other is left to be packed."""
    axes = found.depth
    if flattened := _for_windows(unit, axes, lhs + rhs, windows, LEAST_CHANNELS):
        return flattened
    left, right = ({axis for axis in axes for read in reads if is_dense(unit, read, axis)} for reads in (lhs, rhs))
    if not (left and right and left.isdisjoint(right)):
        return _by_density(unit, axes, lhs + rhs, _LONG_DEPTH)
    larger, smaller = (lhs, rhs) if unit.expects_at_most(length(found.columns), length(found.rows)) else (rhs, lhs)
    outer, inner = _by_density(unit, axes, larger + smaller, _LONG_DEPTH)
    return (outer, inner) if outer else _by_density(unit, axes, smaller + larger, _LONG_DEPTH)


def _for_windows(
    unit: Unit, axes: Axes, accesses: Sequence[st.Access], windows: Sequence[Window], long: int
) -> Flattened | None:
    """Pixels are all flattened, as each has an address of its own anyway. A tile's other side keeps to one tap."""
    for window in windows:
        if set(window.pixels) == set(axes):
            return (), window.pixels
        if window.channel in axes:
            outer, inner = _merged(unit, axes, window.channel, accesses, window.taps)
            if unit.expects_at_most(long, length(inner)):
                return outer, inner
    return None


def _by_density(unit: Unit, axes: Axes, accesses: Sequence[st.Access], long: int) -> Flattened:
    if len(axes) < 2:
        return (), axes
    axes = tuple(sorted(axes, key=lambda axis: [is_dense(unit, access, axis) for access in accesses]))
    outer, inner = _merged(unit, axes, axes[-1], accesses)
    return ((), outer + inner) if outer and not unit.expects_at_most(long, length(inner)) else (outer, inner)


def _merged(
    unit: Unit, axes: Axes, last: st.Axis, accesses: Sequence[st.Access], apart: Collection[st.Axis] = ()
) -> Flattened:
    """Flattens the axes that continue `last` in all of `accesses`, but for those to keep `apart`."""
    outer, inner = [axis for axis in axes if axis != last], [last]
    offsets = [offset_of(unit, access) for access in accesses]

    def continues(axis: st.Axis) -> bool:
        slopes = [(offset.coefficient(axis.name), offset.coefficient(inner[0].name)) for offset in offsets]
        return axis not in apart and all(step is not None and slope == step * inner[0].extent for slope, step in slopes)

    while following := next(filter(continues, outer), None):
        outer.remove(following)
        inner.insert(0, following)
    return tuple(outer), tuple(inner)
