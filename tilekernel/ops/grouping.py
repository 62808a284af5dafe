"""Plans `grouped_matmul`. A first launch puts the offsets in order, and zeroes the rows that no group has."""

from collections.abc import Sequence
from typing import Any

from tilekernel.core.elements import Element
from tilekernel.core.errors import LaunchError
from tilekernel.ops.arguments import matmul_type, result_layout, result_type
from tilekernel.ops.axes import Axis, Tensor
from tilekernel.ops.equations import Shape
from tilekernel.ops.operation import Operation
from tilekernel.ops.steps import Step
from tilekernel.runtime.arrays.library import Layout

_CLEARERS = 256  # workgroups, at least, that share the zeroing


def grouped_shape(a: Layout, b: Layout, offsets: Layout) -> Shape:
    """Checks the arrays. `torch.compile` runs this too, on lengths that are symbols."""
    if not offsets.element.is_integer or len(offsets.shape) != 1:
        raise LaunchError(f"offsets holds {offsets.element} in shape {offsets.shape}, but must be a vector of integers")
    shapes = f"a and b have shapes {a.shape} and {b.shape}"
    if len(a.shape) != 2 or len(b.shape) not in (2, 3):
        raise LaunchError(f"{shapes}, but must be [M, K] and [G, K, N] for groups of rows; or b [K, N], for terms")
    if a.shape[1] != b.shape[-2]:
        raise LaunchError(f"{shapes}, but a must have a column for each row of b's matrices")
    if len(b.shape) == 2:
        return offsets.shape[0], a.shape[0], b.shape[1]
    if offsets.shape[0] != b.shape[0]:
        advice = "; for starts that begin with 0, pass starts[1:]" if offsets.shape[0] == b.shape[0] + 1 else ""
        raise LaunchError(f"b has {b.shape[0]} groups, but offsets has {offsets.shape[0]} ends{advice}")
    return a.shape[0], b.shape[2]


def _plan_grouped_matmul(arrays: Sequence[Layout], out: Layout | None, dtype: Any) -> Step:
    a, b, offsets = arrays
    element = result_type(dtype, out, matmul_type(a.element, b.element))
    result, by_rows = result_layout(element, grouped_shape(a, b, offsets), out), len(b.shape) == 3
    inputs = [_tensor("a", a, "mk"), _tensor("b", b, "gkn" if by_rows else "kn"), _tensor("offsets", offsets, "g")]
    position = Element.I32 if max(a.shape) < 1 << 31 else Element.I64
    copies = "".join(f"let old_{each} = {each}\n  " for each in inputs)
    return Step(
        "grouped_matmul",
        _ordering(by_rows) + _products(by_rows),
        inputs,
        _tensor("out", result, "mn" if by_rows else "gmn"),
        result,
        workspace=[Tensor("starts", Layout.of(position, (offsets.shape[0] + 1,)), ("G + 1",), ())],
        if_overlapping=copies + _ordering(by_rows, "old_") + _products(by_rows, "old_"),
    )


def _tensor(name: str, layout: Layout, labels: str) -> Tensor:
    axes = [Axis(length, {name: stride}, label) for length, stride, label in zip(layout.shape, layout.strides, labels)]
    return Tensor.along(name, layout.element, axes)


def _ordering(by_rows: bool, prefix: str = "") -> str:
    """No two groups then overlap, whatever the offsets hold."""
    points, whole = (f"max(G + 1, {_CLEARERS})", "M") if by_rows else ("G + 1", "K")
    clearing = f"""
    let stop = i64(clip(max({prefix}offsets[g]), 0, M))
    for i in stop + 8 * p:M:8 * {points} {{ copy out[i:+8] = 0 }}"""
    return f"""grid p in 0:{points} {{
    let start = max(where(g < p, {prefix}offsets[g], 0))
    copy starts[p] = clip(start, 0, {whole}){clearing * by_rows}
  }}
  """


def _products(by_rows: bool, prefix: str = "") -> str:
    a, b = f"{prefix}a", f"{prefix}b"
    product = f"out[lo:hi] = {a}[lo:hi] @ {b}[g]" if by_rows else f"out[g] = {a}[:, lo:hi] @ {b}[lo:hi]"
    return f"""grid g in 0:G {{
    let lo = starts[g]
    let hi = starts[g + 1]
    gemm {product}
  }}"""


grouped_matmul = Operation(_plan_grouped_matmul, "a", "b", "offsets", "out")
