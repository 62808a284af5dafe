"""Statements with several products, and products among reductions."""

import numpy as np
import pytest

import tilekernel as tk
from statements.kit import (
    F16,
    F32,
    I64,
    SPAN,
    apply,
    assign,
    at,
    blank,
    counted,
    define,
    dot,
    grid,
    kernel,
    largest,
    numbers,
    run,
    total,
)
from tilekernel.compiler import program
from tilekernel.core import statements as st

X, GATE, UP = at("x", "m;k", F16), at("gate", "n;k", F16), at("up", "n;k", F16)


def halves(*shape, seed=0):
    return numbers(*shape, element=F16, seed=seed)


def test_two_products_in_one_statement(one_device, at_height):
    value = apply("mul", apply("relu", dot(X, GATE, k=24)), dot(X, UP, k=24))
    body = at_height(assign(at("y", "m;n"), value, m=20, n=36))
    x, gate, up, y = halves(20, 24), halves(36, 24), halves(36, 24, seed=1), blank(20, 36)
    checked = kernel("x: f16[20, 24], gate: f16[36, 24], up: f16[36, 24], inout y: f32[20, 36]", *body)
    compiled = run(checked, one_device, x=x, gate=gate, up=up, y=y)
    assert (y == np.maximum(x @ gate.T, 0).astype(np.float32) * (x @ up.T)).all()
    assert compiled.scratch == []


def test_a_product_of_a_product_may_overwrite_its_operand(one_device, at_height):
    inner = st.Convert(apply("relu", dot(X, GATE, k=16)), F16)
    outer = st.Convert(dot(inner, at("up", "n;d", F16), n=24), F16)
    body = at_height(assign(at("x", "m;d", F16), outer, m=40, d=16))
    x, gate, up = halves(40, 16), halves(24, 16), halves(24, 16, seed=1)
    want = np.maximum(x @ gate.T, 0) @ up
    run(kernel("inout x: f16[40, 16], gate: f16[24, 16], up: f16[24, 16]", *body), one_device, x=x, gate=gate, up=up)
    assert (x == want).all()


def test_each_product_takes_the_schedule_and_the_rest_may_be_atomic(one_device):
    row = st.Gather("row.0", at("rows", "m", I64))
    value, target = apply("add", dot(X, GATE, k="K"), dot(X, UP, k="K")), at("y", "row.0;n", limits="row.0;4 - row.0")
    statement = assign(target, value, (row,), "add", {"tile": (32, 32, 16), "split": 2}, m="M", n="N")
    given = {"x": halves(9, 70), "gate": halves(20, 70), "up": halves(20, 70, seed=1), "rows": np.arange(9) % 6}
    checked = kernel("x: f16[M, K], gate: f16[N, K], up: f16[N, K], rows: i64[M], inout y: f32[5, N]", statement)
    compiled = run(checked, one_device, y=blank(5, 20), **given)
    assert any("tile = [32, 32, 16]" in note and "split-K" in note for note in compiled.variant.notes)


def test_a_named_product_is_fused_with_a_later_statement_unless_that_overwrites_its_operand(one_device):
    named = define("t", dot(at("x", "i;n"), at("w", "n;j"), n=40), i=40, j=40)
    for target, scratch in (("y", []), ("x", ["t"])):
        statement = assign(at(target, "m;n"), apply("relu", at("t", "n;m")), m=40, n=40)
        checked = kernel("inout x: f32[40, 40], w: f32[40, 40], inout y: f32[40, 40]", named, statement)
        compiled = run(checked, one_device, x=numbers(40, 40), w=numbers(40, 40, seed=1), y=blank(40, 40))
        assert compiled.scratch == scratch


def test_a_product_of_no_constant_size_in_a_grid_may_overwrite_its_operand(one_device):
    source = "kernel k(inout c: f32[M, N], b: f32[N, N]) { grid g in 0:1 { gemm c = c @ b } }"
    c, b = numbers(4, 70), numbers(70, 70)
    want = c @ b
    tk.loads(source, device=one_device).k(c, b)
    assert (c == want).all()


def attention(q, k, v):
    scores = q.astype(np.float64) @ k.T / 8
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights @ v / weights.sum(1, keepdims=True)


def whole_attention():
    return (
        define("s", apply("mul", dot(at("q", "i;d", F16), at("k", "j;d", F16), d=16), 0.125), i=32, j=64),
        define("p", apply("exp", apply("sub", at("s", "i;j"), largest(at("s", "i;l"), l=64))), i=32, j=64),
        assign(
            at("o", "i;d"),
            apply("div", dot(st.Convert(at("p", "i;j"), F16), at("v", "j;d", F16), j=64), total(at("p", "i;j"), j=64)),
            i=32,
            d=16,
        ),
    )


def blockwise_attention():
    top, mass, acc, shrink, p = at("top", "r"), at("mass", "r"), at("acc", "r;d"), at("shrink", "r"), at("p", "r;c")
    update = dot(st.Convert(p, F16), at("v", "32*t + c;d", F16), c=32)
    step = (
        define("s", apply("mul", dot(at("q", "r;d", F16), at("k", "32*t + c;d", F16), d=16), 0.125), r=32, c=32),
        define("next", apply("max", top, largest(at("s", "r;c"), c=32)), r=32),
        define("p", apply("exp", apply("sub", at("s", "r;c"), at("next", "r"))), r=32, c=32),
        define("shrink", apply("exp", apply("sub", top, at("next", "r"))), r=32),
        assign(mass, apply("add", apply("mul", mass, shrink), total(p, c=32)), r=32),
        assign(acc, apply("add", apply("mul", acc, shrink), update), r=32, d=16),
        assign(top, at("next", "r"), r=32),
    )
    body = grid(
        *(
            program.Tile(name, "reg", F32, (32, 16)[:rank], SPAN)
            for name, rank in (("top", 1), ("mass", 1), ("acc", 2))
        ),
        assign(top, st.Constant(-np.inf, F32), r=32),
        assign(mass, st.Constant(0, F32), r=32),
        assign(acc, st.Constant(0, F32), r=32, d=16),
        program.For(counted("t", 2), step, {}, SPAN),
        assign(at("o", "r;d"), apply("div", acc, mass), r=32, d=16),
    )
    return (body,)


@pytest.mark.parametrize("body", [whole_attention, blockwise_attention])
def test_attention(one_device, body):
    q, k, v, o = halves(32, 16), halves(64, 16), halves(64, 16, seed=1), blank(32, 16)
    checked = kernel("q: f16[32, 16], k: f16[64, 16], v: f16[64, 16], inout o: f32[32, 16]", *body())
    run(checked, one_device, rtol=2e-3, q=q, k=k, v=v, o=o)
    np.testing.assert_allclose(o, attention(q, k, v), atol=5e-3)
