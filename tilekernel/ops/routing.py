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

        if torch.compiler.is_dynamo_compiling() and any(isinstance(each, torch.Tensor) for each in (*arguments, out)):
            return _as_operator(operation, arguments, out, device, options)
        return hidden_from_dynamo(run)(operation, arguments, out, device, options)
    # A fast path declines any call that PyTorch must see, so a warm call need not ask.
    if (result := operation.run_warm(arguments, out, device, options)) is not NotImplemented:
        return result
    if (tensors := _tensors_among(*arguments, out)) and (_needs_operator(tensors) or _starts_with_number(arguments)):
        return _as_operator(operation, arguments, out, device, options)
    return operation.run_cold(arguments, out, device, options)


def _tensors_among(*values: Any) -> list[Any]:
    torch = sys.modules.get("torch")
    return [] if torch is None else [value for value in values if isinstance(value, torch.Tensor)]


def _needs_operator(tensors: Sequence[Any]) -> bool:
    torch = sys.modules["torch"]
    forward_mode = torch.autograd.forward_ad
    if forward_mode._current_level >= 0 and any(forward_mode.unpack_dual(t).tangent is not None for t in tensors):
        raise LaunchError("tilekernel.ops has no forward-mode derivatives, and an argument has a tangent")
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        raise LaunchError("tilekernel.ops has no rules for the transforms of torch.func, such as vmap and grad")
    if is_watched():
        return True
    if any(type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for tensor in tensors):
        return False  # such as a DTensor, which a plain call refuses with advice
    return any((t.requires_grad and torch.is_grad_enabled()) or t.is_conj() or t.is_neg() for t in tensors)


def _starts_with_number(arguments: Sequence[Any]) -> bool:
    """A plain call would make it a NumPy array, and as the first array it would make the result one too."""
    return bool(arguments) and isinstance(arguments[0], int | float | complex)


def _as_operator(
    operation: Operation, arguments: Sequence[Any], out: Any, device: Where, options: tuple[Any, ...]
) -> Any:
    from tilekernel.ops import pytorch

    return pytorch.call(operation, arguments, out, device, options)
