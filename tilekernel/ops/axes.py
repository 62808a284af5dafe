"""The axes that a kernel runs over, and its tensors as views along them.

A kernel never sees an array as the caller shaped it. Axes of length 1 are dropped, and neighbours in memory are merged,
so that ranks beyond the language's fit, and one kernel serves many ranks and orders.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tilekernel.core.elements import Element
from tilekernel.core.launch_facts import SMALL_CALL
from tilekernel.ops.patterns import Groups
from tilekernel.runtime.arrays.library import Layout

MOST_AXES = 12  # of a tensor in the language


@dataclass(frozen=True)
class Axis:
    """`strides` are by the tensor's name; one that lacks the axis has 0. `name` is the axis's index variable."""

    length: int
    strides: Mapping[str, int]
    name: str = ""

    def stride(self, tensor: str) -> int:
        return self.strides.get(tensor, 0)

    def continues(self, inner: "Axis") -> bool:
        """Whether stepping off the end of `inner` is a step along this axis, in every tensor."""
        return all(self.stride(name) == inner.stride(name) * inner.length for name in {*self.strides, *inner.strides})


def labelled_axes(tensors: Mapping[str, tuple[Layout, Groups]], lengths: Mapping[int, int]) -> dict[int, Axis]:
    """The axis of each label. One that a tensor has twice is its diagonal, and an axis of length 1 broadcasts."""
    strides: dict[int, dict[str, int]] = {label: {} for label in lengths}
    for name, (layout, groups) in tensors.items():
        for group, length, stride in zip(groups, layout.shape, layout.strides):
            for label in reversed(group if length != 1 else ()):
                strides[label][name] = strides[label].get(name, 0) + stride
                stride *= lengths[label]
    return {label: Axis(length, strides[label]) for label, length in lengths.items()}


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The same points on as few axes as this order allows."""
    fewer: list[Axis] = []
    for axis in axes:
        if axis.length == 0:
            return [axis]
        if axis.length != 1 and fewer and fewer[-1].continues(axis):
            fewer[-1] = replace(axis, length=fewer[-1].length * axis.length)
        elif axis.length != 1:
            fewer.append(axis)
    return fewer


def named(stem: str, axes: Sequence[Axis], least: int = 0) -> list[Axis]:
    """Gives the axes their variables, after adding any of length 1 that they lack to be `least`."""
    filled = [*[Axis(1, {})] * (least - len(axes)), *axes]
    return [replace(axis, name=f"{stem}{number}") for number, axis in enumerate(filled)]


def simplified(stem: str, axes: Iterable[Axis], lead: str, least: int = 0) -> list[Axis]:
    """The axes in the order in which the tensor `lead` lies in memory, merged and named."""
    return named(stem, merged(sorted(axes, key=lambda axis: -abs(axis.stride(lead)))), least)


def is_small(*layouts: Layout) -> bool:
    """A small call costs little but its launch, so it had better share a kernel than have the best one."""
    return sum(layout.count for layout in layouts) <= SMALL_CALL


def shared_rank(given: int, least: int, most: int) -> int:
    """How many axes a small call takes where it was `given` so many, whichever of them could be dropped or merged."""
    return min(max(given, least), most)


@dataclass(frozen=True)
class Tensor:
    """A kernel's parameter. `sizes` declare the shape of the view, and `at` is where the statement indexes it."""

    name: str
    view: Layout
    sizes: tuple[str, ...]
    at: tuple[str, ...]

    @staticmethod
    def along(name: str, element: Element, axes: Sequence[Axis]) -> "Tensor":
        view = Layout(element, tuple(a.length for a in axes), tuple(a.stride(name) for a in axes), None, True)
        return Tensor(name, view, tuple(axis.name.upper() for axis in axes), tuple(axis.name for axis in axes))

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(self.at)}]"

    @property
    def declaration(self) -> str:
        return f"{self.name}: {self.view.element}[{', '.join(self.sizes)}]"

    def in_parts(self, part: str) -> "Tensor":
        """A complex tensor as a real one, whose last axis, indexed by `part`, has the real and the imaginary part."""
        view = self.view
        strides = (*(2 * stride for stride in view.strides), 1)
        real = replace(view, element=real_type(view.element), shape=(*view.shape, 2), strides=strides)
        return Tensor(self.name, real, (*self.sizes, "2"), (*self.at, part))


def real_type(element: Element) -> Element:
    """The type of a complex number's parts. Any other type is its own."""
    return {Element.C64: Element.F32, Element.C128: Element.F64}.get(element, element)


def fit(*tensors: Tensor) -> bool:
    """Whether the language can declare all of them."""
    return all(len(tensor.sizes) <= MOST_AXES for tensor in tensors)
