"""Closes two ways in which PyTorch gives a custom operator a wrong derivative without a word.

In forward mode it takes the results for constants. And a gradient passes through a tensor that the operator wrote as
if nothing had changed it.
"""

from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.runtime.arrays import library_of


def guard_derivatives(operator: Any) -> None:
    """Puts checks around the autograd kernel of what `torch.library.custom_op` returned."""
    import torch
    from torch.utils._pytree import tree_leaves

    overload, forward_mode, library = operator._opoverload, torch.autograd.forward_ad, library_of(torch.Tensor)
    written = [at for at, argument in enumerate(overload._schema.arguments) if argument.is_write]
    usual = torch._library.autograd.make_autograd_impl(overload, operator)
    assert library is not None

    def guarded(keys: Any, *arguments: Any) -> Any:
        if forward_mode._current_level >= 0:
            tensors = (each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor))
            if any(forward_mode.unpack_dual(tensor).tangent is not None for tensor in tensors):
                raise LaunchError(f"{overload.name()} has no forward-mode derivative, and an argument has a tangent")
        results = usual(keys, *arguments)
        if written and (tracked := [arguments[at] for at in written if arguments[at].requires_grad]):
            library.mark_written(tracked)
        return results

    for key in ("AutogradCPU", "AutogradCUDA"):
        operator._lib.impl(operator._name, guarded, key, with_keyset=True)
