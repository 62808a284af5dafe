"""Complex products, on the matrix instructions where the chip has them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import notes_of, whole_numbers

WHOLE = """kernel k(a: {T}[M, K], b: {T}[K, N], inout c: {T}[M, N]) {{
  gemm c = a @ b * complex(0, 1) + c {clause}
}}"""
TILES = """kernel k(a: c64[32, K], b: c64[24, K], d: c64[24, 16], out c: c64[32, 16]) {
  grid g in 0:1 with block = 64 {
    reg acc: c64[32, 24] = 0
    for p in 0:K:8 { gemm acc[m, n] += dot(a[:, p:+8][m, k], conj(b[:, p:+8][n, k])) }
    gemm c = acc @ d
  }
}"""


def numbers(kind, *shape):
    rng = np.random.default_rng(shape)
    return (whole_numbers(rng, "f32", *shape) + 1j * whole_numbers(rng, "f32", *shape)).astype(kind)


def check(device, name, kind, clause=""):
    a, b, c = numbers(kind, 37, 45), numbers(kind, 45, 20), numbers(kind, 37, 20)
    want = a @ b * 1j + c
    tk.loads(WHOLE.format(T=name, clause=clause), device=device).k(a, b, c)
    assert_array_equal(c, want)


def test_a_whole_product(device):
    check(device, "c64", np.complex64, "with tile = [32, 32, 8]")


@pytest.mark.parametrize("device", ["sim:gfx942", "sim:gfx1201"])
def test_double_precision(device):
    check(device, "c128", np.complex128)


@pytest.mark.parametrize("split", ["3", "streamk, groups = 3"])
def test_a_split_sum(some_device, split):
    check(some_device, "c64", np.complex64, f"with tile = [32, 16, 8], split = {split}")


def test_a_chain_of_tile_products(some_device):
    a, b, d = numbers(np.complex64, 32, 21), numbers(np.complex64, 24, 21), numbers(np.complex64, 24, 16)
    assert_array_equal(tk.loads(TILES, device=some_device).k(a, b, d), a @ b.conj().T @ d)


def test_a_tiny_part_is_as_accurate_as_a_large_one(one_device):
    """Three real products in place of four would lose it."""
    a = (1 + 1e-6j * np.random.default_rng(0).random((20, 20))).astype(np.complex64)
    got = tk.ops.matmul(a, a, device=one_device)
    np.testing.assert_allclose(got.imag, (a.astype(np.complex128) @ a).imag, rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "name", "instruction"),
    [("gfx942", "c128", "mfma.f64"), ("gfx1250", "c64", "wmma.f32"), ("sm_90", "c128", "mma.sync")],
)
def test_they_use_the_matrix_instructions(target, name, instruction):
    assert f"products of {name} use {instruction}" in notes_of(WHOLE.format(T=name, clause=""), target)
