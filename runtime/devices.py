"""From a device's name to the device, and which one to take when the user names none."""

import re
import warnings
from collections.abc import Callable, Iterable
from functools import cache

from tilekernel.core.errors import Error, LaunchError
from tilekernel.core.interrupts import deferring_interrupts
from tilekernel.core.spelling import one_of, suggestion
from tilekernel.runtime import cuda, hip
from tilekernel.runtime.device import Device
from tilekernel.runtime.forking import EXCLUSIVE
from tilekernel.runtime.gpu import Gpu, UnusableGpu

SIMULATED_TARGETS = (
    "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151", "gfx1200", "gfx1201", "gfx1250"
)  # fmt: skip
TARGETS = (*SIMULATED_TARGETS, "sm_90")
DEFAULT_TARGET = "gfx1250"

# In order of preference.
DRIVERS: dict[str, tuple[Callable[[], int], Callable[[int], Gpu]]] = {
    "hip": (hip.device_count, hip.HipDevice),
    "cuda": (cuda.device_count, cuda.CudaDevice),
}
_NAME = re.compile(r"(hip|cuda|sim:\w+)(?::([0-9]{1,4}))?")


def require_target(name: str, *others: str) -> None:
    if name not in (*TARGETS, *others):
        raise Error(f"unknown target {name!r}: use {one_of(TARGETS)}{suggestion(name, TARGETS)}")


def targets_named(lists: Iterable[str]) -> list[str]:
    """Each of `lists` has one target, several with commas, or `all`."""
    names = [name.strip() for name in ",".join(lists).split(",")]
    for name in names:
        require_target(name, "all")
    return list(TARGETS if "all" in names else dict.fromkeys(names))


def split_name(name: str) -> tuple[str, int | None]:
    """`hip:1` gives `("hip", 1)`, and `sim:gfx942` gives `("sim:gfx942", None)`. Opens nothing."""
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    if match is None and isinstance(name, str) and name in SIMULATED_TARGETS:
        raise LaunchError(f"{name} is a target, not a device: use hip for the GPU, or sim:{name} for its simulator")
    if match is None:
        raise LaunchError(f"unknown device {name!r}: use hip, cuda, either with an index as in hip:1, or sim:TARGET")
    kind, index = match.groups()
    if kind not in DRIVERS and kind.removeprefix("sim:") not in SIMULATED_TARGETS:
        raise LaunchError(f"unknown device {name!r}: the simulator has {', '.join(SIMULATED_TARGETS)}")
    return kind, None if index is None else int(index)


def open_device(name: str | Device) -> Device:
    """One name always gives one object."""
    if isinstance(name, Device):
        return name
    kind, index = split_name(name)
    device = _open(kind, index or 0)
    if isinstance(device, Gpu):
        device.require_usable()
    return device


@cache
def _open(kind: str, index: int) -> Device:
    if kind not in DRIVERS:
        with EXCLUSIVE, deferring_interrupts():
            from tilekernel.runtime.sim import SimDevice

        return SimDevice(kind.removeprefix("sim:"), index)
    if index >= (count := _count(kind)):
        raise LaunchError(f"there is no device {kind}:{index}: {kind} sees {count}")
    return DRIVERS[kind][1](index)


def _count(driver: str) -> int:
    with EXCLUSIVE:  # the first call imports the driver's package
        return DRIVERS[driver][0]()


def gpus(driver: str) -> list[Gpu]:
    """Raises a `LaunchError` that says why, if the driver cannot start."""
    devices = (_open(driver, index) for index in range(_count(driver)))
    return [device for device in devices if isinstance(device, Gpu)]


def require_supported(device: Device) -> None:
    """Names the GPU as the cause, where the compiler or a bundle would only miss a target."""
    if isinstance(device, Gpu) and device.target not in TARGETS:
        raise UnusableGpu(
            f"{device.name} ({device.model}) is a {device.target}, and tilekernel does not support that GPU; "
            f"it supports {', '.join(TARGETS)}"
        )


def unusable_gpus() -> list[str]:
    """For each driver that is there, what keeps kernels off its GPUs, if anything."""
    reasons = []
    for driver in DRIVERS:
        try:
            for gpu in gpus(driver):
                require_supported(gpu)
        except UnusableGpu as reason:
            reasons.append(str(reason))
        except LaunchError:
            continue
    return reasons


@cache
def best_device() -> Device:
    """The first GPU that there is a target for, else the simulator."""
    for driver in DRIVERS:
        try:
            return next(gpu for gpu in gpus(driver) if gpu.target in TARGETS)
        except (LaunchError, StopIteration):
            continue
    return open_device(f"sim:{DEFAULT_TARGET}")


@cache
def default_device() -> Device:
    """`best_device`, with one warning if that is no GPU."""
    device = best_device()
    if not isinstance(device, Gpu):
        why = "; ".join(unusable_gpus()) or "`tkc devices` says why"
        warnings.warn(
            f"tilekernel found no supported GPU, so kernels run on the simulator, {device.name}. "
            f"{why}; device={device.name!r} silences this",
            stacklevel=2,
        )
    return device
