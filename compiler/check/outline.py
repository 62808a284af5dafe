"""What the checker notes for an editor: each declared name, and the shape that each subscripted tensor has left."""

from dataclasses import dataclass, field
from typing import Literal

from tilekernel.compiler.check.arithmetic import Value
from tilekernel.core.elements import Element
from tilekernel.core.errors import Span
from tilekernel.core.index import Index
from tilekernel.grammar import syntax

Kind = Literal[
    "kernel",
    "constant",
    "function",
    "argument",
    "parameter",
    "size",
    "tile",
    "let",
    "loop variable",
    "index variable",
    "layout",
]


@dataclass(frozen=True)
class Buffer:
    """A tensor parameter, a tile, a `let` with index variables, or a constant table."""

    name: str
    type: Element
    shape: tuple[Index, ...]
    kind: Literal["in", "out", "inout", "lds", "reg", "let", "const"]

    @property
    def is_writable(self) -> bool:
        return self.kind in ("out", "inout", "lds", "reg")


@dataclass(frozen=True)
class Digit:
    """`position % high // low`, of the position on one of a layout's axes. The slowest of an axis has no `high`."""

    axis: int
    low: int
    high: int | None

    def of(self, position: Index) -> Index:
        return (position % self.high if self.high else position) // self.low

    def length(self, whole: Index) -> Index:
        return Index.of(self.high or whole) // self.low


@dataclass(frozen=True)
class NamedLayout:
    name: str
    rank: int
    digits: tuple[Digit, ...]  # the slowest first


# `None` stands for a name whose declaration was wrong.
Meaning = Buffer | Element | syntax.Function | Value | None


@dataclass
class Symbol:
    """A name that is declared at `span`, and can be used within `visible`."""

    name: str
    kind: Kind
    span: Span
    visible: Span
    meaning: Meaning = None
    values: syntax.Range | Index | None = None  # the range of a loop variable, or the length of an index variable


@dataclass
class Outline:
    symbols: list[Symbol] = field(default_factory=list)
    views: dict[syntax.Read, tuple[Index, ...]] = field(default_factory=dict)
