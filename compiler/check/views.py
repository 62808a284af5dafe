"""Subscripts: what `a[i:+64, 1:][r]` leaves of a buffer, and the position in it of each element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tilekernel.compiler.check import formulas
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.outline import Buffer
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, at_least, equal
from tilekernel.core.spelling import counted
from tilekernel.core.statements import Access
from tilekernel.grammar import limits, syntax


class Subscripter(Protocol):
    """The statement that a view stands in."""

    facts: Facts
    in_grid: bool

    def position(self, node: syntax.Expr) -> Index: ...

    def confine(self, read: syntax.Read, node: syntax.Expr, position: Index, extent: Index) -> tuple[Index, ...]:
        """Sees to it that `position` stays within `extent`, and gives the limits that this takes."""


def limits_within(position: Index, extent: Index) -> tuple[Index, Index]:
    return position, extent - 1 - position


@dataclass(frozen=True)
class Cut:
    """Position p of a slice or window is `start + step * p` of what it subscripts, which may end at `clipped_at`."""

    start: Index
    step: Index
    clipped_at: Index | None


@dataclass(frozen=True)
class ViewAxis:
    buffer_axis: int
    extent: Index
    cuts: tuple[Cut, ...] = ()

    def locate(self, position: Index, span: Span) -> tuple[Index, list[Index]]:
        """The position in the buffer, and the limits of the windows on the way to it."""
        found: list[Index] = []
        for cut in reversed(self.cuts):
            scaled = formulas.apply("mul", cut.step, position)
            if scaled is None or not formulas.within_limits(position := cut.start + scaled):
                raise CompileError(formulas.TOO_LARGE, span)
            if cut.clipped_at is not None:
                found += limits_within(position, cut.clipped_at)
        return position, found


class View:
    """A buffer with the subscripts of `read` applied."""

    def __init__(self, buffer: Buffer, read: syntax.Read, statement: Subscripter) -> None:
        self.buffer, self.read = buffer, read
        self.axes = [ViewAxis(number, extent) for number, extent in enumerate(buffer.shape)]
        self._statement = statement
        self._at: dict[int, Index] = {}
        self.limits: list[Index] = []
        if len(read.brackets) > limits.NESTING:
            raise CompileError(f"at most {limits.NESTING} subscripts may be chained", read.span)
        for subscripts in read.brackets:
            if len(subscripts) > len(self.axes):
                given, left = counted(len(subscripts), "subscript"), counted(len(self.axes), "axis", "axes")
                raise CompileError(f"`{read}` has {given} for {left}", subscripts[len(self.axes)].span)
            kept = [self._subscript(axis, node) for axis, node in zip(self.axes, subscripts)]
            self.axes = [axis for axis in kept if axis] + self.axes[len(subscripts) :]

    @property
    def shape(self) -> tuple[Index, ...]:
        return tuple(axis.extent for axis in self.axes)

    def access(self, positions: Sequence[Index], extra_limits: Sequence[Index] = ()) -> Access:
        at, found = dict(self._at), [*self.limits, *extra_limits]
        for axis, position in zip(self.axes, positions, strict=True):
            at[axis.buffer_axis], clipping = axis.locate(position, self.read.span)
            found += clipping
        place = tuple(at[number] for number in sorted(at)) or (Index.of(0),)
        return Access(self.buffer.name, place, tuple(found), self.buffer.type)

    def _subscript(self, axis: ViewAxis, node: syntax.Expr | syntax.Slice | syntax.Window) -> ViewAxis | None:
        if isinstance(node, syntax.Slice | syntax.Window):
            cut, extent = self._slice(axis, node) if isinstance(node, syntax.Slice) else self._window(axis, node)
            if not formulas.within_limits(extent):
                raise CompileError(formulas.TOO_LARGE, node.span)
            return ViewAxis(axis.buffer_axis, extent, (*axis.cuts, cut))
        position = self._from_either_end(node, axis.extent)
        self.limits += self._statement.confine(self.read, node, position, axis.extent)
        self._at[axis.buffer_axis], clipping = axis.locate(position, node.span)
        self.limits += clipping
        return None

    def _from_either_end(self, node: syntax.Expr, extent: Index) -> Index:
        position = self._statement.position(node)
        negated = isinstance(node, syntax.Unary) and node.operator == "-" and isinstance(node.operand, syntax.Number)
        return extent + position if negated and position != 0 else position

    def _window(self, axis: ViewAxis, node: syntax.Window) -> tuple[Cut, Index]:
        facts = self._statement.facts
        start = self._statement.position(node.start) if node.start else Index.of(0)
        length = self._statement.position(node.length)
        if facts.known_at_launch(length):
            facts.require_nonnegative(length, f"the length of the window `{node}` must not be negative", node.span)
        return Cut(start, Index.of(1), axis.extent), facts.at_least_zero(length)

    def _slice(self, axis: ViewAxis, node: syntax.Slice) -> tuple[Cut, Index]:
        facts, extent = self._statement.facts, axis.extent
        step = self._statement.position(node.step) if node.step else Index.of(1)
        require_step(facts, step, node.step or node)
        backwards = Index.of(0) if facts.is_nonnegative(step) else at_least(-1, step)
        start = self._from_either_end(node.start, extent) if node.start else backwards * (extent - 1)
        stop = self._from_either_end(node.stop, extent) if node.stop else extent - backwards * (extent + 1)
        clips = self._statement.in_grid and bool(node.start or node.stop)
        for written, bound in ((node.start, start), (node.stop, stop)):
            if written and not clips:
                if not facts.known_at_launch(bound, step, extent):
                    message = "outside a `grid`, a slice's bounds must be known at launch; a window, `lo:+n`, can move"
                    raise CompileError(message, written.span)
                message = f"the bound `{written}` in `{self.read}` is outside its axis, of length {extent}"
                facts.require_nonnegative(bound + backwards, message, written.span)
                facts.require_nonnegative(extent - bound - backwards, message, written.span)
        return Cut(start, step, extent if clips else None), facts.count(start, stop, step)


def require_step(facts: Facts, step: Index, node: syntax.Node) -> None:
    """A step that is known only while running may be 0, and then takes no steps."""
    if facts.known_at_launch(step) and not facts.is_nonnegative(step - 1):
        facts.require(1 - equal(step, 0), f"the step `{node}` must not be 0", node.span)
