"""Brings tensors in pageable host memory to a device for one call, and the written ones back.

A tensor travels as its whole span of bytes, so it keeps its strides and alignment. Tensors whose spans overlap
travel together, so they overlap on the device just as they do on the host.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import ALIGNMENT
from tilekernel.core.records import Parameter
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.arrays.numpy_arrays import address_of
from tilekernel.runtime.device import Device
from tilekernel.runtime.gpu import Gpu


@dataclass(frozen=True)
class HostTensor:
    parameter: Parameter
    layout: Layout
    slot: int  # of its address among the call's words
    is_new: bool  # allocated for the caller, so its place on the host says nothing of how to align it


@dataclass
class _Run:
    """The host bytes from `start` to below `end`, and the tensors in them with their addresses."""

    start: int
    end: int
    tensors: list[tuple[HostTensor, int]]

    @property
    def label(self) -> str:
        return " and ".join(tensor.parameter.name for tensor, _ in self.tensors)

    @property
    def is_overwritten(self) -> bool:
        """Whether the kernel writes every byte before it reads any."""
        tensor = self.tensors[0][0]
        dense = tensor.layout.element.nbytes(tensor.layout.count) == self.end - self.start
        return len(self.tensors) == 1 and dense and tensor.parameter.mode == "out" and tensor.parameter.fully_written

    def on_host(self) -> NDArray[np.uint8]:
        return np.frombuffer(memoryview((ctypes.c_char * (self.end - self.start)).from_address(self.start)), np.uint8)

    def written_views(self, image: NDArray[np.uint8]) -> Iterator[NDArray[Any]]:
        """The elements of each written tensor, in a copy of the run."""
        for tensor, address in self.tensors:
            if tensor.parameter.mode != "in":
                layout = tensor.layout
                raw = f"V{layout.element.whole_bytes}"
                yield np.ndarray(layout.shape, raw, image, address - self.start, layout.byte_strides)


@contextmanager
def staged(device: Device, tensors: Sequence[HostTensor], words: list[Any], stream: int) -> Iterator[None]:
    """Points `words` at the device's copies. If the body fails, the host's memory is left as it was."""
    runs = [run for run in _runs(tensors, words) if not _is_reachable(device, run)]
    # The simulator is there to find faults, so it also checks that only written tensors change.
    images = [None if isinstance(device, Gpu) or run.is_overwritten else run.on_host().copy() for run in runs]
    starts: list[int] = []
    try:
        for run in runs:
            misalignment = 0 if run.tensors[0][0].is_new else run.start % ALIGNMENT
            starts.append(device.allocate(run.end - run.start, stream, misalignment, run.label))
            if not run.is_overwritten:
                device.upload(starts[-1], run.start, run.end - run.start, stream)
            for tensor, address in run.tensors:
                words[tensor.slot] = starts[-1] + address - run.start
        yield
        device.synchronize(stream)
        for run, start, image in zip(runs, starts, images):
            _bring_back(device, run, start, image, stream)
    finally:
        for start in starts:
            device.free(start, stream)


def _runs(tensors: Sequence[HostTensor], words: list[Any]) -> list[_Run]:
    runs: list[_Run] = []
    for tensor in sorted(tensors, key=lambda tensor: words[tensor.slot] + tensor.layout.span[0]):
        address, (low, high) = words[tensor.slot], tensor.layout.span
        if low == high:
            words[tensor.slot] = 0
        elif runs and address + low < runs[-1].end:
            runs[-1].end = max(runs[-1].end, address + high)
            runs[-1].tensors.append((tensor, address))
        else:
            runs.append(_Run(address + low, address + high, [(tensor, address)]))
    return runs


def _is_reachable(device: Device, run: _Run) -> bool:
    return all(device.memory_kind(byte) is not None for byte in (run.start, run.end - 1))


def _bring_back(device: Device, run: _Run, start: int, before: NDArray[np.uint8] | None, stream: int) -> None:
    if run.is_overwritten:
        device.download(run.start, start, run.end - run.start, stream)
        return
    if before is None and all(tensor.parameter.mode == "in" for tensor, _ in run.tensors):
        return
    after = np.empty(run.end - run.start, np.uint8)
    device.download(address_of(after), start, after.size, stream)
    if before is not None:
        for expected, written in zip(run.written_views(before), run.written_views(after)):
            expected[...] = written
        if (changed := np.flatnonzero(before != after)).size:
            raise LaunchError(
                f"the kernel changed byte {changed[0]} of {run.label}, which is in no tensor it may write"
            )
    for host, written in zip(run.written_views(run.on_host()), run.written_views(after)):
        host[...] = written
