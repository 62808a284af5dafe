"""Every operation on rank 0, on vectors, and on more axes than a tensor of the language can have."""

import math
from string import ascii_letters

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_arrays import numbers

from tilekernel import ops

RANK = 13
RNG = np.random.default_rng(0)
SCALAR = np.array(3, np.float32)


def counting(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def with_gaps(rank):
    """No two of its axes merge, in any order."""
    return counting(*[3] * rank)[(slice(2),) * rank]


def test_rank_0(one_device):
    on = {"device": one_device}
    for got in (
        ops.copy(SCALAR, **on),
        ops.copy(SCALAR[()], **on),
        ops.permute(SCALAR, (), **on),
        ops.rearrange(SCALAR, "->", **on),
        ops.pad(SCALAR, 2, **on),
        ops.einsum("", SCALAR, **on),
        ops.gather(SCALAR, np.array(0), **on),
        ops.gather(counting(5), 3, **on),
        ops.scatter_add(np.ones((), np.float32), np.array([0, 0, 1]), np.ones(3, np.float32), **on),
    ):
        assert type(got) is np.ndarray
        assert_array_equal(got, SCALAR, strict=True)
    assert ops.scatter_add(counting(3), np.array(1), SCALAR, **on).tolist() == [0, 4, 2]


@pytest.mark.parametrize(("a", "b"), [((4,), (4,)), ((3, 4), (4,)), ((4,), (2, 4, 3)), ((3, 1), (1,)), ((3, 0), (0,))])
def test_matmul_of_vectors(one_device, call_size, a, b):
    a, b = (numbers(RNG, shape, "f2" if call_size == "small" else "f4") for shape in (a, b))
    assert_array_equal(ops.matmul(a, b, device=one_device), np.asarray(a @ b), strict=True)


@pytest.mark.parametrize("axes", [[*range(6), 9, 6, 7, 8, 10, 11, 12, 13], RNG.permutation(14), range(13, -1, -1)])
def test_permute(one_device, axes):
    x = counting(*[2] * 14)[::-1, :, :, :, :, :, :, :, :, :, :, :, ::-1]
    assert_array_equal(ops.permute(x, axes, device=one_device), x.transpose(axes))


def test_axes_of_length_1_do_not_count(one_device):
    x = counting(3, *[1] * 40, 4)
    assert_array_equal(ops.permute(x, range(41, -1, -1), device=one_device), x.T, strict=True)


def test_copy_into_an_array_with_gaps(one_device):
    x, out = counting(*[2] * RANK).T, with_gaps(RANK)
    assert ops.copy(x, out=out, device=one_device) is out
    assert_array_equal(out, x)
    assert out.base.reshape(-1)[2] == 2


def test_join(one_device):
    x = with_gaps(RANK)
    assert_array_equal(ops.join([x, x.T], 6, device=one_device), np.concatenate([x, x.T], 6))


@pytest.mark.parametrize("x", [counting(*[1] * RANK), counting(*[2] * RANK).T], ids=["all grow", "one grows"])
def test_pad(one_device, x):
    widths = [(int(x.size == 1 or axis == 3), 0) for axis in range(RANK)]
    assert_array_equal(ops.pad(x, widths, 7, device=one_device), np.pad(x, widths, constant_values=7))


def test_gather_and_scatter_add(one_device):
    table, indices = counting(*[2] * 8).T, RNG.integers(0, 2, [2] * 6).T[..., ::-1].swapaxes(0, 3)
    picked = ops.gather(table, indices, 3, device=one_device)
    assert_array_equal(picked, np.take(table, indices, 3))
    want = table.copy()
    np.add.at(want, (*[slice(None)] * 3, indices), picked.T)
    assert_array_equal(ops.scatter_add(table, indices, picked.T, 3, device=one_device), want)


def test_matmul_whose_batches_broadcast_in_turn(one_device):
    a, b = numbers(RNG, [2, 1] * 6 + [2, 3]), numbers(RNG, [1, 2] * 6 + [3, 2])
    assert_array_equal(ops.matmul(a, b, device=one_device), a @ b)


def test_einsum_of_a_tensor_network(one_device):
    a, b = numbers(RNG, [2] * RANK, "c8"), numbers(RNG, [2] * 7, "c8")
    left, right = ascii_letters[:RANK], "kaZegYc"
    equation = f"{left},{right}->Y{''.join(sorted(set(left) - set(right), reverse=True))}Z"
    assert_array_equal(ops.einsum(equation, a, b, device=one_device), np.einsum(equation, a, b))
