"""Plans `pad`: with a constant, or with the array's own elements."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.ops.arguments import padded_shape, result_layout, width_pairs
from tilekernel.ops.axes import MOST_AXES, Axis, Tensor, is_small, merged, named, shared_rank
from tilekernel.ops.equations import Shape
from tilekernel.ops.moves import SHARED_RANKS, through_dense_copies
from tilekernel.ops.operation import Operation, Procedure
from tilekernel.ops.steps import Step
from tilekernel.runtime.arrays.library import Layout

MODES = ("constant", "edge", "reflect", "wrap")

_Pairs = Sequence[tuple[int, int]]


def check_mode(mode: Any, shape: Shape, pairs: _Pairs) -> None:
    if mode not in MODES:
        raise LaunchError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    for axis, (length, (before, after)) in enumerate(zip(shape, pairs)):
        if mode != "constant" and length == 0 and before + after > 0:
            raise LaunchError(f"axis {axis} of src is empty, so mode {mode!r} has nothing to pad it with")


def _plan_pad(arrays: Sequence[Layout], out: Layout | None, widths: Any, mode: str = "constant") -> Step | Procedure:
    (src,) = arrays
    pairs = width_pairs(widths, len(src.shape))
    check_mode(mode, src.shape, pairs)
    result = result_layout(src.element, padded_shape(src.shape, pairs), out)
    axes, grown = _padded_axes(src, result, pairs)
    if len(axes) > MOST_AXES:
        return _pad_in_turns(src, result, pairs, mode)
    source, target = Tensor.along("src", src.element, axes), Tensor.along("out", src.element, axes)
    at, sizes, shape, shifts = list(source.at), list(target.sizes), list(target.view.shape), {}
    for number, (before, after) in grown.items():
        shift = f"before{number}"
        at[number], shifts[shift] = _position(mode, axes[number], shift, before)
        sizes[number] = f"P{number}"  # written as sums, these would multiply out to exponentially many terms
        shape[number] += before + after
    target = replace(target, view=replace(target.view, shape=tuple(shape)), sizes=tuple(sizes))
    read = replace(source, at=tuple(at))
    if mode == "constant":
        statement = f"reorder {target} = pad({read}, value)"
        return Step("pad", statement, [source], target, result, {"value": src.element}, shifts)
    return Step(f"pad_{mode}", f"reorder {target} = {read}", [source], target, result, {}, shifts)


def _position(mode: str, axis: Axis, shift: str, before: int) -> tuple[str, int]:
    """Where the source is read along an axis that grows, and the value of the argument `shift`."""
    variable, size = axis.name, axis.name.upper()
    if mode == "constant":
        return f"{variable} - {shift}", before
    if mode == "edge":
        return f"min(max({variable} - {shift}, 0), {size} - 1)", before
    period, length = (size, axis.length) if mode == "wrap" else (f"(2 * {size} - 2)", 2 * axis.length - 2)
    # A remainder is far cheaper where the compiler can see that its dividend is not negative.
    phase = f"({variable} + max({shift}, 0)) % {period}"
    return phase if mode == "wrap" else f"min({phase}, {period} - {phase})", -before % max(length, 1)


def _padded_axes(src: Layout, result: Layout, pairs: _Pairs) -> tuple[list[Axis], dict[int, tuple[int, int]]]:
    """The axes with the source's lengths, and the widths of those that grow. In a small call all count as growing."""
    given = [Axis(length, {"src": a, "out": b}) for length, a, b in zip(src.shape, src.strides, result.strides)]
    kept: list[tuple[Axis, tuple[int, int]]] = []
    for grows, run in itertools.groupby(zip(given, pairs), lambda each: any(each[1])):
        kept += run if grows else [(axis, (0, 0)) for axis in merged(axis for axis, _ in run)]
    small = is_small(src, result)
    axes = named("d", [axis for axis, _ in kept], shared_rank(len(given), *SHARED_RANKS) if small else 1)
    widths = [(0, 0)] * (len(axes) - len(kept)) + [pair for _, pair in kept]
    return axes, {number: pair for number, pair in enumerate(widths) if small or any(pair)}


def _pad_in_turns(src: Layout, result: Layout, pairs: _Pairs, mode: str) -> Procedure:
    """An axis that grows merges with none, so where too many do, half of them grow first."""
    operation = pad if mode == "constant" else extend
    if not (_is_dense(src) and _is_dense(result)):
        return through_dense_copies(operation, 1, tuple(pairs), mode)
    growing = [number for number, pair in enumerate(pairs) if any(pair)]
    middle = growing[len(growing) // 2]
    first, second = (
        tuple(pair if (number < middle) == early else (0, 0) for number, pair in enumerate(pairs))
        for early in (True, False)
    )

    def run(arguments: Sequence[Any], out: Any, device: Any) -> Any:
        halfway = operation(arguments, None, device, first, mode)
        return operation([halfway, *arguments[1:]], out, device, second, mode)

    return run


def _is_dense(layout: Layout) -> bool:
    return layout.strides == Layout.of(layout.element, layout.shape).strides


pad = Operation(_plan_pad, "src", "out", scalars=1)
extend = Operation(_plan_pad, "src", "out")  # in the modes that take no value
