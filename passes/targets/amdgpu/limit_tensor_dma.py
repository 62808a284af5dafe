"""Keeps each wave of gfx1250 to ten TDM instructions in flight, by a wait wherever there could be more.

    for p < 7 { tensor_load_to_lds;  tensor_load_to_lds }   ->   for p < 7 { s_wait_tensorcnt 9;  tensor_load_to_lds ...

The counter could hold 63, but LLVM keeps it this low since https://github.com/llvm/llvm-project/pull/214885, which
LLVM 22 lacks. A main loop starts with a wait of its own, so it needs no other. A loop's count is not relied on, as
the checker of the machine code could not confirm it.
"""

from collections import defaultdict
from typing import Any

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, find
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.amdgpu.tensor_dma import TensorDma, wait_for_tensor_dma

_MOST = TensorDma.most_in_flight
_LOOPS = (ops.For.OP_NAME, "scf.for")
_WAIT = "llvm.amdgcn.s.wait.tensorcnt"


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid) if TensorDma.name in unit.target.engines else ():
        _Limiter(grid).limit(grid, 0)


class _Limiter:
    """Sees only the TDM instructions, their waits and the ops around them."""

    def __init__(self, grid: Operation) -> None:
        self._blocks: dict[Operation, dict[Any, list[Operation]]] = defaultdict(lambda: defaultdict(list))
        for operation in find(grid, "llvm.call_intrinsic"):
            if operation.attributes["intrin"].value.startswith(("llvm.amdgcn.tensor.", _WAIT)):
                is_new = True
                while is_new and operation != grid:
                    is_new = operation.parent not in self._blocks
                    self._blocks[operation.parent][operation.block].append(operation)
                    operation = operation.parent

    def limit(self, parent: Operation, entering: int) -> int:
        """Takes the most instructions that can be in flight before an op with regions, and gives the most after it."""
        ends = [entering]
        for body in self._blocks[parent].values():
            count = _MOST if parent.name in _LOOPS else entering
            for operation in body:
                count = self.limit(operation, count) if operation.regions else _after_call(operation, count)
            ends.append(count)
        return max(ends)


def _after_call(call: Operation, count: int) -> int:
    if call.attributes["intrin"].value == _WAIT:
        return min(count, int(call.operands[0].owner.attributes["value"].value))
    if count == _MOST:
        with before(call):
            wait_for_tensor_dma(_MOST - 1)
    return min(count + 1, _MOST)
