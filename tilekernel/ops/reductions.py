"""Plans the operations that reduce some axes of one array: its sums and extremes, its softmax, and its norms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilekernel.core.elements import Element
from tilekernel.core.errors import LaunchError
from tilekernel.ops.arguments import axis_number, is_only_stored, promoted, result_layout, result_type
from tilekernel.ops.axes import MOST_AXES, Axis, Tensor, is_small, labelled_axes, merged, named, shared_rank, simplified
from tilekernel.ops.equations import Shape
from tilekernel.ops.moves import copy, permute
from tilekernel.ops.operation import Operation, Procedure
from tilekernel.ops.patterns import singles
from tilekernel.ops.steps import Step, Where
from tilekernel.runtime.arrays.library import Layout

_SHARED_RANKS = 1, 3  # the least and most axes that a small call keeps, and that it reduces
POSITIONS = ("argmax", "argmin")


def reduced_axes(name: str, axis: Any, rank: int) -> list[int]:
    """In ascending order. As in NumPy and PyTorch, an array of rank 0 takes the axis 0 or -1."""
    if axis is None:
        return list(range(rank))
    if isinstance(axis, tuple | list) and name in POSITIONS:
        raise LaunchError(f"{name} takes one axis or None, not {axis!r}")
    axes = [axis_number(each, rank or 1) for each in (axis if isinstance(axis, tuple | list) else [axis])]
    if len(set(axes)) < len(axes):
        raise LaunchError(f"axis must name each axis at most once, not {axis!r}")
    return sorted(axes) if rank else []


def reduced_shape(name: str, shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    if name != "sum" and any(shape[axis] == 0 for axis in axes):
        raise LaunchError(f"{name} has no value over an empty axis, and x has shape {tuple(shape)}")
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape) if keepdims or axis not in axes)


def reduced_type(name: str, element: Element) -> Element:
    """As in NumPy. fp8 has too little range for a sum."""
    if name == "sum":
        integer = Element.U64 if element.kind == "unsigned" else Element.I64
        floating = Element.F32 if is_only_stored(element) else element
        return floating if element.is_float or element.is_complex else integer
    if element.is_complex:
        raise LaunchError(f"x holds {element}, but {name} needs numbers that have an order")
    return Element.I64 if name in POSITIONS else element


def normalised_type(name: str, element: Element, dtype: Any, out: Layout | None) -> Element:
    result = result_type(dtype, out, Element.F32 if is_only_stored(element) else element)
    if not result.is_float:
        raise LaunchError(f"{name} gives a real floating type, not {result}; convert x, or pass such a dtype")
    return result


def given_factors(weight: Any, bias: Any) -> dict[str, Any]:
    return {name: array for name, array in (("weight", weight), ("bias", bias)) if array is not None}


def default_norm_axes(name: str, rank: int, factor_ranks: Sequence[int], axis: Any) -> list[int]:
    """With no `axis`, the last one, or as many of the last as the weight or the bias has."""
    count = factor_ranks[0] if factor_ranks else 1
    return list(range(max(rank - count, 0), rank)) if axis is None else reduced_axes(name, axis, rank)


def norm_axes(name: str, x: Layout, factors: Sequence[Layout], axis: Any) -> list[int]:
    """It checks the weight and the bias against them."""
    axes = default_norm_axes(name, len(x.shape), [len(factor.shape) for factor in factors], axis)
    for factor in factors:
        if tuple(factor.shape) != (shape := tuple(x.shape[axis] for axis in axes)):
            raise LaunchError(f"a weight or bias has shape {factor.shape}, but {name} runs over {shape} of {x.shape}")
        if factor.element.is_complex:
            raise LaunchError(f"a weight or bias holds {factor.element}, but {name} needs real numbers")
    return axes


@dataclass(frozen=True)
class _Views:
    """A kernel's axes: those that it keeps, and those that it reduces."""

    kept: list[Axis]
    reduced: list[Axis]

    @staticmethod
    def of(
        x: Layout, axes: Sequence[int], others: dict[str, tuple[Layout, Sequence[int]]], ordered: bool = False
    ) -> "_Views":
        """`others` are the further arrays, each with the axes of `x` that its own follow."""
        arrays = {"x": (x, range(len(x.shape))), **others}
        groups = {name: (layout, singles(labels)) for name, (layout, labels) in arrays.items()}
        found = labelled_axes(groups, dict(enumerate(x.shape)))
        kept, reduced = ([found[n] for n in found if (n in axes) == wanted] for wanted in (False, True))
        small = is_small(*(layout for layout, _ in arrays.values()))
        least = [shared_rank(len(each), *_SHARED_RANKS) if small else 1 for each in (kept, reduced)]
        terms = named("r", merged(reduced), 1) if ordered else simplified("r", reduced, "x", least[1])
        return _Views(simplified("d", kept, "x", least[0]), terms)

    @property
    def fit(self) -> bool:
        return len(self.kept + self.reduced) <= MOST_AXES

    def whole(self, name: str, element: Element) -> Tensor:
        return Tensor.along(name, element, self.kept + self.reduced)

    def in_row(self, name: str) -> str:
        """An element of the row that a point lies in, with variables of its own for a reduction to run over."""
        return f"{name}[{', '.join([a.name for a in self.kept] + [f'{a.name}_' for a in self.reduced])}]"


def _as(value: object, own: Element, element: Element) -> str:
    return str(value) if own is element else f"{element}({value})"


def _plan_reduce(
    arrays: Sequence[Layout], out: Layout | None, name: str, axis: Any, keepdims: bool, dtype: Any
) -> Step | Procedure:
    (x,) = arrays
    axes, usual = reduced_axes(name, axis, len(x.shape)), reduced_type(name, x.element)
    element = result_type(dtype, out, usual) if name == "sum" else usual
    result = result_layout(element, reduced_shape(name, x.shape, axes, keepdims), out)
    labels = [number for number in range(len(x.shape)) if keepdims or number not in axes]
    views = _Views.of(x, axes, {"out": (result, labels)}, ordered=name in POSITIONS)
    if not views.fit or (name in POSITIONS and len(views.reduced) > 1):
        last = None if axis is None else -1 if name in POSITIONS else _last(axes)
        return _on_rows(reduce, arrays, axes, keepdims, name, last, keepdims, str(element))
    source, target = views.whole("x", x.element), Tensor.along("out", element, views.kept)
    term = _term_of_sum(source, element) if name == "sum" else str(source)
    return Step(f"{name}_of", f"compute {target} = {name}({term})", [source], target, result)


def _term_of_sum(source: Tensor, element: Element) -> str:
    """As in NumPy, a term takes an integer result's type first. A floating sum is rounded only at its end."""
    own = source.view.element
    if element is Element.BOOL:
        return f"i64({_as(source, own, element)})"
    return _as(source, own, element if element.is_integer else promoted([own, element, Element.F32]))


def _plan_softmax(arrays: Sequence[Layout], out: Layout | None, axis: Any, dtype: Any) -> Step | Procedure:
    (x,) = arrays
    axes, element = reduced_axes("softmax", axis, len(x.shape)), normalised_type("softmax", x.element, dtype, out)
    result = result_layout(element, x.shape, out)
    views = _Views.of(x, axes, {"out": (result, range(len(x.shape)))})
    if not views.fit:
        return _on_rows(softmax, arrays, axes, True, _last(axes), str(element))
    source, target, e = views.whole("x", x.element), views.whole("out", element), views.whole("e", element)
    own, other = (_as(each, x.element, _arithmetic(x.element, element)) for each in (source, views.in_row("x")))
    statements = f"let {e} = exp({own} - max({other}))\n  compute {target} = {e} / sum({views.in_row('e')})"
    return Step("softmax", statements, [source], target, result)


def _arithmetic(own: Element, result: Element) -> Element:
    """The language widens a narrow floating type by itself."""
    return Element.F64 if result is Element.F64 else own if own.is_float else Element.F32


def _plan_norm(
    arrays: Sequence[Layout], out: Layout | None, name: str, axis: Any, given: tuple[str, ...], dtype: Any
) -> Step | Procedure:
    """`given` names the arrays after `x`: a weight, a bias, or both."""
    x, *factors = arrays
    axes, element = norm_axes(name, x, factors, axis), normalised_type(name, x.element, dtype, out)
    result, others = result_layout(element, x.shape, out), dict(zip(given, factors))
    views = _Views.of(x, axes, {"out": (result, range(len(x.shape))), **{n: (f, axes) for n, f in others.items()}})
    if not views.fit:
        return _on_rows(norm, arrays, axes, True, name, _last(axes), given, str(element))
    source, target, centred = (views.whole(*each) for each in (("x", x.element), ("out", element), ("c", element)))
    affine = [Tensor.along(each, factor.element, views.reduced) for each, factor in others.items()]
    arithmetic, count = _arithmetic(x.element, element), " * ".join(each.name.upper() for each in views.reduced)
    own, other = (_as(each, x.element, arithmetic) for each in (source, views.in_row("x")))
    lines = []
    if name == "layer_norm":
        lines.append(f"let {centred} = {own} - sum({other}) / ({count})")
        own, other = str(centred), views.in_row("c")
    scaled = "".join(f" {'*' if each.name == 'weight' else '+'} {each}" for each in affine)
    lines.append(f"compute {target} = {own} * rsqrt(sum({other} * {other}) / ({count}) + eps){scaled}")
    eps = Element.F64 if arithmetic is Element.F64 else Element.F32
    return Step(name, "\n  ".join(lines), [source, *affine], target, result, {"eps": eps})


def _last(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(range(-len(axes), 0))


def _on_rows(
    operation: Operation, arrays: Sequence[Layout], axes: Sequence[int], keeps_rank: bool, *options: Any
) -> Procedure:
    """For axes that do not merge enough. They do in a dense copy that has the reduced ones last."""
    rank, count = len(arrays[0].shape), len(arrays)
    order = [axis for axis in range(rank) if axis not in axes] + list(axes)

    def run(arguments: Sequence[Any], out: Any, device: Where) -> Any:
        rows = permute(arguments[:1], None, device, tuple(order), None)
        factors = [copy([each], None, device, None) for each in arguments[1:count]]
        result = operation([rows, *factors, *arguments[count:]], None, device, *options)
        back = sorted(range(rank), key=order.__getitem__) if keeps_rank else range(rank - len(axes))
        return permute([result], out, device, tuple(back), None)

    return run


reduce = Operation(_plan_reduce, "x", "out")
softmax = Operation(_plan_softmax, "x", "out")
norm = Operation(_plan_norm, "x", "weight or bias", "out", scalars=1)
