"""Statements that touch disjoint parts of a tensor share a launch, and no others do."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from moves.kit import Watched

GHOST, OPPOSITE = ("0", "1:-1", "-1"), ("-2", "1:-1", "1")
SIDES = [side for side in itertools.product(range(3), repeat=3) if side != (1, 1, 1)]
rng = np.random.default_rng(0)


def test_a_periodic_halo_is_exchanged_in_place_in_one_launch():
    def part(slices, side):
        return ", ".join(slices[k] for k in side)

    body = "\n".join(f"copy u[{part(GHOST, side)}] = u[{part(OPPOSITE, side)}]" for side in SIDES)
    device, inner = Watched("gfx942", seed=1), rng.random((5, 7, 9), np.float32)
    u = device.holding(np.pad(inner, 1))
    tk.loads(f"kernel exchange(inout u: f32[X, Y, Z]) {{ {body} }}", device).exchange(u)
    assert_array_equal(u, np.pad(inner, 1, "wrap"))
    assert (device.launches, device.snapshots) == (1, 0)


def test_scalars_decide_whether_windows_share_a_launch():
    source = "kernel two(inout x: i32[N], a: i64, b: i64) { copy x[a:+8] = 1  copy x[b:+8] = 2 }"
    device = Watched("gfx942", seed=1)
    kernel = tk.loads(source, device).two
    for a, b, launches in [(0, 8, 1), (20, 3, 1), (4, 11, 2), (11, 4, 2), (9, 1, 1)]:
        x, want, device.launches = device.holding(np.zeros(32, np.int32)), np.zeros(32, np.int32), 0
        want[a : a + 8], want[b : b + 8] = 1, 2
        kernel(x, a, b)
        assert_array_equal(x, want)
        assert device.launches == launches


@pytest.mark.parametrize("shift", [0, 1])
def test_one_array_as_source_and_target(shift):
    source = "kernel ends(a: i32[N, M], inout b: i32[N, M]) { copy b[0] = a[-2]  copy b[-1] = a[1] }"
    device, want = Watched("gfx942", seed=1), rng.integers(99, size=(7, 50), dtype=np.int32)
    x, kernel = device.holding(want), tk.loads(source, device).ends
    kernel(x[:6], x[shift:][:6])
    want[shift] = want[4]
    want[shift + 5] = want[1]
    assert_array_equal(x, want)
    assert (device.launches == 1) == (shift == 0)
    kernel(want[:6], apart := np.zeros((6, 50), np.int32))
    assert_array_equal(apart[[0, -1]], want[[4, 1]])


def random_slice(draw, length):
    """Of `length` positions, counted from either end of an axis of at least 9."""
    step = draw.choice([1, 1, 2, 3, -1])
    reach = (length - 1) * abs(step)
    low = draw.randint(0, 7 - reach) + draw.choice([1, -9])
    return f"{low}:{low + reach + 1}:{step}" if step > 0 else f"{low + reach}:{low - 1}:{step}"


@pytest.mark.parametrize("seed", range(2))
def test_random_parts(seed, one_device):
    draw, lines = random.Random(seed), []
    for number in range(4):
        shape = draw.randint(1, 3), draw.randint(1, 3)
        written, read = (", ".join(random_slice(draw, length) for length in shape) for _ in range(2))
        lines.append(f"u[{written}] = {draw.choice('uv')}[{read}] + {number}")
    body = "\n".join(f"copy {line}" for line in lines)
    kernel = tk.loads(f"kernel parts(inout u: i32[M, N], v: i32[M, N]) {{ {body} }}", one_device).parts
    for shape, pick in [((30, 30), 2), ((10, 11), 2), ((30, 30), draw.randint(0, 1))]:
        got = rng.integers(999, size=(2 * shape[0] + 1, shape[1]), dtype=np.int32)
        want, start = got.copy(), (0, 1, shape[0])[pick]
        exec("\n".join(lines), {"u": want[: shape[0]], "v": want[start:][: shape[0]]})
        kernel(got[: shape[0]], got[start:][: shape[0]])
        assert_array_equal(got, want, body)
