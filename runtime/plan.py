"""A variant's steps, evaluated for one call, so that the next call like it only fills in addresses and launches.

A plan works on a list of *words*: the call's addresses and scalars, then the addresses of the plan's own buffers.
"""

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.core.index import Index
from tilekernel.core.launch_facts import ALIGNMENT
from tilekernel.core.records import (
    Argument,
    ArgumentTable,
    EdgeMapArgument,
    IndexArgument,
    Launch,
    PointerArgument,
    Region,
    ScalarArgument,
    Scratch,
    Snapshot,
    TensorMapArgument,
    Variant,
    WindowMapArgument,
)
from tilekernel.runtime.arguments import TENSOR_MAP_BYTES, place_arguments, size_of, write_scalar
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.device import Device, Launcher
from tilekernel.runtime.function_builder import FunctionBuilder, list_of, word
from tilekernel.runtime.gpu import Gpu
from tilekernel.runtime.overlap import Footprint, may_overwrite, may_share
from tilekernel.runtime.workspace import ScratchNeed, check_left_zeroed, pack_needs, workspace_of

Words = list[Any]

_TENSOR_MAPS_KEPT = 1024  # one plan may serve the weights of every layer of a model
_TENSOR_MAP_STRIDE_UNIT = 16


# Takes a call's sizes, scalars and addresses by name, its tensors' layouts, and what launches it, which it calls.
Audit = Callable[[Mapping[str, Any], Mapping[str, Layout], Callable[[], None]], None]


@dataclass(frozen=True)
class AuditedVariant(Variant):
    """A variant for the simulator, with a further check of each call."""

    audit: Audit = field(kw_only=True, compare=False)


@lru_cache(maxsize=1024)
def _load(device: Device, variant: Variant, launch: Launch) -> Launcher:
    return device.load(variant, launch)


class Plan:
    """Serves any call with these `facts` whose tensors overlap as those in `words` do.

    `slots` says which of the words belongs to each parameter.
    """

    def __init__(
        self,
        device: Device,
        variant: Variant,
        facts: Mapping[str, int],
        layouts: Mapping[str, Layout],
        slots: Mapping[str, int],
        words: Words,
    ) -> None:
        self.variant = variant
        self._device, self._facts, self._layouts, self._slots = device, variant.completed(facts), layouts, dict(slots)
        self._known: dict[str, Any] = {}
        self._word_count = len(words)
        self._scratch: list[ScratchNeed] = []
        self._snapshots: list[tuple[str, int, Layout, int]] = []  # tensor, slot, layout, misalignment of the span
        self._code = FunctionBuilder("step")  # the steps, over `stream` and a variable for each word
        self._has_table = any(isinstance(step, ArgumentTable) for step in variant.steps)
        for step in variant.steps:
            match step:
                case Scratch():
                    self._add_scratch(step)
                case Snapshot():
                    self._add_snapshot(step, words)
                case ArgumentTable():
                    self._add_table(step)
                case Launch():
                    self._add_launch(step)
        self._packed_scratch = pack_needs(self._scratch)
        self._own_words = [0] * (self._word_count - len(words))
        code = FunctionBuilder()
        code.add(f"{list_of(map(word, range(self._word_count)))} = words")
        code.include(self._code)
        self._run_steps: Callable[[Words, int], None] = code.build("words", "stream")
        # Takes the call's words and a stream.
        self.run = self._run_with_memory if self._own_words else self._run_steps
        if isinstance(variant, AuditedVariant):
            self.run = partial(self._run_audited, variant.audit, self.run, slots)

    def _run_audited(
        self, audit: Audit, run: Callable[[Words, int], None], slots: Mapping[str, int], words: Words, stream: int
    ) -> None:
        named = self._facts | {name: words[slot] for name, slot in slots.items()}
        audit(named, self._layouts, partial(run, words, stream))

    def write_run(self, code: FunctionBuilder, words: str) -> None:
        """Adds what `run` does, to a function that has `stream` and a variable for each word. `words` lists those."""
        if self.run is not self._run_steps:
            code.add(code.call(self.run, words, "stream"))
        else:
            code.add("pass")  # there may be no step
            code.include(self._code)

    def _run_with_memory(self, words: Words, stream: int) -> None:
        words = words + self._own_words
        if isinstance(self._device, Gpu) and not self._snapshots and not self._device.is_capturing(stream):
            self._run_in_workspace(words, stream)
        else:
            self._run_with_own_memory(words, stream)

    def _run_in_workspace(self, words: Words, stream: int) -> None:
        workspace = workspace_of(self._device, stream)
        with workspace.lock:
            for zeroed, nbytes, places in self._packed_scratch:
                address = workspace.reserve(nbytes, zeroed)
                for slot, offset in places:
                    words[slot] = address + offset
            try:
                self._run_steps(words, stream)
            except BaseException:
                workspace.discard(zeroed=True)  # the launch that would have cleared it may never have started
                raise

    def _run_with_own_memory(self, words: Words, stream: int) -> None:
        """A graph may be replayed on any stream, a snapshot is too large to keep, and the simulator checks sizes."""
        device, held = self._device, []
        if self._has_table and isinstance(device, Gpu) and device.is_capturing(stream):
            raise LaunchError(
                f"a graph cannot capture this call: it has more arguments than one launch on {device.name} takes, "
                "and the rest are copied from the host each time; split it into calls with fewer tensors"
            )
        try:
            for need in self._scratch:
                words[need.slot] = device.allocate(need.nbytes, stream, label=need.name)
                held.append(words[need.slot])
                if need.zeroed:
                    device.zero(words[need.slot], need.nbytes, stream)
            for tensor, slot, layout, misalignment in self._snapshots:
                low, high = layout.span
                held.append(device.allocate(high - low, stream, misalignment, f"a copy of {tensor}"))
                words[slot] = held[-1] - low
            self._run_steps(words, stream)
            for need in self._scratch:
                if need.zeroed and not isinstance(device, Gpu):
                    check_left_zeroed(device, need, words[need.slot], stream)
        finally:
            for address in held:
                device.free(address, stream)

    def _value(self, formula: Index) -> int:
        return int(formula.evaluate(self._facts, self._known))

    def _new_slot(self) -> int:
        self._word_count += 1
        return self._word_count - 1

    def _add_scratch(self, step: Scratch) -> None:
        slot = self._slots[step.name] = self._new_slot()
        if (nbytes := self._value(step.nbytes)) > 0:
            self._scratch.append(ScratchNeed(step.name, slot, nbytes, step.zeroed))

    def _footprint(self, region: Region, words: Words) -> Footprint:
        size = self._layouts[region.tensor].element.whole_bytes
        return Footprint.of_region(region, size, words[self._slots[region.tensor]], self._value)

    def _add_snapshot(self, step: Snapshot, words: Words) -> None:
        device, tensor = self._device, step.read.tensor
        layout, source = self._layouts[tensor], self._slots[tensor]
        read, written = self._footprint(step.read, words), self._footprint(step.written, words)
        # A region may reach past its tensor. Only overlap between the tensors is the same in every call served.
        target = step.written.tensor
        tensors = (Footprint.of(self._layouts[name], words[self._slots[name]]) for name in (tensor, target))
        if not may_share(*tensors) or not may_overwrite(read, written, step.in_step):
            self._slots[step.name] = source
            return
        if not step.may_copy:
            raise LaunchError(
                f"{tensor} and {target} share memory, and a statement in a grid whose size is not constant reads one "
                "while it writes the other; pass a copy, or use windows of a constant size"
            )
        slot = self._slots[step.name] = self._new_slot()
        low, high = layout.span
        self._snapshots.append((tensor, slot, layout, (words[source] + low) % ALIGNMENT))
        starts = (f"{word(each)} + {self._code.constant(low)}" for each in (slot, source))
        self._code.add(self._code.call(device.copy, *starts, self._code.constant(high - low), "stream"))

    def _add_table(self, table: ArgumentTable) -> None:
        device, nbytes = self._device, place_arguments(table.arguments)[1]
        self._add_scratch(Scratch(table.name, Index.of(nbytes)))

        def fill(address: int, arguments: bytes, stream: int) -> None:
            packed = ctypes.create_string_buffer(arguments, nbytes)
            device.upload(address, ctypes.addressof(packed), nbytes, stream)

        self._code.add(self._code.call(fill, word(self._slots[table.name]), self._packed(table.arguments), "stream"))

    def _add_launch(self, launch: Launch) -> None:
        device, groups = self._device, self._value(launch.groups)
        if groups == 0:
            return
        most = device.most_groups(launch.block) if isinstance(device, Gpu) else groups
        if not 0 < groups <= most:
            raise LaunchError(
                f"{launch.symbol} needs {groups} workgroups of {launch.block} threads, "
                f"and one launch on {device.name} holds at most {most}"
            )
        start, code = _load(device, self.variant, launch), self._code
        self._code.add(code.call(start, code.constant(groups), self._packed(launch.arguments), "stream"))

    def _packed(self, arguments: Sequence[Argument]) -> str:
        """Gives an expression for their bytes. Those that are the same in every call are packed now."""
        form, fields, fixed, end = "<", [], b"", 0
        for argument, offset in zip(arguments, place_arguments(arguments)[0]):
            size = size_of(argument)
            fixed += bytes(offset - end)
            end = offset + size
            if isinstance(argument, IndexArgument):
                fixed += (self._value(argument.value) % (1 << argument.bits)).to_bytes(size, "little")
                continue
            if fixed:
                form += f"{len(fixed)}s"
                fields.append(self._code.constant(fixed))
                fixed = b""
            letters, expression = self._field(argument)
            form += letters
            fields.append(expression)
        return self._code.call(struct.Struct(f"{form}{len(fixed)}s").pack, *fields, self._code.constant(fixed))

    def _field(self, argument: PointerArgument | ScalarArgument | TensorMapArgument) -> tuple[str, str]:
        """Gives a `struct` format, and an expression for what to pack with it."""
        if isinstance(argument, ScalarArgument):
            return write_scalar(self._code, argument, word(self._slots[argument.name]))
        address = word(self._slots[argument.buffer])
        if isinstance(argument, PointerArgument):
            return "Q", address
        return f"{TENSOR_MAP_BYTES}s", self._code.call(self._tensor_map_encoder(argument), address)

    def _tensor_map_encoder(self, argument: TensorMapArgument) -> Callable[[int], bytes]:
        device, size = self._device, argument.element_size
        if not isinstance(device, Gpu):
            raise LaunchError(f"{device.name} has no tensor maps")
        offset, extents = self._value(argument.offset) * size, [self._value(e) for e in argument.extents]
        if min(extents) <= 0:
            return lambda address: bytes(TENSOR_MAP_BYTES)  # no driver encodes an empty one, and no tile lies in it
        # The stride of an axis of length 1 is never used, but must be legal all the same.
        strides = [
            self._value(stride) * size if extent > 1 else _TENSOR_MAP_STRIDE_UNIT
            for stride, extent in zip(argument.strides, extents[1:])
        ]
        box, window = argument.box, list[Sequence[int]]()
        if isinstance(argument, EdgeMapArgument):
            box = (box[0], self._value(argument.rows), *box[2:])
        if isinstance(argument, WindowMapArgument):
            window = [list(map(self._value, each)) for each in (argument.lower, argument.upper, argument.steps)]

        @lru_cache(maxsize=_TENSOR_MAPS_KEPT)
        def encode(address: int) -> bytes:
            return device.encode_tensor_map(address + offset, size, extents, strides, box, argument.swizzle, window)

        return encode
