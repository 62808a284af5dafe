"""The index algebra and its intervals, against plain Python arithmetic."""

import math
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilekernel.core.index import Index, at_least, call, ceildiv, equal, product, symbol
from tilekernel.core.intervals import interval
from tilekernel.core.proofs import Variable, proves_nonnegative

thorough = settings(max_examples=300, deadline=None, derandomize=True)
NAMES = ("a", "b", "c.1")

# How to build each operator, and what it means.
OPERATORS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, lambda a, b: a // b if b else 0),
    "%": (operator.mod, lambda a, b: a % b if b else 0),
    "ceildiv": (ceildiv, lambda a, b: -(-a // b) if b else 0),
    ">=": (at_least, lambda a, b: int(a >= b)),
    "==": (equal, lambda a, b: int(a == b)),
    **{
        name: (lambda a, b, name=name: call(name, a, b), meaning)
        for name, meaning in {
            "min": min,
            "max": max,
            "and": operator.and_,
            "or": operator.or_,
            "xor": operator.xor,
            "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
            "shr": lambda a, b: a >> b if 0 <= b < 64 else a >> 63,
        }.items()
    },
}


def random_tree(random, depth=4):
    if depth == 0 or random.random() < 0.15:
        return random.choice(NAMES) if random.random() < 0.7 else random.randint(-9, 9)
    name = random.choice([*OPERATORS, "+", "*", "//", "%", "//", "%"])
    constant = random.choice([-4, -1, 0, 1, 2, 3, 4, 6, 7, 8, 12])
    return name, random_tree(random, depth - 1), constant if random.random() < 0.5 else random_tree(random, depth - 1)


trees = st.randoms(use_true_random=False).map(random_tree)
points = st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(-40, 40)))


def built(tree):
    if isinstance(tree, tuple):
        return OPERATORS[tree[0]][0](built(tree[1]), built(tree[2]))
    return symbol(tree) if isinstance(tree, str) else Index.of(tree)


def meaning(tree, point):
    if isinstance(tree, tuple):
        return OPERATORS[tree[0]][1](meaning(tree[1], point), meaning(tree[2], point))
    return point.get(tree, tree)


@thorough
@given(trees, points)
def test_normal_form_keeps_the_value(tree, point):
    assert built(tree).evaluate(point) == meaning(tree, point)
    assert built(tree).substitute(point) == meaning(tree, point)


@thorough
@given(trees, trees, points)
def test_substitution_composes(tree, inner, point):
    got = built(tree).substitute({"a": built(inner)}).evaluate(point)
    assert got == meaning(tree, point | {"a": meaning(inner, point)})


@thorough
@given(trees)
def test_text_reads_back(tree):
    index = built(tree)
    for copy in (Index.parse(str(index)), pickle.loads(pickle.dumps(index))):
        assert (copy, hash(copy)) == (index, hash(index))


@thorough
@given(trees, points)
def test_coefficient_is_the_slope(tree, point):
    index = built(tree)
    if (slope := index.coefficient("a")) is not None:
        assert index.evaluate(point | {"a": point["a"] + 1}) - index.evaluate(point) == slope.evaluate(point)


reaches = st.sampled_from([0, 0, 1, 2, 5, 30, math.inf])


@settings(thorough, max_examples=600)
@given(trees, points, st.lists(reaches, min_size=6, max_size=6))
def test_interval_holds_the_value(tree, point, reach):
    ranges = {name: (point[name] - below, point[name] + above) for name, below, above in zip(NAMES, reach, reach[3:])}
    low, high = interval(built(tree), ranges.__getitem__)
    assert low <= meaning(tree, point) <= high


def test_interval_of_a_product_that_no_float_holds():
    index = product([symbol("a")] * 20) + symbol("b")
    low, high = interval(index, {"a": (-(2**63), 2**63), "b": (0, math.inf)}.__getitem__)
    assert (low, high) == (-math.inf, math.inf)


def proved(index):
    """Where 0 <= a < b <= c.1 <= 12."""
    a, b = Variable("a", (Index.of(0),), (symbol("b") - 1,)), Variable("b", (Index.of(1),), (symbol("c.1"),))
    return proves_nonnegative(
        index,
        lambda goal: interval(goal, lambda _: (0, 12)),
        lambda goal: [variable for variable in (a, b) if variable.name in goal.symbols],
    )


@pytest.mark.parametrize(
    "text", ["c.1 - a - 1", "div(c.1, 4) - div(b, 4)", "min(c.1, 7) - min(b, 7)", "b*c.1 - a*c.1", "b - 4*div(a, 4)"]
)
def test_what_intervals_miss_is_proved(text):
    assert proved(Index.parse(text))


@thorough
@given(trees)
def test_nothing_false_is_proved(tree):
    index = built(tree)
    least = min(meaning(tree, dict(zip(NAMES, (a, b, c)))) for c in range(13) for b in range(c + 1) for a in range(b))
    assert not proved(index - least - 1)


@pytest.mark.parametrize("name", OPERATORS)
def test_arrays_evaluate_as_integers_do(name):
    a, b = np.meshgrid(np.arange(-9, 10), [-70, -3, -1, 0, 1, 2, 5, 40, 64, 70])
    got = built((name, "a", "b")).evaluate({"a": a, "b": b})
    assert got.ravel().tolist() == list(map(OPERATORS[name][1], a.ravel().tolist(), b.ravel().tolist()))


@pytest.mark.parametrize("text", ["", "a +", "div(a)", "f(a, b)", "a b", "(a)", "min(a, b"])
def test_malformed_text_is_refused(text):
    with pytest.raises(ValueError, match="malformed"):
        Index.parse(text)
