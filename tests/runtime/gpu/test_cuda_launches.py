"""Tensor maps, clusters, large LDS and scratch on a Hopper GPU, with kernels written in PTX."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.core.launch_facts import stride
from tilekernel.core.records import (
    IndexArgument,
    Interface,
    Launch,
    Parameter,
    PointerArgument,
    Scratch,
    TensorMapArgument,
    Variant,
)
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.runtime.devices import best_device

pytestmark = pytest.mark.skipif(best_device().target != "sm_90", reason="needs a Hopper GPU")
PTX = Path(__file__).with_name("probes.ptx").read_bytes()
N, ONE, WIDTH = symbol("N"), Index.of(1), Index.of(32)


def kernel_of(src, dst, *steps, code=PTX):
    parameters = (Parameter("src", Element.I32, "in", src), Parameter("dst", Element.I32, "out", dst))
    kernel = BundledKernel(Interface("k", parameters, ("N",), (), ()), (Variant("sm_90", (), steps, code, ""),))
    return tk.Module(Bundle("probes", (kernel,)), "cuda").k


def total():
    return kernel_of(
        (N,),
        (ONE,),
        Scratch("sum", Index.of(4), zeroed=True),
        Launch("gather_sum", N, 1, 0, (PointerArgument("src"), PointerArgument("sum"))),
        Launch("take_sum", ONE, 1, 0, (PointerArgument("dst"), PointerArgument("sum"))),
    )


@pytest.mark.parametrize("cluster", [1, 2])
def test_tensor_map_cluster_and_large_lds(cluster):
    tensor_map = TensorMapArgument("src", 4, Index.of(0), (WIDTH, N), (stride("src", 0),), (32, 1), 0)
    arguments = (PointerArgument("dst"), tensor_map, IndexArgument(ONE, 32))
    rows = kernel_of((N, WIDTH), (N, WIDTH), Launch("rows", N, 32, 65536 + 128, arguments, cluster))
    src = np.arange(6 * 64, dtype=np.int32).reshape(6, 64)[:, 16:48]
    np.testing.assert_array_equal(rows(src), np.pad(src[1:], [(0, 1), (0, 0)]) + cluster)


def test_tensor_map_of_rank_one():
    gpu = best_device()
    address = gpu.allocate(1024, 0)
    assert any(gpu.encode_tensor_map(address, 2, [512], [], [64], 128))
    gpu.free(address, 0)


def test_refused_ptx_gives_the_drivers_reason():
    broken = kernel_of((N,), (N,), Launch("rows", N, 1, 0, ()), code=PTX.replace(b"bar.sync", b"bar.nonsense"))
    with pytest.raises(tk.LaunchError, match=r"refused a kernel's PTX: .*line"):
        broken(np.zeros(1, np.int32))


def test_two_streams_at_once_have_their_own_scratch():
    torch = pytest.importorskip("torch")
    kernel, streams = total(), [torch.cuda.Stream() for _ in range(2)]
    sources = [torch.full((50_000,), value, dtype=torch.int32, device="cuda") for value in (1, 3)]
    torch.cuda.synchronize()
    results = [[kernel.on(stream)(src) for stream, src in zip(streams, sources)] for _ in range(50)]
    torch.cuda.synchronize()
    assert {tuple(int(each) for each in pair) for pair in results} == {(50_000, 150_000)}


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_launch_runs_once_whatever_context_the_thread_has(own_stream):
    torch, cu = pytest.importorskip("torch"), pytest.importorskip("cuda.bindings.driver")
    x, stream = torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    bump = tk.loads("kernel k(inout x: f32[N]) { copy x = x + 1 }").k.on(stream if own_stream else 0)
    for _ in range(2):
        bump(x)
    with ThreadPoolExecutor(1) as pool:  # a new thread has no context
        pool.submit(bump, x).result()
    status, other = cu.cuCtxCreate(*[None] * (cu.CUDA_VERSION >= 13000), 0, 0)
    assert not status
    try:
        bump(x)
        assert cu.cuCtxGetCurrent()[1] == other
    finally:
        cu.cuCtxDestroy(other)
    torch.cuda.synchronize()
    assert x.tolist() == [4] * 1000


def test_a_product_waits_for_the_kernel_that_writes_its_operands():
    torch = pytest.importorskip("torch")
    text = (
        "kernel k(a: f16[M, K], b: f16[N, K], bias: f16[M, N], out c: f16[M, N]) "
        "{ gemm c[m, n] = dot(a[m, k], b[n, k]) + bias[m, n] }"
    )
    kernel, identity = tk.loads(text).k, torch.eye(2048, dtype=torch.float16, device="cuda")
    x = torch.zeros(2048, 2048, dtype=torch.float16, device="cuda")
    for _ in range(200):
        x = kernel(x, identity, x).mul_(0.5).add_(1)
        x = kernel(kernel(x, identity, x), identity, -x)
    assert x.min() == x.max() == 200


def test_scratch_in_a_graph():
    torch = pytest.importorskip("torch")
    kernel, src = total(), torch.ones(1000, dtype=torch.int32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kernel(src)
    for value in (2, 5):
        src.fill_(value)
        graph.replay()
        assert int(result) == int(kernel(src)) == 1000 * value
