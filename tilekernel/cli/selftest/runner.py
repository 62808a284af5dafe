"""Runs one case. This happens in a worker, which a faulting kernel may abort or hang."""

import statistics
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from tilekernel.cli.options import chosen_device
from tilekernel.cli.selftest.cases import Case, settings
from tilekernel.cli.workloads import make_workload
from tilekernel.core.errors import CompileError, Error
from tilekernel.explain.detours import detours_of
from tilekernel.module import read_text
from tilekernel.runtime.devices import open_device, unusable_gpus
from tilekernel.runtime.gpu import Gpu
from tilekernel.runtime.timing import time_on_device
from tilekernel.source import Source
from tilekernel.tuning.workload import Workload

RIGHT = "ok"
_KERNELS = Path(__file__).with_name("kernels.tk")


@dataclass(frozen=True)
class Subject:
    """The device under test. `lines` describe it in the report."""

    name: str
    target: str
    is_gpu: bool
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""
    seconds: float | None = None


def find_subject(name: str | None) -> Subject:
    device = chosen_device(name)
    if not isinstance(device, Gpu):
        simulated = f"{device.name}, simulated: checked and not timed, which says nothing of a GPU"
        return Subject(device.name, device.target, False, (simulated, *(() if name else unusable_gpus())))
    size = f"{device.units} compute units, {device.memory_bytes / 2**30:.0f} GiB"
    described = f"{device.name}, {device.model}, {device.target}, {size}"
    return Subject(device.name, device.target, True, (described, device.driver_version()))


def run_case(case: Case, device: str, runs: int) -> Outcome:
    try:
        return _run(case, device, runs)
    except CompileError as error:
        return Outcome("NO CODE", error.diagnostics[0].message)
    except Error as error:
        return Outcome("FAULT", str(error))


def _run(case: Case, device_name: str, runs: int) -> Outcome:
    """Compiles afresh, so that neither the cache nor a tuned schedule has a part in the result."""
    device = open_device(device_name)
    # Two sets of inputs take turns. With one, a sum left over from the run before would be the right sum.
    workloads = _workloads(replace(case, via=""), device_name, min(runs, 2))
    variant = _source(case).compile(case.kernel, device.target, workloads[0].facts)
    faults = [fault for run in range(runs) if (fault := workloads[run % 2].check(variant))]
    if faults:
        return Outcome("WRONG", f"in {len(faults)} of {runs} runs: {faults[0]}")
    others = ", ".join(dict.fromkeys(detour.engine for detour in detours_of(variant)))
    detail = f"some copies go via {others}" if others and case.via else ""
    if not (case.timed and isinstance(device, Gpu)):
        return Outcome(RIGHT, detail)
    return Outcome(RIGHT, detail, statistics.median(time_on_device(workloads[0].call(variant), device)))


def _source(case: Case) -> Source:
    schedule = dict(settings(case.schedule)) | ({"via": case.via} if case.via else {})
    return Source.of(read_text(str(_KERNELS)), _KERNELS.name, dict(settings(case.defines)), schedule)


@lru_cache(maxsize=1)  # the engines of one case follow each other, and share the reference's work
def _workloads(case: Case, device_name: str, count: int) -> list[Workload]:
    source, device = _source(case), open_device(device_name)
    if case.kernel in source.refused:
        raise source.refused[case.kernel]
    interface = source.interfaces[case.kernel]
    sizes = settings(case.gpu_sizes if isinstance(device, Gpu) else case.simulator_sizes)
    return [
        make_workload(source, interface, device, sizes, {}, reference=True, seed=seed, timed=case.timed and not seed)
        for seed in range(count)
    ]
