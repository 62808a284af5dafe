"""Ping-pong loops give the right sums, with no race that the simulator can find, and keep the matrix units busy."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import exact, whole_numbers
from tilekernel.explain.report import build_report
from tilekernel.source import Source

ONE_LINE = """kernel k(a: {kind}[M, K], b: {kind}[N, K], out c: f32[M, N]) {{
  gemm c[m, n] = dot(a[m, k], b[n, k]) with tile = [128, {width}, {depth}], {schedule}
}}"""
BY_HAND = """kernel k(a: f16[M, K], b: f16[K, N], out c: f32[M, N], out last: f16[M, 32]) {
  grid i in 0:M:256, j in 0:N:128 with block = 512 {
    lds sa: f16[256, 32]
    lds sb: f16[32, 128]
    reg acc: f32[256, 128] = 0
    for k in 0:K:32 {
      copy sa = a[i:+256, k:+32]
      copy sb = b[k:+32, j:+128]
      gemm acc += sa @ sb
    }
    copy c[i:+256, j:+128] = acc
    copy last[i:+256, :] = sa
  }
}"""


def loaded(text, target, **sizes):
    source = Source.of(text, "k.tk")
    assert "tk.priority" in source.stage("k", target, source.typical_example("k", target, sizes), "threads")
    return tk.loads(text, device=f"sim:{target}").k


@pytest.mark.parametrize(
    ("target", "kind", "width", "depth", "schedule"),
    [
        ("gfx950", "bf16", 128, 64, "block = 512, stages = 2, split = tiles"),
        ("gfx950", "f8e4m3fn", 288, 128, "block = 512, stages = 3, split = 2"),  # in unequal parts
        ("gfx942", "f16", 256, 64, "block = 512, stages = 1, split = streamk"),
        ("gfx90a", "f16", 128, 64, "block = 256, stages = 1, split = tiles"),
    ],
)
def test_one_line(target, kind, width, depth, schedule):
    text, rng = ONE_LINE.format(kind=kind, width=width, depth=depth, schedule=schedule), np.random.default_rng(0)
    kernel = loaded(text, target, M=100, N=width - 8, K=int(6.5 * depth))
    a, b = (whole_numbers(rng, kind, rows, int(6.5 * depth)) for rows in (100, width - 8))
    assert_array_equal(kernel(a, b), exact(a) @ exact(b).T)


def test_by_hand_with_a_tile_that_is_read_after_the_loop():
    kernel, rng = loaded(BY_HAND, "gfx950", N=128), np.random.default_rng(0)
    for depth in (64, 160):
        a, b = whole_numbers(rng, "f16", 256, depth), whole_numbers(rng, "f16", depth, 128)
        c, last = kernel(a, b)
        assert_array_equal(c, exact(a) @ exact(b))
        assert_array_equal(last, a[:, -32:])


NT = "kernel k(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) { gemm c[m, n] = dot(a[m, k], b[n, k]) }"
FP8_NN = "kernel k(a: f8e4m3fn[M, K], b: f8e4m3fn[K, N], out c: bf16[M, N]) { gemm c = a @ b }"
MXFP4 = """kernel k(a: f4e2m1fn[M, K], sa: f8e8m0fnu[M, K // 32], b: f4e2m1fn[N, K], sb: f8e8m0fnu[N, K // 32],
                    out c: bf16[M, N]) {
  require K % 32 == 0
  gemm c[m, n] = dot(a[m, k] * sa[m, k // 32], b[n, k] * sb[n, k // 32])
}"""


@pytest.mark.parametrize(
    ("target", "text", "sizes"),
    [
        ("gfx942", NT, (8192, 8192, 8192)),
        ("gfx950", FP8_NN, (4096, 7168, 8192)),
        ("gfx950", FP8_NN, (3072, 3072, 3072)),
        ("gfx950", MXFP4, (4096, 4096, 2880)),
    ],
    ids=["cube", "unequal parts", "rows of 192 bytes", "scales through registers"],
)
def test_the_default_loop_of_a_large_product(target, text, sizes):
    source = Source.of(text, "k.tk")
    facts = source.typical_example("k", target, dict(zip("MNK", sizes)))
    launch = build_report(source, "k", target, facts, False, False).launches[0]
    assert launch.loop.busy >= 0.92 and launch.registers.spilled_bytes == 0
    assert {access.slowdown for tile in launch.body.lds for access in tile.accesses} == {1}


def test_a_transposed_right_operand_still_gives_the_widest_stores():
    """Lanes swap their sums. The bias and the ragged edge must follow them."""
    text = """kernel k(a: f16[M, K], b: f16[K, N], bias: f32[N], out c: f16[M, N]) {
      gemm c[m, n] = dot(a[m, k], b[k, n]) + bias[n] with tile = [32, 64, 64], block = 64, split = tiles
    }"""
    source, rng = Source.of(text, "k.tk"), np.random.default_rng(0)
    assembly = source.stage("k", "gfx950", source.typical_example("k", "gfx950", {}), "asm")
    assert set(re.findall(r"global_store_\w+", assembly)) == {"global_store_dwordx4"}
    a, b, bias = whole_numbers(rng, "f16", 30, 64), whole_numbers(rng, "f16", 64, 75), np.arange(75, dtype=np.float32)
    assert_array_equal(tk.loads(text, device="sim:gfx950").k(a, b, bias), exact(a) @ exact(b) + bias)


def test_stream_k_leaves_the_main_loop_its_registers():
    source = Source.of("kernel k(a: f16[M, K], b: f16[K, N], out c: f16[M, N]) { gemm c = a @ b }", "k.tk")
    facts = source.typical_example("k", "gfx950", {"M": 50176, "N": 512, "K": 12544})
    report = build_report(source, "k", "gfx950", facts, False, False)
    assert any("[256, 256, 64] and block = 512: Stream-K" in note for note in report.notes)
    assert report.launches[0].loop.busy >= 0.92 and report.launches[0].registers.spilled_bytes == 0
