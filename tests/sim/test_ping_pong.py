"""Two halves of a workgroup run one phase apart: while one uses memory, the other computes."""

import numpy as np
import pytest

from tilekernel.runtime.sim import Kind

from .kit import fault, gfx9_wait, run, words

TURNS, GROUPS = 5, 3

# Tile k has a word for each thread, and goes to buffer k % 3. Each thread sums the words that the other half loaded.
LOOP = """
    %second = icmp uge i32 %w, 4
    %across = xor i32 %t, HALF
    %base = and i32 %t, OWN_ADDRESS
    FETCH 0
    FETCH 1
    WAIT_FOR_TILE
    SYNC
    %late = and i1 %second, SKEWED
    br i1 %late, label %fall.behind, label %start
fall.behind:
    SYNC
    br label %start
start:
    br label %loop
loop:
    %k = phi i32 [0, %start], [%next, %loop]
    %sum = phi i32 [0, %start], [%more, %loop]
    %ahead = add i32 %k, 2
    FETCH %ahead
    %buffer = urem i32 %k, 3
    %cell = getelementptr [THREADS x i32], LDS @lds, i32 %buffer, i32 %across
    %word = load i32, LDS %cell ; 2
    MEMORY_PHASE_ENDS
    call void @llvm.amdgcn.sched.barrier(i32 0)
    SYNC
    call void @llvm.amdgcn.s.setprio(i16 1)
    %triple = mul i32 %sum, 3
    %more = add i32 %triple, %word
    call void @llvm.amdgcn.s.setprio(i16 0)
    COMPUTE_PHASE_ENDS
    SYNC
    %next = add i32 %k, 1
    %again = icmp ult i32 %next, TURNS
    br i1 %again, label %loop, label %after
after:
    %early = select i1 %second, i1 false, i1 CATCHES_UP
    br i1 %early, label %catch.up, label %end
catch.up:
    SYNC
    br label %end
end:
    %at = getelementptr i32, GLOBAL %out, i32 %id
    store i32 %more, GLOBAL %at
"""
FETCH = """
    %tile.{n} = add i32 {k}, %g
    %buffer.{n} = urem i32 {k}, 3
    %from.{n} = getelementptr [THREADS x i32], GLOBAL %in, i32 %tile.{n}, i32 %t
    %to.{n} = getelementptr [THREADS x i32], LDS @lds, i32 %buffer.{n}, i32 %base
    call void @llvm.amdgcn.LOAD(GLOBAL %from.{n}, LDS %to.{n}, SIZE i32 0, i32 0) ; 1
"""
CHIPS = {
    "gfx950": {
        "THREADS": "512",
        "HALF": "256",
        "OWN_ADDRESS": "-64",
        "LOAD": "global.load.lds",
        "SIZE": "i32 4,",
        "WAIT_FOR_TILE": gfx9_wait(vmcnt=1),
        "WAIT_FOR_READS": gfx9_wait(lgkmcnt=0),
        "SYNC": "call void @llvm.amdgcn.s.barrier() ; 3",
    },
    "gfx1250": {
        "THREADS": "256",
        "HALF": "128",
        "OWN_ADDRESS": "-1",
        "LOAD": "global.load.async.to.lds.b32",
        "SIZE": "",
        "WAIT_FOR_TILE": "call void @llvm.amdgcn.s.wait.asynccnt(i16 1)",
        "WAIT_FOR_READS": "call void @llvm.amdgcn.s.wait.dscnt(i16 0)",
        "SYNC": "call void @llvm.amdgcn.s.barrier.signal(i32 -1)\ncall void @llvm.amdgcn.s.barrier.wait(i16 -1) ; 3",
    },
}


def loop(target, late="", skewed="true", catches_up="true"):
    """The kernel and the options to run it with. The wait named by `late` moves to the end of the compute phase."""
    body = LOOP
    for number, tile in enumerate(["0", "1", "%ahead"]):
        body = body.replace(f"FETCH {tile}", FETCH.format(k=tile, n=number))
    on_time = "\n".join(wait for wait in ("WAIT_FOR_TILE", "WAIT_FOR_READS") if wait != late)
    choices = {"MEMORY_PHASE_ENDS": on_time, "COMPUTE_PHASE_ENDS": late, "SKEWED": skewed, "CATCHES_UP": catches_up}
    for name, text in (choices | CHIPS[target] | {"TURNS": str(TURNS)}).items():
        body = body.replace(name, text)
    block = int(CHIPS[target]["THREADS"])
    tiles = np.random.default_rng(0).integers(0, 1000, (TURNS + GROUPS + 1, block)).astype(np.uint32)
    arrays = {"in": tiles, "out": words(GROUPS * block)}
    return body, {"device": target, "groups": GROUPS, "block": block, "lds": 12 * block, **arrays}


def assert_right(body, options):
    run(body, **options)
    tiles = np.roll(options["in"], options["block"] // 2, axis=1)
    want = sum(3 ** (TURNS - 1 - k) * tiles[k : k + GROUPS] for k in range(TURNS))
    np.testing.assert_array_equal(options["out"], want.ravel())


@pytest.mark.parametrize("target", CHIPS)
def test_the_loop_runs_with_counted_waits(target):
    assert_right(*loop(target))


@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize(
    ("late", "kinds", "lines"),
    [
        ("WAIT_FOR_TILE", (Kind.NOT_WAITED, Kind.MISSING_BARRIER), (2, 1)),
        ("WAIT_FOR_READS", (Kind.REUSED_EARLY,), (1, 2)),
    ],
)
def test_a_wait_that_would_do_for_waves_in_step_comes_a_phase_late(target, late, kinds, lines):
    assert_right(*loop(target, late, skewed="false", catches_up="false"))
    body, options = loop(target, late)
    report = fault(kinds, body, *lines, **options)
    assert sorted(side.wave // 4 for side in report.sides) == [0, 1]


@pytest.mark.parametrize("target", CHIPS)
def test_the_first_half_must_catch_up(target):
    body, options = loop(target, catches_up="false")
    report = fault(Kind.DIVERGENT_BARRIER, body, 3, 3, **options)
    assert [(side.action, side.wave) for side in report.sides] == [("reached", 4), ("not reached", 0)]


def branches(first, second):
    """Wave 0 runs `first`, and wave 1 runs `second`."""
    return f"""
        %mine = getelementptr i32, LDS @lds, i32 %t
        %across = xor i32 %t, 32
        %theirs = getelementptr i32, LDS @lds, i32 %across
        %at = getelementptr i32, GLOBAL %out, i32 %id
        %leads = icmp eq i32 %w, 0
        br i1 %leads, label %first, label %second
    first:
        {first}
        br label %end
    second:
        {second}
        br label %end
    end:
    """


WRITE = "store i32 %id, LDS %mine ; 1\nRELEASE\n"
READ = "%seen = load i32, LDS %theirs ; 2\nstore i32 %seen, GLOBAL %at\n"
SIGNAL = "call void @llvm.amdgcn.s.barrier.signal(i32 -1) ; 3\n"
WAIT = "call void @llvm.amdgcn.s.barrier.wait(i16 -1)\n"
SYNC = SIGNAL + WAIT


@pytest.mark.parametrize("writer", [0, 1])
def test_waves_meet_at_different_instructions(writer):
    roles, out = [SYNC + WRITE + SYNC, SYNC + SYNC + READ], words(192)
    run(branches(roles[writer], roles[1 - writer]), groups=3, out=out)
    np.testing.assert_array_equal(out, (np.arange(192) ^ 32) * (np.arange(192) // 32 % 2 != writer))


@pytest.mark.parametrize("writer", [0, 1])
@pytest.mark.parametrize(
    "roles",
    [
        (SYNC + WRITE + SYNC + SYNC, SYNC + SIGNAL + READ + WAIT + SYNC),
        (SYNC + SIGNAL + WRITE + WAIT + SYNC, SYNC + SYNC + READ + SYNC),
        (SYNC + SYNC + WRITE + SYNC, SYNC + SYNC + READ + SYNC),
    ],
)
def test_only_a_signal_and_its_own_wait_order_two_waves(roles, writer):
    body = "%cell = getelementptr i32, LDS @lds, i32 %t\nstore i32 -1, LDS %cell\nBARRIER\n"
    body += branches(roles[writer], roles[1 - writer])
    report = fault((Kind.MISSING_BARRIER, Kind.REUSED_EARLY), body, groups=2, out=words(128))
    assert sorted(side.span.line for side in report.sides) == [1, 2]


def test_a_signal_that_nobody_waits_for_must_still_come_from_all():
    fault(Kind.DIVERGENT_BARRIER, branches(SIGNAL, ""), 3, 3, out=words(64))


@pytest.mark.parametrize("careless", range(1, 4))
def test_a_writer_meets_the_one_reader_among_many_that_did_not_wait(careless):
    body = f"""
        store i32 0, LDS @lds
        BARRIER
        %seen = load i32, LDS @lds ; 1
        %careless = icmp eq i32 %w, {careless}
        br i1 %careless, label %meet, label %wait
    wait:
        RELEASE
        br label %meet
    meet:
        call void @llvm.amdgcn.s.barrier()
        %leads = icmp eq i32 %w, 0
        br i1 %leads, label %write, label %end
    write:
        store i32 1, LDS @lds ; 2
        br label %end
    end:
    """
    assert fault(Kind.REUSED_EARLY, body, 2, 1, block=160).sides[1].wave == careless
