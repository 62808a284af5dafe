"""Quantised and shuffled weights travel as they are stored, and threads unpack them."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import checked_example, exact, load, notes_of, whole_numbers
from tilekernel.compiler import pipeline
from tilekernel.compiler.codegen.checker import check_assembly
from tilekernel.core.elements import Element
from tilekernel.explain.machine_code import registers_of
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.targets.table import TARGETS
from tilekernel.passes.threads.matrix import register_unit

LAYOUTS = """
layout awq[n] = [n // 8, n % 2, n % 8 // 2]
layout gptq[k, n] = [k // 8, n, k % 8]
layout blocks4[n, k] = [n // 16, k // 32, n % 16, k % 32]
layout blocks8[n, k] = [n // 16, k // 32, k % 32 // 16, n % 16, k % 16]
"""
SCALED = "kernel k(x: {T}[M, K], w: {W}[N, K]{order}, s: {S}[N, K // {G}], out y: f32[M, N]) {{ {body} }}"
ROUNDED = "gemm y[m, n] = dot(x[m, k], {T}(w[n, k] * s[n, k // {G}])){more}"
WITH_ZEROS = """kernel k(x: {T}[M, K], w: u4[K, N] as {order}, z: u4[K // 32, N] as awq,
    s: {T}[K // 32, N], out y: f32[M, N]) {{
  gemm y[m, n] = dot(x[m, k], {T}((w[k, n] - z[k // 32, n]) * s[k // 32, n])){more}
}}"""
BARE = "kernel k(x: {T}[M, K], w: {W}[N, K]{order}, out y: f32[M, N]) {{ gemm y[m, n] = dot(x[m, k], w[n, k]){more} }}"
UNPACKED, DIRECT = "w stays in LDS as it is stored, and is unpacked", "w goes straight to registers, past LDS"
THIN = " with tile = [16, 64, 128], block = 128, stages = 2"


def scaled(element, kind, scale, group, more="", order=""):
    names = {"T": element, "W": kind, "S": scale, "G": group, "more": more, "order": order}
    return LAYOUTS + SCALED.format(**names, body=ROUNDED.format(**names))


def codes(rng, kind, *shape):
    """Of every finite value."""
    element = Element(kind)
    values = rng.integers(0, 1 << element.bits, shape, np.uint8).view(element.dtype)
    return np.where(np.isfinite(exact(values)), values, np.zeros_like(values))


def stored(values, digits=None, order=None):
    """As the kernel takes them: with their axes cut into `digits`, those in `order`, and packed."""
    moved = np.ascontiguousarray(values.reshape(digits).transpose(order)).reshape(values.shape) if order else values
    if not any(each.is_packed and each.dtype == values.dtype for each in Element):
        return moved
    nibbles = moved.view(np.uint8) & 15
    return nibbles[:, 0::2] | nibbles[:, 1::2] << 4


def picks(element, depth):
    """Each row picks one term, so every weight that it picks shows with all of its bits."""
    return np.eye(depth, dtype=Element(element).dtype)[np.random.default_rng(depth).permutation(depth)[:24]]


def rounded(values, element):
    return exact(values.astype(np.float32).astype(Element(element).dtype))


def run(text, chip, route, *arguments, **sizes):
    assert route in notes_of(text, chip, **sizes)
    return load(text, f"sim:{chip}").k(*arguments)


@pytest.mark.parametrize(
    ("chip", "element", "kind", "scale", "group"),
    [
        ("gfx942", "f16", "i4", "f16", 32),
        ("gfx950", "bf16", "f4e2m1fn", "f8e8m0fnu", 32),
        ("gfx1100", "f16", "f4e2m1fn", "f8e4m3fn", 16),
        ("gfx1201", "f16", "f8e4m3fn", "f32", 64),
        ("gfx1250", "bf16", "u8", "bf16", 64),
    ],
)
def test_each_weight_has_the_bits_that_the_language_gives_it(chip, element, kind, scale, group):
    rng, (n, k) = np.random.default_rng(0), (70, 192)
    x, w = picks(element, k), codes(rng, kind, n, k)
    s = (rng.random((n, k // group)) + 0.5).astype(Element(scale).dtype)
    got = run(scaled(element, kind, scale, group, THIN), chip, UNPACKED, x, stored(w), s, M=24, N=n, K=k)
    assert_array_equal(got, exact(x) @ rounded(exact(w) * exact(s).repeat(group, 1), element).T)


def test_a_scale_that_is_nan_stays_so_where_bf16_is_rounded_by_hand():
    x, w = picks("bf16", 64), stored(np.ones((16, 64), Element.I4.dtype))
    s = np.full((16, 1), 0x7FFFFFFF, np.uint32).view(np.float32)
    assert np.isnan(run(scaled("bf16", "i4", "f32", 64), "gfx942", UNPACKED, x, w, s, M=24)).all()


@pytest.mark.parametrize(
    ("scale", "value", "depth", "total"),
    [("(1 / s[n, k // 32])", 2, 160, 80), ("s[n, 0]", np.inf, 160, np.inf), ("s[n, k // 32]", np.inf, 42, np.inf)],
)
def test_no_scale_counts_past_the_end_of_the_sum(scale, value, depth, total):
    text = f"""kernel k(x: f16[M, K], w: i8[N, K], s: f16[N, G], out y: f32[M, N]) {{
      gemm y[m, n] = dot(x[m, k], f16(w[n, k] * {scale})){THIN}
    }}"""
    x, w, s = np.ones((3, depth), "f2"), np.ones((16, depth), "i1"), np.full((16, 5), value, "f2")
    assert_array_equal(load(text, "sim:gfx942").k(x, w, s), total)


def with_zeros(chip, element, order, more):
    rng, (n, k) = np.random.default_rng(1), (96, 160)
    x, w, z = picks(element, k), codes(rng, "u4", k, n), codes(rng, "u4", k // 32, n)
    s = rng.normal(size=z.shape).astype(x.dtype)
    awq = (-1, n // 8, 4, 2), (0, 1, 3, 2)
    given = stored(w, *(awq if order == "awq" else ((k // 8, 8, n), (0, 2, 1)))), stored(z, *awq), s
    text = LAYOUTS + WITH_ZEROS.format(T=element, order=order, more=more)
    want = rounded((exact(w) - exact(z).repeat(32, 0)) * exact(s).repeat(32, 0), element)
    assert_array_equal(load(text, f"sim:{chip}").k(x, *given), exact(x) @ want)
    return notes_of(text, chip, M=24, N=n, K=k)


@pytest.mark.parametrize(("chip", "element", "order"), [("gfx950", "f16", "awq"), ("gfx90a", "bf16", "gptq")])
def test_checkpoints_with_zero_points(chip, element, order):
    assert "is unpacked" in with_zeros(chip, element, order, THIN)


def test_what_wgmma_takes(monkeypatch):
    """Its lanes take pairs of terms in turn, and its scales come through LDS."""
    monkeypatch.setattr(register_unit, "_widest_run", lambda product: 2)
    monkeypatch.setattr(register_unit.RegisterUnit, "_route", lambda _, feed, f: replace(feed, lds_layout=LdsLayout()))
    notes = with_zeros("gfx1250", "bf16", "gptq", f"{THIN}  # as wgmma")
    assert "the copy of z to LDS goes via tdm" in notes and "the copy of s to LDS goes via tdm" in notes


@pytest.mark.parametrize(
    ("chip", "element", "kind", "order", "route"),
    [
        ("gfx950", "f8e4m3fn", "f8e4m3fn", "blocks8", DIRECT),
        ("gfx942", "f16", "i4", "blocks4", DIRECT),
        ("gfx950", "f4e2m1fn", "f4e2m1fn", "blocks4", DIRECT),
        ("gfx1201", "i8", "i4", "", UNPACKED),
    ],
)
def test_weights_with_no_scales(chip, element, kind, order, route):
    rng, (m, n, k) = np.random.default_rng(2), (9, 80, 320)
    x, w = whole_numbers(rng, element, m, k), whole_numbers(rng, kind, n, k)
    terms = 32 if order == "blocks4" else 16
    given = stored(w, (n // 16, 16, -1, terms), (0, 2, 1, 3) if order else None)
    text = LAYOUTS + BARE.format(T=element, W=kind, order=order and f" as {order}", more=THIN)
    assert_array_equal(run(text, chip, route, stored(x), given, M=m, N=n, K=k), exact(x) @ exact(w).T)


def test_a_grid_with_an_expert_from_data_and_a_sum_that_ends_within_a_tile():
    text = """kernel k(x: f16[M, K], w: i4[E, N, K], s: f16[E, N], expert: i32[B], out y: f32[B, M, N]) {
      grid b in 0:B, j in 0:N:64 with block = 128 {
        let e = expert[b]
        gemm y[b, 0:+16, j:+64][m, n] = dot(x[0:+16, :][m, k], f16(w[e, j:+64, :][n, k] * s[e, j:+64][n]))
      }
    }"""
    rng, expert = np.random.default_rng(3), np.array([1, 5, 0], np.int32)
    x, w, s = whole_numbers(rng, "f16", 5, 80), codes(rng, "i4", 2 * 70, 80), whole_numbers(rng, "f16", 2, 70)
    got = run(text, "gfx942", UNPACKED, x, stored(w).reshape(2, 70, -1), s, expert, M=5, N=70, K=80, E=2, B=3)
    want = exact(x) @ (exact(w).reshape(2, 70, -1) * s[..., None]).transpose(0, 2, 1)
    assert_array_equal(got, [want[1], 0 * want[0], want[0]])


def test_an_invariant_sum_has_the_bits_of_the_variant_that_unpacks_nothing():
    rng, text = np.random.default_rng(4), scaled("f16", "i4", "f16", 64, " with reduce = invariant")
    x, s = rng.normal(size=(8, 128)).astype("f2"), rng.normal(size=(16, 2)).astype("f2")
    w = stored(codes(rng, "i4", 16, 128))
    assert_array_equal(run(text, "gfx942", UNPACKED, x, w, s, K=128), load(text, "sim:gfx942", general=True).k(x, w, s))


def test_an_invariant_sum_of_two_narrow_operands_under_any_tile():
    rng, text = np.random.default_rng(6), "with reduce = invariant, tile = [{}, 64, 64]"
    x, w = codes(rng, "f8e4m3fn", 9, 128), codes(rng, "f8e4m3fn", 20, 128)
    sources = (BARE.format(T="f8e4m3fn", W="f8e4m3fn", order="", more=f" {text.format(rows)}") for rows in (16, 128))
    assert_array_equal(*(load(source, "sim:gfx90a").k(x, w) for source in sources))


@pytest.mark.parametrize(
    ("operand", "reason"),
    [
        ("w[n, k] * w[n, k]", "it is not `(code - zero) * scale`"),
        ("w[rows[n], k] * s[n, 0]", "it is gathered"),
        ("w[n, k] * s[n, k // 8]", "its terms do not fall into whole groups of 16"),
    ],
)
def test_the_notes_say_why_weights_are_widened(operand, reason):
    text = f"""kernel k(x: f16[M, K], w: i4[N, K], s: f16[N, G], rows: i32[N], out y: f32[M, N]) {{
      gemm y[m, n] = dot(x[m, k], f16({operand})) with tile = [16, 64, 64]
    }}"""
    assert f"w passes through registers into LDS as f16, and not as it is stored: {reason}" in notes_of(text, "gfx942")


def test_products_that_share_a_loop_are_unpacked_together_or_not_at_all():
    text = """kernel k(x: f16[M, K], w: i4[N, K], u: {}[N, K], out y: f32[M, N]) {{
      gemm y[m, n] = dot(x[m, k], w[n, k]) * dot(x[m, k], u[n, k]) with tile = [64, 64, 64]
    }}"""
    assert notes_of(text.format("i4"), "gfx942", M=64).count("is unpacked") == 2
    assert "a product beside it has operands that are stored otherwise" in notes_of(text.format("f16"), "gfx942", M=64)


def test_a_given_tile_is_turned_round_for_wgmma():
    notes = notes_of(scaled("f16", "i4", "f16", 128, THIN), "sm_90")
    assert UNPACKED in notes and "m64n16k16" in notes and "the copy of w to LDS goes via tdm" in notes


@pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
def test_the_code_of_a_layer_is_clean(chip):
    kernel, _, example = checked_example(scaled("f16", "i4", "f16", 128), chip, {"M": 256, "N": 14336, "K": 4096})
    assembly = pipeline.emit_stage(kernel, chip, example, "asm")
    assert not check_assembly(assembly)
    assert not any(each.spilled_bytes for each in registers_of(assembly, TARGETS[chip]).values())


@pytest.mark.parametrize("kind", ["i4", "f4e2m1fn"])
def test_the_operation_that_packs_and_unpacks(kind):
    values = codes(np.random.default_rng(5), kind, 3, 10)
    packed = tk.ops.copy(values.astype(np.float32), kind, device="sim:gfx942")
    assert_array_equal(packed, stored(values))
    assert_array_equal(tk.ops.copy(packed, src_dtype=kind, device="sim:gfx942"), exact(values))
    with pytest.raises(tk.LaunchError, match="must be f4e2m1fn, i4 or u4"):
        tk.ops.copy(packed, src_dtype="f16")
