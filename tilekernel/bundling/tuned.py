"""The stored results of tuning that belong in a bundle. No device is at hand, so they are found by their target."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tilekernel.core import launch_facts
from tilekernel.core.errors import LaunchError
from tilekernel.core.schedule import Clauses
from tilekernel.integers import choose_integers
from tilekernel.runtime.binding import lone_sizes
from tilekernel.runtime.description import Description
from tilekernel.shapes import example_call, strides_of, tensors_of
from tilekernel.source import Source
from tilekernel.tuning.winners import UnusableFile, path_of, read_winner, stored_owners


def tuned_calls(
    source: Source, name: str, target: str, listed: Collection[Mapping[str, int]], units: Collection[int]
) -> Iterator[tuple[dict[str, int], Clauses]]:
    """For each result, the `listed` calls in its class, and then one that stands for all of that class.

    With `units`, only the results of devices that have so many.
    """
    usual = source.tuning_identity(name, Description("", target, 0), source.typical_example(name, target, {}))
    for owner in stored_owners(name):
        try:
            device = Description(**owner["device"])
            is_ours = all(owner[key] == usual[key] for key in ("kernel", "source", "overrides"))
            if not is_ours or device.target != target or (units and device.units not in units):
                continue
            if not (clauses := read_winner(owner)):
                continue
            calls = [*listed, *_calls_like(source, name, target, owner["tensors"])]
        except UnusableFile as problem:
            warnings.warn(f"{name} is bundled untuned, as {problem}", stacklevel=1)
            continue
        except (LookupError, TypeError):  # no device would ever look for such a file
            continue
        inside = [call for call in calls if source.tuning_identity(name, device, call) == owner]
        if not inside:
            warnings.warn(f"to bundle the schedule in {path_of(owner)}, list a shape that it is for", stacklevel=1)
        yield from (({**call, str(launch_facts.UNITS): device.units}, clauses) for call in inside)


def _calls_like(source: Source, name: str, target: str, classes: Mapping[str, Any]) -> Iterator[dict[str, int]]:
    """A call with the class's longest axes and its order, if the kernel takes one."""
    interface = source.interfaces[name]
    longest = {size: int(classes[tensor]["up_to"][axis]) for tensor, size, axis in lone_sizes(interface)}
    try:
        integers, shapes = choose_integers(interface, {}, {}, source.typical_example(name, target, longest))
    except LaunchError:
        return
    given: dict[str, int] = {}
    unaligned = [tensor for tensor in tensors_of(interface) if not classes[tensor.name]["aligned"]]
    for tensor in tensors_of(interface):
        given |= strides_of(tensor, shapes[tensor.name], "F" if classes[tensor.name]["dense_axis"] == 0 else "C")
    given |= {str(launch_facts.misalignment(tensor.name)): 1 for tensor in unaligned}
    yield example_call(source, interface, target, integers, given)
