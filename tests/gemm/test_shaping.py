"""Packed operands, persistent workgroups and streamed loads change no result. Here they start at small sizes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel.compiler import frontend, pipeline
from tilekernel.passes.targets.table import TARGETS
from tilekernel.passes.targets.target import GridShaping
from tilekernel.source import Source

PACKED = """# {chip}, with packing at any size
kernel k(a: f16[V, K], rows: i32[M], w: i8[N, K], out c: f32[M, N]) {{
  gemm c[m, n] = dot(a[rows[m], k], f16(w[n, k]))
}}"""
PERSISTENT = """# {chip}, with room for one workgroup
kernel k(a: f16[M, K], b: f16[N, K], out c: f32[M, N]) {{
  gemm c[m, n] = dot(a[m, k], b[n, k]) with tile = [16, 16, 64], split = tiles
}}"""


def integers(shape, dtype):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def run(monkeypatch, source, target, *arguments):
    """Gives the result, and the notes of the variant."""
    notes, compile_variant = [], Source.compile

    def noting(*call):
        notes.extend((variant := compile_variant(*call)).notes)
        return variant

    monkeypatch.setitem(TARGETS, target.name, target)
    monkeypatch.setattr(Source, "compile", noting)
    return tk.loads(source.format(chip=target.name), device=f"sim:{target.name}").k(*arguments), "\n".join(notes)


@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1250"])
def test_packed_operands(monkeypatch, chip):
    packing = replace(TARGETS[chip].packing, least_uses=1, least_terms=1, least_uses_of_weights=1)
    target = replace(TARGETS[chip], packing=packing)
    a, w, rows = integers((9, 77), "f2"), integers((40, 77), "i1"), np.arange(70, dtype="i4") % 11 - 1
    got, notes = run(monkeypatch, PACKED, target, a, rows, w)
    assert_array_equal(got, np.pad(a, [(0, 1), (0, 0)])[rows].astype("f4") @ w.T.astype("f4"))
    assert notes.count("first copied to aligned scratch memory") == 2
    assert notes.count(f"the copy of packed to LDS goes via {target.packing.engine}") >= 1


@pytest.mark.parametrize("chip", ["gfx942", "gfx1250"])
def test_persistent_workgroups_with_a_streamed_operand(monkeypatch, chip):
    unit = replace(TARGETS[chip].compute_unit, reserved_bytes=TARGETS[chip].compute_unit.lds_bytes // 2)
    target = replace(TARGETS[chip], compute_unit=unit, grid_shaping=GridShaping(0, None))
    a, b = integers((13, 200), "f2"), integers((16 * 310, 200), "f2")
    got, notes = run(monkeypatch, PERSISTENT, target, a, b)
    assert_array_equal(got, a.astype("f4") @ b.T.astype("f4"))
    assert "b is loaded with cache = stream" in notes and "a is loaded" not in notes
    assert "are persistent" in notes


def test_the_guard_on_a_choice_of_plan_is_short_and_keeps_its_meaning():
    text = "kernel k(a: f16[M, K], b: f16[K, N], out c: f16[M, N]) { gemm c = a @ b }"
    kernel = frontend.check_source(text, "k.tk", {}, {}).kernels["k"]

    def example(*sizes):
        return pipeline.typical_example(kernel.interface, "sm_90", dict(zip("MNK", sizes)))

    variant = pipeline.compile_variant(kernel, "sm_90", example(1280, 1792, 8192))
    assert max(len(str(guard)) for guard in variant.conditions) < 2000
    assert sum(len(str(each.value)) for each in variant.abbreviations) < 25000
    assert variant.serves(example(1280, 1792, 8256)) and not variant.serves(example(2048, 2048, 8192))
