"""The tiles that the cost model chooses fill the chip, and give the right sums."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import checked_example, exact, notes_of, whole_numbers
from tilekernel.compiler import pipeline
from tilekernel.passes.targets.table import TARGETS

TEXT = "kernel k(a: f16[M, K], b: f16[N, K], out c: f16[M, N]) { gemm c[m, n] = dot(a[m, k], b[n, k]) }"


def chosen(target, m, n, k):
    """The tile and the block of a product that is not split."""
    pattern = r"tile = \[(\d+), (\d+), (\d+)\] and block = (\d+): whole tiles"
    return map(int, re.search(pattern, notes_of(TEXT, target, M=m, N=n, K=k)).groups())


@pytest.mark.parametrize(("m", "n"), [(2176, 1024), (1536, 1536), (312, 11200)])
def test_a_fitted_width_fills_one_wave(m, n):
    rows, columns, *_ = chosen("sm_90", m, n, 16384)
    tiles = min(math.ceil(first / rows) * math.ceil(second / columns) for first, second in ((m, n), (n, m)))
    assert 0.95 <= tiles / TARGETS["sm_90"].typical_units <= 1


@pytest.mark.parametrize(
    ("target", "m", "n", "sides"),
    [
        ("gfx950", 2880, 4096, (192, 256)),
        ("gfx950", 4096, 3584, (256, 224)),
        ("gfx942", 4096, 3600, (256, 192)),
        ("gfx950", 32, 16384, (32, 64)),
        ("gfx942", 16384, 16, (64, 16)),
    ],
)
def test_a_tile_that_fills_one_wave_on_amd(target, m, n, sides):
    rows, columns, depth, block = chosen(target, m, n, 8192)
    assert (rows, columns) == sides
    schedule, rng = {"tile": (rows, columns, depth), "block": block, "split": "tiles"}, np.random.default_rng(0)
    a, b = (whole_numbers(rng, "f16", count - 3, 2 * depth + 8) for count in sides)
    kernel = tk.loads(TEXT, device=f"sim:{target}", schedule=schedule).k
    assert_array_equal(kernel(a, b), (exact(a) @ exact(b).T).astype(np.float16))


@pytest.mark.parametrize(("k", "clustered"), [(2136, True), (2144, False)])
def test_rows_that_straddle_sectors_are_shared_on_hopper(k, clustered):
    variant = pipeline.compile_variant(*checked_example(TEXT, "sm_90", {"M": 839, "N": 2000, "K": k}))
    assert (variant.steps[-1].cluster == 2) == clustered
