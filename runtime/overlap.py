"""Whether strided views share memory, decided from their addresses alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.index import Index
from tilekernel.core.records import Region
from tilekernel.runtime.arrays.library import Layout

# The problem is NP-complete. Past this many candidates, about ten milliseconds, the answer is "maybe".
_MOST_WORK: Any = 200_000
# Keeps every address positive; NumPy gives a null one a buffer of its own.
_BIAS = 1 << 58


@dataclass(frozen=True)
class Footprint:
    """Elements of `size` bytes at `address + sum(position * stride)`. Strides count bytes."""

    address: int
    size: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(layout: Layout, address: int) -> "Footprint":
        return Footprint(address, layout.element.whole_bytes, layout.shape, layout.byte_strides)

    @staticmethod
    def of_region(region: Region, size: int, address: int, value: Callable[[Index], int]) -> "Footprint":
        """In a tensor at `address`, whose elements have `size` bytes. `value` evaluates the region's formulas."""
        strides = tuple(value(stride) * size for stride in region.strides)
        return Footprint(address + value(region.offset) * size, size, tuple(map(value, region.extents)), strides)

    @property
    def is_empty(self) -> bool:
        return any(extent <= 0 for extent in self.extents)

    @property
    def moving_axes(self) -> list[tuple[int, int]]:
        """The extent and stride of each axis longer than 1."""
        return [(extent, stride) for extent, stride in zip(self.extents, self.strides) if extent > 1]

    @property
    def start(self) -> int:
        return self.address + sum((extent - 1) * stride for extent, stride in self.moving_axes if stride < 0)

    @property
    def end(self) -> int:
        """One past the last byte."""
        return (
            self.address + sum((extent - 1) * stride for extent, stride in self.moving_axes if stride > 0) + self.size
        )

    @property
    def nbytes(self) -> int:
        """Of the elements, not counting what a broadcast repeats."""
        return self.size * math.prod(extent for extent, stride in self.moving_axes if stride)

    def elements(self, base: int = 0) -> NDArray[np.void]:
        """A NumPy view of the raw elements, `base` bytes further on. It keeps no memory alive, and drops broadcasts."""
        axes = [(extent, stride) for extent, stride in self.moving_axes if stride]
        interface = {
            "version": 3,
            "typestr": f"|V{self.size}",
            "data": (self.address + base, False),
            "shape": tuple(extent for extent, _ in axes),
            "strides": tuple(stride for _, stride in axes),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def may_share(a: Footprint, b: Footprint) -> bool:
    """Exact, but for views so tangled that the search gives up."""
    if a.is_empty or b.is_empty:
        return False
    try:
        # These arrays point at nothing that the host may read, so they are never named, let alone printed.
        return bool(np.shares_memory(a.elements(_BIAS), b.elements(_BIAS), max_work=_MOST_WORK))
    except (np.exceptions.TooHardError, OverflowError, ValueError):
        return True


def may_overlap_itself(view: Footprint) -> bool:
    if view.is_empty:
        return False
    axes = sorted((abs(stride), extent) for extent, stride in view.moving_axes)
    reach = view.size
    for count, (stride, extent) in enumerate(axes):
        # Two positions that first differ on this axis can be shifted until one of them is 0 there.
        if stride < reach:
            strides, extents = tuple(s for s, _ in axes[:count]), tuple(e for _, e in axes[:count])
            first = Footprint(0, view.size, extents, strides)
            if may_share(first, Footprint(stride, view.size, (*extents, extent - 1), (*strides, stride))):
                return True
        reach += stride * (extent - 1)
    return False


def same_elements_in_order(a: Footprint, b: Footprint) -> bool:
    return (a.address, a.size, a.extents, a.moving_axes) == (b.address, b.size, b.extents, b.moving_axes)


def may_overwrite(read: Footprint, written: Footprint, in_step: bool) -> bool:
    """Whether a statement may write an element before it has read it. `in_step` is as in a `Snapshot`."""
    harmless = in_step and same_elements_in_order(read, written) and not may_overlap_itself(written)
    return not harmless and may_share(read, written)
