"""The cheaper forms of arithmetic give what the plain ones do: shared divisors, nests of extremes, packed fp8."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilekernel as tk
from fuzz.test_operators import edge_values, mismatches
from tilekernel.compiler import frontend, pipeline
from tilekernel.core.conversion import convert
from tilekernel.core.elements import Element

DIVISIONS = """
kernel divide(x: f32[M, N], s: f32[M],
              out q: f32[M, N], out half: f16[M, N], out byte: f8e5m2[M, N], out r: f32[M, N]) {
  compute q[m, n] = x[m, n] / s[m]
  compute half[m, n] = x[m, n] / s[m]
  compute byte[m, n] = abs(x[m, n]) / s[m]
  compute r[m, n] = round(x[m, n] / s[m])
}
"""


def hard_quotients(divisors):
    """For each odd mantissa, 16 dividends whose quotients lie as near to a tie as any can."""
    rows = [
        [rest * pow(2**shift, -1, b) % b for shift in (24, 25) for rest in (-7, -5, -3, -1, 1, 3, 5, 7)]
        for b in divisors
    ]
    return np.array([[a + b if a < 2**23 else a for a in row] for row, b in zip(rows, divisors)], np.float32)


def divisions():
    """Rows of 16 dividends, and their divisors. A row of equals leaves each to take the short way if it may."""
    rng = np.random.default_rng(0)
    mantissas = [2**24 - 1, 2**23 + 1, *(rng.integers(2**22, 2**23, 500) * 2 + 1).tolist()]
    scales = np.ldexp(np.float32(1), rng.integers(-149, 100, (len(mantissas), 1)))
    edges = np.concatenate([edge_values(Element.F32), np.float32([2.0**-60, 2.0**60, 3e-31, 1.7e-36, 3e38])])
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    x = np.concatenate([hard_quotients(mantissas), hard_quotients(mantissas) * scales, a[:, None].repeat(16, 1)])
    return x, np.concatenate([np.float32(mantissas), np.float32(mantissas), b])


def test_a_shared_divisor_gives_correctly_rounded_quotients(some_device):
    x, s = divisions()
    q, half, byte, r = tk.loads(DIVISIONS, device=some_device).divide(x, s)
    with np.errstate(all="ignore"):
        want, size = x / s[:, None], abs(x) / s[:, None]
    for got, right in [(q, want), (half, convert(want, Element.F16)), (byte, convert(size, Element.F8E5M2))]:
        assert not mismatches(got, right).any()
    assert not mismatches(r, np.rint(want)).any()


def test_a_nest_of_extremes_passes_nan_on(device):
    source = """kernel nest(x: f32[5, N], out y: f32[2, N]) {
      copy y[0] = max(x[0], x[1], x[2], x[3], x[4])
      copy y[1] = min(min(x[0], x[1]), max(x[2], x[3]), x[4]) }"""
    signalling = np.uint32(0x7F800001).view(np.float32)
    x = np.random.default_rng(0).choice(np.array([-np.inf, -1, 0, 2, 3, np.inf, np.nan, signalling], "f4"), (5, 400))
    with np.errstate(invalid="ignore"):
        want = [x.max(0), np.min([x[0], x[1], x[2:4].max(0), x[4]], 0)]
    np.testing.assert_array_equal(tk.loads(source, device=device).nest(x), want)


def test_conversions_by_the_chips_instructions(device):
    """At and beside each tie between two fp8s, and for every code."""
    kinds = [element for element in Element if element.is_fp8]
    codes = np.arange(256, dtype=np.uint8)
    values = np.stack([codes.view(kind.dtype).astype(np.float32) for kind in kinds])
    ties = np.convolve(values[np.isfinite(values)], np.float32([0.5, 0.5]))
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edge_values(Element.F32)])
    targets = [*kinds, Element.BF16, Element.I8, Element.U16]
    source = f"""kernel both(x: f32[N], codes: u8[256], out wide: f32[4, 256],
                             {", ".join(f"out to_{kind}: {kind}[N]" for kind in targets)}) {{
      {" ".join(f"copy wide[{row}] = bitcast({kind}, codes)" for row, kind in enumerate(kinds))}
      {" ".join(f"copy to_{kind} = x" for kind in targets)} }}"""
    wide, *narrow = tk.loads(source, device=device).both(x, codes)
    assert not mismatches(wide, values).any()
    for got, kind in zip(narrow, targets):
        assert not mismatches(got, convert(x, kind)).any(), kind


@pytest.mark.parametrize("exponent", ["x[m, n] * c - t[m]", "t[m] - (x[m, n] + c) * c", "c * (t[m] + x[m, n]) - 1"])
def test_a_fast_exponential_folds_what_a_row_shares(one_device, exponent):
    source = f"""kernel row(x: bf16[M, N], t: f32[M], c: f32, out y: f32[M, N]) {{
      compute y[m, n] = exp({exponent}) with math = fast }}"""
    rng, everything = np.random.default_rng(0), slice(None)
    x, t = rng.normal(size=(5, 64)).astype(ml_dtypes.bfloat16), rng.normal(size=5).astype(np.float32)
    want = np.exp(
        eval(exponent, {"x": x.astype(np.float64), "t": t[:, None], "c": 0.7, "m": everything, "n": everything})
    )
    np.testing.assert_allclose(tk.loads(source, device=one_device).row(x, t, 0.7), want, rtol=2e-6)


def test_a_fast_exponential_of_a_masked_row_stays_finite(one_device):
    source = """kernel row(x: f32[M, N], t: f32[M], out y: f32[M, N]) {
      compute y[m, n] = exp(x[m, n] - t[m]) with math = fast }"""
    t = np.float32([-1e9, -1e20, -1e30, -3e30, -7e30, np.finfo(np.float32).min])
    assert (tk.loads(source, device=one_device).row(t[:, None].repeat(64, 1), t) <= 1).all()


@pytest.mark.parametrize(
    ("statement", "target", "present", "absent"),
    [
        ("q[m, n] = x[m, n] / s[m]", "gfx942", "v_cvt_pk_fp8_f32", "v_min3_u32"),
        ("q[m, n] = x[m, n] / s[m]", "sm_90", "rcp.approx.*satfinite.e4m3x2", "min.u32"),
        (
            "y[m, n] = exp(x[m, n] * 3 - s[m]) / s[m] with math = fast",
            "sm_90",
            r"fma\.rn[^;]*;\s*ex2",
            r"div\.|sub\.\S*f32",
        ),
        ("y[m, n] = sum(x[m, j] * x[m, j]) with reduce = invariant", "gfx1100", "v_mul_f32", r"v_fma\w*_f32"),
    ],
)
def test_the_instructions(statement, target, present, absent):
    head = "x: bf16[M, N], s: f32[M], out q: f8e4m3fn[M, N], out y: f32[M, N]"
    kernel = frontend.check_source(f"kernel k({head}) {{ compute {statement} }}", "k.tk").kernels["k"]
    assembly = pipeline.emit_stage(kernel, target, pipeline.typical_example(kernel.interface, target, {}), "asm")
    assert re.search(present, assembly, re.DOTALL) and not re.search(absent, assembly)
