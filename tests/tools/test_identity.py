"""A kernel's digest names its stored winners, so it covers what the kernel uses, and never changes."""

import pytest

from tilekernel.tuning.identity import _kernel_digest

TEXT = """\ufeffconst T = f16; const A = 2  # kernel hidden(
const B = A * 1.5e3 const tile = 64 const const = T const kernel = 3 const scale = max(A, 2)
kernel scale(a: const[N], out b: T[N]) { copy b = a * B with tile = [128] }\r
kernel plain(a: f32[N], out scale_: f32[N]) { copy scale_ = a; }
kernel both(plain: f32[N], out b: f32[N]) { copy b = plain * scale + kernel + LATE }
const LATE = -inf
"""

# As the first release computed them. Never regenerate these.
RELEASED = [
    ("scale", {}, "5afc806a0c7abeaddc9e"),
    ("scale", {"A": 3, "T": "bf16"}, "b8368171d17b5bfa95c6"),
    ("scale", {"B": "0.5"}, "cb20225ac15911a7f69d"),
    ("plain", {}, "b0f5020dbce7b94e0450"),
    ("both", {}, "9a5d256dc9da04659482"),
]

DECLARATIONS = """
const EPS = 0.5  const UNUSED = 1  const W = [[1, 2], [3, 4]]
fn square(x) = x * x + EPS
fn fourth(x) = square(square(x))
fn spare(x) = x - UNUSED
layout blocked[n, k] = [n // 16, k, n % 16]
layout other[n, k] = [k, n]
kernel k(w: f32[N, K] as blocked, out y: f32[N, K]) { copy y = fourth(w) * W[0, 1] }
kernel fourth_too(out y: f32[N]) { copy y = spare(7) }
"""


@pytest.mark.parametrize(("kernel", "defines", "digest"), RELEASED)
def test_a_digest_is_as_released(kernel, defines, digest):
    assert _kernel_digest(TEXT, kernel, tuple(defines.items())) == digest


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("0.5", "0.25", True),
        ("x * x", "x / x", True),
        ("square(square(x))", "square(x)", True),
        ("k, n % 16", "n % 16, k", True),
        ("[3, 4]", "[3, 5]", True),
        ("UNUSED = 1", "UNUSED = 2", False),
        ("x - UNUSED", "x + UNUSED", False),
        ("= [k, n]", "= [n, k]", False),
        ("spare(7)", "spare(8)", False),
        ("kernel fourth_too", "fn added(x) = x kernel square", False),
    ],
)
def test_a_digest_covers_the_declarations_of_any_kind_that_a_kernel_uses(old, new, matters):
    before, after = (_kernel_digest(text, "k", ()) for text in (DECLARATIONS, DECLARATIONS.replace(old, new)))
    assert (before != after) == matters
