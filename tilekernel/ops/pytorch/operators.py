"""The operations as PyTorch operators, `torch.ops.tilekernel.*`, each with the type and shape of its result.

`runs_on` is the name of the device. An operator's `device` would mean one of PyTorch's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilekernel.core.elements import Element
from tilekernel.ops import arguments, attending, grouping, indexing, joins, moves, padding, products
from tilekernel.ops.equations import Equation, Shape
from tilekernel.ops.patterns import Rearrangement
from tilekernel.runtime.arrays.library import Layout
from tilekernel.torch_autograd import guard_derivatives

Tensor = Any  # PyTorch's types are not checked


def operator(schema: str, mutates: Sequence[str] = ()) -> Callable[[Callable[..., Any]], Any]:
    def register(function: Callable[..., Any]) -> Any:
        full = f"({schema}, str? runs_on=None) -> {'()' if mutates else 'Tensor'}"
        name = f"tilekernel::{function.__name__}"
        registered = torch.library.custom_op(name, function, mutates_args=mutates, schema=full)
        guard_derivatives(registered)
        return registered

    return register


def fake_of(registered: Any) -> Callable[[Callable[..., Any]], Any]:
    register: Callable[[Callable[..., Any]], Any] = registered.register_fake
    return register


def layout_of(tensor: Tensor) -> Layout:
    """Its type and shape alone, which is all that a tensor has while it is traced."""
    return Layout(arguments.named_type(tensor.dtype), tuple(tensor.shape), (), None, True)


def torch_type(element: Element) -> Any:
    return getattr(torch, element.dtype.name)


def empty_result(tensors: Sequence[Tensor], shape: Shape, usual: Element, dtype: Any = None) -> Tensor:
    """A result lives with the first tensor that is not on the host."""
    like = next((tensor for tensor in tensors if tensor.device.type != "cpu"), tensors[0])
    return like.new_empty(shape, dtype=torch_type(arguments.result_type(dtype, None, usual)))


@operator("Tensor src, ScalarType? dtype=None")
def copy(src: Tensor, dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return moves.copy((src,), None, runs_on, dtype)


@fake_of(copy)
def _(src: Tensor, dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return empty_result([src], src.shape, layout_of(src).element, dtype)


@operator("Tensor src, int[] axes, ScalarType? dtype=None")
def permute(src: Tensor, axes: Sequence[int], dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return moves.permute((src,), None, runs_on, tuple(axes), dtype)


@fake_of(permute)
def _(src: Tensor, axes: Sequence[int], dtype: Any = None, runs_on: str | None = None) -> Tensor:
    shape = tuple(src.shape[axis] for axis in arguments.permutation(axes, src.dim()))
    return empty_result([src], shape, layout_of(src).element, dtype)


def rearrangement(arrays: Sequence[Tensor], is_list: bool, pattern: str, names: str, sizes: Shape) -> Rearrangement:
    """Reads the arguments of the operator `rearrange`, whose `names` are separated by spaces."""
    layouts = list(map(layout_of, arrays))
    shape = arguments.stacked_shape(layouts) if is_list else layouts[0].shape
    return Rearrangement.parse(pattern, shape, dict(zip(names.split(), sizes)))


@operator("Tensor[] arrays, bool is_list, str pattern, str names, SymInt[] sizes, ScalarType? dtype=None")
def rearrange(
    arrays: Sequence[Tensor],
    is_list: bool,
    pattern: str,
    names: str,
    sizes: Shape,
    dtype: Any = None,
    runs_on: str | None = None,
) -> Tensor:
    operation = joins.rearrange_list if is_list else moves.rearrange
    return operation(arrays, None, runs_on, pattern, tuple(zip(names.split(), sizes)), dtype)


@fake_of(rearrange)
def _(arrays: Sequence[Tensor], *options: Any) -> Tensor:
    shape = rearrangement(arrays, *options[:4]).result_shape
    return empty_result(arrays, shape, layout_of(arrays[0]).element, *options[4:5])


@operator("Tensor[] arrays, int axis=0, ScalarType? dtype=None")
def join(arrays: Sequence[Tensor], axis: int = 0, dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return joins.join(arrays, None, runs_on, axis, dtype)


@fake_of(join)
def _(arrays: Sequence[Tensor], axis: int = 0, dtype: Any = None, runs_on: str | None = None) -> Tensor:
    layouts = list(map(layout_of, arrays))
    return empty_result(arrays, arguments.joined_shape(layouts, axis), layouts[0].element, dtype)


@operator("Tensor src, SymInt[] before, SymInt[] after, Scalar value=0")
def pad(src: Tensor, before: Shape, after: Shape, value: Any = 0, runs_on: str | None = None) -> Tensor:
    return padding.pad((src, value), None, runs_on, tuple(zip(before, after)))


@fake_of(pad)
def _(src: Tensor, before: Shape, after: Shape, value: Any = 0, runs_on: str | None = None) -> Tensor:
    return empty_result([src], arguments.padded_shape(src.shape, list(zip(before, after))), layout_of(src).element)


@operator("Tensor src, SymInt[] before, SymInt[] after, str mode")
def extend(src: Tensor, before: Shape, after: Shape, mode: str, runs_on: str | None = None) -> Tensor:
    return padding.extend((src,), None, runs_on, tuple(zip(before, after)), mode)


@fake_of(extend)
def _(src: Tensor, before: Shape, after: Shape, mode: str, runs_on: str | None = None) -> Tensor:
    return empty_result([src], arguments.padded_shape(src.shape, list(zip(before, after))), layout_of(src).element)


@operator("Tensor table, Tensor indices, int axis=0")
def gather(table: Tensor, indices: Tensor, axis: int = 0, runs_on: str | None = None) -> Tensor:
    return indexing.gather((table, indices), None, runs_on, axis)


@fake_of(gather)
def _(table: Tensor, indices: Tensor, axis: int = 0, runs_on: str | None = None) -> Tensor:
    source = layout_of(table)
    return empty_result([table, indices], arguments.picked_shape(source, layout_of(indices), axis), source.element)


@operator("Tensor(a!) target, Tensor indices, Tensor src, int axis=0", mutates=["target"])
def scatter_add_(target: Tensor, indices: Tensor, src: Tensor, axis: int = 0, runs_on: str | None = None) -> None:
    indexing.scatter_add((indices, src), target, runs_on, axis)


@fake_of(scatter_add_)
def _(target: Tensor, indices: Tensor, src: Tensor, axis: int = 0, runs_on: str | None = None) -> None:
    arguments.check_scatter(layout_of(target), layout_of(indices), layout_of(src), axis)


@operator("Tensor target, Tensor indices, Tensor src, int axis=0")
def scatter_add(target: Tensor, indices: Tensor, src: Tensor, axis: int = 0, runs_on: str | None = None) -> Tensor:
    """Adds into a copy, since an operator that writes to an argument can have no gradient."""
    return indexing.scatter_add((indices, src), moves.copy((target,), None, runs_on, None), runs_on, axis)


@fake_of(scatter_add)
def _(target: Tensor, indices: Tensor, src: Tensor, axis: int = 0, runs_on: str | None = None) -> Tensor:
    arguments.check_scatter(layout_of(target), layout_of(indices), layout_of(src), axis)
    return target.new_empty(target.shape)


@operator("Tensor a, Tensor b, ScalarType? dtype=None")
def matmul(a: Tensor, b: Tensor, dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return products.matmul((a, b), None, runs_on, dtype)


@fake_of(matmul)
def _(a: Tensor, b: Tensor, dtype: Any = None, runs_on: str | None = None) -> Tensor:
    left, right = layout_of(a), layout_of(b)
    usual = arguments.matmul_type(left.element, right.element)
    shape = Equation.of_matmul(left.shape, right.shape).result_shape([left.shape, right.shape])
    return empty_result([a, b], shape, usual, dtype)


@operator("Tensor a, Tensor b, Tensor offsets, ScalarType? dtype=None")
def grouped_matmul(a: Tensor, b: Tensor, offsets: Tensor, dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return grouping.grouped_matmul((a, b, offsets), None, runs_on, dtype)


@fake_of(grouped_matmul)
def _(a: Tensor, b: Tensor, offsets: Tensor, dtype: Any = None, runs_on: str | None = None) -> Tensor:
    left, right = layout_of(a), layout_of(b)
    usual = arguments.matmul_type(left.element, right.element)
    return empty_result([a, b, offsets], grouping.grouped_shape(left, right, layout_of(offsets)), usual, dtype)


@operator("str equation, Tensor[] operands, ScalarType? dtype=None")
def einsum(equation: str, operands: Sequence[Tensor], dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return products.einsum(operands, None, runs_on, equation, dtype)


@fake_of(einsum)
def _(equation: str, operands: Sequence[Tensor], dtype: Any = None, runs_on: str | None = None) -> Tensor:
    parsed, layouts = Equation.parse(equation, [each.dim() for each in operands]), list(map(layout_of, operands))
    shape = parsed.result_shape([layout.shape for layout in layouts])
    return empty_result(operands, shape, arguments.einsum_type(parsed, layouts), dtype)


@operator("Tensor q, Tensor k, Tensor v, Tensor? attn_mask=None, str? causal=None, float? scale=None")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor = None,
    causal: str | None = None,
    scale: float | None = None,
    runs_on: str | None = None,
) -> Tensor:
    arrays = (q, k, v) if attn_mask is None else (q, k, v, attn_mask)
    return attending.attention(arrays, None, runs_on, causal or False, scale)


@fake_of(attention)
def _(q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor = None, *options: Any) -> Tensor:
    arrays = [q, k, v] if attn_mask is None else [q, k, v, attn_mask]
    return empty_result(arrays, attending.attention_shape(list(map(layout_of, arrays))), layout_of(q).element)


@operator("Tensor src, int[] axes")
def embed_diagonal(src: Tensor, axes: Sequence[int], runs_on: str | None = None) -> Tensor:
    """Zeros with `src` on a diagonal. `axes` says which of its axes each axis of the result follows."""
    result = src.new_zeros([src.shape[axis] for axis in axes])
    strides = [sum(step for step, its in zip(result.stride(), axes) if its == axis) for axis in range(src.dim())]
    moves.copy((src,), result.as_strided(src.shape, strides), runs_on, None)
    return result


@fake_of(embed_diagonal)
def _(src: Tensor, axes: Sequence[int], runs_on: str | None = None) -> Tensor:
    return src.new_empty([src.shape[axis] for axis in axes])
