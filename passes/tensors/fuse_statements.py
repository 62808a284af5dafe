"""Does away with the local tensors between whole-tensor statements, or else gives them scratch memory.

    s[m, n] = dot(x[m, k], g[n, k])             tk.fusion { s = dot(x[m, k], g[n, k])
    t[m, n] = dot(x[m, k], u[n, k])        ->               t = dot(x[m, k], u[n, k])
    v[m, n] = silu(s[m, n])                                 y[m, n] = silu(s) * t }
    y[m, n] = v[m, n] * t[m, n]

A value with no reduction is worked out where it is read. A product or reduction is fused with the statement that
follows it, if that alone reads it, and the pass that tiles the fusion keeps the result in a tile.
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.values.planning import plan_locals


def run(unit: Unit) -> None:
    plan_locals(unit, unit.steps(ops.Tensor))
