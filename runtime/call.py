"""All that calls with one signature share: their checks are done, and their device and outputs are known.

What remains for each call depends on addresses: alignment, overlap and the kind of memory. Those pick the `Plan`.
"""

import ctypes
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tilekernel.core import launch_facts
from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import ALIGNMENT, Memory
from tilekernel.core.records import Interface, Variant
from tilekernel.runtime.arrays import library_of
from tilekernel.runtime.arrays.library import Layout, UnusableArray
from tilekernel.runtime.binding import Binding, bind
from tilekernel.runtime.device import Device
from tilekernel.runtime.devices import default_device, open_device, split_name
from tilekernel.runtime.gpu import Gpu
from tilekernel.runtime.overlap import Footprint, may_share
from tilekernel.runtime.plan import Plan, Words
from tilekernel.runtime.staging import HostTensor, staged

# Gives a variant whose guards hold, for a device and the values of a call's sizes, scalars and launch facts.
VariantFinder = Callable[[Device, Mapping[str, int]], Variant]

_PLANS_KEPT = 256


class Call:
    """Its words are those of `arguments`, in their order, and then the addresses of the outputs that it allocates."""

    def __init__(
        self, interface: Interface, arguments: Mapping[str, Any], device: str | Device | None, find: VariantFinder
    ) -> None:
        binding = bind(interface, arguments)
        self._parameters = {parameter.name: parameter for parameter in interface.parameters}
        self._values, self._find = binding.values, find
        self._slots = {name: slot for slot, name in enumerate(arguments)}
        self._slots |= {name: len(arguments) + count for count, name in enumerate(binding.missing)}
        self.device = _choose_device(device, interface, binding, arguments)
        self._layouts = dict(binding.layouts)
        self._prepare_outputs(binding, arguments)
        self._prepare_streams(binding)
        self._prepare_placement(binding)
        self._results = [self._slots[p.name] for p in interface.parameters if p.mode == "out"]
        self._plans: dict[Hashable, Plan] = {}

    def _prepare_outputs(self, binding: Binding, arguments: Mapping[str, Any]) -> None:
        """They are of the library of the first array on this device, else on any, else on the host."""
        places = {name: layout.place for name, layout in binding.layouts.items()}
        like = min(places, key=lambda name: (places[name] != self.device.name, places[name] is None), default=None)
        library = library_of(np.ndarray) if like is None else binding.libraries[like]
        assert library is not None
        self._library = library
        self._place = self.device.name if like is not None and places[like] else None
        self._outputs: list[tuple[str, Callable[[], tuple[Any, int]], int]] = []  # with the bytes to zero
        for name, shape in binding.missing.items():
            parameter = self._parameters[name]
            layout = self._layouts[name] = Layout.of(parameter.type, shape, place=self._place)
            try:
                allocate = library.allocator(layout, None if like is None else arguments[like])
            except UnusableArray as reason:
                raise LaunchError(f"{name} {reason}") from None
            self._outputs.append((name, allocate, 0 if parameter.fully_written else layout.span[1]))

    def _prepare_streams(self, binding: Binding) -> None:
        """Arrays whose own work is not on the stream of the launch are waited for, and then the launch is."""
        self._current_stream = self._library.stream_getter(self._place) if self._place else lambda: 0
        owners = {
            (binding.libraries[name], place) for name, layout in binding.layouts.items() if (place := layout.place)
        }
        self._others = [
            (self.device if place == self.device.name else open_device(place), library.stream_getter(place))
            for library, place in owners
            if not library.has_streams or (library, place) != (self._library, self._place)
        ]
        self._on_host = [
            HostTensor(self._parameters[name], layout, self._slots[name], name in binding.missing)
            for name, layout in self._layouts.items()
            if layout.place is None
        ]

    def _prepare_placement(self, binding: Binding) -> None:
        filled = {name: layout for name, layout in self._layouts.items() if layout.count}
        self._address_slots = [self._slots[name] for name in filled]
        self._atomic_slots = [self._slots[name] for name in filled if self._parameters[name].atomic_target]
        # Two tensors' spans meet where the gap between their addresses lies strictly between the two numbers.
        spans = {name: layout.span for name, layout in filled.items() if name not in binding.missing}
        self._pairs = [
            (self._slots[written], self._slots[other], other_low - high, other_high - low)
            for written, (low, high) in spans.items()
            if self._parameters[written].mode != "in"
            for other, (other_low, other_high) in spans.items()
            if other != written
        ]

    def run(self, arguments: Sequence[Any], words: Words, given_stream: int | None) -> Any:
        """Returns the `out` tensors: one, a tuple, or `None`."""
        stream = self._current_stream() if given_stream is None else given_stream
        if self._outputs:
            arguments = list(arguments)
            if given_stream is None or self._place is None:
                self._allocate(arguments, words, stream)
            else:
                with self._library.using_stream(stream, self._place):
                    self._allocate(arguments, words, stream)
        if self._on_host or self._others:
            self._run_and_wait(words, stream)
        else:
            self.plan(words).run(words, stream)
        results = self._results
        if len(results) == 1:
            return arguments[results[0]]
        return tuple(arguments[slot] for slot in results) or None

    def _allocate(self, arguments: list[Any], words: Words, stream: int) -> None:
        for name, allocate, bytes_to_zero in self._outputs:
            try:
                array, address = allocate()
            except UnusableArray as reason:
                raise LaunchError(f"{name} {reason}") from None
            except Exception as error:  # each library has its own error for lack of memory
                layout = self._layouts[name]
                raise LaunchError(f"cannot allocate {name} as {layout.element}{list(layout.shape)}: {error}") from error
            arguments.append(array)
            words.append(address)
            if bytes_to_zero and self._place:
                self.device.zero(address, bytes_to_zero, stream)
            elif bytes_to_zero:
                ctypes.memset(address, 0, bytes_to_zero)

    def _run_and_wait(self, words: Words, stream: int) -> None:
        if isinstance(self.device, Gpu) and self.device.is_capturing(stream):
            raise LaunchError("a graph can capture a call only if its arrays are all of one library and on one GPU")
        for device, current_stream in self._others:
            device.synchronize(current_stream())
        with staged(self.device, self._on_host, words, stream):
            self.plan(words).run(words, stream)

    def plan(self, words: Words) -> Plan:
        placement: list[Hashable] = []
        for slot in self._address_slots:
            placement.append(words[slot] % ALIGNMENT)
        for written, other, below, above in self._pairs:
            if below < words[written] - words[other] < above:
                placement.append((written, other, words[written] - words[other]))
        for slot in self._atomic_slots:
            placement.append(self.device.memory_kind(words[slot]))
        key = tuple(placement)
        plan = self._plans.get(key)
        if plan is None:
            facts = self._facts(words)
            plan = Plan(self.device, self._find(self.device, facts), facts, self._layouts, self._slots, words)
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _facts(self, words: Words) -> dict[str, int]:
        facts = {**self._values, str(launch_facts.UNITS): self.device.units}
        footprints = {}
        for name, layout in self._layouts.items():
            address, size = words[self._slots[name]] if layout.count else 0, layout.element.whole_bytes
            if address % size:
                raise LaunchError(
                    f"{name} is at the address {address:#x}, which is not aligned to its {size}-byte elements"
                )
            footprints[self._slots[name]] = Footprint.of(layout, address)
            facts[str(launch_facts.misalignment(name))] = address % ALIGNMENT // size
            facts |= {str(launch_facts.stride(name, axis)): stride for axis, stride in enumerate(layout.strides)}
            if self._parameters[name].atomic_target:
                kind = self.device.memory_kind(address) if layout.count else Memory.DEVICE
                if kind is None:
                    raise LaunchError(f"{name} is in memory that {self.device.name} cannot reach")
                facts[str(launch_facts.memory(name))] = int(kind)
        aliased = any(may_share(footprints[written], footprints[other]) for written, other, _, _ in self._pairs)
        facts[str(launch_facts.ALIASED)] = int(aliased)
        return facts


def _choose_device(
    wanted: str | Device | None, interface: Interface, binding: Binding, arguments: Mapping[str, Any]
) -> Device:
    """Where the user says. What that leaves open is settled by where the first written array lives."""
    written_first = sorted(interface.parameters, key=lambda parameter: parameter.mode == "in")
    layouts = ((p.name, binding.layouts[p.name]) for p in written_first if p.name in binding.layouts)
    places = {name: layout.place for name, layout in layouts if layout.place}
    if isinstance(wanted, Device):
        device = wanted
    else:
        kind, index = (None, None) if wanted is None else split_name(wanted)
        holder = next((name for name in places if index is None and kind in (None, split_name(places[name])[0])), None)
        if holder is not None:
            own = getattr(arguments[holder], "device", None)
            device = own if isinstance(own, Device) else open_device(places[holder])
        else:
            device = default_device() if wanted is None else open_device(wanted)
    for name, place in places.items():
        if place == device.name:
            continue
        kind, index = split_name(place)
        if not (isinstance(device, Gpu) and kind == split_name(device.name)[0] and device.enable_peer(index or 0)):
            raise LaunchError(f"{name} is on {place}, which a kernel on {device.name} cannot reach")
    return device
