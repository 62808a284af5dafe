"""The reductions, the softmax and the norms as PyTorch operators, and their gradients."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tilekernel.ops import reductions
from tilekernel.ops.operation import Operation
from tilekernel.ops.pytorch.operators import Tensor, empty_result, fake_of, layout_of, operator

Axes = Sequence[int] | None


def _frozen(axes: Axes | int) -> Any:
    return tuple(axes) if isinstance(axes, Sequence) else axes


def _reduction(name: str, axes_type: str) -> Any:
    """Only a sum takes a type."""
    typed = name == "sum"

    def run(x: Tensor, axis: Any = None, keepdims: bool = False, *rest: Any) -> Tensor:
        dtype, runs_on = (*[None] * (not typed), *rest, None, None)[:2]
        return reductions.reduce((x,), None, runs_on, name, _frozen(axis), keepdims, dtype)

    def fake(x: Tensor, axis: Any = None, keepdims: bool = False, *rest: Any) -> Tensor:
        shape = reductions.reduced_shape(name, x.shape, reductions.reduced_axes(name, axis, x.dim()), keepdims)
        return empty_result([x], shape, reductions.reduced_type(name, layout_of(x).element), *rest[:typed])

    run.__name__ = name
    schema = f"Tensor x, {axes_type}? axis=None, bool keepdims=False" + ", ScalarType? dtype=None" * typed
    fake_of(registered := operator(schema)(run))(fake)
    return registered


total, largest, least = (_reduction(name, "int[]") for name in ("sum", "max", "min"))
argmax, argmin = (_reduction(name, "int") for name in reductions.POSITIONS)


@operator("Tensor x, int[] axis, ScalarType? dtype=None")
def softmax(x: Tensor, axis: Sequence[int], dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return reductions.softmax((x,), None, runs_on, tuple(axis), dtype)


@fake_of(softmax)
def _(x: Tensor, axis: Sequence[int], dtype: Any = None, runs_on: str | None = None) -> Tensor:
    return empty_result([x], x.shape, reductions.normalised_type("softmax", layout_of(x).element, dtype, None))


def _norm(name: str) -> Any:
    def run(x: Tensor, weight: Tensor, bias: Tensor, eps: float, axis: Axes, *rest: Any) -> Tensor:
        (dtype, runs_on), given = (*rest, None, None)[:2], reductions.given_factors(weight, bias)
        return reductions.norm((x, *given.values(), eps), None, runs_on, name, _frozen(axis), tuple(given), dtype)

    def fake(x: Tensor, weight: Tensor, bias: Tensor, eps: float, axis: Axes, dtype: Any = None, *_: Any) -> Tensor:
        factors = list(reductions.given_factors(weight, bias).values())
        reductions.norm_axes(name, layout_of(x), list(map(layout_of, factors)), axis)
        return empty_result([x, *factors], x.shape, reductions.normalised_type(name, layout_of(x).element, dtype, None))

    run.__name__ = name
    schema = "Tensor x, Tensor? weight, Tensor? bias, float eps, int[] axis, ScalarType? dtype=None"
    fake_of(registered := operator(schema)(run))(fake)
    return registered


rms_norm, layer_norm = map(_norm, ("rms_norm", "layer_norm"))


def call(operation: Operation, tensors: Sequence[Tensor], options: tuple[Any, ...], dtype: Any, runs_on: Any) -> Tensor:
    """For a norm, the last of `tensors` is its `eps`."""
    x = tensors[0]
    if operation is reductions.softmax:
        return softmax(x, reductions.reduced_axes("softmax", options[0], x.dim()), dtype, runs_on)
    name, axis = options[:2]
    if operation is reductions.norm:
        given = dict(zip(options[2], tensors[1:-1]))
        axes = reductions.default_norm_axes(name, x.dim(), [each.dim() for each in given.values()], axis)
        normalise = rms_norm if name == "rms_norm" else layer_norm
        return normalise(x, given.get("weight"), given.get("bias"), tensors[-1], axes, dtype, runs_on)
    axes, keepdims = reductions.reduced_axes(name, axis, x.dim()), options[2]
    if name == "sum":
        return total(x, axes, keepdims, dtype, runs_on)
    if name in reductions.POSITIONS:
        return (argmax if name == "argmax" else argmin)(x, axis, keepdims, runs_on)
    return (largest if name == "max" else least)(x, axes, keepdims, runs_on)


def _wide(tensor: Tensor, *others: Tensor) -> Tensor:
    return tensor.to(torch.float64 if any(each.dtype == torch.float64 for each in (tensor, *others)) else torch.float32)


def _spread(gradient: Tensor, shape: Sequence[int], axis: Axes) -> Tensor:
    """A result's gradient, at each of the elements that went into it."""
    axes = reductions.reduced_axes("sum", axis, len(shape))
    return gradient.reshape(reductions.reduced_shape("sum", tuple(shape), axes, True)).expand(shape)


def sum_gradient(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    x, axis = context.inputs[:2]
    return (_spread((gradient if x.dtype.is_complex else torch.real(gradient)).to(x.dtype), x.shape, axis),)


def extreme_gradient(extreme: Any, context: Any, gradient: Tensor) -> tuple[Any, ...]:
    """Equal elements share it, as in `torch.amax`."""
    (x,), (_, axis, _, runs_on) = context.saved_tensors, context.inputs
    wins = x == extreme(x.detach(), axis, True, runs_on)
    return ((_spread(_wide(gradient), x.shape, axis) * wins / total(wins, axis, True, None, runs_on)).to(x.dtype),)


def softmax_gradient(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    (x,), (_, axis, _, runs_on) = context.saved_tensors, context.inputs
    gradient = _wide(gradient, x)
    y = softmax(x, axis, gradient.dtype, runs_on)
    return ((y * (gradient - total(y * gradient, axis, True, None, runs_on))).to(x.dtype),)


def norm_gradients(centres: bool, context: Any, gradient: Tensor) -> tuple[Any, ...]:
    (x, weight), (_, _, bias, eps, axis, _, runs_on) = context.saved_tensors, context.inputs
    axes, gradient = reductions.reduced_axes("sum", axis, x.dim()), _wide(gradient, x)
    others = [number for number in range(x.dim()) if number not in axes]

    def mean(tensor: Tensor) -> Tensor:
        return total(tensor, axes, True, None, runs_on) / math.prod(x.shape[number] for number in axes)

    def centred(tensor: Tensor) -> Tensor:
        return tensor - mean(tensor) if centres else tensor

    rows = centred(_wide(x, gradient))
    scale = torch.rsqrt(mean(rows * rows) + eps)
    unit, weighted, of_weight, of_bias = rows * scale, gradient, None, None
    if weight is not None:
        weighted = gradient * _spread(weight.to(gradient.dtype), x.shape, others)
        of_weight = (
            total(gradient * unit, others, False, weight.dtype, runs_on) if context.needs_input_grad[1] else None
        )
    if bias is not None and context.needs_input_grad[2]:
        of_bias = total(gradient, others, False, bias.dtype, runs_on)
    return (scale * (centred(weighted) - unit * mean(weighted * unit))).to(x.dtype), of_weight, of_bias
