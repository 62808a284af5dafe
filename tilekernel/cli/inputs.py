"""A call's arguments: those on the command line, and drawn ones for the rest."""

import bisect
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.cli.kernel_traits import Traits
from tilekernel.cli.npy_files import read_tensor
from tilekernel.cli.options import given_integers
from tilekernel.core.elements import Element
from tilekernel.core.errors import Error, LaunchError
from tilekernel.core.index import Index
from tilekernel.core.records import Interface, Parameter
from tilekernel.runtime.binding import integer_names, lone_sizes, settle_shapes

_SMALL_ELEMENTS = 20_000
_GUESSES = 3000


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
    integers, shapes = choose_integers(interface, given, {name: a.shape for name, a in arrays.items()}, preferred)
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


def choose_integers(
    interface: Interface,
    given: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    preferred: Mapping[str, int] | None,
) -> tuple[dict[str, int], dict[str, tuple[int, ...]]]:
    """Every size and integer scalar, and the shapes that follow."""
    settled = {size: shapes[name][axis] for name, size, axis in reversed(lone_sizes(interface)) if name in shapes}
    solved = _solve_computed_axes(interface, {**settled, **given}, shapes)
    free = [name for name in integer_names(interface) if name not in {**settled, **given, **solved}]
    first_error, with_empty_tensors = None, None
    for guess in _guesses(interface, free, preferred):
        integers = {**guess, **solved, **given}
        try:
            all_shapes = settle_shapes(interface, integers, shapes)
        except LaunchError as error:
            first_error = first_error or error
            continue
        if all(0 not in shape for shape in all_shapes.values()):
            return integers, all_shapes
        with_empty_tensors = with_empty_tensors or (integers, all_shapes)  # would match whatever the kernel did
    if with_empty_tensors:
        return with_empty_tensors
    hint = f"; no drawn values of {', '.join(free)} do better, so give them" if free else ""
    raise LaunchError(f"{first_error}{hint}")


def _solve_computed_axes(
    interface: Interface, known: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    """Where a file's axis, such as `G + 1`, grows with one unknown name."""
    solved: dict[str, int] = {}
    for parameter in interface.parameters:
        for formula, length in zip(parameter.shape or (), shapes.get(parameter.name, ())):
            rest = formula.substitute({**known, **solved})
            if len(rest.symbols) == 1:
                (name,) = rest.symbols
                solved[name] = _least_reaching(rest, name, length)
    return solved


def _least_reaching(formula: Index, name: str, goal: int) -> int:
    return bisect.bisect_left(range(1 << 40), goal, key=lambda value: formula.evaluate({name: value}))


def _guesses(
    interface: Interface, free: Sequence[str], preferred: Mapping[str, int] | None
) -> Iterator[dict[str, int]]:
    """Ragged and unequal sizes first, as they find most faults; then ones that a `require` is likelier to take."""
    if not free:
        yield {}
        return
    if preferred:
        sized = [name for name in free if name in interface.sizes]
        yield {name: preferred[name] for name in free}
        for factor in (3, 5, 7):  # which a power of two lacks; these stay aligned
            for changed in (*([name] for name in sized), sized):
                yield {
                    name: preferred[name] * factor // (factor + 1) if name in changed else preferred[name]
                    for name in free
                }
    scales = {}
    for name in (name for name in free if name in interface.sizes):
        shapes = [p.shape for p in interface.parameters if p.shape and any(name in axis.symbols for axis in p.shape)]
        rank = max((sum(axis.constant is None for axis in shape) for shape in shapes), default=0)
        scales[name] = min(max(round(_SMALL_ELEMENTS ** (1 / rank)), 3), 5000) if rank else 4
    scales = {name: (preferred or scales).get(name, 4) for name in free}
    rng = random.Random(0)
    for attempt in range(_GUESSES):
        guess = {name: rng.randint(scale // 2 + 1, max(scale, 1)) for name, scale in scales.items()}
        if attempt % 3 == 1:
            unit = rng.choice((2, 3, 4, 8, 12, 16, 32, 64, 128, 256))
            guess = {name: value + -value % unit if rng.random() < 0.6 else value for name, value in guess.items()}
        elif attempt % 3 == 2:
            shared = rng.choice([*guess.values(), 1, 2, 4, 8, 16, 32, 64])
            guess = {name: rng.choice((shared, shared, 2 * shared, value)) for name, value in guess.items()}
        yield guess


def _draw_positions(
    rng: np.random.Generator, parameter: Parameter, shapes: Mapping[str, tuple[int, ...]], traits: Traits
) -> NDArray[Any]:
    shape, name = shapes[parameter.name], parameter.name
    indexed = [shapes[tensor][axis] for tensor, axis in traits.indexes.get(name, ()) if tensor in shapes]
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
    if element.is_float and not whole:
        return rng.standard_normal(shape, np.float64 if element is Element.F64 else np.float32).astype(element.dtype)
    top = 1 if element is Element.BOOL else 3 if whole else 127
    bottom = -top if element.is_signed or element.is_float else 0
    return rng.integers(bottom, top + 1, shape, np.int8).astype(element.dtype)
