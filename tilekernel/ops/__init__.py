"""Ready-made kernels. Each function writes the `.tk` for the types and ranks that it is given.

They take and return arrays as any kernel does. `dtype` is a type's `.tk` name, or its NumPy or PyTorch type.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.ops import attending, grouping, indexing, joins, moves, packing, padding, products, reductions, scaling
from tilekernel.ops.routing import run
from tilekernel.ops.steps import Where

__all__ = ["attention", "copy", "einsum", "gather", "join", "matmul", "pad", "permute", "rearrange", "scatter_add"]
__all__ += ["argmax", "argmin", "grouped_matmul", "layer_norm", "max", "min", "rms_norm", "scaled_matmul"]
__all__ += ["softmax", "sum"]


def copy(src: Any, dtype: Any = None, *, src_dtype: Any = None, out: Any = None, device: Where = None) -> Any:
    """A dense copy of any view, converted to `dtype`, or else to the type of `out`.

    A 4-bit `dtype` packs the last axis into bytes, and a 4-bit `src_dtype` says that `src` holds such bytes.
    """
    if src_dtype is not None or packing.is_involved(src, dtype, out):
        return packing.copy(src, src_dtype, dtype, out, device)
    return run(moves.copy, (src,), out, device, (dtype,))


def permute(src: Any, axes: Sequence[int], dtype: Any = None, *, out: Any = None, device: Where = None) -> Any:
    """A dense `numpy.transpose(src, axes)`."""
    return run(moves.permute, (src,), out, device, (_frozen(axes), dtype))


def rearrange(x: Any, /, pattern: str, *, out: Any = None, device: Any = None, **sizes: int) -> Any:
    """A dense `einops.rearrange`, of an array or of a list of arrays of one shape and type.

    An integer given as `out` or `device` is the length of the axis of that name.
    """
    if isinstance(out, int):
        sizes["out"], out = out, None
    if isinstance(device, int):
        sizes["device"], device = device, None
    operation, arrays = (joins.rearrange_list, x) if isinstance(x, (list, tuple)) else (moves.rearrange, (x,))
    return run(operation, arrays, out, device, (pattern, tuple(zip(sizes, _frozen([*sizes.values()]))), None))


def join(arrays: Iterable[Any], axis: int = 0, dtype: Any = None, *, out: Any = None, device: Where = None) -> Any:
    """`numpy.concatenate`, for arrays of one type. More than one kernel can take are joined in groups first."""
    return run(joins.join, list(arrays) if hasattr(arrays, "__iter__") else [], out, device, (axis, dtype))


def pad(src: Any, widths: Any, value: Any = 0, *, mode: str = "constant", out: Any = None, device: Where = None) -> Any:
    """`numpy.pad`. `widths` is a number, a pair `(before, after)`, or a pair for each axis.

    `mode` is `constant`, which pads with `value`, or `edge`, `reflect` or `wrap`. As in NumPy, it may also come third.
    """
    if isinstance(value, str) and value in padding.MODES and mode == "constant":
        value, mode = 0, value
    if mode == "constant":
        return run(padding.pad, (src, value), out, device, (_frozen(widths),))
    if not (isinstance(value, int) and value == 0):
        raise LaunchError(f"only mode 'constant' takes a value, not mode {mode!r}")
    return run(padding.extend, (src,), out, device, (_frozen(widths), _frozen(mode)))


def gather(table: Any, indices: Any, axis: int = 0, *, out: Any = None, device: Where = None) -> Any:
    """`numpy.take`, but an index outside the axis, a negative one too, gives zeros."""
    return run(indexing.gather, (table, indices), out, device, (axis,))


def scatter_add(target: Any, indices: Any, src: Any, axis: int = 0, *, device: Where = None) -> Any:
    """Adds `src` into the places of `target` that `gather` would read, and returns `target`."""
    return run(indexing.scatter_add, (indices, src), target, device, (axis,))


def matmul(a: Any, b: Any, dtype: Any = None, *, out: Any = None, device: Where = None) -> Any:
    """`a @ b`, with vectors and broadcast batches. By default i8 gives i32, fp8 gives f32, and others themselves."""
    return run(products.matmul, (a, b), out, device, (dtype,))


def scaled_matmul(
    a: Any,
    b: Any,
    a_scale: Any = None,
    b_scale: Any = None,
    dtype: Any = None,
    *,
    b_zero: Any = None,
    a_dtype: Any = None,
    b_dtype: Any = None,
    out: Any = None,
    device: Where = None,
) -> Any:
    """`(a * a_scale) @ ((b - b_zero) * b_scale).T`, where a scale or a zero has one value for each block.

    A 4-bit `a_dtype` or `b_dtype` says that the operand holds packed bytes.
    """
    arrays = {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale, "b_zero": b_zero}
    return scaling.scaled_matmul(arrays, {"a": a_dtype, "b": b_dtype}, dtype, out, device)


def grouped_matmul(a: Any, b: Any, offsets: Any, dtype: Any = None, *, out: Any = None, device: Where = None) -> Any:
    """`a[lo:hi] @ b[g]` for each group of rows, where group `g` ends at `offsets[g]`. Rows after the last are zero.

    If `b` is one matrix, the groups are of terms, and the result stacks each one's `a[:, lo:hi] @ b[lo:hi]`.
    """
    return run(grouping.grouped_matmul, (a, b, offsets), out, device, (dtype,))


def einsum(equation: str, *operands: Any, dtype: Any = None, out: Any = None, device: Where = None) -> Any:
    """`numpy.einsum`, as a new array. Operands are contracted two at a time, in an order that keeps the work low."""
    return run(products.einsum, operands, out, device, (equation, dtype))


def sum(
    x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, out: Any = None, device: Where = None
) -> Any:
    """`numpy.sum`, over one axis, several, or all. Narrow floating types are summed in f32."""
    return run(reductions.reduce, (x,), out, device, ("sum", _frozen(axis), bool(keepdims), dtype))


def max(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Where = None) -> Any:
    """`numpy.max`."""
    return run(reductions.reduce, (x,), out, device, ("max", _frozen(axis), bool(keepdims), None))


def min(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Where = None) -> Any:
    """`numpy.min`."""
    return run(reductions.reduce, (x,), out, device, ("min", _frozen(axis), bool(keepdims), None))


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False, out: Any = None, device: Where = None) -> Any:
    """`numpy.argmax`: the first position of the largest element, or of a NaN, as i64."""
    return run(reductions.reduce, (x,), out, device, ("argmax", _frozen(axis), bool(keepdims), None))


def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False, out: Any = None, device: Where = None) -> Any:
    """`numpy.argmin`."""
    return run(reductions.reduce, (x,), out, device, ("argmin", _frozen(axis), bool(keepdims), None))


def softmax(x: Any, axis: Any = -1, dtype: Any = None, *, out: Any = None, device: Where = None) -> Any:
    """`exp(x)` over its sum along one axis or several."""
    return run(reductions.softmax, (x,), out, device, (_frozen(axis), dtype))


def rms_norm(
    x: Any,
    weight: Any = None,
    eps: float = 1e-6,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    device: Where = None,
) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, by default over the last axis, or over as many as `weight` has."""
    given = reductions.given_factors(weight, None)
    return run(reductions.norm, (x, *given.values(), eps), out, device, ("rms_norm", _frozen(axis), (*given,), dtype))


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    device: Where = None,
) -> Any:
    """The `rms_norm` of `x` less its mean, plus `bias`."""
    given = reductions.given_factors(weight, bias)
    return run(reductions.norm, (x, *given.values(), eps), out, device, ("layer_norm", _frozen(axis), (*given,), dtype))


def attention(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    *,
    is_causal: bool | str = False,
    scale: float | None = None,
    out: Any = None,
    device: Where = None,
) -> Any:
    """PyTorch's `scaled_dot_product_attention`, with no dropout. `k` and `v` may have fewer heads than `q`.

    `is_causal="lower_right"` lines the last query up with the last key, as a cache of keys needs.
    """
    arrays = (q, k, v) if attn_mask is None else (q, k, v, attn_mask)
    return run(attending.attention, arrays, out, device, (is_causal, scale))


def _frozen(value: Any) -> Any:
    """Turns nested sequences and arrays into tuples of Python's numbers, which can be part of a signature."""
    if isinstance(value, (list, tuple, range)):
        return tuple([each if type(each) is int else _frozen(each) for each in value])
    if isinstance(value, (int, str)):
        return value
    if hasattr(value, "tolist"):
        return _frozen(value.tolist())
    return _frozen(list(value)) if isinstance(value, Iterable) else value
