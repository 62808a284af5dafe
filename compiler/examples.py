"""An example launch for when the user gives none."""

from collections.abc import Mapping

from tilekernel.core import launch_facts
from tilekernel.core.records import Interface
from tilekernel.passes.targets.table import target_named

_ELEMENTS = 1 << 24


def typical_example(interface: Interface, target: str, given: Mapping[str, int] | None = None) -> dict[str, int]:
    """Large, dense and aligned tensors in device memory. `given` overrides any size, scalar or launch fact."""
    shapes = {parameter.name: parameter.shape for parameter in interface.parameters if parameter.shape is not None}
    values = {str(launch_facts.UNITS): target_named(target).typical_units, str(launch_facts.ALIASED): 0}
    values |= {
        p.name: 1 for p in interface.parameters if p.shape is None and not (p.type.is_float or p.type.is_complex)
    }
    for size in interface.sizes:
        ranks = [
            sum(extent.constant is None for extent in shape)
            for shape in shapes.values()
            if any(size in extent.symbols for extent in shape)
        ]
        values[size] = 1 << max((_ELEMENTS.bit_length() - 1) // max(ranks, default=2), 2)
    values |= given or {}
    for name, shape in shapes.items():
        values.setdefault(str(launch_facts.misalignment(name)), 0)
        values.setdefault(str(launch_facts.memory(name)), int(launch_facts.Memory.DEVICE))
        dense = 1
        for axis in reversed(range(len(shape))):
            dense = values.setdefault(str(launch_facts.stride(name, axis)), dense) * shape[axis].evaluate(values)
    return values
