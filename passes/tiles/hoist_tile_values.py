"""Does for the maps and `let`s of a grid what `hoist-values` does for whole-tensor statements.

    acc[r, d] = acc[r, d] * s[r] + dot(p[r, c], v[c, d])   ->   t[r, d] = dot(p[r, c], v[c, d])
                                                                acc[r, d] = acc[r, d] * s[r] + t[r, d]

It follows `bound-tiles`, so that each local tensor has a constant shape.
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import find
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.values.hoisting import hoist


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in find(grid, ops.Map.OP_NAME, ops.Let.OP_NAME):
            if not ops.Fusion.matches(operation.parent):
                hoist(unit, operation)
