"""The syntax tree. An expression prints as source text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tilekernel.core.caching import cached_property
from tilekernel.core.errors import Span


@dataclass(frozen=True, eq=False)
class Node:
    """The `span` is all of a node's text, without parentheses around it. That of a `MatMul` is its `@`."""

    span: Span

    @cached_property
    def children(self) -> list[Node]:
        found, pending = [], list(vars(self).values())
        while pending:
            part = pending.pop()
            if isinstance(part, Node):
                found.append(part)
            elif isinstance(part, tuple):
                pending.extend(part)
        return found[::-1]

    def walk(self) -> Iterator[Node]:
        """This node and all below it, in the order of the source."""
        pending: list[Node] = [self]
        while pending:
            yield (node := pending.pop())
            pending.extend(reversed(node.children))


@dataclass(frozen=True, eq=False)
class Word(Node):
    """An operator, or a name that is not an expression."""

    text: str


@dataclass(frozen=True, eq=False)
class Number(Node):
    value: int | float | complex

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True, eq=False)
class Slice(Node):
    start: Expr | None
    stop: Expr | None
    step: Expr | None

    def __str__(self) -> str:
        return f"{self.start or ''}:{self.stop or ''}" + (f":{self.step}" if self.step else "")


@dataclass(frozen=True, eq=False)
class Window(Node):
    start: Expr | None
    length: Expr

    def __str__(self) -> str:
        return f"{self.start or ''}:+{self.length}"


@dataclass(frozen=True, eq=False)
class Read(Node):
    """A name, and the subscripts in each pair of brackets after it."""

    name: str
    brackets: tuple[tuple[Expr | Slice | Window, ...], ...]

    @property
    def name_span(self) -> Span:
        return self.span.first(len(self.name))

    def __str__(self) -> str:
        return self.name + "".join(f"[{', '.join(map(str, subscripts))}]" for subscripts in self.brackets)


@dataclass(frozen=True, eq=False)
class Unary(Node):
    operator: str
    operand: Expr

    def __str__(self) -> str:
        return self.operator + _enclosed(self.operand)


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """Binary operators of one precedence, applied from the left. It is flat, so a long sum is not a deep tree."""

    first: Expr
    rest: tuple[tuple[Word, Expr], ...]

    @property
    def precedence(self) -> int:
        operator = self.rest[0][0].text
        return next((level for level, group in enumerate(_PRECEDENCE, 1) if operator in group), 0)

    def __str__(self) -> str:
        rest = (f" {operator.text} {_enclosed(operand, self.precedence)}" for operator, operand in self.rest)
        return _enclosed(self.first, self.precedence) + "".join(rest)


@dataclass(frozen=True, eq=False)
class MatMul(Node):
    left: Expr
    right: Expr

    def __str__(self) -> str:
        return f"{_enclosed(self.left)} @ {_enclosed(self.right)}"


@dataclass(frozen=True, eq=False)
class Setting(Node):
    """`key = value`, in a schedule or a call."""

    key: str
    value: Expr | tuple[Expr, ...]

    def __str__(self) -> str:
        return f"{self.key} = {self.value}"


@dataclass(frozen=True, eq=False)
class Call(Node):
    name: str
    arguments: tuple[Expr, ...]
    settings: tuple[Setting, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments + self.settings))})"


Expr = Number | Read | Unary | Chain | MatMul | Call

_PRECEDENCE = (("|",), ("^",), ("&",), ("<<", ">>"), ("+", "-"), ("*", "/", "//", "%"))


def _enclosed(node: Expr, above: int = len(_PRECEDENCE)) -> str:
    loose = isinstance(node, MatMul) or (isinstance(node, Chain) and node.precedence <= above)
    return f"({node})" if loose else str(node)


@dataclass(frozen=True, eq=False)
class Assignment(Node):
    verb: str
    target: Read
    operator: Word
    value: Expr
    into: Read | None
    schedule: tuple[Setting, ...]


@dataclass(frozen=True, eq=False)
class Require(Node):
    condition: Expr


@dataclass(frozen=True, eq=False)
class Range(Node):
    name: str
    start: Expr
    stop: Expr
    step: Expr | None

    def __str__(self) -> str:
        return f"{self.name} in {Slice(self.span, self.start, self.stop, self.step)}"


@dataclass(frozen=True, eq=False)
class Grid(Node):
    ranges: tuple[Range, ...]
    schedule: tuple[Setting, ...]
    body: Block


@dataclass(frozen=True, eq=False)
class For(Node):
    range: Range
    schedule: tuple[Setting, ...]
    body: Block


@dataclass(frozen=True, eq=False)
class Tile(Node):
    space: str
    name: Word
    type: Word
    shape: tuple[Expr, ...]
    value: Expr | None


@dataclass(frozen=True, eq=False)
class Let(Node):
    name: Word
    variables: tuple[Expr | Range, ...]  # none for a scalar
    value: Expr
    schedule: tuple[Setting, ...]


@dataclass(frozen=True, eq=False)
class If(Node):
    condition: Expr
    then: Block
    otherwise: Block
    before_else: Span


@dataclass(frozen=True, eq=False)
class Broken(Node):
    """A declaration, parameter or statement with a syntax error, and what its text was probably meant to do."""

    keyword: str
    declared: tuple[Word, ...]
    subscripts: tuple[Word, ...]  # the names in square brackets
    blocks: tuple[Block, ...]


Statement = Assignment | Require | Grid | For | Tile | Let | If | Broken
Block = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Parameter(Node):
    mode: str | None
    name: str
    type: Word
    shape: tuple[Expr, ...] | None
    layout: Word | None


@dataclass(frozen=True, eq=False)
class Kernel(Node):
    name: Word
    parameters: tuple[Parameter | Broken, ...]
    body: Block


@dataclass(frozen=True, eq=False)
class Table(Node):
    entries: tuple[Expr | Table, ...]


@dataclass(frozen=True, eq=False)
class Const(Node):
    name: Word
    value: Expr | Table


@dataclass(frozen=True, eq=False)
class Function(Node):
    name: Word
    parameters: tuple[Word, ...]
    value: Expr


@dataclass(frozen=True, eq=False)
class Layout(Node):
    name: Word
    variables: tuple[Word, ...]
    entries: tuple[Expr, ...]

    def __str__(self) -> str:
        variables, entries = ", ".join(word.text for word in self.variables), ", ".join(map(str, self.entries))
        return f"layout {self.name.text}[{variables}] = [{entries}]"


Declaration = Const | Function | Layout | Kernel | Broken
Source = tuple[Declaration, ...]
