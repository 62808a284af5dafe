"""The timing model, on loops whose clocks follow from the chips' documented rates."""

import pytest

from machine.kit import lines_of, module
from tilekernel.compiler.codegen.checker.chips import CHIPS
from tilekernel.compiler.codegen.checker.instructions import decode
from tilekernel.compiler.codegen.timing import estimate_main_loop
from tilekernel.compiler.codegen.timing.rates import RATES
from tilekernel.compiler.codegen.timing.steps import steps_of
from tilekernel.passes.targets.table import TARGETS

MFMA = "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[4:7], 0 |"
SCALED = "v_mfma_scale_f32_16x16x128_f8f6f4 a[0:3], v[0:7], v[16:23], 0, v24, v25 op_sel_hi:[0,0,0] {} |"
READ = "ds_read_b128 v[8:11], v12 |"
LOAD = "buffer_load_dwordx4 v13, s[0:3], 0 offen lds |"
BARRIER = "s_barrier |"
HALF_BARRIER = "s_cbranch_scc1 .LBB0_8 | s_barrier | .LBB0_8: |"


def estimate(body, chip="gfx950", threads=256, residents=1, before="", after="", **options):
    lines = lines_of(f"{before} .LBB0_1: | {body} s_cbranch_scc1 .LBB0_1 | {after}")
    return estimate_main_loop(module(chip, lines, threads), "k", chip, residents, **options)


@pytest.mark.parametrize(
    ("body", "options", "clocks", "cause"),
    [
        (MFMA * 8, {}, 128, None),
        (MFMA * 8, {"residents": 2}, 256, None),
        (MFMA * 8, {"threads": 128}, 128, "SIMDs with no wave"),
        (MFMA.replace("x32", "x16") * 8, {}, 128, "matrix instructions below the full rate"),
        (SCALED.format("") * 8, {}, 256, None),
        (SCALED.format("cbsz:4") * 8, {}, 256, None),
        (SCALED.format("cbsz:4 blgp:4") * 8, {}, 128, None),
        ((MFMA + READ) * 16, {}, 256, None),
        ((MFMA + READ) * 16, {"lds_slowdown": 2}, 512, "issuing LDS accesses"),
        ((MFMA + READ) * 16, {"lds_slowdown": 8}, 2048, "issuing LDS accesses"),
        (MFMA + READ * 32, {"threads": 64}, 256, "SIMDs with no wave"),
        ((MFMA + "v_mov_b32 v20, 0 |" * 2) * 8, {}, 128, None),
        ((MFMA + "v_mov_b32 v20, 0 |" * 6) * 8, {}, 256, "vector instructions"),
        (MFMA + LOAD + "s_waitcnt vmcnt(0) |", {}, 750, "waiting for global loads"),
        ((MFMA + LOAD) * 8, {}, 750, "issuing global loads"),
    ],
)
def test_rates(body, options, clocks, cause):
    found = estimate(body, **options)
    assert found.clocks == pytest.approx(clocks, rel=0.04)
    assert next((name for name, share in found.idle if share > 0.04), None) == cause
    assert found.busy + sum(share for _, share in found.idle) == pytest.approx(1, abs=0.01)


def test_waves_that_are_a_barrier_apart_hide_each_others_reads():
    body = READ * 12 + "s_waitcnt lgkmcnt(0) |" + BARRIER + MFMA * 32 + BARRIER
    assert estimate(body, threads=512).busy < 0.75
    assert estimate(body, threads=512, before=HALF_BARRIER).busy > 0.99
    assert estimate(body, threads=512, after=HALF_BARRIER).busy < 0.75


def test_a_detour_for_an_edge_is_not_taken_but_the_loads_are():
    detour = "s_cbranch_scc1 .LBB0_2 |" + "v_mov_b32 v20, 0 |" * 100 + ".LBB0_2: |"
    loads = "s_cbranch_scc1 .LBB0_3 |" + LOAD + "s_waitcnt vmcnt(0) | .LBB0_3: |"
    assert estimate(detour + MFMA * 8).busy > 0.99
    assert estimate(loads + MFMA * 8).clocks > 750


def test_a_loop_may_wait_for_a_signal_from_before_it():
    wmma = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], 0 |"
    assert estimate("s_barrier_wait -1 |" + wmma * 8 + "s_barrier_signal -1 |", "gfx1250").busy > 0.95


def test_a_loop_with_no_product_has_no_estimate():
    assert estimate(READ) is None


@pytest.mark.parametrize("chip", CHIPS)
def test_every_matrix_instruction_has_a_rate(chip):
    for row in (row for row in TARGETS[chip].matrix_instructions if not row.elements[0].is_packed):
        (step,) = steps_of(decode(f"v_{row.name.replace('.', '_')} v[0:3], v[4:7], v[8:11], 0"), RATES[chip], 64)
        kind = {16: "16", 8: "f8" if row.elements[0].is_float else "i8"}.get(row.elements[0].bits, row.elements[0])
        assert step.amount == 16 * 16 * row.k // RATES[chip].multiply_adds[str(kind)]
