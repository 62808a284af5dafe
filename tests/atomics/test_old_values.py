"""`atomic ... into`, and atomics on complex numbers."""

import numpy as np
import pytest

import tilekernel as tk
from frontend.reference_module import run
from tilekernel.core.elements import Element

UFUNCS = {"+=": np.add, "-=": np.subtract, "min=": np.fmin, "max=": np.fmax, "^=": np.bitwise_xor}
UNTOUCHED = 77
IN_A_GRID = {
    "tensor": "atomic t[keys[i:+200][p]] {op} x[i:+200][p] into old[i:+200][p]",
    "registers": """reg r: {kind}[200] = old[i:+200]
        atomic t[keys[i:+200][p]] {op} x[i:+200][p] into r[p]  copy old[i:+200] = r""",
    "unbounded": "let n = min(200, N - i)  atomic t[keys[i:+n][p]] {op} x[i:+n][p] into old[i:+n][p]",
}


def assert_taken_in_turn(op, keys, x, start, final, old):
    """Some order of each place's updates explains what they found: all that one leaves is found by one, or stays."""
    inside = (keys >= 0) & (keys < len(start))
    assert (old[~inside] == UNTOUCHED).all()
    want = start.copy()
    UFUNCS[op].at(want, keys[inside], x[inside])
    np.testing.assert_array_equal(final, want)
    for place in range(len(start)):
        found = old[keys == place].astype(start.dtype)
        left = UFUNCS[op](found, x[keys == place])
        np.testing.assert_array_equal(np.sort([*left, start[place]]), np.sort([*found, final[place]]))


def updates(kind, count, places):
    rng, dtype = np.random.default_rng(0), Element(kind).dtype
    keys = np.repeat(rng.integers(-1, places + 1, count), rng.choice([1, 1, 2, 9], count))[:count].astype(np.int32)
    x, start = (rng.integers(-2, 3, n) * (1 - 1j if kind[0] == "c" else 1) for n in (count, places))
    return keys, x.astype(dtype), start.astype(dtype)


@pytest.mark.parametrize(
    ("kind", "op", "places", "clause"),
    [
        ("i32", "+=", 7, ""),
        ("u64", "-=", 7, ""),
        ("i32", "max=", 400, "with space = lds"),
        ("u32", "^=", 7, "with space = global"),
        ("i64", "min=", 400, ""),
        ("f32", "+=", 7, ""),
        ("f16", "-=", 400, ""),
        ("f64", "max=", 7, ""),
        ("c64", "+=", 4000, ""),
    ],
)
def test_each_update_finds_what_the_one_before_left(some_device, kind, op, places, clause):
    source = f"""kernel k(keys: i32[N], x: {kind}[N], inout t: {kind}[B], inout old: {kind}[N]) {{
      atomic t[keys[p]] {op} x[p] into old[p] {clause} }}"""
    keys, x, start = updates(kind, 1500, places)
    if kind == "c64":  # the parts of two updates that meet may take their turns differently
        keys = np.random.default_rng(0).permutation(places + 50)[:1500].astype(np.int32)
    for call in (tk.loads(source, some_device).k, lambda **arguments: run(source, **arguments)):
        t, old = start.copy(), np.full_like(x, UNTOUCHED)
        call(keys=keys, x=x, t=t, old=old)
        assert_taken_in_turn(op, keys, x, start, t, old)


@pytest.mark.parametrize("form", IN_A_GRID)
def test_in_a_grid(some_device, form):
    source = f"""kernel k(keys: i32[N], x: i32[N], inout t: i32[B], inout old: i64[N]) {{
      grid i in 0:N:200 with block = 128 {{ {IN_A_GRID[form].format(op="+=", kind="i64")} }} }}"""
    keys, x, start = updates("i32", 450, 7)
    t, old = start.copy(), np.full(450, UNTOUCHED)
    tk.loads(source, some_device).k(keys, x, t, old)
    assert_taken_in_turn("+=", keys, x, start, t, old)


@pytest.mark.parametrize(
    "body",
    [
        "let best[t] = argmax(x[t, e])  atomic n[best[t]] += i32(max(x[t, e]) < inf) into rank[t]",
        "compute rank[t] = argmax(x[S - 1 - t, :][e] + 0 * x[t, 0])  atomic n[rank[S - 1 - t]] += 1 into rank[t]",
        """grid i in 0:S:32 { let best[t] = argmax(x[i:+32, 0:+8][t, e])
             atomic n[where(i + t < S, best[t], -1)] += i32(sum(x[i:+32, 0:+8][t, e]) < inf) into rank[i:+32][t] }""",
    ],
    ids=["let", "in place", "grid"],
)
def test_positions_that_are_worked_out_or_overwritten(some_device, body):
    source = f"kernel k(x: f32[S, 8], inout n: i32[8], inout rank: i32[S]) {{ {body} }}"
    x = np.random.default_rng(0).normal(size=(1100, 8)).astype(np.float32)
    n, rank = np.zeros(8, np.int32), np.zeros(1100, np.int32)
    tk.loads(source, some_device).k(x, n, rank)
    assert_taken_in_turn("+=", x.argmax(1), np.ones_like(rank), np.zeros_like(n), n, rank)


def test_a_counter_hands_out_slots(some_device):
    source = "kernel k(inout n: i32[], out slot: i32[3, 500]) { atomic n += 1 into slot[i, j] }"
    n = np.array(5, np.int32)
    slot = tk.loads(source, some_device).k(n)
    assert n == 1505 and sorted(slot.ravel()) == list(range(5, 1505))


@pytest.mark.parametrize("kind", ["c64", "c128"])
def test_complex_updates(some_device, kind):
    source = f"""kernel k(keys: i32[N], x: {kind}[N, 3], inout t: {kind}[4, 9, 3], out total: {kind}[3]) {{
      atomic t[0, keys[i], j] += x[i, j]
      atomic t[1, keys[i], j] -= x[i, j] with space = global
      atomic t[2, 0, j] += x[i, j]
      atomic t[3, keys[i], 0] += x[i, 0] with space = global
      compute total[j] = sum(x[i, j]) }}"""
    keys, x, _ = updates(kind, 700, 9)
    x, inside = x[:, None] * np.array([1, 1j, 2 - 1j], x.dtype), (keys >= 0) & (keys < 9)
    want = np.zeros((4, 9, 3), x.dtype)
    np.add.at(want[0], keys[inside], x[inside])
    want[1], want[2, 0], want[3, :, 0] = -want[0], x.sum(0), want[0, :, 0]
    t = np.zeros_like(want)
    total = tk.loads(source, some_device).k(keys, x, t)
    np.testing.assert_array_equal(t, want)
    np.testing.assert_array_equal(total, x.sum(0))


def test_a_single_update_reserves_a_range(some_device):
    text = "kernel k(n: i32[T], inout end: i32[], out start: i32[]) { atomic end += sum(n[t]) into start }"
    end = np.array(5, np.int32)
    start = tk.loads(text, some_device).k(np.arange(40, dtype=np.int32), end)
    assert (start, end) == (5, 785)
