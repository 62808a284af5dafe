"""Lays strided views out anew without their gaps. Results start at address 0."""

from collections.abc import Sequence
from dataclasses import replace

from tilekernel.runtime.overlap import Footprint


def pack(views: Sequence[Footprint]) -> list[Footprint]:
    """The new views share exactly the bytes with each other that the given ones do."""
    if len(views) == 1 and views[0].nbytes < span_of(views):
        return [_dense(views[0])]
    packed = rebased(views)
    size = max(view.size for view in views)
    for pitch in sorted({abs(stride) for view in views for _, stride in view.moving_axes}, reverse=True):
        if pitch > 0 and pitch % size == 0:
            packed = min(packed, _with_short_rows(packed, pitch, size), key=span_of)
    return packed


def span_of(views: Sequence[Footprint]) -> int:
    """The number of bytes from the first of any view to the last."""
    return max(view.end for view in views) - min(view.start for view in views)


def rebased(views: Sequence[Footprint]) -> list[Footprint]:
    start = min(view.start for view in views)
    return [replace(view, address=view.address - start) for view in views]


def _dense(view: Footprint) -> Footprint:
    """Keeps the order of the axes in memory, and what is broadcast."""
    strides, step = list(view.strides), view.size
    for axis in sorted(range(len(strides)), key=lambda axis: abs(strides[axis])):
        if strides[axis]:
            strides[axis], step = step, step * view.extents[axis]
    return Footprint(0, view.size, view.extents, tuple(strides))


def _with_short_rows(views: list[Footprint], pitch: int, size: int) -> list[Footprint]:
    """Sees memory as rows of `pitch` bytes, and leaves out the columns that no view touches."""

    def with_pitch(new_pitch: int) -> list[Footprint]:
        def moved(offset: int) -> int:
            return offset + (offset + pitch // 2) // pitch * (new_pitch - pitch)

        return [replace(view, address=moved(view.address), strides=tuple(map(moved, view.strides))) for view in views]

    width = span_of(with_pitch(0))
    return rebased(with_pitch(width + -width % size)) if width <= pitch else views
