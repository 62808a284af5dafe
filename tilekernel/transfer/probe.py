"""Runs a set of transfers at once, times them and verifies them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.core.errors import Error
from tilekernel.core.records import Launch
from tilekernel.explain.detours import Detour, detours_of
from tilekernel.passes.targets.table import target_named
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.arrays.resident import ResidentArray
from tilekernel.runtime.call import Call
from tilekernel.runtime.device import Device
from tilekernel.runtime.gpu import Gpu
from tilekernel.source import Source
from tilekernel.transfer.buffers import Endpoints
from tilekernel.transfer.kernels import WORD_BYTES, Settings, TransferKernel
from tilekernel.transfer.results import Result
from tilekernel.transfer.routes import Route


@dataclass
class _Job:
    """What one stream does: a kernel with all the routes of one GPU and executor, or the DMA copies of one route."""

    device: Device
    executor: str
    members: list[Endpoints]
    start: Callable[[int], None]  # takes the stream
    settings: dict[str, int | str] = field(default_factory=dict)
    notes: dict[Endpoints, str] = field(default_factory=dict)


def refusal(route: Route, executor: str, device: Device) -> str | None:
    """Why `executor` cannot carry out `route`, if it cannot."""
    if executor == "dma":
        return f"DMA cannot sum the sources of {route}" if len(route.sources) > 1 else None
    engines = [engine for engine in target_named(device.target).engines if engine != "buffer"]
    if executor not in engines:
        return f"{device.name} has no {executor} executor; it has {', '.join(engines)} and dma"
    return None


class Probe:
    """Holds the buffers of `routes`, for sizes up to `nbytes`, until `cleanup` ends."""

    def __init__(self, routes: Sequence[Route], devices: Mapping[int, Device], nbytes: int, cleanup: ExitStack) -> None:
        self._devices = devices
        self._sources: dict[str, Source] = {}
        self._endpoints = [Endpoints(route, devices, nbytes, cleanup) for route in routes]
        # Every source is another stretch of the same noise, so a mix-up shows and the host keeps one copy.
        count, starts = nbytes // WORD_BYTES, np.cumsum([0, *(len(route.sources) for route in routes)])
        noise = np.random.default_rng(0).integers(1, 1 << 32, count + starts[-1], np.uint32)
        for each, first, stop in zip(self._endpoints, starts, starts[1:]):
            each.fill([noise[n : n + count] for n in range(first, stop)])

    def measure(self, executor: str | None, settings: Settings, nbytes: int, repeats: int) -> list[Result]:
        """`executor` serves the routes that name none. The results follow the routes, and then their total."""
        jobs = self._jobs(executor, settings, nbytes)
        for each in self._endpoints:
            each.clear(nbytes)
        times, results = _run(jobs, repeats), []
        for each in self._endpoints:
            job, seconds = next((job, time) for job, time in zip(jobs, times) if each in job.members)
            fault, note = each.fault(nbytes), job.notes.get(each, "")
            results.append(Result.of(str(each.route), job.executor, nbytes, seconds, fault, note, job.settings))
        if len(results) > 1:
            results.append(Result.total(results))
        return results

    def _jobs(self, executor: str | None, settings: Settings, nbytes: int) -> list[_Job]:
        shared: dict[tuple[int, str], list[Endpoints]] = {}
        jobs = []
        for each in self._endpoints:
            chosen, device = each.route.executor or executor, self._devices[each.route.gpu]
            assert chosen is not None
            if chosen == "dma":
                jobs.append(_Job(device, chosen, [each], partial(_copy, device, each, nbytes)))
            else:
                shared.setdefault((each.route.gpu, chosen), []).append(each)
        for (gpu, chosen), members in shared.items():
            kernel = TransferKernel([each.route for each in members], chosen, settings)
            jobs.append(self._kernel_job(self._devices[gpu], kernel, members, nbytes))
        return jobs

    def _kernel_job(self, device: Device, kernel: TransferKernel, members: list[Endpoints], nbytes: int) -> _Job:
        room, text = target_named(device.target).lds_bytes, kernel.source()
        if kernel.lds_bytes > room:
            raise Error(f"{device.name} has {room} bytes of LDS for a workgroup, not {kernel.lds_bytes}")
        if text not in self._sources:
            self._sources[text] = Source.of(text, "<transfer>", None, None, True)
        source, groups = self._sources[text], kernel.groups(nbytes, device.units, room)
        interface, layout = source.interfaces["transfer"], Layout.of(Element.U32, [nbytes // WORD_BYTES])
        arrays = [ResidentArray.from_numpy(device, kernel.slots(groups), "the order of the workgroups")]
        arrays += [
            ResidentArray(device, b.address, layout) for each in members for b in each.sources + each.destinations
        ]
        named = {parameter.name: array for parameter, array in zip(interface.parameters, arrays)}
        call = Call(interface, named, device, lambda on, facts: source.variant_for("transfer", on, facts))
        plan = call.plan([array.address for array in arrays])

        def start(stream: int) -> None:
            plan.run([array.address for array in arrays], stream)

        notes = {each: _note(detours_of(plan.variant), number) for number, each in enumerate(members)}
        (launch,) = (step for step in plan.variant.steps if isinstance(step, Launch))
        used = {**vars(kernel.settings), "groups": groups, "lds_bytes": launch.lds_bytes}
        return _Job(device, kernel.executor, members, start, used, notes)


def _note(detours: Sequence[Detour], route: int) -> str:
    """Of the kernel's detours, those that the route of this number takes."""
    sides = {f"src{route}": "loads", f"dst{route}": "stores"}
    own = ((sides.get(detour.buffer.partition("_")[0]), detour) for detour in detours)
    return "; ".join(dict.fromkeys(f"{side} go via {each.engine}: {each.reason}" for side, each in own if side))


def _copy(device: Device, endpoints: Endpoints, nbytes: int, stream: int) -> None:
    for destination in endpoints.destinations:
        device.copy(destination.address, endpoints.sources[0].address, nbytes, stream)


def _run(jobs: Sequence[_Job], repeats: int) -> list[float | None]:
    """The mean seconds of each job, while all of them run back to back. A simulator runs each once, and has no time."""
    gpus = [job.device for job in jobs if isinstance(job.device, Gpu)]
    if not gpus:
        for job in jobs:
            job.start(0)
        return [None] * len(jobs)
    with ExitStack() as cleanup:
        lanes = []
        for gpu in gpus:
            cleanup.callback(gpu.destroy_stream, stream := gpu.create_stream())
            cleanup.callback(gpu.synchronize, stream)
            cleanup.callback(gpu.destroy_event, first := gpu.create_event())
            cleanup.callback(gpu.destroy_event, last := gpu.create_event())
            lanes.append((gpu, stream, first, last))
        for repeat in range(-1, repeats):  # one more, to warm up
            for job, (gpu, stream, first, _) in zip(jobs, lanes):
                if repeat == 0:
                    gpu.record(first, stream)
                job.start(stream)
        for gpu, stream, _, last in lanes:
            gpu.record(last, stream)
        return [gpu.seconds_between(first, last) / repeats for gpu, _, first, last in lanes]
