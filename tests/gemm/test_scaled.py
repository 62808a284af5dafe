"""Products of block-scaled operands give the sums of the product in f32, on the narrowest instructions that can."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gemm.kit import exact, load, notes_of
from tilekernel.core.elements import Element
from tilekernel.explain.report import build_report
from tilekernel.passes.targets.table import TARGETS
from tilekernel.source import Source

FP8, BF8, FP4, E8M0 = "f8e4m3fn", "f8e5m2", "f4e2m1fn", "f8e8m0fnu"
ON_SUMS = "applied to its partial sums"


def values(kind, *shape):
    """The argument, and its numbers. They are small enough for every sum to be exact."""
    numbers = np.random.default_rng(shape).integers(0 if kind[0] == "u" else -3, 4, shape)
    array = numbers.astype(np.float32 if Element(kind).is_float else np.int8).astype(Element(kind).dtype)
    codes = array.view(np.uint8) & 15
    return codes[..., ::2] | codes[..., 1::2] << 4 if Element(kind).is_packed else array, numbers


def scaled(kind, scale, run, *shape):
    """The two arguments, and the operand's numbers."""
    (array, numbers), blocks = values(kind, *shape), (*shape[:-1], -(-shape[-1] // run))
    scales = (2.0 ** np.random.default_rng(blocks).integers(-2, 3, blocks)).astype(Element(scale).dtype)
    return array, scales, numbers * exact(scales).repeat(run, -1)[..., : shape[-1]]


def one_line(left, right, scale, run, schedule="", result="f32"):
    return f"""kernel k(a: {left}[M, K], sa: {scale}[M, ceildiv(K, {run})], b: {right}[N, K],
                        sb: {scale}[N, ceildiv(K, {run})], out c: {result}[M, N]) {{
      gemm c[m, n] = dot(a[m, k] * sa[m, k // {run}], b[n, k] * sb[n, k // {run}]) {schedule and "with"} {schedule}
    }}"""


@pytest.mark.parametrize(
    ("target", "left", "right", "scale", "run", "depth", "schedule", "note"),
    [
        ("gfx950", BF8, FP4, E8M0, 32, 640, "tile = [128, 256, 128], block = 512, stages = 2", "f8e5m2 use mfma.scale"),
        ("gfx1250", FP4, FP8, E8M0, 64, 384, "", "wmma.scale"),
        ("gfx950", FP4, FP4, FP8, 16, 64, "tile = [16, 16, 32]", "as each scale must be one f8e8m0fnu"),
        ("gfx942", "i8", "i8", "f32", 128, 272, "reduce = invariant", ON_SUMS),
        ("gfx90a", "i8", "f16", "f16", 32, 100, "tile = [32, 32, 96]", "products of f16"),
    ],
)
def test_one_line(target, left, right, scale, run, depth, schedule, note):
    text = one_line(left, right, scale, run, schedule)
    (a, sa, x), (b, sb, y) = scaled(left, scale, run, 70, depth), scaled(right, scale, run, 40, depth)
    assert note in notes_of(text, target, M=70, N=40, K=depth)
    assert_array_equal(load(text, f"sim:{target}").k(a, sa, b, sb), x @ y.T)


def test_short_runs_are_left_in_f32():
    assert "not constant over runs of 16 terms" in notes_of(one_line(FP8, FP8, "f32", 8), "gfx1100", M=16, N=16, K=64)


def test_scales_keep_their_whole_range_and_nan():
    (a, x), (b, y) = values(FP8, 16, 64), values(FP8, 17, 64)
    sa, sb = np.full((16, 2), 247, np.uint8), np.full((17, 2), 7, np.uint8)
    sa[3, 1], want = 255, exact(x @ y.T)
    want[3] = np.nan
    kernel, scale = load(one_line(FP8, FP8, E8M0, 32), "sim:gfx950", general=True).k, Element(E8M0).dtype
    assert_array_equal(kernel(a, sa.view(scale), b, sb.view(scale)), want)


def test_in_a_grid_with_one_operand_scaled_in_lds():
    target, kind, scale = "gfx950", FP4, E8M0
    text = f"""kernel k(a: {kind}[M, K], sa: {scale}[M, ceildiv(K, 32)], b: {kind}[24, K], out c: f32[M, 24]) {{
      grid i in 0:M:32 {{
        lds x: {kind}[32, 64]
        lds s: {scale}[32, 2]
        reg acc: f32[32, 24] = 0
        for k in 0:K:64 {{
          copy x = a[i:+32, k:+64]
          copy s = sa[i:+32, k // 32:+2]
          gemm acc[m, n] += dot(x[m, t] * s[m, t // 32], b[:, k:+64][n, t])
        }}
        copy c[i:+32, :] = acc
      }}
    }}"""
    (a, sa, x), (b, y) = scaled(kind, scale, 32, 40, 150), values(kind, 24, 150)
    assert f"products of {kind} use" in notes_of(text, target, M=40, K=150)
    assert_array_equal(load(text, f"sim:{target}").k(a, sa, b), x @ y.T)


def test_two_products_share_gathered_rows_and_their_scales():
    tokens = "a[rows[m], k] * sa[rows[m], k // 32]"
    text = f"""kernel k(a: {FP4}[T, 256], sa: {E8M0}[T, 8], rows: i32[M], w: {FP4}[2, N, 256], sw: {E8M0}[2, N, 8],
                        out c: f32[M, N]) {{
      gemm c[m, n] = relu(dot({tokens}, w[0, n, k] * sw[0, n, k // 32])) + dot({tokens}, w[1, n, k] * sw[1, n, k // 32])
    }}"""
    (a, sa, x), (w, sw, y) = scaled(FP4, E8M0, 32, 9, 256), scaled(FP4, E8M0, 32, 2, 40, 256)
    rows = np.arange(20, dtype=np.int32) * 5 % 9
    want = np.maximum(x[rows] @ y[0].T, 0) + x[rows] @ y[1].T
    assert_array_equal(load(text, "sim:gfx950").k(a, sa, rows, w, sw), want)


def test_fp4_terms_that_start_inside_a_byte():
    text = f"""kernel k(a: {FP4}[M, 130], sa: {E8M0}[M, 4], b: {FP4}[N, 128], out c: f32[M, N]) {{
      gemm c[m, n] = dot(a[:, 1:+127][m, k] * sa[m, k // 32], b[:, 0:127][n, k])
    }}"""
    (a, x), (b, y), (_, sa, _) = values(FP4, 20, 130), values(FP4, 24, 128), scaled(FP4, E8M0, 32, 20, 128)
    want = (x[:, 1:128] * exact(sa).repeat(32, 1)[:, :127]) @ y[:, :127].T
    assert_array_equal(load(text, "sim:gfx950").k(a, sa, b), want)


def test_weights_with_zero_points_are_multiplied_in_f16():
    text = """kernel k(x: f16[M, 192], w: u4[N, 192], z: u4[3, N], s: f16[N, 3], out y: f32[M, N]) {
      gemm y[m, n] = dot(x[m, k], (w[n, k] - z[k // 64, n]) * s[n, k // 64])
    }"""
    (x, left), (w, right), (z, zeros) = values("f16", 9, 192), values("u4", 40, 192), values("u4", 3, 40)
    s = scaled("f16", "f16", 64, 40, 192)[1]
    assert "products of f16 use" in notes_of(text, "gfx942", M=9, N=40)
    want = left @ ((right - zeros.T.repeat(64, 1)) * exact(s).repeat(64, 1)).T
    assert_array_equal(load(text, "sim:gfx942").k(x, w, z, s), want)


def test_scales_that_lie_otherwise_are_copied_first(monkeypatch):
    target = TARGETS["gfx950"]
    monkeypatch.setitem(vars(target), "packing", replace(target.packing, least_uses=0, least_terms=0))
    text = f"""kernel k(a: {FP4}[M, 288], sa: {E8M0}[3, M], b: {FP4}[N, 288], out c: f32[M, N]) {{
      gemm c[m, n] = dot(a[m, k] * sa[k // 128, m], b[n, k])
    }}"""
    (a, sa, x), (b, y) = scaled(FP4, E8M0, 128, 20, 288), values(FP4, 24, 288)
    assert "scales are first copied" in notes_of(text, "gfx950", M=20, N=24)
    assert_array_equal(load(text, "sim:gfx950").k(a, sa.T.copy(), b), x @ y.T)


def test_the_default_loop_of_a_large_product():
    source = Source.of(one_line(FP4, FP4, E8M0, 32, result="bf16"), "k.tk")
    facts = source.typical_example("k", "gfx950", dict.fromkeys("MNK", 8192))
    launch = build_report(source, "k", "gfx950", facts, False, False).launches[0]
    assert launch.loop.busy >= 0.85 and launch.registers.spilled_bytes == 0
