"""Options and fixtures that all tests share."""

import math
import os
import zlib

import pytest
from chips import ONE_OF_EACH_FAMILY

from tilekernel import small_calls
from tilekernel.runtime.devices import DEFAULT_TARGET

# Everything that the tests compile, in any process, is verified after each pass.
os.environ["TILEKERNEL_VERIFY"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="run the execution tests on this device (hip, cuda, sim:TARGET) instead of a chip of each family",
    )
    parser.addoption("--seeds", type=int, default=5, help="random cases for each device, in tests that take `seed`")


def pytest_configure():
    """The checker sees every AMD kernel that a test compiles, in this process or another."""
    os.environ["TILEKERNEL_CHECK_CODE"] = "1"


def pytest_generate_tests(metafunc):
    """A test that takes `device` runs on each, and likewise for `seed`."""
    if "seed" in metafunc.fixturenames and not any(metafunc.definition.iter_markers("parametrize")):
        metafunc.parametrize("seed", range(metafunc.config.getoption("--seeds")))
    if "device" in metafunc.fixturenames and not any(
        "device" in mark.args[0].replace(",", " ").split()
        for mark in metafunc.definition.iter_markers("parametrize")
        if isinstance(mark.args[0], str)
    ):
        chosen = metafunc.config.getoption("--device") or [f"sim:{target}" for target in ONE_OF_EACH_FAMILY]
        metafunc.parametrize("device", chosen)


@pytest.fixture(scope="session")
def one_device(request):
    """For tests whose subject is the same on every device."""
    return (request.config.getoption("--device") or [f"sim:{DEFAULT_TARGET}"])[0]


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache and tuning. The workers of one parallel run share the cache."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "tilekernel-cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEKERNEL_CACHE", str(folder))
        patch.setenv("TILEKERNEL_TUNING", str(base / "tilekernel-tuning"))
        yield folder


@pytest.fixture(autouse=True)
def unlimited_variants(monkeypatch):
    """Small arrays stand in for large ones here, so each must get the variant that is best for it."""
    monkeypatch.setattr(small_calls, "_MOST_VARIANTS", math.inf)


@pytest.fixture
def some_device(request):
    """One of the devices, by the test's name: for subjects that differ little between them."""
    devices = request.config.getoption("--device") or [f"sim:{target}" for target in ONE_OF_EACH_FAMILY]
    return devices[zlib.crc32(request.node.name.encode()) % len(devices)]
