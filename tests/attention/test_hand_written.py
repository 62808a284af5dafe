"""Attention as users write and vary it: its results, and that its loop keeps to registers."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilekernel as tk
from attention.kit import assert_close, reference, triple
from tilekernel.compiler import frontend, pipeline

EXAMPLES = Path(__file__).parents[2] / "examples"
CAUSAL = (EXAMPLES / "causal_attention.tk").read_text()
QUERIES = "q[h, i:+ROWS][r, d]"


def varied(*changes):
    text = CAUSAL
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return text


def masked_by(condition):
    """A finite first maximum lets a row start with keys that are all hidden."""
    return ("j + c <= i + r + L - S", condition), ("0:min(L, i + ROWS + L - S)", "0:L"), ("= -inf #", "= -1e4 #")


def check(text, device, mask, queries=70, keys=250, **defines):
    defines = {"D": 32, "ROWS": 64, "KEYS": 32, **defines}
    q, k, v = triple((2,), queries, keys, defines["D"])
    got = tk.loads(text, device=device, defines=defines).attention(q, k, v, 0.2)
    assert_close(got, reference(q, k, v, np.fromfunction(mask, (queries, keys), dtype=int), scale=0.2))


def emitted(text, target, stage, **defines):
    checked = frontend.check_source(text, "attention.tk", defines).kernels["attention"]
    return pipeline.emit_stage(checked, target, pipeline.typical_example(checked.interface, target, {"H": 64}), stage)


def resources(text, target, **defines):
    found = re.findall(r"\.(\w+(?:_count|_fixed_size)): +(\d+)", emitted(text, target, "asm", **defines))
    return {name: int(number) for name, number in found}


def causal(i, j):
    return j <= i + 180


def test_a_window_and_a_length_from_data(some_device):
    text = varied(
        *masked_by("(j + c < stop) & (j + c > i + r + 10)"),
        ("0:L", "0:stop"),
        ("reg top", "let stop = i64(q[h, 0, 0] * 0) + 200\nreg top"),
    )
    check(text, some_device, lambda i, j: (j < 200) & (j > i + 10))
    tiles = emitted(text, "sm_90", "tiles")
    assert "a mask is applied only" in tiles and "tk.tensor_load" in tiles


def test_queries_in_a_tile_of_the_user_and_blocks_that_a_branch_skips(some_device):
    text = varied(
        (QUERIES, "own[r, d]"),
        ("reg top", "reg own: T[ROWS, D] = q[h, i:+ROWS]\nreg top"),
        ("0:min(L, i + ROWS + L - S):KEYS {", "0:L:KEYS { if j < i + ROWS + L - S {"),
        ("copy top = next", "copy top = next }"),
    )
    check(text, some_device, causal, D=40)


def test_a_tile_of_several_heads(some_device):
    text = varied(
        ("[H, S, D]", "[H, 4, S, D]"),
        ("f32[ROWS", "f32[4, ROWS"),
        ("[h, i:+ROWS]", "[h, :, i:+ROWS]"),
        ("[r]", "[g, r]"),
        ("[r, ", "[g, r, "),
    )
    q, k, v = triple((2, 4), 40, 100, 32, shared=(2, 1))
    got = tk.loads(text, device=some_device, defines={"D": 32, "ROWS": 32}).attention(q, k[:, 0], v[:, 0], 0.2)
    assert_close(got, reference(q, k, v, is_causal="lower_right", scale=0.2))
    assert "loaded once, into registers" in emitted(text, "gfx942", "tiles", ROWS=32)


def test_a_factor_that_the_loop_changes_is_loaded_each_time(some_device):
    text = """
    kernel k(inout a: f16[64, 32], b: f16[N, 32], out c: f32[64, 32]) {
      grid z in 0:1 {
        reg acc: f32[64, 32] = 1
        for j in 0:N:32 {
          gemm acc[r, n] = acc[r, n] * 2 + dot(a[r, d], b[j:+32][n, d])
          copy a = a + 1
        }
        copy c = acc
      }
    }"""
    a, b = (np.random.default_rng(0).integers(-2, 3, (rows, 32)).astype(np.float16) for rows in (64, 96))
    want = np.ones((64, 32))
    for turn, part in enumerate(b.reshape(3, 32, 32)):
        want = want * 2 + (a.astype(np.float64) + turn) @ part.T
    np.testing.assert_array_equal(tk.loads(text, device=some_device).k(a, b), want)


def test_paged_decoding_ignores_unused_slots(some_device):
    lengths, table = np.array([70, 0, 131], np.int32), np.random.default_rng(0).permutation(27).reshape(3, 9)
    q, k, v = triple((3, 2), 4, 9 * 16, 32)
    caches = [np.empty((27, 2, 16, 32), q.dtype) for _ in range(2)]
    seen = np.arange(9 * 16) < lengths[:, None, None, None]
    for cache, each in zip(caches, (k, v)):
        cache[table] = np.where(seen.swapaxes(2, 3), each, np.nan).reshape(3, 2, 9, 16, 32).swapaxes(1, 2)
    decode = tk.load(EXAMPLES / "paged_decoding.tk", device=some_device, defines={"D": 32}).decode
    assert_close(decode(q, *caches, table.astype(np.int32), lengths, 0.2), reference(q, k, v, seen, scale=0.2))


@pytest.mark.parametrize(("target", "lds_bytes"), [("gfx942", 32 << 10), ("gfx1201", 32 << 10)])
def test_depth_128_takes_lds_only_for_keys_and_values(target, lds_bytes):
    used = resources(CAUSAL, target)
    assert used["private_segment_fixed_size"] == used["sgpr_spill_count"] == used["vgpr_spill_count"] == 0
    assert used["group_segment_fixed_size"] == lds_bytes


def test_products_stay_ahead_of_a_store_that_some_threads_skip():
    assert resources(CAUSAL, "gfx1100", D=80)["private_segment_fixed_size"] == 0


@pytest.mark.parametrize(
    ("rows", "keys", "block", "depth"), [(128, 128, 256, 128), (192, 64, 384, 64), (64, 64, 128, 96)]
)
def test_many_tiles_on_a_gpu(rows, keys, block, depth, one_device):
    """Persistent workgroups, clusters and turns, with ragged edges."""
    if one_device.startswith("sim"):
        pytest.skip("needs a GPU")
    q, k, v = triple((70,), 760, 700, depth)
    text = varied(*masked_by("j + c < L"), ("require S <= L", ""), ("math = fast", f"math = fast, block = {block}"))
    module = tk.loads(text, device=one_device, defines={"D": depth, "ROWS": rows, "KEYS": keys})
    assert_close(module.attention(q, k, v, 0.1), reference(q, k, v, scale=0.1))
