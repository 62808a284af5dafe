"""A call's arguments: those on the command line, and drawn ones for the rest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.cli.effort import affordable
from tilekernel.cli.kernel_traits import Traits
from tilekernel.cli.npy_files import read_tensor
from tilekernel.cli.options import given_integers
from tilekernel.core.elements import Element
from tilekernel.core.errors import Error
from tilekernel.core.nibbles import pack_nibbles
from tilekernel.core.records import Interface, Parameter
from tilekernel.integers import choose_integers


@dataclass(frozen=True)
class Inputs:
    arguments: dict[str, Any]  # an array or a number for every parameter; an `out` that is not given holds zeros
    sizes: dict[str, int]

    def __str__(self) -> str:
        numbers = {name: value for name, value in self.arguments.items() if not isinstance(value, np.ndarray)}
        return " ".join(f"{name}={value}" for name, value in {**self.sizes, **numbers}.items())


def make_inputs(
    interface: Interface,
    values: Sequence[tuple[str, str]],
    traits: Traits,
    seed: int = 0,
    preferred: Mapping[str, int] | None = None,
) -> Inputs:
    """Sizes that nothing settles are small, or else as near the `preferred` ones as the kernel allows."""
    texts = dict(values)
    tensors = (parameter for parameter in interface.parameters if parameter.shape is not None)
    arrays = {p.name: read_tensor(p, texts[p.name]) for p in tensors if p.name in texts}
    given = given_integers(interface, values)
    known = {name: array.shape for name, array in arrays.items()}
    integers, shapes = choose_integers(interface, given, known, preferred)
    axes = (length for p in interface.parameters if p.name in arrays for length in p.shape or ())
    settled = set(given).union(*(length.symbols for length in axes))
    free = [size for size in interface.sizes if size not in settled]
    if not preferred and (smaller := affordable(interface, traits.work, integers, free)) != integers:
        integers, shapes = choose_integers(interface, given, known, smaller)
    rng = np.random.default_rng(seed)
    arguments: dict[str, Any] = {}
    for parameter in interface.parameters:
        name = parameter.name
        if name in arrays or name in integers:
            arguments[name] = arrays[name] if name in arrays else integers[name]
        elif parameter.shape is None:
            arguments[name] = _number(parameter, texts.get(name, "0.5"))
        elif parameter.type.nbytes(math.prod(shapes[name])) >= 1 << 60:
            raise Error(f"{name} would have shape {shapes[name]}, which no memory holds")
        elif parameter.mode == "out":
            arguments[name] = np.zeros(shapes[name], parameter.type.dtype)
        elif parameter.is_packed:
            lengths, element = parameter.declared_lengths(shapes[name]), parameter.declared_type
            arguments[name] = pack_nibbles(_draw_data(rng, element, lengths, whole=traits.sums))
        elif parameter.type.is_integer and name in traits.indexes.keys() | traits.steers:
            arguments[name] = _draw_positions(rng, parameter, shapes, traits)
        else:
            arguments[name] = _draw_data(rng, parameter.type, shapes[name], whole=traits.sums)
    return Inputs(arguments, {size: integers[size] for size in interface.sizes})


def _number(parameter: Parameter, text: str) -> complex:
    try:
        number = complex(text) if parameter.type.is_complex else float(text)
        # An integer keeps all its digits, so that it is rounded only once.
        return int(text) if text.lstrip("+-").isdecimal() and 2**53 < abs(number) < math.inf else number
    except ValueError:
        raise Error(f"{parameter.name} must be a number, such as 0.5, not {text!r}") from None


def _draw_positions(
    rng: np.random.Generator, parameter: Parameter, shapes: Mapping[str, tuple[int, ...]], traits: Traits
) -> NDArray[Any]:
    shape, name = shapes[parameter.name], parameter.name
    indexed = [
        shapes[tensor][axis] for tensor, axis in traits.indexes.get(name, ()) if axis < len(shapes.get(tensor, ()))
    ]
    lengths = indexed or [length for other in shapes.values() for length in other]
    limit, count = max(*lengths, 1), math.prod(shape)
    if name in traits.scatters:
        positions = rng.choice(max(limit, count), count, replace=False)
    else:
        positions = rng.integers(0, min(limit, np.iinfo(parameter.type.dtype).max + 1), count)
    if name in traits.steers:
        positions.sort()
    return positions.reshape(shape).astype(parameter.type.dtype)


def _draw_data(rng: np.random.Generator, element: Element, shape: tuple[int, ...], whole: bool) -> NDArray[Any]:
    """`whole` asks for small whole numbers, whose sums are exact in any order."""
    if element.is_complex:
        real, imaginary = (_draw_data(rng, Element.F32, shape, whole) for _ in range(2))
        return np.asarray(real + 1j * imaginary, element.dtype)
    if element is Element.F8E8M0FNU:
        return np.exp2(rng.integers(-1, 2, shape)).astype(element.dtype)
    if element.is_float and not whole:
        return rng.standard_normal(shape, np.float64 if element is Element.F64 else np.float32).astype(element.dtype)
    top = 1 if element is Element.BOOL else 3 if whole else 127
    bottom = -top if element.is_signed or element.is_float else 0
    return rng.integers(bottom, top + 1, shape, np.int8).astype(element.dtype)
