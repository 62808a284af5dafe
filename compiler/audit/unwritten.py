"""Follows the values of tiles that nothing wrote, to see whether one reaches a result."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from tilekernel.compiler.audit.findings import Event, UnwrittenValue, spelled
from tilekernel.compiler.audit.memory import Memory
from tilekernel.compiler.program import Let, Tile
from tilekernel.compiler.reference.evaluation import Array, Points
from tilekernel.core.errors import Span
from tilekernel.core.index import Index
from tilekernel.core.statements import (
    Access,
    Apply,
    Dot,
    Expr,
    Join,
    Pad,
    Reduce,
    Scalar,
    Statement,
    children,
    own_indices,
    post_order,
)

# A taint is 0 for a defined value. Otherwise it is the number of the event that read the undefined value from which it
# comes, or this for an element of a tile that nothing has written.
_FRESH = -1
_DEFINED = np.array(0, np.int32)


class UnwrittenCheck:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._taints, self._writers = memory.notes(), memory.notes()
        self._named: dict[str, Array] = {}  # the taints of `let`s and gathers
        self._tiles: dict[str, Tile] = {}
        self._events: list[Event] = []  # numbered from 1

    def declare(self, tile: Tile) -> None:
        self._tiles[tile.name] = tile
        self._taints[self._memory.all_cells(tile.name)] = _FRESH

    def steer(self, indices: Iterable[Index], span: Span | None, point: str) -> None:
        """A branch or a bound that is undefined makes all that follows so."""
        if taint := self._of_indices(indices).max():
            self._report("a branch or a bound depends on", int(taint), Event("use", span, point))

    def carry_out(self, node: Statement | Let, points: Points, point: str) -> None:
        for gather in node.gathers:
            self._named[gather.name] = self._of_value(gather.value, points, node.span, point)
        taint = self._of_value(node.value, points, node.span, point)
        if isinstance(node, Let):
            self._named[node.name] = np.asarray(taint.max())
            return
        self.steer((axis.extent for axis in node.axes), node.span, point)
        if all(points.shape):
            self._write(node, points, taint, Event("write", node.span, point))

    def finish(self) -> None:
        if not self._taints[: self._memory.tensor_cells].any():
            return
        for name in self._memory.tensors:
            cells = self._memory.all_cells(name)
            if len(tainted := cells[self._taints[cells] != 0]):
                element, writer = self._memory.element_at(name, tainted[0]), self._writers[tainted[0]]
                self._report(f"{element} depends on", self._taints[tainted[0]], self._events[writer - 1])

    def _write(self, statement: Statement, points: Points, taint: Array, event: Event) -> None:
        target = statement.target
        if statement.combine:
            old = self._of_element(target, points, event.span, event.point)
            taint = np.maximum(taint, old)
            if statement.into:  # where the update is skipped, it keeps what it held
                kept = self._taints[self._memory.cells(statement.into, points)].max(axis=-1)
                self._store(statement.into, points, np.where(points.inside(target), old, kept), event)
        self._store(target, points, taint, event)

    def _store(self, target: Access, points: Points, taint: Array, event: Event) -> None:
        cells, taint = np.broadcast_arrays(self._memory.cells(target, points), taint[..., None])
        self._taints[cells] = 0
        if taint.any():
            self._taints[cells[taint == _FRESH]] = _FRESH
            np.maximum.at(self._taints, cells[taint > 0], taint[taint > 0])  # of two that meet, either may win
            self._writers[cells[taint != 0]] = self._number(event)
            self._taints[self._memory.size] = 0
        if stray := self._of_position(target, points).max():  # it may have written anywhere
            cells = self._memory.all_cells(target.buffer)
            self._taints[cells], self._writers[cells] = stray, self._number(event)

    def _of_value(self, root: Expr, points: Points, span: Span | None, point: str) -> Array:
        taints: dict[int, Array] = {}
        for node in post_order(root):
            if isinstance(node, Access):
                parts = [self._of_element(node, points, span, point), self._of_position(node, points)]
            else:
                operands = [taints[id(child)] for child in children(node)]
                parts = [self._passed_on(node, operands, points), self._of_indices(own_indices(node))]
            taints[id(node)] = _greatest(parts)
        return taints[id(root)]

    def _passed_on(self, node: Expr, operands: list[Array], points: Points) -> Array:
        """A choice passes on only what it chooses. Any other operator passes on all its operands, even `x * 0`."""
        match node:
            case Scalar():
                return self._named.get(node.name, _DEFINED)
            case Apply(op="where"):
                return _greatest([operands[0], np.where(points.value(node.operands[0]), *operands[1:])])
            case Pad():
                steering = (index for part in post_order(node.operand) for index in own_indices(part))
                return _greatest([np.where(points.kept(node), *operands), self._of_indices(steering)])
            case Join():
                return _greatest(taint * chosen for taint, chosen in zip(operands, points.choices(node)))
            case Dot() | Reduce():
                return _greatest(points.greatest(taint, node.axes) for taint in operands)
        return _greatest(operands)

    def _of_element(self, access: Access, points: Points, span: Span | None, point: str) -> Array:
        taints: Array = self._taints[self._memory.cells(access, points)]
        if (fresh := taints == _FRESH).any():
            tile = self._tiles[access.buffer]
            action = f"read of `{tile.space} {spelled(tile.name)}`, declared on line {tile.span.line},"
            taints[fresh] = self._number(Event(action, span, point))
        return np.asarray(taints.max(axis=-1))

    def _of_position(self, access: Access, points: Points) -> Array:
        """An undefined position does no harm where a limit that is defined keeps the access outside."""
        taint = self._of_indices(own_indices(access))
        for limit in access.limits if taint.any() else ():
            taint = taint * ((points.index(limit) >= 0) | (self._of_indices([limit]) != 0))
        return taint

    def _of_indices(self, indices: Iterable[Index]) -> Array:
        return _greatest(self._named[name] for index in indices for name in index.symbols if name in self._named)

    def _number(self, event: Event) -> int:
        self._events.append(event)
        return len(self._events)

    def _report(self, subject: str, taint: int, use: Event) -> None:
        read = self._events[taint - 1]
        raise UnwrittenValue(f"{subject} it", [read] if use.span == read.span else [read, use])


def _greatest(taints: Iterable[Array]) -> Array:
    return np.asarray(reduce(np.maximum, taints, _DEFINED))
