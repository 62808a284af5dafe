import pytest

from tilekernel.ops import axes


@pytest.fixture(params=["small", "large"])
def call_size(request, monkeypatch):
    """Large calls get kernels of their own, which arrays that suit the simulator would never reach."""
    if request.param == "large":
        monkeypatch.setattr(axes, "SMALL_CALL", -1)
    return request.param
