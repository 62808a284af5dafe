"""The loop that sums one tile of a planned product."""

from tilekernel.core.index import Index, IndexLike, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.gemm.costs import Plan
from tilekernel.passes.tensors.gemm.problem import Corner, Sums


def build_sums(unit: Unit, plan: Plan, corner: Corner, count: Index, first: IndexLike = 0) -> Sums:
    """Over `count` of the tile's iterations from `first` on."""
    problem, tiling = plan.problem, plan.tiling
    sums = problem.zeros(unit, "acc", (tiling.m, tiling.n))
    turn, corner = unit.fresh("k"), problem.named(corner, tiling.m, tiling.n)
    with ops.For(turn, count, {"stages": tiling.stages}).build():
        problem.multiply(sums, corner, plan.k, first + symbol(turn))
    return sums
