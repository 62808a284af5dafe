"""A shared value is worked out once, and a named one keeps the value that it had."""

import pickle
import subprocess
import sys
from itertools import pairwise

import pytest

from statements.kit import (
    F16,
    F32,
    apply,
    assign,
    at,
    blank,
    define,
    expected,
    grid,
    kernel,
    largest,
    numbers,
    run,
    total,
)
from tilekernel.compiler import pipeline
from tilekernel.core import statements as st

PARAMETERS = "inout x: f32[3, 40], inout y: f32[3, 40]"
X, Y = at("x", "m;n"), at("y", "m;n")
BOX = {"m": 3, "n": 40}


def doubled(value):
    """Uses `value` twice, and keeps small numbers small."""
    return apply("min", apply("add", value, 1), apply("neg", value))


def chain(depth, value=X):
    for _ in range(depth):
        value = doubled(value)
    return value


def in_one_statement(depth):
    return [assign(Y, chain(depth), **BOX)]


def named(depth):
    names = ["x", *(f"t{n}" for n in range(depth))]
    definitions = [define(name, doubled(at(last, "m;n")), **BOX) for last, name in pairwise(names)]
    return [*definitions, assign(Y, at(names[-1], "m;n"), **BOX)]


def under_pads(depth):
    value = at("x", "m;n + 5", limits="34 - n")
    for level in range(depth):
        value = apply("min", value, st.Pad(value, st.Constant(-level, F32), (), F32))
    return [assign(Y, value, **BOX)]


def through_reductions(depth):
    value = at("x", "m;j")
    for _ in range(depth):
        value = apply("sub", largest(value, j=40), value)
    return [assign(at("y", "m;0"), total(value, j=40), m=3)]


@pytest.mark.parametrize(("body", "depth"), [(in_one_statement, 100), (named, 40), (under_pads, 40)])
def test_a_deep_chain_is_one_launch(one_device, at_height, body, depth):
    compiled = run(kernel(PARAMETERS, *at_height(*body(depth))), one_device, x=numbers(3, 40), y=blank(3, 40))
    assert (compiled.launches, compiled.scratch) == (1, [])


def test_a_chain_through_reductions(one_device, at_height):
    run(kernel(PARAMETERS, *at_height(*through_reductions(5))), one_device, x=numbers(3, 40), y=blank(3, 40))


def calls_in(function):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"

    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("body", [in_one_statement, named, under_pads, through_reductions])
def test_work_grows_with_the_graph(body, monkeypatch):
    monkeypatch.delenv("TILEKERNEL_VERIFY")

    def work(depth):
        checked = kernel(PARAMETERS, *body(depth))
        expected(checked, {"x": numbers(3, 40), "y": blank(3, 40)})
        example = pipeline.typical_example(checked.interface, "gfx942")
        pipeline.emit_stage(checked, "gfx942", example, "tiles" if body is through_reductions else "threads")

    work(1)
    small, medium, large = (calls_in(lambda depth=depth: work(depth)) for depth in (10, 20, 40))
    assert large - medium < 2.4 * (medium - small)


def test_graphs_compare_as_the_trees_that_they_stand_for():
    first, second = chain(2000), chain(2000)
    assert first == second and hash(first) == hash(second) and first is not second
    assert first != chain(2000, Y) and first != chain(1999)
    assert st.transform(first, lambda node: Y if node == X else node) == chain(2000, Y)
    assert sum(1 for _ in st.walk(first)) == 4 * 2000 + 1
    assert apply("mul", X, 0.0) != apply("mul", X, -0.0)
    assert apply("mul", X, float("nan")) == apply("mul", X, float("nan"))


def test_a_graph_is_the_same_in_another_process():
    value = st.Convert(X, F16)
    hash(value)
    program = (
        "import pickle, sys; value = pickle.load(sys.stdin.buffer); "
        "sys.exit(value not in {type(value)(value.operand, value.type)})"
    )
    assert subprocess.run([sys.executable, "-c", program], input=pickle.dumps(value)).returncode == 0


def test_a_named_value_keeps_what_it_was(one_device, at_height):
    body = at_height(
        define("t", apply("mul", X, 2), **BOX),
        assign(X, st.Constant(1, F32), **BOX),
        assign(Y, apply("add", at("t", "m;39 - n"), X), **BOX),
    )
    x, y = numbers(3, 40), blank(3, 40)
    want = 2 * x[:, ::-1] + 1
    run(kernel(PARAMETERS, *body), one_device, x=x, y=y)
    assert (y == want).all()


def test_a_named_value_is_kept_where_its_reader_may_overwrite_its_source(one_device, at_height):
    body = at_height(define("t", apply("mul", X, 2), **BOX), assign(Y, at("t", "2 - m;39 - n"), **BOX))
    x = numbers(3, 40)
    want = 2 * x[::-1, ::-1]
    run(kernel(PARAMETERS, *body), one_device, x=x, y=x)
    assert (x == want).all()


def test_what_a_named_value_read_outside_does_not_count_for_a_pad(one_device):
    shifted = define("t", at("x", "m;n + 5", limits="34 - n"), **BOX)
    padded = assign(Y, st.Pad(at("t", "m;n"), st.Constant(9, F32), (), F32), **BOX)
    y = blank(3, 40)
    run(kernel(PARAMETERS, shifted, padded), one_device, x=numbers(3, 40), y=y)
    assert (y[:, 35:] == 0).all()


def test_a_value_that_is_read_at_ever_more_positions_gets_scratch_memory(one_device):
    """Each level reads two positions of the last, so working all of them out again would double the code each time."""
    body, last = [], "x"
    for level in range(1, 6):
        pairs = apply("add", at(last, "2*n"), at(last, "2*n + 1"))
        body.append(define(last := f"t{level}", pairs, n=64 >> level))
    checked = kernel("x: f32[64], inout y: f32[2]", *body, assign(at("y", "n"), at(last, "n"), n=2))
    compiled = run(checked, one_device, x=numbers(64), y=blank(2))
    assert compiled.scratch == ["t2"] and "t2 is kept in scratch memory" in compiled.variant.notes


def test_a_grid_may_read_a_value_that_is_named_outside_it(one_device):
    body = define("t", apply("neg", X), **BOX), define("unused", X, **BOX)
    checked = kernel(PARAMETERS, *body, grid(assign(at("y", "g;n"), at("t", "g;n"), n=40), count=3))
    assert run(checked, one_device, x=numbers(3, 40), y=blank(3, 40)).scratch == ["t"]
