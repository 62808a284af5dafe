"""What the workarounds change, beyond what the checker asks of them."""

import re
from pathlib import Path

import llvmlite.binding
import pytest

from machine.kit import ENTRY, REPLAY_MODE, lines_of, module, problems
from tilekernel.compiler.codegen import backend, workarounds
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.devices import SIMULATED_TARGETS
from tilekernel.source import Source

# LLVM sees nothing in flight when it first comes to the fence.
LOOP = """
@tile = internal addrspace(3) global [256 x i32] undef
define amdgpu_kernel void @k(ptr addrspace(1) %p, i32 %n) "amdgpu-flat-work-group-size"="256,256" {
entry:
  %t = call i32 @llvm.amdgcn.workitem.id.x()
  %own = getelementptr i32, ptr addrspace(3) @tile, i32 %t
  %there = getelementptr i32, ptr addrspace(1) %p, i32 %t
  %any = icmp sgt i32 %n, 0
  br i1 %any, label %loop, label %end
loop:
  %i = phi i32 [0, %entry], [%next, %loop]
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  %seen = load i32, ptr addrspace(3) @tile
  store i32 %seen, ptr addrspace(1) %there
  store i32 %i, ptr addrspace(3) %own
  %next = add i32 %i, 1
  %more = icmp slt i32 %next, %n
  br i1 %more, label %loop, label %end
end:
  ret void
}
"""


def mended(chip, text, mode=REPLAY_MODE):
    """The instructions between the entry sequence and the end."""
    assembly = workarounds.mend_assembly(module(chip, lines_of(text), entry=[mode]), chip)
    body = " | ".join(lines_of(assembly.partition("k:\n")[2].partition("s_endpgm")[0]))
    return body.removeprefix(" | ".join(ENTRY) + " | ")


def compiled(text, target, name="k", **schedule):
    source = Source.of(text, "k.tk", schedule=schedule)
    return source.stage(name, target, source.typical_example(name, target, {}), "asm")


def test_none_has_outlived_its_llvm():
    tables = workarounds.IN_IR, workarounds.IN_OPTIONS, workarounds.IN_FEATURES, workarounds.IN_ASSEMBLY
    version = llvmlite.binding.llvm_version_info[0]
    assert not [each for table in tables for each in table if each.ended_by and each.ended_by <= version]


@pytest.mark.parametrize("chip", SIMULATED_TARGETS)
def test_a_fence_at_the_head_of_a_loop_keeps_its_waits(chip, monkeypatch):
    assert not problems(backend.generate(LOOP, TARGETS[chip])[1])
    monkeypatch.setattr(workarounds, "IN_IR", ())
    assert "before a store to LDS is waited for" in problems(backend.generate(LOOP, TARGETS[chip])[1])


def test_a_wait_for_lds_stays_counted():
    reads = "ds_read_b32 v1, v0 | ds_read_b32 v2, v0 | global_load_lds_dword v0, s[0:1] | ds_read_b32 v3, v0"
    assert mended("gfx950", f"{reads} | s_waitcnt vmcnt(4) lgkmcnt(3)") == f"{reads} | s_waitcnt vmcnt(4) lgkmcnt(2)"
    assert mended("gfx950", f"{reads} | s_waitcnt lgkmcnt(1)") == f"{reads} | s_waitcnt lgkmcnt(1)"


@pytest.mark.parametrize(
    ("dual", "want"),
    [
        ("v_dual_add_f32 v0, v2, v4 :: v_dual_mul_f32 v1, v3, v5", None),
        ("v_dual_add_f32 v0, v2, v4 :: v_dual_mov_b32 v1, v8", "v_add_f32_e32 v0, v2, v4 | v_mov_b32_e32 v1, v8"),
        ("v_dual_add_f32 v0, v2, v4 :: v_dual_mov_b32 v1, v0", "v_mov_b32_e32 v1, v0 | v_add_f32_e32 v0, v2, v4"),
        (
            "v_dual_fmamk_f32 v0, v2, 0x4f800000, v4 :: v_dual_cndmask_b32 v1, v8, v5",
            "v_fmamk_f32 v0, v2, 0x4f800000, v4 | v_cndmask_b32_e32 v1, v8, v5, vcc_lo",
        ),
    ],
)
def test_a_dual_is_split_so_that_both_halves_read_the_old_values(dual, want):
    assert mended("gfx1151", dual) == (want or dual)
    assert backend.loadable("\n".join(lines_of(want or dual)), TARGETS["gfx1151"]).startswith(b"\x7fELF")


def test_a_long_clause_ends_before_it_overwrites_a_source():
    loads = " | ".join(f"global_load_dword v{10 + number}, v{number}, s[0:1]" for number in range(8))
    last = "global_load_dword v0, v8, s[0:1]"
    assert mended("gfx90a", f"{loads} | {last}") == f"{loads} | s_nop 0 | {last}"
    assert mended("gfx90a", f"{loads} | v_nop | {last}") == f"{loads} | v_nop | {last}"


# From a GEMM on gfx950, whose waves without a part of the result skip the sum.
SKIPPED_EPILOGUE = (
    "v_mfma_f32_16x16x16_bf16 v[2:5], v[2:3], v[4:5], 0 | s_and_saveexec_b64 s[46:47], s[44:45] | "
    "s_cbranch_execz .LBB0_1 | s_nop 5 | v_pk_add_f32 v[4:5], v[4:5], v[26:27] | "
    ".LBB0_1: | s_or_b64 exec, exec, s[46:47] | PADDING v_add_u32_e32 v2, s48, v14"
)
SKIP = "s_cbranch_scc1 .LBB0_1 | s_nop 7 | .LBB0_1: | PADDING"
PRODUCT = "v_mfma_f32_16x16x16_bf16 v[0:3], v[8:9], v[10:11], v[0:3]"


@pytest.mark.parametrize(
    ("code", "padding"),
    [
        (SKIPPED_EPILOGUE, "s_nop 4 | "),
        (f"v_readfirstlane_b32 s4, v0 | {SKIP} buffer_load_dword v1, v2, s[0:3], s4 offen", "s_nop 3 | "),
        (f"v_cmp_gt_i32_e32 vcc, v0, v1 | {SKIP} v_cndmask_b32_e32 v2, v3, v4, vcc", "s_nop 0 | "),
        (f"v_mov_b32_e32 v8, 0 | {SKIP} {PRODUCT}", "s_nop 0 | "),
        (f"global_store_dwordx4 v0, v[4:7], s[0:1] | {SKIP} v_mov_b32_e32 v5, 0", "s_nop 0 | "),
        (f"v_mov_b32_e32 v8, 0 | {SKIP} v_mov_b32_e32 v9, v8", ""),
        (f"{PRODUCT} | {SKIP} {PRODUCT}", ""),
    ],
)
def test_a_hazard_is_measured_along_the_shorter_way_to_a_join(code, padding):
    bare, padded = code.replace("PADDING ", ""), code.replace("PADDING ", padding)
    assert mended("gfx950", bare) == padded
    assert ("too closely" in problems(module("gfx950", lines_of(bare)))) == bool(padding)
    assert "too closely" not in problems(module("gfx950", lines_of(padded)))


def test_padding_follows_the_back_edge_and_is_no_longer_than_it_must_be():
    product = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]"
    loop = f".LBB0_1: | v_mov_b32_e32 v30, 0 | PADDING v_mov_b32_e32 v9, 0 | {product} | s_cbranch_scc1 .LBB0_1"
    assert mended("gfx1250", loop.replace("PADDING ", "")) == loop.replace("PADDING ", "v_nop | " * 3)


def test_a_product_waits_for_a_factor_that_the_last_one_wrote():
    first = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], 0"
    multiplies = "v_wmma_f32_16x16x32_f16 v[24:31], v[0:7], v[16:23], 0"
    accumulates = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]"
    assert mended("gfx1250", f"{first} | v_nop | {multiplies}") == f"{first} | {'v_nop | ' * 5}{multiplies}"
    assert mended("gfx1250", f"{first} | {accumulates}") == f"{first} | {accumulates}"


def test_the_high_bits_of_the_first_operands_are_set_after_the_entry_sequence():
    move = "v_mov_b32_e32 v1 /*v257*/, v2 /*v514*/"
    assert mended("gfx1250", move, mode=REPLAY_MODE[:-1] + "0x9001") == f"s_set_vgpr_msb 0x42 | {move}"


def test_atomics_keep_their_promises():
    text = (Path(__file__).parents[1] / "conformance" / "atomics.tk").read_text()
    assembly = compiled(text, "gfx90a", "scatter_add", memory="coarse")
    assert "global_atomic_add_f32" in assembly
    assert "cmpswap" not in assembly


def test_only_f64_arithmetic_turns_dual_issue_off():
    text = "kernel k(a: TYPE[M, N], b: TYPE[N], out c: TYPE[N, M]) { reorder c[n, m] = a[m, n] * b[n] + 1 }"
    assert ["v_dual" in compiled(text.replace("TYPE", kind), "gfx1250") for kind in ("f64", "f32")] == [False, True]


def test_gfx11_uses_no_half_registers():
    text = "kernel k(a: f16[N], out c: f16[N]) { copy c = max(a, 0) }"
    assert not re.search(r"v\d+\.[lh]", compiled(text, "gfx1100"))


def test_the_waits_of_two_branches_stay_in_them():
    text = """
    kernel k(a: i32[64], inout b: i32[64], s: f32) {
      grid g in 0:1 with block = 256 {
        copy b = a
        if s < 0.5 { copy b[0:32] = b[::-1][0:32] + 1 } else { copy b[0:16] = b[::-1][0:16] * a[0:16] }
      }
    }"""
    optimised = Source.of(text, "k.tk").compile("k", "gfx1100", None).llvm
    before_barriers = re.findall(r"(.*)\n.*call void @llvm.amdgcn.s.barrier", optimised)
    assert len(before_barriers) >= 2 and all("s.waitcnt" in line for line in before_barriers)
