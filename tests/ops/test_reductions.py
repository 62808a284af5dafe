"""The reductions, the softmax and the norms of `tilekernel.ops` against NumPy."""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_arrays import numbers, scattered

import tilekernel as tk
from tilekernel import ops

X = numbers(np.random.default_rng(0), (3, 4, 5))


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def rms_norm(x, axis=-1, eps=1e-6):
    return x / np.sqrt((x * x).mean(axis, keepdims=True) + eps)


@pytest.mark.parametrize(
    ("name", "kind", "axis", "keepdims"),
    [
        ("sum", "f2", None, False),
        ("sum", "i1", (0, -1), True),
        ("sum", "u2", 1, False),
        ("sum", "?", (), False),
        ("sum", "c8", 0, False),
        ("max", "i1", [1, 2], False),
        ("min", "?", 0, True),
        ("argmax", "f4", None, True),
        ("argmin", "u1", -2, False),
    ],
)
def test_axes_types_and_strides(one_device, name, kind, axis, keepdims):
    rng = np.random.default_rng(1)
    x = scattered(rng, numbers(rng, (3, 4, 5), kind))
    want = getattr(np, name)(x, tuple(axis) if isinstance(axis, list) else axis, keepdims=keepdims)
    assert_array_equal(getattr(ops, name)(x, axis, keepdims=keepdims, device=one_device), want, strict=True)


def test_a_sum_takes_its_type_from_dtype_or_out(one_device):
    assert_array_equal(ops.sum(X + 0.5, 1, "i32", device=one_device), (X + 0.5).sum(1, np.int32), strict=True)
    tiny, out = np.array([1, 2**-30, -1], "f4"), np.zeros((), "f8")
    assert ops.sum(tiny, out=out, device=one_device) is out and out == 2**-30
    assert ops.sum(np.ones(1000, ml_dtypes.bfloat16), device=one_device) == 1000


def test_empty_arrays_and_rank_0(one_device):
    assert_array_equal(ops.sum(X[:, :0], 1, device=one_device), np.zeros((3, 5), "f4"), strict=True)
    assert ops.max(X[:0], 1, device=one_device).shape == (0, 5)
    assert ops.softmax(X[:, :, :0], device=one_device).shape == (3, 4, 0)
    assert ops.sum(np.float32(2), -1, device=one_device) == 2 and ops.argmax(X[0, 0, 0], device=one_device) == 0


def test_a_nan_is_passed_on_and_wins(one_device):
    x = np.array([[1, np.nan, 3, np.nan], [2, 5, 5, 0]], "f4")
    assert_array_equal(ops.max(x, 1, device=one_device), [np.nan, 5])
    assert_array_equal(ops.argmax(x, 1, device=one_device), [1, 1])


def test_softmax(one_device, call_size):
    x = np.where(X < -1, -np.inf, X * 40).astype("f4")
    assert_allclose(ops.softmax(x, (0, 2), device=one_device), softmax(x, (0, 2)), rtol=1e-5, atol=1e-30, strict=True)


def test_softmax_in_place_and_widened(one_device):
    x = X.copy()
    assert ops.softmax(x, 1, out=x[::-1], device=one_device).base is x
    assert_allclose(x[::-1], softmax(X, 1), rtol=1e-6)
    assert_allclose(ops.softmax(X.astype("i1"), dtype="f64", device=one_device), softmax(X.astype("f8")), rtol=1e-14)


def test_norms(one_device):
    weight, bias, centred = X[0] + 3, X[1, :, 0], X - X.mean(1, keepdims=True)
    assert_allclose(ops.rms_norm(X, weight, 0.5, device=one_device), rms_norm(X, (1, 2), 0.5) * weight, rtol=1e-6)
    got = ops.layer_norm(X + 1000, bias=bias, axis=1, device=one_device)
    assert_allclose(got, rms_norm(centred, 1, 1e-5) + bias[:, None], atol=1e-5, strict=True)


def test_more_axes_than_a_kernel_takes(one_device):
    x, axes = numbers(np.random.default_rng(2), (2,) * 13), tuple(range(0, 13, 2))
    assert_array_equal(ops.sum(x, axes, keepdims=True, device=one_device), x.sum(axes, keepdims=True), strict=True)
    weight = x[(0,) * 6].T
    want = rms_norm(x, axes) * np.expand_dims(weight, tuple(range(1, 13, 2)))
    assert_allclose(ops.rms_norm(x, weight, axis=axes, device=one_device), want, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.sum(X, 3), "there is no axis 3 in an array of rank 3"),
        (lambda: ops.sum(X, (0, -3)), "each axis at most once"),
        (lambda: ops.sum(X, 0, out=X[0, 0]), "out has shape (5,), but the result has (4, 5)"),
        (lambda: ops.sum(X * 1j, dtype="f32"), "cannot hold its imaginary part"),
        (lambda: ops.max(X[:, :0], 1), "max has no value over an empty axis"),
        (lambda: ops.min(X * 1j), "numbers that have an order"),
        (lambda: ops.argmax(X, (0, 1)), "argmax takes one axis or None"),
        (lambda: ops.argmax(X, 0, out=X[0]), "out holds f32, but the result is i64"),
        (lambda: ops.softmax(X.astype("i4")), "softmax gives a real floating type, not i32"),
        (lambda: ops.rms_norm(X, X[0, :, 0]), "has shape (4,), but rms_norm runs over (5,)"),
        (lambda: ops.layer_norm(X, X[0, 0], X[0]), "has shape (4, 5), but layer_norm runs over (5,)"),
        (lambda: ops.layer_norm(X, eps="small"), "eps"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(tk.LaunchError, match=re.escape(message)):
        call()
