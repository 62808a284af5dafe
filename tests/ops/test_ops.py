"""`tilekernel.ops` against NumPy."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel import ops
from tilekernel.source import Source

X = np.random.default_rng(0).integers(-3, 4, (5, 6, 7)).astype(np.float32)


def test_copy(one_device):
    assert_array_equal(ops.copy(X[::-1, 1:].T, device=one_device), X[::-1, 1:].T, strict=True)
    assert_array_equal(ops.copy(X, "i8", device=one_device), X.astype(np.int8), strict=True)
    out = np.zeros(X.shape, np.int8)
    assert ops.copy(X, out=out, device=one_device) is out
    assert_array_equal(out, X)


def test_permute(one_device):
    want = X.transpose(2, 0, 1).astype(np.float16)
    assert_array_equal(ops.permute(X, [-1, 0, 1], np.float16, device=one_device), want, strict=True)


@pytest.mark.parametrize("widths", [[4], [3, 0, 2]])
def test_join(one_device, widths):
    pieces = [X[:, :width] + width for width in widths]
    assert_array_equal(ops.join(pieces, -2, device=one_device), np.concatenate(pieces, 1))


@pytest.mark.parametrize(("shape", "axis"), [((), 0), ((64,), 0), ((30,), 1)])
def test_a_long_join_is_not_compiled_again_for_new_lengths(one_device, monkeypatch, shape, axis):
    for turn in range(6):
        rng = np.random.default_rng(turn)
        lengths = rng.permutation([0, 1, *rng.integers(2, 30, 8)])
        pieces = [rng.random((*shape[:axis], length, *shape[axis:]), np.float32) for length in lengths]
        assert_array_equal(ops.join(pieces, axis, device=one_device), np.concatenate(pieces, axis))
        monkeypatch.setattr(Source, "compile", lambda *_: pytest.fail("compiled again"))


def test_join_of_more_than_one_launch_takes(one_device, monkeypatch):
    monkeypatch.setattr(ops.joins, "_MOST_PIECES", 3)
    pieces = [np.full(64, number, np.int32) for number in range(11)]
    assert_array_equal(ops.join(iter(pieces), device=one_device), np.concatenate(pieces))


@pytest.mark.parametrize("widths", [2, [(0, 0), (0, 3), (1, 0)]])
def test_pad(one_device, widths):
    assert_array_equal(ops.pad(X, widths, -9, device=one_device), np.pad(X, widths, constant_values=-9))


def test_gather(one_device):
    indices = np.array([[5, 0], [-1, 6]])
    want = np.take(X, indices % 6, 1) * np.array([[1], [0]])[..., None]
    assert_array_equal(ops.gather(X, indices, 1, device=one_device), want)


def test_scatter_add(one_device):
    target, indices = np.ones((3, 6, 7), np.float32), np.array([2, 0, 2, 2, 0], np.int32)
    want = target.copy()
    np.add.at(want, indices, X)
    assert ops.scatter_add(target, indices, X, device=one_device) is target
    assert_array_equal(target, want)


@pytest.mark.parametrize(("kind", "result", "batches"), [("i1", "i4", [(), ()]), ("f2", "f2", [(2, 1), (3,)])])
def test_matmul(one_device, kind, result, batches):
    a, b = (np.resize(X, batch + shape).astype(kind) for batch, shape in zip(batches, [(9, 20), (20, 11)]))
    assert_array_equal(ops.matmul(a, b, device=one_device), a.astype(result) @ b.astype(result), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.copy([1]), "src must be an array"),
        (lambda: ops.copy(X.astype("c8"), "f32"), "f32 cannot hold its imaginary part"),
        (lambda: ops.copy(X, "f32", out=X.astype("f2")), "out holds f16, but the result is f32"),
        (lambda: ops.copy(X, out=X.reshape(5, 7, 6)), "out has shape (5, 7, 6), but the result has (5, 6, 7)"),
        (lambda: ops.copy(X, out=np.broadcast_to(X, X.shape)), "out is read-only"),
        (lambda: ops.copy(X, ["f32"]), "is no type"),
        (lambda: ops.join([X[0, 0, 0]]), "there is no axis 0 in an array of rank 0"),
        (lambda: ops.join([X, X.astype("f2")]), "src1 holds f16 and src0 holds f32"),
        (lambda: ops.scatter_add(X, np.arange(3), X), "src has shape (5, 6, 7), but these indices pick (3, 6, 7)"),
        (lambda: ops.scatter_add(X.astype("i1"), np.arange(5), X), "target holds i8, but atomics can add only to"),
        (lambda: ops.scatter_add(None, np.arange(5), X), "target must be an array"),
        (lambda: ops.pad(X, 1, "a"), "takes a float number"),
        (lambda: ops.matmul(X[:2, :, :6], X[:3]), "batches do not broadcast"),
        (lambda: ops.copy(X, "f12"), "dtype 'f12' is no type"),
        (lambda: ops.permute(X, [0, 1, 1]), "axes must name each of the 3 axes once"),
        (lambda: ops.join([]), "at least one array"),
        (lambda: ops.join([X, X], 3), "there is no axis 3 in an array of rank 3"),
        (lambda: ops.join([X, X[1:]], 1), "src1 has shape (4, 6, 7)"),
        (lambda: ops.join(None), "at least one array"),
        (lambda: ops.permute(X, 1), "axes must be a sequence of integers"),
        (lambda: ops.permute(X, [2.0, 1, 0]), "axes must be a sequence of integers"),
        (lambda: ops.matmul(X, X.astype("f2")), "b holds f16, but matmul needs one type"),
        (lambda: ops.matmul(X.astype("i4"), X.astype("i4")), "needs a floating or complex type, or i8"),
        (lambda: ops.pad(X, -1), "widths must be"),
        (lambda: ops.pad(X, [1, 2, 3]), "widths must be"),
        (lambda: ops.gather(X, X), "indices must hold integers, not f32"),
        (lambda: ops.matmul(X, X[0, 0, 0]), "ranks of 1 or more"),
        (lambda: ops.matmul(X, X), "b has shape (5, 6, 7)"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(tk.LaunchError, match=re.escape(message)):
        call()
