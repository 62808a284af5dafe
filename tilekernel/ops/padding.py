"""Plans `pad`."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilekernel.ops.arguments import padded_shape, result_layout, width_pairs
from tilekernel.ops.axes import MOST_AXES, Axis, Tensor, is_small, merged, named, shared_rank
from tilekernel.ops.moves import SHARED_RANKS, through_dense_copies
from tilekernel.ops.operation import Operation, Procedure
from tilekernel.ops.steps import Step
from tilekernel.runtime.arrays.library import Layout


def _plan_pad(arrays: Sequence[Layout], out: Layout | None, widths: Any) -> Step | Procedure:
    (src,) = arrays
    pairs = width_pairs(widths, len(src.shape))
    result = result_layout(src.element, padded_shape(src.shape, pairs), out)
    axes, grown = _padded_axes(src, result, pairs)
    if len(axes) > MOST_AXES:
        return _pad_in_turns(src, result, pairs)
    source, target = Tensor.along("src", src.element, axes), Tensor.along("out", src.element, axes)
    at, sizes, shape = list(source.at), list(target.sizes), list(target.view.shape)
    for number, (before, after) in grown.items():
        at[number] += f" - before{number}"
        sizes[number] = f"P{number}"  # written as sums, these would multiply out to exponentially many terms
        shape[number] += before + after
    target = replace(target, view=replace(target.view, shape=tuple(shape)), sizes=tuple(sizes))
    statement = f"reorder {target} = pad({replace(source, at=tuple(at))}, value)"
    shifts = {f"before{number}": before for number, (before, _) in grown.items()}
    return Step("pad", statement, [source], target, result, {"value": src.element}, shifts)


def _padded_axes(
    src: Layout, result: Layout, pairs: Sequence[tuple[int, int]]
) -> tuple[list[Axis], dict[int, tuple[int, int]]]:
    """The axes with the source's lengths, and the widths of those that grow. In a small call all count as growing."""
    given = [Axis(length, {"src": a, "out": b}) for length, a, b in zip(src.shape, src.strides, result.strides)]
    kept: list[tuple[Axis, tuple[int, int]]] = []
    for grows, run in itertools.groupby(zip(given, pairs), lambda each: any(each[1])):
        kept += run if grows else [(axis, (0, 0)) for axis in merged(axis for axis, _ in run)]
    small = is_small(src, result)
    axes = named("d", [axis for axis, _ in kept], shared_rank(len(given), *SHARED_RANKS) if small else 1)
    widths = [(0, 0)] * (len(axes) - len(kept)) + [pair for _, pair in kept]
    return axes, {number: pair for number, pair in enumerate(widths) if small or any(pair)}


def _pad_in_turns(src: Layout, result: Layout, pairs: Sequence[tuple[int, int]]) -> Procedure:
    """An axis that grows merges with none, so where too many do, half of them grow first."""
    if not (_is_dense(src) and _is_dense(result)):
        return through_dense_copies(pad, 1, tuple(pairs))
    growing = [number for number, pair in enumerate(pairs) if any(pair)]
    middle = growing[len(growing) // 2]
    first, second = (
        tuple(pair if (number < middle) == early else (0, 0) for number, pair in enumerate(pairs))
        for early in (True, False)
    )
    return lambda arguments, out, device: pad([pad(arguments, None, device, first), arguments[1]], out, device, second)


def _is_dense(layout: Layout) -> bool:
    return layout.strides == Layout.of(layout.element, layout.shape).strides


pad = Operation(_plan_pad, "src", "out", scalars=1)
