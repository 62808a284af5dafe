"""Rewrites that let a move's accesses run on for longer. They change no result."""

from collections.abc import Sequence
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.targets.target import CACHE_LINE_BYTES
from tilekernel.passes.tensors.moves.space import Dim, Space


def with_long_runs(space: Space) -> Space:
    slopes = {axis: space.slope(space.offset(space.target), Dim((axis,))) for axis in space.axes}
    space = _turned(space, [axis for axis, slope in slopes.items() if slope and (space.unit.hint(slope) or 0) < 0])
    space = _turned(space, [axis for read in space.data_reads()[:1] for axis in _breaking(space, read)])
    return _limited_by_elements(space)


def _turned(space: Space, axes: Sequence[st.Axis]) -> Space:
    turned = {axis.name: axis.extent - 1 - symbol(axis.name) for axis in axes}
    return Space(space.unit, [each.substitute(turned) for each in space.statements], space.launch) if axes else space


def _breaking(space: Space, source: st.Access) -> tuple[st.Axis, ...]:
    """Where the source's pixels come in the opposite order to their channels: one of the two that is not in the
    target's run. With that turned round, a rotated image is a transposed one.
    """
    dims, offset = space.dims(None), space.offset(source)
    if len(chain := space.chain(source, dims)) != 1:
        return ()
    backwards = -chain[0].extent * (space.slope(offset, chain[0]) or 0)
    pixels = [dim for dim in dims if dim != chain[0] and space.slope(offset, dim) == backwards]
    in_run = dims[: 2 if chain == dims[:1] else 1]
    return next((dim.axes for dim in pixels[:1] + chain if pixels and dim not in in_run), ())


def _limited_by_elements(space: Space) -> Space:
    """Has a window on the target's row of pixels count elements, so that it does not end the run at each pixel."""
    unit, (lead, *others), offset = space.unit, space.statements, space.offset(space.target)
    dims = space.dims(None)
    if not space.target.limits or len(dims) < 2 or not space.continues([offset], dims[0], dims[1]):
        return space
    (channel,), (pixel,) = dims[0].axes, dims[1].axes

    def by_elements(limit: Index) -> Index:
        slope, at = limit.coefficient(pixel.name), symbol(channel.name)
        if slope not in (1, -1) or channel.name in limit.symbols:
            return limit
        return limit * channel.extent + (at if slope == 1 else channel.extent - 1 - at)

    limits, short = tuple(map(by_elements, space.target.limits)), space.target.type.count_in(CACHE_LINE_BYTES)
    if limits == space.target.limits or not space.is_large or not unit.at_most(channel.extent, short):
        return space
    if not all(map(space.scope.fits_i32, space.target.limits)):  # or the product could overflow
        return space
    target = replace(lead.target, limits=limits)

    def in_step(node: st.Expr) -> st.Expr:
        if isinstance(node, st.Access) and (node.at, node.limits) == (target.at, lead.target.limits):
            return replace(node, limits=limits)
        return node

    return Space(unit, [replace(lead.transform(in_step), target=target), *others], space.launch)
