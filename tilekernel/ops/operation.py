"""Runs an operation, having decided how only once for each signature."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from tilekernel.core.errors import LaunchError
from tilekernel.ops import packing
from tilekernel.ops.steps import ForDevice, Step, StepCall, Where
from tilekernel.runtime.arrays import INSPECTORS, describe, is_host_scalar
from tilekernel.runtime.arrays.numpy_arrays import is_irregular, regular_copy
from tilekernel.runtime.call import FastPath, choose_device
from tilekernel.runtime.fast_paths import FastPaths

# Does with several calls what one kernel cannot. It takes the arguments, `out` and the device.
Procedure = Callable[[Sequence[Any], Any, Where], Any]

_NO_KEYWORDS: Mapping[str, Any] = {}

_SIGNATURES_KEPT = 1024


class Operation:
    """A planner, and what it decided for the latest signatures.

    The planner takes the layouts of the arrays and of `out`, then the options. `names` are what errors call the
    arrays and `out`; one with `{}` serves any number of arrays. The last `scalars` arguments are no arrays.
    """

    def __init__(self, planner: Callable[..., Step | ForDevice | Procedure], *names: str, scalars: int = 0) -> None:
        self._planner, self._names, self._scalars = planner, names, scalars
        self._plans: dict[Hashable, StepCall | Procedure] = {}
        self._fast_paths: dict[Hashable, FastPaths] = {}  # by the device and the options

    def __call__(self, arguments: Sequence[Any], out: Any, device: Where, *options: Any) -> Any:
        result = self.run_warm(arguments, out, device, options)
        return self.run_cold(arguments, out, device, options) if result is NotImplemented else result

    def run_warm(self, arguments: Sequence[Any], out: Any, device: Where, options: tuple[Any, ...]) -> Any:
        """Gives `NotImplemented`, having done nothing, unless a call like this one has left a fast path."""
        try:
            paths = self._fast_paths[device, options]
        except (KeyError, TypeError):
            return NotImplemented
        keywords = _NO_KEYWORDS if out is None else {"out": out}
        result = paths.last(arguments, keywords, None)
        return paths.run(arguments, keywords, None) if result is NotImplemented else result

    def run_cold(self, arguments: Sequence[Any], out: Any, device: Where, options: tuple[Any, ...]) -> Any:
        keywords = _NO_KEYWORDS if out is None else {"out": out}
        try:
            inspected = [INSPECTORS[type(each)](each) for each in (*arguments, *keywords.values())]
            signature = (device, options, len(arguments), *[part for part, _ in inspected])
            plan = self._plans.get(signature)
        except Exception:
            self._plan(arguments, out, device, options)  # names the argument that is wrong
            raise
        is_new = plan is None
        if plan is None:
            plan = _keep(self._plans, signature, self._plan(arguments, out, device, options))
        if not isinstance(plan, StepCall):
            return plan(arguments, out, device)
        result = plan.run(arguments, keywords, [word for _, word in inspected])
        if not is_new:
            paths = self._fast_paths.get((device, options)) or _keep(self._fast_paths, (device, options), FastPaths())
            paths.add(partial(_outside_autograd, plan), arguments, keywords)
        return result

    def _plan(self, arguments: Sequence[Any], out: Any, device: Where, options: Sequence[Any]) -> StepCall | Procedure:
        count = len(arguments) - self._scalars
        arrays, scalars = arguments[:count], arguments[count:]
        names = [self._names[min(n, len(self._names) - 2)].format(n) for n in range(count)]
        for name, array in zip([*names, self._names[-1]], [*arrays, out]):
            packing.refuse(name, array)
        if is_irregular(out) or any(map(_needs_copy, arrays)) or any(map(is_host_scalar, scalars)):
            return partial(self._call_on_copies, options)
        layouts = [describe(name, array)[1] for name, array in zip(names, arrays)]
        written = None if out is None else describe(self._names[-1], out)[1]
        plan = self._planner(layouts, written, *options)
        if isinstance(plan, ForDevice):
            given = {} if written is None else {self._names[-1]: (out, written)}
            device = choose_device(device, given | dict(zip(names, zip(arrays, layouts))))
            plan = plan.write(device)
        return StepCall(plan, arguments, out, device) if isinstance(plan, Step) else plan

    def _call_on_copies(self, options: Sequence[Any], arguments: Sequence[Any], out: Any, device: Where) -> Any:
        """For numbers as arrays and arrays as numbers, and for NumPy arrays that no device can address as they are."""
        count = len(arguments) - self._scalars
        copies = [regular_copy(np.asarray(each)) if _needs_copy(each) else each for each in arguments[:count]]
        copies += [each.item() if is_host_scalar(each) else each for each in arguments[count:]]
        if not is_irregular(out):
            return self(copies, out, device, *options)
        if not out.flags.writeable:
            raise LaunchError(f"{self._names[-1]} is read-only")
        out[...] = self(copies, regular_copy(out), device, *options)
        return out


def _needs_copy(array: Any) -> bool:
    return isinstance(array, Number | np.generic) or is_irregular(array)


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= _SIGNATURES_KEPT:
        table.clear()
    table[key] = value
    return value


def _outside_autograd(call: StepCall, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> FastPath:
    """A fast path that declines while PyTorch could want a derivative. Its own guard compares `requires_grad`."""
    path, torch = call.fast_path(arguments, keywords), sys.modules.get("torch")
    if torch is None:
        return path
    tracked = any(getattr(each, "requires_grad", False) for each in (*arguments, *keywords.values()))
    forward_mode, is_grad_enabled = torch.autograd.forward_ad, torch.is_grad_enabled

    def guarded(arguments: Sequence[Any], keywords: Mapping[str, Any], stream: int | None) -> Any:
        if forward_mode._current_level >= 0 or (tracked and is_grad_enabled()):
            return NotImplemented
        return path(arguments, keywords, stream)

    return guarded
