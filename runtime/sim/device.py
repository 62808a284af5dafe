"""The simulator as a `Device`. Work is done when it is asked for, so streams need no state."""

import ctypes
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial

import numpy as np
from numpy.typing import DTypeLike

from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import Memory
from tilekernel.core.records import ArgumentTable, Launch, PointerArgument, Variant
from tilekernel.runtime.arguments import place_arguments
from tilekernel.runtime.device import Device, Launcher
from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import CHIPS, Chip
from tilekernel.runtime.sim.counters import Counters
from tilekernel.runtime.sim.decoder import Program, decode
from tilekernel.runtime.sim.executor import execute
from tilekernel.runtime.sim.ir.module_parser import parse_kernel
from tilekernel.runtime.sim.ir.types import Array, Type, round_up
from tilekernel.runtime.sim.memory.allocations import ADDRESS_SPACE
from tilekernel.runtime.sim.memory.global_memory import Arguments
from tilekernel.runtime.sim.progress import Progress
from tilekernel.runtime.sim.roster import Roster
from tilekernel.runtime.sim.values import from_bytes

# Enough lanes to spread NumPy's cost for each call, and few enough for values to stay in cache.
_BATCH_LANES = 4096
_MAX_WORK_ITEMS = 2**32 - 1


class SimDevice(Device):
    """All simulated devices share one address space. With a `seed`, workgroups run in an order drawn from it."""

    def __init__(self, target: str, index: int = 0, *, units: int = 8, seed: int | None = None) -> None:
        if target not in CHIPS:
            raise LaunchError(f"the simulator has no target {target!r}; it has {', '.join(CHIPS)}")
        self.name = f"sim:{target}:{index}" if index else f"sim:{target}"
        self.target, self.index, self.units, self.seed = target, index, units, seed
        self._chip = CHIPS[target]
        self._counters: Counters | None = None

    def allocate(self, nbytes: int, stream: int, misalignment: int = 0, label: str = "") -> int:
        return ADDRESS_SPACE.allocate(nbytes, misalignment, label, self.name).address

    def free(self, address: int, stream: int) -> None:
        ADDRESS_SPACE.free(address)

    def upload(self, address: int, host_address: int, nbytes: int, stream: int) -> None:
        ADDRESS_SPACE.require(address, nbytes)
        ctypes.memmove(address, host_address, nbytes)

    def download(self, host_address: int, address: int, nbytes: int, stream: int) -> None:
        ADDRESS_SPACE.require(address, nbytes)
        ctypes.memmove(host_address, address, nbytes)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        ADDRESS_SPACE.require(source, nbytes)
        self.upload(destination, source, nbytes, stream)

    def zero(self, address: int, nbytes: int, stream: int) -> None:
        ADDRESS_SPACE.require(address, nbytes)
        ctypes.memset(address, 0, nbytes)

    def memory_kind(self, address: int) -> Memory | None:
        allocation = ADDRESS_SPACE.find(address)
        return None if allocation is None else allocation.kind_for(self.name)

    def synchronize(self, stream: int) -> None:
        pass

    def mark(self, address: int, kind: Memory, *, shared: bool | None = None) -> None:
        """Makes the allocation at `address` one of this kind.

        `shared` says whether the host or another device updates it while a kernel runs, so that atomics on it need
        system scope. By default that holds for pinned, managed and peer memory.
        """
        allocation = ADDRESS_SPACE.require(address, 0)
        allocation.kind, allocation.shared = kind, shared

    def array(
        self, shape: Sequence[int], dtype: DTypeLike, kind: Memory = Memory.DEVICE, *, shared: bool | None = None
    ) -> Array:
        """A NumPy array of zeros that lives in this device's memory, so that kernels use it in place."""
        allocation = ADDRESS_SPACE.allocate(math.prod(shape) * np.dtype(dtype).itemsize, 0, "", self.name, junk=False)
        allocation.kind, allocation.shared = kind, shared
        owner = np.frombuffer(allocation.data.data, np.uint8)  # the base of every view of the result
        weakref.finalize(owner, ADDRESS_SPACE.free, allocation.address)
        return owner.view(dtype).reshape(shape)

    @contextmanager
    def counting(self) -> Iterator[Counters]:
        """Counts the memory traffic of the launches inside the `with` block."""
        outer, self._counters = self._counters, Counters()
        try:
            yield self._counters
        finally:
            self._counters = outer

    def load(self, variant: Variant, launch: Launch) -> Launcher:
        if variant.target != self.target:
            raise LaunchError(f"{launch.symbol} was compiled for {variant.target}, not for {self.name}")
        program = _decoded(variant.llvm, launch.symbol, self._chip)
        if not 0 < launch.block <= program.max_block:
            raise LaunchError(f"{launch.symbol} takes 1 to {program.max_block} threads, not {launch.block}")
        if not 0 < launch.cluster <= self._chip.max_cluster:
            raise LaunchError(f"{self.name} has no clusters of {launch.cluster} workgroups")
        if program.cluster not in (None, (launch.cluster, 1, 1)):
            raise LaunchError(f"{launch.symbol} takes clusters of {program.cluster} workgroups, not {launch.cluster}")
        lds_bytes = max(program.static_lds, launch.lds_bytes if program.has_dynamic_lds else 0)
        if lds_bytes > self._chip.lds_bytes:
            raise LaunchError(f"{launch.symbol} needs {lds_bytes} bytes of LDS; {self.name} has {self._chip.lds_bytes}")
        tables = {step.name: step for step in variant.steps if isinstance(step, ArgumentTable)}
        return partial(self._run, program, launch, tables, lds_bytes)

    def _run(
        self,
        program: Program,
        launch: Launch,
        tables: Mapping[str, ArgumentTable],
        lds_bytes: int,
        groups: int,
        packed: bytes,
        stream: int,
    ) -> None:
        if not 0 < groups * launch.block <= _MAX_WORK_ITEMS:
            raise LaunchError(f"{launch.symbol}: a grid cannot hold {groups} workgroups of {launch.block} threads")
        if groups % launch.cluster:
            raise LaunchError(f"{launch.symbol}: {groups} workgroups are not whole clusters of {launch.cluster}")
        values = _unpack(launch.symbol, program.parameters, packed)
        names = [getattr(argument, "buffer", "") for argument in launch.arguments] + [""] * len(values)
        pointers = [(int(v[0]), name) for v, name, t in zip(values, names, program.parameters) if t.kind == "ptr"]
        pointers += [found for at, name in pointers if name in tables for found in _pointers_in(tables[name], at)]
        threads = round_up(launch.block, self._chip.wave)
        roster = Roster(self._order(groups, launch.cluster), threads // self._chip.wave, launch.cluster)
        arguments = Arguments(pointers, self.name, roster.waves_per_group)
        progress = Progress(f"{self.name} {launch.symbol}", groups)
        step = max(_BATCH_LANES // (threads * launch.cluster), 1) * launch.cluster
        try:
            with np.errstate(all="ignore"):
                for start in range(0, groups, step):
                    positions = range(start, min(start + step, groups))
                    batch = Batch(
                        self._chip,
                        roster,
                        positions,
                        arguments,
                        self._counters,
                        block=launch.block,
                        lds_bytes=lds_bytes,
                        private_bytes=program.private_bytes,
                    )
                    execute(program, batch, values, progress.refresh)
                    progress.done = positions.stop
                    progress.refresh()
        finally:
            progress.clear()

    def _order(self, groups: int, cluster: int) -> Sequence[int]:
        if self.seed is None:
            return range(groups)
        clusters = np.random.default_rng(self.seed).permutation(groups // cluster)
        return [first + rank for first in (clusters * cluster).tolist() for rank in range(cluster)]


@lru_cache(maxsize=64)
def _decoded(module: str, symbol: str, chip: Chip) -> Program:
    with np.errstate(all="ignore"):
        return decode(parse_kernel(module, symbol), chip)


def _pointers_in(table: ArgumentTable, address: int) -> Iterator[tuple[int, str]]:
    for argument, offset in zip(table.arguments, place_arguments(table.arguments)[0]):
        if isinstance(argument, PointerArgument):
            yield ctypes.c_uint64.from_address(address + offset).value, argument.buffer


def _unpack(symbol: str, parameters: Sequence[Type], packed: bytes) -> list[Array]:
    """Reads the arguments where the chip would: each at its natural alignment."""
    layout = Type("struct", members=tuple(parameters))
    if not layout.size <= len(packed) <= round_up(layout.size, 16):
        raise LaunchError(f"{symbol} takes {layout.size} bytes of arguments, not {len(packed)}")
    row = np.frombuffer(packed, np.uint8)[None]
    return [from_bytes(row[:, layout.offset(n) :][:, : type.size], type) for n, type in enumerate(parameters)]
