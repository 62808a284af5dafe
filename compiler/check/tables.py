"""Constant tables: `const W = [[1, 2], [3, 4]]`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilekernel.compiler.check.literals import Lookup, Number, literal_type
from tilekernel.compiler.check.outline import Buffer
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index
from tilekernel.core.statements import Access, Expr
from tilekernel.grammar import limits, syntax


@dataclass(frozen=True)
class Table(Buffer):
    numbers: tuple[Number, ...]  # row by row

    def element(self, access: Access, reads: Sequence[Expr], is_watched: bool) -> Number | Lookup:
        """What `access` reads. `reads` are the gathers in its position that may themselves be read outside."""
        position, zero = Index.of(0), type(self.numbers[0])(0)
        for at, length in zip(access.at, self.shape):
            position = position * length + at
        if position.constant is None or access.limits or reads:
            return Lookup((*self.numbers, zero), position, access.limits, tuple(reads), is_watched)
        # One that is outside and has no limit is refused with the statement's other positions.
        return self.numbers[position.constant % len(self.numbers)]


def check_table(name: str, node: syntax.Table, value_of: Callable[[syntax.Expr], object]) -> Table:
    """As in NumPy, one real makes all the elements real."""
    level: list[syntax.Expr | syntax.Table] = [node]
    shape = []
    while isinstance(first := level[0], syntax.Table):
        shape.append(len(first.entries))
        rows = [row for row in level if isinstance(row, syntax.Table) and len(row.entries) == shape[-1]]
        if len(rows) < len(level):
            ragged = next(row for row in level if row not in rows)
            raise CompileError(f"the rows of a table have one length, which is {shape[-1]} here", ragged.span)
        level = [entry for row in rows for entry in row.entries]
    if len(shape) > limits.RANK:
        raise CompileError(f"a table has at most {limits.RANK} axes, not {len(shape)}", node.span)
    numbers: list[Number] = []
    for entry in level:
        if isinstance(entry, syntax.Table):
            raise CompileError("this is a row, but the table has numbers beside it", entry.span)
        if not isinstance(number := value_of(entry), Number):
            raise CompileError(f"the elements of a table are literals, but `{entry}` has a type", entry.span)
        numbers.append(number)
    element = literal_type(*numbers)
    if element.is_integer and not all(number in element.integers for number in numbers):
        raise CompileError("no integer type holds all the elements of this table", node.span)
    kind: Callable[..., Number] = complex if element.is_complex else float if element.is_float else int
    return Table(name, element, tuple(map(Index.of, shape)), "const", tuple(map(kind, numbers)))
