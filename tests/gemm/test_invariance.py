"""Under `reduce = invariant`, a row has the same bits alone and in any batch."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gemm.kit import load, notes_of
from tilekernel.core.elements import Element

SOURCE = """kernel k(a: {T}[M, K], b: {T}[N, K], out c: {OUT}[M, N]) {{
  gemm c[m, n] = dot(a[m, k], b[n, k]) with reduce = invariant{more}
}}"""


def source(kind, more=""):
    return SOURCE.format(T=kind, OUT="c64" if kind == "c64" else "f32", more=more)


def scattered(kind, *shape):
    """Of many magnitudes, so that the order of a sum shows."""
    rng = np.random.default_rng(shape)
    real, imaginary = (rng.normal(size=shape) * 2.0 ** rng.integers(-6, 6, shape) for _ in range(2))
    return (real + 1j * imaginary if kind == "c64" else real).astype(Element(kind).dtype)


@pytest.mark.parametrize(("kind", "more"), [("f16", ""), ("c64", ", split = 3")])
def test_a_row_in_any_batch_layout_and_variant(some_device, kind, more):
    a, b = scattered(kind, 40, 200), scattered(kind, 24, 200)
    kernel = load(source(kind, more), some_device).k
    want = kernel(a, b)
    assert_array_equal(kernel(a[7:8], b), want[7:8])
    assert_array_equal(kernel(np.asfortranarray(a), b, c=np.empty_like(want, order="F")), want)
    assert_array_equal(load(source(kind, more), some_device, general=True).k(a[:9], b), want[:9])


def test_a_row_under_any_tile(some_device):
    a, b = scattered("f16", 40, 200), scattered("f16", 24, 200)
    tiles = [16, 32, 16], [64, 16, 128]
    first, second = (load(source("f16", f", tile = {tile}"), some_device).k(a, b) for tile in tiles)
    assert_array_equal(first, second)


@pytest.mark.parametrize(("target", "kind"), [("gfx950", "f8e4m3fn"), ("sm_90", "bf16")])
def test_every_batch_gets_one_depth_one_instruction_and_whole_sums(target, kind):
    ways = set()
    for rows in (1, 48, 5000):
        text = notes_of(source(kind), target, M=rows, N=512, K=16384)
        instruction = re.sub(r"m64n\d+", "", re.search(r"products of \w+ use ([^,]+)", text)[1])
        ways.add((instruction, *re.search(r"tile = \[\d+, \d+, (\d+)\] and block = \d+: (.*)", text).groups()))
    ((_, _, split),) = ways
    assert split == "whole tiles"


def test_the_tile_gives_way_where_the_depth_cannot():
    notes = notes_of(source("f16", ", stages = 3"), "gfx942", M=4096, N=4096, K=4096)
    assert "tile = [64, 64, 64]" in notes
