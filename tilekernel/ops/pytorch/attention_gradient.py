"""The gradients of `attention`. They work the probabilities out again, and hold all of them in memory."""

from typing import Any

import torch

from tilekernel.ops.pytorch import operators
from tilekernel.ops.pytorch.operators import Tensor


def attention_gradients(context: Any, gradient: Tensor) -> tuple[Any, ...]:
    q, k, v, mask = context.saved_tensors
    causal, scale, runs_on = context.inputs[4:]
    scale, wide = q.shape[-1] ** -0.5 if scale is None else scale, torch.promote_types(q.dtype, torch.float32)

    def product(a: Tensor, b: Tensor) -> Tensor:
        return operators.matmul(a.to(q.dtype), b, wide, runs_on)

    keys, values = (_for_each_head(each, gradient) for each in (k, v))
    scores = product(q, keys.mT) * scale
    if mask is not None:
        scores = torch.where(mask, scores, -torch.inf) if mask.dtype == torch.bool else scores + mask.to(wide)
    if causal:
        rows, columns = scores.shape[-2:]
        seen = scores.new_ones((rows, columns), dtype=torch.bool).tril((columns - rows) * (causal == "lower_right"))
        scores = torch.where(seen, scores, -torch.inf)
    sees_none = (scores == -torch.inf).all(-1, keepdim=True)
    weights = torch.where(sees_none, 0, torch.where(sees_none, 0, scores).softmax(-1))
    by_weight = product(gradient, values.mT)
    by_score = weights * (by_weight - (weights * by_weight).sum(-1, keepdim=True))
    return (
        _summed_to(product(by_score, keys) * scale, q),
        _summed_to(product(by_score.mT, q) * scale, k),
        _summed_to(product(weights.mT, gradient), v),
        _summed_to(by_score, mask) if mask is not None and mask.requires_grad else None,
    )


def _is_grouped(tensor: Tensor, like: Tensor) -> bool:
    return bool(tensor.dim() > 2 and 1 < tensor.shape[-3] < like.shape[-3])


def _for_each_head(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.repeat_interleave(like.shape[-3] // tensor.shape[-3], -3) if _is_grouped(tensor, like) else tensor


def _summed_to(gradient: Tensor, tensor: Tensor) -> Tensor:
    """Over the heads of a group, and over the axes that the tensor is broadcast along."""
    if _is_grouped(tensor, gradient):
        gradient = gradient.unflatten(-3, (tensor.shape[-3], -1)).sum(-3)
    return gradient.sum_to_size(tensor.shape).to(tensor.dtype)
