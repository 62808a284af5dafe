"""Batches of tiny products, several to a workgroup."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import SUMS, checked_example, exact, notes_of, whole_numbers
from tilekernel.compiler import pipeline

BATCH = "kernel k(a: {0}[B, M, K], b: {0}[B, K, N], out c: {1}[B, M, N]) {{ gemm c = a @ b {2} }}"


def matrices(kind, count, rows, columns, turned=False):
    rng = np.random.default_rng(rows)
    if turned:
        return whole_numbers(rng, kind, count, columns, rows).transpose(0, 2, 1)
    return whole_numbers(rng, kind, count, rows, columns)


@pytest.mark.parametrize(
    ("kind", "sides", "turned"),
    [
        ("f16", (16, 16, 16), ""),
        ("bf16", (17, 8, 20), "b"),
        ("i8", (32, 12, 40), "a"),
        ("f32", (9, 24, 5), "c"),
        ("f16", (3, 3, 3), ""),
        ("f64", (7, 1, 6), "a"),
    ],
)
def test_a_batch_whose_last_workgroup_is_not_full(some_device, kind, sides, turned):
    (m, n, k), total = sides, SUMS.get(kind, "f32")
    count = 70000 // (m * n + m * k + k * n) | 1
    a, b = matrices(kind, count, m, k, turned == "a"), matrices(kind, count, k, n, turned == "b")
    c = matrices(total, count, m, n, turned == "c")
    tk.loads(BATCH.format(kind, total, ""), device=some_device).k(a, b, c=c)
    assert_array_equal(c, exact(a) @ exact(b))


def test_two_batch_axes_a_gather_and_an_epilogue(some_device):
    text = """kernel k(a: f16[B, H, M, K], b: f16[P, N, K], picks: i32[B, H], bias: f32[N], inout c: f32[B, H, M, N]) {
      gemm c[i, h, m, n] += relu(dot(a[i, h, m, k], b[picks[i, h], n, k]) + bias[n])
    }"""
    a, b, bias = matrices("f16", 300, 12, 16).reshape(100, 3, 12, 16), matrices("f16", 5, 8, 16), np.arange(8.0)
    picks, c = np.arange(300, dtype=np.int32).reshape(100, 3) % 6, np.ones((100, 3, 12, 8), np.float32)
    a[7, 1] = np.nan  # which must not reach the products beside it
    tk.loads(text, device=some_device).k(a, b, picks, bias.astype(np.float32), c)
    picked = np.concatenate([b, 0 * b[:1]])[picks]
    assert_array_equal(c, 1 + np.maximum(exact(a) @ picked.swapaxes(2, 3) + bias, 0))


def test_a_batch_in_a_hand_written_grid(some_device):
    text = """kernel k(a: f16[B, 16, 16], inout c: f16[B, 16, 16]) {
      grid i in 0:B:6 { gemm c[i:+6] = a[i:+6] @ c[i:+6] }
    }"""
    a, c = matrices("f16", 8, 16, 16), matrices("f16", 8, 16, 16, turned=True)
    want = exact(a) @ c
    tk.loads(text, device=some_device).k(a, c)
    assert_array_equal(c, want)
    assert "one in each of 4 waves" in notes_of(text, "gfx942", B=8)


def test_a_window_far_outside_the_batch(one_device):
    """Counted in elements, its start is a multiple of 2^64."""
    text = """kernel k(a: f16[B, 8, 8], starts: i64[2], inout c: f32[B, 8, 8]) {
      grid i in 0:2 { let first = starts[i]  gemm c[first:+4] = a[first:+4] @ a[0:+4] }
    }"""
    a, c = matrices("f16", 6, 8, 8), np.ones((6, 8, 8), np.float32)
    tk.loads(text, device=one_device).k(a, np.array([1 << 58, 4]), c)
    assert_array_equal(c, [*np.ones((4, 8, 8)), *exact(a[4:]) @ a[:2]])


@pytest.mark.parametrize(("side", "instruction"), [(16, "v_mfma"), (3, "v_fma|v_pk_fma")])
def test_only_whole_vectors_move(side, instruction):
    sizes = {"B": 50000, **dict.fromkeys("MNK", side)}
    assembly = pipeline.emit_stage(*checked_example(BATCH.format("bf16", "bf16", ""), "gfx942", sizes), "asm")
    accesses = set(re.findall(r"(?:global|buffer|scratch)_((?:load|store)\w+)", assembly))
    assert accesses == {"load_dwordx4", "store_dwordx4"}
    assert re.search(instruction, assembly)


@pytest.mark.parametrize(
    ("clause", "sizes"),
    [("", {"B": 100}), ("", {"M": 64, "N": 64}), ("with reduce = invariant", {}), ("with block = 128", {})],
)
def test_what_is_left_to_the_usual_tiles(clause, sizes):
    sizes = {"B": 50000, "M": 16, "N": 16, "K": 16} | sizes
    assert "the product has tile" in notes_of(BATCH.format("f16", "f32", clause), "gfx942", **sizes)
