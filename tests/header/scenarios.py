"""A header and Python, side by side over the stand-in for HIP. The simulator executes the launches where asked.

A process loads one HIP runtime for good, so `test_standin.py` runs this file in a process of its own.
"""

import ctypes
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from fuzz.test_corners import join_source
from hip import hip
from numpy.testing import assert_array_equal
from standin import capturing, connect, executor, state

import tilekernel as tk
from conformance.harness import check
from header import kit
from header.kit import Header, Placed, Refused
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, symbol
from tilekernel.core.launch_facts import UNITS, memory
from tilekernel.core.records import ArgumentTable, IndexArgument, Launch, PointerArgument, Scratch
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.arguments import place_arguments
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.arrays.resident import ResidentArray
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.runtime.devices import open_device
from tilekernel.source import Source

GPU = open_device("hip:0")
M, N = symbol("M"), symbol("N")
MOVE = "kernel move(src: f32[M, N], out dst: f32[M, N]) { copy dst = src }"
JOINED = {"M": 3} | {f"P{n}": 2 + n % 3 for n in range(18)}
# `variants` are those that may be launched. Each launch is added to `launches`, and run if `executing`.
WATCH = SimpleNamespace(variants=[], launches=[], executing=False, failing=False)


@executor
def execute(image, size, name, groups, address, nbytes):
    code, arguments = ctypes.string_at(image, size), ctypes.string_at(address, nbytes)
    variant = next(variant for variant in WATCH.variants if variant.code.startswith(code))
    launch = next(step for step in variant.steps if isinstance(step, Launch) and step.symbol.encode() == name)
    offsets = zip(launch.arguments, place_arguments(launch.arguments)[0])
    pointers = {each.buffer: at for each, at in offsets if isinstance(each, PointerArgument)}
    seen = {"code": code, "symbol": name, "groups": groups, "arguments": arguments, "pointers": pointers}
    WATCH.launches.append(SimpleNamespace(**seen, variant=variant, thread=threading.get_ident()))
    if WATCH.executing:
        open_device(f"sim:{variant.target}").load(variant, launch)(groups, arguments, 0)
    return WATCH.failing


connect(execute)


def live_allocations():
    return state("allocations").value - state("frees").value


@pytest.fixture(autouse=True)
def watched():
    WATCH.launches, WATCH.executing, WATCH.failing = [], False, False
    yield
    assert hip.hipGetDevice()[1] == 0, "the thread's current device changed"
    assert not hip.hipGetLastError()[0], "an error was left for the next library to find"


def altered(kernel, name, *variants):
    return BundledKernel(replace(kernel.interface, name=name), variants)


def with_launch(variant, **changes):
    return replace(variant, steps=(*variant.steps[:-1], replace(variant.steps[-1], **changes)))


def wide_join():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TARGETS, "gfx942", replace(TARGETS["gfx942"], argument_bytes=256))
        source = Source.of(join_source(18), "join.tk")
        variant = source.compile("k", "gfx942", source.typical_example("k", "gfx942", JOINED))
    assert any(isinstance(step, ArgumentTable) for step in variant.steps)
    return BundledKernel(replace(source.interfaces["k"], name="join"), (variant,))


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    """With kernels whose records are altered, to reach what no small source does."""
    kernels = {kernel.interface.name: kernel for kernel in kit.probing_bundle(GPU).kernels}
    move, add = kernels["move"], kernels["add"]
    (plain,), (adding,) = move.variants, add.variants
    ranked = [
        replace(with_launch(plain, groups=Index.of(1)), guards=(at_least(M, 100),), penalty=N),
        replace(with_launch(plain, groups=Index.of(2)), penalty=M + UNITS - GPU.units),
        replace(with_launch(plain, groups=Index.of(3)), guards=(at_least(M, 1 << 40),)),
    ]
    *others, last = plain.steps[-1].arguments
    vast = IndexArgument(M * M * (1 << 124), last.bits)
    extra = [
        altered(move, "ranked", *ranked),
        altered(move, "wide", with_launch(plain, groups=M * M)),
        altered(move, "vast", with_launch(plain, arguments=(*others, vast))),
        altered(move, "greedy", replace(plain, steps=(Scratch("s", M * (1 << 20)), *plain.steps))),
        altered(add, "kinds", with_launch(adding, groups=memory("total") + 1)),
        altered(move, "both", plain, Source.of(MOVE, "<string>").compile("move", "gfx1250", None)),
        wide_join(),
    ]
    bundle = Bundle("kernels.tk", (*kernels.values(), *extra, *kit.conformance_bundle(GPU).kernels))
    WATCH.variants = [variant for kernel in bundle.kernels for variant in kernel.variants]
    return Header(bundle, tmp_path_factory.mktemp("header"), GPU)


def launches_of(function, arguments):
    """Each has its own scratch memory, so of an address that is not the caller's only the alignment is kept."""
    WATCH.launches, launches = [], []
    function(**arguments)
    given = {value.address for value in arguments.values() if isinstance(value, ResidentArray)}
    for launch in WATCH.launches:
        packed = bytearray(launch.arguments)
        for at in launch.pointers.values():
            if int.from_bytes(packed[at : at + 8], "little") not in {0, *given}:
                packed[at + 1 : at + 8] = b"scratch"
        launches.append((hash(launch.code), launch.symbol, launch.groups, bytes(packed)))
    return launches


def same_launches(header, kernel, /, **arguments):
    placed = Placed(GPU, arguments).arguments
    launches = launches_of(partial(header.call, kernel), placed)
    assert launches == launches_of(tk.Module(header.bundle, GPU)[kernel], placed), kernel
    return launches


def refusal(header, kernel, /, code=kit.BAD_ARGUMENT, **arguments):
    with pytest.raises(Refused) as refused:
        header.call(kernel, **arguments)
    assert refused.value.code == code and not WATCH.launches
    return str(refused.value)


def view(shape, strides=None, address=None, element=Element.F32, device=GPU):
    """Of a buffer of 4 KiB, whatever its shape."""
    owner = ResidentArray.empty(device, Layout.of(Element.U8, [4096]))
    return ResidentArray(GPU, owner.address if address is None else address, Layout.of(element, shape, strides), owner)


def moving(m, n):
    return {"src": view([m, n], [0, 0]), "dst": ResidentArray.empty(GPU, Layout.of(Element.F32, [m, n]))}


def test_the_conformance_cases_make_the_same_launches(header):
    counts = []
    for name, _, case in kit.conformance_calls():
        check({case.kernel: lambda name=name, **given: counts.append(len(same_launches(header, name, **given)))}, case)
    assert sum(map(bool, counts)) > 100 and max(counts) > 1


def test_the_conformance_header_compiles_as_cxx(header):
    path = header.folder / "kernels.h"
    kit.run(*kit.CXX, *kit.including(kit.HIP_INCLUDES[-1]), "-DKERNELS_IMPLEMENTATION", "-fsyntax-only", path)


SCALARS = {"half": 0.1, "small": 1e9, "turn": 2 - 0.1j, "count": -128, "big": 2**64 - 3, "flag": True}


def test_scalars_of_every_kind_and_a_tensor_of_rank_0(header):
    tensors = {"y": np.zeros((), np.complex128), "z": np.arange(5, dtype=np.uint64)}
    assert same_launches(header, "scalars", **SCALARS, **tensors)
    WATCH.executing = True
    header.on_host("scalars", **SCALARS, **tensors)
    np.testing.assert_allclose(tensors["y"], (2 - 0.1j) * float(np.float16(0.1)) - 448 * 128 + 1, rtol=1e-6)
    assert tensors["z"].tolist() == [n ^ SCALARS["big"] for n in range(5)]


def test_a_packed_tensor_with_a_layout(header):
    src, dst = np.arange(8, dtype=np.uint8).reshape(2, 4), np.zeros((2, 4), np.uint8)
    WATCH.executing = True
    header.on_host("nibbles", src=src, dst=dst, M=2, N=8)
    assert_array_equal(dst, -src.reshape(4, 2).T & 15)
    WATCH.launches = []
    arrays = {"src": view([2, 4], [8, 1], element=Element.U8), "dst": view([2, 4], element=Element.U8)}
    assert "`src: i4[M, N] as pairs` must be dense on its last 2 of 2 axes" in refusal(header, "nibbles", **arrays, N=8)


def test_overlapping_arguments_are_read_before_they_are_written(header):
    for arguments in kit.overlapping_moves():
        WATCH.executing, want = False, arguments["src"].copy()
        assert same_launches(header, "move", **arguments)
        WATCH.executing = True
        header.on_host("move", **arguments)
        assert_array_equal(arguments["dst"], want)


def test_the_first_right_variant_with_the_least_penalty_runs(header):
    for m, n, groups in [(99, 1, 2), (100, 1, 1), (100, 100, 1), (100, 101, 2), (99, 1, 2), (100, 1, 1)]:
        ((_, _, launched, _),) = same_launches(header, "ranked", **moving(m, n))
        assert launched == groups


def test_a_large_call_of_the_general_variant_warns_once_with_its_cause_and_cure(header, capfd):
    large = {"a": view([999, 512], [0, 1], element=Element.F16), "b": view([512, 64], [0, 1], element=Element.F16)}
    large["c"] = ResidentArray.empty(GPU, Layout.of(Element.F32, [999, 64]))
    header.call("streamk", **large, M=9, K=9)
    header.call("move", **moving(999, 999))
    assert not capfd.readouterr().err
    header.call("streamk", **large)
    header.call("streamk", **large, M=998)
    warning, cure = capfd.readouterr().err.splitlines()
    assert "streamk runs the general variant" in warning and "a.stride0=0," in warning and "c.stride1" not in warning
    assert cure == f"  --shape=streamk:a.stride0=0,b.stride0=0,M=999,K=512,N=64,device.units={GPU.units}"


def test_each_kind_of_memory_is_told_apart(header):
    addresses = [
        hip.hipMalloc(4)[1],
        hip.hipExtMallocWithFlags(4, hip.hipDeviceMallocFinegrained)[1],
        hip.hipHostMalloc(4, 0)[1],
        hip.hipMallocManaged(4, 1)[1],
        open_device("hip:1").allocate_shared(4, on_host=False),
    ]
    for kind, address in enumerate(addresses):
        ((_, _, groups, _),) = same_launches(header, "kinds", src=view([9]), total=view([1], address=int(address)))
        assert groups == kind + 1


def bad_calls():
    x, tensors = view([8, 8]), {"y": view([], element=Element.C128), "z": view([2], element=Element.U64)}
    yield "move", {"src": x, "dst": view([8, 8], [4, 1])}
    yield "move", {"src": x, "dst": view([8, 8], [0, 1])}
    yield "move", {"src": x, "dst": x, "M": -1}
    yield "move", {"src": view([8, 8], address=x.address + 2), "dst": view([8, 8])}
    yield "scalars", SCALARS | tensors | {"count": 128}
    yield "scalars", SCALARS | tensors | {"flag": 2}
    yield "window", {"src": view([100]), "start": 0, "dst": view([4, 5])}
    yield "window", {"src": view([100]), "start": -1, "dst": view([4, 6])}
    yield "window", {"src": view([100]), "start": 77, "dst": view([4, 6])}
    yield "window", {"src": view([100]), "start": 1 << 31, "dst": view([4, 6])}
    yield "rows", {"src": x, "dst": x}
    yield "wide", moving(1 << 13, 1)


def test_bad_calls_are_refused_in_the_words_of_python(header):
    header.call("window", src=view([100]), start=76, dst=view([4, 6]))
    WATCH.launches = []
    for kernel, arguments in bad_calls():
        with pytest.raises(tk.LaunchError) as in_python:
            tk.Module(header.bundle, GPU)[kernel](**arguments)
        words = re.sub(r" \((from axis|as given).*?\)", "", str(in_python.value)).split(", ")
        for _ in range(2):
            assert sorted(refusal(header, kernel, **arguments).split(", ")) == sorted(words)


def test_what_only_c_can_get_wrong_is_refused(header):
    x, host = view([8, 8]), np.zeros(64, np.float32)
    said = partial(refusal, header, "move", dst=x)
    assert said(src=view([8, 8], address=0)) == "src is a null pointer, but not empty: shape (8, 8), strides (8, 1)"
    assert said(src=view([8, 8], address=host.ctypes.data)).startswith("src is in memory that the driver has not")
    assert said(src=view([8, 8], [1 << 40, 1])).startswith("src ends in memory that the driver has not")
    assert said(src=view([8, 8], [-(1 << 55), 1])).startswith("src is in memory that the driver has not")
    assert said(src=view([8, 8], [-(1 << 63), 1])).startswith("src would span more than 2^62 bytes")
    assert said(src=x, M=(1 << 63) - 1, N=(1 << 63) - 1).startswith("src would span more than 2^62 bytes")
    assert said(src=view([8, 8]), stream=0x1234) == "0x1234 is not a HIP stream"
    assert "formulas overflow" in refusal(header, "vast", **moving(2, 1))
    header.call("move", src=view([0, 8], address=0), dst=view([0, 8], address=0))
    assert not WATCH.launches


def test_a_call_runs_on_the_gpu_of_its_stream(header):
    other = open_device("hip:1")
    stream, x = other.create_stream(), {"src": view([2, 2], device=other), "dst": view([2, 2], device=other)}
    said = refusal(header, "move", kit.UNSUPPORTED, stream=stream, **x)
    assert said.endswith("on hip:1: compile it with --target gfx1250")
    state("peers").value = 0
    said = refusal(header, "both", stream=stream, **moving(2, 2))
    state("peers").value = 1
    assert said == "src is on GPU 0, which a kernel on hip:1 cannot reach"
    header.call("both", stream=stream, **x)
    assert state("stream", ctypes.c_size_t).value == stream
    header.call("both", stream=stream, **moving(2, 2))
    header.call("both", **moving(2, 2))
    assert [launch.variant.target for launch in WATCH.launches] == ["gfx1250", "gfx1250", "gfx942"]


def scratch_of(launch):
    """The address of each scratch buffer, after whether it is zeroed."""
    steps = (step for step in launch.variant.steps if isinstance(step, Scratch))
    return {(s.zeroed, launch.arguments[launch.pointers[s.name] :][:8]) for s in steps if s.name in launch.pointers}


def streamk_scratch(header, placed, stream):
    header.call("streamk", stream=stream, **placed.arguments)
    scratch = scratch_of(WATCH.launches[-1])
    assert {zeroed for zeroed, _ in scratch} == {False, True}
    return scratch


def test_stream_k_is_right_each_time_and_in_a_graph(header):
    stream, WATCH.executing = GPU.create_stream(), True
    header.release()
    for context in (capturing(stream), nullcontext(), nullcontext()):
        placed = Placed(GPU, operands := kit.streamk_operands())
        with context:
            streamk_scratch(header, placed, stream)
        placed.fetch()
        assert_array_equal(operands["c"], kit.exact_product(operands))


def test_each_stream_and_each_graph_keeps_scratch_of_its_own(header):
    placed, first, second = Placed(GPU, kit.streamk_operands()), GPU.create_stream(), GPU.create_stream()
    header.release()
    before, scratch = live_allocations(), partial(streamk_scratch, header, placed)
    found = [scratch(0), scratch(first), scratch(second)]
    for _ in range(2):
        with capturing(first):
            found.append(scratch(first))
            assert scratch(first) == found[-1]
    assert len(set().union(*found)) == sum(map(len, found))
    allocations = state("allocations").value
    assert scratch(first) == found[1] and state("allocations").value == allocations
    for _ in range(300):
        assert scratch(GPU.create_stream()).isdisjoint(found[3] | found[4])
    assert live_allocations() - before <= 2 * (128 + 2)
    header.release()
    assert live_allocations() == before


def test_counters_are_not_trusted_after_a_failed_launch(header):
    placed = Placed(GPU, operands := kit.streamk_operands())
    (counters,) = (int.from_bytes(at, "little") for zeroed, at in streamk_scratch(header, placed, 0) if zeroed)
    ctypes.memset(counters, 1, 16)
    WATCH.failing = True
    with pytest.raises(Refused, match=r"hipModuleLaunchKernel failed: fault \(HIP error 719\)") as refused:
        header.call("streamk", **placed.arguments)
    assert refused.value.code == kit.DRIVER_ERROR
    WATCH.failing, WATCH.executing = False, True
    header.call("streamk", **placed.arguments)
    placed.fetch()
    assert_array_equal(operands["c"], kit.exact_product(operands))


def test_memory_that_runs_out_is_taken_from_idle_streams(header):
    header.call("greedy", stream=GPU.create_stream(), **moving(600, 1))
    header.call("greedy", stream=GPU.create_stream(), **moving(600, 1))
    WATCH.launches = []
    said = refusal(header, "greedy", kit.OUT_OF_MEMORY, **moving(2048, 1))
    assert said == f"hip:0 is out of memory: scratch memory needs {1 << 31} bytes"


def test_a_large_copy_of_an_argument_is_not_kept(header):
    header.release()
    x = ResidentArray.empty(GPU, Layout.of(Element.F32, [2, 10 << 20]))
    rows = [ResidentArray(GPU, x.address + 4 * n, Layout.of(Element.F32, [2, 8], [10 << 20, 1])) for n in (0, 1)]
    greedy = [ResidentArray(GPU, row.address, Layout.of(Element.F32, [2, 8], [(20 << 20) - 9, 1])) for row in rows]
    before = live_allocations()
    header.call("move", src=rows[0], dst=rows[1])
    assert live_allocations() == before + 1
    header.call("move", src=greedy[0], dst=greedy[1])
    assert live_allocations() == before


def test_arguments_that_do_not_fit_a_launch_come_in_a_table(header):
    pieces = {f"a{n}": np.full((3, JOINED[f"P{n}"], 2), n, np.int16) for n in range(18)}
    want = np.concatenate(list(pieces.values()), axis=1) + 7
    arguments = pieces | {"bias": np.full((want.shape[1], 1), 7, np.int16), "y": np.zeros_like(want)}
    assert same_launches(header, "join", **arguments)
    WATCH.executing = True
    header.on_host("join", **arguments)
    assert_array_equal(arguments["y"], want)
    WATCH.launches, placed, stream = [], Placed(GPU, arguments), GPU.create_stream()
    with capturing(stream):
        assert "a graph cannot capture" in refusal(header, "join", kit.UNSUPPORTED, stream=stream, **placed.arguments)


def test_threads_share_no_scratch_between_streams(header):
    """Handle 2 names a different stream in each thread."""
    placed, start = Placed(GPU, kit.streamk_operands()), threading.Barrier(6)
    header.release()

    def work(stream):
        start.wait()
        for _ in range(20):
            header.call("streamk", stream=stream, **placed.arguments)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [2, 2, 2, *(GPU.create_stream() for _ in range(3))]))
    uses = {(launch.thread, address) for launch in WATCH.launches for _, address in scratch_of(launch)}
    assert len(uses) == len({address for _, address in uses}) >= 12
    assert len(WATCH.launches) >= 120
