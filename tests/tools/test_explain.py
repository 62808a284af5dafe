"""What `tkc explain` says, checked against the code that ships and against LLVM."""

import re
import shutil
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

from tilekernel.core.index import Index
from tilekernel.explain import machine_code
from tilekernel.explain.guards import describe_guards
from tilekernel.explain.listings import Line
from tilekernel.explain.machine_code import Registers, instructions_of, registers_of, resident_groups
from tilekernel.explain.report import build_report
from tilekernel.passes.targets.table import TARGETS
from tilekernel.source import Source

CORE = Path(__file__).parents[1] / "conformance" / "core.tk"
BLOCKWISE = """\
kernel turn(src: f32[M, N], out dst: f32[N, M]) {
  grid i in 0:M:16, j in 0:N:32 with block = 64 {
    lds t: f32[16, 32]
    reorder t[r, c] = src[i:+16, j:+32][r, c] with sub = [1, 4], threads = [8, 8], read = 4
    reorder dst[j:+32, i:+16][c, r] = t[r, c]
  }
}
"""


def report_of(text, name, target, stages=False, **facts):
    source = Source.of(text, "k.tk")
    return build_report(source, name, target, source.typical_example(name, target, facts), False, stages)


def test_a_transpose_in_words(tkc):
    printed = tkc(f"explain {CORE} --kernel transpose --target gfx942")
    assembly = tkc(f"compile {CORE} --kernel transpose --target gfx942")
    registers, lds = (re.search(rf"\.{key}: +(\d+)", assembly)[1] for key in ("vgpr_count", "group_segment_fixed_size"))
    assert f"registers  {registers} a thread" in printed and f"LDS        {lds} bytes" in printed
    assert f"16 bytes a lane  {assembly.count('global_store_dwordx4')} x global_store_dwordx4" in printed
    assert "src and dst are dense and row-major" in printed and "no bank conflicts" in printed
    assert "nonneg" not in printed and ".v1" not in printed
    assert printed.endswith("What would make it faster\n  `tkc tune` measures other schedules on a GPU.\n")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("move2d M=999 N=1001 src.misalignment=1", ["stride of 1008 elements", "src starts 2 bytes past"]),
        ("move2d src.stride0=8192 src.stride1=2", ["No axis of src has stride 1"]),
        ("move --general", ["any that the kernel accepts", "assumes nothing"]),
        ("matmul M=64 N=128 K=64 -D T=f32 --target gfx1100", ["cannot fill 48 units", "no matrix instruction"]),
    ],
)
def test_advice(tkc, arguments, advice):
    printed = tkc(f"explain {CORE} --kernel {arguments}")
    assert [text for text in advice if text not in printed] == []


@pytest.mark.parametrize(
    ("statement", "arguments", "costs"),
    [
        ("copy y = x", "", []),
        ("copy y[:M // 2] = y[M // 2 : M // 2 * 2]", "", []),
        ("copy y[1:] = y[:-1]", "", ["Each call makes a hidden copy of y"]),
        ("copy y = x", "x.stride0=8192 x.stride1=2", ["Line 1: narrow loads move 2 of the 16 bytes"]),
        ("gemm y = x @ x with split = streamk", "M=1024", ["bytes of scratch memory: "]),
        ("gemm y = x @ f16(x * 2)", "--target sm_90", ["scratch memory: 33554432", "only fills packed from x"]),
    ],
)
def test_hidden_costs(tkc, statement, arguments, costs):
    Path("k.tk").write_text(f"kernel k(x: f16[M, M], inout y: f16[M, M]) {{ {statement} }}")
    section = tkc(f"explain k.tk {arguments}").partition("Hidden costs\n")[2].partition("\n\n")[0]
    assert bool(section) == bool(costs) and [text for text in costs if text not in section] == []


@pytest.mark.parametrize(("verb", "warns"), [("gemm", True), ("atomic", False)])
def test_a_warning_where_scattered_updates_could_be_lost(tkc, verb, warns):
    Path("k.tk").write_text(f"""kernel k(a: f16[M, K], b: f16[N, K], rows: i32[M], inout y: f32[S, N]) {{
      {verb} y[rows[m], n] += dot(a[m, k], b[n, k]) with tile = [16, 16, 16]
    }}""")
    printed = tkc("explain k.tk M=16 N=16 K=16 --target gfx942")
    assert ("Warnings\n  Line 2: where the positions that scatter into y repeat" in printed) == warns


def test_no_advice_is_to_change_a_type_or_an_operator(tkc):
    Path("k.tk").write_text(
        """kernel product(a: f32[M, M], out c: f32[M, M]) { gemm c = a @ a }
        kernel least(a: f16[M, M], inout b: f16[M, M]) { atomic b min= a }"""
    )
    printed = tkc("explain k.tk M=64 --target gfx1100")
    advice = " ".join(part.partition("\n\n")[0] for part in printed.split("What would make it faster")[1:])
    assert "no matrix instruction" in advice and "compare-and-swap" in advice
    assert not re.search(r"f16|[Uu]se a type|coarse", advice)


def test_occupancy_counts_lds_in_the_chips_own_granules():
    assert resident_groups(TARGETS["gfx950"], 64, 32 << 10, None)["LDS"] == 4  # 26 granules of 1280 bytes


def test_spills_are_counted(tkc):
    Path("k.tk").write_text(
        """kernel k(a: f32[N], out b: f32[N]) {
          grid i in 0:N:229376 with block = 1024 {
            reg t: f32[114688]
            reg u: f32[114688]
            copy t = a[i:+114688]
            copy u = a[i + 114688:+114688]
            copy b[i:+114688] = u
            copy b[i + 114688:+114688] = t
          }
        }"""
    )
    assert re.search(r"spills [1-9]\d* bytes, as it has only 128 registers", tkc("explain k.tk --target gfx942"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--target gfx943", "did you mean `gfx942`"),
        ("--kernel scale alpha=2", "alpha does not change what is compiled"),
        ("--kernel move src.stride1=1", "has no src.stride1"),
        ("--kernel move --device sim:gfx942 --cus 4", "--cus goes with --target"),
        ("--kernel move --html k.tk", "would be overwritten"),
        ("--kernel move --html no/such.html", "no/such.html: No such file"),
        ("--kernel move --target gfx1100 --with via=tdm", "k.tk:4:3: error"),
    ],
)
def test_bad_input(tkc, arguments, message):
    shutil.copy(CORE, "k.tk")
    assert message in tkc(f"explain k.tk {arguments}", fails=True)


@pytest.mark.parametrize(
    ("guards", "words"),
    [
        ("zero(src.stride0 - N); zero(src.stride1 - 1)", ["src is dense and row-major"]),
        ("zero(src.stride0 - 1); zero(src.stride1 - M)", ["src.stride0 = 1", "src.stride1 = M"]),
        ("zero(mod(M, 4))*zero(mod(M, 6)); zero(mod(2*M, 8))", ["M is a multiple of 12"]),
        ("zero(mod(dst.misalignment, 4))", ["dst starts at a multiple of 16 bytes"]),
        ("zero(nonneg(-M + 63)); nonneg(M - 2); nonneg(-M + 99); zero(zero(M - 1))", ["64 <= M <= 99"]),
        ("nonneg(M - 64); nonneg(N - 64); nonneg(M*N - 4096)", ["M >= 64", "N >= 64"]),
        ("nonneg(M - 64); nonneg(M*N - 4096)", ["M >= 64", "M * N >= 4096"]),
        ("zero(zero(mod(M, 8))*nonneg(N - 5))", ["N < 5 or M is not a multiple of 8"]),
        ("nonneg(device.units - div(M + 63, 64))", ["units >= ceildiv(M, 64)"]),
        ("zero(dst.memory - 2)", ["dst is in pinned host memory"]),
    ],
)
def test_guards_in_words(guards, words):
    interface = Source.of(BLOCKWISE, "k.tk").interfaces["turn"]
    assert describe_guards(map(Index.parse, guards.split(";")), interface) == words


def test_the_thread_map_is_the_one_that_was_asked_for():
    (launch,) = report_of(BLOCKWISE, "turn", "gfx942").launches
    load, store = launch.body.moves
    assert (load.source, load.what, load.sub) == (4, "src -> t in LDS", (1, 4))
    assert load.blocks == [[t, step, 8 * step + t // 8, t % 8 * 4] for step in range(2) for t in range(64)]
    assert [at[::-1] for at in store.places["reads t in LDS"]] == store.places["writes dst"]
    (tile,) = launch.body.lds
    assert len(np.unique(tile.offsets)) == 16 * 32 and [access.source for access in tile.accesses] == [4, 5]


@pytest.mark.parametrize("target", ["gfx1250", "sm_90"])
def test_every_stage_is_linked_and_lines_change_no_instruction(target):
    report = report_of(CORE.read_text(), "tile_matmul", target, stages=True)
    line = next(n for n, text in enumerate(CORE.read_text().split("\n"), 1) if "gemm acc" in text)
    for stage, word in {"tensors": "tk.dot", "tiles": "tk.mma", "llvm": "mma", "asm": r"v_wmma|mma_async"}.items():
        assert line in {each.source for each in report.stages[stage] if re.search(word, each.text)}, stage
    assert [move.engine for move in report.launches[0].body.moves[:2]] == ["tdm", "tdm"]
    source = Source.of(CORE.read_text(), "k.tk")
    plain, linked = (
        source.stage("tile_matmul", target, report.facts, "asm"),
        "\n".join(t for t, _ in report.stages["asm"]),
    )
    instruction = re.compile(r"^\s+[a-z@].*", re.MULTILINE)
    assert instruction.findall(plain.expandtabs(4)) == instruction.findall(linked)
    assert (report.launches[0].registers is None) == (target == "sm_90" and not shutil.which("ptxas"))


def test_without_ptxas_registers_are_unknown(tkc, monkeypatch):
    monkeypatch.setattr(machine_code.shutil, "which", lambda _: None)
    assert "unknown: put ptxas on PATH" in tkc(f"explain {CORE} --kernel move --target sm_90")


@pytest.mark.parametrize(
    ("text", "kind", "width"),
    [
        ("global_load_ushort v1, v0, s[0:1]", "global load", 2),
        ("buffer_load_dwordx4 v1, s[0:3], 0 offen lds", "copy engine", None),
        ("global_store_d16_hi_b16 v0, v1, s[0:1]", "global store", 2),
        ("ds_read2st64_b64 v[0:3], v4", "LDS read", 16),
        ("ds_load_2addr_b32 v[0:1], v4", "LDS read", 8),
        ("ds_read_b64_tr_b16 v[0:1], v4", "LDS read", 8),
        ("ds_load_tr16_b128 v[0:3], v4", "LDS read", 16),
        ("global_atomic_cmpswap_b32 v0, v[1:2]", "compare-and-swap", None),
        ("@%p1 ld.global.nc.L2::cache_hint.v2.b64 {%rd1, %rd2}, [%rd3];", "global load", 16),
        ("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r1], {%r2, %r3};", "LDS write", 8),
    ],
)
def test_instructions_are_recognised(text, kind, width):
    (found,) = instructions_of([Line("f:", 0), Line(text, 1)], "f")
    assert (found.kind, found.width) == (kind, width)


@pytest.mark.parametrize("target", [t for t in TARGETS.values() if t.vendor == "amdgpu"], ids=lambda t: t.name)
def test_occupancy_agrees_with_llvm(target):
    """With a wave for each SIMD, LLVM's waves on a SIMD are our workgroups on a unit."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("amdgcn-amd-amdhsa").create_target_machine(cpu=target.name)
    machine.set_asm_verbosity(True)
    block = 4 * target.wave
    for live, lds_bytes in ((4, 4), (70, 4), (100, 4), (130, 4), (4, 20480), (4, 61440)):
        body = [f"%v{n} = load volatile i32, ptr addrspace(1) %p" for n in range(live)]
        body += [f"store volatile i32 %v{n}, ptr addrspace(1) %p" for n in range(live)]
        module = f"""target triple = "amdgcn-amd-amdhsa"
            @lds = internal addrspace(3) global [{lds_bytes} x i8] undef
            define amdgpu_kernel void @k(ptr addrspace(1) %p) "amdgpu-flat-work-group-size"="{block},{block}" {{
              store volatile i8 0, ptr addrspace(3) @lds  {" ".join(body)}  ret void
            }}"""
        assembly = machine.emit_assembly(llvm.parse_assembly(module))
        room = resident_groups(target, block, lds_bytes, registers_of(assembly, target)["k"])
        assert min(room.values()) == int(re.search(r"; Occupancy: (\d+)", assembly)[1]), (live, lds_bytes)


def test_an_sm_reserves_lds_for_each_workgroup():
    assert resident_groups(TARGETS["sm_90"], 256, 57 * 1024, Registers(40, None, 0)) == {
        "wave slots": 8,
        "LDS": 3,
        "registers": 6,
    }


def test_a_main_loop_is_estimated(tkc):
    printed = tkc(f"explain {CORE} --kernel matmul --target gfx942 --with tile=[64,64,32] --with block=256")
    assert re.search(r"main loop +about [1-9]\d% busy: an estimated \d+ clocks an iteration; idle for \d+% ", printed)
