"""Recognises `acc += dot(a, b) * (row scale * column scale)`, whose sums a `tk.mma` can scale and add by itself.

That is a *promotion*: the instructions start from zero, and a few of their sums at a time go into `acc` with one
multiply-add each. So registers do not hold the sums twice, and the vector work overlaps the next instructions.
"""

from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.layout.vectors import along
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tensors.gemm.scaling import run_along

F32 = Element.F32


@dataclass(frozen=True)
class Promotion:
    """`bare` is `acc += dot(a, b)`. Each of `scales` comes with the axis of the sums that it moves with."""

    bare: Contraction
    scales: tuple[tuple[st.Expr, int], ...]

    @staticmethod
    def of(unit: Unit, found: Contraction) -> "Promotion | None":
        statement, axes = found.statement, found.rows + found.columns
        target, result = statement.target, found.result if found.sum is F32 else st.Convert(found.result, F32)
        scale = _other(_other(statement.value, "add", target), "mul", result)
        if scale is None or target.type is not F32 or statement.combine or (len(found.rows), len(axes)) != (1, 2):
            return None
        if found.sum.bits != 32 or any(
            read == found.result or read.buffer == target.buffer for read in found.reads(scale)
        ):
            return None

        def moves_with(part: st.Expr) -> list[int]:
            names = st.symbols_through(statement.gathers, part)
            return [number for number, axis in enumerate(axes) if axis.name in names]

        is_product = isinstance(scale, st.Apply) and scale.op == "mul"
        parts = st.children(scale) if is_product and len(moves_with(scale)) > 1 else (scale,)
        if unit.space(target.buffer) != "reg" or any(len(moves_with(part)) > 1 for part in parts):
            return None
        bare = replace(found, statement=replace(statement, value=st.Apply("add", (target, found.result), F32)))
        return Promotion(bare, tuple((part, max(moves_with(part), default=0)) for part in parts))

    def load_scales(self, scope: Scope, sums: ThreadLayout) -> tuple[ops.SumScale, ...]:
        """Builds a register tile for each scale, in which every thread has those of its own sums."""
        return tuple(self._load(scope, sums, scale, number) for scale, number in self.scales)

    def _load(self, scope: Scope, sums: ThreadLayout, scale: st.Expr, number: int) -> ops.SumScale:
        statement, axis = self.bare.statement, (self.bare.rows + self.bare.columns)[number]
        run = run_along(scale, statement.gathers, (axis,))
        if (layout := along(sums, number, run)) is None:
            run, layout = 1, along(sums, number)
        count = -(-axis.extent.offset // run)
        tile = ops.Tile(scope.unit.fresh("scale"), "reg", F32, (count,), thread_layout=layout)
        tile.create()
        runs, gathers = st.Axis(axis.name, Index.of(count)), st.gathers_for(statement.gathers, scale)
        held = st.Access(tile.name, (symbol(axis.name),), (), F32)
        schedule = {key: value for key, value in statement.schedule.items() if key in ("math", "reduce")}
        load = st.Statement((runs,), held, scale, gathers, None, schedule, statement.span)
        load = replace(load.substitute({axis.name: symbol(axis.name) * run}), target=held)
        build_map(load.map_indices(scope.within([runs]).simplify))
        return ops.SumScale(tile.name, number, run)


def _other(node: st.Expr | None, op: str, operand: st.Expr) -> st.Expr | None:
    """The `x` of `operand op x`, either way round."""
    if not (isinstance(node, st.Apply) and node.op == op and operand in node.operands):
        return None
    return node.operands[node.operands[0] == operand]
