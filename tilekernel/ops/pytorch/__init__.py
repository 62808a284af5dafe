"""Importing this registers `torch.ops.tilekernel.*`.

`call` turns a call of `tilekernel.ops` into one of its operator. `torch.compile` traces all that it does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilekernel.core.errors import LaunchError
from tilekernel.kernel import device_name
from tilekernel.ops import attending, grouping, indexing, joins, moves, padding, products, reductions
from tilekernel.ops.arguments import axis_number, named_type, permutation, width_pairs
from tilekernel.ops.operation import Operation
from tilekernel.ops.pytorch import gradients, operators, reducing
from tilekernel.ops.pytorch.operators import Tensor
from tilekernel.ops.steps import Where

gradients.register()


def call(operation: Operation, arguments: Sequence[Any], out: Any, device: Where, options: tuple[Any, ...]) -> Tensor:
    like = next(each for each in (*arguments, out) if isinstance(each, torch.Tensor))
    if operation is padding.pad:
        return _stored(_pad(_tensor(arguments[0], like), arguments[1], options[0], device_name(device)), out)
    if operation is reductions.reduce or operation is reductions.softmax or operation is reductions.norm:
        count, dtype = len(arguments) - (operation is reductions.norm), _result_type(options[-1], out)
        given = [*(_tensor(each, like) for each in arguments[:count]), *arguments[count:]]
        return _stored(reducing.call(operation, given, options, dtype, device_name(device)), out)
    tensors = [_tensor(each, like) for each in arguments]
    if operation is padding.extend:
        return _stored(_extend(tensors[0], options[0], options[1], device_name(device)), out)
    if operation is indexing.scatter_add:
        return _scatter_add(out, tensors[0], tensors[1], options[0], device_name(device))
    if operation is attending.attention:
        attending.check_options(*options)
        alignment, scale = "upper_left" if options[0] is True else options[0] or None, options[1]
        mask = tensors[3] if len(tensors) > 3 else None
        return _stored(operators.attention(*tensors[:3], mask, alignment, scale, device_name(device)), out)
    if operation is indexing.gather:
        axis = axis_number(options[0], tensors[0].dim() or 1)
        return _stored(operators.gather(tensors[0], tensors[1], axis, device_name(device)), out)
    dtype = _result_type(options[-1], out)
    return _stored(_converting(operation, tensors, options, dtype, device_name(device)), out)


def _converting(
    operation: Operation, tensors: list[Tensor], options: tuple[Any, ...], dtype: Any, runs_on: str | None
) -> Tensor:
    """For the operations whose last option is a type."""
    if not tensors:
        raise LaunchError("there must be at least one array")
    if operation is moves.copy:
        return operators.copy(tensors[0], dtype, runs_on)
    if operation is moves.permute:
        return operators.permute(tensors[0], permutation(options[0], tensors[0].dim()), dtype, runs_on)
    if operation is joins.join:
        return operators.join(tensors, axis_number(options[0], tensors[0].dim()), dtype, runs_on)
    if operation is products.matmul:
        return operators.matmul(tensors[0], tensors[1], dtype, runs_on)
    if operation is grouping.grouped_matmul:
        return operators.grouped_matmul(tensors[0], tensors[1], tensors[2], dtype, runs_on)
    if operation is products.einsum:
        return operators.einsum(options[0], tensors, dtype, runs_on)
    names, sizes = [name for name, _ in options[1]], [size for _, size in options[1]]
    if not all(name.isidentifier() for name in names):
        raise LaunchError(f"lengths are given for {names}, which are not all names of axes")
    is_list = operation is joins.rearrange_list
    return operators.rearrange(tensors, is_list, options[0], " ".join(names), sizes, dtype, runs_on)


def _pad(src: Tensor, value: Any, widths: Any, runs_on: str | None) -> Tensor:
    if isinstance(value, torch.Tensor) and value.requires_grad:
        raise LaunchError("pad has no gradient for its value: pass a number")
    pairs = width_pairs(widths, src.dim(), (int, torch.SymInt))
    number = value.item() if isinstance(value, (np.generic, np.ndarray, torch.Tensor)) else value
    return operators.pad(src, [pair[0] for pair in pairs], [pair[1] for pair in pairs], number, runs_on)


def _extend(src: Tensor, widths: Any, mode: str, runs_on: str | None) -> Tensor:
    pairs = width_pairs(widths, src.dim(), (int, torch.SymInt))
    padding.check_mode(mode, src.shape, pairs)
    return operators.extend(src, [pair[0] for pair in pairs], [pair[1] for pair in pairs], mode, runs_on)


def _scatter_add(target: Tensor, indices: Tensor, src: Tensor, axis: int, runs_on: str | None) -> Tensor:
    axis = axis_number(axis, target.dim() or 1)
    if torch.is_grad_enabled() and (target.requires_grad or src.requires_grad):
        return target.copy_(operators.scatter_add(target, indices, src, axis, runs_on))
    operators.scatter_add_(target, indices, src, axis, runs_on)
    return target


def _tensor(value: Any, like: Tensor) -> Tensor:
    """Another library's array becomes a tensor, and a number one of the type that NumPy would give it."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, (int, float, complex)):
        wide = torch.float64 if isinstance(value, float) else torch.complex128 if isinstance(value, complex) else None
        return torch.full((), value, dtype=wide, device=like.device)
    if isinstance(value, (np.ndarray, np.generic)):
        return torch.as_tensor(value.copy(), device=like.device)
    if not hasattr(value, "__dlpack__"):
        raise LaunchError(f"an argument must be an array (NumPy, or any with DLPack), not {type(value).__name__}")
    return torch.from_dlpack(value)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _torch_type(dtype: Any) -> Any:
    return operators.torch_type(named_type(dtype))


def _result_type(dtype: Any, out: Tensor) -> Any:
    return _torch_type(dtype) if dtype is not None else None if out is None else out.dtype


def _stored(result: Tensor, out: Tensor) -> Tensor:
    """Autograd and tracers follow a result into `out` only through PyTorch's own copy."""
    if out is None:
        return result
    if out.dtype != result.dtype or out.shape != result.shape:
        raise LaunchError(f"out is {out.dtype}{list(out.shape)}, but the result is {result.dtype}{list(result.shape)}")
    return out.copy_(result)
