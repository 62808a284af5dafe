"""How a plain call meets PyTorch's tracers, none of which can see a launch.

`torch.compile` breaks its graph. A dispatch mode that only watches is shown the call as an operator. Any other tracer
would leave the call out of its graph, so there the call is refused.
"""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from tilekernel.core.errors import LaunchError
from tilekernel.core.records import Interface
from tilekernel.runtime.arrays import describe
from tilekernel.runtime.binding import bind, name_arguments

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_SCHEMA = "call(int kernel, str[] names, Tensor[] read, Tensor(a!)[] written, Scalar[] scalars) -> Tensor[]"
_numbers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by which the operator knows a kernel
_new_numbers = itertools.count()


def dynamo_is_imported() -> bool:
    """Code that Dynamo traces asks this. Shown `sys.modules` itself, it fails if anything is imported meanwhile."""
    return "torch._dynamo" in sys.modules


# What `torch.compiler.assume_constant_result` does, without importing PyTorch.
dynamo_is_imported._dynamo_marked_constant = True  # type: ignore[attr-defined]


def dynamo_is_watching() -> bool:
    """Ask only if `dynamo_is_imported`."""
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    # Dynamo runs a frame that holds no tensor untraced, but its callback would still trace the callees.
    frames = torch._C._dynamo.eval_frame
    try:
        callback = frames.get_eval_frame_callback()
    except AttributeError:  # an older PyTorch tells it only in exchange for another
        frames.set_eval_frame(callback := frames.set_eval_frame(None))
    return bool(callback)


def hidden_from_dynamo(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    import torch

    hidden: Callable[_Parameters, _Result] = torch.compiler.disable(function)
    return hidden


def never_traced(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Keeps `torch.compile` from tracing into a function, and from there into the compiler."""

    @wraps(function)
    def call(*positional: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        if dynamo_is_imported() and dynamo_is_watching():
            return hidden_from_dynamo(function)(*positional, **keywords)
        return function(*positional, **keywords)

    return call


def is_watched() -> bool:
    """Whether a tracer or a dispatch mode is active. Ask only once `torch` is imported."""
    state = sys.modules["torch"]._C
    keys = state.DispatchKey
    has_mode = state._len_torch_dispatch_stack() and not state._dispatch_tls_is_dispatch_key_excluded(keys.Python)
    return bool(has_mode or state._dispatch_tls_is_dispatch_key_included(keys.PreDispatch) or state._is_tracing())


def intercept(kernel: Any, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Makes or refuses a call of a `Kernel` that a tracer or a dispatch mode watches. Otherwise `NotImplemented`."""
    torch = sys.modules.get("torch")
    if torch is None:
        return NotImplemented
    if not is_watched() or not any(isinstance(each, torch.Tensor) for each in (*positional, *keywords.values())):
        return NotImplemented
    state = torch._C
    if state._is_tracing():
        return _call_under_jit(kernel, positional, keywords)
    pre_dispatch = state._dispatch_tls_is_dispatch_key_included(state.DispatchKey.PreDispatch)
    tracing_modes = state._TorchDispatchModeKey.__members__.values()
    if pre_dispatch or any(state._get_dispatch_mode(key) is not None for key in tracing_modes):
        raise _refusal(kernel, "make_fx, torch.export or a fake tensor mode")
    return _call_as_operator(kernel, name_arguments(kernel.interface, positional, keywords))


def _refusal(kernel: Any, tracer: str) -> LaunchError:
    return LaunchError(
        f"{kernel.name} is called under {tracer}, which would leave a plain call out of its graph: "
        "use an operator from tilekernel.register_torch_op"
    )


def _call_under_jit(kernel: Any, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """`torch.jit.trace` records an `autograd.Function` as a whole, so inside one a call is not lost."""
    torch = sys.modules["torch"]
    # Forward gradients are off inside one, and also in inference mode.
    if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
        raise _refusal(kernel, "torch.jit.trace")
    tracer = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        return kernel(*positional, **keywords)
    finally:
        torch._C._set_tracing_state(tracer)


def _call_as_operator(kernel: Any, named: Mapping[str, Any]) -> Any:
    """Calls through the operator `tilekernel::call`, which takes only PyTorch's tensors and numbers."""
    torch, interface = sys.modules["torch"], kernel.interface
    given = {name: value for name, value in named.items() if value is not None}
    targets = {parameter.name for parameter in interface.parameters if parameter.mode != "in"}
    tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
    for name, tensor in tensors.items():
        describe(name, tensor, is_fp4=True)  # or a subclass would handle the operator in its own way
    read = {name: value for name, value in tensors.items() if name not in targets}
    written = {name: value for name, value in tensors.items() if name in targets}
    scalars = {name: v.item() if isinstance(v, np.generic) else v for name, v in given.items() if name not in tensors}
    if foreign := [name for name, value in scalars.items() if not _is_torch_scalar(value)]:
        bind(interface, named)  # for the usual error, if there is one
        raise LaunchError(f"{foreign[0]} is no PyTorch tensor or number, so a dispatch mode cannot follow this call")
    if kernel not in _numbers:
        _numbers[kernel] = next(_new_numbers)
    groups = [list(group.values()) for group in (read, written, scalars)]
    given |= zip(_left_out(interface, given), _operator()[0](_numbers[kernel], [*read, *written, *scalars], *groups))
    results = tuple(given[parameter.name] for parameter in interface.parameters if parameter.mode == "out")
    return results[0] if len(results) == 1 else results or None


def _is_torch_scalar(value: Any) -> bool:
    return -(1 << 63) <= value < 1 << 64 if isinstance(value, int) else isinstance(value, float | complex)


def _left_out(interface: Interface, given: Mapping[str, Any]) -> list[str]:
    return [p.name for p in interface.parameters if p.mode == "out" and p.name not in given]


def _run_operator(number: int, names: list[str], *groups: list[Any]) -> list[Any]:
    """Returns only the outputs that the call allocates."""
    kernel = next((kernel for kernel, its_number in list(_numbers.items()) if its_number == number), None)
    if kernel is None:
        raise LaunchError("the kernel of this recorded call is gone: use an operator from tilekernel.register_torch_op")
    given = dict(zip(names, itertools.chain(*groups)))
    results = kernel(**given)
    outputs = [parameter.name for parameter in kernel.interface.parameters if parameter.mode == "out"]
    by_name = dict(zip(outputs, results if isinstance(results, tuple) else [results]))
    return [by_name[name] for name in _left_out(kernel.interface, given)]


@cache
def _operator() -> tuple[Any, Any]:
    """The operator, and the library object that keeps it registered."""
    torch = sys.modules["torch"]
    library = torch.library.Library("tilekernel", "FRAGMENT")
    library.define(_SCHEMA)
    library.impl("call", _run_operator, "CompositeExplicitAutograd")
    library.impl("call", torch.library.fallthrough_kernel, "Autograd")
    return torch.ops.tilekernel.call.default, library
