"""A grid each of whose points does one product of any size, such as an expert's share of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, IndexLike, ceildiv, maximum, minimum, symbol
from tilekernel.passes.ir.limits import with_explicit_limits, zeroing_limits
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.targets.target import Target
from tilekernel.passes.tensors.axes import Axes, length
from tilekernel.passes.tensors.gemm.problem import Problem

_GROUPS = "groups.id"
_MOST_WAVES, _FEW_REGISTERS = 8, 256


@dataclass(frozen=True)
class UnevenAxis:
    """An axis whose length differs between the points. Only its part within a tensor's axis of `whole` has any effect.

    It starts at `start` on that axis, which may be outside.
    """

    axis: st.Axis
    start: Index
    whole: Index

    @staticmethod
    def of(scope: Scope, statement: st.Statement, axis: st.Axis) -> "UnevenAxis | None":
        limits = _deciding_limits(statement, axis)
        starts = [limit - symbol(axis.name) for limit in limits if limit.coefficient(axis.name) == 1]
        lasts = [limit + symbol(axis.name) for limit in limits if limit.coefficient(axis.name) == -1]
        # A start that cannot be negative has no limit of its own.
        implied = (scope.split_host(last).get((), Index.of(0)) - last for last in lasts)
        for start in (*starts, *filter(scope.is_nonnegative, implied)):
            for last in lasts:
                if scope.unit.on_host(start + last):
                    return UnevenAxis(axis, start, scope.simplify(maximum(start + last + 1, 0)))
        return None

    @property
    def first(self) -> Index:
        """On the tensor's axis, as is `stop`."""
        return minimum(maximum(self.start, 0), self.whole)

    @property
    def stop(self) -> Index:
        """Never before `first`. Written so that bounds of 32 bits need no wider arithmetic."""
        extent, clamped = self.axis.extent, self.axis.extent.atom
        if clamped and clamped.op == "max" and clamped.args[1] == 0:
            extent = clamped.args[0]
        return maximum(minimum(self.start + extent, self.whole), self.first)


def _deciding_limits(statement: st.Statement, axis: st.Axis) -> list[Index]:
    """Those on this axis alone, outside which a point writes nothing or a term is zero."""
    explicit, dots = with_explicit_limits(statement), statement.reductions()
    accesses: list[st.Expr] = [explicit.target]
    if axis not in statement.axes:
        accesses = [factor for dot in explicit.reductions() for factor in st.children(dot)]
    each = list(map(zeroing_limits, accesses))
    axes = (*statement.axes, *(each for dot in dots for each in dot.axes))
    others = {each.name for each in axes if each != axis} | {gather.name for gather in explicit.gathers}
    return [limit for limit in each[0] if all(limit in own for own in each) and others.isdisjoint(limit.symbols)]


@dataclass(frozen=True)
class Typical(Problem):
    """What the planner sees of all the groups: a batch, in which each of the `uneven` axes has its mean length."""

    uneven: frozenset[str] = frozenset()
    is_crowded: bool = False  # scales take the registers that the largest tile would leave for the walk over groups

    @staticmethod
    def for_groups(target: Target, problem: Problem, groups: Index, means: dict[str, Index]) -> "Typical":
        def typical(axes: Sequence[st.Axis]) -> Axes:
            return tuple(replace(axis, extent=means.get(axis.name, axis.extent)) for axis in axes)

        batch = (st.Axis(_GROUPS, groups),)
        products = tuple(
            replace(
                each,
                statement=replace(each.statement, axes=batch + typical(each.statement.axes)),
                batch=batch + typical(each.batch),
                rows=typical(each.rows),
                columns=typical(each.columns),
                depth=typical(each.depth),
            )
            for each in problem.products
        )
        same = Typical(**{field.name: getattr(problem, field.name) for field in fields(problem)})
        same = replace(same, products=products, outer_depth=typical(problem.outer_depth), uneven=frozenset(means))
        is_short = target.register_limit(_MOST_WAVES * target.wave) <= _FEW_REGISTERS
        return replace(same, is_crowded=is_short and bool(means and problem.found.scalings))

    def sum_bytes(self, points: int) -> int:
        """With the room that the walk needs."""
        return super().sum_bytes(points + points // 16 * self.is_crowded)

    def tile_counts(self, m: int, n: IndexLike) -> list[Index]:
        """A group ends anywhere in a tile, so on average it leaves half of one empty."""
        counts = super().tile_counts(m, n)
        for side, axes, size in ((-2, self.found.rows, m), (-1, self.found.columns, n)):
            if any(axis.name in self.uneven for axis in axes):
                counts[0], counts[side] = (
                    maximum(ceildiv(counts[0] * (2 * length(axes) + size), 2 * size), counts[0]),
                    Index.of(1),
                )
        return counts
