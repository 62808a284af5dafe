"""What reductions, named values, functions and tables mean, through checker and reference, against NumPy."""

import numpy as np
import pytest

from frontend.reference_module import Refused, run
from tilekernel.compiler.clauses import sites
from tilekernel.compiler.frontend import check_source
from tilekernel.compiler.program import within
from tilekernel.compiler.reference import assignment
from tilekernel.core.errors import CompileError
from tilekernel.core.statements import Statement

INF, NAN = np.inf, np.nan
X = np.array([[3, -1, 4, 1, -5, 9], [2, 6, -5, 3, 5, 8], [-9, 7, 9, 3, 2, 3]], np.float32)
W = np.arange(-12, 12, dtype=np.float32).reshape(6, 4)
ROWS = np.array([2, -1, 0], np.int32)
HEAD = """
const TAPS = [1, -2, 4]
const GRID = [[0.5, 2], [3, 1 / 4]]
fn square(x) = x * x
fn norm(a, b) = sqrt(square(a) + square(b))
fn tap(at) = TAPS[at]
fn two() = 2
const FOUR = square(two())
"""


def source(body, parameters="x: f32[3, 6], w: f32[6, 4], rows: i32[3], out y: f32[3]"):
    return f"{HEAD} kernel f({parameters}) {{ {body} }}"


def statements(text, **options):
    kernel = check_source(text, "t.tk", **options).kernels["f"]
    return [node for node in within(kernel.body) if isinstance(node, Statement)]


MEANINGS = {
    "compute y[m] = sum(x[m, j])": X.sum(1),
    "compute y[m] = max(x[m, j]) - min(x[m, j])": np.ptp(X, 1),
    "compute y[m] = argmax(x[m, j]) * 10 + argmin(x[m, j])": X.argmax(1) * 10 + X.argmin(1),
    "compute y[m] = max(max(x[m, j]), 8.5)": [9, 8.5, 9],
    "compute y[m] = sum(x[i, j]) + m": X.sum() + np.arange(3),
    "compute y[m] = sum(x[m, j]) + sum(w[0, j])": X.sum(1) + W[0].sum(),
    "compute y[m] = sum(x[m, j] * max(w[j, k]))": X @ W.max(1),
    "compute y[m] = max(w[0, k] + dot(x[m, j], w[j, k]))": (W[0] + X @ W).max(1),
    "compute y[m] = sum(where(j <= m, x[m, j], 0))": np.tril(X).sum(1),
    "compute y[m] = sum(x[m, j] > 2)": (X > 2).sum(1),
    "compute y[m] = w[argmax(x[m, j]), 1]": W[X.argmax(1), 1],
    "compute y[m] = sum(x[rows[m], j]) + max(x[rows[m], j])": [24, 0, 20],
    "compute y[m] = sum(x[rows[i], :3][m]) * max(x[rows[i], :3][m])": X[[2, 0], :3].sum(0) * [3, 7, 9],
    "compute y[m] = max(-abs(x[0, m * 4:+4][r]))": [-1, 0, 0],
    "compute y[m] = max(pad(-abs(x[0, m * 4:+4][r]), -inf))": [-1, -5, -INF],
    "compute y = x @ w[:, 0] * (x[:, :4] @ w[1])": X @ W[:, 0] * (X[:, :4] @ W[1]),
    "gemm y = (x @ w) @ w[0]": X @ W @ W[0],
    "gemm y[m] += dot(x[m, k], w[k, 0]) / sum(x[m, k] * 0 + 2)": X @ W[:, 0] / 12,
    "atomic y[0] += max(x[m, j]) * rows[m]": [9 * 2 - 8, 0, 0],
    "atomic y[rows[m]] += dot(x[m, k], w[k, 1])": [X[2] @ W[:, 1], 0, X[0] @ W[:, 1]],
    "let t[j, m] = x[m, j] * 2  copy y = t[4]": X[:, 4] * 2,
    "let t[m, g in 0:2] = sum(x[m, g * 3:+3][j])  compute y[m] = max(t[m, g])": [6, 16, 8],
    "copy y = 1  let t[m] = y[m]  copy y = 5  copy y = y + t": [6, 6, 6],
    "let t[m] = rows[m] + 1  reorder y[m] = x[0, t[m]]": X[0, ROWS + 1],
    "let peak = max(abs(x[m, n]))  copy y = x[:, 0] / peak": X[:, 0] / 9,
    "let all = sum(x[m, n]) with reduce = invariant  copy y = all": [X.sum()] * 3,
    "let first = rows[0]  copy y = x[first, :3]": X[2, :3],
    "let half = f32(FOUR) / 8  copy y = half": [0.5] * 3,
    "copy y = norm(x[:, 0], FOUR)": np.sqrt(X[:, 0] ** 2 + 16),
    "compute y[m] = sum(square(x[m, j] - 1))": ((X - 1) ** 2).sum(1),
    "copy y = TAPS * x[:, 0] + GRID[1, -1]": X[:, 0] * [1, -2, 4] + 0.25,
    "compute y[m] = sum(TAPS[r] * x[1, m + r])": np.correlate(X[1, :5], [1, -2, 4]),
    "compute y[m] = sum(GRID[r, c] * w[m + r, :2][c])": [
        (W[m : m + 2, :2] * [[0.5, 2], [3, 0.25]]).sum() for m in range(3)
    ],
    "compute y[m] = dot(TAPS[r], f16(x[r, :3][m]))": [1, -2, 4] @ X[:, :3],
    "reorder y[m] = tap(rows[m]) + 0.5": [4.5, 0.5, 1.5],
    "reorder y[m] = TAPS[rows[1:+3][m]]": [0, 1, 0],
    "reorder y[m] = pad(TAPS[rows[1:+3][m]], 7)": [7, 1, 7],
    "copy y = pad(TAPS[1:], 7)": [-2, 4, 7],
    "reorder y[m] = x[0, TAPS[rows[m]]]": [-5, 0, -1],
    "copy y = imag(x[:, 0] * (1 + 2j)) + real(2j * 1.5J)": X[:, 0] * 2 - 3,
}


@pytest.mark.parametrize("height", ["{}", "grid point in 0:1 {{ {} }}"], ids=["tensors", "tiles"])
@pytest.mark.parametrize("body", MEANINGS)
def test_meaning(body, height):
    got = run(source(height.format(body)), x=X, w=W, rows=ROWS)
    np.testing.assert_allclose(got, MEANINGS[body], rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "values", "expression", "target", "want"),
    [
        ("f32", [], "sum(x[j])", "f32", 0),
        ("f16", [], "max(x[j])", "f32", -INF),
        ("f32", [], "min(x[j])", "f32", INF),
        ("i8", [], "max(x[j])", "i8", -128),
        ("u16", [], "min(x[j])", "i64", 65535),
        ("bool", [], "max(x[j]) + 2 * min(x[j])", "i32", 2),
        ("i64", [], "argmax(x[j])", "i64", -1),
        ("f32", [1, NAN, 3, NAN], "max(x[j])", "f32", NAN),
        ("f32", [1, NAN, 3, NAN], "argmin(x[j])", "i32", 1),
        ("u32", [5, 2**32 - 1, 2**32 - 1], "argmax(x[j])", "i32", 1),
        ("u8", [200, 200], "sum(x[j])", "i32", 400),
        ("i32", [2**31 - 1, 1], "sum(x[j])", "i64", -(2**31)),
        ("f16", [2048, 1], "sum(x[j])", "f32", 2049),
        ("c64", [1 + 2j, 3j], "sum(x[j])", "c64", 1 + 5j),
        ("f64", [1, 1, 1], "sum(x[j] * (TAPS[j] / 10))", "f64", 0.1 - 0.2 + 0.4),
        ("u32", [2**31, 0, 0], "max(x[j] // abs(TAPS[j]))", "i64", 2**31),
    ],
)
def test_types_and_edges(kind, values, expression, target, want):
    text = source(f"compute y = {expression}", f"x: {kind}[N], out y: {target}[]")
    dtype = check_source(text, "t.tk").kernels["f"].interface.parameters[0].type.dtype
    np.testing.assert_allclose(run(text, x=np.array(values, dtype)), want, rtol=1e-15)


def test_a_position_under_a_reduction_is_checked_before_launch():
    text = source(
        "compute y[m] = sum(w[j] * x[m + j]) + sum(w[j] * x[m + 2 * j])", "x: f32[N], w: f32[K], out y: f32[2]"
    )
    assert run(text, x=np.ones(4, np.float32), w=np.ones(2, np.float32)).tolist() == [4, 4]
    with pytest.raises(Refused, match=r"m \+ 2 \* j leaves x"):
        run(text, x=np.ones(3, np.float32), w=np.ones(2, np.float32))


def test_the_reference_takes_a_large_reduction_in_parts(monkeypatch):
    monkeypatch.setattr(assignment, "_POINTS_AT_ONCE", 13)
    text = source("compute y[m, n] = sum(y[m, k] * w[k, n % 4])", "inout y: f32[3, 6], w: f32[6, 4]")
    assert (run(text, y=X.copy(), w=W) == (X @ W)[:, np.arange(6) % 4]).all()


def test_neighbours_share_their_axis_and_their_gathers():
    (statement,) = statements(source("gemm y[m] = dot(x[rows[m], k], w[k, 0]) * dot(x[rows[m], k], w[k, 1])"))
    first, second = statement.reductions()
    assert (first.axes, first.lhs, len(statement.gathers)) == (second.axes, second.lhs, 1)


@pytest.mark.parametrize("name", ["compute", "fn", "into", "sum", "argmax", "round", "math", "invariant", "j"])
def test_a_new_word_is_still_free_as_a_name(name):
    uses = [
        f"kernel f(x: i32[N], out {name}: i32[N]) {{ copy {name} = x  atomic {name} += {name} - x }}",
        f"kernel f({name}: i32[N], out y: i32[N]) {{ atomic y += {name}\n copy y = y }}",
        f"kernel f(x: i32[N], out y: i32[N]) {{ reorder y[{name}] = x[{name}] }}",
        f"kernel f(x: i32[{name}], out y: i32[{name}]) {{ grid i in 0:{name} {{ copy y[i] = x[i] }} }}",
        f"const {name} = i32 const A = {name} kernel f(x: A[N], out y: {name}[N]) {{ copy y = {name}(x) }}",
        f"kernel {name}(x: i32[N], out y: i32[N]) {{ grid i in 0:N {{ let {name} = x[i] copy y[i] = {name} }} }}",
    ]
    for text in uses:
        assert run(text, **{name if f"f({name}:" in text else "x": ROWS}).tolist() == ROWS.tolist()


def test_an_argument_that_a_function_drops_leaves_no_gather():
    (statement,) = statements("fn first(a, b) = a" + source("compute y[m] = first(x[m, 0], sum(w[rows[j], 0]))"))
    assert not statement.gathers


def test_a_function_sees_the_file_and_not_the_kernel():
    text = """
    fn early(x) = abs(x) + LATE
    fn abs(x) = abs(x) * 10
    const LATE = 1
    kernel f(x: i32[3], max: i32, out y: i32[3]) { copy y = early(x) + abs(x) + clamped(max) }
    fn clamped(x) = max(x, 0)
    """
    assert run(text, x=ROWS, max=-4).tolist() == [23, 12, 1]


def test_math_is_inherited():
    body = (
        "grid i in 0:1 with math = fast { let t[m] = y[m] for k in 0:2 { copy y = t } copy y = 0 with math = precise }"
    )
    assert [each.schedule["math"] for each in statements(source(body))] == ["fast", "fast", "precise"]


def test_an_override_reaches_the_statements_that_can_take_it():
    text = source("let t[m] = sum(x[m, j])  compute y = t  compute y = x @ w[:, 0]  atomic y += 1")
    found = [dict(each.schedule) for each in statements(text, schedule={"reduce": "invariant", "split": 2})]
    assert found == [{"reduce": "invariant"}, {}, {"reduce": "invariant", "split": 2}, {}]


@pytest.mark.parametrize(
    ("clause", "overrides", "is_tuned"),
    [("", {}, True), ("with reduce = invariant", {}, False), ("", {"reduce": "invariant"}, False)],
)
def test_tuned_clauses_cannot_reorder_an_invariant_sum(clause, overrides, is_tuned):
    text = source(f"let s = x[0, 0]  let t[m] = dot(x[m, k], w[k, 0]) {clause}  copy y = t * s")
    tuned = ("f", ((0, "load_cache", "stream"), (0, "split", "streamk"), (1, "block", 64)))
    product, rest = sites(check_source(text, "t.tk", schedule=overrides, tuned=tuned).kernels["f"])
    assert product.schedule["load_cache"] == "stream"
    assert ("split" in product.schedule, "block" in rest.schedule) == (is_tuned, is_tuned)


def test_a_scalar_of_a_grid_keeps_its_invariance():
    text = source("grid m in 0:3 { let s = sum(x[m, j])  if max(x[m, j]) > 8 { copy y[m] = s } }")
    assert len(statements(text)) == 1
    found = statements(text, schedule={"reduce": "invariant"})
    assert [each.schedule.get("reduce") for each in found] == ["invariant", "invariant", None]


def test_defines_of_complex_numbers_and_tables():
    text = "const Z = 1j const T = [1] kernel f(out y: c64[]) { copy y = Z }"
    (statement,) = statements(text, defines={"Z": "2-3j"})
    assert [part.value for part in statement.value.operands] == [2, -3]
    with pytest.raises(CompileError, match="`T` is a table"):
        statements(text, defines={"T": 2})
