"""What a device is, as plain data for a process that does not open it."""

from dataclasses import dataclass

from tilekernel.runtime.devices import open_device, require_supported


@dataclass(frozen=True)
class Description:
    model: str
    target: str
    units: int


def describe_device(name: str) -> Description:
    device = open_device(name)
    require_supported(device)
    return Description(getattr(device, "model", "simulator"), device.target, device.units)
