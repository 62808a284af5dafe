"""What programs mean, through checker and reference, against NumPy and Python."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.harness import same
from frontend.reference_module import Refused, run
from tilekernel.core.conversion import convert
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError

INF, NAN = math.inf, math.nan


def counting(*shape, dtype=np.int32):
    return np.arange(1, math.prod(shape) + 1).reshape(shape).astype(dtype)


@pytest.mark.parametrize(
    ("source", "values", "expression", "target", "want"),
    [
        ("u8", [200, 255], "x + x", "i32", [400, 510]),
        ("u8", [200, 255], "x + x", "u8", [144, 254]),
        ("i32", [2**31 - 1], "x + 1", "i64", [-(2**31)]),
        ("i32", [-1], "x + u32(0)", "i64", [2**32 - 1]),
        ("u32", [2**32 - 1], "x + i64(1)", "i64", [2**32]),
        ("u32", [255], "x & ~15", "u32", [240]),
        ("i32", [-7, 7], "x // 2 * 10 + x % 2", "i32", [-39, 31]),
        ("i32", [0, -1], "7 // x + 7 % x + ceildiv(7, x)", "i32", [0, -14]),
        ("i32", [-(2**31)], "x // -1", "i32", [-(2**31)]),
        ("i32", [31, 32, 99, -1], "1 << x", "i32", [-(2**31), 0, 0, 0]),
        ("i32", [1, 32, -1], "-8 >> x", "i32", [-4, -1, -1]),
        ("u64", [2**64 - 1], "x >> 63", "i32", [1]),
        ("i32", [1, 3], "x / 2", "f32", [0.5, 1.5]),
        ("i32", [2**24 + 1], "x * 1.0", "i64", [2**24]),
        ("f64", [1], "x * 0.1 - -1 / 3", "f64", [0.1 + 1 / 3]),
        ("f32", [1], "x * 0.1", "f64", [np.float32(0.1)]),
        ("f32", [-7.5, 3], "x // 2 + x % 0", "f32", [-4, 1]),
        ("f32", [NAN, -1, 2], "relu(x)", "f32", [NAN, 0, 2]),
        ("f32", [NAN, 5], "min(x, 3, 4) + max(0, x)", "f32", [NAN, 8]),
        ("i8", [-3, 4], "relu(x) + abs(x)", "i32", [3, 8]),
        ("f32", [0, 1], "gelu(x)", "f16", [0, 0.8413447]),
        ("f32", [INF, -INF, NAN, -2.9, 1e19], "x", "i64", [2**63 - 1, -(2**63), 0, -2, 2**63 - 1]),
        ("f64", [2.0**64, -1, 2.0**63], "x", "u64", [2**64 - 1, 0, 2**63]),
        ("f32", [0, -0.0, NAN, 0.1], "x", "bool", [False, False, True, True]),
        ("i32", [1000, -1000], "x", "f8e4m3fn", [448, -448]),
        ("f32", [1], "where(x > 0, inf, 0)", "f8e5m2", [57344]),
        ("f32", [1], "1e6", "f16", [INF]),
        ("bool", [True, False], "x + x", "i32", [2, 0]),
        ("i32", [1, 5, 9], "(x > 2) & (x < 7) | (x == 1)", "u8", [1, 1, 0]),
        ("i32", [2], "1 | x ^ 3 & x << 1 + 1", "i32", [1 | 2 ^ 3 & 2 << 1 + 1]),
        ("c64", [3 + 4j], "abs(x) + conj(x) * 2", "c64", [11 - 8j]),
        ("u8", [7], "pad(x[:0], -1)", "f32", [-1]),
        ("i64", [2**53 + 1, 0], "where(x > 0, x, 0.5)", "i64", [2**53 + 1, 0]),
    ],
)  # fmt: skip
def test_arithmetic(source, values, expression, target, want):
    x = np.array(values, Element(source).dtype)
    got = run(f"kernel f(x: {source}[N], out y: {target}[N]) {{ copy y = {expression} }}", x=x)
    assert same(got, np.array(want, Element(target).dtype), any_nan=True), got


@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("i * 3 - N", lambda i: i * 3 - 9),
        ("(i < 2) | (i > 6) & (i != 8)", lambda i: i < 2 or i == 7),
        ("(i < 4) ^ (i < 6)", lambda i: 4 <= i < 6),
        ("where(i % 3, abs(4 - i), ~i)", lambda i: abs(4 - i) if i % 3 else ~i),
        ("ceildiv(i - 4, -3)", lambda i: math.ceil((i - 4) / -3)),
        ("(i * 6364136223846793005) >> 60", lambda i: (i * 6364136223846793005 + 2**63) % 2**64 // 2**60 - 8),
        ("(i << 62) // 4 >> 58", lambda i: ((i + 2) % 4 - 2) * 4),
        ("(i << 31 << 31) // 4 >> 58", lambda i: ((i + 2) % 4 - 2) * 4),
    ],
)
def test_indices_as_values(expression, want):
    got = run(f"kernel f(out y: i64[N]) {{ reorder y[i] = {expression} }}", N=9)
    assert got.tolist() == [want(i) for i in range(9)]


@pytest.mark.parametrize(
    "target", [e for e in Element if e.is_float and e.bits < 32 and e is not Element.F8E8M0FNU], ids=str
)
def test_conversion_rounds_once(target):
    step = float(ml_dtypes.finfo(target.dtype).eps)
    tie = 1 + step / 2
    got = convert(np.array([tie - 2**-40, tie, tie + 2**-40, tie + step]), target)
    assert got.astype(np.float64).tolist() == [1, 1, 1 + step, 1 + 2 * step]


def test_long_integers_round_once():
    tie = 2**62 + 2**54
    got = convert(np.array([tie, tie + 1, -tie - 1, -tie + 1]), Element.BF16).astype(np.float64)
    assert list(map(Fraction, got)) == [2**62, 2**62 + 2**55, -(2**62) - 2**55, -(2**62)]


bounds = st.none() | st.integers(-7, 7)
cuts = st.tuples(bounds, bounds, st.sampled_from([None, 1, 2, 3, -1, -2])) | st.tuples(
    st.integers(-3, 8), st.integers(0, 6)
)


def spelled(cut):
    return f"{cut[0]}:+{cut[1]}" if len(cut) == 2 else ":".join("" if part is None else str(part) for part in cut)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(cuts, min_size=1, max_size=3), st.integers(0, 7), st.booleans())
def test_chained_slices_and_windows(chain, length, constant_shape):
    """A list of positions, with -1 for those outside, is the model of a view."""
    model, in_range = list(range(length)), True
    for cut in chain:
        if len(cut) == 2:
            model = [model[p] if 0 <= p < len(model) else -1 for p in range(cut[0], cut[0] + cut[1])]
        else:
            backwards = (cut[2] or 1) < 0
            in_range &= all(0 <= (b + len(model) * (b < 0)) + backwards <= len(model) for b in cut[:2] if b is not None)
            model = model[slice(*cut)]
    view, n = "".join(f"[{spelled(cut)}]" for cut in chain), length if constant_shape else "N"
    text = f"kernel f(out y: i32[M], inout x: i32[{n}]) {{ copy y = x{view}  copy x{view} = -1 }}"
    x = counting(length)
    if not in_range:
        with pytest.raises((Refused, CompileError), match="outside its axis"):
            run(text, x=x, M=len(model))
        return
    assert run(text, x=x, M=len(model)).tolist() == [p + 1 for p in model]
    assert x.tolist() == [-1 if p in model else p + 1 for p in range(length)]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(*[st.integers(-6, 12)] * 2, st.integers(-4, 4).filter(bool), *[st.integers(-2, 3)] * 2, st.booleans())
def test_no_limit_that_matters_is_dropped_in_a_loop(start, stop, step, scale, shift, constant):
    """The reference clamps a position that has no limit, so a wrong proof shows as a wrong sum."""
    lo, hi, by, n = (start, stop, step, 9) if constant else ("lo", "hi", "by", "N")
    text = f"""kernel f(x: i32[{n}], lo: i32, hi: i32, by: i32, out y: i32[3]) {{
      grid g in 0:1 {{ for k in {lo}:{hi}:{by} {{ copy y = y + x[k * {scale} // 2 + {shift}:+3] }} }} }}"""
    places = [[k * scale // 2 + shift + r for k in range(start, stop, step)] for r in range(3)]
    got = run(text, x=counting(9), lo=start, hi=stop, by=step)
    assert got.tolist() == [sum(p + 1 for p in row if 0 <= p < 9) for row in places]


@pytest.mark.parametrize("step", [2, -2, 0])
def test_slice_with_a_step_given_at_launch(step):
    text = "kernel f(x: i32[N], s: i32, out y: i32[M]) { copy y = x[::s] }"
    if step:
        assert run(text, x=counting(5), s=step, M=3).tolist() == counting(5)[::step].tolist()
    else:
        with pytest.raises(Refused, match="step"):
            run(text, x=counting(5), s=step, M=3)


@pytest.mark.parametrize(("p", "q", "r"), [(3, 3, 3), (1, 3, 3), (3, 1, 3), (1, 1, 1), (0, 1, 0), (1, 0, 0), (2, 3, 3)])
def test_lengths_broadcast_at_launch(p, q, r):
    text = "kernel f(a: i32[P], b: i32[Q], out y: i32[R + 2]) { copy y = join(a + b * 10, a[0:+2]) }"
    a, b = counting(p), counting(q)
    if p == 2:
        with pytest.raises(Refused, match="must be 1 or match"):
            run(text, a=a, b=b, R=r)
    else:
        assert run(text, a=a, b=b, R=r).tolist() == [*(a + b * 10), *[*a, 0, 0][:2]]


@pytest.mark.parametrize(
    ("left", "right"),
    [((4,), (4,)), ((4,), (4, 5)), ((3, 4), (4,)), ((2, 3, 4), (4, 5)), ((4,), (2, 4, 5)), ((2, 1, 3, 4), (6, 4, 5))],
)
def test_matmul_follows_numpy(left, right):
    a, b = counting(*left, dtype=np.float32), counting(*right, dtype=np.float32)
    want = np.atleast_1d(a @ b)
    shapes = [", ".join(f"{name}{n}" for n in range(x.ndim)) for name, x in zip("ABC", (a, b, want))]
    text = "kernel f(a: f32[{}], b: f32[{}], out c: f32[{}]) {{ gemm c = a @ b }}".format(*shapes)
    assert np.array_equal(run(text, a=a, b=b, c=np.zeros_like(want)), want)


def test_convolution_sums_over_two_variables_with_a_padded_operand():
    text = """kernel f(x: f32[L, C], w: f32[O, 3, C], out y: f32[L, O]) {
      gemm y[l, o] = dot(pad(x[l + r - 1, c], 0), w[o, r, c]) }"""
    x, w = counting(5, 2, dtype=np.float32), counting(4, 3, 2, dtype=np.float32)
    padded = np.pad(x, [(1, 1), (0, 0)])
    assert np.array_equal(run(text, x=x, w=w), sum(padded[r : r + 5] @ w[:, r].T for r in range(3)))


@pytest.mark.parametrize(
    ("value", "want"),
    [
        ("x[rows[i]]", [3, 0, 0, 1]),
        ("pad(x[rows[i]], -1)", [3, -1, -1, 1]),
        ("x[rows[rows[i]]]", [0, 0, 0, 3]),
        ("x[rows[1:+4][i]]", [0, 0, 1, 0]),
        ("x[where(i < 3, rows[1:+4][i], 1)]", [0, 0, 1, 2]),
        ("x[where(rows[i] > 0, 0, 1)]", [1, 2, 1, 2]),
        ("x[(rows[i] > 0) & (rows[i] < 5)]", [2, 1, 1, 1]),
        ("x[i32(rows[i] * 0.25)]", [1, 1, 2, 1]),
        ("x[u8(rows[i] + 256)]", [3, 0, 0, 1]),
        ("x[rows[i]:+2][1]", [0, 1, 0, 2]),
        ("x[-1] * 10 + x[-3]", [31] * 4),
        ("pad(pad(x[i - 1], 7) + x[i], 9)", [8, 3, 5, 9]),
        ("pad(where(i < 2, x[i + 2], x[i - 2]), 9)", [3, 9, 1, 2]),
        ("pad(x[i + 2], pad(x[i + 1], 9))", [3, 3, 9, 9]),
    ],
)
def test_positions_outside(value, want):
    text = f"kernel f(x: i32[N], rows: i32[M], out y: i32[M]) {{ reorder y[i] = {value} }}"
    assert run(text, x=counting(3), rows=np.array([2, -1, 7, 0], np.int32)).tolist() == want


def test_a_position_that_overflows_keeps_both_limits():
    text = "kernel f(x: i32[N], rows: i64[M], out y: i32[M]) { reorder y[i] = x[max(rows[i], 0) * 2] }"
    assert run(text, x=counting(3), rows=np.array([1, 2**63 - 1])).tolist() == [3, 0]


@pytest.mark.parametrize("statement", ["copy y = x[LAST]", "copy y = x[0 - 1]", "reorder y[i] = x[i + 1]"])
def test_a_computed_position_does_not_count_from_the_end(statement):
    with pytest.raises(Refused, match="leaves x"):
        run(f"const LAST = -1  kernel f(x: i32[N], out y: i32[N]) {{ {statement} }}", x=counting(3))


def test_an_index_variable_takes_nothing_from_an_earlier_statement():
    text = """kernel f(x: i32[N], out y: i32[N], out z: i32[2]) { reorder z[i] = 0
      grid g in 0:1 { reorder y[i] = x[::3 - 2 * i][0] } }"""
    assert run(text, x=counting(4)).tolist() == [1, 1, 4, 4]


def test_pad_grows_a_join_and_broadcasts_inside():
    text = "kernel f(a: i32[M, N], b: i32[N], out y: i32[P, Q]) { copy y = pad(join(a + b, a), -1) }"
    a, b = counting(2, 3), counting(3)
    want = np.pad(np.vstack([a + b, a])[:, :2], [(0, 2), (0, 0)], constant_values=-1)
    assert np.array_equal(run(text, a=a, b=b, P=6, Q=2), want)


def test_choices_and_loops_on_data():
    text = """kernel f(x: f32[N], counts: u8[N], on: bool, out y: f32[N]) {
      let half = N // 2
      grid i in 0:N {
        let v = x[i] * 2
        if v > 5 { copy y[i] = v } else if i < half { copy y[i] = -1 } else { copy y[i] = -2 }
        if on { for k in 0:counts[i] + 1 { copy y[i] = y[i] * 10 } }
      }
    }"""
    x, counts = np.array([3, 1, 1, 4], np.float32), np.array([0, 1, 0, 2], np.uint8)
    assert run(text, x=x, counts=counts, on=True).tolist() == [60, -100, -20, 8000]
    assert run(text, x=x, counts=counts, on=False).tolist() == [6, -1, -2, 8]


def test_a_let_keeps_an_unsigned_scalar_unsigned():
    text = "kernel f(seed: u64, out y: u64[1]) { grid g in 0:1 { let h = seed >> 1  copy y = h } }"
    assert run(text, seed=2**64 - 1).tolist() == [2**63 - 1]


def test_a_slice_in_a_grid_is_a_window():
    text = "kernel f(x: i32[N], out y: i32[N]) { grid i in 0:N:2 { copy y[i:i + 2] = x[i + 1:i + 3] } }"
    assert run(text, x=counting(5)).tolist() == [2, 3, 4, 5, 0]


def test_atomic_extremes_pass_over_nan():
    text = "kernel f(x: f32[N], inout y: f32[1]) { atomic y[0] max= x[i] }"
    assert run(text, x=np.array([1, NAN, 3], np.float32), y=np.array([NAN], np.float32)).tolist() == [3]
