"""Removing or loosening any wait or barrier of our own kernels is caught, for each copy engine."""

import re
from dataclasses import replace

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.runtime.sim import Fault, Kind, SimDevice

# In both, waves use what other waves moved, so every wait and barrier is needed.
PIPELINED_LOADS = """
kernel k(a: f16[M, K], b: f16[K, N], out c: f32[M, N]) {
  grid i in 0:M:64, j in 0:N:64 with block = 256 {
    lds sa: f16[64, 64]
    lds sb: f16[64, 64]
    reg acc: f32[64, 64] = 0
    for k in 0:K:64 with stages = 3 {
      copy sa = a[i:+64, k:+64]
      copy sb = b[k:+64, j:+64]
      gemm acc += sa @ sb
    }
    copy c[i:+64, j:+64] = acc
  }
}
"""
STORES = """
kernel k(src: f32[M, N], out dst: f32[N, M]) {
  grid j in 0:N:64 with block = 256 {
    lds t: f32[64, 64]
    for i in 0:M:64 {
      reorder t[c, r] = src[i:+64, j:+64][r, c] * 2
      copy dst[j:+64, i:+64] = t with via = ENGINE
    }
  }
}
"""
HAZARDS = {Kind.NOT_WAITED, Kind.REUSED_EARLY, Kind.MISSING_BARRIER, Kind.UNWRITTEN}
SYNCHRONIZES = re.compile(r'llvm\.amdgcn\.s\.(barrier|wait[.\w]*)\((?:i\d+ (\d+))?|"workgroup"\) release')
THROTTLE = "tensorcnt(i16 9)"  # it limits the transfers in flight, and orders nothing
# A workaround repeats each release's own waits after it.
SPELLED_OUT_WAITS = re.compile(r'(.*"workgroup"\) release.*\n)(.*llvm\.amdgcn\.s\.wait.*\n)+')


class Tampering(SimDevice):
    """Runs `mutant` in place of the variant's own IR."""

    mutant = None

    def load(self, variant, launch):
        self.original = variant.llvm
        return lambda *call: SimDevice.load(self, replace(variant, llvm=self.mutant or variant.llvm), launch)(*call)


def one_more(wait, count):
    if wait != "waitcnt":
        return count + 1
    vmcnt = (count & 15 | count >> 10 & 0x30) + 1
    return count + 0x100 if vmcnt == 64 else count & ~0xC00F | vmcnt & 15 | (vmcnt & 0x30) << 10


def mutants(ir):
    lines = SPELLED_OUT_WAITS.sub(r"\1", ir).split("\n")
    for n, line in enumerate(lines):
        if line.startswith(" ") and THROTTLE not in line and (match := SYNCHRONIZES.search(line)):
            changes = [""]
            if match[2]:
                changes.append(line.replace(f" {match[2]})", f" {one_more(match[1], int(match[2]))})"))
            for changed in changes:
                yield f"line {n}: {line} -> {changed}", "\n".join([*lines[:n], changed, *lines[n + 1 :]])


def assert_every_mutant_is_caught(device, kernel, arguments, want, instruction, idle_fences=0):
    np.testing.assert_array_equal(kernel(*arguments), want)
    assert re.search(instruction, device.original)
    reports = {}
    for name, mutant in mutants(device.original):
        device.mutant, reports[name] = mutant, None
        try:
            kernel(*arguments)
        except Fault as fault:
            reports[name] = fault.kind
            assert all(side.span for side in fault.sides)
    assert len(reports) > 1
    survivors = [name for name, kind in reports.items() if kind not in HAZARDS]
    assert len(survivors) <= idle_fences, survivors
    assert all("fence" in name for name in survivors), survivors


def numbers(dtype, *shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("target", "engine", "instruction"),
    [
        ("gfx1250", "tdm", "tensor.load.to.lds"),
        ("gfx1250", "async", "load.async.to.lds"),
        ("gfx942", "async", "load.to.lds|global.load.lds"),
        ("gfx950", "async", "load.to.lds|global.load.lds"),
        ("gfx942", "buffer", "buffer.load.lds"),
        ("gfx950", "buffer", "buffer.load.lds"),
        ("gfx1100", "vector", r"store .* addrspace\(3\)"),
    ],
)
def test_pipelined_loads(target, engine, instruction):
    device, a, b = Tampering(target), numbers(np.float16, 64, 400), numbers(np.float16, 400, 64)
    kernel = tk.loads(PIPELINED_LOADS, device=device, schedule={"via": engine}).k
    assert_every_mutant_is_caught(device, kernel, (a, b), a.astype(np.float32) @ b, instruction)


@pytest.mark.parametrize(("engine", "instruction"), [("tdm", "tensor.store.from.lds"), ("async", "async.from.lds")])
def test_stores(engine, instruction):
    device, src = Tampering("gfx1250"), numbers(np.float32, 192, 64)
    kernel = tk.loads(STORES.replace("ENGINE", engine), device=device).k
    # The barrier that frees the tile has a fence too, with no LDS access left for it to finish.
    assert_every_mutant_is_caught(device, kernel, (src,), src.T * 2, instruction, idle_fences=1)
