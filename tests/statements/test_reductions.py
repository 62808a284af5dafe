"""Reductions at both heights. The reference is compared with NumPy, and the device with the reference."""

import numpy as np
import pytest

import tilekernel as tk
from statements.kit import (
    F32,
    I64,
    SPAN,
    apply,
    assign,
    at,
    axes,
    blank,
    formulas,
    grid,
    kernel,
    largest,
    numbers,
    position_of,
    run,
    top_and_mass,
    total,
)
from tilekernel.compiler import pipeline, program
from tilekernel.core import combiners
from tilekernel.core import statements as st
from tilekernel.core.elements import Element

X = at("x", "m;j")


def test_sums_and_argmax_on_each_chip(device):
    checked = kernel(
        "x: f32[M, N], inout y: f32[M], inout p: i64[M]",
        assign(at("y", "m"), apply("mul", total(X, j="N"), 2), m="M"),
        assign(at("p", "m", I64), position_of("max", X, j="N"), m="M"),
    )
    x, y, p = numbers(6, 300), blank(6), blank(6, element=I64)
    compiled = run(checked, device, x=x, y=y, p=p)
    assert (y == 2 * x.sum(1)).all() and (p == x.argmax(1)).all()
    assert (compiled.launches, compiled.scratch) == (1, [])
    assert "atomic" not in compiled.variant.llvm


def test_a_reduction_compiles_for_sm_90():
    checked = kernel("x: f32[M, N], inout y: f32[M]", assign(at("y", "m"), total(X, j="N"), m="M"))
    assembly = pipeline.emit_stage(checked, "sm_90", None, "asm")
    assert "shfl.sync.bfly" in assembly and "atom" not in assembly


@pytest.mark.parametrize("op", ["min", "max"])
def test_extremes_take_nan_and_then_the_first(one_device, at_height, op):
    extreme = st.Reduce((X,), axes(j="N"), combiners.extreme(op, F32))
    body = at_height(assign(at("y", "m"), extreme, m=5), assign(at("p", "m", I64), position_of(op, X, j="N"), m=5))
    x, y, p = numbers(5, 200), blank(5), blank(5, element=I64)
    x[1, [70, 150]], x[2], x[3], x[4, -1] = np.nan, -np.inf, np.inf, np.nan
    run(kernel("x: f32[5, N], inout y: f32[5], inout p: i64[5]", *body), one_device, x=x, y=y, p=p)
    np.testing.assert_array_equal(y, getattr(x, op)(1))
    np.testing.assert_array_equal(p, getattr(x, f"arg{op}")(1))


def test_a_reduction_over_nothing_gives_its_identity(one_device):
    both = apply("add", total(X, j="N"), largest(X, j="N"))
    body = assign(at("y", "m"), both, m="M"), assign(at("p", "m", I64), position_of("max", X, j="N"), m="M")
    y, p = blank(3), blank(3, element=I64)
    run(kernel("x: f32[M, N], inout y: f32[M], inout p: i64[M]", *body), one_device, x=numbers(3, 0), y=y, p=p)
    assert (y == -np.inf).all() and (p == -1).all()


def test_several_axes_columns_and_integers(one_device, at_height):
    x = at("x", "a;b;c", Element.I32)
    body = at_height(
        assign(at("all", "0", x.type), total(x, a="A", b=7, c=70)),
        assign(at("columns", "c", x.type), largest(x, a="A", b=7), c=70),
    )
    given = {"x": numbers(3, 7, 70, element=x.type) - 9, "all": blank(1, element=x.type)}
    given["columns"] = blank(70, element=x.type)
    run(kernel("x: i32[A, 7, 70], inout all: i32[1], inout columns: i32[70]", *body), one_device, **given)
    assert given["all"] == given["x"].sum() and (given["columns"] == given["x"].max((0, 1))).all()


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


def test_gathers_in_a_reduction_and_from_one(one_device, at_height):
    """`y[m] = w[argmax(x[m, rows[j]])]`, where a row may be outside."""
    row = st.Gather("row.0", at("rows", "j", I64))
    best = st.Gather("best.0", position_of("max", at("x", "m;row.0", limits="row.0;29 - row.0"), j=20))
    body = at_height(assign(at("y", "m"), at("w", "best.0", limits="best.0;19 - best.0"), (row, best), m=6))
    x, rows, w, y = numbers(6, 30), np.arange(20)[::-1] * 2 - 3, np.arange(20, dtype=np.float32), blank(6)
    checked = kernel("x: f32[6, 30], rows: i64[20], w: f32[20], inout y: f32[6]", *body)
    run(checked, one_device, x=x, rows=rows, w=w, y=y)
    assert (y == np.where((rows >= 0) & (rows < 30), x[:, rows % 30], 0).argmax(1)).all()


def test_a_pad_in_a_reduction_in_a_join(one_device):
    """The second piece pools windows of `x`, and its positions are negative where the first is chosen."""
    window = st.Pad(at("x", "3*n - 6 + r", limits="N - 1 - 3*n + 6 - r"), st.Constant(-np.inf, F32), (), F32)
    joined = st.Join(*formulas("n"), formulas("2"), (at("x", "n"), largest(window, r=3)), F32)
    x, y = numbers(10) - 5, blank(6)
    run(kernel("x: f32[N], inout y: f32[6]", assign(at("y", "n"), joined, n=6)), one_device, x=x, y=y)
    assert y.tolist() == [*x[:2], *(x[first : first + 3].max() for first in range(0, 10, 3))]


def test_an_empty_statement_reads_nothing(one_device):
    statement = assign(at("y", "m;n"), total(at("x", "m + 1000;j"), j=8), m=2, n="N")
    compiled = run(kernel("x: f32[2, 8], inout y: f32[2, N]", statement), one_device, x=numbers(2, 8), y=blank(2, 0))
    assert compiled.scratch == ["reduction"]


def test_a_scalar_of_a_grid_may_be_a_reduction(one_device):
    peak = program.Let("peak", largest(at("x", "g;j"), j="N"), (), SPAN)
    body = grid(peak, assign(at("y", "g;n"), apply("sub", at("x", "g;n"), st.Scalar("peak", F32)), n="N"), count="M")
    x, y = numbers(3, 50) * np.arange(1, 4, dtype=np.float32)[:, None], blank(3, 50)
    run(kernel("x: f32[M, N], inout y: f32[M, N]", body), one_device, x=x, y=y)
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
