"""All that calls with one signature share: their checks are done, and their device and outputs are known.

What remains for each call depends on addresses. A `Planner` picks the `Plan` by those.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tilekernel.core.errors import LaunchError
from tilekernel.core.records import Interface
from tilekernel.runtime.arrays import INTEGERS, library_of
from tilekernel.runtime.arrays.library import Layout, Library, UnusableArray
from tilekernel.runtime.binding import Binding, View, bind
from tilekernel.runtime.device import Device
from tilekernel.runtime.devices import default_device, open_device, split_name
from tilekernel.runtime.function_builder import FunctionBuilder, argument, list_of, tuple_of, word
from tilekernel.runtime.gpu import Gpu
from tilekernel.runtime.placement import Operand, Planner, VariantFinder
from tilekernel.runtime.plan import Plan, Words
from tilekernel.runtime.staging import Cropping, staged

# Takes a call's positional arguments, its keywords and its stream, and gives its result. For a call that is not like
# the one that it was made from, it does nothing and gives `NotImplemented`.
FastPath = Callable[[Sequence[Any], Mapping[str, Any], int | None], Any]

_PLANNERS_KEPT = 16


class Call:
    """Its words are those of `arguments`, in their order, and then the addresses of the outputs that it allocates."""

    def __init__(
        self,
        interface: Interface,
        arguments: Mapping[str, Any],
        device: str | Device | None,
        find: VariantFinder,
        views: Mapping[str, View] | None = None,
        cropping: Cropping | None = None,
    ) -> None:
        binding = bind(interface, arguments, views)
        self._parameters = {parameter.name: parameter for parameter in interface.parameters}
        self._slots = {name: slot for slot, name in enumerate(arguments)}
        self._slots |= {name: len(arguments) + count for count, name in enumerate(binding.missing)}
        written_first = sorted(binding.layouts, key=lambda name: self._parameters[name].mode == "in")
        self.device = choose_device(device, {name: (arguments[name], binding.layouts[name]) for name in written_first})
        self._given: dict[Library, list[Operand]] = {}
        for name, layout in binding.layouts.items():
            self._given.setdefault(binding.libraries[name], []).append(self._operand(name, layout, is_new=False))
        self._prepare_outputs(binding, arguments)
        self._prepare_streams(binding)
        given = (operand for operands in self._given.values() for operand in operands)
        self._operands = (*given, *(operand for operand, _ in self._outputs))
        self._waits = bool(self._others) or any(operand.layout.place is None for operand in self._operands)
        self._results = [self._slots[p.name] for p in interface.parameters if p.mode == "out"]
        self._parts = cropping.parts(self._operands, binding.values) if cropping else {}
        new_planner = partial(Planner, self.device, slots=self._slots, values=binding.values)

        @lru_cache(maxsize=_PLANNERS_KEPT)
        def planner_for(operands: tuple[Operand, ...], cropped: tuple[str, ...]) -> Planner:
            """For operands that staging has packed, or cropped."""
            return new_planner(operands, find=cropping.finder(cropped) if cropping and cropped else find)

        self._planner, self._planner_for = new_planner(self._operands, find=find), planner_for

    def _operand(self, name: str, layout: Layout, is_new: bool) -> Operand:
        return Operand(self._parameters[name], layout, self._slots[name], is_new)

    def _prepare_outputs(self, binding: Binding, arguments: Mapping[str, Any]) -> None:
        """They are of the library of the first array on this device, else on any, else on the host."""
        places = {name: layout.place for name, layout in binding.layouts.items()}
        like = min(places, key=lambda name: (places[name] != self.device.name, places[name] is None), default=None)
        library = library_of(np.ndarray) if like is None else binding.libraries[like]
        assert library is not None
        self._library = library
        self._place = self.device.name if like is not None and places[like] else None
        self._outputs: list[tuple[Operand, Callable[[], tuple[Any, int]]]] = []
        for name, shape in binding.missing.items():
            layout = whole = Layout.of(self._parameters[name].type, shape, place=self._place)
            if (view := binding.views.get(name)) and view.allocated:
                layout, whole = view.of(layout), replace(view.allocated, place=self._place)
            try:
                allocate = library.allocator(whole, None if like is None else arguments[like])
            except UnusableArray as reason:
                raise LaunchError(f"{name} {reason}") from None
            self._outputs.append((self._operand(name, layout, is_new=True), allocate))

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

    def run(self, arguments: Sequence[Any], words: Words, given_stream: int | None) -> Any:
        """Returns the `out` tensors: one, a tuple, or `None`."""
        self._check_memory(arguments)
        return self._run_checked(list(arguments), words, given_stream)

    def _run_checked(self, arguments: list[Any], words: Words, given_stream: int | None) -> Any:
        stream = self._current_stream() if given_stream is None else given_stream
        if given_stream is None or self._place is None or not self._outputs:
            self._allocate(arguments, words, stream)
        else:
            with self._library.using_stream(stream, self._place):
                self._allocate(arguments, words, stream)
        if self._waits:
            self._run_and_wait(words, stream)
        else:
            self.plan(words).run(words, stream)
        for library in self._given:
            library.mark_written(list(self._written(library, arguments).values()))
        results = tuple(arguments[slot] for slot in self._results)
        return results[0] if len(results) == 1 else results or None

    def plan(self, words: Words) -> Plan:
        """Gives the plan for tensors at these addresses, which the device must be able to reach."""
        return self._planner.plan(words)

    def _written(self, library: Library, arguments: Sequence[Any]) -> dict[int, Any]:
        return {operand.slot: arguments[operand.slot] for operand in self._given[library] if operand.is_written}

    def _check_memory(self, arguments: Sequence[Any]) -> None:
        for library, operands in self._given.items():
            for operand in operands:
                try:
                    if operand.layout.count:
                        library.check_memory(arguments[operand.slot], operand.layout)
                except UnusableArray as reason:
                    raise LaunchError(f"{operand.name} {reason}") from None

    def _allocate(self, arguments: list[Any], words: Words, stream: int) -> None:
        for operand, allocate in self._outputs:
            name, layout = operand.name, operand.layout
            try:
                array, address = allocate()
            except UnusableArray as reason:
                raise LaunchError(f"{name} {reason}") from None
            except Exception as error:  # each library has its own error for lack of memory
                raise LaunchError(f"cannot allocate {name} as {layout.element}{list(layout.shape)}: {error}") from error
            arguments.append(array)
            words.append(address)
            if (nbytes := _bytes_to_zero(operand)) and self._place:
                self.device.zero(address, nbytes, stream)
            elif nbytes:
                ctypes.memset(address, 0, nbytes)

    def _run_and_wait(self, words: Words, stream: int) -> None:
        if isinstance(self.device, Gpu) and self.device.is_capturing(stream):
            raise LaunchError("a graph can capture a call only if its arrays are all of one library and on one GPU")
        for device, current_stream in self._others:
            device.synchronize(current_stream())
        parts = self._crop(words)
        with staged(self.device, [parts.get(each.name, each) for each in self._operands], words, stream) as operands:
            planner = self._planner if operands == self._operands else self._planner_for(operands, tuple(parts))
            planner.plan(words).run(words, stream)

    def _crop(self, words: Words) -> dict[str, Operand]:
        """Points `words` at the parts that travel in place of their tensors, and gives those parts."""
        parts = {}
        for name, (part, offset) in self._parts.items():
            if self.device.memory_kind(words[part.slot]) is None:
                parts[name] = part
                words[part.slot] += offset
        return parts

    def fast_path(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> FastPath:
        """Does what `run` does, for calls like this one, in a function that is written for them."""
        arguments, code = [*positional, *keywords.values()], FunctionBuilder()
        with code.block("try:"):
            self._write_guard(code, arguments, list(keywords))
        code.add("except Exception: return NotImplemented")
        given = (list_of(map(variable, range(len(arguments)))) for variable in (argument, word))
        as_usual = f"return {code.call(self._run_checked, *given, 'stream')}"
        if self._waits:
            code.add(as_usual)
        else:
            self._write_allocation(code, as_usual)
            self._write_launch(code, arguments)
        return code.build("positional", "keywords", "stream")

    def _write_guard(self, code: FunctionBuilder, arguments: list[Any], keywords: list[str]) -> None:
        first = len(arguments) - len(keywords)
        code.add(f"{list_of(map(argument, range(first)))} = positional")
        code.add(f"if len(keywords) != {len(keywords)}: return NotImplemented")
        code.add(*(f"{argument(slot)} = keywords[{code.constant(name)}]" for slot, name in enumerate(keywords, first)))
        tensors = {operand.slot for operand in self._operands}
        for slot, value in enumerate(arguments):
            if slot not in tensors:
                code.add(f"if type({argument(slot)}) is not {code.constant(type(value))}: return NotImplemented")
                if isinstance(value, INTEGERS):
                    code.add(f"if {argument(slot)} != {code.constant(value)}: return NotImplemented")
                code.add(f"{word(slot)} = {argument(slot)}")
        for library, operands in self._given.items():
            library.write_guard(code, {operand.slot: (arguments[operand.slot], operand.layout) for operand in operands})

    def _write_allocation(self, code: FunctionBuilder, as_usual: str) -> None:
        """The ordinary way takes over to allocate on another stream than the current one, and to report a failure."""
        if self._outputs:
            code.add(f"if stream is not None: {as_usual}")
            with code.block("try:"):
                code.add(
                    *(f"{argument(o.slot)}, {word(o.slot)} = {code.call(allocate)}" for o, allocate in self._outputs)
                )
            code.add(f"except Exception: {as_usual}")
        code.add(f"if stream is None: stream = {code.call(self._current_stream)}")
        for operand, _ in self._outputs:
            if nbytes := _bytes_to_zero(operand):
                code.add(code.call(self.device.zero, word(operand.slot), code.constant(nbytes), "stream"))

    def _write_launch(self, code: FunctionBuilder, arguments: list[Any]) -> None:
        self._planner.write_run(code, len(arguments) + len(self._outputs))
        for library in self._given:
            if written := self._written(library, arguments):
                library.write_marking(code, written)
        results = [argument(slot) for slot in self._results]
        code.add(f"return {results[0] if len(results) == 1 else tuple_of(results) if results else None}")


def _bytes_to_zero(output: Operand) -> int:
    return 0 if output.parameter.fully_written else output.layout.span[1]


def choose_device(wanted: str | Device | None, arrays: Mapping[str, tuple[Any, Layout]]) -> Device:
    """Where the user says. What that leaves open is settled by where the first of the arrays on a device lives."""
    places = {name: layout.place for name, (_, layout) in arrays.items() if layout.place}
    if isinstance(wanted, Device):
        device = wanted
    else:
        kind, index = (None, None) if wanted is None else split_name(wanted)
        holder = next((name for name in places if index is None and kind in (None, split_name(places[name])[0])), None)
        if holder is not None:
            own = getattr(arrays[holder][0], "device", None)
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
