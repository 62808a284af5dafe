"""NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.runtime.arrays.library import Layout, Library, Signature, UnusableArray, element_named, element_strides


def address_of(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)


def is_irregular(value: Any) -> bool:
    """Whether it is an array that no `Layout` describes: byte-swapped, or with strides of no whole elements."""
    if not isinstance(value, np.ndarray):
        return False
    steps = [stride for length, stride in zip(value.shape, value.strides) if length > 1] if value.nbytes else []
    return not value.dtype.isnative or any(step % value.itemsize for step in steps)


def regular_copy(array: NDArray[Any]) -> NDArray[Any]:
    return np.array(array, dtype=array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype)


class NumpyLibrary(Library):
    def inspect(self, array: Any) -> tuple[Signature, int]:
        return (type(array), array.dtype, array.shape, array.strides, array.flags.writeable), array.ctypes.data

    def layout(self, array: Any) -> Layout:
        if hasattr(array, "mask"):
            raise UnusableArray("is a masked array, whose mask a kernel would ignore: pass its .filled() or .data")
        element = element_named(array.dtype.name)
        strides = element_strides(array.shape, array.strides, element)
        return Layout.of(element, array.shape, strides, writable=array.flags.writeable)

    def allocator(self, layout: Layout, like: Any) -> Callable[[], tuple[Any, int]]:
        def allocate() -> tuple[Any, int]:
            array = np.empty(layout.shape, layout.element.dtype)
            return array, address_of(array)

        return allocate
