import zlib

import pytest
from chips import ONE_OF_EACH_FAMILY


@pytest.fixture
def some_device(request):
    """One of the devices, by the test's name: for subjects that differ little between them."""
    devices = request.config.getoption("--device") or [f"sim:{target}" for target in ONE_OF_EACH_FAMILY]
    return devices[zlib.crc32(request.node.name.encode()) % len(devices)]
