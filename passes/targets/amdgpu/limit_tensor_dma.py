"""Keeps each wave of gfx1250 to ten TDM instructions in flight, by a wait wherever there could be more.

    for p < 7 { tensor_load_to_lds;  tensor_load_to_lds }   ->   for p < 7 { s_wait_tensorcnt 9;  tensor_load_to_lds ...

The counter could hold 63, but LLVM keeps it this low since https://github.com/llvm/llvm-project/pull/214885, which
LLVM 22 lacks. A main loop starts with a wait of its own, so it needs no other.
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.amdgpu.tensor_dma import TensorDma, wait_for_tensor_dma

_MOST = TensorDma.most_in_flight


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid) if TensorDma.name in unit.target.engines else ():
        _limit(grid, 0)


def _limit(parent: Operation, entering: int) -> int | None:
    """Takes the most instructions that can be in flight before an op, and gives the most after it if it issues any."""
    repeats, ends = parent.name in (ops.For.OP_NAME, "scf.for"), []
    for block in (block for region in parent.regions for block in region.blocks):
        count, issues = _MOST if repeats else entering, False
        for operation in [view.operation for view in block.operations]:
            called = operation.attributes["intrin"].value if operation.name == "llvm.call_intrinsic" else ""
            if called == "llvm.amdgcn.s.wait.tensorcnt":
                count = min(count, operation.operands[0].owner.attributes["value"].value)
            elif called.startswith("llvm.amdgcn.tensor."):
                if count == _MOST:
                    with before(operation):
                        wait_for_tensor_dma(_MOST - 1)
                count, issues = min(count + 1, _MOST), True
            elif operation.regions and (after := _limit(operation, count)) is not None:
                count, issues = after, True
        ends += [count] * issues
    return max(entering, *ends) if ends else None
