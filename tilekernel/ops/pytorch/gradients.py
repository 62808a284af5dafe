"""The gradients of the operators. Each is made of those operators and of views, so it has a gradient in turn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from tilekernel.ops.arguments import replaced
from tilekernel.ops.equations import Equation, Term
from tilekernel.ops.pytorch import operators, reducing
from tilekernel.ops.pytorch.attention_gradient import attention_gradients
from tilekernel.ops.pytorch.operators import Tensor


class _Input(NamedTuple):
    """What a linear operator's gradient needs of an input. Keeping the tensor would keep its memory."""

    shape: Sequence[int]
    dtype: Any

    @staticmethod
    def of(tensor: Tensor) -> "_Input":
        return _Input(tensor.shape, tensor.dtype)


def _as_type(gradient: Tensor, dtype: Any, runs_on: str | None) -> Tensor:
    gradient = gradient if dtype.is_complex else torch.real(gradient)
    return gradient if gradient.dtype == dtype else operators.copy(gradient, dtype, runs_on)


def _direct_type(gradient: Tensor, dtype: Any) -> Any:
    """`dtype`, if an operator can convert to it as it goes, which it cannot where that drops an imaginary part."""
    return None if gradient.is_complex() and not dtype.is_complex else dtype


def _permuted_back(gradient: Tensor, order: Sequence[int], dtype: Any, runs_on: str | None) -> Tensor:
    inverse = sorted(range(len(order)), key=lambda axis: order[axis] % len(order))
    return _as_type(operators.permute(gradient, inverse, _direct_type(gradient, dtype), runs_on), dtype, runs_on)


def _copy(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    src, _, runs_on = context.inputs
    return (_as_type(gradient, src.dtype, runs_on),)


def _permute(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    src, axes, _, runs_on = context.inputs
    return (_permuted_back(gradient, axes, src.dtype, runs_on),)


def _rearrange(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    arrays, is_list, pattern, names, sizes, _, runs_on = context.inputs
    change = operators.rearrangement(arrays, is_list, pattern, names, sizes)
    order = [label for group in change.result for label in group]
    split = _permuted_back(gradient.reshape([change.lengths[n] for n in order]), order, arrays[0].dtype, runs_on)
    return (list(split.reshape(len(arrays), *arrays[0].shape).unbind()),)


def _join(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    arrays, axis, _, runs_on = context.inputs
    return (list(_as_type(gradient, arrays[0].dtype, runs_on).split([each.shape[axis] for each in arrays], axis)),)


def _pad(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    src, before = context.inputs[:2]
    for axis, (start, length) in enumerate(zip(before, src.shape)):
        gradient = gradient.narrow(axis, start, length)
    return (gradient,)


def _extend(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    """Along each axis the padding is a gather, whose indices are the padded positions."""
    src, before, after, mode, runs_on = context.inputs
    summed = torch.float32 if src.dtype.itemsize < 4 else src.dtype
    for axis, length in enumerate(src.shape):
        if gradient.shape[axis] != length:
            positions = torch.arange(length, device=gradient.device)
            indices = operators.extend(positions, [before[axis]], [after[axis]], mode, runs_on)
            zeros = gradient.new_zeros((), dtype=summed).expand(replaced(gradient.shape, axis, length))
            gradient = operators.scatter_add(zeros, indices, gradient, axis, runs_on)
    return (_as_type(gradient, src.dtype, runs_on),)


def _gather(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    table, _, axis, runs_on = context.inputs
    summed = torch.float32 if table.dtype.itemsize == 1 else table.dtype  # atomics take no fp8
    zeros = gradient.new_zeros((), dtype=summed).expand(table.shape)
    total = operators.scatter_add(zeros, *context.saved_tensors, gradient, axis, runs_on)
    return (_as_type(total, table.dtype, runs_on),)


def _scatter_add(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    _, _, src, axis, runs_on = context.inputs
    if not context.needs_input_grad[2]:
        return (gradient,)
    picked = operators.gather(gradient, *context.saved_tensors, axis, runs_on)
    return gradient, None, _as_type(picked, src.dtype, runs_on)


def _matmul(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    a, b, _, runs_on = context.inputs
    equation = Equation.of_matmul(tuple(a.shape), tuple(b.shape))
    return tuple(_of_operands(equation, [a, b], context.saved_tensors, context.needs_input_grad, gradient, runs_on))


def _grouped_matmul(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    """Groups of rows and groups of terms are each other's gradients."""
    (a, b, offsets), (own_a, own_b, _, _, runs_on) = context.saved_tensors, context.inputs

    def product(left: Tensor, right: Tensor, own: _Input) -> Tensor:
        types = [torch.float32 if each.dtype.itemsize == 1 else each.dtype for each in (left, right)]
        left, right = (_as_type(each, torch.promote_types(*types), runs_on) for each in (left, right))
        total = operators.grouped_matmul(left, right, offsets, _direct_type(left, own.dtype), runs_on)
        return _as_type(total, own.dtype, runs_on)

    by_a = None
    if context.needs_input_grad[0]:
        by_rows = len(own_b.shape) == 3
        by_a = product(gradient, b.mH, own_a) if by_rows else product(b.conj(), gradient.mT, own_a).mT
    return by_a, product(a.mH, gradient, own_b) if context.needs_input_grad[1] else None


def _einsum(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    text, inputs, _, runs_on = context.inputs
    equation = Equation.parse(text, [len(each.shape) for each in inputs])
    return None, _of_operands(equation, inputs, context.saved_tensors, context.needs_input_grad[1], gradient, runs_on)


def _of_operands(
    equation: Equation,
    inputs: Sequence[_Input],
    operands: Sequence[Tensor],
    needed: Sequence[bool],
    gradient: Tensor,
    runs_on: str | None,
) -> list[Tensor]:
    """An operand's gradient is the contraction of the result's gradient with all the other operands."""
    gradients = []
    for number, (own, term) in enumerate(zip(inputs, equation.inputs)):
        others = [other for other in range(len(inputs)) if other != number]
        if needed[number]:
            terms = (equation.output, *(equation.inputs[other] for other in others))
            gradients.append(_of_operand(own, term, terms, [gradient, *(operands[n].conj() for n in others)], runs_on))
        else:
            gradients.append(None)
    return gradients


def _of_operand(own: _Input, term: Term, terms: Sequence[Term], factors: Sequence[Tensor], runs_on: str | None) -> Any:
    """It is summed where the operand broadcasts, repeats along a label that nothing shares, and is 0 off diagonals."""
    varying = [(label, length) for label, length in zip(term, own.shape) if length != 1]
    lengths = dict(varying)
    shared = tuple(label for label in lengths if any(label in other for other in terms))
    total = operators.einsum(str(Equation(tuple(terms), shared)), factors, _direct_type(factors[0], own.dtype), runs_on)
    with_new_axes = tuple(slice(None) if label in shared else None for label in lengths)
    gradient = _as_type(total, own.dtype, runs_on)[with_new_axes].expand(tuple(lengths.values()))
    if len(varying) > len(lengths):
        gradient = operators.embed_diagonal(gradient, [list(lengths).index(label) for label, _ in varying], runs_on)
    return gradient.reshape(own.shape)


def _embed_diagonal(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    src, axes, runs_on = context.inputs
    return (operators.einsum(str(Equation((tuple(axes),), tuple(range(len(src.shape))))), [gradient], None, runs_on),)


def _register(
    operator: Any, gradients: Callable[[Any, Tensor], tuple[Any, ...]], saved: Callable[..., Sequence[Tensor]]
) -> None:
    """`gradients` gives those of the first few inputs. `saved` picks the tensors whose values it needs."""

    def described(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(described, value))
        return _Input.of(value) if isinstance(value, torch.Tensor) else value

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.inputs = described(inputs)
        ctx.save_for_backward(*saved(*inputs))

    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        found = gradients(context, gradient)
        # PyTorch wants the structure of the inputs, which it takes `needs_input_grad` to have.
        others = context.needs_input_grad[len(found) :]
        return (*found, *([None] * len(each) if isinstance(each, list) else None for each in others))

    operator.register_autograd(backward, setup_context=setup_context)


def _multipliers(operands: Sequence[Tensor]) -> list[Tensor]:
    """The operands that the gradient of another one needs, and `None` for the rest."""
    tracked = sum(operand.requires_grad for operand in operands)
    return [operand if tracked > operand.requires_grad else None for operand in operands]


def register() -> None:
    linear = {"copy": _copy, "permute": _permute, "rearrange": _rearrange, "join": _join, "pad": _pad}
    for name, gradients in (linear | {"extend": _extend, "embed_diagonal": _embed_diagonal}).items():
        _register(getattr(operators, name), gradients, lambda *_: ())
    _register(operators.gather, _gather, lambda table, indices, *_: [indices])
    _register(operators.scatter_add, _scatter_add, lambda target, indices, *_: [indices])
    _register(operators.attention, attention_gradients, lambda q, k, v, attn_mask, *_: [q, k, v, attn_mask])
    _register(reducing.total, reducing.sum_gradient, lambda *_: ())
    _register(reducing.softmax, reducing.softmax_gradient, lambda x, *_: [x])
    for extreme in (reducing.largest, reducing.least):
        _register(extreme, partial(reducing.extreme_gradient, extreme), lambda x, *_: [x])
    for norm, centres in ((reducing.rms_norm, False), (reducing.layer_norm, True)):
        _register(norm, partial(reducing.norm_gradients, centres), lambda x, weight, *_: [x, weight])
    _register(operators.matmul, _matmul, lambda a, b, *_: _multipliers([a, b]))
    _register(operators.grouped_matmul, _grouped_matmul, lambda a, b, offsets, *_: [*_multipliers([a, b]), offsets])
    _register(operators.einsum, _einsum, lambda equation, operands, *_: _multipliers(operands))
