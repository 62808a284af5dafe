"""The types and values that the checker gives to functions and literals, against NumPy."""

import math

import numpy as np
import pytest

from frontend.reference_module import run
from frontend.test_advice import message_for
from tilekernel.core.elements import Element


def value_of(expression, kind, x, result):
    source = f"kernel k(x: {kind}[N], out y: {result}[N]) {{ compute y[i] = {expression} }}"
    return run(source, x=np.array(x, Element(kind).dtype))


@pytest.mark.parametrize(
    ("expression", "kind", "x", "result", "want"),
    [
        ("round(x[i])", "bf16", [0.5, 1.5, -2.5], "f32", [0, 2, -2]),
        ("floor(x[i]) + ceil(x[i]) + round(x[i])", "i64", [2**60 + 1], "i64", [3 * 2**60 + 3]),
        ("clip(x[i], 2, 200)", "u8", [0, 7, 255], "u8", [2, 7, 200]),
        ("clip(x[i], 3, 1)", "f32", [0, math.nan], "f32", [1, math.nan]),
        ("pow(x[i], 3)", "u8", [200], "i32", [200**3]),
        ("pow(x[i], x[i])", "i32", [-2, -1, 0, 9], "i32", [0, -1, 1, 9**9]),
        ("pow(2, i) + pow(3, 39) + pow(2, -1)", "i32", [0, 0], "i64", [3**39 + 1, 3**39 + 2]),
        ("x[pow(2, i)] + x[bitcast(u64, i)] + 0 * x[i]", "i32", [1, 20, 300], "i32", [21, 320, 300]),
        ("pow(x[i], 2.0)", "i32", [2**20], "f32", [2.0**40]),
        ("pow(x[i], 2)", "c64", [1 + 2j], "c64", [-3 + 4j]),
        ("complex(imag(x[i]), real(x[i]))", "c64", [complex(1, math.inf)], "c64", [complex(math.inf, 1)]),
        ("x[i] * complex(0, 0.1)", "f64", [1], "c128", [0.1j]),
        ("pad(imag(x[i + 1]), 5)", "f32", [math.nan, math.nan], "f32", [0, 5]),
        ("bitcast(u16, x[i])", "bf16", [1], "i32", [0x3F80]),
        ("bitcast(f32, 0xBF800000) + bitcast(i32, 1.0)", "f32", [0], "f64", [np.float32(0x3F800000 - 1)]),
        ("bitcast(c64, x[i])", "u64", [0x3F800000 << 32], "c64", [1j]),
        ("bitcast(bool, x[i])", "i8", [0, -2], "i32", [0, 1]),
    ],
)
def test_functions(expression, kind, x, result, want):
    np.testing.assert_array_equal(value_of(expression, kind, x, result), want)


@pytest.mark.parametrize(
    ("expression", "kind", "result", "want"),
    [
        ("x[i] / sqrt(N)", "f64", "f64", 1 / math.sqrt(3)),
        ("x[i] / N", "i32", "f64", 1 / 3),
        ("x[i] * (N * 0.1)", "c128", "c128", 3 * 0.1),
        ("x[i] * where(N > 1, 0.1, 0.2)", "f64", "f64", 0.1),
        ("x[i] - 1 + sum(0.1 + 0 * i32(x[j]))", "f64", "f64", 0.1 + 0.1 + 0.1),
        ("x[i] / N", "f32", "f64", np.float32(1 / 3)),  # an f32 operand still decides
        ("i32(x[i]) / N == 1 / 3", "f64", "bool", True),
        ("f64(x[i] / N) == 1 / 3", "i32", "bool", False),
    ],
)
def test_f64_stays_f64(expression, kind, result, want):
    assert value_of(expression, kind, [1, 1, 1], result)[0] == want


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("let s = 1 / N  copy y = x * s", 1 / 3),
        ("let s = 1 / N  let t[i in 0:N] = s * 1j  compute y[i] = imag(t[i])", 1 / 3),
        ("let s = 1 / N  let t[i] = x[i] * s  compute y[i] = t[i]", 1 / 3),
        ("grid g in 0:N { let s = (g + 1) / N  reg t: f64[] = s  copy y[g] = t }", 1 / 3),
        ("let s[i] = z[i] * (1 / N)  compute y[i] = s[i]", np.float32(1 / 3)),  # an f32 operand decides
    ],
)
def test_a_let_keeps_the_digits_of_the_statement_that_reads_it(body, want):
    source = f"kernel k(x: f64[N], z: f32[N], out y: f64[N]) {{ {body} }}"
    assert run(source, x=np.ones(3), z=np.ones(3, np.float32))[0] == want


def test_a_program_may_use_the_name_of_a_function():
    source = """const pow = 2
    kernel k(sin: f32[N], round: f32, out real: f32[N]) { reorder real[floor] = sin[floor] * round + pow }"""
    assert run(source, sin=np.float32([3]), round=5.0) == 17


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("bitcast(u16, x)", "f32 has 32 bits and u16 has 16"),
        ("bitcast(bf16, u16(x) & 1)", "convert its result first"),
        ("bitcast(x, u32)", "`x` is not a type"),
        ("bitcast(1, x)", "takes a type first"),
        ("bitcast(f16, 1.5)", "cannot tell which 16 bits"),
        ("erf(c64(x))", "no meaning for complex numbers"),
        ("complex(x, x)", "no imaginary part"),
        ("complex(1, 2)", "no imaginary part"),
        ("pow(2, 64)", "does not fit in 64 bits"),
        ("clip(x, 1)", "takes 3 arguments"),
    ],
)
def test_misuse_is_named(expression, cause):
    assert cause in message_for(f"copy y = {expression}")
