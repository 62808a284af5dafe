"""A wait for a count makes sure of just those instructions that enough others have followed."""

import pytest

from tilekernel.runtime.sim import Kind

from .kit import fault, gfx9_wait, run, words

START = """
    %mine = getelementptr i32, LDS @lds, i32 %t
    %across = xor i32 %t, 64
    %theirs = getelementptr i32, LDS @lds, i32 %across
    %spare = getelementptr <8 x i32>, LDS getelementptr (i8, LDS @lds, i32 512), i32 %t
    %at = getelementptr i32, GLOBAL %out, i32 %t
    %other = getelementptr i32, GLOBAL %out, i32 %across
    %far = getelementptr <8 x i32>, GLOBAL %more, i32 %t
    %first = and i32 %t, -64
    %slots = getelementptr i32, LDS @lds, i32 %first
    store <8 x i32> zeroinitializer, LDS %spare
"""
BARE = "call void @llvm.amdgcn.s.barrier()\n"
READ_LDS = "%seen = load i32, LDS %theirs ; 2"
EMPTY_BUFFER = """
    %buffer = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc(GLOBAL %more, i16 0, i64 0, i32 159744)
    call i32 @llvm.amdgcn.raw.ptr.buffer.load(ptr addrspace(8) %buffer, i32 %t, i32 0, i32 0)
"""
IN_WAVE_0 = """
    %leads = icmp eq i32 %w, 0
    br i1 %leads, label %extra, label %joined
extra:
    load i32, SPACE
    br label %joined
joined:
"""


def assert_counts_as(count, kind, target, before, wait, after):
    """`wait(count)` between `before` and a barrier is enough, and one more is not."""
    options = {"device": target, "block": 128, "lds": 8192, "out": words(128), "more": words(1024)}
    run(f"{START}{before}\n{wait(count)}\n{BARE}{after}", **options)
    fault(kind, f"{START}{before}\n{wait(count + 1)}\n{BARE}{after}", 2, 1, **options)


@pytest.mark.parametrize(
    ("target", "wait"),
    [
        ("gfx942", lambda count: gfx9_wait(lgkmcnt=count)),
        ("gfx1100", lambda count: f"call void @llvm.amdgcn.s.waitcnt(i32 {0xFC07 | count << 4})"),
        ("gfx1201", lambda count: f"call void @llvm.amdgcn.s.wait.dscnt(i16 {count})"),
    ],
)
@pytest.mark.parametrize(
    ("later", "count"),
    [
        ("load i32, LDS %spare", 1),
        ("load <8 x i32>, LDS %spare", 2),
        ("store i32 0, LDS %spare\natomicrmw add LDS %spare, i32 1 monotonic", 2),
        ("call i32 @llvm.amdgcn.ds.bpermute(i32 0, i32 %t)\ncall i32 @llvm.amdgcn.ds.swizzle(i32 %t, i32 31)", 2),
        ("load i32, GLOBAL %far", 0),
        (IN_WAVE_0.replace("SPACE", "LDS %spare"), 0),
    ],
)
def test_lds_instructions(target, wait, later, count):
    assert_counts_as(count, Kind.MISSING_BARRIER, target, f"store i32 %t, LDS %mine ; 1\n{later}", wait, READ_LDS)


@pytest.mark.parametrize(
    ("later", "count"),
    [
        ("load i32, GLOBAL %far", 1),
        ("load <8 x i32>, GLOBAL %far\nstore i32 0, GLOBAL %far", 3),
        ("atomicrmw add GLOBAL %more, i32 1 monotonic", 1),
        (EMPTY_BUFFER, 1),
        ("load i32, GLOBAL %more", 0),  # it may be a scalar load
        ("load i32, LDS %spare", 0),
        (IN_WAVE_0.replace("SPACE", "GLOBAL %far"), 0),
        ("load i32, GLOBAL %far\n" * 20, 20),
    ],
)
def test_every_vector_memory_instruction_advances_vmcnt(later, count):
    load = "call void @llvm.amdgcn.global.load.lds(GLOBAL %at, LDS %slots, i32 4, i32 0, i32 0) ; 1\n"
    assert_counts_as(count, Kind.NOT_WAITED, "gfx942", load + later, lambda n: gfx9_wait(vmcnt=n), READ_LDS)


@pytest.mark.parametrize(
    ("target", "wait", "count"),
    [
        ("gfx942", lambda count: gfx9_wait(vmcnt=count), 2),
        ("gfx1201", lambda count: f"call void @llvm.amdgcn.s.wait.storecnt(i16 {count})", 1),
    ],
)
def test_global_stores(target, wait, count):
    before = "store i32 %t, GLOBAL %at ; 1\nload i32, GLOBAL %far\nstore i32 0, GLOBAL %far"
    assert_counts_as(count, Kind.MISSING_BARRIER, target, before, wait, "load i32, GLOBAL %other ; 2")
