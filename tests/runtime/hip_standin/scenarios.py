"""The HIP path through the real hip-python, over the stand-in. The simulator executes what the stand-in accepts.

A process loads one HIP runtime for good, so `test_hip.py` runs this file in a process of its own.
"""

import ctypes
import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hip import hip
from standin import capturing, connect, executor, state

import tilekernel as tk
from tilekernel.cli import main
from tilekernel.cli.selftest import runner
from tilekernel.cli.selftest.cases import cases_for
from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.core.launch_facts import Memory
from tilekernel.core.records import IndexArgument, Scratch
from tilekernel.runtime import workspace
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.arrays.resident import ResidentArray
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.runtime.devices import best_device, open_device
from tilekernel.runtime.hip import HipDevice
from tilekernel.source import Source

SOURCE = """
kernel scale(src: f32[M, N], half: f16, turn: c128, count: i8, out dst: c128[M, N]) {
  copy dst = src * half * turn + count
}
kernel move(src: f32[N], out dst: f32[N]) { copy dst = src }
kernel reverse(inout x: f32[N]) { copy x = x[::-1] }
"""
X = np.arange(300, dtype=np.float32)

LOADED = {}


@executor
def execute(image, size, name, groups, arguments, nbytes):
    code = ctypes.string_at(image, size)
    variant, launch = next(v for (known, symbol), v in LOADED.items() if known.startswith(code) and symbol == name)
    open_device(f"sim:{variant.target}").load(variant, launch)(groups, ctypes.string_at(arguments, nbytes), 0)
    return 0


connect(execute)


@pytest.fixture(autouse=True)
def watched(monkeypatch):
    def load(self, variant, launch, load=HipDevice.load):
        LOADED[variant.code, launch.symbol.encode()] = variant, launch
        return load(self, variant, launch)

    monkeypatch.setattr(HipDevice, "load", load)
    yield
    assert hip.hipGetDevice()[1] == 0, "the thread's current device changed"
    assert not hip.hipGetLastError()[0], "an error was left for the next library to find"


def altered_move(before=(), target="gfx942", **changes):
    source = Source.of(SOURCE, "<string>")
    variant = source.compile("move", target, None)
    steps = (*before, *variant.steps[:-1], replace(variant.steps[-1], **changes))
    kernel = BundledKernel(source.interfaces["move"], (replace(variant, target="gfx942", steps=steps),))
    return tk.Module(Bundle("altered", (kernel,)), "hip:0").move


def test_devices_come_from_the_runtime(capsys):
    assert best_device() is open_device("hip")
    assert "ROCM_PATH" not in os.environ
    assert main(["devices"]) == 0
    assert capsys.readouterr().out.splitlines()[:2] == [
        "hip:0        Stand-in GPU, gfx942, 6 compute units, 1 GiB (default)",
        "hip:1        Stand-in GPU, gfx1250, 7 compute units, 1 GiB",
    ]
    with pytest.raises(tk.LaunchError, match="there is no device hip:2: hip sees 2"):
        open_device("hip:2")


@pytest.mark.parametrize(("name", "preload"), [(None, True), ("hip:1", True), ("hip:0", False)])
def test_arguments_of_every_width_lie_where_the_metadata_says(name, preload):
    src = X.reshape(10, 30)[::-1, 1::2]
    got = tk.loads(SOURCE, name, preload=preload).scale(src, 0.5, 2 - 1j, -3)
    np.testing.assert_array_equal(got, src * 0.5 * (2 - 1j) - 3)


def test_freed_memory_serves_the_same_stream_again_and_no_other():
    gpu, move = open_device("hip"), tk.loads(SOURCE, "hip").move
    move(X)
    allocations = state("allocations").value
    np.testing.assert_array_equal(move(X + 1), X + 1)
    assert state("allocations").value == allocations
    first, second = gpu.create_stream(), gpu.create_stream()
    gpu.free(address := gpu.allocate(5000, first), first)
    assert gpu.allocate(5000, second) != address
    assert gpu.allocate(4900, first) == address


def test_idle_memory_is_bounded_and_given_up_when_memory_runs_out():
    gpu = open_device("hip:1")
    stream, frees = gpu.create_stream(), state("frees").value
    for address in [gpu.allocate(19 << 20, stream) for _ in range(10)]:
        gpu.free(address, stream)
    assert state("frees").value - frees >= 7  # a sixteenth of its memory holds three
    gpu.free(gpu.allocate((1 << 30) - (20 << 20), stream), stream)


def test_a_snapshot_is_copied_on_the_device():
    x = X.copy()
    tk.loads(SOURCE, "hip").reverse(x)
    np.testing.assert_array_equal(x, X[::-1])


def test_the_given_stream_is_used():
    gpu = open_device("hip")
    stream = gpu.create_stream()
    np.testing.assert_array_equal(tk.loads(SOURCE, "hip").move.on(stream)(X), X)
    assert state("stream", ctypes.c_size_t).value == stream
    gpu.destroy_stream(stream)


def test_kinds_of_memory():
    gpu = open_device("hip:0")
    kinds = {
        Memory.DEVICE: gpu.allocate(64, 0),
        Memory.PEER: open_device("hip:1").allocate(64, 0),
        Memory.FINE_GRAINED: int(hip.hipExtMallocWithFlags(64, hip.hipDeviceMallocFinegrained)[1]),
        Memory.PINNED_HOST: int(hip.hipHostMalloc(64, 0)[1]),
        Memory.MANAGED: int(hip.hipMallocManaged(64, 1)[1]),
        None: X.ctypes.data,
    }
    assert [gpu.memory_kind(address + 8) for address in kinds.values()] == list(kinds)


def test_pinned_host_memory_is_used_in_place():
    address = int(hip.hipHostMalloc(2 * X.nbytes, 0)[1])
    src, dst = np.ctypeslib.as_array((ctypes.c_float * (2 * X.size)).from_address(address)).reshape(2, -1)
    src[:], allocations = X, state("allocations").value
    tk.loads(SOURCE, "hip").move(src, dst=dst)
    np.testing.assert_array_equal(dst, X)
    assert state("allocations").value == allocations


def test_a_peers_memory_is_used_in_place_if_it_can_be_reached():
    src = ResidentArray.from_numpy(open_device("hip:1"), X)
    dst = ResidentArray.from_numpy(open_device("hip:0"), 0 * X)
    for _ in range(2):
        np.testing.assert_array_equal(tk.loads(SOURCE).move(src, dst=dst).to_numpy(), X)
    state("peers").value = 0
    with pytest.raises(tk.LaunchError, match="src is on hip:1, which a kernel on hip:0 cannot reach"):
        tk.loads(SOURCE).move(src, dst=dst)


def test_running_out_of_memory_is_survived():
    move = tk.loads(SOURCE, "hip").move
    with pytest.raises(tk.LaunchError, match="hip:0 is out of memory: dst needs 2147483648 bytes"):
        move(np.broadcast_to(X[:1], 1 << 29))
    np.testing.assert_array_equal(move(X), X)


def test_a_grid_past_the_limit_is_refused_not_truncated():
    launches = state("launches").value
    with pytest.raises(tk.LaunchError, match=r"needs 16777216 workgroups of 256 threads.* at most 16777215"):
        altered_move(groups=Index.of(1 << 24), block=256)(X)
    assert state("launches").value == launches


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block": 1024}, "not compiled for this workgroup size .hipErrorInvalidConfiguration"),
        ({"symbol": "other"}, "hipModuleGetFunction on hip:0 failed: no kernel of that name"),
        ({"arguments": (IndexArgument(Index.of(1), 32),)}, "too few bytes of arguments"),
        ({"arguments": (IndexArgument(Index.of(64), 64),) * 9}, "a pointer argument is in no allocation"),
        ({"target": "gfx1100"}, "built for another chip"),
    ],
)
def test_a_launch_that_contradicts_the_code_object_is_an_error(changes, message):
    with pytest.raises(tk.LaunchError, match=message):
        altered_move(**changes)(X)


def test_scratch_is_kept_for_each_stream_and_never_shared_with_a_graph():
    gpu, move = open_device("hip:0"), altered_move([Scratch("flags", Index.of(512), zeroed=True)])
    src, dst = ResidentArray.from_numpy(gpu, X), ResidentArray.empty(gpu, Layout.of(Element.F32, X.shape))

    def allocations(stream):
        before = state("allocations").value
        move.on(stream)(src, dst=dst)
        return state("allocations").value - before

    first, second = gpu.create_stream(), gpu.create_stream()
    assert [allocations(stream) for stream in (first, first, second, first, second)] == [1, 0, 1, 0, 0]
    with capturing(first):
        assert allocations(first) and not allocations(first)
        with pytest.raises(tk.LaunchError, match="a graph can capture a call only if"):
            move.on(first)(X)
    with capturing(first):
        assert allocations(first) == 1


def test_scratch_does_not_grow_with_the_number_of_streams(monkeypatch):
    monkeypatch.setattr(workspace, "_STREAMS_KEPT", 3)
    gpu, move = open_device("hip:0"), altered_move([Scratch("sums", Index.of(70 << 20))])
    src, dst = ResidentArray.from_numpy(gpu, X), ResidentArray.from_numpy(gpu, 0 * X)
    live = state("allocations").value - state("frees").value
    for _ in range(10):
        move.on(gpu.create_stream())(src, dst=dst)
    assert state("allocations").value - state("frees").value <= live + 3
    np.testing.assert_array_equal(dst.to_numpy(), X)


def test_a_graphs_memory_is_never_freed_or_given_to_others():
    gpu = open_device("hip:0")
    stream, frees = gpu.create_stream(), state("frees").value
    with capturing(stream):
        gpu.free(address := gpu.allocate(3000, stream), stream)
    assert gpu.allocate(3000, stream) != address
    assert state("frees").value == frees


def test_allocating_does_not_spoil_another_streams_capture():
    gpu = open_device("hip:0")
    with capturing(gpu.create_stream()):
        stream, frees = gpu.create_stream(), state("frees").value
        gpu.free(gpu.allocate(100 << 20, stream), stream)
        assert state("frees").value == frees + 1
        assert hip.hipMalloc(8)[0] == hip.hipGetLastError()[0] == hip.hipError_t.hipErrorStreamCaptureUnsupported


@pytest.mark.parametrize("nbytes", [1, 1000, (4 << 20) + 1, 9_000_001])
def test_a_graph_zeroes_exactly_what_it_should(nbytes):
    gpu = open_device("hip:0")
    stream, array = gpu.create_stream(), ResidentArray.from_numpy(gpu, np.ones(nbytes + 2, np.uint8))
    with capturing(stream):
        gpu.zero(array.address + 1, nbytes, stream)
    assert list(np.flatnonzero(array.to_numpy())) == [0, nbytes + 1]


def test_a_bundles_zeroed_scratch_is_zero_in_a_graph(tmp_path):
    text = "kernel k(a: f16[M, K], b: f16[K, N], out c: f32[M, N]) { gemm c = a @ b with split = streamk }"
    tk.save(tk.loads(text), tmp_path / "k.tkb", "gfx942", family=False)
    gpu, product = open_device("hip:0"), tk.load(tmp_path / "k.tkb").k
    stream, ones = gpu.create_stream(), np.ones((16, 512), np.float16)
    a, b = ResidentArray.from_numpy(gpu, ones), ResidentArray.from_numpy(gpu, ones.T)
    c = ResidentArray.from_numpy(gpu, np.zeros((16, 16), np.float32))
    with capturing(stream):
        product.on(stream)(a, b, c=c)
    assert (c.to_numpy() == 512).all()


def test_a_forked_child_is_told_why_it_has_no_gpu():
    move = tk.loads(SOURCE, "hip").move
    move(X)
    if not (child := os.fork()):
        refusals = 0
        for call in (move, tk.loads(SOURCE).reverse):
            try:
                call(X.copy())
            except tk.LaunchError as error:
                refusals += "forked after its parent had started" in str(error)
        os._exit(refusals)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    np.testing.assert_array_equal(move(X), X)


def test_the_selftest_repeats_and_times_on_a_gpu(monkeypatch):
    assert "HIP 7.0.51831 for gfx942" in runner.find_subject(None).lines[1]
    monkeypatch.setattr(runner, "time_on_device", partial(tk.time_on_device, repeats=1, flush=False))
    case, launches = next(case for case in cases_for("gfx942") if case.timed), state("launches").value
    outcome = runner.run_case(replace(case, gpu_sizes=case.simulator_sizes), "hip:0", 3)
    assert (outcome.verdict, outcome.seconds, state("launches").value - launches) == ("ok", 0.001, 3 + 2)


def test_no_time_is_negative():
    gpu = open_device("hip")
    start, end = gpu.create_event(), gpu.create_event()
    gpu.record(end, 0)
    tk.loads(SOURCE, "hip").move(X)
    gpu.record(start, 0)
    assert gpu.seconds_between(start, end) == 0


def test_bench_times_with_events(tmp_path, capsys):
    path = Path(tmp_path, "k.tk")
    path.write_text(SOURCE)
    assert main(["bench", str(path), "--kernel", "move", "N=1000", "--repeats", "3", "--no-flush", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["device"], result["seconds"], result["bytes"]) == ("hip:0", 0.001, 8000)


def test_transfers_between_gpus_and_the_host(capsys):
    state("peers").value = 1
    options = ["--executor", "vector", "--size", "4K", "--repeats", "1", "--device", "hip", "--format", "json"]
    assert main(["transfer", "G0C:G1", "G1:T1:CG1", "G1:D0:G0", *options]) == 0
    rows = json.loads(capsys.readouterr().out)["results"]
    assert [row["executor"] for row in rows] == ["vector", "tdm", "dma", "vector+tdm+dma"]
    assert all(row["verified"] and row["gb_per_s"] for row in rows)
