"""Does in a grid what `fuse-statements` does outside one. A local tensor that must be kept becomes a register tile.

s[r, c] = dot(q[r, d], k[c, d])            reg s
top[r] = max(s[r, c])                 ->   tk.fusion { t = dot(q[r, d], k[c, d]);  s[r, c] = t }
p[r, c] = exp(s[r, c] - top[r])            ...
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.values.planning import plan_locals


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        plan_locals(unit, ops.Tensor.within(grid))
