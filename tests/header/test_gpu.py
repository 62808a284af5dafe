"""Headers on a real GPU, of either vendor."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from conformance.harness import check, whole
from header import kit
from header.kit import Header, Placed
from tilekernel.core.records import EdgeMapArgument, Launch, Scratch, WindowMapArgument
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.runtime.devices import best_device
from tilekernel.runtime.gpu import Gpu
from tilekernel.source import Source

GPU = best_device()
pytestmark = pytest.mark.skipif(not isinstance(GPU, Gpu), reason="needs a GPU")
LARGE = f"""kernel large(a: f16[M, K], b: f16[K, N], out c: f32[M, N]) {{
  gemm c = a @ b {"with tile = [128, 128, 64], cluster = 2" * (GPU.target == "sm_90")}
}}

kernel convolve(x: f16[B, W, C], w: f16[O, 3, C], out y: f32[B, W, O]) {{
  gemm y[b, i, o] = dot(pad(x[b, i + t - 1, c], 0), w[o, t, c]) {"with tile = [128, 64, 64]" * (GPU.target == "sm_90")}
}}"""


def large_operands():
    return {"a": whole("f16", 930, 512), "b": whole("f16", 512, 1024), "c": np.zeros((930, 1024), np.float32)}


def images():
    return {"x": whole("f16", 40, 100, 64), "w": whole("f16", 64, 3, 64), "y": np.zeros((40, 100, 64), np.float32)}


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    source = Source.of(LARGE, "large.tk")
    large = (
        BundledKernel(source.interfaces[name], (kit.variant_for(source, name, GPU, arguments),))
        for name, arguments in (("large", large_operands()), ("convolve", images()))
    )
    kernels = *kit.probing_bundle(GPU).kernels, *large, *kit.conformance_bundle(GPU).kernels
    return Header(Bundle("kernels.tk", kernels), tmp_path_factory.mktemp("header"), GPU)


def steps_of(header, name):
    return next(kernel for kernel in header.bundle.kernels if kernel.interface.name == name).variants[0].steps


def test_the_conformance_cases(header):
    calls = kit.conformance_calls()
    faults = [(name, check({case.kernel: partial(header.on_host, name)}, case)) for name, _, case in calls]
    assert [(name, fault) for name, fault in faults if fault] == []


def test_overlapping_arguments(header):
    for arguments in kit.overlapping_moves():
        want = arguments["src"].copy()
        header.on_host("move", **arguments)
        assert_array_equal(arguments["dst"], want)


def test_a_large_product_with_tensor_maps_and_clusters_where_there_are_any(header):
    if GPU.target == "sm_90":
        launch = next(step for step in steps_of(header, "large") if isinstance(step, Launch))
        assert launch.cluster == 2 and launch.lds_bytes > 48 << 10
        assert any(isinstance(argument, EdgeMapArgument) for argument in launch.arguments)
    header.on_host("large", **(operands := large_operands()))
    assert_array_equal(operands["c"], kit.exact_product(operands))


def test_a_convolution_with_a_window_map_where_there_are_any(header):
    arguments = steps_of(header, "convolve")[-1].arguments
    assert any(isinstance(argument, WindowMapArgument) for argument in arguments) == (GPU.target == "sm_90")
    header.on_host("convolve", **(given := images()))
    padded = np.pad(given["x"], ((0, 0), (1, 1), (0, 0))).astype(np.float32)
    assert_array_equal(given["y"], sum(padded[:, t : t + 100] @ given["w"][:, t].T for t in range(3)))


def test_stream_k_from_threads_that_share_streams_or_do_not(header):
    assert any(isinstance(step, Scratch) and step.zeroed for step in steps_of(header, "streamk"))
    shared, per_thread = GPU.create_stream(), 2
    streams = [0, 0, shared, shared, per_thread, per_thread, GPU.create_stream(), GPU.create_stream()]
    operands = [kit.streamk_operands() for _ in streams]
    placed = [Placed(GPU, each) for each in operands]
    header.release()

    def work(stream, own):
        for _ in range(200):
            header.call("streamk", stream=stream, **own.arguments)

    with ThreadPoolExecutor(len(streams)) as pool:
        list(pool.map(work, streams, placed))
    GPU.synchronize_all()
    for each, own in zip(operands, placed):
        own.fetch()
        assert_array_equal(each["c"], kit.exact_product(each))


def driver_calls():
    """Those that begin and end a capture, and instantiate and launch a graph. The two drivers' have one form."""
    names = "StreamBeginCapture", "StreamEndCapture", "GraphInstantiateWithFlags", "GraphLaunch"
    if GPU.name.startswith("hip"):
        return [ctypes.CDLL(kit.rocm().library)[f"hip{name}"] for name in names]
    calls = (ctypes.CDLL("libcuda.so.1")[f"cu{name}{'_v2' * name.endswith('BeginCapture')}"] for name in names)
    return [partial(GPU._in_context, call) for call in calls]


def test_a_graph_captures_first_calls_and_is_replayed_on_another_stream(header):
    begin, end, instantiate, launch = driver_calls()
    stream, other = (ctypes.c_void_p(GPU.create_stream()) for _ in range(2))
    graph, runnable, operands = ctypes.c_void_p(), ctypes.c_void_p(), kit.streamk_operands()
    x = np.arange(40 * 60, dtype=np.float32).reshape(40, 60)
    product, shift, want = Placed(GPU, operands), Placed(GPU, {"src": x[:-1], "dst": x[1:]}), x.copy()
    bystander = Placed(GPU, next(kit.overlapping_moves()))
    header.release()
    assert begin(stream, 0) == 0
    header.call("streamk", stream=stream.value, **product.arguments)
    header.call("move", stream=stream.value, **shift.arguments)
    for rows in (3, 30):  # scratch that grows on another stream must not spoil the capture
        header.call("move", stream=other.value, **bystander.arguments, M=rows)
    assert end(stream, ctypes.byref(graph)) == instantiate(ctypes.byref(runnable), graph, ctypes.c_uint64(0)) == 0
    for _ in range(3):
        assert launch(runnable, other) == 0
        want[1:] = want[:-1].copy()
    GPU.synchronize_all()
    product.fetch(), shift.fetch()
    assert_array_equal(operands["c"], kit.exact_product(operands))
    assert_array_equal(x, want)
