"""Finds the products of a grid whose sums reach a later product through register tiles, so that they can stay there.

    s = q @ k;   p = f16(exp(s - top));   o += p @ v

The axis that the second product sums over must be the columns of the first, and each wave must have whole rows in both.
"""

from collections.abc import Iterable, Sequence

from tilekernel.core import statements as st
from tilekernel.core.index import symbol
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes
from tilekernel.passes.tensors.gemm.contraction import Contraction

_TileAxis = tuple[str, int]


class Chains:
    """Groups the axes of register tiles that some statement indexes with one variable."""

    def __init__(self, unit: Unit, products: Sequence[Contraction], others: Iterable[st.Statement]) -> None:
        self.unit = unit
        self._parents: dict[_TileAxis, _TileAxis] = {}
        self._runs: dict[_TileAxis | None, int] = {}
        uses = [(found.statement.axes + found.depth, found.accesses()) for found in products]
        for axes, accesses in uses + [(each.axes, [each.target, *each.reads()]) for each in others]:
            for axis in axes:
                groups = self._groups(accesses, axis)
                self._parents |= {group: groups[0] for group in groups if group != groups[0]}
        self._summed = {self._terms(each) for found in products for each in (found, found.swapped())} - {None}
        self._produced = {self._columns(each) for found in products for each in (found, found.swapped())} - {None}

    def _groups(self, accesses: Iterable[st.Access], axis: st.Axis) -> list[_TileAxis]:
        """Those of the matrices in registers that the variable indexes."""
        matrices = (each for each in accesses if len(each.at) > 1 and self.unit.space(each.buffer) == "reg")
        places = ((each.buffer, k) for each in matrices for k, at in enumerate(each.at) if at == symbol(axis.name))
        return list(map(self._group, places))

    def _group(self, axis: _TileAxis) -> _TileAxis:
        while axis in self._parents:
            axis = self._parents[axis]
        return axis

    def _only(self, accesses: Iterable[st.Access], axes: Axes) -> _TileAxis | None:
        return next(iter(self._groups(accesses, axes[0])), None) if len(axes) == 1 else None

    def _terms(self, found: Contraction) -> _TileAxis | None:
        """The group of the summed axis, if the left factor is worked out from a matrix in registers."""
        return self._only([read for read in found.reads(found.lhs) if self._only([read], found.rows)], found.depth)

    def _columns(self, found: Contraction) -> _TileAxis | None:
        return self._only([found.statement.target], found.columns)

    def oriented(self, found: Contraction) -> Contraction | None:
        """A product of a chain, with the factor that is an earlier one's sums on the left. `None` for any other."""
        both = found, found.swapped()
        fed = (each for each in both if self._terms(each) in self._produced)
        return next(fed, None) or next((each for each in both if self._columns(each) in self._summed), None)

    def is_in_registers(self, found: Contraction) -> bool:
        """Whether the left factor of an `oriented` product need not pass through LDS."""
        return self._terms(found) is not None

    def record_run(self, found: Contraction, run: int) -> None:
        """Notes how many neighbouring columns of a product's sums a lane holds."""
        if columns := self._columns(found):
            self._runs.setdefault(columns, run)

    def run_of_terms(self, found: Contraction) -> int | None:
        return self._runs.get(self._terms(found))
