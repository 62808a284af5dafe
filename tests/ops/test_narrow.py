"""`scaled_matmul`, and what the other operations say to a 4-bit array."""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel import ops

X, BYTES = np.ones((4, 192), np.float32), np.ones((6, 96), np.uint8)


def packed(values):
    codes = values.view(np.uint8) & 15
    return codes[..., 0::2] | codes[..., 1::2] << 4


def spread(scale, shape, *blocks):
    """A value for each element."""
    return scale.astype(np.float64)[np.ix_(*(np.arange(length) // block for length, block in zip(shape, blocks)))]


def powers(rng, dtype, *shape):
    return np.exp2(rng.integers(-2, 3, shape)).astype(dtype)


def test_mxfp4():
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(-6, 6, (rows, 96)).astype(ml_dtypes.float4_e2m1fn) for rows in (5, 19))
    sa, sb = (powers(rng, ml_dtypes.float8_e8m0fnu, rows, 3) for rows in (5, 19))
    got = ops.scaled_matmul(packed(a), packed(b), sa, sb, a_dtype="f4e2m1fn", b_dtype=b.dtype, device="sim:gfx950")
    left, right = (x.astype(np.float64) * spread(scale, x.shape, 1, 32) for x, scale in ((a, sa), (b, sb)))
    assert_array_equal(got, (left @ right.T).astype(np.float32), strict=True)


def test_weights_in_words_with_zeros_and_a_batch(one_device):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-2, 3, (2, 3, 96)).astype(np.float16), rng.integers(0, 16, (10, 96), np.uint8)
    zero, scale = rng.integers(0, 16, (10, 2), np.uint8), powers(rng, np.float16, 10, 1)
    with pytest.raises(tk.LaunchError, match="blocks could be 48 or 64 long"):
        ops.scaled_matmul(x, packed(w), b_scale=scale, b_zero=zero, b_dtype="u4")
    words, zeros = packed(w).view(np.int32), zero.repeat(3, axis=1)
    got = ops.scaled_matmul(x, words, b_scale=scale, b_zero=zeros, b_dtype="u4", device=one_device)
    want = x @ ((w - spread(zero, w.shape, 1, 48)) * scale).T
    assert_array_equal(got, want.astype(np.float16), strict=True)


def test_short_last_blocks_and_one_scale_for_all(one_device):
    rng, out = np.random.default_rng(0), np.zeros((7, 37), np.float64)
    a, b = (rng.integers(-3, 4, (rows, 70)).astype(ml_dtypes.float8_e4m3fn) for rows in (7, 37))
    scale = powers(rng, np.float32, 3, 3)
    assert ops.scaled_matmul(a, b, 0.5, scale, out=out, device=one_device) is out
    assert_array_equal(out, 0.5 * a.astype(np.float64) @ (b.astype(np.float64) * spread(scale, b.shape, 16, 32)).T)


def test_bare_integers_give_i32(one_device):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, 40, np.uint8), rng.integers(-8, 8, (9, 40), np.int8)
    assert_array_equal(
        ops.scaled_matmul(a, packed(b), b_dtype="i4", device=one_device), b @ a.astype("i4"), strict=True
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.scaled_matmul(X, BYTES), "have (4, 192) and (6, 96) elements"),
        (lambda: ops.scaled_matmul(X, None), "b must be an array"),
        (lambda: ops.scaled_matmul(X, BYTES, b_dtype="i8"), "must be f4e2m1fn, i4 or u4"),
        (lambda: ops.scaled_matmul(X, X, b_dtype="i4"), "comes in an array of integers"),
        (lambda: ops.scaled_matmul(X, X.astype("i4")), "name its type in b_dtype"),
        (lambda: ops.scaled_matmul(X, X.astype(ml_dtypes.int4)), "c[..., 0::2] | c[..., 1::2] << 4"),
        (lambda: ops.scaled_matmul(X, X, BYTES[:4, :6]), "view E8M0 codes as float8_e8m0fnu"),
        (lambda: ops.scaled_matmul(X, X, X[:, :5]), "5 values for 192 elements"),
        (lambda: ops.scaled_matmul(X, X, X[:, 0]), "must have a's 2 axes, or none"),
        (lambda: ops.scaled_matmul(X, X, b_zero=X), "goes with a b_scale"),
        (lambda: ops.scaled_matmul(X, X, b_scale=X, b_zero=X.astype("u4")), "must hold i8, u8 or floats"),
        (lambda: ops.scaled_matmul(X, X, dtype="i4"), "only copy gives such a result"),
        (lambda: ops.sum(X.astype(ml_dtypes.int4)), "x holds i4: convert it"),
        (lambda: ops.matmul(X, X.T.astype(ml_dtypes.float4_e2m1fn)), "b holds f4e2m1fn: convert it"),
        (lambda: ops.join([X], out=X.astype(ml_dtypes.uint4)), "out holds u4: convert it"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(tk.LaunchError, match=re.escape(message)):
        call()


def test_pytorch_tensors(one_device):
    torch = pytest.importorskip("torch")
    x, w = (
        torch.ones(2, 8, requires_grad=True),
        torch.full((3, 4), 0x42, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    )
    with pytest.raises(tk.LaunchError, match="no gradient, and a needs one"):
        ops.scaled_matmul(x, w)
    with torch.no_grad():
        assert ops.scaled_matmul(x, w, device=one_device).tolist() == [[12] * 3] * 2
    for operand in (x, x.detach()):
        with pytest.raises(tk.LaunchError, match="holds f4e2m1fn: convert it"):
            ops.matmul(operand[:, :3], w)
