"""A test that takes `engine` runs with each copy engine: of the `--device`s, or else of a chip that has it."""

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.devices import open_device

SIMULATED = [
    ("sim:gfx1250", "tdm"),
    ("sim:gfx1250", "async"),
    ("sim:gfx942", "async"),
    ("sim:gfx950", "buffer"),
    ("sim:gfx1100", "vector"),
]


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        devices = metafunc.config.getoption("--device") or []
        pairs = [(name, via) for name in devices for via in TARGETS[open_device(name).target].engines]
        metafunc.parametrize("engine", pairs or SIMULATED, indirect=True, ids="-".join)


class Runner:
    """Loads kernels for one device and engine, and keeps the variant that ran last."""

    def __init__(self, name, via, monkeypatch):
        self.device, self.via, self.variant = open_device(name), via, None
        self.simulated, load = name.startswith("sim"), self.device.load

        def recording(variant, launch):
            launcher = load(variant, launch)

            def run(*call):
                self.variant = variant
                launcher(*call)

            return run

        monkeypatch.setattr(self.device, "load", recording)

    def load(self, source, **schedule):
        return tk.loads(source, device=self.device, schedule={"via": self.via, **schedule})

    def noted(self, text):
        return any(text in note for note in self.variant.notes)

    def carried(self, buffer):
        """Whether the copy to `buffer` went by the engine. A GPU's own engines have further conditions."""
        return not self.simulated or any(
            self.noted(f"the copy {what} goes via {self.via}") for what in (f"to {buffer}", f"of {buffer} to LDS")
        )

    @staticmethod
    def array(shape, dtype="i4", pitch=None, skip=0):
        """Distinct, non-zero values in rows `pitch` apart, the first `skip` elements past an aligned address."""
        *outer, width = shape
        pitch, size = pitch or width, np.dtype(dtype).itemsize
        count = int(np.prod(outer)) * pitch + skip
        raw = np.zeros(count * size + 256, np.uint8)
        flat = raw[-raw.ctypes.data % 256 :][: count * size].view(dtype)
        flat[:] = np.arange(count) % (251 if size == 1 else 32749) + 1
        return flat[skip:].reshape(*outer, pitch)[..., :width]


@pytest.fixture
def engine(request, monkeypatch):
    return Runner(*request.param, monkeypatch)


@pytest.fixture
def any_engine(one_device, monkeypatch):
    """For tests whose subject is the same with every engine."""
    return Runner(one_device, "auto", monkeypatch)
