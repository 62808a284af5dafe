"""A product and its epilogue, seen as a batch of matrix multiplications."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, ceildiv
from tilekernel.passes.ir.fusions import Fusion
from tilekernel.passes.ir.limits import limited, restrict, zero_past
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes, is_dense, length, unflattened
from tilekernel.passes.tensors.gemm.scaling import Scaling, run_along
from tilekernel.passes.threads.matrix.matrix_unit import prefers_k_last
from tilekernel.passes.threads.matrix.multiply_add import prefers_k_first


@dataclass(frozen=True)
class End:
    """A `position` along axes that are flattened into one, which may lie past their end."""

    axes: Axes
    position: Index
    run: int = 1  # the limit is the same throughout each run of so many positions, and holds if the first is inside

    @property
    def limit(self) -> Index:
        return ceildiv(length(self.axes), self.run) - 1 - self.position // self.run


@dataclass(frozen=True)
class Contraction:
    """`statement` is the epilogue, which reads each sum as `result`. Its gathers include those of the factors.

    `rows` are the statement's axes that only `lhs` moves with, `columns` only `rhs`, and `batch` both or neither.
    `depth` are the summed axes. Axes of length 1 are in none of the four, and in no formula.

    With `scalings`, which only `scaled_products.py` sets, `lhs` and `rhs` are the operands without their scales.
    """

    statement: st.Statement
    result: st.Access
    lhs: st.Expr
    rhs: st.Expr
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes
    scalings: tuple[Scaling, ...] = ()

    @staticmethod
    def of(fusion: Fusion) -> "Contraction":
        """Sorts the axes of a fusion whose producer is a product."""
        (found,) = Contraction.all_of(fusion)
        return found

    @staticmethod
    def all_of(fusion: Fusion) -> tuple["Contraction", ...]:
        """One for each of a fusion's products. They differ only in their factors and their `result`."""
        if ones := {axis.name: 0 for axis in fusion.axes + fusion.reduction.axes if axis.extent == 1}:
            fusion = fusion.map_statements(lambda statement: statement.substitute(ones))
        gathers = {gather.name: gather for each in fusion.consumers + fusion.producers for gather in each.gathers}
        (epilogue,) = fusion.consumers
        statement = replace(epilogue, gathers=tuple(gathers.values()))
        return tuple(Contraction._sorted(statement, producer) for producer in fusion.producers)

    @staticmethod
    def _sorted(statement: st.Statement, producer: st.Statement) -> "Contraction":
        dot = producer.value
        assert isinstance(dot, st.Dot)
        left, right = (st.symbols_through(producer.gathers, operand) for operand in (dot.lhs, dot.rhs))
        axes, depth = (tuple(axis for axis in each if axis.extent != 1) for each in (statement.axes, dot.axes))
        rows = tuple(axis for axis in axes if axis.name in left - right)
        columns = tuple(axis for axis in axes if axis.name in right - left)
        # Repeating a sum along an axis that neither factor has is free where a side would otherwise be empty.
        unused = [axis for axis in axes if axis.name not in left | right]
        columns = columns or tuple(unused[-1:])
        rows = rows or tuple(axis for axis in unused if axis not in columns)[-1:]
        batch = tuple(axis for axis in axes if axis not in rows + columns)
        lhs, rhs = map(_without_zero_pad, (dot.lhs, dot.rhs))
        return Contraction(statement, producer.target, lhs, rhs, batch, rows, columns, depth)

    @property
    def sum(self) -> Element:
        return self.result.type

    @property
    def factors(self) -> tuple[st.Expr, st.Expr]:
        return self.lhs, self.rhs

    @property
    def operands(self) -> tuple[st.Expr, ...]:
        """The factors with their scales."""
        return tuple(each.applied(factor) for each, factor in zip(self.scalings, self.factors)) or self.factors

    @property
    def elements(self) -> tuple[Element, ...]:
        """The types that the factors are multiplied in."""
        return tuple(each.element for each in self.scalings) or (self.lhs.type, self.rhs.type)

    @property
    def has_coded_scales(self) -> bool:
        """Whether it is for a block-scaled instruction."""
        return any(each.is_coded for each in self.scalings)

    @property
    def is_native(self) -> bool:
        return self.statement.schedule.get("precision") == "native"

    @property
    def run(self) -> int:
        """How many terms share their scales."""
        return min(run_along(each.scale, self.statement.gathers, self.depth) for each in self.scalings if each.scale)

    def scales_at(self, term: Index) -> list[st.Expr]:
        return [st.substitute(each.scale, unflattened(term, self.depth)) for each in self.scalings if each.scale]

    def producer(self) -> st.Statement:
        lhs, rhs = self.operands
        dot = st.Dot(lhs, rhs, self.depth, self.sum)
        return replace(self.statement, target=self.result, value=dot, combine=None).without_unused_gathers()

    def fusion(self) -> Fusion:
        return fusion_of([self])

    def piece(self, positions: Mapping[str, IndexLike], axes: Axes, limits: list[Index]) -> "Contraction":
        """The product over `axes`, at `positions`, and only where all of `limits` are >= 0."""

        def place(statement: st.Statement) -> st.Statement:
            placed = limited(statement.substitute(positions), axes, limits, keep_broadcasts=True)
            return replace(placed, target=self.result) if statement.target == self.result else placed

        return Contraction.of(self.fusion().map_statements(place))

    def swapped(self) -> "Contraction":
        turned = replace(self, rows=self.columns, columns=self.rows, scalings=self.scalings[::-1])
        return replace(turned, lhs=self.rhs, rhs=self.lhs)

    def reads(self, operand: st.Expr) -> list[st.Access]:
        parts = [operand, *(gather.value for gather in st.gathers_for(self.statement.gathers, operand))]
        return [node for node in st.walk(*parts) if isinstance(node, st.Access)]

    def accesses(self) -> list[st.Access]:
        """The target, and all that the factors and the epilogue read from buffers."""
        reads = [*self.statement.reads(), *(read for operand in self.operands for read in self.reads(operand))]
        return [self.statement.target, *(read for read in reads if read != self.result)]

    def is_k_last(self, unit: Unit, operand: st.Expr, rows: Axes) -> bool:
        """Whether its LDS tile should have the summed axis last. As a rule the tile follows the operand's own order."""
        in_lds = isinstance(operand, st.Access) and unit.space(operand.buffer) == "lds"
        by_engine = self.statement.schedule.get("via", "auto") not in ("auto", "vector")
        if not (in_lds or by_engine) and prefers_k_last(unit, operand.type):
            return True
        sums = length(self.rows + self.columns).constant or 0
        if not (in_lds or by_engine) and prefers_k_first(unit.target, operand.type, sums):
            return False
        for access in self.reads(operand):
            if any(axis.name in st.symbols_of(access) for axis in self.depth):
                if any(is_dense(unit, access, axis) for axis in self.depth):
                    return True
                if any(is_dense(unit, access, axis) for axis in rows):
                    return False
        return True

    def part(
        self, operand: st.Expr, positions: Mapping[str, IndexLike], rows: End | None, depth: End | None
    ) -> tuple[st.Expr, tuple[st.Gather, ...]]:
        """An operand and its gathers at `positions`. Past the end of its rows it is anything, and of the sum, zero."""
        ends = [end for end in (rows, depth) if end]
        value = restrict(cut_off(operand, positions, ends), [end.limit for end in ends if not end.axes])
        value = zero_past(value, [depth.limit]) if depth else value
        gathers = st.gathers_for(self.statement.gathers, operand)
        return value, tuple(st.Gather(gather.name, cut_off(gather.value, positions, ends)) for gather in gathers)

    def scaled_part(
        self, side: int, positions: Mapping[str, IndexLike], rows: End, depth: End
    ) -> tuple[st.Expr, tuple[st.Gather, ...]]:
        """The `part` of a factor, with its scale. That one's limits change no more often than it does."""
        value, gathers = self.part(self.factors[side], positions, rows, depth)
        if not self.scalings:
            return value, gathers
        scaling, known = self.scalings[side], self.statement.gathers
        if scale := scaling.scale:
            rows, depth = (replace(end, run=run_along(scale, known, end.axes)) for end in (rows, depth))
            moves = any(axis.name in st.symbols_through(known, scale) for axis in depth.axes)
            scale, further = self.part(scale, positions, rows, depth if moves else None)
            scaling, gathers = replace(scaling, scale=scale), further + gathers
        return scaling.applied(value), gathers

    def epilogue(self, sums: st.Access) -> st.Statement:
        """The statement, once the sums are in a tile."""
        return self.statement.reading({self.result.buffer: sums}).without_unused_gathers()

    def addend(self) -> st.Expr | None:
        """The `x` of a statement `target = x + product`, with no conversion, if `x` does not need the product."""
        value = self.statement.value
        if self.statement.combine or not (isinstance(value, st.Apply) and value.op == "add"):
            return None
        others = [operand for operand in value.operands if operand != self.result]
        return others[0] if len(others) == 1 and self.result not in self.reads(others[0]) else None

    def accumulates(self) -> bool:
        """Whether the statement is `target += product`, with no conversion."""
        return self.addend() == self.statement.target


def fusion_of(products: Sequence[Contraction]) -> Fusion:
    """Products and their common epilogue as statements again."""
    return Fusion(tuple(found.producer() for found in products), (products[0].statement.without_unused_gathers(),))


def _without_zero_pad(node: st.Expr) -> st.Expr:
    """An access is zero outside as it is, and a copy engine can fetch it. A scale's type has no zero."""
    if isinstance(node, st.Convert):
        return replace(node, operand=_without_zero_pad(node.operand))
    if isinstance(node, st.Pad) and node.fill == st.Constant(0, node.type):
        moved = node.operand.operand if isinstance(node.operand, st.Convert) else node.operand
        if isinstance(moved, st.Access) and moved.type is not Element.F8E8M0FNU:
            return restrict(node.operand, node.limits)
    return node


def cut_off(node: st.Expr, positions: Mapping[str, IndexLike], ends: Sequence[End]) -> st.Expr:
    """`node` at `positions`. Each access is limited only by the ends of its own axes, so a broadcast stays one."""

    def move(part: st.Expr) -> st.Expr:
        moved = st.map_own_indices(part, lambda index: index.substitute(positions))
        if not isinstance(part, st.Access):
            return moved
        names = st.symbols_of(part)
        return restrict(moved, [end.limit for end in ends if any(axis.name in names for axis in end.axes)])

    return st.transform(node, move)
