"""Brings tensors in pageable host memory to a device for one call, and the written ones back.

A tensor travels as its whole span of bytes, so it keeps its strides and alignment. Tensors whose spans overlap
travel together, so they overlap on the device just as they do on the host. Where a span is mostly gaps, or a tensor
is not aligned to its elements, the elements are packed on the host first. Of a large tensor that the kernel can
touch little of, only that part travels.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.boxes import Box
from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import ALIGNMENT
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.arrays.numpy_arrays import address_of
from tilekernel.runtime.device import Device
from tilekernel.runtime.gpu import Gpu
from tilekernel.runtime.overlap import Footprint, may_share
from tilekernel.runtime.packing import pack, rebased, span_of
from tilekernel.runtime.placement import Operand, VariantFinder
from tilekernel.runtime.plan import Words

# A span is worth packing from this many bytes on, if it is over this many times as large as the elements in it.
_LARGE_SPAN = 1 << 20
_SPARSE_RATIO = 4

_Group = dict[Operand, Footprint]  # tensors, and where they lie on the host


@dataclass(frozen=True)
class Cropping:
    """The parts of its tensors that a kernel can touch, and the variants that take only those of the named tensors."""

    boxes: Sequence[Box]
    finder: Callable[[tuple[str, ...]], VariantFinder]

    def parts(self, operands: Sequence[Operand], values: Mapping[str, int]) -> dict[str, tuple[Operand, int]]:
        """Each part of a host tensor that is worth cutting out, and its offset in bytes."""
        parts, on_host = {}, {operand.name: operand for operand in operands if operand.layout.place is None}
        for box in self.boxes:
            if box.tensor not in on_host or not all(each.evaluate(values) for each in box.valid_if):
                continue
            whole = on_host[box.tensor].layout
            part = Layout.of(whole.element, [int(length.evaluate(values)) for length in box.lengths], whole.strides)
            if whole.element.whole_bytes * whole.count >= _LARGE_SPAN and 0 < _SPARSE_RATIO * part.count < whole.count:
                offset = sum(int(start.evaluate(values)) * step for start, step in zip(box.starts, whole.byte_strides))
                parts[box.tensor] = replace(on_host[box.tensor], layout=part), offset
        return parts


class _Transfer:
    """Tensors that share one buffer on the device."""

    def __init__(self, group: _Group, packed: bool) -> None:
        self._operands, self._on_host, self._packed = list(group), list(group.values()), packed
        self._in_buffer = pack(self._on_host) if packed else rebased(self._on_host)
        self._nbytes, self._label = span_of(self._in_buffer), " and ".join(operand.name for operand in group)
        self._host_start = min(view.start for view in self._on_host)
        self._before: NDArray[np.uint8] | None = None
        self.address = 0

    def allocate(self, device: Device, stream: int) -> None:
        if self._packed or self._operands[0].is_new:
            widest = max(self._in_buffer, key=lambda view: view.size)
            misalignment = -widest.address % widest.size
        else:
            misalignment = self._host_start % ALIGNMENT
        self.address = device.allocate(self._nbytes, stream, misalignment, self._label)

    def placed(self) -> Iterator[tuple[Operand, Layout, int]]:
        """Each tensor, with its layout and its address on the device."""
        for operand, view in zip(self._operands, self._in_buffer):
            strides = [stride // view.size for stride in view.strides]
            yield operand, Layout.of(operand.layout.element, view.extents, strides), self.address + view.address

    def send(self, device: Device, stream: int) -> None:
        if self._is_overwritten():
            return
        if self._packed:
            image = np.zeros(self._nbytes, np.uint8)
            for host, view in zip(self._on_host, self._in_buffer):
                view.elements(address_of(image))[...] = host.elements()
        else:
            image = Footprint(self._host_start, 1, (self._nbytes,), (1,)).elements().view(np.uint8).reshape(-1)
        # The simulator is there to find faults, so it also checks that only written tensors change.
        self._before = image if self._packed or isinstance(device, Gpu) else image.copy()
        device.upload(self.address, address_of(image), self._nbytes, stream)

    def bring_back(self, device: Device, stream: int) -> None:
        written = [at for at, operand in enumerate(self._operands) if operand.is_written]
        if self._is_overwritten() and not self._packed:
            device.download(self._host_start, self.address, self._nbytes, stream)
        elif written or not isinstance(device, Gpu):
            after = np.empty(self._nbytes, np.uint8)
            device.download(address_of(after), self.address, self._nbytes, stream)
            if self._before is not None and not isinstance(device, Gpu):
                self._check_unchanged(self._before, after, [self._in_buffer[at] for at in written])
            for at in written:
                self._on_host[at].elements()[...] = self._in_buffer[at].elements(address_of(after))

    def _is_overwritten(self) -> bool:
        """Whether the kernel writes every byte before it reads any."""
        parameter, alone = self._operands[0].parameter, len(self._operands) == 1
        return alone and parameter.mode == "out" and parameter.fully_written and self._on_host[0].nbytes == self._nbytes

    def _check_unchanged(self, before: NDArray[np.uint8], after: NDArray[np.uint8], written: list[Footprint]) -> None:
        for view in written:
            view.elements(address_of(before))[...] = view.elements(address_of(after))
        if (changed := np.flatnonzero(before != after)).size:
            raise LaunchError(
                f"the kernel changed byte {changed[0]} of {self._label}, which is in no tensor it may write"
            )


@contextmanager
def staged(device: Device, operands: Sequence[Operand], words: Words, stream: int) -> Iterator[tuple[Operand, ...]]:
    """Points `words` at the device's copies, and gives the operands as they lie there.

    If the body fails, the host's memory is left as it was.
    """
    on_host = [operand for operand in operands if operand.layout.place is None]
    transfers = list(_transfers(device, {each: each.footprint(words) for each in on_host if each.layout.count}))
    for operand in on_host:
        if not operand.layout.count:
            words[operand.slot] = 0
    moved = {}
    try:
        for transfer in transfers:
            transfer.allocate(device, stream)
            transfer.send(device, stream)
            for operand, layout, address in transfer.placed():
                moved[operand.slot], words[operand.slot] = replace(operand, layout=layout), address
        yield tuple(moved.get(operand.slot, operand) for operand in operands)
        device.synchronize(stream)
        for transfer in transfers:
            transfer.bring_back(device, stream)
    finally:
        for transfer in transfers:
            if transfer.address:
                device.free(transfer.address, stream)


def _transfers(device: Device, tensors: _Group) -> Iterator[_Transfer]:
    for group in _overlapping_spans(tensors):
        views = list(group.values())
        start, span = min(view.start for view in views), span_of(views)
        aligned = all(view.address % view.size == 0 for view in views)
        if aligned and all(device.memory_kind(byte) is not None for byte in (start, start + span - 1)):
            continue
        if aligned and (span < _LARGE_SPAN or span <= _SPARSE_RATIO * sum(view.nbytes for view in views)):
            yield _Transfer(group, packed=False)
        else:
            yield from (_Transfer(aliases, packed=True) for aliases in _aliasing(group))


def _overlapping_spans(tensors: _Group) -> list[_Group]:
    groups: list[_Group] = []
    end = 0
    for operand, view in sorted(tensors.items(), key=lambda item: item[1].start):
        if view.start >= end:
            groups.append({})
        groups[-1][operand] = view
        end = max(end, view.end)
    return groups


def _aliasing(tensors: _Group) -> list[_Group]:
    """Keeps together only those tensors of which one is written where another lies."""
    groups: list[_Group] = []
    for operand, view in tensors.items():
        joined, apart = {operand: view}, []
        for group in groups:
            if any((operand.is_written or other.is_written) and may_share(view, group[other]) for other in group):
                joined = group | joined
            else:
                apart.append(group)
        groups = [*apart, joined]
    return groups
