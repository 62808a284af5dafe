"""Reductions in a grid: through registers, lanes and LDS, from whatever layout the terms have."""

import numpy as np
import pytest

from reductions.kit import blank, checked, numbers, run
from tilekernel.compiler import pipeline
from tilekernel.core.elements import Element
from tilekernel.runtime.sim import SimDevice

BOTH_WAYS = """
kernel k(x: f32[{0}, {1}], inout rows: f32[{0}], inout columns: i64[{1}]) {{
  grid g in 0:1 with block = {2} {{
    reg t: f32[{0}, {1}]
    reorder t[r, c] = x[r, c] {3}
    compute rows[r] = sum(t[r, c])
    compute columns[c] = argmax(t[r, c])
  }}
}}"""


@pytest.mark.parametrize(
    ("shape", "block", "schedule"),
    [
        ((8, 256), 256, ""),
        ((5, 100), 192, ""),
        ((70, 3), 40, ""),
        ((32, 64), 256, "with sub = [1, 1], threads = [32, 8], thread_order = [1, 0]"),
        ((24, 36), 128, "with sub = [2, 3], threads = [6, 12]"),
        ((7, 96), 256, "with sub = [1, 1]"),
    ],
)
def test_any_layout_is_folded_along_either_axis(some_device, shape, block, schedule):
    x, rows, columns = numbers(*shape) - 5, blank(shape[0]), blank(shape[1], element=Element.I64)
    run(BOTH_WAYS.format(*shape, block, schedule), some_device, x=x, rows=rows, columns=columns)
    assert (rows == x.sum(1)).all() and (columns == x.argmax(0)).all()


SCORES = """
kernel k(a: f16[64, 32], b: f16[64, 32], inout y: f32[64, 64]) {
  grid g in 0:1 {
    let s[r, c] = dot(a[r, d], b[c, d])
    compute y[r, c] = s[r, c] - max(s[r, j]) + sum(s[i, c])
  }
}"""


def test_the_sums_of_a_matrix_instruction_are_folded_where_they_lie(device):
    a, b = (numbers(64, 32, element=Element.F16, seed=seed) for seed in (0, 1))
    run(SCORES, device, a=a, b=b, y=(y := blank(64, 64)))
    s = a.astype(np.float32) @ b.T
    assert (y == s - s.max(1, keepdims=True) + s.sum(0)).all()


ROW = "kernel k(x: f32[M, 64], out y: f32[M]) { grid m in 0:M with block = 64 { compute y[m] = sum(x[m, j]) } }"


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("gfx942", ["v_add_f32_dpp", "row_half_mirror", "ds_swizzle_b32"]),
        ("gfx950", ["v_permlane16_swap", "v_permlane32_swap"]),
        ("gfx1201", ["row_xmask:4", "v_permlanex16"]),
        ("sm_90", ["shfl.sync.bfly"]),
    ],
)
def test_lanes_meet_by_the_chips_own_instructions(target, instructions):
    assembly = pipeline.emit_stage(checked(ROW), target, None, "asm")
    assert [each for each in instructions if each not in assembly] == []
    assert "atom" not in assembly


def test_a_row_of_any_length_is_reduced_once_and_may_be_overwritten():
    text = """fn twice(v) = v * 2
    kernel k(inout x: f32[M, N]) {
      grid m in 0:M { compute x[m, n] = exp(twice(x[m, n]) - max(twice(x[m, j]))) / sum(abs(twice(x[m, j]))) }
    }"""
    x = numbers(2, 5000)
    with (device := SimDevice("gfx942")).counting() as counters:
        run(text, device, rtol=1e-5, x=x)
    assert counters.total.global_read == 3 * x.nbytes
