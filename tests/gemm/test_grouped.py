"""Products whose rows, or terms, are cut into groups by numbers on the device."""

import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import checked_example, exact, load, notes_of, whole_numbers
from tilekernel.compiler import pipeline

HEAD = "kernel k(x: f16[M, K], w: f16[G, N, K], starts: {}[G + 1], inout y: f32[M, N])"
BOUNDS = "let lo = starts[g]  let hi = starts[g + 1]"
PRODUCT = "dot(x[lo:hi][m, k], w[g, n, k])"
BY_HAND = f"""{HEAD.format("i32")} {{
  grid g in 0:G, j in 0:N:64 with block = 128 {{
    {BOUNDS}
    for i in 0:hi - lo:64 {{
      reg acc: f32[64, 64] = 0
      for k in 0:K:64 {{ gemm acc[m, n] += dot(x[lo:hi][i:+64, k:+64][m, p], w[g, j:+64, k:+64][n, p]) }}
      STORE
    }}
  }}
}}"""
STORE = "copy y[lo:hi][i:+64, j:+64] = acc"
LARGE = {"M": 8192, "N": 4096, "K": 4096, "G": 8}


def one_statement(statement=f"gemm y[lo:hi][m, n] += {PRODUCT}", clause="", integer="i32"):
    return f"{HEAD.format(integer)} {{ grid g in 0:G {clause} {{ {BOUNDS}  {statement} }} }}"


def check(kernel, starts, m=200, n=72, k=80, integer=np.int32, start=1, finish=lambda sums: sums):
    """A target that starts as ones shows a tile that is done twice, and a row that is written for no group."""
    rng = np.random.default_rng(0)
    x, w = whole_numbers(rng, "f16", m, k), whole_numbers(rng, "f16", len(starts) - 1, n, k)
    got, want = np.ones((m, n), np.float32), np.ones((m, n))
    for weights, (lo, hi) in zip(w, itertools.pairwise(np.clip(np.array(starts, object), 0, m))):
        want[lo:hi] = start + finish(exact(x[lo:hi]) @ weights.T)
    kernel(x, w, np.array(starts, integer), got)
    assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("integer", "kind", "least", "most"), [("i64", np.int64, -(1 << 61), 1 << 61), ("u32", np.uint32, 0, (1 << 32) - 1)]
)
def test_bounds_far_outside_cost_no_time(some_device, integer, kind, least, most):
    kernel = tk.loads(one_statement(integer=integer), device=some_device).k
    check(kernel, [least, 70, most, most], integer=kind)
    check(kernel, [most, least, least, 0], integer=kind)


def test_uneven_and_empty_groups(one_device):
    """With three workgroups, each group's first tile goes to another."""
    kernel = tk.loads(one_statement(clause="with groups = 3"), device=one_device).k
    check(kernel, [3, 3, 4, 133, 133, 134, 190], n=130)


def test_the_general_variant(one_device):
    check(load(one_statement(), one_device, general=True).k, [0, 30, 30, 70], m=70, n=20, k=20)


def test_a_result_that_overwrites_the_bounds(one_device):
    """The first tile changes them, while other workgroups have yet to start."""
    rng, y = np.random.default_rng(0), np.zeros((700, 64), np.float32)
    x, w, starts = whole_numbers(rng, "f16", 700, 16), whole_numbers(rng, "f16", 1, 64, 16), y[0, :2].view(np.int32)
    starts[1] = 700
    tk.loads(one_statement(f"gemm y[lo:hi][m, n] = {PRODUCT}"), device=one_device).k(x, w, starts, y)
    assert_array_equal(y, exact(x) @ w[0].T)


def test_two_products_share_the_loop(some_device):
    text = one_statement(f"gemm y[lo:hi][m, n] = relu({PRODUCT}) * dot(x[lo:hi][m, l], w[g, n, l])")
    check(tk.loads(text, device=some_device).k, [0, 65, 200], start=0, finish=lambda sums: np.maximum(sums, 0) * sums)
    assert "the grouped product has" in notes_of(text, "gfx942", **LARGE)


def test_rows_that_are_gathered_and_scattered(some_device):
    text = f"""kernel k(x: f16[T, K], w: f16[G, N, K], starts: i32[G + 1], token: i32[M], out y: f32[T, N]) {{
      grid g in 0:G {{ {BOUNDS}  atomic y[token[lo:hi][m], n] += dot(x[token[lo:hi][m], k], w[g, n, k]) }}
    }}"""
    rng, starts = np.random.default_rng(0), np.array([0, 70, 71, 100], np.int32)
    x, w, token = whole_numbers(rng, "f16", 40, 48), whole_numbers(rng, "f16", 3, 24, 48), rng.integers(-1, 40, 100)
    want = np.zeros((40, 24))
    for row in np.flatnonzero(token >= 0):
        want[token[row]] += w[np.searchsorted(starts, row, "right") - 1] @ exact(x[token[row]])
    assert_array_equal(tk.loads(text, device=some_device).k(x, w, starts, token.astype(np.int32)), want)


def test_a_scatter_that_adds_is_refused_unless_atomic(one_device):
    """Two tiles could update one row."""
    with pytest.raises(tk.CompileError, match="reads y at other positions than it writes"):
        check(tk.loads(one_statement(f"gemm y[starts[m % 2], n] += {PRODUCT}"), device=one_device).k, [0, 200])


def test_groups_with_room_of_their_own(some_device):
    text = """kernel k(x: f16[G, M, K], w: f16[G, K, N], counts: i32[G], out y: f32[G, M, N]) {
      grid g in 0:G { let count = counts[g]  gemm y[g, 0:count] = x[g, 0:count] @ w[g] }
    }"""
    rng, counts = np.random.default_rng(0), np.array([66, -4, 1 << 30], np.int32)
    x, w = whole_numbers(rng, "f16", 3, 80, 24), whole_numbers(rng, "f16", 3, 24, 40)
    want = np.where(np.arange(80)[:, None] < counts[:, None, None], exact(x) @ w, 0)
    assert_array_equal(tk.loads(text, device=some_device).k(x, w, counts), want)


@pytest.mark.parametrize("conversion", ["", "bf16"])
def test_groups_of_terms(some_device, conversion):
    text = f"""kernel k(x: f16[M, K], d: f16[M, N], starts: i32[G + 1], inout w: f32[G, K, N]) {{
      grid g in 0:G {{ {BOUNDS}  gemm w[g, k, n] = dot({conversion}(x[lo:hi][m, k]), {conversion}(d[lo:hi][m, n])) }}
    }}"""
    rng, starts = np.random.default_rng(0), np.array([-(1 << 30), 75, 75, 1 << 30], np.int32)
    x, d, w = whole_numbers(rng, "f16", 100, 72), whole_numbers(rng, "f16", 100, 24), np.ones((3, 72, 24), np.float32)
    tk.loads(text, device=some_device).k(x, d, starts, w)
    assert_array_equal(w, [exact(x[lo:hi]).T @ d[lo:hi] for lo, hi in ((0, 75), (75, 75), (75, 100))])


def test_a_hand_written_loop_is_dealt_out(some_device):
    check(tk.loads(BY_HAND.replace("STORE", STORE), device=some_device).k, [0, 3, 3, 140, 200], start=0)


@pytest.mark.parametrize(
    ("store", "sizes", "dealt"),
    [
        (STORE, {}, True),
        (STORE, {"G": 5000}, False),
        ("copy y[lo:+64, j:+64] = y[lo:+64, j:+64] * 2 + acc", {}, False),  # each tile needs the one before
    ],
)
def test_which_loops_are_dealt_out(store, sizes, dealt):
    tiles = pipeline.emit_stage(*checked_example(BY_HAND.replace("STORE", store), "gfx942", LARGE | sizes), "tiles")
    assert ("tk.tally" in pipeline.run_passes(tiles, "test.mlir", ["deal-tiles"])) == dealt


@pytest.mark.parametrize(
    ("store", "engine"),
    [
        (STORE, "tdm"),
        ("copy y[lo + i:+64, j:+64] = acc", "async"),  # the zeros past a group's end are stored
        (f"{STORE}  atomic y[0, j:+64][n] += sum(acc[m, n])", "async"),
    ],
)
def test_tma_loads_past_a_group_only_what_is_dropped(store, engine):
    assert f"the copy of x to LDS goes via {engine}" in notes_of(BY_HAND.replace("STORE", store), "sm_90", **LARGE)


def test_scales_of_the_sums_keep_to_their_group():
    text = BY_HAND.replace("STORE", STORE).replace("inout y", "s: f32[K, M], inout y")
    text = text.replace("{ gemm", "{ lds t: f32[64]  copy t = s[k, lo:hi][i:+64]  gemm").replace(
        "p]) }", "p]) * t[m] }"
    )
    assert "the copy of s to LDS goes via tdm" not in notes_of(text, "sm_90", **LARGE)


@pytest.mark.parametrize(("rows", "heights"), [(16384, range(192, 257)), (64, range(16, 33))])
def test_the_tile_follows_the_mean_group(rows, heights):
    notes = notes_of(one_statement(), "gfx950", **LARGE | {"M": rows})
    assert int(re.search(r"tile = \[(\d+),", notes)[1]) in heights


def test_the_largest_tile_spills_nothing():
    example = checked_example(one_statement(f"gemm y[lo:hi][m, n] = {PRODUCT}"), "gfx942", LARGE | {"M": 65536})
    assembly = pipeline.emit_stage(*example, "asm")
    assert ".group_segment_fixed_size: 65536" in assembly and ".private_segment_fixed_size: 0" in assembly
