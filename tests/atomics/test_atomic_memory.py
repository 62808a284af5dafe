"""The variant follows the kind of allocation, and the simulator reports a false promise."""

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.cli import main
from tilekernel.core.launch_facts import Memory
from tilekernel.runtime.devices import open_device

SOURCE = """kernel k(x: f32[N], inout total: f32[1], inout least: i32[1]) {
  atomic total[0] -= x[i]
  atomic least[0] min= x[i]
}"""
X = np.arange(-5, 3000, dtype=np.float32)


def run_on(module, kind):
    device = open_device("sim:gfx90a")
    shared = kind is not Memory.DEVICE
    total, least = (device.array([1], dtype, kind, shared=shared) for dtype in (np.float32, np.int32))
    module.k(X, total, least)
    return total[0], least[0]


def test_one_kernel_serves_every_kind_of_memory_in_turn():
    module = tk.loads(SOURCE, "sim:gfx90a")
    for kind in Memory:
        assert run_on(module, kind) == (-X.sum(), -5)


def test_a_bundle_is_safe_on_every_kind_of_memory(tmp_path):
    source, bundle = tmp_path / "k.tk", tmp_path / "k.tkb"
    source.write_text(SOURCE)
    assert main(["compile", str(source), "--target", "gfx90a", "--no-family", "-o", str(bundle)]) == 0
    for kind in Memory:
        assert run_on(tk.load(bundle, "sim:gfx90a"), kind) == (-X.sum(), -5)


@pytest.mark.parametrize(
    ("schedule", "kind", "report"),
    [
        ({"memory": "coarse"}, Memory.FINE_GRAINED, "fine grained memory, where the chip's own `fadd` may do nothing"),
        ({"scope": "agent"}, Memory.PINNED_HOST, "the scope is `agent`, not `system`"),
        ({"scope": "workgroup"}, Memory.DEVICE, "scope narrower than `agent`"),
    ],
)
def test_a_false_promise_is_reported(schedule, kind, report):
    with pytest.raises(tk.LaunchError, match=report):
        run_on(tk.loads(SOURCE, "sim:gfx90a", schedule=schedule), kind)
