"""Ranges count as Python's do over the whole of their types, on a device and in the reference."""

import itertools
import random

import numpy as np
import pytest

from frontend.reference_module import run
from fuzz.test_operators import run_both
from tilekernel.core.elements import Element

I32_MAX, I64_MAX = 2**31 - 1, 2**63 - 1


def ranges_near_the_ends(element):
    low, high = element.integers[0], element.integers[-1]
    ends = {low, low + 1, 0, 3, high // 2, high // 2 + 1, high - 3, high}
    steps = {1, 2, high // 2, high // 2 + 1, high, *((-1, -2, low // 2, low) if low else ())}
    return [(a, b, s) for a, b, s in itertools.product(sorted(ends), sorted(ends), sorted(steps)) if (b - a) // s < 6]


def summary(values):
    """How many there are, and their sum as an i64."""
    return [len(values), (sum(values) + 2**63) % 2**64 - 2**63]


def counting(bounds, element, before=""):
    return f"""kernel edges(x: {element}[N, 3], inout y: i64[N, 2]) {{ grid g in 0:N with block = 32 {{
      {before} for k in {bounds} {{ copy y[g, 0] = y[g, 0] + 1  copy y[g, 1] = y[g, 1] + k }} }} }}"""


def assert_gives(source, device, x, want):
    for results in run_both(source, device, x=x, y=np.zeros((len(x), 2), np.int64)):
        assert results["y"].tolist() == want


@pytest.mark.parametrize("element", [Element.I32, Element.U32, Element.I64, Element.U64], ids=str)
def test_bounds_from_data(one_device, element):
    cases = ranges_near_the_ends(element)
    want = [summary(range(*case)) for case in cases] + [[0, 0]]
    x = np.array([*cases, (0, 5, 0)], element.dtype)
    assert_gives(counting("x[g, 0]:x[g, 1]:x[g, 2]", element), one_device, x, want)


@pytest.mark.parametrize("element", [Element.I64, Element.U64], ids=str)
def test_bounds_from_scalars(one_device, element):
    source = f"""kernel edges(inout y: i64[N], a: {element}, b: {element}, s: {element}) {{
      grid k in a:b:s with block = 32 {{ atomic y[0] += 1  atomic y[1] += k }} }}"""
    for a, b, s in random.Random(0).sample([case for case in ranges_near_the_ends(element) if range(*case)], 12):
        for results in run_both(source, one_device, y=np.zeros(2, np.int64), a=a, b=b, s=s):
            assert results["y"].tolist() == summary(range(a, b, s)), (a, b, s)


@pytest.mark.parametrize(
    ("element", "row", "bounds", "values"),
    [
        ("i32", [I32_MAX, 0, 0], "x[g, 0]:x[g, 0] + 2", [I32_MAX, I32_MAX + 1]),
        ("i32", [-5, 9, 0], f"x[g, 0]:x[g, 1]:{I64_MAX}", [-5]),
        ("u32", [0, 2, 0], "x[g, 0] - 1:x[g, 1]", [-1, 0, 1]),
        ("u64", [0, 0, 0], "x[g, 0] - 1:-3:-1", [-1, -2]),
        ("u64", [2**64 - 1, 0, 0], "0:min(x[g, 0], 2)", [0, 1]),
        ("u64", [2**63, 0, 0], f"x[g, 0]:-1:{-(2**62)}", [2**63, 2**62, 0]),
        ("u64", [I64_MAX, 0, 0], "x[g, 0]:x[g, 0] + 2", [I64_MAX, I64_MAX + 1]),
        ("u64", [2**63, 0, 0], f"0:max(x[g, 0], 2):{2**62}", [0, 2**62]),
        ("i64", [I64_MAX, 0, 0], f"0:ceildiv(x[g, 0], {2**62})", [0, 1]),
    ],
)
def test_arithmetic_in_a_bound(one_device, element, row, bounds, values):
    assert_gives(counting(bounds, element), one_device, np.array([row], Element(element).dtype), [summary(values)])


@pytest.mark.parametrize(
    ("expression", "want"),
    [("b < a", 1), ("b < 0", 1), ("ceildiv(a, 4)", 2**61), ("b // -2", 2**62), ("(a - 1) % 5 + n * n", 1 + 2**60)],
)
def test_a_let_of_data_near_the_ends(expression, want):
    text = f"""kernel k(x: i64[2], n: i32, out y: i64[1]) {{
      grid g in 0:1 {{ let a = x[0]  let b = x[1]  let c = {expression}  copy y = c }} }}"""
    assert run(text, x=np.array([I64_MAX, -I64_MAX - 1]), n=2**30)[0] == want


def test_operators_on_a_loop_variable_near_the_ends(one_device):
    expressions = ["ceildiv(k, 4)", "k < 5", "k > -5", "k // -2", "(k | 1) % 5", "ceildiv(k - lo, 2)", "near < -7"]
    body = "".join(
        f"let v{n} = {each}  copy y[g, k - lo, {n}, 0] = v{n}  copy y[g, k - lo, {n}, 1] = {each}\n"
        for n, each in enumerate(expressions)
    )
    source = f"""kernel edges(x: i64[2], inout y: i64[2, 3, {len(expressions)}, 2]) {{ grid g in 0:2 with block = 32 {{
      let lo = x[g]  for k in lo:lo + 3 {{ let near = k + g\n{body} }} }} }}"""
    starts = [-I64_MAX - 1, I64_MAX - 3]
    names = [
        [{"k": k, "lo": lo, "near": k + g, "ceildiv": lambda a, b: -(-a // b)} for k in range(lo, lo + 3)]
        for g, lo in enumerate(starts)
    ]
    want = [[[[eval(each, known)] * 2 for each in expressions] for known in row] for row in names]
    for results in run_both(source, one_device, x=np.array(starts), y=np.zeros(np.shape(want), np.int64)):
        assert results["y"].tolist() == want


def test_a_position_that_wraps_is_outside(one_device):
    source = f"kernel edges(x: i64[N], inout y: i64[4]) {{ grid i in 0:4 {{ copy y[i] = x[i * {2**62} + 1] }} }}"
    for results in run_both(source, one_device, x=np.ones(3, np.int64), y=np.zeros(4, np.int64)):
        assert results["y"].tolist() == [1, 0, 0, 0]
