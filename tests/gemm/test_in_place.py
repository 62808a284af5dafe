"""A product whose result is a vector or a scalar still fills a tile, whose other points must leave the target alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk

SIGNATURE = "a: f32[M, M], v: f32[M], inout y: f32[M]"
STATEMENTS = {
    "gemm y += a @ v": lambda a, v, y: y + a @ v,
    "gemm y = y * 2 - v @ a": lambda a, v, y: y * 2 - v @ a,
    "gemm y += a @ v with split = 2": lambda a, v, y: y + a @ v,
    "gemm y[m] = y[m] + dot(a[m, k], a[m, k])": lambda a, v, y: y + (a * a).sum(1),
    "gemm y[3] += v @ v": lambda a, v, y: y + (np.arange(len(y)) == 3) * (v @ v),
    "grid i in 0:M:32 { gemm y[i:+32] += a[i:+32] @ v }": lambda a, v, y: y + a @ v,
}


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_vector_that_is_read_and_written(one_device, statement):
    a, v, y = integers(50, 50), integers(50), integers(50) + 9
    want = STATEMENTS[statement](a, v, y)
    tk.loads(f"kernel k({SIGNATURE}) {{ {statement} }}", device=one_device).k(a, v, y)
    assert_array_equal(y, want)


def test_a_bias_that_is_the_only_row_of_the_result(one_device):
    source = "kernel k(a: f32[M, K], b: f32[K, N], bias: f32[N], inout c: f32[M, N]) { gemm c = a @ b + bias }"
    a, b, c = integers(1, 20), integers(20, 50), integers(1, 50)
    want = a @ b + c
    tk.loads(source, device=one_device).k(a, b, c[0], c)
    assert_array_equal(c, want)
