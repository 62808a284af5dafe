"""Plans `join`, and the `rearrange` of a list of arrays, which joins them along a new axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilekernel.ops.arguments import axis_number, joined_shape, result_layout, result_type, stacked_shape
from tilekernel.ops.axes import Axis, Tensor, fit, is_small, labelled_axes, named, simplified
from tilekernel.ops.moves import rearrange, through_dense_copies
from tilekernel.ops.operation import Operation, Procedure
from tilekernel.ops.patterns import Rearrangement
from tilekernel.ops.steps import Step, Where
from tilekernel.runtime.arrays.library import Layout

_MOST_PIECES = 256  # of rank 12, their declarations just fit the tokens of a kernel's head
_SHARED_COUNTS = (2, 8, 16, 32, 64)  # a small join is filled up with empty pieces to one of these


def _plan_join(pieces: Sequence[Layout], out: Layout | None, axis: int, dtype: Any) -> Step | Procedure:
    shape = joined_shape(pieces, axis)
    axis, result = axis_number(axis, len(shape)), result_layout(result_type(dtype, out, pieces[0].element), shape, out)
    if len(pieces) > _MOST_PIECES:
        return _join_in_groups(axis, result)
    layouts = {f"src{number}": piece for number, piece in enumerate(pieces)} | {"out": result}
    axes = [Axis(n, {name: layout.strides[k] for name, layout in layouts.items()}) for k, n in enumerate(shape)]
    step = _join_step(pieces, result, axes, axis, [piece.shape[axis] for piece in pieces])
    return step or through_dense_copies(join, len(pieces), axis, result.element)


def _join_in_groups(axis: int, result: Layout) -> Procedure:
    def run(pieces: Sequence[Any], out: Any, device: Where) -> Any:
        groups = (pieces[start : start + _MOST_PIECES] for start in range(0, len(pieces), _MOST_PIECES))
        return join([join(group, None, device, axis, None) for group in groups], out, device, axis, result.element)

    return run


def _join_step(
    pieces: Sequence[Layout], result: Layout, axes: Sequence[Axis], axis: int, lengths: Sequence[int]
) -> Step | None:
    """Joins along one of `axes`, on which the pieces have `lengths`. `None` if there are too many axes."""
    small = is_small(*pieces, result)
    outer, inner = (
        simplified(stem, side, "out", int(small)) for stem, side in zip("de", (axes[:axis], axes[axis + 1 :]))
    )
    count = next((count for count in _SHARED_COUNTS if small and count >= len(pieces)), len(pieces))
    joined = named("l", [replace(axes[axis], length=n) for n in [*lengths, *[0] * (count - len(pieces))]])
    inputs = [Tensor.along(f"src{n}", pieces[0].element, [*outer, own, *inner]) for n, own in enumerate(joined)]
    whole = replace(axes[axis], name=" + ".join(own.name for own in joined))
    target = Tensor.along("out", result.element, [*outer, whole, *inner])
    statement = f"copy out = join({', '.join(tensor.name for tensor in inputs)}, axis = {len(outer)})"
    return Step("join", statement, inputs, target, result) if fit(target) else None


def _plan_rearrange_list(
    pieces: Sequence[Layout], out: Layout | None, pattern: str, sizes: Sequence[tuple[str, int]], dtype: Any
) -> Step | Procedure:
    change = Rearrangement.parse(pattern, stacked_shape(pieces), dict(sizes))
    result = result_layout(result_type(dtype, out, pieces[0].element), change.result_shape, out)
    if len(change.source[0]) == 1 and len(pieces) <= _MOST_PIECES:
        tensors = {f"src{number}": (piece, change.source[1:]) for number, piece in enumerate(pieces)}
        axes = labelled_axes(tensors | {"out": (result, change.result)}, dict(enumerate(change.lengths)))
        order = [label for group in change.result for label in group]
        if step := _join_step(pieces, result, [axes[label] for label in order], order.index(0), [1] * len(pieces)):
            return step
    return lambda arrays, out, device: rearrange([_stack(arrays, device)], out, device, pattern, sizes, dtype)


def _stack(arrays: Sequence[Any], device: Where) -> Any:
    return join([rearrange([array], None, device, "... -> 1 ...", (), None) for array in arrays], None, device, 0, None)


join = Operation(_plan_join, "src{}", "out")
rearrange_list = Operation(_plan_rearrange_list, "src{}", "out")
