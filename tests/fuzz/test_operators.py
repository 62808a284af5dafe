"""Every operator, function and conversion, on every pair of edge values, against the reference."""

import math

import ml_dtypes
import numpy as np
import pytest

import tilekernel as tk
from tilekernel.compiler.frontend import check_source
from tilekernel.compiler.reference import run_reference
from tilekernel.core.conversion import convert
from tilekernel.core.elements import Element

_COMMON = ["a + b", "a - b", "a * b", "-a", "abs(a)", "a == b", "a != b", "conj(a)", "where(a == b, a, b)"]
_COMMON += ["real(a)", "imag(a)"]
_ORDERED = ["a < b", "a <= b", "a > b", "a >= b", "min(a, b)", "max(a, b)", "relu(a)", "a // b", "a % b"]
_ORDERED += ["round(a)", "floor(a)", "ceil(a)", "clip(a, 1, b)"]
_BITS = ["a & b", "a | b", "a ^ b", "~a", "a << b", "a >> b", "ceildiv(a, b)", "a // 7", "a % 8", "a >> 70"]
_BITS += ["pow(a, b)", "pow(a, 13)"]
_UNPACKED = [element for element in Element if not element.is_packed]
_FUNCTIONS = ["sqrt(a)", "exp(a)", "log(a)", "tanh(a)"]


def edge_values(element):
    if element is Element.BOOL:
        return np.array([False, True])
    if element.bits <= 8:
        return np.arange(1 << element.bits, dtype=np.uint8).view(element.dtype)
    if element.is_integer:
        # The last few lie just past a tie of f16, bf16 or f32, which rounding twice gets wrong.
        numbers = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 65, 127, 128, 255, 256, 465, 65519, 65520, 2**31 - 1, 2**31]
        numbers += [
            2**32 - 1,
            2**32,
            2**63 - 1,
            2**63,
            2**24 + 1,
            2**30 + 2**22 + 1,
            2**60 + 2**52 + 1,
            2**60 + 2**36 + 1,
        ]
        return np.unique(
            np.array([sign * n % 2**64 for n in numbers for sign in (1, -1)], np.uint64).astype(element.dtype)
        )
    if element.is_complex:
        parts = [0.0, 1.0, -1.0, 0.3, -2.5, 7.0, 1e-12, -30.0]
        return np.array([complex(x, y) for x in parts for y in parts], element.dtype)
    facts = ml_dtypes.finfo(element.dtype)
    numbers = [
        0.0,
        0.1,
        0.5,
        1.0,
        1.5,
        2.5,
        3.0,
        5.25,
        11.0,
        88.5,
        127.5,
        255.5,
        464.0,
        709.0,
        65520.0,
        2.0**31,
        2.0**32,
    ]
    numbers += [
        2.0**63,
        2.0**64,
        1e-3,
        2.0**-10,
        2.0**-17,
        2.0**-25,
        1e-40,
        1 + 2.0**-11 + 2.0**-40,
        1 + 2.0**-8 + 2.0**-40,
    ]
    numbers += [float(facts.max), float(facts.tiny), float(facts.smallest_subnormal), math.inf, math.nan]
    return convert(np.array([sign * n for n in numbers for sign in (1, -1)]), element)


def run_both(source, device, **arguments):
    """Gives the arguments as the device left them, and as the reference did."""
    got, want = ({name: np.copy(v) if isinstance(v, np.ndarray) else v for name, v in arguments.items()} for _ in "12")
    tk.loads(source, device=device).edges(**got)
    kernel = check_source(source, "edges.tk").kernels["edges"]
    run_reference(kernel, want, {"N": len(next(iter(arguments.values())))})
    return got, want


def mismatches(got, want, ulps=0, zero_sign=True):
    if got.dtype.kind in "biu":
        return got != want
    facts, wide = ml_dtypes.finfo(got.dtype), np.complex128 if got.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        got, want = got.astype(wide), want.astype(wide)
        allowed = ulps * np.maximum(np.abs(want) * float(facts.eps), float(facts.smallest_subnormal))
        close = (got == want) | (np.isnan(got) & np.isnan(want)) | (np.isfinite(want) & (np.abs(got - want) <= allowed))
    if zero_sign and wide is np.float64:
        close &= (want != 0) | (got != 0) | (np.signbit(got) == np.signbit(want))
    return ~close


def report(name, wrong, *columns):
    return [f"{name}: {[tuple(column[at] for column in columns) for at in np.flatnonzero(wrong)[:5]]}"] * bool(
        wrong.any()
    )


@pytest.mark.parametrize("name", ["i32", "u32", "i64", "u64", "f32", "f64", "c64", "c128"])
def test_operators(one_device, name):
    element = Element(name)
    forms = _COMMON + _ORDERED * (not element.is_complex)
    forms += _BITS if element.is_integer else ["a / b", *_FUNCTIONS] + ["gelu(a)", "silu(a)"] * element.is_float
    a, b = (grid.ravel() for grid in np.meshgrid(edge_values(element), edge_values(element)))
    lines = " ".join(f"copy y[{row}, i:+64] = {form}" for row, form in enumerate(forms))
    source = f"""kernel edges(first: {name}[N], second: {name}[N], inout y: {name}[{len(forms)}, N]) {{
      grid i in 0:N:64 with block = 64 {{
        reg a: {name}[64] = first[i:+64]  reg b: {name}[64] = second[i:+64]  {lines} }} }}"""
    got, want = run_both(source, one_device, first=a, second=b, y=np.zeros((len(forms), len(a)), element.dtype))
    problems = []
    for form, mine, right in zip(forms, got["y"], want["y"]):
        inexact = (
            form in _FUNCTIONS or form == "silu(a)" or (element.is_complex and form in ("a * b", "a / b", "abs(a)"))
        )
        ulps = 1000 if form == "gelu(a)" else 8 * inexact + (form == "a // b" and element.is_float)
        wrong = mismatches(mine, right, ulps, zero_sign=not form.startswith(("min", "max", "relu")))
        problems += report(form, wrong, a, b, mine, right)
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("element", _UNPACKED, ids=str)
def test_conversions(one_device, element):
    targets, a = [each for each in _UNPACKED if each.is_complex or not element.is_complex], edge_values(element)
    source = f"""kernel edges(a: {element}[N], {", ".join(f"inout to_{each}: {each}[N]" for each in targets)}) {{
      grid i in 0:N:64 with block = 64 {{ {" ".join(f"copy to_{each}[i:+64] = a[i:+64]" for each in targets)} }} }}"""
    got, want = run_both(source, one_device, a=a, **{f"to_{each}": np.zeros(len(a), each.dtype) for each in targets})
    problems = [
        problem for name in got for problem in report(name, mismatches(got[name], want[name]), a, got[name], want[name])
    ]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("name", ["f8e4m3fn", "f16", "bf16", "f32", "f64", "c64"])
def test_a_move_keeps_every_bit_through_join_pad_where_and_tiles(one_device, name):
    element = Element(name)
    source = f"""kernel edges(a: {name}[N], s: {name}, inout y: {name}[2 * N + 3], inout z: {name}[N]) {{
      copy y = pad(where(N > 1, join(a, a[::-1], axis = 0), s), s)
      grid i in 0:N:7 {{ reg t: {name}[7] = a[i:+7]  let first = t[0]
        copy z[i:+7] = t[::-1]  copy z[i:+1] = first }} }}"""
    noise = np.random.default_rng(0).integers(256, size=(280, element.whole_bytes), dtype=np.uint8)
    noise[::2, -1] |= 0x7F  # many signalling NaNs
    noise[::2, -2:] |= 0x80
    a, zeros = noise.view(element.dtype).ravel(), np.zeros(563, element.dtype)
    got, want = run_both(source, one_device, a=a, s=-0.0, y=zeros, z=zeros[:280])
    assert (got["y"].tobytes(), got["z"].tobytes()) == (want["y"].tobytes(), want["z"].tobytes())


def test_scalars_and_literals_of_every_type(one_device):
    reals = [each for each in Element if not each.is_complex]
    values = {
        f"s_{each}": edge_values(each)[len(edge_values(each)) // 2 + (each.bits == 8 and each.is_float) * 9].item()
        for each in reals
    }
    lines = " ".join(
        f"copy y[{n}, 0:1] = s_{each}  copy y[{n}, 1:2] = {each}(-2.5) let l{n} = s_{each} + 1  copy y[{n}, 2:3] = l{n}"
        for n, each in enumerate(reals)
    )
    source = f"""kernel edges(inout y: c128[N, 3], {", ".join(f"s_{each}: {each}" for each in reals)},
      c: c64, d: c128) {{
      grid g in 0:1 {{ {lines}  let e = c * d  copy y[N - 1, :] = e + c }} }}"""
    got, want = run_both(source, one_device, y=np.zeros((len(reals) + 1, 3), np.complex128), **values, c=1 - 2j, d=3j)
    assert not report("y", mismatches(got["y"].ravel(), want["y"].ravel()), got["y"].ravel(), want["y"].ravel())
