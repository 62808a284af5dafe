"""A map as one thread sees it: its formulas at each step and at each point of the thread's block."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Atom, Index, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import integer_range
from tilekernel.passes.layout.blocks import STEP, Blocks
from tilekernel.passes.threads.code.runs import Spot


def _remainder_by_quotient(atom: Atom) -> Index | None:
    """A remainder costs a multiplication, which can then merge with those that the position has anyway."""
    divisor = atom.args[1].constant if atom.op == "mod" else None
    return atom.args[0] - atom.args[0] // divisor * divisor if divisor and divisor & (divisor - 1) else None


def _constant_slope(index: Index, name: str) -> int | None:
    slope = index.coefficient(name)
    return None if slope is None else slope.constant


class Points:
    """Within the block, position `n` along axis `k` is the symbol `point.k`."""

    def __init__(self, scope: Scope, statement: st.Statement, layout: Blocks) -> None:
        self.unit, self.layout = scope.unit, layout
        self.names = [f"point.{axis}" for axis in range(len(layout.sub))]
        self._own_scope = scope.within(statement.axes)
        self.block = layout.points()
        bounds = [st.Axis(name, Index.of(size)) for name, size in zip([STEP, *self.names], [layout.steps, *layout.sub])]
        self.scope = scope.within(bounds)
        self.scope.ranges |= {gather.name: integer_range(gather.value.type) for gather in statement.gathers}
        self._positions = {
            axis.name: origin + symbol(name) * (size > 1)
            for axis, origin, name, size in zip(statement.axes, layout.origin, self.names, layout.sub)
        }
        # Where blocks divide an axis, each is inside or outside as a whole.
        overhang = [
            axis.extent - 1 - (origin if axis.extent % size == origin % size == 0 else symbol(axis.name))
            for axis, origin, size in zip(statement.axes, layout.origin, layout.sub)
        ]
        self._general: dict[Index, Index] = {}
        self.active = (*layout.limits, *overhang)
        # For each gather, the axes of the block that it varies along.
        self.gather_axes: dict[str, frozenset[int]] = {}
        for gather in statement.gathers:
            indices = [self.general(index) for node in st.walk(gather.value) for index in st.own_indices(node)]
            self.gather_axes[gather.name] = self._axes_of(indices)

    def general(self, index: Index) -> Index:
        """Over the thread, the step and the point, in place of the map's axes."""
        if index not in self._general:
            self._general[index] = self.scope.simplify(index.substitute(self._positions))
        return self._general[index]

    def varies(self, index: Index) -> bool:
        """Within one block."""
        return bool(self._axes_of([self.general(index)]))

    def _axes_of(self, indices: Iterable[Index]) -> frozenset[int]:
        names = frozenset().union(*(index.symbols for index in indices))
        through_gathers = (axes for name, axes in self.gather_axes.items() if name in names)
        return frozenset(k for k, name in enumerate(self.names) if name in names).union(*through_gathers)

    def offset(self, access: st.Access) -> Index:
        buffer = self.unit.buffer(access.buffer)
        if isinstance(buffer, ops.Tensor):
            return self._own_scope.simplify(buffer.offset(access.at))
        assert buffer.lds_layout is not None
        at = [self.general(position).rewrite(_remainder_by_quotient) for position in access.at]
        return buffer.lds_layout.offset(at, buffer.shape)

    def straddled(self, access: st.Access) -> tuple[st.Access, st.Access, Index] | None:
        """For a vector of narrow elements at any column of an LDS tile: the two aligned ones that it lies in, and
        how far into the first it starts.
        """
        tile, width = self.unit.buffer(access.buffer), access.type.count_in(MAX_ACCESS_BYTES)
        if isinstance(tile, ops.Tensor) or access.limits or width <= 4 or tile.shape[-1] % width:
            return None
        if not self.layout.per_step == width == max(self.layout.sub, default=0):
            return None
        point = self.names[self.layout.sub.index(width)]
        *rows, column = map(self.general, access.at)
        start = column - symbol(point)
        varies = self._axes_of([*rows, start]) or start.symbols & set(self.gather_axes)
        if varies or (start % width).constant is not None or self.scope.divides(width, start):
            return None
        # The block's overhang, if any, must not cut the vector, or its second half would be masked wrongly.
        if any(point in limit.symbols for limit in self.scope.needed(map(self.general, self.active))):
            return None
        first, second = (
            replace(access, at=(*rows, at // width * width + symbol(point))) for at in (start, start + width - 1)
        )
        return first, second, start % width

    def gather_key(self, name: str, point: Sequence[int]) -> tuple[int, ...]:
        """The same for all the points at which a gather has one value."""
        return tuple(position * (axis in self.gather_axes[name]) for axis, position in enumerate(point))

    def spots(
        self,
        offset: Index,
        limits: Iterable[Index],
        step: Index,
        gathered: Mapping[str, Mapping[tuple[int, ...], Index]],
    ) -> list[Spot]:
        """`gathered` has each gather's symbol at this step, by `gather_key`."""
        formulas = [self.general(offset), *self.scope.needed(map(self.general, limits))]
        slopes = [[_constant_slope(formula, name) for name in self.names] for formula in formulas]
        names = [name for name in gathered if any(name in formula.symbols for formula in formulas)]
        # Along most axes all the formulas move by a constant, and only the others need symbolic work.
        symbolic = {k for k in range(len(self.names)) if any(row[k] is None for row in slopes)}
        symbolic = symbolic.union(*(self.gather_axes[name] for name in names))
        linear = [[0 if k in symbolic else slope or 0 for k, slope in enumerate(row)] for row in slopes]
        lowest = [sum(min(slope * (size - 1), 0) for slope, size in zip(row, self.layout.sub)) for row in linear]
        bases: dict[tuple[int, ...], list[tuple[int, Index, int]]] = {}
        spots = []
        for point in self.block:
            key = tuple(position * (k in symbolic) for k, position in enumerate(point))
            if key not in bases:
                values: dict[str, Index | int] = {STEP: step, **dict(zip(self.names, key))}
                values |= {name: gathered[name][self.gather_key(name, point)] for name in names}
                fixed = [self.scope.simplify(formula.substitute(values)) for formula in formulas]
                bases[key] = [
                    (n, formula - formula.offset, formula.offset)
                    for n, formula in enumerate(fixed)
                    if n == 0 or not self.scope.is_nonnegative(formula + lowest[n])
                ]
            numbers = [start + sum(s * p for s, p in zip(linear[n], point)) for n, _, start in bases[key]]
            shared = [formula for _, formula, _ in bases[key]]
            spots.append(Spot(shared[0], numbers[0], tuple(shared[1:]), tuple(numbers[1:])))
        return spots
