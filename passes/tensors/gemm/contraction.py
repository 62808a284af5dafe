"""A statement that holds a product, seen as a batch of matrix multiplications."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, at_least, product
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.limits import restrict
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import digits, row_major
from tilekernel.passes.threads.matrix.matrix_unit import prefers_k_last

Axes = tuple[st.Axis, ...]


def dot_of(statement: st.Statement) -> st.Dot | None:
    return next((node for node in st.walk(statement.value) if isinstance(node, st.Dot)), None)


@dataclass(frozen=True)
class End:
    """A `position` along axes that are flattened into one, which may lie past their end."""

    axes: Axes
    position: Index

    @property
    def limit(self) -> Index:
        return length(self.axes) - 1 - self.position


@dataclass(frozen=True)
class Contraction:
    """`rows` are the statement's axes that only `lhs` moves with, `columns` only `rhs`, and `batch` both or neither.

    `depth` are the summed axes. Axes of length 1 are in none of the four, and in no formula.
    """

    statement: st.Statement
    lhs: st.Expr
    rhs: st.Expr
    sum: Element
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes

    @staticmethod
    def of(statement: st.Statement) -> "Contraction | None":
        if (dot := dot_of(statement)) is None:
            return None
        statement = statement.substitute({axis.name: 0 for axis in statement.axes + dot.axes if axis.extent == 1})
        dot = dot_of(statement)
        assert dot is not None
        left, right = (st.symbols_through(statement.gathers, operand) for operand in (dot.lhs, dot.rhs))
        axes, depth = (tuple(axis for axis in each if axis.extent != 1) for each in (statement.axes, dot.axes))
        rows = tuple(axis for axis in axes if axis.name in left - right)
        columns = tuple(axis for axis in axes if axis.name in right - left)
        # Repeating a sum along an axis that neither factor has is free where a side would otherwise be empty.
        unused = [axis for axis in axes if axis.name not in left | right]
        columns = columns or tuple(unused[-1:])
        rows = rows or tuple(axis for axis in unused if axis not in columns)[-1:]
        batch = tuple(axis for axis in axes if axis not in rows + columns)
        return Contraction(statement, dot.lhs, dot.rhs, dot.type, batch, rows, columns, depth)

    def swapped(self) -> "Contraction":
        return replace(self, lhs=self.rhs, rhs=self.lhs, rows=self.columns, columns=self.rows)

    def reads(self, operand: st.Expr) -> list[st.Access]:
        parts = [operand, *(gather.value for gather in st.gathers_for(self.statement.gathers, operand))]
        return [node for part in parts for node in st.walk(part) if isinstance(node, st.Access)]

    def is_k_last(self, unit: Unit, operand: st.Expr, rows: Axes) -> bool:
        """Whether its LDS tile should have the summed axis last. As a rule the tile follows the operand's own order."""
        in_lds = isinstance(operand, st.Access) and unit.space(operand.buffer) == "lds"
        by_engine = self.statement.schedule.get("via", "auto") not in ("auto", "vector")
        if not (in_lds or by_engine) and prefers_k_last(unit, operand.type):
            return True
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
        if depth and not _is_zero_past(value, depth.limit):
            inside = st.Convert(st.IndexValue(at_least(depth.limit, 0)), Element.BOOL)
            value = st.Apply("where", (inside, value, st.Constant(0, value.type)), value.type)
        gathers = st.gathers_for(self.statement.gathers, operand)
        return value, tuple(st.Gather(gather.name, cut_off(gather.value, positions, ends)) for gather in gathers)

    def epilogue(self, total: st.Expr) -> st.Statement:
        """The statement with `total` in the place of its product."""
        statement = self.statement.transform(lambda node: total if isinstance(node, st.Dot) else node)
        return replace(statement, gathers=st.gathers_for(statement.gathers, statement.value, statement.target))

    def accumulates(self) -> bool:
        """Whether the statement is `target += product`, with no conversion."""
        value, target = self.statement.value, self.statement.target
        return (
            isinstance(value, st.Apply)
            and value.op == "add"
            and target in value.operands
            and any(isinstance(operand, st.Dot) for operand in value.operands)
        )


def _is_zero_past(node: st.Expr, limit: Index) -> bool:
    if isinstance(node, st.Convert):
        return _is_zero_past(node.operand, limit)
    return isinstance(node, st.Access) and limit in node.limits


def cut_off(node: st.Expr, positions: Mapping[str, IndexLike], ends: Sequence[End]) -> st.Expr:
    """`node` at `positions`. Each access is limited only by the ends of its own axes, so a broadcast stays one."""

    def move(part: st.Expr) -> st.Expr:
        moved = st.map_own_indices(part, lambda index: index.substitute(positions))
        if not isinstance(part, st.Access):
            return moved
        names = st.symbols_of(part)
        return restrict(moved, [end.limit for end in ends if any(axis.name in names for axis in end.axes)])

    return st.transform(node, move)


def unflattened(number: Index, axes: Axes) -> dict[str, Index]:
    return dict(zip([axis.name for axis in axes], digits(number, [axis.extent for axis in axes])))


def length(axes: Iterable[st.Axis]) -> Index:
    return product(axis.extent for axis in axes)


def offset_of(unit: Unit, access: st.Access) -> Index:
    buffer = unit.buffer(access.buffer)
    offset = buffer.offset(access.at) if isinstance(buffer, ops.Tensor) else row_major(access.at, buffer.shape)
    return Scope(unit).simplify(offset)


def is_dense(unit: Unit, access: st.Access, axis: st.Axis) -> bool:
    """Whether the first step along `axis` is one to the next element, which sees through `//` and `%` too."""
    offset = offset_of(unit, access)
    if (slope := offset.coefficient(axis.name)) is None:
        rest = {name: 0 for name in offset.symbols if not unit.on_host(name)}
        step = offset.substitute(rest | {axis.name: 1}) - offset.substitute(rest)
        return unit.hint(step) in (1, -1)
    return slope in (1, -1)
