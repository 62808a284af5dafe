import pytest

from tilekernel.ops import axes


@pytest.fixture(scope="session")
def one_device(request):
    """The operations are the same on every device, and this one is the quickest to compile for and to simulate."""
    return (request.config.getoption("--device") or ["sim:gfx942"])[0]


@pytest.fixture(params=["small", "large"])
def call_size(request, monkeypatch):
    """Large calls get kernels of their own, which arrays that suit the simulator would never reach."""
    if request.param == "large":
        monkeypatch.setattr(axes, "SMALL_CALL", -1)
    return request.param
