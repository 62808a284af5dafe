"""Many small calls of varied shapes compile a dozen variants at most."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_arrays import numbers, scattered

import tilekernel as tk
from tilekernel import ops
from tilekernel.source import Source

DOZEN = 12
FOUR_COPIES = """
kernel copies(a: f32[A], b: f32[B], c: f32[C], d: f32[D], out e: f32[A], out f: f32[B], out g: f32[C], out h: f32[D]) {
  copy e = a; copy f = b; copy g = c; copy h = d
}
"""


@pytest.fixture
def unlimited_variants():
    """Leaves the limit in force."""


@pytest.fixture
def compiled(monkeypatch):
    """The example of each variant that is compiled from now on."""
    examples, compile_variant = [], Source.compile

    def counting(source, name, target, example):
        examples.append(example)
        return compile_variant(source, name, target, example)

    monkeypatch.setattr(Source, "compile", counting)
    return examples


def arrays(rng, *ranks):
    return [numbers(rng, rng.integers(1, 10, rank), "f8") for rank in ranks]


def permute(rng, device):
    (x,) = arrays(rng, rng.integers(5))
    x, axes = scattered(rng, x), rng.permutation(x.ndim)
    return ops.permute(x, axes, device=device), x.transpose(axes)


def join(rng, device):
    pieces = arrays(rng, *[1] * rng.integers(1, 9))
    return ops.join(pieces, device=device), np.concatenate(pieces)


def pad(rng, device):
    (x,) = arrays(rng, rng.integers(1, 4))
    widths = rng.integers(0, 3, (x.ndim, 2))
    return ops.pad(x, widths, device=device), np.pad(x, widths)


def gather(rng, device):
    table, positions = arrays(rng, rng.integers(1, 3), rng.integers(3))
    axis = rng.integers(table.ndim)
    indices = positions.astype(int) % table.shape[axis]
    return ops.gather(table, indices, axis, device=device), np.take(table, indices, axis)


def matmul(rng, device):
    m, k, n = rng.integers(1, 20, 3)
    a, b = (scattered(rng, numbers(rng, shape, "f2")) for shape in ((m, k), (k, n)[: rng.integers(1, 3)]))
    return ops.matmul(a, b, device=device), a @ b


@pytest.mark.parametrize("call", [permute, join, pad, gather, matmul])
def test_an_operation(one_device, compiled, call):
    rng = np.random.default_rng(0)
    for _ in range(30):
        assert_array_equal(*call(rng, one_device))
    assert len(compiled) <= DOZEN


def test_the_general_variant_serves_only_small_calls(one_device, compiled):
    rng, kernel = np.random.default_rng(0), tk.loads(FOUR_COPIES, one_device).copies
    for _ in range(30):
        vectors = [scattered(rng, numbers(rng, [length])) for length in rng.integers(1, 50, 4)]
        assert_array_equal(np.concatenate(kernel(*vectors)), np.concatenate(vectors))
    assert len(compiled) <= DOZEN and compiled[-1] is None
    kernel(*np.ones((4, 25000), np.float32))
    assert compiled[-1]["A"] == 25000
