"""What the runtime needs to know of an array, and of the library that it comes from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekernel.core.caching import cached_property
from tilekernel.core.elements import Element
from tilekernel.runtime.function_builder import FunctionBuilder, argument, word

# Hashable, and never a string.
Signature = object


class UnusableArray(Exception):
    """The message completes a sentence that starts with the parameter's name."""


@dataclass(frozen=True)
class Layout:
    """All about an array but its address. Build one with `Layout.of`."""

    element: Element
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    place: str | None  # a device's name; `None` is the host
    writable: bool

    @staticmethod
    def of(
        element: Element,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        place: str | None = None,
        writable: bool = True,
    ) -> "Layout":
        """Strides that are not given, or that move to no other element, become those of a dense tensor."""
        given = None if 0 in shape else strides
        normal, dense = [0] * len(shape), 1
        for axis in reversed(range(len(shape))):
            normal[axis] = dense if given is None or shape[axis] == 1 else given[axis]
            dense = normal[axis] * shape[axis]
        return Layout(element, tuple(shape), tuple(normal), place, writable)

    def as_bytes(self) -> "Layout":
        """The same memory as u8, if the last axis is dense."""
        shape, strides = (*self.shape[:-1], self.element.nbytes(self.shape[-1])), (*self.byte_strides[:-1], 1)
        return Layout.of(Element.U8, shape, strides, self.place, self.writable)

    def ends_dense(self, count: int) -> bool:
        """Whether the last `count` axes are dense and row-major."""
        return self.strides[-count:] == Layout.of(self.element, self.shape).strides[-count:]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(self.element.nbytes(stride) for stride in self.strides)

    @cached_property
    def span(self) -> tuple[int, int]:
        """The first byte and the one past the last, counted from the element at position 0."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.byte_strides)]
        return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + self.element.whole_bytes


class Library(ABC):
    """NumPy, PyTorch and so on. None is imported before one of its arrays is seen."""

    # Its own work and a launch are ordered by a stream. If not, a call waits for the launch to end.
    has_streams = True

    @abstractmethod
    def inspect(self, array: Any) -> tuple[Signature, int]:
        """A signature that settles `layout`, and the address of position 0. Runs on every call, so it is quick."""

    @abstractmethod
    def layout(self, array: Any) -> Layout: ...

    def fp4_layout(self, array: Any) -> Layout:
        """As `layout`, for a tensor of f4e2m1fn. The library's own type for pairs of those counts as u8."""
        return self.layout(array)

    @abstractmethod
    def allocator(self, layout: Layout, like: Any) -> Callable[[], tuple[Any, int]]:
        """Makes dense arrays that hold anything, with their addresses. It keeps no hold on `like`."""

    def check_memory(self, array: Any, layout: Layout) -> None:  # noqa: B027 (optional)
        """Raises if an array that is not empty lacks the memory for its elements, which no signature tells."""

    def mark_written(self, arrays: Sequence[Any]) -> None:  # noqa: B027 (optional)
        """Tells the library that a kernel has changed these arrays."""

    def write_guard(self, code: FunctionBuilder, arrays: Mapping[int, tuple[Any, Layout]]) -> None:
        """Adds lines that take the words of the arguments in these slots, with all the checks of an ordinary call.

        They raise, or return `NotImplemented`, unless the arguments differ from `arrays` only in their addresses.
        """
        for slot, (array, _) in arrays.items():
            code.add(
                f"if type({argument(slot)}) is not {code.constant(type(array))}: return NotImplemented",
                f"signature, {word(slot)} = {code.call(self.inspect, argument(slot))}",
                f"if signature != {code.constant(self.inspect(array)[0])}: return NotImplemented",
            )

    def write_marking(self, code: FunctionBuilder, arrays: Mapping[int, Any]) -> None:  # noqa: B027 (optional)
        """Adds lines that do as `mark_written` does, for arguments that have passed `write_guard` for `arrays`."""

    def stream_getter(self, place: str) -> Callable[[], int]:
        """Gives the library's current stream on a device."""
        return lambda: 0

    def using_stream(self, stream: int, place: str) -> AbstractContextManager[Any]:
        """Makes a stream current, so that arrays allocated meanwhile are safe to use on it."""
        return nullcontext()


_ELEMENTS = {element.dtype.name: element for element in Element}


def element_named(name: str) -> Element:
    """By the name that array libraries share: `float16`, `float8_e5m2`."""
    if name not in _ELEMENTS:
        raise UnusableArray(f"holds {name}, which is no type of the language")
    if _ELEMENTS[name].is_packed:
        raise UnusableArray(
            f"holds one {name} in each byte, and kernels take two: with c its codes as uint8, such as "
            "x.view(np.uint8) & 15, pass c[..., 0::2] | c[..., 1::2] << 4"
        )
    return _ELEMENTS[name]


def element_spelled(spelling: Any) -> Element | None:
    """By its `.tk` name, or by what NumPy, PyTorch or JAX has for it."""
    if isinstance(spelling, type | np.dtype):
        spelling = np.dtype(spelling).name
    name = str(spelling).removeprefix("torch.")
    return _ELEMENTS.get(name) or next((element for element in Element if str(element) == name), None)


def element_strides(shape: Sequence[int], byte_strides: Sequence[int], element: Element) -> list[int]:
    if 0 not in shape and any(
        stride % element.whole_bytes for length, stride in zip(shape, byte_strides) if length > 1
    ):
        raise UnusableArray(f"has byte strides {tuple(byte_strides)}, which are not whole {element} elements")
    return [element.count_in(stride) for stride in byte_strides]


def device_index(place: str) -> int:
    return int(place.rpartition(":")[2])
