"""Puts a drawn tensor on a device with any strides, for the commands that check or time a call."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core import launch_facts
from tilekernel.core.errors import Error
from tilekernel.core.records import Interface, Parameter
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.arrays.numpy_arrays import address_of
from tilekernel.runtime.arrays.resident import ResidentArray
from tilekernel.runtime.device import Device
from tilekernel.shapes import Shape, layout_facts, tensors_of


class PlacedTensor:
    """A tensor with the strides and misalignment in `facts`, on the host and on the device."""

    def __init__(self, device: Device, tensor: Parameter, values: NDArray[Any], facts: Mapping[str, int]) -> None:
        strides = [facts[str(launch_facts.stride(tensor.name, axis))] for axis in range(values.ndim)]
        layout = Layout.of(tensor.type, values.shape, strides)
        low, high = layout.span
        if high - low >= 1 << 60:
            raise Error(f"with these strides {tensor.name} would span {high - low} bytes, which no memory holds")
        self._bytes = np.zeros(high - low, np.uint8)
        self.initial: NDArray[Any] = np.ndarray(layout.shape, values.dtype, self._bytes, -low, layout.byte_strides)
        self.initial[...] = values
        room = Layout.of(tensor.type, (tensor.type.count_in(high - low + launch_facts.ALIGNMENT),))
        memory = ResidentArray.empty(device, room, tensor.name)
        misalignment = tensor.type.nbytes(facts[str(launch_facts.misalignment(tensor.name))])
        self._start = memory.address + (misalignment + low - memory.address) % launch_facts.ALIGNMENT
        self.resident = ResidentArray(device, self._start - low, layout, memory)
        self.reset()

    def reset(self) -> None:
        self.resident.device.upload(self._start, address_of(self._bytes), self._bytes.nbytes, 0)


def place_tensors(
    device: Device, interface: Interface, arguments: Mapping[str, Any], layouts: Shape
) -> dict[str, PlacedTensor]:
    """`arguments` has an array or a number for every parameter and size."""
    facts = layout_facts(interface, arguments, layouts)
    return {
        tensor.name: PlacedTensor(device, tensor, arguments[tensor.name], facts) for tensor in tensors_of(interface)
    }
