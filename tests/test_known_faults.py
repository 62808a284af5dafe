"""The kinds of fault that users of other GPU tools have met. Each has a test, here or where this table says.

| Kind | Also in |
|---|---|
| 32-bit offsets | `moves/test_huge_tensors.py`, on a GPU |
| Grid limits | |
| Tails | `engines/test_transfers.py`: bulk stores |
| Alignment | |
| Overlap | `runtime/test_calls.py` |
| Nothing to do | |
| Waits | only `sim/test_mutations.py` and `engines/test_pipelines.py` |
| Stream-K | `gemm/test_streamk.py`: narrow partial sums; `nvidia/test_on_gpu.py`: two streams |
| Atomics | `atomics/test_atomic_memory.py`: fine-grained memory; `lit/atomics/`: the default scope |
| LDS | |
| fp8 | `gemm/test_operand_types.py` |
"""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel.core.elements import Element
from tilekernel.core.records import Launch
from tilekernel.passes.targets.table import TARGETS
from tilekernel.passes.targets.target import Target
from tilekernel.runtime.devices import open_device
from tilekernel.runtime.sim import SimDevice
from tilekernel.source import Source


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def kernel(text, device):
    return tk.loads(text, device=device).k


def far_rows(device, rows, columns, dtype):
    """Rows so far apart that the last is past 2^32 elements. The memory between them is never touched."""
    simulator = open_device(device)
    if not isinstance(simulator, SimDevice):
        pytest.skip("needs the simulator's sparse memory")
    pitch = -(-(2**32) // (rows - 1) // 256) * 256 + 256
    return simulator.array((rows, pitch), dtype)[:, :columns]


def test_32_bit_offsets_in_moves(device):
    engines = TARGETS[open_device(device).target].engines
    tiles = " ".join(
        f"copy t = x[:, 0:+64] with via = {via}  copy y[:, {64 * n}:+64] = t with via = {via}"
        for n, via in enumerate(engines, 3)
    )
    move = kernel(
        f"""kernel k(x: u8[M, N], rows: i32[M], inout y: u8[M, W]) {{
          copy y[:, :N] = x with cache = keep
          reorder y[:, 64:+N][i, j] = x[rows[i], j]
          reorder y[:, 128:+M][j, i] = x[i, j + 1]
          grid g in 0:1 {{ lds t: u8[8, 64]  {tiles} }}
        }}""",
        device,
    )
    far, rows = (far_rows(device, 8, 64, np.uint8), far_rows(device, 8, 512, np.uint8)), np.arange(8, dtype="i4")[::-1]
    near = np.zeros((8, 256), np.uint8)[:, :64], np.zeros((8, 768), np.uint8)[:, :512]
    for x, y in (near, far):  # the variant for the near ones must not serve the far ones
        x[...] = numbers(8, 64, dtype=np.uint8)
        move(x, rows, y)
        want = np.hstack([x, x[rows], x[:, 1:9].T, np.zeros((8, 56)), *[x] * len(engines)])
        assert_array_equal(y[:, : want.shape[1]], want)


def test_32_bit_offsets_in_products_and_atomics(device):
    a, c = far_rows(device, 16, 64, np.float16), far_rows(device, 16, 16, np.float32)
    a[...] = numbers(16, 64)
    text = """kernel k(a: f16[M, K], inout c: f32[M, M]) {
      gemm c[m, n] = dot(a[m, r], a[n, r])
      atomic c[m, 0] += a[m, r]
    }"""
    kernel(text, device)(a, c)
    want = a.astype("f4") @ a.astype("f4").T
    want[:, 0] += a.sum(axis=1)
    assert_array_equal(c, want)


GRIDS = """kernel k(x: f16[M, N], keys: i32[M], out y: f16[N, M], out z: f16[M, N], out p: f32[M, M], inout s: f32[M]) {
  reorder y[j, i] = x[i, j]
  grid i in 0:M:8, j in 0:N:8 with block = 64 { copy z[i:+8, j:+8] = x[i:+8, j:+8] }
  gemm p[m, n] = dot(x[m, r], x[n, r]) with split = tiles
  atomic s[keys[i]] += x[i, j]
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_grid_limits_hold_for_more_tiles_than_a_launch_has_workgroups(target):
    source = Source.of(GRIDS, "grids.tk")
    facts = source.typical_example("k", target, {"M": 2**28, "N": 2**26})
    launches = [step for step in source.compile("k", target, facts).steps if isinstance(step, Launch)]
    assert len(launches) >= 4
    for launch in launches:
        groups = launch.groups.evaluate(facts)
        assert 0 < groups < 2**31 and (TARGETS[target].vendor == "nvidia" or groups * launch.block < 2**32)


def test_grid_limits_lose_no_tile(one_device, monkeypatch):
    monkeypatch.setattr(Target, "max_groups", lambda self, block: 3)
    x, keys, sums = numbers(150, 41, dtype=np.float16), np.arange(150, dtype=np.int32) // 2, np.zeros(150, np.float32)
    y, z, p = tk.loads(GRIDS, device=one_device, filename="three workgroups.tk").k(x, keys, sums)
    assert_array_equal(y, x.T)
    assert_array_equal(z, x)
    assert_array_equal(p, x.astype("f4") @ x.astype("f4").T)
    assert_array_equal(sums, np.bincount(keys, x.sum(axis=1), 150))


@pytest.mark.parametrize("order", ["grouped", "interleaved", "random"])
def test_tails_of_a_tile_order_and_of_a_wave(one_device, order):
    text = f"""kernel k(inout x: i32[M, N]) {{
      grid i in 0:M:2, j in 0:N:64 with order = {order}, block = 64 {{ copy x[i:+2, j:+64] = x[i:+2, j:+64] + 1 }} }}"""
    for rows, columns in [(1, 1), (17, 65), (23, 200), (34, 131), (3, 700)]:
        arena = np.zeros((rows + 1, columns + 70), np.int32)
        kernel(text, one_device)(arena[:rows, :columns])
        assert (arena[:rows, :columns] == 1).all() and arena.sum() == rows * columns


def test_alignment_of_the_pieces_of_a_join_and_empty_ones(one_device):
    join = kernel(
        "kernel k(a: u8[P], b: u8[Q], c: u8[R], out y: u8[P + Q + R]) { copy y = join(a, b, c, axis = 0) }", one_device
    )
    for lengths in [(64, 64, 64), (3, 160, 64), (0, 77, 0)]:
        pieces = [numbers(length, dtype=np.uint8) for length in lengths]
        assert_array_equal(join(*pieces), np.concatenate(pieces))


def test_overlap_of_a_transpose_with_many_tiles(one_device):
    x = numbers(300, 300)
    want = x.T.copy()
    kernel("kernel k(inout x: f32[N, N]) { reorder x[j, i] = x[i, j] }", one_device)(x)
    assert_array_equal(x, want)


def test_overlap_is_not_seen_in_an_axis_of_length_1_and_stride_0(one_device):
    x, y = numbers(1, 9), np.zeros(9, np.float32)
    kernel("kernel k(x: f32[M, N], out y: f32[M, N]) { copy y = x }", one_device)(x, y=as_strided(y, (1, 9), (0, 4)))
    assert_array_equal(y, x[0])


def test_nothing_to_do_in_a_group_of_negative_length(one_device):
    text = """kernel k(x: f32[N], ends: i32[G], inout y: f32[N], inout turns: i32[G]) { grid g in 0:G - 1 {
      let lo = ends[g]  let hi = ends[g + 1]
      copy y[lo:hi] = x[lo:hi]
      for n in lo:hi:4 { copy turns[g:+1] = turns[g:+1] + 1 }
    } }"""
    x, y, turns = numbers(20), np.full(20, 9, np.float32), np.zeros(5, np.int32)
    kernel(text, one_device)(x, np.array([12, 20, 20, 1, 6], np.int32), y, turns)
    assert_array_equal(y, [9, *x[1:6], *[9] * 6, *x[12:]])
    assert_array_equal(turns, [2, 0, 0, 2, 0])


@pytest.mark.parametrize("split", ["tiles", "3", "streamk"])
def test_nothing_to_do_in_a_product_still_writes_it(one_device, split):
    text = f"kernel k(a: f16[M, K], b: f16[K, N], out c: f32[M, N]) {{ gemm c = a @ b + 2 with split = {split} }}"
    c = np.full((70, 40), np.nan, np.float32)
    kernel(text, one_device)(np.zeros((70, 0), np.float16), np.zeros((0, 40), np.float16), c=c)
    assert (c == 2).all()


def test_stream_k_counts_the_batch_and_waits_for_no_workgroup(one_device):
    """The simulator runs a few workgroups at a time, in a random order here, so one that waited would never end."""
    text = """kernel k(a: f16[B, M, K], b: f16[B, K, N], out c: f32[B, M, N]) {
      gemm c = a @ b with split = streamk, tile = [64, 64, 32] }"""
    device = SimDevice(one_device.split(":")[1], seed=5) if one_device.startswith("sim") else one_device
    a, b = numbers(5, 70, 400, dtype=np.float16), numbers(5, 400, 60, dtype=np.float16)
    assert_array_equal(kernel(text, device)(a, b), a.astype("f4") @ b.astype("f4"))


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_atomics_on_packed_halves_are_global_not_buffer_ones(element):
    text = f"kernel k(x: {element}[T, D], at: i32[T], inout y: {element}[R, D]) {{ atomic y[at[t], d] += x[t, d] }}"
    source = Source.of(text, "packed.tk")
    assembly = source.stage("k", "gfx1250", source.typical_example("k", "gfx1250", {}), "asm")
    assert set(re.findall(r"\w+_atomic_pk\w+", assembly)) == {f"global_atomic_pk_add_{element}"}


@pytest.mark.parametrize("target", TARGETS)
def test_lds_past_the_limit_is_found_when_compiling(target):
    length = TARGETS[target].lds_bytes // 4 + 4
    text = f"""kernel k(inout x: f32[N]) {{
      grid g in 0:1 {{ lds t: f32[{length}] = x[0:+{length}]  copy x[1:+8] = t[0:8] }} }}"""
    with pytest.raises(tk.CompileError, match=rf"needs {4 * length} bytes of LDS.* has {TARGETS[target].lds_bytes}"):
        Source.of(text, "big.tk").compile("k", target, None)


def test_fp8_0x80_is_nan_or_minus_zero_by_the_type_and_not_the_chip(device):
    text = """kernel k(a: f8e4m3fn[N], b: f8e4m3fnuz[N], out x: f32[N], out y: f32[N], out z: f8e4m3fnuz[N]) {
      copy x = a  copy y = b  copy z = a }"""
    codes = np.full(8, 0x80, np.uint8)
    x, y, z = kernel(text, device)(codes.view(Element.F8E4M3FN.dtype), codes.view(Element.F8E4M3FNUZ.dtype))
    assert (x.view(np.uint32) == 1 << 31).all() and np.isnan(y).all() and not z.view(np.uint8).any()
