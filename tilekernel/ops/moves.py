"""Plans the operations that only move one array: `copy`, `permute` and `rearrange`.

All are one kernel, a `copy` between two views. The move planner works from their strides.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilekernel.ops.arguments import permutation, result_layout, result_type
from tilekernel.ops.axes import (
    MOST_AXES,
    Axis,
    Tensor,
    fit,
    is_small,
    labelled_axes,
    merged,
    named,
    shared_rank,
    simplified,
)
from tilekernel.ops.operation import Operation, Procedure
from tilekernel.ops.patterns import Groups, Rearrangement, singles
from tilekernel.ops.steps import Step, Where
from tilekernel.runtime.arrays.library import Layout

SHARED_RANKS = 4, MOST_AXES  # the least and most axes that a small move has


def plan_move(
    src: Layout, out: Layout | None, dtype: Any, groups: tuple[Groups, Groups], lengths: Mapping[int, int]
) -> Step | Procedure:
    """Copies each point of some labels from `src` to the result. `groups` says how the axes of each hold them."""
    shape = tuple(math.prod(lengths[label] for label in group) for group in groups[1])
    result = result_layout(result_type(dtype, out, src.element), shape, out)
    given = labelled_axes({"src": (src, groups[0]), "out": (result, groups[1])}, lengths).values()
    least = shared_rank(len(given), *SHARED_RANKS) if is_small(src, result) else 1
    axes = simplified("d", given, "out", least)
    source, target = Tensor.along("src", src.element, axes), Tensor.along("out", result.element, axes)
    if fit(source):
        return Step("copy", "copy out = src", [source], target, result)
    if step := _folded_move(src, result, axes):
        return step

    def by_slices(arrays: Sequence[Any], out: Any, device: Where) -> Any:
        dense = _move(arrays, None, device, result.element, groups, tuple(lengths.items()))
        for position in range(shape[0]):
            copy([dense[position]], out[position], device, None)
        return out

    return by_slices


def _folded_move(src: Layout, result: Layout, axes: Sequence[Axis]) -> Step | None:
    """For too many axes. The result's slowest become one, from whose position the source's offset is computed.

    The source has two axes for that offset, one forwards and one backwards. `None` if the result has gaps there.
    """
    slow, fast = axes[: 2 - MOST_AXES], axes[2 - MOST_AXES :]
    folded = merged(Axis(axis.length, {"out": axis.stride("out")}) for axis in slow)
    if len(folded) > 1:
        return None
    integers: dict[str, int] = {}
    reaches, offsets = {1: 1, -1: 1}, {1: "0", -1: "0"}
    for number, axis in enumerate(slow):
        step, sign = abs(axis.stride("src")), -1 if axis.stride("src") < 0 else 1
        period = math.prod(inner.length for inner in slow[number + 1 :])
        integers |= {f"period{number}": period, f"length{number}": axis.length, f"step{number}": step}
        reaches[sign] += (axis.length - 1) * step
        offsets[sign] += f" + folded0 // period{number} % length{number} * step{number}"
    both_ways = named("reach", [Axis(reach, {"src": sign}) for sign, reach in reaches.items()])
    source = Tensor.along("src", src.element, [*both_ways, *fast])
    source = replace(source, at=(*offsets.values(), *source.at[2:]))
    target = Tensor.along("out", result.element, [*named("folded", folded), *fast])
    return Step("copy", f"reorder {target} = pad({source}, 0)", [source], target, result, integers=integers)


def _plan_change(src: Layout, out: Layout | None, dtype: Any, change: Rearrangement) -> Step | Procedure:
    return plan_move(src, out, dtype, (change.source, change.result), dict(enumerate(change.lengths)))


def _plan_copy(arrays: Sequence[Layout], out: Layout | None, dtype: Any) -> Step | Procedure:
    return _plan_permute(arrays, out, range(len(arrays[0].shape)), dtype)


def _plan_permute(arrays: Sequence[Layout], out: Layout | None, axes: Any, dtype: Any) -> Step | Procedure:
    (src,) = arrays
    order = permutation(axes, len(src.shape))
    return _plan_change(src, out, dtype, Rearrangement(singles(range(len(order))), singles(order), src.shape))


def _plan_rearrange(
    arrays: Sequence[Layout], out: Layout | None, pattern: str, sizes: Sequence[tuple[str, int]], dtype: Any
) -> Step | Procedure:
    return _plan_change(arrays[0], out, dtype, Rearrangement.parse(pattern, arrays[0].shape, dict(sizes)))


def through_dense_copies(operation: Operation, count: int, *options: Any) -> Procedure:
    """For arrays with more axes than can be merged. The first `count` arguments are copied, and so is the result."""

    def run(arguments: Sequence[Any], out: Any, device: Where) -> Any:
        dense = [copy([array], None, device, None) for array in arguments[:count]]
        result = operation([*dense, *arguments[count:]], None, device, *options)
        return result if out is None else copy([result], out, device, None)

    return run


copy = Operation(_plan_copy, "src", "out")
permute = Operation(_plan_permute, "src", "out")
rearrange = Operation(_plan_rearrange, "x", "out")
_move = Operation(
    lambda arrays, out, dtype, groups, lengths: plan_move(arrays[0], out, dtype, groups, dict(lengths)), "src", "out"
)
