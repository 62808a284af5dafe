"""A statement's iteration space, as its accesses see it: which axes merge, and in what order each access walks them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.index import Index
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import LARGE, Unit
from tilekernel.passes.tensors.axes import length, unflattened


class NeedsConstants(Exception):
    """The plan can be made once these sizes are constants."""

    def __init__(self, sizes: frozenset[str]) -> None:
        self.sizes = sizes


@dataclass(frozen=True)
class Dim:
    """Axes that are walked as one, slowest first."""

    axes: tuple[st.Axis, ...]

    @staticmethod
    def of(dims: Iterable["Dim"]) -> "Dim":
        """Joins dims that come fastest first, as those of a chain do, into one."""
        return Dim(tuple(axis for dim in reversed(list(dims)) for axis in dim.axes))

    @property
    def extent(self) -> Index:
        return length(self.axes)

    def positions(self, flat: Index) -> dict[str, Index]:
        return unflattened(flat, self.axes)


class Space:
    """Statements that share `axes`. The first one's target leads. For `launch`, see `ops.Map`."""

    def __init__(self, unit: Unit, statements: Sequence[st.Statement], launch: str | None = None) -> None:
        self.unit, self.statements, self.launch = unit, statements, launch
        self.axes, self.target = statements[0].axes, statements[0].target
        self.scope = Scope(unit).within(self.axes)
        # For each gather, the symbols that it depends on.
        self._fed = {
            gather.name: st.symbols_through(statement.gathers, gather.value)
            for statement in statements
            for gather in statement.gathers
        }
        self._offsets: dict[st.Access, Index] = {}

    @property
    def is_large(self) -> bool:
        return self.unit.expects_at_most(LARGE, length(self.axes)) and self.unit.at_most(1, length(self.axes))

    @property
    def wants_engine(self) -> bool:
        return self.statements[0].schedule.get("via", "auto") not in ("auto", "vector")

    def data_reads(self) -> list[st.Access]:
        """The first statement's, those that vary the most first. A join reads too little of each piece to stage it."""
        statement = self.statements[0]
        nodes = list(st.walk(statement.value))
        if statement.combine or any(isinstance(node, st.Join) for node in nodes):
            return []
        names = {axis.name for axis in statement.axes} | {gather.name for gather in statement.gathers}
        reads = dict.fromkeys(node for node in nodes if isinstance(node, st.Access))
        return sorted(reads, key=lambda read: -len(st.symbols_of(read) & names))

    def offset(self, access: st.Access) -> Index:
        if access not in self._offsets:
            self._offsets[access] = self.scope.simplify(self.unit.tensor(access.buffer).offset(access.at))
        return self._offsets[access]

    def slope(self, index: Index, dim: Dim) -> Index | None:
        """How far one step along `dim` moves `index`; `None` unless that is the same everywhere."""
        name = dim.axes[-1].name
        slope = index.coefficient(name)
        gathered = any(name in self._fed[symbol] for symbol in index.symbols if symbol in self._fed)
        return None if slope is None or gathered or not self.unit.on_host(slope) else slope

    def continues(self, indices: Iterable[Index], inner: Dim, outer: Dim) -> bool:
        """Whether stepping off the end of `inner` is a step along `outer`, for all of `indices`."""
        slopes = ((self.slope(index, inner), self.slope(index, outer)) for index in indices)
        return all(step is not None and leap == step * inner.extent for step, leap in slopes)

    def formulas(self, access: st.Access) -> list[Index]:
        return [self.offset(access), *access.limits]

    def all_formulas(self) -> list[Index]:
        found: list[Index] = []
        for statement in self.statements:
            for node in [statement.target, *statement.nodes()]:
                found += self.formulas(node) if isinstance(node, st.Access) else st.own_indices(node)
        return list(dict.fromkeys(found))

    def dims(self, indices: Sequence[Index] | None) -> list[Dim]:
        """The axes, merged as far as `indices` allow (not at all for `None`), in the target's order, fastest first."""
        dims = [Dim((axis,)) for axis in reversed(self.axes)]
        dims.sort(key=lambda dim: self._distance(self.target, dim))
        merged: list[Dim] = []
        for dim in dims:
            if merged and indices is not None and self.continues(indices, merged[-1], dim):
                merged[-1] = Dim.of([merged[-1], dim])
            elif dim.extent != 1:
                merged.append(dim)
        return merged

    def _distance(self, access: st.Access, dim: Dim) -> float:
        slope = self.slope(self.offset(access), dim)
        return abs((slope is not None and self.unit.hint(slope)) or float("inf"))

    def chain(self, access: st.Access, dims: Sequence[Dim]) -> list[Dim]:
        """The dims along which `access` walks through consecutive elements, fastest first."""
        chain = [dim for dim in dims if self.slope(self.offset(access), dim) in (1, -1)][:1]
        while chain:
            further = (
                dim for dim in dims if dim not in chain and self.continues(self.formulas(access), chain[-1], dim)
            )
            if (following := next(further, None)) is None:
                break
            chain.append(following)
        return chain

    def depends(self, access: st.Access, dim: Dim) -> bool:
        return self.slope(self.offset(access), dim) != 0

    def is_aligned(self, access: st.Access, run: Dim, width: int) -> bool:
        """Whether `access` is at a multiple of `width` elements wherever `run` starts."""
        start = self.offset(access).substitute({axis.name: 0 for axis in run.axes})
        return self.scope.divides(width, start + self.unit.tensor(access.buffer).misalignment)

    def skew(self, run: Dim, width: int) -> Index:
        """How far past a multiple of `width` elements the target is where `run` starts."""
        start = self.offset(self.target).substitute({axis.name: 0 for axis in run.axes})
        return (start + self.unit.tensor(self.target.buffer).misalignment) % width
