"""Plans `gather` and `scatter_add`, which index one axis of a table with an array."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.ops.arguments import axis_number, check_scatter, picked_shape, result_layout
from tilekernel.ops.axes import Axis, Tensor, fit, is_small, labelled_axes, named, shared_rank, simplified
from tilekernel.ops.moves import copy, through_dense_copies
from tilekernel.ops.operation import Operation, Procedure
from tilekernel.ops.patterns import singles
from tilekernel.ops.steps import Step, Where
from tilekernel.runtime.arrays.library import Layout

_SHARED_RANKS = 2, 4  # the least and most axes that a small call has before, in and after the indices


def _tensors(names: tuple[str, str], table: Layout, indices: Layout, picked: Layout, axis: int) -> list[Tensor]:
    """The table, subscripted by the indices; the indices; and what they pick. `names` are the first and the last's."""
    table = table if table.shape else Layout.of(table.element, (1,))
    axis, rank = axis_number(axis, len(table.shape)), len(indices.shape)
    labels = range(len(picked.shape))
    before, within, after = labels[:axis], labels[axis : axis + rank], labels[axis + rank :]
    tensors = {
        names[0]: (table, singles([*before, -1, *after])),
        "indices": (indices, singles(within)),
        names[1]: (picked, singles(labels)),
    }
    axes = labelled_axes(tensors, dict(enumerate(picked.shape)) | {-1: table.shape[axis]})
    small = is_small(table, indices, picked)
    least = shared_rank(max(len(table.shape) - 1, rank), *_SHARED_RANKS) if small else 0

    def group(stem: str, labels: Sequence[int], least: int) -> list[Axis]:
        return simplified(stem, [axes[label] for label in labels], names[1], least)

    outer, each, inner = group("d", before, least), group("n", within, least or 1), group("e", after, least)
    positions = Tensor.along("indices", indices.element, each)
    whole = Tensor.along(names[0], table.element, [*outer, *named("l", [axes[-1]]), *inner])
    looked_up = replace(whole, at=(*whole.at[: len(outer)], str(positions), *whole.at[len(outer) + 1 :]))
    return [looked_up, positions, Tensor.along(names[1], picked.element, [*outer, *each, *inner])]


def _plan_gather(arrays: Sequence[Layout], out: Layout | None, axis: int) -> Step | Procedure:
    table, indices = arrays
    result = result_layout(table.element, picked_shape(table, indices, axis), out)
    source, positions, target = _tensors(("table", "out"), table, indices, result, axis)
    if not fit(source, target):
        return through_dense_copies(gather, 2, axis)
    return Step("gather", f"reorder {target} = {source}", [source, positions], target, result)


def _plan_scatter_add(arrays: Sequence[Layout], out: Layout | None, axis: int) -> Step | Procedure:
    if out is None:
        raise LaunchError("target must be an array, not None")
    indices, src = arrays
    check_scatter(out, indices, src, axis)
    target, positions, source = _tensors(("target", "src"), out, indices, src, axis)
    if out.element.is_complex:
        target, source = target.in_parts("part"), source.in_parts("part")
    if fit(target, source):
        return Step("scatter_add", f"atomic {target} += {source}", [positions, source], target, out)

    def on_dense_copies(arrays: Sequence[Any], out: Any, device: Where) -> Any:
        total, *dense = (copy([array], None, device, None) for array in (out, *arrays))
        return copy([scatter_add(dense, total, device, axis)], out, device, None)

    return on_dense_copies


gather = Operation(_plan_gather, "table", "indices", "out")
scatter_add = Operation(_plan_scatter_add, "indices", "src", "target")
