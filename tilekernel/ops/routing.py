"""Sends a call through its PyTorch operator where autograd or a tracer must see it, and else straight to its kernel."""

import sys
from collections.abc import Sequence
from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.ops.operation import Operation
from tilekernel.ops.steps import Where
from tilekernel.tracing import dynamo_is_imported, dynamo_is_watching, hidden_from_dynamo, is_watched


def run(operation: Operation, arguments: Sequence[Any], out: Any, device: Where, options: tuple[Any, ...]) -> Any:
    if dynamo_is_imported() and dynamo_is_watching():
        import torch

        if torch.compiler.is_dynamo_compiling() and _has_operator(torch.Tensor, arguments, out):
            return _as_operator(operation, arguments, out, device, options)
        return hidden_from_dynamo(run)(operation, arguments, out, device, options)
    # A fast path declines any call that PyTorch must see, so a warm call need not ask.
    if (result := operation.run_warm(arguments, out, device, options)) is not NotImplemented:
        return result
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", ())
    if _has_operator(tensor_class, arguments, out) and _needs_operator(arguments, out):
        return _as_operator(operation, arguments, out, device, options)
    return operation.run_cold(arguments, out, device, options)


def _has_operator(tensor_class: Any, arguments: Sequence[Any], out: Any) -> bool:
    """Whether the call is on PyTorch's tensors. An operator cannot write into another library's array."""
    return any(isinstance(each, tensor_class) for each in (arguments if out is None else [out]))


def _needs_operator(arguments: Sequence[Any], out: Any) -> bool:
    torch = sys.modules["torch"]
    tensors, forward_mode = [t for t in (*arguments, out) if isinstance(t, torch.Tensor)], torch.autograd.forward_ad
    if forward_mode._current_level >= 0 and any(forward_mode.unpack_dual(t).tangent is not None for t in tensors):
        raise LaunchError("tilekernel.ops has no forward-mode derivatives, and an argument has a tangent")
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        raise LaunchError("tilekernel.ops has no rules for the transforms of torch.func, such as vmap and grad")
    if is_watched():
        return True
    if any(type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for tensor in tensors):
        return False  # such as a DTensor, which a plain call refuses with advice
    if out is None and isinstance(arguments[0], int | float | complex):
        return True  # a plain call would make a NumPy array of it, and so of the result
    is_lazy = any(tensor.is_conj() or tensor.is_neg() for tensor in tensors)
    return is_lazy or (torch.is_grad_enabled() and _passes_gradient(arguments, out))


def _passes_gradient(arguments: Sequence[Any], out: Any) -> bool:
    """A write into a leaf, such as a parameter, has no history to pass one to."""
    has_history = out is not None and (out if out._base is None else out._base).grad_fn is not None
    return has_history or any(getattr(each, "requires_grad", False) for each in arguments)


def _as_operator(
    operation: Operation, arguments: Sequence[Any], out: Any, device: Where, options: tuple[Any, ...]
) -> Any:
    from tilekernel.ops import pytorch

    return pytorch.call(operation, arguments, out, device, options)
