"""A shared value is worked out once, and a named one keeps the value that it had."""

import pickle
import subprocess
import sys
from itertools import pairwise

import pytest

from statements.kit import F16, F32, apply, assign, at, blank, expected, kernel, largest, numbers, run, total, written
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


def in_one_statement(depth, placed=str):
    """Each call's argument is used twice."""
    functions = (f"fn f{n + 1}(v) = f{n}(f0(v))" for n in range(depth - 1))
    return written(PARAMETERS, placed(f"copy y = f{depth - 1}(x)"), " ".join(["fn f0(v) = min(v + 1, -v)", *functions]))


def named(depth, placed=str):
    names = ["x", *(f"t{n}" for n in range(depth))]
    lets = [f"let {name}[m, n] = min({last}[m, n] + 1, -{last}[m, n])" for last, name in pairwise(names)]
    return written(PARAMETERS, placed(" ".join([*lets, f"copy y = {names[-1]}"])))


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


@pytest.mark.parametrize(("checked", "depth"), [(in_one_statement, 100), (named, 40)])
def test_a_deep_chain_is_one_launch(one_device, placed, checked, depth):
    compiled = run(checked(depth, placed), one_device, x=numbers(3, 40), y=blank(3, 40))
    assert (compiled.launches, compiled.scratch) == (1, [])


def test_a_chain_under_pads_is_one_launch(one_device, at_height):
    compiled = run(kernel(PARAMETERS, *at_height(*under_pads(40))), one_device, x=numbers(3, 40), y=blank(3, 40))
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
        checked = kernel(PARAMETERS, *body(depth)) if body in (under_pads, through_reductions) else body(depth)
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


def test_a_named_value_keeps_what_it_was(one_device, placed):
    body = placed("let t[m, n] = x[m, n] * 2  copy x = 1  copy y = t[:, ::-1] + x")
    x, y = numbers(3, 40), blank(3, 40)
    want = 2 * x[:, ::-1] + 1
    run(written(PARAMETERS, body), one_device, x=x, y=y)
    assert (y == want).all()


def test_a_named_value_is_kept_where_its_reader_may_overwrite_its_source(one_device, placed):
    x = numbers(3, 40)
    want = 2 * x[::-1, ::-1]
    run(written(PARAMETERS, placed("let t[m, n] = x[m, n] * 2  copy y = t[::-1, ::-1]")), one_device, x=x, y=x)
    assert (x == want).all()


def test_what_a_named_value_read_outside_does_not_count_for_a_pad(one_device):
    y = blank(3, 40)
    run(written(PARAMETERS, "let t[m, n] = x[m, 5:+40][n]  copy y = pad(t, 9)"), one_device, x=numbers(3, 40), y=y)
    assert (y[:, 35:] == 0).all()


def test_a_value_that_is_read_at_ever_more_positions_gets_scratch_memory(one_device):
    """Each level reads two positions of the last, so working all of them out again would double the code each time."""
    lets = (f"let t{at + 1}[n] = t{at}[::2][n] + t{at}[1::2][n]" for at in range(5))
    checked = written("t0: f32[64], inout y: f32[2]", " ".join([*lets, "copy y = t5"]))
    compiled = run(checked, one_device, t0=numbers(64), y=blank(2))
    assert compiled.scratch == ["t2"] and "t2 is kept in scratch memory" in compiled.variant.notes


def test_a_grid_may_read_a_value_that_is_named_outside_it(one_device):
    body = "let t[m, n] = -x[m, n]  let unused[m, n] = x[m, n]  grid g in 0:3 { copy y[g] = t[g] }"
    assert run(written(PARAMETERS, body), one_device, x=numbers(3, 40), y=blank(3, 40)).scratch == ["t"]
