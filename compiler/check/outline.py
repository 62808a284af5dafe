"""What the checker notes for an editor: each declared name, and the shape that each subscripted tensor has left."""

from dataclasses import dataclass, field
from typing import Literal

from tilekernel.compiler.check.arithmetic import Value
from tilekernel.core.elements import Element
from tilekernel.core.errors import Span
from tilekernel.core.index import Index
from tilekernel.grammar import syntax

Kind = Literal[
    "kernel", "constant", "function", "argument", "parameter", "size", "tile", "let", "loop variable", "index variable"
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
