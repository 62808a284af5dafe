"""Whole-tensor reductions: which statements share a launch, and that each plan gives the reference's results."""

import re
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilekernel as tk
from reductions.kit import blank, checked, normal, numbers, run
from tilekernel.compiler import pipeline
from tilekernel.core.elements import Element
from tilekernel.core.records import Launch, Scratch
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.sim import SimDevice

SOFTMAX = """
kernel k(x: f32[M, N], inout y: f32[M, N]) {
  let e[m, n] = exp(x[m, n] - max(x[m, j]))
  compute y[m, n] = e[m, n] / sum(e[m, j]) %s
}"""


def plan_of(compiled):
    return " ".join(note for note in compiled.variant.notes if "workgroup" in note or "parts" in note)


@pytest.mark.parametrize(
    ("shape", "order", "schedule", "plan", "launches"),
    [
        ((37, 5), "C", "", "holds 8 terms", 1),
        ((9, 768), "C", "", "holds 768 terms", 1),
        ((3, 1001), "C", "with block = 192", "holds 1024 terms", 1),
        ((2, 2500), "C", "with block = 64", "streams 2048 terms", 1),
        ((70, 33), "F", "", "holds 48 terms", 1),
        ((40, 150), "F", "with block = 64", "streams 32 terms", 1),
        ((2, 33000), "C", "", "parts of 8192 terms", 3),
        ((20, 1100), "F", "", "parts of 512 terms", 3),
    ],
)
def test_a_softmax_by_each_plan(some_device, shape, order, schedule, plan, launches):
    x, y = np.asarray(normal(*shape) * 30, order=order), np.asarray(blank(*shape), order=order)
    x[0, : shape[1] - 1] = -np.inf
    x[1, 2] = np.inf
    compiled = run(SOFTMAX % schedule, some_device, rtol=1e-5, x=x, y=y)
    assert y[0, -1] == 1 and np.isnan(y[1]).all()
    assert plan in plan_of(compiled) and compiled.launches == launches


@pytest.mark.parametrize("shape", [(3, 700), (3, 0), (0, 3)])
def test_the_general_variant_takes_a_softmax_in_one_pass(one_device, shape):
    x = normal(*shape)
    x[:1] = -np.inf
    text = "kernel k(x: f32[M, N], inout y: f32[M]) { compute y[m] = sum(exp(x[m, n] - max(x[m, j]))) }"
    run(text, one_device, True, 1e-6, x=x, y=blank(shape[0]))
    assert pipeline.emit_stage(checked(text), "gfx942", None, "tiles").count('reach = "workgroup"') == 1


NORM_AND_GROUPS = """
kernel k(x: f32[M, N], inout h: f32[M, N], inout q: f32[M, N], inout scale: f32[M, ceildiv(N, 32)]) {
  compute h[m, n] = h[m, n] + x[m, n]
  let y[m, n] = h[m, n] - sum(h[m, j])
  compute scale[m, g] = max(abs(h[m, g * 32:+32][j])) + 1
  compute q[m, n] = y[m, n] / scale[m, n // 32]
}"""


@pytest.mark.parametrize("columns", [256, 300])
def test_rows_and_blocks_of_them_share_a_launch(some_device, columns):
    x, h, scale = numbers(5, columns), numbers(5, columns, seed=1), blank(5, -(-columns // 32))
    compiled = run(NORM_AND_GROUPS, some_device, x=x, h=h, q=blank(5, columns), scale=scale)
    assert (compiled.launches, compiled.scratch) == (1, [])


@pytest.mark.parametrize(
    ("body", "launches", "scratch"),
    [
        ("compute x[m, n] = x[m, n] - sum(x[m, j])", 1, []),
        ("compute y[m, n] = x[m, n] * s[m]  compute s[m] = s[m] + max(y[m, n])", 1, []),
        ("compute s[m] = sum(x[m, j])  compute s[m] = s[m] * 2  compute y[m, n] = s[m]", 1, []),
        ("let old[m, n] = x[m, n] * 2  compute x[m, n] = max(x[m, j])  compute y[m, n] = old[m, n]", 1, []),
        ("compute s[m] = sum(x[m, j])  compute y[m, n] = x[m, n] + s[M - 1 - m]", 2, []),
        ("compute y[m, n] = x[m, n] + 1  compute s[m] = sum(y[:, ::-1][m, j] * j)", 2, []),
        ("compute y[m, n] = x[m, n] - sum(x[m, j]) - max(x[i, n])", 2, ["reduction"]),
        ("compute x[m, n] = sum(x[(m + 1) % M, j])", 2, ["reduction"]),
    ],
)
@pytest.mark.parametrize("block", [256, 2], ids=["held", "streamed"])
def test_statements_share_a_launch_only_within_rows(one_device, body, launches, scratch, block):
    body = re.sub(r"(  (?=compute)|$)", f" with block = {block} ", body)
    text = f"kernel k(inout x: f32[M, N], inout y: f32[M, N], inout s: f32[M]) {{ {body} }}"
    compiled = run(text, one_device, x=numbers(6, 130), y=blank(6, 130), s=numbers(6))
    if block == 256:
        assert (compiled.launches, compiled.scratch) == (launches, scratch)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_result_may_overlap_its_source(one_device, shift):
    whole = numbers(9, 100)
    before, x, y = whole.copy(), whole[:8], whole[shift : shift + 8]
    text = "kernel k(x: f32[M, N], inout y: f32[M, N]) { compute y[m, n] = x[m, n] - sum(x[m, j]) }"
    tk.loads(text, device=one_device).k(x, y)
    assert (y == before[:8] - before[:8].sum(1, keepdims=True)).all()


def test_a_streamed_row_is_not_overwritten_under_another_name_before_its_last_pass(one_device):
    text = """kernel k(x: f32[M, N], inout y: f32[M, N], inout s: f32[M]) {
      let total[m] = sum(x[m, j]) with block = 2
      let top[m] = max(x[m, n] - total[m])
      let spread[m] = sum(abs(x[m, n] - top[m]))
      compute y[m, n] = total[m]
      compute s[m] = spread[m]
    }"""
    x = numbers(3, 130)
    assert run(text, one_device, x=x, y=x, s=blank(3)).launches == 1


NORM_AND_TURN = """
kernel k(inout q: f32[M, H, 2 * HALF], c: f32[M, HALF], inout wide: f32[M, H, W]) {
  let y[m, h, d] = q[m, h, d] - sum(q[m, h, j])
  compute q[:, :, :HALF][m, h, d] = y[:, :, :HALF][m, h, d] * c[m, d] - y[:, :, HALF:][m, h, d]
  compute q[:, :, HALF:][m, h, d] = y[:, :, HALF:][m, h, d] * c[m, d] + y[:, :, :HALF][m, h, d]
  compute wide[m, h, w] = y[m, h, w // 2] + w
}"""


@pytest.mark.parametrize("half", [64, 21, 600])
def test_statements_over_other_axes_of_the_same_rows_share_the_launch(some_device, half):
    given = {"q": numbers(3, 5, 2 * half), "c": numbers(3, half), "wide": blank(3, 5, 2 * half + 9)}
    compiled = run(NORM_AND_TURN, some_device, **given)
    assert (compiled.launches, compiled.scratch) == (1, [])


def test_long_reductions_of_one_tensor_share_their_pass(one_device):
    text = """kernel k(x: f32[B, C, N], inout mean: f32[C], inout top: f32[C]) {
      compute mean[c] = sum(x[b, c, n]) / N
      compute top[c] = max(x[b, c, n])
    }"""
    assert run(text, one_device, x=numbers(9, 2, 4000), mean=blank(2), top=blank(2)).launches == 2


@pytest.mark.parametrize("kind", ["f16", "i8", "c64"])
def test_a_product_of_two_rows_is_a_sum(one_device, kind):
    text = f"""kernel k(x: {kind}[M, N], w: {kind}[M, N], inout y: c64[M]) {{
      gemm y[m] = dot(x[m, j], w[m, j]) + dot(x[m, j], x[m, j])
    }}"""
    x, w = (numbers(5, 300, element=Element(kind), seed=seed) for seed in (0, 1))
    compiled = run(text, one_device, x=x, w=w, y=blank(5, element=Element.C64))
    assert compiled.launches == 1 and "holds" in plan_of(compiled)


def test_axes_that_do_not_merge_are_still_read_as_vectors():
    text = "kernel k(x: f32[A, B, C], inout y: f32[B]) { compute y[b] = sum(x[a, b, c]) }"
    for shape in ((7, 3, 20), (7, 3, 21)):
        compiled = run(text, "sim:gfx942", x=numbers(*shape), y=blank(3))
        assert "load <4 x i32>" in compiled.variant.llvm or "load <4 x float>" in compiled.variant.llvm


def test_a_stencil_is_written_out(one_device):
    text = """kernel k(x: f32[H + 2, W + 2], w: f32[3, 3], inout y: f32[H, W], inout p: i64[H, W]) {
      compute y[i, j] = sum(x[i + r, j + c] * w[r, c])
      compute p[i, j] = argmax(x[i + 1, j:+3][c])
    }"""
    given = {"x": numbers(9, 42), "w": numbers(3, 3), "y": blank(7, 40), "p": blank(7, 40, element=Element.I64)}
    compiled = run(text, one_device, **given)
    assert (compiled.launches, compiled.scratch, plan_of(compiled)) == (1, [], "")


@pytest.mark.parametrize("columns", [100, 2900, 9000])
@pytest.mark.parametrize("positions", ["m, j", "j, m"])
def test_an_invariant_row_has_the_same_bits_in_any_batch_and_variant(some_device, columns, positions):
    shape = positions.upper().replace("J", "N")
    text = (
        f"kernel k(x: f32[{shape}], inout y: f32[M]) {{ compute y[m] = sum(x[{positions}]) with reduce = invariant }}"
    )
    x, results = normal(70 if columns < 9000 else 9, columns), set()
    for rows, general in ((np.s_[:], False), (np.s_[3:4], False), (np.s_[3:6], True)):
        part, y = np.ascontiguousarray(x[rows] if positions == "m, j" else x[rows].T), blank(len(x[rows]))
        run(text, some_device, general, 1e-4, x=part, y=y)
        results.add(y[3 - (rows.start or 0)].tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("shape", "schedule"), [((5, 577), ""), ((3, 4095), "with block = 64"), ((2, 33001), "")])
def test_rows_are_skewed_to_whole_vectors_on_a_chip_that_needs_it(monkeypatch, shape, schedule):
    monkeypatch.setitem(TARGETS, "gfx942", replace(TARGETS["gfx942"], unaligned_access=False))
    compiled = run(SOFTMAX % schedule, "sim:gfx942", rtol=1e-5, x=normal(*shape), y=blank(*shape))
    assert re.search(r"load <4 x \w+>, ptr addrspace\(1\) \S+, align 16", compiled.variant.llvm)


LAYER = """
fn square(x) = x * x
kernel norm(x: bf16[M, N], inout h: bf16[M, N], w: bf16[N], out q: f8e4m3fn[M, N], out scale: f32[M]) {
  compute h[m, n] = h[m, n] + x[m, n]
  let y[m, n] = h[m, n] * rsqrt(sum(square(h[m, j])) / N + 1e-6) * w[n]
  compute scale[m] = max(abs(y[m, n])) / 448
  compute q[m, n] = y[m, n] / scale[m]
}
kernel softmax(x: bf16[M, N], out y: bf16[M, N]) {
  let e[m, n] = exp(x[m, n] - max(x[m, j]))
  compute y[m, n] = e[m, n] / sum(e[m, j])
}
kernel blocks(x: bf16[M, N], out q: f8e4m3fn[M, N], out turned: f8e4m3fn[N, M],
              out scale: f32[ceildiv(M, 128), ceildiv(N, 128)]) {
  compute scale[i, j] = max(abs(x[i * 128:+128, j * 128:+128][r, c])) / 448
  compute q[m, n] = x[m, n] / scale[m // 128, n // 128]
  reorder turned[n, m] = q[m, n]
}"""


@pytest.mark.parametrize(
    ("name", "columns", "target"),
    [("norm", 7168, "gfx942"), ("norm", 32768, "gfx1201"), ("softmax", 151936, "gfx950"), ("blocks", 7168, "gfx1250")],
)
def test_large_jobs_are_one_launch_with_no_scratch_memory_and_no_spills(name, columns, target):
    kernel = checked(LAYER, name)
    example = pipeline.typical_example(kernel.interface, target, {"M": 4096, "N": columns})
    variant = pipeline.compile_variant(kernel, target, example, checked=True)
    assert [type(step) for step in variant.steps if isinstance(step, Launch | Scratch)] == [Launch]
    assert "private_segment_fixed_size: 0" in pipeline.emit_stage(kernel, target, example, "asm")


def test_each_input_is_read_once():
    x, h, w = (normal(*shape, dtype=bfloat16) for shape in ((8, 1024), (8, 1024), (1024,)))
    with (device := SimDevice("gfx942")).counting() as counters:
        tk.loads(LAYER, device=device).norm(x, h, w)
    assert counters.total.global_read == x.nbytes + h.nbytes + len(x) * w.nbytes


def test_the_widest_statement_decides_how_much_a_thread_holds():
    kernel = checked("""kernel k(x: f32[M, N], out top: f32[M], out total: f64[M]) {
      compute top[m] = max(x[m, n])
      compute total[m] = sum(f64(x[m, n]))
    }""")
    example = pipeline.typical_example(kernel.interface, "sm_90", {"M": 4096, "N": 32768})
    assert "streams 4096 terms" in pipeline.emit_stage(kernel, "sm_90", example, "threads")


def test_an_invariant_sum_over_a_constant_empty_axis(some_device):
    text = "kernel k(x: f32[M, 0], out y: f32[M]) { compute y[m] = sum(x[m, j]) + 1 with reduce = invariant }"
    assert tk.loads(text, some_device).k(np.zeros((3, 0), np.float32)).tolist() == [1, 1, 1]
