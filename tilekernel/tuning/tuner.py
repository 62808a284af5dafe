"""Tunes one kernel for one call, from the knobs to the stored winner."""

import statistics
import threading
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

from tqdm import tqdm

from tilekernel.core.errors import Error
from tilekernel.passes.targets.table import target_named
from tilekernel.runtime.device import Device
from tilekernel.runtime.gpu import Gpu
from tilekernel.runtime.timing import time_on_device
from tilekernel.source import Source
from tilekernel.tuning.compile_pool import compile_pool
from tilekernel.tuning.search import Result, search
from tilekernel.tuning.space import knobs_of
from tilekernel.tuning.trials import DeviceTrials, Timer
from tilekernel.tuning.winners import DamagedFile, path_of, read_winner, write_winner
from tilekernel.tuning.workload import Workload


def device_timer(device: Device, repeats: int, flush: bool) -> Timer:
    if not isinstance(device, Gpu):
        raise Error(
            f"tuning needs a GPU, and {device.name} is simulated, so its times would mean nothing; "
            "`tkc devices` lists what there is, and `tkc explain` needs none"
        )

    def timer(call: Callable[[], object], _: object) -> float:
        return statistics.median(time_on_device(call, device, repeats=repeats, flush=flush))

    return timer


def prepare_to_store(source: Source, name: str, device: Device, facts: Mapping[str, int]) -> None:
    """Finds out before the search whether its winner could be kept."""
    owner = source.tuning_identity(name, device, facts)
    try:
        read_winner(owner)
    except DamagedFile as damage:
        warnings.warn(str(damage), stacklevel=2)
    path_of(owner).parent.mkdir(parents=True, exist_ok=True)


def tune(source: Source, workload: Workload, timer: Timer, budget: int, jobs: int) -> Result:
    name, target, facts = workload.interface.name, workload.device.target, workload.facts
    knobs = knobs_of(source.program.kernels[name], target_named(target), facts)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, whose keeper complains when we are killed
    with (
        compile_pool(source, name, target, facts, jobs) as compiler,
        tqdm(desc=name, unit="schedule", leave=False, disable=None) as progress,
    ):
        return search(knobs, DeviceTrials(workload, compiler, timer, progress), budget)


def store(source: Source, workload: Workload, result: Result) -> Path:
    """Also leaves the winner in the cache, so that the next call need not compile."""
    name, device, facts = workload.interface.name, workload.device, workload.facts
    measured = {
        "sizes": {size: facts[size] for size in workload.interface.sizes},
        "seconds": result.seconds,
        "default_seconds": result.default_seconds,
    }
    path = write_winner(source.tuning_identity(name, device, facts), result.clauses, measured)
    source.variant_for(name, device, facts)
    return path
