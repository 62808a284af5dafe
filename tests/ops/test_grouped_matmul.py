"""`ops.grouped_matmul`, with offsets of every kind."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk

M, N, K = 90, 24, 16
OFFSETS = {
    "uneven and empty": [0, 70, 70, 90],
    "short of the end": [1, 2, 3, 50],
    "out of order": [60, 10, 80, 20],
    "outside": [-(1 << 31), 30, (1 << 31) - 1, -1],
}


def numbers(*shape):
    return np.random.default_rng(len(shape)).integers(-3, 4, shape).astype(np.float16)


def bounds(offsets):
    return list(itertools.pairwise(np.maximum.accumulate([0, *offsets]).clip(0, M)))


def by_rows(a, b, offsets):
    want = np.zeros((M, b.shape[-1]), np.float16)
    for matrix, (lo, hi) in zip(b, bounds(offsets)):
        want[lo:hi] = a[lo:hi] @ matrix
    return want


@pytest.mark.parametrize("offsets", OFFSETS.values(), ids=OFFSETS)
def test_groups_of_rows(one_device, offsets):
    a, b, out = numbers(M, K), numbers(4, K, N), np.ones((M, N), np.float16)
    a[bounds(offsets)[-1][1] :] = np.nan
    tk.ops.grouped_matmul(a, b, np.array(offsets, np.int32), out=out, device=one_device)
    assert_array_equal(out, by_rows(a, b, offsets))


@pytest.mark.parametrize("offsets", OFFSETS.values(), ids=OFFSETS)
def test_groups_of_terms(one_device, offsets):
    a, b = numbers(M, K).T, numbers(M, N)
    got = tk.ops.grouped_matmul(a, b, np.array(offsets), "f32", device=one_device)
    assert_array_equal(got, np.float32([a[:, lo:hi] @ b[lo:hi] for lo, hi in bounds(offsets)]), strict=True)


def test_in_place(one_device):
    a, b, offsets = numbers(M, K), numbers(4, K, K), OFFSETS["short of the end"]
    want = by_rows(a, b, offsets)
    assert_array_equal(tk.ops.grouped_matmul(a, b, np.array(offsets), out=a, device=one_device), want)


@pytest.mark.parametrize(
    ("a", "b", "offsets", "message"),
    [
        ((M, K), (2, K, N), [0, 5, 9], r"b has 2 groups, but offsets has 3 ends; .* pass starts\[1:\]"),
        ((M, K), (2, N, K), [5, 9], "a must have a column for each row"),
        ((2, M, K), (2, K, N), [5, 9], r"must be \[M, K\] and \[G, K, N\]"),
        ((M, K), (2, K, N), [5.0, 9.0], "must be a vector of integers"),
        ((M, K), (2, K, N), [[5, 9]], "must be a vector of integers"),
    ],
)
def test_wrong_arguments(one_device, a, b, offsets, message):
    with pytest.raises(tk.LaunchError, match=message):
        tk.ops.grouped_matmul(numbers(*a), numbers(*b), np.array(offsets), device=one_device)
