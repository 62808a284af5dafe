"""The products of one statement share a launch, a loop and their common operand."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import checked_example, exact, notes_of, whole_numbers
from tilekernel.compiler import pipeline

GATED = """kernel k(x: f16[M, K], gate: f16[N, K], up: f16[N, K], out y: f32[M, N]) {{
  gemm y[m, n] = {activation}(dot(x[m, k], gate[n, k])) * dot(x[m, k], up[n, k]) {clause}
}}"""
BY_HAND = """kernel k(x: f16[M, K], gate: f16[N, K], up: f16[N, K], out y: f32[M, N]) {
  grid i in 0:M:32, j in 0:N:32 with block = 128 {
    reg g: f32[32, 32] = 0
    reg u: f32[32, 32] = 0
    for p in 0:K:64 {
      gemm g[m, n] += dot(x[i:+32, p:+64][m, k], gate[j:+32, p:+64][n, k])
      gemm u[m, n] += dot(x[i:+32, p:+64][m, k], up[j:+32, p:+64][n, k])
    }
    copy y[i:+32, j:+32] = relu(g) * u
  }
}"""


def gated(clause="", activation="relu"):
    return GATED.format(clause=clause and f"with {clause}", activation=activation)


def operands(m=40, n=70, k=150):
    rng = np.random.default_rng(1)
    return [whole_numbers(rng, "f16", rows, k) for rows in (m, n, n)]


def check_gated(source, device, **sizes):
    x, gate, up = arrays = operands(**sizes)
    want = np.maximum(exact(x) @ gate.T, 0) * (exact(x) @ up.T)
    assert_array_equal(tk.loads(source, device=device).k(*arrays), want)


@pytest.mark.parametrize(
    "clause", ["split = 3, tile = [32, 32, 32]", "split = streamk, tile = [32, 32, 32], groups = 4"]
)
def test_split_sums(some_device, clause):
    check_gated(gated(clause), some_device)


def test_a_second_launch_adds_up_many_parts():
    source, sizes = gated("split = 100, tile = [64, 64, 16]"), {"m": 3, "n": 5, "k": 4100}
    assert "a second launch" in notes_of(source, "gfx942", M=3, N=5, K=4100)
    check_gated(source, "sim:gfx942", **sizes)


def test_by_hand(some_device):
    check_gated(BY_HAND, some_device)


@pytest.mark.parametrize("source", [gated(), BY_HAND], ids=["statement", "grid"])
def test_the_common_operand_reaches_lds_and_registers_once(source):
    text = pipeline.emit_stage(*checked_example(source, "gfx942", {}), "tiles")
    assert len(re.findall(r'"tk.read".*buffer = "x"', text)) == 1
    assert 2 * text.count('"tk.load_operand"') == 3 * text.count('"tk.mma"')


def test_swiglu_is_one_launch_with_no_scratch_memory_and_no_spills():
    example = checked_example(gated("split = tiles", "silu"), "gfx942", {"M": 4096, "N": 14336, "K": 4096})
    tiles = pipeline.emit_stage(*example, "tiles")
    assert tiles.count('"tk.grid"') == 1 and "tk.host_step" not in tiles
    assert ".private_segment_fixed_size: 0\n" in pipeline.emit_stage(*example, "asm")


FORMS = {
    "factors the other way round, and another name for the terms": (
        "compute y[m, n] = dot(x[m, k], g[n, k]) - 2 * dot(t[j, n], x[m, j])",
        lambda x, g, t, rows: x @ g.T - 2 * x @ t,
        "2 products of 3 operands",
    ),
    "named, and read transposed": (
        "let p[n, m] = dot(x[m, k], g[n, k])\n let q[m, n] = dot(x[m, k], t[k, n])\n"
        "compute y[m, n] = p[n, m] * q[m, n]",
        lambda x, g, t, rows: (x @ g.T) * (x @ t),
        "2 products of 3 operands",
    ),
    "three, of gathered rows": (
        "gemm y[m, n] = dot(x[rows[m], k], g[n, k]) * dot(x[rows[m], k], t[k, n]) + dot(x[m, k], g[n, k])",
        lambda x, g, t, rows: (x[rows] @ g.T) * (x[rows] @ t) + x @ g.T,
        "3 products of 4 operands",
    ),
    "over different terms": (
        "gemm y[m, n] = dot(x[m, k], g[n, k]) + dot(x[:, :8][m, j], t[:8][j, n])",
        lambda x, g, t, rows: x @ g.T + x[:, :8] @ t[:8],
        "product is kept in scratch memory",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms(one_device, form):
    statements, formula, note = FORMS[form]
    source = f"kernel k(x: f16[M, K], g: f16[N, K], t: f16[K, N], rows: i64[M], out y: f32[M, N]) {{ {statements} }}"
    (x, g, up), rows = operands(20, 24, 40), np.arange(20) * 7 % 11
    got = tk.loads(source, device=one_device).k(x, g, up.T.copy(), rows)
    assert_array_equal(got, formula(exact(x), exact(g), exact(up.T), rows))
    assert note in notes_of(source, "gfx942")


def test_an_atomic_keeps_every_update_of_a_row(some_device):
    source = """kernel k(h: f16[M, K], w: f16[N, K], token: i32[M], gate: f32[M], inout y: f32[S, N]) {
      atomic y[token[m], n] += dot(h[m, k], w[n, k]) * gate[m] with split = 2, tile = [32, 32, 32]
    }"""
    (h, w, _), token, gate = operands(), np.arange(40, dtype="i4") % 7 - 1, np.arange(40, dtype="f4")
    y, want = np.ones((6, 70), "f4"), np.ones((7, 70))
    np.add.at(want, token, exact(h) @ w.T * gate[:, None])
    tk.loads(source, device=some_device).k(h, w, token, gate, y)
    assert_array_equal(y, want[:6])
