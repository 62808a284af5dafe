"""Calling kernels from Python."""

import pickle
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel.runtime import call, devices
from tilekernel.runtime.arrays.resident import ResidentArray

SOURCE = """
kernel move(src: f32[N], out dst: f32[N]) { copy dst = src }
kernel move2d(src: f32[M, N], out dst: f32[M, N]) { copy dst = src }
kernel ends(src: f32[N], out head: f32[P], out tail: f32[4]) {
  copy head = src[:P]
  copy tail[1:3] = src[-2:]
}
kernel relay(inout a: f32[N], b: f32[N], out c: f32[N]) {
  copy a = a + 1
  copy c = b
}
kernel fill(a: f32, b: f16, c: bf16, d: f8e4m3fn, e: f64, f: i8, g: u64, h: bool, out self: f64[8]) {
  copy self[0:1] = a; copy self[1:2] = b; copy self[2:3] = c; copy self[3:4] = d
  copy self[4:5] = e; copy self[5:6] = f; copy self[6:7] = g; copy self[7:8] = h
}
"""
X = np.arange(600, dtype=np.float32)


@pytest.fixture(scope="module")
def module(one_device):
    return tk.loads(SOURCE, one_device)


def test_outputs_are_returned_whether_given_or_allocated(module):
    given = np.full(4, -1, np.float32)
    head, tail = module.ends(X, P=3)
    assert (head.tolist(), tail.tolist()) == ([0, 1, 2], [0, 598, 599, 0])
    assert module["ends"](tail=given, src=X, head=np.empty(2, np.float32))[1] is given
    assert given.tolist() == [-1, 598, 599, -1]
    assert_array_equal(module.move(X, dst=None), X)


def test_a_warm_call_takes_new_arrays_and_scalars_without_checking_again(module, monkeypatch):
    def fill(number):
        return module.fill(number, number, number, number, number, -3, 2**63, True).tolist()

    assert fill(1.5) == [1.5] * 5 + [-3, 2**63, 1]
    module.move(X.copy())
    monkeypatch.setattr(call, "bind", None)
    assert fill(-2.0) == [-2] * 5 + [-3, 2**63, 1]
    assert_array_equal(module.move(-X), -X)


def test_scalars_convert_as_a_store_does(module):
    got = module.fill(1e39, np.float32(1e5), ml_dtypes.bfloat16(3), 1e9, 7, np.int64(-128), np.uint8(9), np.False_)
    assert got.tolist() == [np.inf, np.inf, 3, 448, 7, -128, 9, 0]


def test_only_a_targets_own_elements_come_back(module):
    arena = np.full((12, 20), -1, np.float32)
    want, src = arena.copy(), X[:35].reshape(5, 7)
    want[9:0:-2, 2:16:2] = src
    module.move2d(src, dst=arena[9:0:-2, 2:16:2])
    assert_array_equal(arena, want)


@pytest.mark.parametrize(
    ("read", "written"),
    [(np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:]), (np.s_[::2], np.s_[1::2]), (..., ...)],
)
def test_a_statement_reads_before_it_writes(module, read, written):
    x = np.arange(20_001 - (read == np.s_[::2]), dtype=np.float32)
    want = x.copy()
    want[written] = x[read].copy()
    module.move(x[read].copy(), dst=x.copy()[written])  # alike in all but the overlap
    module.move(x[read], dst=x[written])
    assert_array_equal(x, want)


def test_a_later_statement_sees_what_an_alias_wrote(module):
    x = X.copy()
    assert_array_equal(module.relay(x, x[::-1]), X[::-1] + 1)


def test_targets_that_only_look_as_if_they_overlap_themselves(module):
    arena = np.zeros(40, np.float32)
    module.move2d(X[:9].reshape(3, 3), dst=as_strided(arena, (3, 3), (12, 16)))
    assert arena[[0, 4, 8, 3, 7, 11, 6, 10, 14]].tolist() == list(range(9))
    module.move2d(X[None, 1:6], dst=as_strided(arena, (1, 5), (0, 4)))
    assert arena[:5].tolist() == [1, 2, 3, 4, 5]


def test_byte_swapped_and_misaligned_arrays(module):
    packed = np.zeros(600, [("tag", "u1"), ("value", "f4")])
    swapped = X.astype(X.dtype.newbyteorder())
    assert_array_equal(module.move(swapped), X)
    target = packed["value"]
    assert module.move(swapped, dst=target) is target
    assert_array_equal(target, X)
    assert not packed["tag"].any()
    with pytest.raises(tk.LaunchError, match="may not share memory with b"):
        module.relay(swapped, swapped)


class Foreign:
    """An array of a library that offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Older(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Standard(Foreign):
    device = "cpu"
    float32 = np.float32

    def __array_namespace__(self):
        return self

    def zeros(self, shape, dtype, device):
        return Standard(np.zeros(shape, dtype))


def test_dlpack(module):
    src, dst = X.reshape(20, 30)[::2, 3:].T, np.zeros((27, 10), np.float32)
    module.move2d(Older(src), dst=Foreign(dst))
    assert_array_equal(dst, src)
    assert_array_equal(module.move2d(Standard(src)).array, src)
    dst.flags.writeable = False
    with pytest.raises(tk.LaunchError, match="dst is read-only"):
        module.move2d(src, dst=Foreign(dst))
    with pytest.raises(tk.LaunchError, match="dst must be passed, as there is no standard way to make a Foreign"):
        module.move2d(Foreign(src))
    with pytest.raises(tk.LaunchError, match="src cannot give its memory to a kernel"):
        module.move(Foreign(X.astype(">f4")))


def test_a_call_runs_where_its_arrays_live(one_device):
    resident = ResidentArray.from_numpy(devices.open_device(one_device), X)
    got = tk.loads(SOURCE).move(resident)
    assert got.device is resident.device
    assert_array_equal(got.to_numpy(), X)
    with pytest.raises(
        tk.LaunchError, match=f"src is on {resident.device.name}, which a kernel on sim:gfx90a:3 cannot"
    ):
        tk.loads(SOURCE, "sim:gfx90a:3").move(resident)


def test_falling_back_to_the_simulator_warns_once(monkeypatch):
    monkeypatch.setattr(devices, "best_device", lambda: devices.open_device("sim:gfx1250"))
    devices.default_device.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_array_equal(tk.loads(SOURCE).move(X), X)
    devices.default_device.cache_clear()
    assert len(caught) == 1 and "the simulator, sim:gfx1250" in str(caught[0].message)


def test_the_runtime_and_the_compiler_know_the_same_targets():
    from tilekernel.compiler.pipeline import TARGET_NAMES
    from tilekernel.runtime.sim.chips import CHIPS

    assert set(devices.TARGETS) == set(TARGET_NAMES)
    assert set(devices.SIMULATED_TARGETS) == set(CHIPS)


def test_threads_share_a_kernel(one_device):
    move = tk.loads(SOURCE, one_device, filename="threads").move
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(move, [X + number for number in range(8)]))
    assert_array_equal(results, X + np.arange(8)[:, None])


def test_modules_and_kernels_pickle(module):
    module.move(X)
    assert_array_equal(pickle.loads(pickle.dumps(module)).move(X), X)
    assert_array_equal(pickle.loads(pickle.dumps(module.move.on(7)))(X), X)
    with pytest.raises(tk.CompileError) as caught:
        tk.loads("kernel (")
    assert "<string>:1:8: error" in str(pickle.loads(pickle.dumps(caught.value)))


def test_the_example_of_worker_processes():
    script = Path(__file__).parents[2] / "examples" / "workers.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "transposed (96, 50)" in done.stdout, done.stderr


def test_the_example_of_torch_distributed():
    pytest.importorskip("torch")
    script = Path(__file__).parents[2] / "examples" / "distributed.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout.count("transposed its shard") == 2, done.stderr


def test_a_module_lists_its_kernels(module):
    assert list(module) == ["move", "move2d", "ends", "relay", "fill"]
    assert "move" in module and "move" in dir(module) and not hasattr(module, "mvoe")
    assert repr(module.move) == "<tilekernel.Kernel move(src: f32[N], out dst: f32[N])>"
    with pytest.raises(tk.Error, match="has no kernel mvoe; did you mean `move`"):
        module["mvoe"]


@pytest.mark.parametrize("spelling", ["bf16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)])
def test_a_define_takes_a_type_in_any_spelling(spelling):
    module = tk.loads("const T = f16\nkernel k(out y: T[1]) { copy y = 1 }", defines={"T": spelling})
    assert "y: bf16[1]" in repr(module.k)


def test_a_kernel_that_a_define_breaks_fails_only_when_it_is_used():
    text = "const T = i32\nkernel bits(inout x: T[N]) { copy x = x & 1 }\nkernel clear(out y: T[N]) { copy y = 0 }"
    module = tk.loads(text, defines={"T": "f32"})
    assert list(module) == ["clear"]
    with pytest.raises(tk.CompileError, match=r"<string>:2:\d+: error"):
        module["bits"]


@pytest.mark.filterwarnings("ignore:tilekernel found no supported GPU")
def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    blocks = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "torch" not in block]
    assert blocks
    exec("".join(blocks), {})
