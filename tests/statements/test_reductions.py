"""Reductions at both heights. The reference is compared with NumPy, and the device with the reference."""

import numpy as np
import pytest

import tilekernel as tk
from statements.kit import (
    F32,
    I32,
    I64,
    apply,
    assign,
    at,
    blank,
    formulas,
    grid,
    kernel,
    largest,
    numbers,
    run,
    top_and_mass,
    total,
    written,
)
from tilekernel.compiler import pipeline
from tilekernel.core import statements as st

X = at("x", "m;j")


def test_sums_and_argmax_on_each_chip(device):
    body = "compute y[m] = sum(x[m, j]) * 2  compute p[m] = argmax(x[m, j])"
    x, y, p = numbers(6, 300), blank(6), blank(6, element=I64)
    compiled = run(written("x: f32[M, N], inout y: f32[M], inout p: i64[M]", body), device, x=x, y=y, p=p)
    assert (y == 2 * x.sum(1)).all() and (p == x.argmax(1)).all()
    assert (compiled.launches, compiled.scratch) == (1, [])
    assert "atomic" not in compiled.variant.llvm


def test_a_reduction_compiles_for_sm_90():
    checked = written("x: f32[M, N], inout y: f32[M]", "compute y[m] = sum(x[m, j])")
    assembly = pipeline.emit_stage(checked, "sm_90", None, "asm")
    assert "shfl.sync.bfly" in assembly and "atom" not in assembly


@pytest.mark.parametrize("op", ["min", "max"])
def test_extremes_take_nan_and_then_the_first(one_device, placed, op):
    body = placed(f"compute y[m] = {op}(x[m, j])  compute p[m] = arg{op}(x[m, j])")
    x, y, p = numbers(5, 200), blank(5), blank(5, element=I64)
    x[1, [70, 150]], x[2], x[3], x[4, -1] = np.nan, -np.inf, np.inf, np.nan
    run(written("x: f32[5, N], inout y: f32[5], inout p: i64[5]", body), one_device, x=x, y=y, p=p)
    np.testing.assert_array_equal(y, getattr(x, op)(1))
    np.testing.assert_array_equal(p, getattr(x, f"arg{op}")(1))


def test_a_reduction_over_nothing_gives_its_identity(one_device):
    body = "compute y[m] = sum(x[m, j]) + max(x[m, j])  compute p[m] = argmax(x[m, j])"
    y, p = blank(3), blank(3, element=I64)
    run(written("x: f32[M, N], inout y: f32[M], inout p: i64[M]", body), one_device, x=numbers(3, 0), y=y, p=p)
    assert (y == -np.inf).all() and (p == -1).all()


def test_several_axes_columns_and_integers(one_device, placed):
    body = placed("compute all = sum(x[a, b, c])  compute columns[c] = max(x[a, b, c])")
    checked = written("x: i32[A, 7, 70], inout all: i32[], inout columns: i32[70]", body)
    x, everything, columns = numbers(3, 7, 70, element=I32) - 9, blank(element=I32), blank(70, element=I32)
    run(checked, one_device, x=x, all=everything, columns=columns)
    assert everything == x.sum() and (columns == x.max((0, 1))).all()


def test_a_softmax_in_one_pass_is_one_reduction(one_device, at_height):
    top, mass = top_and_mass(X, j=150)
    value = apply("div", apply("exp", apply("sub", at("x", "m;n"), top)), mass)
    checked = kernel("inout x: f32[5, 150]", *at_height(assign(at("x", "m;n"), value, m=5, n=150)))
    x = np.random.default_rng(0).normal(200, 3, (5, 150)).astype(np.float32)
    x[0, :100] = -np.inf
    want = np.exp(x - x.max(1, keepdims=True))
    run(checked, one_device, rtol=1e-5, x=x)
    np.testing.assert_allclose(x, want / want.sum(1, keepdims=True), rtol=1e-4)
    assert pipeline.emit_stage(checked, "gfx942", None, "tiles").count('"tk.fold"') == 1


def test_both_parts_of_a_state_are_fused_with_their_user(one_device):
    top, mass = top_and_mass(X, j="N")
    statement = assign(at("y", "m"), apply("add", top, apply("log", mass)), m="M")
    x, y = numbers(9, 70), blank(9)
    compiled = run(kernel("x: f32[M, N], inout y: f32[M]", statement), one_device, False, 1e-6, x=x, y=y)
    np.testing.assert_allclose(y, np.log(np.exp(x).sum(1)), rtol=1e-5)
    assert (compiled.launches, compiled.scratch) == (1, [])


def test_reductions_nest_and_may_use_one_name(one_device, at_height):
    shifted = apply("sub", X, largest(X, j=40))
    body = at_height(assign(at("y", "m"), total(apply("mul", shifted, shifted), j=40), m=3))
    x, y = numbers(3, 40), blank(3)
    run(kernel("x: f32[3, 40], inout y: f32[3]", *body), one_device, x=x, y=y)
    assert (y == ((x - x.max(1, keepdims=True)) ** 2).sum(1)).all()


def test_gathers_in_a_reduction_and_from_one(one_device, placed):
    x, rows, w, y = numbers(6, 30), np.arange(20)[::-1] * 2 - 3, np.arange(20, dtype=np.float32), blank(6)
    body = placed("compute y[m] = w[argmax(x[m, rows[j]])]")
    run(
        written("x: f32[6, 30], rows: i64[20], w: f32[20], inout y: f32[6]", body), one_device, x=x, rows=rows, w=w, y=y
    )
    assert (y == np.where((rows >= 0) & (rows < 30), x[:, rows % 30], 0).argmax(1)).all()


def test_a_pad_in_a_reduction_in_a_join(one_device):
    """The second piece pools windows of `x`, and its positions are negative where the first is chosen."""
    window = st.Pad(at("x", "3*n - 6 + r", limits="N - 1 - 3*n + 6 - r"), st.Constant(-np.inf, F32), (), F32)
    joined = st.Join(*formulas("n"), formulas("2"), (at("x", "n"), largest(window, r=3)), F32)
    x, y = numbers(10) - 5, blank(6)
    run(kernel("x: f32[N], inout y: f32[6]", assign(at("y", "n"), joined, n=6)), one_device, x=x, y=y)
    assert y.tolist() == [*x[:2], *(x[first : first + 3].max() for first in range(0, 10, 3))]


def test_an_empty_statement_reads_nothing(one_device):
    checked = written("x: f32[P, 8], inout y: f32[2, N]", "compute y[m, n] = sum(x[m + 1000, j])")
    compiled = run(checked, one_device, x=numbers(2, 8), y=blank(2, 0))
    assert compiled.scratch == ["reduction"]


def test_a_scalar_of_a_grid_may_be_a_reduction(one_device):
    body = "grid g in 0:M { let peak = max(x[g, j])  copy y[g] = x[g] - peak }"
    x, y = numbers(3, 50) * np.arange(1, 4, dtype=np.float32)[:, None], blank(3, 50)
    run(written("x: f32[M, N], inout y: f32[M, N]", body), one_device, x=x, y=y)
    assert (y == x - x.max(1, keepdims=True)).all()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (total(apply("mul", at("x", "m;j"), at("w", "n;0")), j="N"), "reads x at other positions than it writes"),
        (total(largest(at("w", "j;i"), i=4), j="N"), "must have a constant size"),
    ],
)
def test_what_a_grid_cannot_hold_is_refused(value, message):
    checked = kernel("w: f32[N, 4], inout x: f32[2, N]", grid(*[assign(at("x", "m;n"), value, m=2, n="N")] * 2))
    with pytest.raises(tk.CompileError, match=f"built.tk:1:1: error: .*{message}"):
        pipeline.emit_stage(checked, "gfx942", None, "tiles")
