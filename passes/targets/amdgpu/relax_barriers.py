"""Keeps LLVM from draining the loads that go straight to LDS, which the passes have waited for already.

    tk.barrier   ->   s_waitcnt lgkmcnt(0);  s_barrier

LLVM waits for all such loads at a workgroup fence, and before any LDS access that it cannot tell apart from them.
So the barriers lose their fences, and alias scopes set the other accesses apart.
"""

from mlir import ir
from mlir.dialects import llvm, rocdl

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, find, replacing
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.amdgpu.chip import wait_on_gfx9
from tilekernel.passes.threads.code import emit

_DIRECT_LOADS = ("rocdl.global.load.lds", "rocdl.raw.ptr.buffer.load.lds")
_ACCESSES = (
    "llvm.load",
    "llvm.store",
    "llvm.atomicrmw",
    "llvm.cmpxchg",
    "rocdl.ds.read.tr16.b64",
    "rocdl.ds.read.tr8.b64",
)


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if loads := find(grid, *_DIRECT_LOADS):
            _set_apart(grid, loads)
            for barrier in ops.Barrier.within(grid):
                if not ops.Barrier.of(barrier).global_memory:
                    with replacing(barrier):
                        llvm.FenceOp(llvm.AtomicOrdering.release, syncscope="wavefront")
                        wait_on_gfx9(lgkmcnt=0)
                        rocdl.SBarrierOp()
                        llvm.FenceOp(llvm.AtomicOrdering.acquire, syncscope="wavefront")


def _set_apart(grid: Operation, loads: list[Operation]) -> None:
    direct, other = (
        ir.Attribute.parse(f'[#llvm.alias_scope<id = "tk.{name}", domain = <id = "tk.lds">>]')
        for name in ("direct", "other")
    )
    for load in loads:
        load.attributes["alias_scopes"] = direct
    lds = emit.pointer(emit.ADDRESS_SPACES["lds"])
    for access in find(grid, *_ACCESSES):
        if any(operand.type == lds for operand in access.operands):
            access.attributes["noalias_scopes"] = direct
            if "alias_scopes" not in access.attributes:
                access.attributes["alias_scopes"] = other
