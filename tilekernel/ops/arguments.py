"""Checks the arguments of the operations, and works out the types and shapes of their results.

`torch.compile` runs these functions too, on lengths that are symbols, so they never hash one or hand it to NumPy.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.core.errors import LaunchError
from tilekernel.ops.equations import Equation, Shape
from tilekernel.runtime.arrays.library import Layout, element_named, element_spelled

_SCATTER_TYPES = "i32 u32 i64 u64 f16 bf16 f32 f64 c64 c128"


def named_type(dtype: Any) -> Element:
    element = element_spelled(dtype)
    if element is None:
        raise LaunchError(f"dtype {dtype!r} is no type of the language")
    if element.is_packed:
        raise LaunchError(f"{element} is packed two to a byte, and of the operations only copy gives such a result")
    return element


def result_type(dtype: Any, out: Layout | None, usual: Element) -> Element:
    """The type that the caller names, else that of `out`, else the usual one."""
    element = (out.element if out else usual) if dtype is None else named_type(dtype)
    if usual.is_complex and not element.is_complex:
        raise LaunchError(f"the result is {usual}, and {element} cannot hold its imaginary part")
    return element


def result_layout(element: Element, shape: Shape, out: Layout | None) -> Layout:
    """That of `out`, which it checks, or else a dense one."""
    if out is None:
        return Layout.of(element, shape)
    if out.element is not element:
        raise LaunchError(f"out holds {out.element}, but the result is {element}")
    if out.shape != shape:
        raise LaunchError(f"out has shape {out.shape}, but the result has {shape}")
    return out


def is_only_stored(element: Element) -> bool:
    """Whether it is a float too narrow to hold the results of arithmetic."""
    return element.is_float and element.bits <= 8


def promoted(elements: Iterable[Element]) -> Element:
    """As `numpy.result_type`. Beside a floating type that cannot hold it, bf16 or an 8-bit float counts as f32."""
    kinds = set(elements)
    if len(kinds) == 1:
        return kinds.pop()
    if not kinds.isdisjoint({Element.F16, Element.BF16}):
        kinds = {kind for kind in kinds if not kind.is_fp8}
    if Element.BF16 in kinds and all(kind is Element.BF16 or kind.bits == 8 for kind in kinds):
        return Element.BF16
    dtypes = (np.float32 if is_only_stored(kind) or kind is Element.BF16 else kind.dtype for kind in kinds)
    return element_named(np.result_type(*dtypes).name)


def einsum_type(equation: Equation, operands: Sequence[Layout]) -> Element:
    element = promoted(operand.element for operand in operands)
    return Element.F32 if is_only_stored(element) and not equation.only_moves else element


def matmul_type(a: Element, b: Element) -> Element:
    if a is not b and not (a.is_fp8 and b.is_fp8):
        raise LaunchError(f"a holds {a} and b holds {b}, but matmul needs one type; einsum takes any")
    if not (a.is_float or a.is_complex or a is Element.I8):
        raise LaunchError(f"a and b hold {a}, but matmul needs a floating or complex type, or i8; einsum takes any")
    return Element.I32 if a.is_integer else Element.F32 if is_only_stored(a) else a


def axis_number(axis: int, rank: int) -> int:
    """The axis, counted from the first."""
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise LaunchError(f"there is no axis {axis!r} in an array of rank {rank}")
    return operator.index(axis) % rank


def permutation(axes: Any, rank: int) -> list[int]:
    if not isinstance(axes, Iterable) or not all(isinstance(axis, int) for axis in axes):
        raise LaunchError(f"axes must be a sequence of integers, not {axes!r}")
    order = [axis_number(axis, rank) for axis in axes]
    if sorted(order) != list(range(rank)):
        raise LaunchError(f"axes must name each of the {rank} axes once, not {tuple(axes)}")
    return order


def replaced(shape: Shape, axis: int, *instead: int) -> Shape:
    return (*shape[:axis], *instead, *shape[axis + 1 :])


def joined_shape(pieces: Sequence[Layout], axis: int) -> Shape:
    first = _first_of_one_type(pieces)
    axis = axis_number(axis, len(first.shape))
    for number, piece in enumerate(pieces):
        if len(piece.shape) != len(first.shape) or replaced(piece.shape, axis) != replaced(first.shape, axis):
            raise LaunchError(
                f"src{number} has shape {piece.shape} and src0 has {first.shape}, but only axis {axis} may differ"
            )
    return replaced(first.shape, axis, sum(piece.shape[axis] for piece in pieces))


def stacked_shape(pieces: Sequence[Layout]) -> Shape:
    first = _first_of_one_type(pieces)
    for number, piece in enumerate(pieces):
        if piece.shape != first.shape:
            raise LaunchError(f"src{number} has shape {piece.shape} and src0 has {first.shape}, but they must be equal")
    return (len(pieces), *first.shape)


def _first_of_one_type(pieces: Sequence[Layout]) -> Layout:
    if not pieces:
        raise LaunchError("there must be at least one array")
    for number, piece in enumerate(pieces):
        if piece.element is not pieces[0].element:
            raise LaunchError(f"src{number} holds {piece.element} and src0 holds {pieces[0].element}, not one type")
    return pieces[0]


def width_pairs(widths: Any, rank: int, integers: Any = int) -> list[tuple[int, int]]:
    """Broadcasts `widths` to a pair for each axis. A width must be one of the types in `integers`."""

    def items(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) else [value]

    is_one_row = any(not isinstance(row, list | tuple) for row in items(widths))
    rows = [widths] if is_one_row else items(widths)
    pairs = [items(row) for row in rows]
    counts = all(isinstance(width, integers) and width >= 0 for pair in pairs for width in pair)
    if not counts or len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise LaunchError(f"widths must be a count, a pair of counts or {rank} pairs, not {widths!r}")
    return [(pair[0], pair[-1]) for pair in (pairs if len(pairs) == rank else pairs * rank)]


def padded_shape(shape: Shape, pairs: Sequence[tuple[int, int]]) -> Shape:
    return tuple(before + length + after for length, (before, after) in zip(shape, pairs))


def picked_shape(table: Layout, indices: Layout, axis: int) -> Shape:
    """The shape of `numpy.take`, for which a table of rank 0 is a vector of one element."""
    if not indices.element.is_integer:
        raise LaunchError(f"indices must hold integers, not {indices.element}")
    return replaced(table.shape, axis_number(axis, len(table.shape) or 1), *indices.shape)


def check_scatter(target: Layout, indices: Layout, src: Layout, axis: int) -> None:
    if src.shape != (shape := picked_shape(target, indices, axis)):
        raise LaunchError(f"src has shape {src.shape}, but these indices pick {shape} from the target's {target.shape}")
    if str(target.element) not in _SCATTER_TYPES.split():
        raise LaunchError(f"target holds {target.element}, but atomics can add only to {_SCATTER_TYPES}")
    if src.element.is_complex != target.element.is_complex:
        raise LaunchError(f"src holds {src.element} and target holds {target.element}: both or neither must be complex")
