"""Triton's reductions, conversions and buffer accesses pin the cross-lane, fp8 and range-checking rules."""

import numpy as np
import pytest
from chips import ONE_OF_EACH_FAMILY
from ml_dtypes import float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz


@pytest.mark.parametrize("target", ONE_OF_EACH_FAMILY)
def test_sum_and_scan(simulate, target):
    src = np.random.default_rng(0).integers(-99, 100, (3, 512)).astype(np.float32)
    sums, scans = np.zeros(3, np.float32), np.zeros_like(src)
    ir = simulate("sum_and_scan", target, src, sums, scans, groups=3, N=512)
    assert "ds.bpermute" in ir
    np.testing.assert_array_equal(sums, src.sum(axis=1))
    np.testing.assert_array_equal(scans, src.cumsum(axis=1))


@pytest.mark.parametrize("target", ONE_OF_EACH_FAMILY)
def test_transpose_masked_by_buffer_ranges(simulate, target):
    src = np.random.default_rng(0).integers(-99, 100, (48, 80)).astype(np.float16)
    dst = np.zeros((80, 48), np.float16)
    ir = simulate("transpose", target, src, dst, 48, 80, groups=6, buffers=True, TILE=32)
    assert "raw.ptr.buffer.store" in ir
    np.testing.assert_array_equal(dst, src.T)


@pytest.mark.parametrize(
    ("target", "kind"),
    [("gfx942", float8_e4m3fnuz), ("gfx942", float8_e5m2fnuz), ("gfx950", float8_e4m3fn), ("gfx950", float8_e5m2)],
)
def test_fp8_conversions(simulate, target, kind):
    codes = np.tile(np.arange(256, dtype=np.uint8), 4).view(kind)
    numbers = np.random.default_rng(0).normal(0, 30, 1024).astype(np.float32)
    narrow, wide = codes.copy(), numbers.copy()
    # Triton keeps the conversion instructions of the first chip that a process compiles for.
    assert "amdgcn.cvt" in simulate("exchange", target, narrow, wide, fresh=True, N=1024)
    np.testing.assert_array_equal(wide, codes.astype(np.float32))
    np.testing.assert_array_equal(narrow.view(np.uint8), numbers.astype(kind).view(np.uint8))
