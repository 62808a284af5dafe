"""Triton's ping-pong GEMMs pin how barriers match and what a counted wait covers."""

import re

import numpy as np
import pytest

from tilekernel.runtime.sim import Fault, Kind

DEPTH = 192
BARRIER = "  tail call void @llvm.amdgcn.s.barrier()"
# A barrier that only half the waves pass is a block of its own.
HALF_BARRIER = re.compile(rf"^(\d+:.*\n){re.escape(BARRIER)}.*\n(?=  br )", re.MULTILINE)


@pytest.fixture
def multiply(simulate, monkeypatch):
    def multiply(target, edit=str):
        """On gfx942 the operands pass through registers, and on gfx950 they go straight to LDS."""
        monkeypatch.setenv("TRITON_HIP_USE_ASYNC_COPY", str(int(target == "gfx950")))
        step, stages = (32, 3) if target == "gfx950" else (64, 2)
        rng, c = np.random.default_rng(0), np.zeros((256, 256), np.float32)
        a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((256, DEPTH), (DEPTH, 256)))
        options = {"num_warps": 8, "num_stages": stages, "matrix_instr_nonkdim": 16}
        ir = simulate("gemm", target, a, b, c, DEPTH, options=options, edit=edit, M=256, N=256, STEP=step)
        np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
        return ir

    return multiply


def in_step(ir):
    return HALF_BARRIER.sub(r"\1", ir)


def with_a_late_wait(ir):
    """Moves the main loop's `vmcnt(2)` to the end of the next phase."""
    wait = re.search(r"^.*s\.waitcnt\(i32 -49166\).*\n", ir, re.MULTILINE)
    second = ir.index(BARRIER, ir.index(BARRIER, wait.end()) + 1)
    return ir[: wait.start()] + ir[wait.end() : second] + wait[0] + ir[second:]


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_it_runs(multiply, target):
    assert len(HALF_BARRIER.findall(multiply(target))) == 2


def test_a_wait_that_comes_a_phase_late_is_reported(multiply):
    multiply("gfx950", lambda ir: in_step(with_a_late_wait(ir)))
    with pytest.raises(Fault) as raised:
        multiply("gfx950", with_a_late_wait)
    assert raised.value.kind in (Kind.NOT_WAITED, Kind.MISSING_BARRIER)
    assert sorted(side.wave // 4 for side in raised.value.sides) == [0, 1]
