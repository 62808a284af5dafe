"""Products with a sliding window among their operands, and those whose summed axes do not merge."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gemm.convolutions import check, convolution, convolved, windows
from gemm.kit import checked_example, exact, load, notes_of, whole_numbers
from tilekernel.compiler import pipeline
from tilekernel.compiler.codegen.checker import check_assembly
from tilekernel.compiler.codegen.checker.functions import functions_of
from tilekernel.compiler.codegen.timing.main_loop import main_loop
from tilekernel.core.records import Variant, WindowMapArgument
from tilekernel.passes.targets.table import TARGETS
from tilekernel.passes.tensors import pack_operands
from tilekernel.runtime import storage


@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1201", "gfx1250"])
def test_three_by_three(chip):
    check(f"sim:{chip}", (6, 5), (3, 3), (6, 5))


@pytest.mark.parametrize(
    ("chip", "image", "taps", "result", "options"),
    [
        ("gfx950", (9, 8), (3, 2), (5, 4), {"step": 2, "channels": 40, "clause": "split = 4"}),
        ("gfx942", (9, 8), (3, 3), (4, 3), {"step": 3, "dilation": 2, "margin": 3, "channels": 20}),
        ("gfx950", (5, 6), (7, 7), (5, 6), {"margin": 3, "channels": 16}),  # more taps than a word has bits
        (
            "gfx950",
            (5, 6),
            (3, 3),
            (5, 6),
            {"dilation": -1, "margin": -1, "clause": "tile = [128, 128, 64], block = 512"},
        ),
        ("gfx942", (20,), (33,), (25,), {"margin": 20, "channels": 16}),
        ("gfx950", (3, 4, 3), (3, 3, 3), (3, 4, 3), {"channels": 32}),
        ("gfx90a", (6,), (3,), (6,), {"channels": 3, "clause": "tile = [16, 16, 16]"}),
        ("gfx942", (6, 5), (3, 3), (6, 5), {"channels": 16, "fill": 2}),
        ("gfx950", (6, 5), (2, 3), (7, 4), {"channels": 17, "general": True}),
    ],
)
def test_other_geometries(chip, image, taps, result, options):
    check(f"sim:{chip}", image, taps, result, **options)


def test_gradient_of_the_filter():
    text = """kernel k(x: f16[B, H, W, C], dy: f16[B, H, W, O], out dw: f32[O, 3, 3, C]) {
      gemm dw[o, r, s, c] = dot(dy[b, i, j, o], pad(x[b, i + r - 1, j + s - 1, c], 0))
    }"""
    rng = np.random.default_rng(0)
    x, dy = whole_numbers(rng, "f16", 3, 7, 5, 64), whole_numbers(rng, "f16", 3, 7, 5, 16)
    got = load(text, "sim:gfx950").k(x, dy)
    for tap, seen in windows(x, (3, 3), (7, 5)):
        assert_array_equal(got[:, *tap], np.einsum("bijo,bijc->oc", exact(dy), seen))


def sizes(side, result):
    return {"B": 64, "C": 128, "O": 256, "R0": 3, "R1": 3, "H0": side, "H1": side, "Y0": result, "Y1": result}


@pytest.mark.parametrize(("chip", "step"), [("gfx942", 2), ("gfx950", 1)])
def test_a_masked_row_takes_two_vector_instructions(chip, step):
    text = convolution(step=step, clause="tile = [256, 256, 64], split = tiles")
    assembly = pipeline.emit_stage(*checked_example(text, chip, sizes(28 * step, 28)), "asm")
    (function,) = functions_of(assembly)
    names = Counter(each.name for each in main_loop(function).code)
    vector = sum(count for name, count in names.items() if name.startswith("v_") and "mfma" not in name)
    # Half of the loads are the window's.
    assert 0 < vector <= names["buffer_load_dwordx4"] == sum(names[name] for name in names if "load" in name)
    assert "scratch_" not in assembly and not check_assembly(assembly)


def test_tma_walks_the_pixels():
    kernel, chip, example = checked_example(convolution(step=2, dilation=3, margin=2), "sm_90", sizes(57, 27))
    variant = pipeline.compile_variant(kernel, chip, example)
    (window,) = (each for each in variant.steps[-1].arguments if isinstance(each, WindowMapArgument))
    fields = (window.extents, window.lower, window.upper, window.steps)
    # The last of 27 pixels starts at 2 * 26 - 2 = 50, which is 6 before the image's last position.
    assert [[x.evaluate(example) for x in each] for each in fields] == [[128, 57, 57, 64], [-2, -2], [-6, -6], [2, 2]]
    assert b".im2col." in variant.code and storage.loads(Variant, storage.dumps(variant)) == variant


@pytest.fixture
def copies(monkeypatch):
    """Has operands copied at any size, and lists the shapes of the copies."""
    target, shapes, build = TARGETS["gfx950"], [], pack_operands.OperandCopy.build
    monkeypatch.setitem(
        TARGETS, "gfx950", replace(target, packing=replace(target.packing, least_uses=1, least_terms=1))
    )
    monkeypatch.setattr(pack_operands, "_LEAST_SCATTERED_TERMS", 1)
    monkeypatch.setattr(pack_operands.OperandCopy, "build", lambda c: (shapes.append(c.tensor.shape), build(c)))
    return shapes


def test_an_image_is_copied_once_and_not_for_each_tap(copies):
    check("sim:gfx950", (7, 6), (3, 2), (4, 5), channels=16, step=2, dilation=-1, margin=0, fill=-3)
    assert [len(shape) for shape in copies] == [4]


def test_few_channels_take_in_the_last_taps(copies):
    check("sim:gfx950", (7, 9), (2, 7), (4, 5), channels=3, outputs=32, step=2, margin=2)
    assert [len(shape) for shape in copies] == [4, 3]


def test_channels_first(copies):
    text = """kernel k(x: f16[B, C, H, W], w: f16[O, C, 3, 3], out y: f32[B, O, H, W]) {
      gemm y[b, o, i, j] = dot(pad(x[b, c, i + r - 1, j + s - 1], 0), w[o, c, r, s])
    }"""
    rng = np.random.default_rng(0)
    x, w = whole_numbers(rng, "f16", 2, 6, 5, 16), whole_numbers(rng, "f16", 8, 3, 3, 16)
    got = load(text, "sim:gfx950").k(*(np.moveaxis(each, -1, 1).copy() for each in (x, w)))
    assert_array_equal(np.moveaxis(got, 1, -1), convolved(x, w, (6, 5)))
    assert [list(map(str, shape)) for shape in copies] == [["B", "H + 2", "W + 2", "C"], ["3", "3", "O", "C"]]


CROSSED = """kernel k(x: f16[L, I, K], y: f16[J, K, L], out z: f32[J, I]) {
  gemm z[j, i] = dot(x[l, i, k], y[j, k, l])
}"""


def test_operands_that_are_dense_along_different_summed_axes(copies):
    rng = np.random.default_rng(0)
    x, y = whole_numbers(rng, "f16", 3, 24, 200), whole_numbers(rng, "f16", 9, 200, 3)
    assert_array_equal(load(CROSSED, "sim:gfx950").k(x, y), np.einsum("lik,jkl->ji", exact(x), exact(y)))
    assert [list(map(str, shape)) for shape in copies] == [["L", "J", "K"]]


@pytest.mark.parametrize("chip", ["gfx1100", "sm_90"])
def test_only_the_smaller_of_those_is_copied(chip):
    notes = notes_of(CROSSED, chip, I=100, J=200, K=256, L=256)
    assert "left operand is first copied" in notes and "right operand is first" not in notes


@pytest.mark.parametrize("operand", ["a[m * K + k]", "a[(m // 16 * (K // 8) + k // 8) * 128 + m % 16 * 8 + k % 8]"])
def test_a_flattened_matrix_is_no_window(operand):
    text = f"kernel k(a: f16[M * K], b: f16[N, K], out c: f32[M, N]) {{ gemm c[m, n] = dot({operand}, b[n, k]) }}"
    assert "first copied" not in notes_of(text, "gfx950", M=4096, N=4096, K=64)
