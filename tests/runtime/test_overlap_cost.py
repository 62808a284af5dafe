"""A statement that overlaps a large tensor in a few places takes memory for those places only."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel.bundling.build import build_bundle
from tilekernel.bundling.request import Request
from tilekernel.runtime.sim import SimDevice
from tilekernel.source import Source

SOURCE = """
kernel pages(inout c: f32[P, E], m: i64[N, 2]) { reorder c[m[n, 1], e] = c[m[n, 0], e] }
kernel add_pages(inout c: f32[P, E], m: i64[N, 2]) { atomic c[m[n, 1], e] += pad(c[m[n, 0], e], 3) }
kernel columns(inout c: f32[P, E], start: i32) { copy c[:, start:+4] = c[:, 0:4] }
kernel corner(inout c: f32[P, E]) { gemm c[:8, :8] = c[:8, :16] @ c[:16, :8] }
kernel one(inout c: f32[P, E], m: i64[N, 2]) { copy c[m[0, 1], 0] = c[m[0, 0], 0] + 1 }
kernel move(src: f32[M, N], out dst: f32[M, N]) { copy dst = src + 1 }
kernel in_grid(src: f32[M, N], n: i32, out dst: f32[M, N]) { grid i in 0:M { copy dst[i, 3:+n] = src[i, -1:+n] } }
kernel rows(src: f32[M, N], out dst: f32[M, N]) { grid i in 0:2 { copy dst[9 + i] = src[8 + i] } }
"""
MOVES = np.array([[0, 5], [5, 6], [-1, 7], [2, 64]])
OLD = np.random.default_rng(0).integers(-9, 9, (64, 512)).astype(np.float32)
FETCHED = np.stack([OLD[0], OLD[5], 0 * OLD[0]])

# The call, where it writes, what it writes there, and the bytes of scratch that it may take.
CASES = {
    "pages": (lambda m, c: m.pages(c, MOVES), np.s_[5:8], FETCHED, 8192),
    "atomic": (lambda m, c: m.add_pages(c, MOVES), np.s_[5:8], OLD[5:8] + FETCHED + [[0], [0], [3]], 8192),
    "columns": (lambda m, c: m.columns(c, 2), np.s_[:, 2:6], OLD[:, :4], 1024),
    "columns apart": (lambda m, c: m.columns(c, 4), np.s_[:, 4:8], OLD[:, :4], 0),
    "product": (lambda m, c: m.corner(c), np.s_[:8, :8], OLD[:8, :16] @ OLD[:16, :8], 256),
    "one element": (lambda m, c: m.one(c, MOVES), np.s_[5, 0], OLD[0, 0] + 1, 4),
    "views": (lambda m, c: m.move(c[:-1, :4], dst=c[1:, :4]), np.s_[1:, :4], OLD[:-1, :4] + 1, 1008),
    "grid": (lambda m, c: m.in_grid(c, 5, dst=c), np.s_[:, 3:8], np.pad(OLD[:, :4], [(0, 0), (1, 0)]), 1024),
    "grid, by rows": (lambda m, c: m.rows(c[:-1], dst=c[1:]), np.s_[10:12], OLD[8:10], 4096),
    "one view": (lambda m, c: m.move(c[:, :4], dst=c[:, :4]), np.s_[:, :4], OLD[:, :4] + 1, 0),
}


class Counting(SimDevice):
    allocated = 0

    def allocate(self, nbytes, stream, misalignment=0, label=""):
        self.allocated += nbytes * (label != "m")
        return super().allocate(nbytes, stream, misalignment, label)


def check(origin, call, place, values, scratch):
    device, want = Counting("gfx942"), OLD.copy()
    cache = device.array(OLD.shape, np.float32)
    cache[...], want[place] = OLD, values
    call(tk.Module(origin, device), cache)
    assert_array_equal(cache, want)
    assert device.allocated == scratch


@pytest.mark.parametrize("case", CASES)
def test_scratch_is_as_large_as_what_is_written(case):
    check(Source.of(SOURCE, "<string>"), *CASES[case])


def test_a_bundle_copies_only_the_pages_too():
    check(
        build_bundle(Source.of(SOURCE, "<string>"), Request({"pages": []}, ["gfx942"], family=False)), *CASES["pages"]
    )
