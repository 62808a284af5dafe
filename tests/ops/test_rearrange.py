"""`ops.rearrange` against einops."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_arrays import scattered

import tilekernel as tk
from tilekernel import ops

einops = pytest.importorskip("einops")

# The language's words, and the names in our own kernels, are names like any other.
NAMES = ["b", "h1", "in", "kernel", "src", "D0", "d0", "f32", "x", "größe", "a_b"]


def random_side(rng, names, may_group_ellipsis):
    axes = []
    for name in names:
        if rng.random() < 0.1:
            axes.append([])
        alone = not may_group_ellipsis and (name == "..." or axes[-1:] == [["..."]])
        if not axes or alone or rng.random() < 0.6:
            axes.append([])
        axes[-1].append(name)
    return axes


def written(rng, axes):
    def axis(names):
        bare = names == ["..."] or rng.random() < 0.8
        return " ".join(names or "1") if len(names) < 2 and bare else f"({' '.join(names)})"

    return " ".join(map(axis, axes))


def random_rearrange(rng):
    lengths = {str(name): int(rng.integers(1, 5)) for name in rng.choice(NAMES, rng.integers(0, 6), replace=False)}
    names = [*lengths, *["..."] * (rng.random() < 0.4)]
    left, right = (random_side(rng, map(str, rng.permutation(names)), side) for side in (False, True))
    shape, sizes = [], {}
    for group in left:
        if group == ["..."]:
            shape += list(rng.integers(1, 4, rng.integers(3)))
        else:
            shape.append(math.prod(lengths[name] for name in group))
            sizes |= {str(name): lengths[name] for name in rng.permutation(group)[rng.integers(2) :]}
    x = scattered(rng, np.arange(math.prod(shape), dtype=np.float32).reshape(shape))
    return (
        list(x) if x.ndim and len(x) <= 8 and rng.random() < 0.25 else x,
        f"{written(rng, left)} -> {written(rng, right)}",
        sizes,
    )


@pytest.mark.filterwarnings("ignore:It is discouraged to use axes names that are keywords")
def test_random_patterns(one_device, seed, call_size):
    rng = np.random.default_rng([seed, call_size == "small"])
    for _ in range(4):
        x, pattern, sizes = random_rearrange(rng)
        want = einops.rearrange(np.array(x), pattern, **sizes)
        out = scattered(rng, np.zeros_like(want)) if rng.random() < 0.3 else None
        got = ops.rearrange(x, pattern, out=out, device=one_device, **sizes)
        assert out is None or got is out
        assert_array_equal(got, want, strict=True, err_msg=pattern)


@pytest.mark.parametrize("pattern", ["n h w -> h (w n)", "(n m) h w -> (n h) (m w)"])
def test_a_list_is_stacked(one_device, pattern):
    images = list(np.arange(60, dtype=np.float32).reshape(4, 3, 5))
    sizes = {"m": 2} if "m" in pattern else {}
    want = einops.rearrange(images, pattern, **sizes)
    assert_array_equal(ops.rearrange(images, pattern, device=one_device, **sizes), want)


def test_an_axis_may_be_called_out(one_device):
    x = np.arange(6, dtype=np.float32)
    got = ops.rearrange(x, "(out n) -> n out", out=2, n=np.int8(3), device=one_device)
    assert_array_equal(got, x.reshape(2, 3).T)


@pytest.mark.parametrize(
    ("pattern", "sizes", "message"),
    [
        ("a b", {}, "there must be one '->'"),
        ("a b -> a", {}, "'b' stands on one side only"),
        ("a b -> a b ...", {}, "'...' stands on one side only"),
        ("a a -> a", {}, "'a' stands twice"),
        ("a b c -> c b a", {}, "the left side has 3 axes, but the source has shape (4, 6)"),
        ("a b c ... -> c b a ...", {}, "the left side has 3 axes"),
        ("a (b c) -> a b c", {}, "nothing settles 'b', 'c' in (b c)"),
        ("a (b c) -> a b c", {"c": 4}, "(b c) has length 6, which is no multiple of 4"),
        ("a (b c) -> a b c", {"c": 0}, "nothing settles 'b'"),
        ("a (b c) -> a b c", {"c": -2}, "the length of 'c' cannot be -2"),
        ("a (b c) -> a b c", {"c": 1.5}, "the length of 'c' cannot be 1.5"),
        ("a b -> b a", {"a": 5}, "(a) has length 5, but the source's axis has 4"),
        ("a b -> b a", {"c": 5}, "there is no axis 'c'"),
        ("a 1 -> a", {}, "() has length 1, but the source's axis has 6"),
        ("a (b 2) -> a b 2", {}, "an axis of length 2 needs a name"),
        ("a (...) -> a ...", {}, "'...' cannot stand in brackets on the left"),
        ("a ((b)) -> a b", {}, "brackets cannot nest"),
        ("a (b -> a b", {}, "a '(' is not closed"),
        ("a b) -> a b", {}, "a ')' has no '('"),
        ("a _ -> a _", {}, "'_' is no name"),
        ("a b]} -> a b]}", {}, "'b]}' is no name"),
        (None, {}, "the pattern must be a string"),
    ],
)
def test_wrong_patterns(pattern, sizes, message):
    with pytest.raises(tk.LaunchError, match=re.escape(message)):
        ops.rearrange(np.zeros((4, 6)), pattern, **sizes)
