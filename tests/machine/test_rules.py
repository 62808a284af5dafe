"""Each rule of the checker, on a few instructions. They pass as they stand, and fail without any one marked `!`."""

import pytest

from machine.kit import ENTRY, lines_of, module, problems
from tilekernel.compiler.codegen.checker.chips import CHIPS
from tilekernel.runtime.devices import SIMULATED_TARGETS

GFX9, GFX94, GFX110, GFX120 = "gfx90a gfx942 gfx950", "gfx942 gfx950", "gfx1100 gfx1101 gfx1102", "gfx1200 gfx1201"
GFX11 = f"{GFX110} gfx1150 gfx1151"
MFMA = "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]"
WMMA = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[24:31]"
TDM = "tensor_load_to_lds s[4:7], s[8:15]"
DIRECT = "buffer_load_dword v9, s[0:3], 0 offen lds"

SAFE = {
    "a counted wait": (
        GFX9,
        """global_load_dword v1, v0, s[0:1] | global_load_dword v2, v0, s[2:3]
        ! s_waitcnt vmcnt(1) | v_mov_b32_e32 v3, v1 | ! s_waitcnt vmcnt(0) | v_mov_b32_e32 v2, 0""",
    ),
    "a load that one path skips": (
        GFX11,
        """global_load_b32 v1, v0, s[0:1] | s_cbranch_scc1 .LBB0_1 | global_load_b32 v2, v0, s[2:3]
        .LBB0_1: | s_waitcnt vmcnt(1) | ! s_waitcnt vmcnt(0) | v_mov_b32_e32 v3, v1""",
    ),
    "a load on the back edge": (
        f"{GFX120} gfx1250",
        ".LBB0_1: | ! s_wait_dscnt 0x0 | v_mov_b32_e32 v3, v1 | ds_load_b32 v1, v0 | s_cbranch_scc1 .LBB0_1",
    ),
    "a load behind a long branch": (
        "gfx942",
        """ds_read_b32 v1, v0 | s_getpc_b64 s[0:1] | s_add_u32 s0, s0, (.LBB0_1-.Lpost_getpc0)&4294967295
        s_addc_u32 s1, s1, (.LBB0_1-.Lpost_getpc0)>>32 | s_setpc_b64 s[0:1] | s_waitcnt lgkmcnt(0)
        .LBB0_1: | ! s_waitcnt lgkmcnt(0) | v_mov_b32_e32 v3, v1""",
    ),
    "scalar loads, which finish in any order": (
        GFX9,
        """s_load_dword s4, s[0:1], 0x0 | s_load_dword s5, s[0:1], 0x4
        s_waitcnt lgkmcnt(1) | ! s_waitcnt lgkmcnt(0) | s_mov_b32 s6, s4""",
    ),
    "loads that write one register in any order": (
        GFX120,
        "global_load_b32 v1, v0, s[0:1] | ! s_wait_loadcnt 0x0 | global_load_b32 v1, v0, s[2:3]",
    ),
    "registers above v255": (
        "gfx1250",
        """ds_load_b32 v1 /*v257*/, v0 | v_mov_b32_e32 v2, v1
        ! s_wait_dscnt 0x0 | v_mov_b32_e32 v2, v1 /*v257*/""",
    ),
    "a store to LDS on the back edge": (
        GFX11,
        ".LBB0_1: | ! s_waitcnt lgkmcnt(0) | s_barrier | ds_store_b32 v0, v1 | s_cbranch_scc1 .LBB0_1",
    ),
    "sources that may be replayed": (
        "gfx1250",
        """global_store_b32 v0, v1, s[0:1] | ! s_wait_xcnt 0x0 | v_mov_b32_e32 v0, 0
        global_load_b32 v2, v0, s[0:1] | ! s_wait_xcnt 0x0 | global_atomic_add_u32 v0, v1, s[2:3]""",
    ),
    "a finished load, behind a store that is translated": (
        "gfx1250",
        """global_store_b32 v0, v1, s[0:1] | ! s_wait_xcnt 0x0
        global_load_b32 v2, v0, s[0:1] | ! s_wait_loadcnt 0x0 | global_atomic_add_u32 v0, v1, s[2:3]""",
    ),
    "a store with system scope": (
        GFX120,
        "global_store_b32 v0, v1, s[0:1] | ! s_wait_storecnt 0x0 | global_store_b32 v0, v1, s[2:3] scope:SCOPE_SYS",
    ),
    "freeing the registers": (
        GFX11,
        """scratch_store_b32 off, v1, off | ! s_waitcnt_vscnt null, 0x0
        ! s_nop 0 | s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)""",
    ),
    "an arrival on CDNA2": (
        "gfx90a",
        """global_store_dword v0, v1, s[0:1] | ! s_waitcnt vmcnt(0) | ! s_barrier
        global_atomic_add v2, v0, v1, s[2:3] glc | ! s_waitcnt vmcnt(0) | ! buffer_wbinvl1_vol
        ! s_barrier | global_load_dword v3, v0, s[0:1]""",
    ),
    "an arrival on CDNA3": (
        GFX94,
        """global_store_dword v0, v1, s[0:1] | ! s_waitcnt vmcnt(0) | ! s_barrier
        ! buffer_wbl2 sc1 | ! s_waitcnt vmcnt(0) | global_atomic_add v2, v0, v1, s[2:3] sc0
        ! s_waitcnt vmcnt(0) | ! buffer_inv sc1 | ! s_barrier | global_load_dword v3, v0, s[0:1]""",
    ),
    "an arrival on RDNA3": (
        GFX11,
        """global_store_b32 v0, v1, s[0:1] | ! s_waitcnt_vscnt null, 0x0 | ! s_barrier
        global_atomic_add_u32 v2, v0, v1, s[2:3] glc | ! s_waitcnt vmcnt(0) | ! buffer_gl1_inv | ! buffer_gl0_inv
        ! s_barrier | ! buffer_gl0_inv | global_load_b32 v3, v0, s[0:1]""",
    ),
    "an arrival on RDNA4": (
        GFX120,
        """global_store_b32 v0, v1, s[0:1] | ! s_wait_storecnt 0x0 | ! s_barrier_signal -1 | s_barrier_wait -1
        global_atomic_add_u32 v2, v0, v1, s[2:3] th:TH_ATOMIC_RETURN scope:SCOPE_DEV
        ! s_wait_loadcnt 0x0 | ! global_inv scope:SCOPE_DEV | ! s_barrier_signal -1 | s_barrier_wait -1
        ! global_inv scope:SCOPE_SE | global_load_b32 v3, v0, s[0:1]""",
    ),
    "an arrival on gfx1250": (
        "gfx1250",
        """global_store_b32 v0, v1, s[0:1] | ! s_wait_storecnt 0x0 | ! s_barrier_signal -1 | s_barrier_wait -1
        ! global_wb scope:SCOPE_DEV | ! s_wait_storecnt 0x0
        global_atomic_add_u32 v2, v0, v1, s[2:3] th:TH_ATOMIC_RETURN scope:SCOPE_DEV
        ! s_wait_loadcnt 0x0 | ! global_inv scope:SCOPE_DEV | ! s_wait_loadcnt 0x0
        ! s_barrier_signal -1 | s_barrier_wait -1 | global_load_b32 v3, v0, s[0:1]""",
    ),
    "a barrier for global memory": (
        GFX11,
        "global_store_b32 v0, v1, s[0:1] | ! s_waitcnt_vscnt null, 0x0 | s_barrier | buffer_gl0_inv",
    ),
    "one copy": (
        "gfx1250",
        f"{TDM} | ! s_wait_tensorcnt 0x0 | ! s_barrier_signal -1 | ! s_barrier_wait -1 | ds_load_b32 v1, v0",
    ),
    "a copy out": (
        "gfx1250",
        """global_store_async_from_lds_b32 v0, v1, s[0:1] | ! s_wait_asynccnt 0x0
        ! s_barrier_signal -1 | ! s_barrier_wait -1 | ds_store_b32 v0, v1""",
    ),
    "products between a signal and its wait": (
        "gfx1250",
        f"""{TDM} | s_wait_tensorcnt 0x0 | s_barrier_signal -1 | s_barrier_wait -1 | ds_load_b32 v1, v0
        ! s_wait_dscnt 0x0 | s_barrier_signal -1 | v_mov_b32_e32 v2, 0 | ! s_barrier_wait -1 | {TDM}
        s_wait_tensorcnt 0x0""",
    ),
    "a cluster's barrier": (
        "gfx1250",
        """.LBB0_1: | ! s_barrier_signal -1 | ! s_barrier_wait -1 | s_cbranch_scc0 .LBB0_2 | ! s_barrier_signal -3
        .LBB0_2: | ! s_barrier_wait -3 | s_cbranch_scc1 .LBB0_1""",
    ),
    "a pipeline": (
        GFX9,
        f"""{DIRECT} | {DIRECT}
        .LBB0_1: | ! s_waitcnt vmcnt(1) | s_barrier | {DIRECT} | ds_read_b32 v1, v0 | s_cbranch_scc1 .LBB0_1
        ! s_waitcnt vmcnt(0) | ! s_barrier | ds_read_b32 v2, v0""",
    ),
    "a ping-pong loop, with reads and copies in flight at its barriers": (
        GFX94,
        f"""{DIRECT} | {DIRECT} | s_waitcnt vmcnt(1) | s_barrier | s_cbranch_scc0 .LBB0_1 | s_barrier
        .LBB0_1: | ds_read_b64 v[4:5], v8 | ds_read_b64 v[6:7], v8 | {DIRECT} | s_barrier
        ! s_waitcnt lgkmcnt(0) | s_setprio 1 | {MFMA} | s_setprio 0 | ! s_waitcnt vmcnt(1) | s_barrier
        s_cbranch_scc1 .LBB0_1 | ! s_waitcnt vmcnt(0) | s_barrier | ds_read_b64 v[4:5], v8""",
    ),
    "the limit on TDM": (
        "gfx1250",
        f".LBB0_1: | ! s_wait_tensorcnt 0xa | {TDM} | s_cbranch_scc1 .LBB0_1 | s_wait_tensorcnt 0x0",
    ),
    "a scalar result as an address": (
        GFX9,
        "v_readfirstlane_b32 s0, v1 | s_nop 3 | ! s_nop 0 | global_load_dword v2, v0, s[0:1]",
    ),
    "a scalar result as an operand": (
        GFX94,
        "v_cmp_eq_u32_e32 vcc, v0, v1 | s_nop 0 | ! s_nop 0 | v_cndmask_b32_e32 v2, v0, v1, vcc",
    ),
    "a vector result across lanes": (
        GFX9,
        "v_mov_b32_e32 v1, 0 | s_nop 0 | ! s_nop 0 | v_mov_b32_dpp v2, v1 row_shr:1",
    ),
    "a part of a register": (
        GFX94,
        "v_add_f16_sdwa v1, v2, v3 dst_sel:WORD_1 dst_unused:UNUSED_PAD | ! s_nop 0 | v_mov_b32_e32 v2, v1",
    ),
    "the address of a copy": (GFX9, f"s_mov_b32 m0, s4 | ! s_nop 0 | {DIRECT} | s_waitcnt vmcnt(0)"),
    "the data of a wide store": (
        GFX94,
        """buffer_store_dwordx4 v[0:3], v4, s[0:3], s4 offen | ! s_nop 0 | v_mov_b32_e32 v1, 0
        global_store_dwordx4 v4, v[0:3], s[0:1] | s_nop 0 | ! s_nop 0 | v_mov_b32_e32 v1, 0""",
    ),
    "a clause": (GFX9, "global_load_dword v1, v0, s[0:1] | ! s_nop 0 | global_load_dword v0, v2, s[0:1]"),
    "a product on CDNA2": ("gfx90a", f"{MFMA} | {MFMA} | s_nop 9 | ! s_nop 0 | v_mov_b32_e32 v8, v0"),
    "a chain of products that moves its accumulator": (
        GFX9,
        """v_mfma_f32_16x16x4_f32 v[8:11], v0, v1, v[8:11] | ! v_mfma_f32_16x16x4_f32 v[6:9], v0, v1, v[8:11]
        v_mfma_f32_16x16x4_f32 v[6:9], v0, v1, v[6:9]""",
    ),
    "an f64 product": (
        "gfx90a",
        """v_mov_b32_e32 v20, 0 | v_mfma_f64_16x16x4f64 v[0:7], v[8:9], v[10:11], v[0:7]
        ! s_nop 0 | ds_write_b32 v20, v21
        v_mfma_f64_16x16x4f64 v[0:7], v[8:9], v[10:11], v[0:7] | ! s_nop 1 | v_fma_f64 v[12:13], v[8:9], v[8:9], 0""",
    ),
    "a product on its shortest path": (
        "gfx942",
        f"{MFMA} | s_cbranch_scc1 .LBB0_1 | s_nop 7 | .LBB0_1: | s_nop 4 | ! s_nop 0 | ds_write_b32 v8, v0",
    ),
    "the longest product": (
        "gfx950",
        """v_mfma_f32_32x32x64_f8f6f4 v[0:15], v[16:23], v[24:31], v[0:15]
        s_nop 15 | s_nop 2 | ! s_nop 0 | v_mov_b32_e32 v16, v0""",
    ),
    "a sum as a scale": (
        "gfx950",
        """v_mfma_scale_f32_16x16x128_f8f6f4 v[0:3], v[4:7], v[8:11], v[0:3], v20, v21 cbsz:4 blgp:4
        s_nop 6 | ! s_nop 0 | v_mfma_scale_f32_16x16x128_f8f6f4 v[12:15], v[4:7], v[8:11], 0, v0, v21 cbsz:4 blgp:4""",
    ),
    "a transcendental on CDNA3": (GFX94, "v_rcp_f32_e32 v1, v0 | ! s_nop 0 | v_mov_b32_e32 v2, v1"),
    "a transcendental on RDNA3": (
        GFX110,
        "v_rcp_f32_e32 v1, v0 | ! s_waitcnt_depctr depctr_va_vdst(0) | v_mov_b32_e32 v2, v1",
    ),
    "a transcendental on RDNA3.5": ("gfx1150 gfx1151", "v_rcp_f32_e32 v1, v0 | v_mov_b32_e32 v2, v1"),
    "a transcendental on gfx1250": ("gfx1250", "v_rcp_f32_e32 v1, v0 | ! v_nop | v_mov_b32_e32 v0, 0"),
    "a product as an operand": (
        f"{GFX11} {GFX120}",
        f"{WMMA} | ! v_nop | v_wmma_f32_16x16x16_f16 v[24:31], v[0:7], v[16:23], v[24:31]",
    ),
    "the operands of a running product": (
        "gfx1250",
        f"{WMMA} | v_nop | v_nop | v_nop | ! v_nop | v_dual_mov_b32 v32, 0 :: v_dual_mov_b32 v25, 0",
    ),
    "scalar registers that the VALU has read": (
        GFX120,
        """v_mov_b32_e32 v0, s1 | s_mov_b32 s0, 0 | ! s_wait_alu depctr_sa_sdst(0) | s_mov_b32 s2, s0
        v_readfirstlane_b32 s0, v1 | ! s_wait_alu depctr_va_sdst(0) | v_mov_b32_e32 v0, s0""",
    ),
    "a scalar result that a scalar instruction waits for": (
        GFX120,
        "v_mov_b32_e32 v0, s1 | v_readfirstlane_b32 s0, v1 | ! s_mov_b32 s2, s4 | v_mov_b32_e32 v0, s0",
    ),
    "the mode register": ("gfx1250", f"{ENTRY[0]} | ! s_nop 0 | s_set_vgpr_msb 0x44"),
}

UNSAFE = [
    (GFX11, "v_dual_add_f32 v0, v2, v4 :: v_dual_add_f32 v1, v3, v6", "parity"),
    (GFX110, "v_mad_u64_u32 v[0:1], null, v1, v2, 0", "factors"),
    ("gfx90a", "v_lshlrev_b64 v[0:1], v31, v[2:3]", "last register"),
    ("gfx1250", "v_dual_add_f64 v[0:1], v[2:3], v[4:5] :: v_dual_mov_b32 v7, v31", "last register"),
    ("gfx1201", "global_atomic_add_u32 v2, v0, v1, s[2:3] th:TH_ATOMIC_RETURN", "whole device"),
    ("gfx1250", f"{TDM} | s_barrier_signal -1 | s_wait_tensorcnt 0x0 | ds_load_b32 v1, v0", "published"),
    ("gfx1250", "s_barrier_signal -3 | s_barrier_wait -3 | s_barrier_signal -3 | s_barrier_wait -3", "other waves"),
    ("gfx942", "flat_load_dword v1, v[2:3]", "does not know"),
]


@pytest.mark.parametrize(("chips", "text"), SAFE.values(), ids=SAFE)
def test_each_marked_instruction_is_needed(chips, text):
    marked = lines_of(text)
    lines = [line.removeprefix("! ") for line in marked]
    for chip in chips.split():
        assert not problems(module(chip, lines)), chip
        for number in (number for number, line in enumerate(marked) if line.startswith("!")):
            assert problems(module(chip, lines[:number] + lines[number + 1 :])), (chip, number, lines[number])


@pytest.mark.parametrize(("chips", "text", "problem"), UNSAFE)
def test_unsafe_instructions(chips, text, problem):
    for chip in chips.split():
        assert problem in problems(module(chip, lines_of(text)))


def test_the_entry():
    for number in range(len(ENTRY)):
        assert "starts a kernel" in problems(module("gfx1250", [], entry=ENTRY[:number] + ENTRY[number + 1 :]))
    assert [chip for chip in CHIPS if problems(module(chip, [], user_sgprs=2))] == ["gfx1100", "gfx1102"]


def test_one_wave_needs_no_barrier():
    lines = [TDM, "s_wait_tensorcnt 0x0", "ds_load_b32 v1, v0"]
    assert not problems(module("gfx1250", lines, threads=32))
    assert problems(module("gfx1250", lines[::2], threads=32))


def test_every_amd_target_is_known():
    assert set(CHIPS) == set(SIMULATED_TARGETS)
