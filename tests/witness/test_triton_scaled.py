"""Triton's `dot_scaled` pins which terms and scales each lane gives the block-scaled instructions."""

import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e5m2

FORMATS = {"e4m3": float8_e4m3fn, "e5m2": float8_e5m2, "e2m1": float4_e2m1fn}
SIDE, K = 64, 256


def operand(rng, kind):
    """Its bytes, the bytes of its scales, and its value."""
    values, powers = rng.integers(-4, 5, (SIDE, K)), rng.integers(-2, 3, (SIDE, K // 32))
    codes = values.astype(np.float32).astype(FORMATS[kind]).view(np.uint8)
    packed = codes[:, ::2] | codes[:, 1::2] << 4 if kind == "e2m1" else codes
    return packed, (powers + 127).astype(np.uint8), values * 2.0 ** powers.repeat(32, axis=1)


@pytest.mark.parametrize(
    ("target", "left", "right", "instruction"),
    [
        ("gfx950", "e4m3", "e2m1", "mfma.scale.f32.16x16x128"),
        ("gfx950", "e2m1", "e5m2", "mfma.scale.f32.32x32x64"),
        ("gfx1250", "e4m3", "e2m1", "wmma.scale.f32.16x16x128"),
    ],
)
def test_scaled_gemm(simulate, target, left, right, instruction):
    rng, c = np.random.default_rng(0), np.zeros((SIDE, SIDE), np.float32)
    (a, sa, x), (b, sb, y) = operand(rng, left), operand(rng, right)
    options = {"matrix_instr_nonkdim": 32 if "32x32x" in instruction else 16}
    ir = simulate("scaled_gemm", target, a, sa, b, sb, c, options=options, SIDE=SIDE, K=K, A=left, B=right)
    assert instruction in ir
    np.testing.assert_array_equal(c, x @ y.T)
