"""One call that every candidate makes: its tensors on the device, and the result that it must give."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.errors import LaunchError
from tilekernel.core.records import Interface, Launch, Parameter, Variant
from tilekernel.kernel import Kernel
from tilekernel.placed import PlacedTensor
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.runtime.device import Device

Arguments = Mapping[str, Any]  # a NumPy array or a number for every parameter and size

# Says how a written tensor differs from the right one, if it does.
Judge = Callable[[Parameter, NDArray[Any], NDArray[Any]], str | None]

_POISON = 7  # in an `out`, so that a zero that is never written is missed


class Workload:
    """Candidates are checked on `checked` and timed on `timed`, which may be the same.

    `reference` works out the right result in place. Without it, the first result, that of the default schedule,
    counts as right.
    """

    def __init__(
        self,
        device: Device,
        interface: Interface,
        facts: Mapping[str, int],
        checked: Arguments,
        timed: Arguments,
        reference: Callable[[dict[str, Any]], None] | None,
        judge: Judge,
    ) -> None:
        self.device, self.interface, self.facts, self._judge = device, interface, facts, judge
        self._written = [parameter for parameter in interface.parameters if parameter.mode != "in"]
        if empty := [name for name, value in checked.items() if isinstance(value, np.ndarray) and not value.size]:
            raise LaunchError(f"{empty[0]} is empty at these sizes, so there is nothing to tune")
        self._placed = self._place(checked)
        self._checked = {**checked, **{name: tensor.resident for name, tensor in self._placed.items()}}
        self._timed = self._checked
        if timed is not checked:
            self._timed = {**timed, **{name: tensor.resident for name, tensor in self._place(timed).items()}}
        self._right: dict[str, Any] = {}
        self._accepted: dict[str, bytes] = {}
        if reference:
            self._right = {**checked, **{name: tensor.initial for name, tensor in self._placed.items()}}
            self._right |= {parameter.name: self._right[parameter.name].copy() for parameter in self._written}
            reference(self._right)

    def _place(self, arguments: Arguments) -> dict[str, PlacedTensor]:
        tensors = [parameter for parameter in self.interface.parameters if parameter.shape is not None]
        poisoned = {p.name: np.full_like(arguments[p.name], _POISON) for p in tensors if p.mode == "out"}
        return {p.name: PlacedTensor(self.device, p, {**arguments, **poisoned}[p.name], self.facts) for p in tensors}

    def _kernel(self, variant: Variant) -> Kernel:
        return Kernel(Bundle("", (BundledKernel(self.interface, (variant,)),)), self.interface.name, self.device)

    def launches(self, variant: Variant) -> Hashable:
        """Equal for variants that make the device do the very same."""
        steps = [step for step in variant.steps if isinstance(step, Launch)]
        facts = variant.completed(self.facts)
        return variant.code, tuple((step.groups.evaluate(facts), step.arguments, step.lds_bytes) for step in steps)

    def call(self, variant: Variant) -> Callable[[], object]:
        return partial(self._kernel(variant), **self._timed)

    def check(self, variant: Variant) -> str | None:
        """How its result is wrong, if it is."""
        for parameter in self._written:
            self._placed[parameter.name].reset()
        self._kernel(variant)(**self._checked)
        for parameter in self._written:
            got = self._placed[parameter.name].resident.to_numpy()
            # Most candidates give the same bits, and comparing those is far quicker than judging.
            if (bits := got.tobytes()) != self._accepted.get(parameter.name):
                if fault := self._judge(parameter, got, self._right.setdefault(parameter.name, got)):
                    return fault
                self._accepted[parameter.name] = bits
        return None
