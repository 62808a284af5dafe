"""Matches a call's arguments to a kernel's interface, and refuses a call that is wrong. Touches no device."""

import numbers
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.core.errors import LaunchError
from tilekernel.core.index import Index, symbol
from tilekernel.core.records import Interface, Parameter
from tilekernel.core.spelling import suggestion
from tilekernel.runtime.arrays import describe
from tilekernel.runtime.arrays.library import Layout, Library
from tilekernel.runtime.bounds import check_bounds
from tilekernel.runtime.overlap import Footprint, may_overlap_itself

_LARGEST_SIZE = (1 << 63) - 1
_PACKING = (
    "each of its bytes counts as two elements, so pack an array c of codes as c[..., 0::2] & 15 | c[..., 1::2] << 4"
)


@dataclass(frozen=True)
class View:
    """The elements of an array under another type, shape or strides, from the same address."""

    seen: Layout
    allocated: Layout | None = None  # for an `out`, the dense array to make if none is passed

    def of(self, array: Layout) -> Layout:
        return Layout.of(self.seen.element, self.seen.shape, self.seen.strides, array.place, array.writable)


@dataclass(frozen=True)
class Binding:
    values: dict[str, int]  # of the sizes and integer scalars
    layouts: dict[str, Layout]  # of the tensors that the caller passed
    libraries: dict[str, Library]
    missing: dict[str, tuple[int, ...]]  # the shape of each `out` that the caller left to us
    views: Mapping[str, View]


def signature_text(interface: Interface) -> str:
    return f"{interface.name}({', '.join(map(declaration, interface.parameters))})"


def integer_names(interface: Interface) -> list[str]:
    """The sizes, and the scalars that can stand in a formula."""
    scalars = (p for p in interface.parameters if p.shape is None)
    return [*interface.sizes, *(p.name for p in scalars if not (p.type.is_float or p.type.is_complex))]


def declaration(parameter: Parameter) -> str:
    mode = "" if parameter.mode == "in" else f"{parameter.mode} "
    shape = "" if parameter.shape is None else f"[{', '.join(map(str, parameter.declared_shape))}]"
    layout = f" as {parameter.encoding.layout}" if parameter.encoding and parameter.encoding.layout else ""
    return f"{mode}{parameter.name}: {parameter.declared_type}{shape}{layout}"


def name_arguments(interface: Interface, positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each argument the name of its parameter or size, and keeps the order of the call."""
    inputs = [parameter.name for parameter in interface.parameters if parameter.mode != "out"]
    if len(positional) > len(inputs):
        raise LaunchError(
            f"{signature_text(interface)} takes {len(inputs)} positional arguments, not {len(positional)}; "
            "an `out` is passed by keyword"
        )
    named = dict(zip(inputs, positional))
    known = [parameter.name for parameter in interface.parameters] + list(interface.sizes)
    for name, value in keywords.items():
        if name not in known:
            raise LaunchError(f"{signature_text(interface)} has no parameter or size {name}{suggestion(name, known)}")
        if name in named:
            raise LaunchError(f"{name} is given twice, by position and by keyword")
        named[name] = value
    if absent := [name for name in inputs if name not in named]:
        raise LaunchError(f"{signature_text(interface)} is missing {', '.join(absent)}")
    return named


def bind(interface: Interface, arguments: Mapping[str, Any], views: Mapping[str, View] | None = None) -> Binding:
    """The kernel takes the tensors that `views` name as those say, whatever their own types and shapes are."""
    views = views or {}
    values = {name: _size(name, arguments[name]) for name in interface.sizes if name in arguments}
    layouts, libraries = {}, {}
    for parameter in interface.parameters:
        name, value = parameter.name, arguments.get(parameter.name)
        if parameter.shape is None:
            if (integer := _scalar(parameter, value)) is not None:
                values[name] = integer
        elif value is not None or parameter.mode != "out":
            libraries[name], given_as = describe(name, value, parameter.declared_type is Element.F4E2M1FN)
            layouts[name] = _decoded(parameter, views[name].of(given_as) if name in views else given_as)
            _check_tensor(parameter, layouts[name], given_as)
    given = {name: view.seen for name, view in views.items()} | layouts
    shapes = settle_shapes(interface, values, {name: layout.shape for name, layout in given.items()})
    return Binding(values, layouts, libraries, {name: shapes[name] for name in shapes if name not in layouts}, views)


def settle_shapes(
    interface: Interface, values: dict[str, int], given: Mapping[str, Sequence[int]]
) -> dict[str, tuple[int, ...]]:
    """The shape of every tensor's array, after all checks. Adds the sizes that the `given` shapes bind to `values`."""
    origins = dict.fromkeys(values, "as given")
    given = {p.name: p.declared_lengths(given[p.name]) for p in interface.parameters if p.name in given}
    for name, size, axis in lone_sizes(interface):
        if name in given and size not in values:
            values[size], origins[size] = given[name][axis], f"from axis {axis} of {name}"
    for each in solvable_sizes(interface, values, given):
        if (value := each.solution(given[each.tensor.name], values)) is not None:
            values[each.size], origins[each.size] = value, f"from axis {each.axis} of {each.tensor.name}"
    if unbound := [size for size in interface.sizes if size not in values]:
        raise LaunchError(
            f"no tensor passed to {signature_text(interface)} settles {', '.join(unbound)}: "
            f"pass {', '.join(f'{size}=' for size in unbound)}"
        )

    def explain(formula: Index) -> str:
        parts = [f"{name} = {values[name]} ({origins[name]})" for name in sorted(formula.symbols)]
        return f", with {', '.join(parts)}" if parts else ""

    tensors = [(p, p.declared_shape) for p in interface.parameters if p.shape is not None]
    shapes = {p.name: tuple(int(length.evaluate(values)) for length in formulas) for p, formulas in tensors}
    for parameter, formulas in tensors:
        for axis, (actual, wanted) in enumerate(zip(given.get(parameter.name, ()), shapes[parameter.name])):
            if actual != wanted:
                packing = f"; {_PACKING}" if parameter.is_packed else ""
                raise LaunchError(
                    f"{parameter.name} has shape {tuple(given[parameter.name])}, but `{declaration(parameter)}` "
                    f"needs {wanted} on axis {axis}{explain(formulas[axis])}{packing}"
                )
    for requirement in interface.requirements:
        if not requirement.condition.evaluate(values):
            raise LaunchError(f"{requirement.span}: {requirement.message}{explain(requirement.condition)}")
    for parameter, formulas in tensors:
        for axis, length in enumerate(shapes[parameter.name]):
            if not 0 <= length <= _LARGEST_SIZE:
                raise LaunchError(
                    f"axis {axis} of `{declaration(parameter)}` would have length {length}{explain(formulas[axis])}"
                )
    for check in interface.bounds:
        check_bounds(check, values)
    return {p.name: tuple(int(length.evaluate(values)) for length in p.shape or ()) for p, _ in tensors}


def lone_sizes(interface: Interface) -> list[tuple[str, str, int]]:
    """The tensor, size and axis wherever a size stands alone in a shape, those of inputs first."""
    sizes = set(interface.sizes)
    return [
        (parameter.name, str(length), axis)
        for parameter in sorted(interface.parameters, key=lambda parameter: parameter.mode == "out")
        for axis, length in enumerate(parameter.declared_shape)
        if length.atom in sizes
    ]


@dataclass(frozen=True)
class SolvableSize:
    """The length of `axis` is `factor * size + rest`, where neither holds `size`."""

    size: str
    tensor: Parameter
    axis: int
    factor: Index
    rest: Index

    def solution(self, shape: Sequence[int], values: Mapping[str, int]) -> int | None:
        """`None` if every size would do, or if it rests on one of which that is so."""
        others = self.factor.symbols | self.rest.symbols
        if not others <= values.keys() or not (factor := self.factor.evaluate(values)):
            return None
        size, remainder = divmod(shape[self.axis] - self.rest.evaluate(values), factor)
        if remainder or size < 0:
            known = "".join(f", with {name} = {values[name]}" for name in sorted(others))
            raise LaunchError(
                f"{self.tensor.name} has shape {tuple(shape)}, but no {self.size} gives axis {self.axis} of "
                f"`{declaration(self.tensor)}` that length{known}"
            )
        return int(size)


def solvable_sizes(interface: Interface, known: Collection[str], tensors: Collection[str]) -> list[SolvableSize]:
    """The sizes that follow from the `known` names and an axis such as `G + 1`, each after those that it needs."""
    unknown, found = set(interface.sizes).difference(known), []
    axes = [(p, axis) for p in interface.parameters if p.name in tensors for axis in enumerate(p.declared_shape)]
    for _ in range(len(unknown)):
        for tensor, (axis, length) in axes:
            if len(sizes := length.symbols & unknown) == 1:
                (size,) = sizes
                if (factor := length.coefficient(size)) is not None:
                    found.append(SolvableSize(size, tensor, axis, factor, length - factor * symbol(size)))
                    unknown.remove(size)
    return found


def _size(name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value <= _LARGEST_SIZE:
        raise LaunchError(f"the size {name} must be an integer from 0 to 2^63 - 1, not {_shown(value)}")
    return int(value)


def _scalar(parameter: Parameter, value: Any) -> int | None:
    """Checks a scalar argument, and gives its value if the parameter is an integer."""
    element = parameter.type
    number = value.item() if isinstance(value, np.generic) else value
    if element.is_float or element.is_complex:
        if not isinstance(number, numbers.Complex if element.is_complex else numbers.Real):
            raise LaunchError(f"`{declaration(parameter)}` takes a {element.kind} number, not {_shown(value)}")
        if isinstance(number, int) and abs(number) > sys.float_info.max:
            raise LaunchError(f"`{declaration(parameter)}` is given an integer too large for any float")
        return None
    low = -(1 << element.bits - 1) if element.is_signed else 0
    high = low + (1 << element.bits) - 1 if element.is_integer else 1
    if not isinstance(number, int) or not low <= number <= high:
        raise LaunchError(f"`{declaration(parameter)}` takes an integer from {low} to {high}, not {_shown(value)}")
    return int(number) - (number >> 63 > 0) * (1 << 64)  # in a formula, a u64 is the i64 with its bits


def _shown(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return f"one of {value.bit_length()} bits"
    return repr(value) if isinstance(value, numbers.Number | str | None) else f"a {type(value).__name__}"


def _decoded(parameter: Parameter, layout: Layout) -> Layout:
    """Checks what packing or a `layout` needs of an array. Gives the bytes of a packed one, and any other as it is."""
    name, count = parameter.name, parameter.dense_axes
    if not count or len(layout.shape) != len(parameter.declared_shape):
        return replace(layout, element=parameter.type) if parameter.is_packed else layout  # its rank is refused
    declared = declaration(parameter)
    if parameter.is_packed and not layout.element.is_integer:
        raise LaunchError(f"{name} holds {layout.element}, but `{declared}` needs integers; {_PACKING}")
    if not layout.ends_dense(count):
        axes = f"{count} axes" if count > 1 else "axis"
        raise LaunchError(
            f"{name} has shape {layout.shape} and strides {layout.strides}, but `{declared}` needs its last {axes} "
            "dense: pass a contiguous copy"
        )
    return layout.as_bytes() if parameter.is_packed else layout


def _check_tensor(parameter: Parameter, layout: Layout, given_as: Layout) -> None:
    """`layout` is what the kernel sees, and `given_as` what the caller knows."""
    name, declared = parameter.name, declaration(parameter)
    if layout.element is not parameter.type:
        raise LaunchError(f"{name} holds {layout.element}, but `{declared}` needs {parameter.type}")
    rank = len(parameter.shape or ())
    if len(layout.shape) != rank:
        raise LaunchError(
            f"{name} has shape {layout.shape}, of rank {len(layout.shape)}, but `{declared}` needs {rank}"
        )
    if parameter.mode == "in":
        return
    if not layout.writable:
        raise LaunchError(f"{name} is read-only, but `{declared}` is written")
    if may_overlap_itself(Footprint.of(layout, 0)):
        raise LaunchError(
            f"{name} is written, but its elements overlap each other: "
            f"shape {given_as.shape}, strides {given_as.strides}"
        )
