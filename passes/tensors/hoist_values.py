"""Gives each product and reduction of a whole-tensor statement, and each value that they share, a statement of its own.

    y[m, n] = silu(dot(x[m, k], g[n, k])) * dot(x[m, k], u[n, k])   ->   s[m, n] = dot(x[m, k], g[n, k])
                                                                         t[m, n] = dot(x[m, k], u[n, k])
                                                                         y[m, n] = silu(s[m, n]) * t[m, n]

`s` and `t` are local tensors, which have no storage until `fuse-statements` has decided what becomes of them.
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.values.hoisting import hoist
from tilekernel.passes.tensors.values.inner_products import as_sums


def run(unit: Unit) -> None:
    for operation in unit.steps(ops.Map):
        hoist(unit, as_sums(unit, operation))
