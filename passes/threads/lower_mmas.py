"""Lowers each `tk.mma` to the code of one thread, on the matrix unit that `form-mmas` fitted it to.

tk.mma {acc = "acc", lhs = ..., rhs = ...}   ->   %a = llvm.load ... : vector<4xi32>
                                                  %d = llvm.call_intrinsic "llvm.amdgcn.mfma..."(%b, %a, %c, ...)
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.matrix.matrix_unit import unit_of


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in ops.Mma.within(grid):
            matrix_unit, product = unit_of(unit, operation)
            with replacing(operation):
                matrix_unit.lower(Scope.of_grid(unit, grid), product, ops.Mma.of(operation))
