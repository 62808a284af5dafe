"""`tkc devices`."""

import argparse
import warnings

from tilekernel.core.errors import LaunchError
from tilekernel.runtime.devices import DRIVERS, SIMULATED_TARGETS, TARGETS, best_device, gpus, unusable_gpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> int:
    rows = {}
    for driver in DRIVERS:
        try:
            for gpu in gpus(driver):
                support = "" if gpu.target in TARGETS else " (not a supported target)"
                size = f"{gpu.units} compute units, {gpu.memory_bytes / 2**30:.0f} GiB"
                rows[gpu.name] = f"{gpu.model}, {gpu.target}{support}, {size}"
        except LaunchError as reason:
            rows[driver] = f"none: {reason}"
    rows |= {f"sim:{target}": "simulator" for target in SIMULATED_TARGETS}
    default = best_device().name
    for name, description in rows.items():
        print(f"{name:<12} {description}{' (default)' if name == default else ''}")
    for obstacle in unusable_gpus():
        warnings.warn(obstacle, stacklevel=1)
    return 0
