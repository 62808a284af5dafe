"""Scales that are applied to sums: between the matrix instructions of a loop, or in its epilogue."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gemm.kit import checked_example, exact, load, notes_of, whole_numbers
from tilekernel.compiler import pipeline
from tilekernel.compiler.codegen.checker import check_assembly
from tilekernel.explain.report import build_report
from tilekernel.source import Source

FP8 = {"gfx942": "f8e4m3fnuz", "gfx950": "f8e4m3fn"}
LEFT = "a[m, k] * sa[m, k // 128]"
rng = np.random.default_rng(0)


def blocks(kind, rows, schedule="", products=1, result="f32"):
    """With a scale for each 1 x 128 of `a`, and for each `rows` x 128 of the weights."""
    dots = (f"dot({LEFT}, b[{p}, n, k] * sb[{p}, n // {rows}, k // 128])" for p in range(products))
    return f"""kernel k(a: {kind}[M, K], sa: f32[M, ceildiv(K, 128)], b: {kind}[{products}, N, K],
                        sb: f32[{products}, ceildiv(N, {rows}), ceildiv(K, 128)], out c: {result}[M, N]) {{
      gemm c[m, n] = {" - ".join(dots)} {schedule and "with"} {schedule}
    }}"""


@pytest.mark.parametrize(
    ("target", "rows", "products", "sizes", "schedule"),
    [
        ("gfx950", 128, 1, (100, 200, 656), "tile = [128, 256, 128], block = 512, stages = 2"),
        ("gfx942", 1, 2, (20, 40, 592), "tile = [32, 32, 256], block = 128, stages = 2"),
    ],
)
def test_block_scales(target, rows, products, sizes, schedule):
    (m, n, k), kind = sizes, FP8[target]
    a, b, runs = whole_numbers(rng, kind, m, k), whole_numbers(rng, kind, products, n, k), -(-k // 128)
    sa, sb = whole_numbers(rng, "f32", m, runs), whole_numbers(rng, "f32", products, -(-n // rows), runs)
    x, y = exact(a) * sa.repeat(128, 1)[:, :k], exact(b) * sb.repeat(rows, 1).repeat(128, 2)[:, :n, :k]
    kernel = load(blocks(kind, rows, f"{schedule}, split = tiles", products), f"sim:{target}").k
    assert_array_equal(kernel(a, sa, b, sb), x @ (y[0] - y[1:].sum(0)).T)


@pytest.mark.parametrize(("target", "products"), [("gfx942", 1), ("gfx950", 2)])
def test_the_default_loop_of_a_large_product(target, products):
    source = Source.of(blocks(FP8[target], 128, products=products, result="bf16"), "k.tk")
    facts = source.typical_example("k", target, dict.fromkeys("MNK", 8192))
    report = build_report(source, "k", target, facts, False, True)
    assert report.launches[0].loop.busy >= 0.9 and report.launches[0].registers.spilled_bytes == 0
    assert not check_assembly("\n".join(line.text for line in report.stages["asm"]))


def constant_scales(kind, schedule):
    return f"""kernel k(a: {kind}[M, K], sa: f32[M], b: {kind}[N, K], sb: bf16[N], out c: f32[M, N]) {{
      gemm c[m, n] = dot(a[m, k] * sa[m], b[n, k] * sb[n]) with {schedule}
    }}"""


def test_constant_scales_are_loaded_before_the_loop_and_applied_after_it():
    text = constant_scales("i8", "tile = [64, 128, 128], stages = 4, split = tiles, groups = 2")
    code = pipeline.emit_stage(*checked_example(text, "gfx950", {"M": 70, "N": 150, "K": 256}), "threads")
    assert (
        code.rindex('buffer = "sa"') < code.index("amdgcn.mfma") < code.rindex("amdgcn.mfma") < code.index("llvm.fmul")
    )
    a, b = whole_numbers(rng, "i8", 70, 256), whole_numbers(rng, "i8", 150, 256)
    sa, sb = whole_numbers(rng, "f32", 70), whole_numbers(rng, "bf16", 150)
    assert_array_equal(load(text, "sim:gfx950").k(a, sa, b, sb), exact(a) @ exact(b).T * np.outer(sa, exact(sb)))


def test_an_empty_sum_is_zero_whatever_its_scales():
    text = constant_scales("f16", "split = tiles").replace("* sb[n]", "* (1 / sb[n])")
    empty, kernel = np.zeros((3, 0), np.float16), load(text, "sim:gfx1100").k
    assert_array_equal(kernel(empty, np.full(3, np.inf, np.float32), empty, whole_numbers(rng, "bf16", 3)), 0)


@pytest.mark.parametrize(("kind", "schedule", "depth"), [("i8", "split = 1", 1 << 17), ("f16", "reduce = atomic", 512)])
def test_constant_scales_stay_in_the_loop_if_an_epilogue_would_be_wrong(kind, schedule, depth):
    assert "applied to its partial sums" in notes_of(constant_scales(kind, schedule), "gfx942", M=16, N=16, K=depth)
