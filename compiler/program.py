"""The checked program: what the checker gives to the MLIR builder and to the reference.

Constants are folded in and names are resolved. Within a kernel, no two tiles, definitions, `let`s, gathers or
variables of a `grid` or `for` have one name, and none has that of a parameter, a size or a statement's axis.
A tensor or tile of rank 0 is accessed as if it had one axis, of length 1. A tensor that has a
`layout` is accessed with a position for each digit: see `records.Encoding`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index
from tilekernel.core.records import Interface
from tilekernel.core.schedule import Schedule
from tilekernel.core.statements import Expr, Gather, Statement, transform_all, walked_shape


@dataclass(frozen=True)
class Range:
    """`name` takes the values `start + n * step`, for n from 0 to below `count`, which is never negative."""

    name: str
    start: Index
    step: Index
    count: Index


@dataclass(frozen=True)
class Tile:
    """Declares a tile. An initial value follows as a statement of its own."""

    name: str
    space: Literal["lds", "reg"]
    type: Element
    shape: tuple[int, ...]
    span: Span


@dataclass(frozen=True)
class Definition(Statement):
    """Gives a name to a value at each point of its axes, for later statements to read like a tensor.

    Its target is a local tensor that it declares and nothing else writes. The target's positions are the axes, or
    one 0 if there are none. In a grid their extents are constant. It has no storage unless the compiler gives it some.
    """

    @property
    def shape(self) -> tuple[Index, ...]:
        shape = walked_shape(self.target, self.axes)
        assert shape
        return shape


@dataclass(frozen=True)
class Let:
    """A scalar that comes from data or is not an integer. One that is an `Index` is substituted instead."""

    name: str
    value: Expr
    gathers: tuple[Gather, ...]
    span: Span


@dataclass(frozen=True)
class For:
    range: Range
    body: tuple[TileNode, ...]
    schedule: Schedule
    span: Span


@dataclass(frozen=True)
class If:
    """Takes `then` where `condition` is non-zero. A condition on data is a `Let` just before it."""

    condition: Index
    then: tuple[TileNode, ...]
    otherwise: tuple[TileNode, ...]
    span: Span


TileNode = Statement | Tile | Let | For | If


@dataclass(frozen=True)
class Grid:
    ranges: tuple[Range, ...]
    body: tuple[TileNode, ...]
    schedule: Schedule
    span: Span


def within(body: Sequence[TileNode | Grid]) -> Iterator[TileNode | Grid]:
    """The nodes of `body` and all those inside them, in the order of the source."""
    pending = list(reversed(body))
    while pending:
        yield (node := pending.pop())
        if isinstance(node, Grid | For | If):
            pending += reversed(node.then + node.otherwise if isinstance(node, If) else node.body)


def rewritten(
    body: Sequence[TileNode | Grid],
    rewrite: Callable[[Sequence[Expr]], list[Expr]],
    retype: Callable[[Element], Element] = lambda element: element,
) -> tuple[Any, ...]:
    """`rewrite` takes the expressions of one node at a time, targets too, and `retype` the type of each tile."""

    def visit(node: TileNode | Grid) -> TileNode | Grid:
        match node:
            case Grid() | For():
                return replace(node, body=tuple(map(visit, node.body)))  # type: ignore[arg-type]
            case If():
                then, otherwise = (rewritten(arm, rewrite, retype) for arm in (node.then, node.otherwise))
                return replace(node, then=then, otherwise=otherwise)
            case Tile():
                return replace(node, type=retype(node.type))
        value, *positions = rewrite([node.value, *(gather.value for gather in node.gathers)])
        gathers = tuple(Gather(gather.name, position) for gather, position in zip(node.gathers, positions))
        node = replace(node, value=value, gathers=gathers)
        return node.with_writes(lambda access: rewrite([access])[0]) if isinstance(node, Statement) else node

    return tuple(map(visit, body))


def transformed(body: Sequence[TileNode | Grid], rule: Callable[[Expr], Expr]) -> tuple[Any, ...]:
    """Applies `rule` to every expression and target, from the leaves up."""
    return rewritten(body, partial(transform_all, rule=rule))


def loop_depth(body: Sequence[TileNode | Grid]) -> int:
    """The most `for` loops that stand one inside another."""
    depths = [loop_depth(node.then + node.otherwise) for node in body if isinstance(node, If)]
    depths += [loop_depth(node.body) + isinstance(node, For) for node in body if isinstance(node, Grid | For)]
    return max(depths, default=0)


@dataclass(frozen=True)
class Kernel:
    interface: Interface
    body: tuple[Statement | Grid, ...]
    span: Span


@dataclass(frozen=True)
class Program:
    """`refused` holds the kernels that are wrong only under the given defines or schedule, and why.

    `-D T=i32` may be meant for a file's transpose and not its GEMM, so such an error waits until the kernel is used.
    """

    kernels: dict[str, Kernel]
    refused: dict[str, CompileError] = field(default_factory=dict)
