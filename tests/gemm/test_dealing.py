"""Loops whose accesses are dealt out among their products give the right sums, and keep that order in the assembly."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import checked_example, exact, whole_numbers
from tilekernel.compiler import pipeline
from tilekernel.compiler.codegen.checker.functions import functions_of
from tilekernel.compiler.codegen.timing.main_loop import main_loop
from tilekernel.core.elements import Element

TWO_PRODUCTS = """kernel k(a: f16[M, K], b: f16[N, K], d: f16[N, K], out c: f32[M, N]) {
  gemm c[m, n] = dot(a[m, k], b[n, k]) - 2 * dot(a[m, k], d[n, k]) with tile = [32, 64, 32], block = 32, stages = 2
}"""
SCALED = """kernel k(
  a: f8e4m3fn[M, K], sa: f8e8m0fnu[M, K // 32], b: f8e4m3fn[N, K], sb: f8e8m0fnu[N, K // 32], out c: f32[M, N]
) {
  require K % 32 == 0
  gemm c[m, n] = dot(a[m, k] * sa[m, k // 32], b[n, k] * sb[n, k // 32]) with tile = [64, 128, 128], block = 32
}"""
PLAIN = "kernel k(a: f16[M, K], b: f16[N, K], out c: f16[M, N]) { gemm c[m, n] = dot(a[m, k], b[n, k]) }"


def dealt(text, target):
    assert "tk.priority" in pipeline.emit_stage(*checked_example(text, target, {}), "threads")
    return tk.loads(text, device=f"sim:{target}").k


@pytest.mark.parametrize("depth", [208, 16], ids=["both loops", "only the tail"])
def test_products_that_share_an_operand(depth):
    a, b, d = (whole_numbers(np.random.default_rng(seed), "f16", 40, depth) for seed in range(3))
    assert_array_equal(dealt(TWO_PRODUCTS, "gfx1250")(a, b, d), exact(a) @ exact(b - 2 * d).T)


@pytest.mark.parametrize(("target", "depth"), [("gfx1100", 16), ("gfx1201", 32)])
def test_one_slot_that_a_workgroup_fills_for_several_tiles(target, depth):
    text = f"{PLAIN[:-1]} with tile = [64, 64, {depth}], block = 64, stages = 1, split = tiles, groups = 1 }}"
    a, b = (whole_numbers(np.random.default_rng(rows), "f16", rows, 104) for rows in (100, 60))
    assert_array_equal(dealt(text, target)(a, b), exact(a) @ exact(b).T)


def test_scales_that_lie_in_both_halves_of_a_wave():
    rng = np.random.default_rng(0)
    values = [whole_numbers(rng, "f8e4m3fn", rows, 512) for rows in (64, 128)]
    scales = [np.exp2(rng.integers(-2, 3, (rows, 16))).astype(Element("f8e8m0fnu").dtype) for rows in (64, 128)]
    a, b = (exact(each) * exact(scale).repeat(32, axis=1) for each, scale in zip(values, scales))
    assert_array_equal(tk.loads(SCALED, device="sim:gfx1250").k(values[0], scales[0], values[1], scales[1]), a @ b.T)


@pytest.mark.parametrize(("target", "side", "sums"), [("gfx1100", 4096, 0), ("gfx1250", 8192, 2)])
def test_the_default_loop(target, side, sums):
    """A ring of three slots costs an addition for each operand."""
    (function,) = functions_of(pipeline.emit_stage(*checked_example(PLAIN, target, dict.fromkeys("MNK", side)), "asm"))
    kinds = {"wmma": "W", "lds_read": "r", "valu": "v", "barrier": "<", "barrier_wait": ">"}
    code = main_loop(function).code
    order = "".join(next((kinds[kind] for kind in kinds if kind in each.traits), "") for each in code)
    assert order.count("v") <= sums and order.count("rW") >= order.count("W") // 2 and "r" * 7 not in order
    assert "<WW>" in order or target == "gfx1100"
    drains = [each for each in code if re.search(r"lgkmcnt\(0\)|dscnt 0x0", each.text)]
    assert len(drains) <= 2 * order.count("<")
