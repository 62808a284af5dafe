"""AMD's own instructions, the narrow floats, and what a chip lacks."""

import numpy as np
import pytest

from tilekernel.runtime.sim import Kind

from .kit import fault, run, words

LANE = np.arange(64)


def each_lane(computation, target):
    out = words(64)
    run(f"{computation}\n%at = getelementptr i32, GLOBAL %out, i32 %t\nstore i32 %r, GLOBAL %at", target, out=out)
    return out


def call(text):
    return f"%r = call i32 @llvm.amdgcn.{text}"


def dpp(control, rows=15, zero="false"):
    return call(f"update.dpp(i32 99, i32 %t, i32 {control}, i32 {rows}, i32 15, i1 {zero})")


@pytest.mark.parametrize(
    ("target", "computation", "want"),
    [
        ("gfx942", call("readfirstlane(i32 %t)"), 0),
        ("gfx1100", call("readlane(i32 %t, i32 5)"), LANE // 32 * 32 + 5),
        ("gfx942", "%lo = call i32 @llvm.amdgcn.mbcnt.lo(i32 -1, i32 0)\n" + call("mbcnt.hi(i32 -1, i32 %lo)"), LANE),
        ("gfx1100", "%v = icmp ult i32 %t, 35\n" + call("ballot(i1 %v)"), np.where(LANE < 32, 2**32 - 1, 7)),
        ("gfx942", "%to = mul i32 %t, -4\n" + call("ds.permute(i32 %to, i32 %t)"), -LANE % 64),
        ("gfx942", call("ds.swizzle(i32 %t, i32 16415)"), LANE ^ 16),
        ("gfx942", call("ds.swizzle(i32 %t, i32 32795)"), LANE ^ 3),
        ("gfx942", dpp(0xB1), LANE ^ 1),
        ("gfx942", dpp(0x112), np.where(LANE % 16 < 2, 99, LANE - 2)),
        ("gfx942", dpp(0x101, zero="true"), np.where(LANE % 16 == 15, 0, LANE + 1)),
        ("gfx942", dpp(0x142, rows=10), np.where(LANE // 16 % 2, LANE // 16 * 16 - 1, 99)),
        ("gfx1100", dpp(0x164), LANE ^ 4),
        ("gfx1100", call("permlanex16(i32 0, i32 %t, i32 1985229328, i32 -19088744, i1 false, i1 false)"), LANE ^ 16),
        ("gfx942", call("perm(i32 u0x80776655, i32 u0x44332211, i32 u0x0B0C0500)"), 0xFF006611),
        ("gfx942", call("perm(i32 u0x88776655, i32 %t, i32 u0x07000400)"), 0x88005500 + LANE * 0x10001),
        ("gfx942", call("alignbyte(i32 u0x88776655, i32 u0x44332211, i32 1)"), 0x55443322),
        ("gfx942", call("sbfe(i32 u0xF80, i32 4, i32 8)"), 2**32 - 8),
        ("gfx942", call("cvt.pk.fp8.f32(float 1.0, float 300.0, i32 u0x1234, i1 true)"), 0x80401234),
        ("gfx950", call("cvt.pk.fp8.f32(float 1.0, float 300.0, i32 u0x1234, i1 true)"), 0x79381234),
    ],
)
def test_amd_instructions(target, computation, want):
    np.testing.assert_array_equal(each_lane(computation, target), want)


@pytest.mark.parametrize(
    ("type", "computation", "want"),
    [
        ("bfloat", "fptrunc double 0x3FF0100000000001 to bfloat", 0x3F81),  # by way of f32 it would round down
        ("bfloat", "uitofp i32 u0x1010001 to bfloat", 0x4B81),
        ("bfloat", "fadd bfloat 0xR3F80, 0xR3B80", 0x3F80),
        ("half", "fptrunc float 65520.0 to half", 0x7C00),
        ("half", "fneg half 0xH7D01", 0xFD01),
        ("half", "call half @llvm.minimum(half 0.0, half -0.0)", 0x8000),
    ],
)
def test_narrow_floats(type, computation, want):
    body = f"%v = {computation}\n%bits = bitcast {type} %v to i16\n%r = zext i16 %bits to i32"
    assert each_lane(body, "gfx950")[0] == want


MFMA = (
    "call <4 x float> @llvm.amdgcn.mfma.f32.16x16x4f32(float 1.0, float 1.0, <4 x float> poison, i32 0, i32 0, i32 0)"
)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("gfx942", "call i64 @llvm.amdgcn.s.memtime()"),
        ("gfx942", "load i32, ptr null"),
        ("gfx942", 'call void asm "s_nop 0", ""()'),
        ("gfx942", "call void @llvm.amdgcn.s.wait.tensorcnt(i16 0)"),
        ("gfx942", "call void @llvm.amdgcn.global.load.lds(GLOBAL null, LDS @lds, i32 16, i32 0, i32 0)"),
        ("gfx942", "call <4 x half> @llvm.amdgcn.ds.read.tr16.b64(LDS @lds)"),
        ("gfx90a", "call float @llvm.amdgcn.cvt.f32.fp8(i32 0, i32 0)"),
        ("gfx1100", MFMA),
        ("gfx1100", dpp(0x142)),
        ("gfx1201", "call void @llvm.amdgcn.s.waitcnt(i32 0)"),
    ],
)
def test_an_unknown_or_absent_instruction_is_an_error_even_if_it_never_runs(target, instruction):
    body = f"br i1 false, label %never, label %end\nnever:\n{instruction} ; 1\nbr label %end\nend:"
    fault(Kind.UNSUPPORTED, body, 1, device=target)


@pytest.mark.parametrize(
    "body",
    [
        "%q = udiv i32 1, %t ; 1",
        "%small = icmp ult i32 %t, 9\ncall void @llvm.assume(i1 %small) ; 1",
        "unreachable ; 1\nend:",
        MFMA + " ; 1",
    ],
)
def test_undefined_behaviour(body):
    fault(Kind.UNDEFINED, body, 1, device="gfx942", block=48)


def test_rdna3_operands_must_be_repeated():
    body = """
        %v = insertelement <4 x i32> zeroinitializer, i32 %t, i32 0
        call <8 x i32> @llvm.amdgcn.wmma.i32.16x16x16.iu8(
            i1 1, <4 x i32> %v, i1 1, <4 x i32> %v, <8 x i32> poison, i1 0) ; 1
    """
    fault(Kind.UNDEFINED, body, 1, device="gfx1100")
