"""Spares a loop of products its masks, in the iterations in which they hide nothing.

    s[r, c] = where(j + c <= i + r, t[r, c], -inf)   ->   if j + 63 <= i { s[r, c] = t[r, c] }
                                                          else { s[r, c] = where(j + c <= i + r, t[r, c], -inf) }

The workgroup takes one side together, so the loop and its pipeline stay whole, wherever the mask's edges lie.
"""

from tilekernel.core import statements as st
from tilekernel.core.index import product
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, children, move_into
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tiles.masks import everywhere


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for loop in filter(ops.Dot.within, ops.For.within(grid)):
            for operation in filter(ops.Map.matches, children(loop)):
                _branch(unit, operation)


def _branch(unit: Unit, operation: Operation) -> None:
    statement, truths = read_map(operation), []
    if statement.reductions() or statement.gathers or unit.space(statement.target.buffer) not in ("local", "reg"):
        return
    if all(unit.space(read.buffer) == "global" for read in statement.reads()):
        return  # it may yet become a part of a factor's load, which a branch would keep from running ahead

    def unmasked(node: st.Expr) -> st.Expr:
        if isinstance(node, st.Apply) and node.op == "where":
            condition, *arms = node.operands
            then, otherwise = map(_rank_as_filler, arms)
            if then != otherwise and (truth := everywhere(condition, otherwise > then, statement.axes)) != 0:
                truths.append(truth)
                return arms[then > otherwise]
        return node

    plain = statement.transform(unmasked)
    if truths:
        with before(operation), ops.If(product(truths), likely=True).build() as branch:
            build_map(plain)
        move_into([operation], branch, 1)
        unit.note("a mask is applied only in the iterations in which it can hide something")


def _rank_as_filler(node: st.Expr) -> float:
    """How much it looks like what a mask leaves: a constant, and of two the larger, as in `where(mask, 0, -inf)`."""
    return 1 + abs(node.value) if isinstance(node, st.Constant) else 0
