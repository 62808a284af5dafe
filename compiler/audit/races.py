"""Finds two points of a grid that race."""

from collections.abc import Iterator

import numpy as np

from tilekernel.compiler.audit.findings import Event, Race
from tilekernel.compiler.audit.memory import Memory
from tilekernel.compiler.program import Let
from tilekernel.compiler.reference.evaluation import Array, Points
from tilekernel.core.statements import Access, Join, Statement, children, post_order

_CONFLICTS = {"read": ("write", "atomic"), "write": ("write", "read", "atomic"), "atomic": ("write", "read")}


class RaceCheck:
    """Points run one after another, so it is enough to keep the first read, write and atomic of each cell in a grid."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._first = {action: memory.notes() for action in _CONFLICTS}  # numbers of events, from 1
        self._events: list[Event] = []
        self._before_grid = self._before_point = 0  # how many events there were

    def start_grid(self) -> None:
        self._before_grid = len(self._events)

    def start_point(self) -> None:
        self._before_point = len(self._events)

    def carry_out(self, node: Statement | Let, points: Points, point: str) -> None:
        written = points.inside(node.target) if isinstance(node, Statement) else np.array(True)
        for access, needed in _reads(node, points, written):
            self._touch(access, points, needed, Event("read", node.span, point))
        if isinstance(node, Statement):
            self._touch(node.target, points, written, Event("atomic" if node.combine else "write", node.span, point))
            if node.into:
                self._touch(node.into, points, written, Event("write", node.span, point))

    def _touch(self, access: Access, points: Points, needed: Array, event: Event) -> None:
        if access.buffer not in self._memory.tensors:
            return
        cells = self._memory.cells(access, points)
        cells = cells[_any_within(needed[..., None], cells.shape) & (cells < self._memory.size)]
        for action in _CONFLICTS[event.action]:
            earlier = self._first[action][cells]
            if (racing := (earlier > self._before_grid) & (earlier <= self._before_point)).any():
                element = self._memory.element_at(access.buffer, cells[racing][0])
                other = self._events[earlier[racing][0] - 1]
                raise Race(f"at {element}, nothing orders these two points of the grid", [event, other])
        self._events.append(event)
        first = self._first[event.action]
        first[cells[first[cells] <= self._before_grid]] = len(self._events)


def _reads(node: Statement | Let, points: Points, written: Array) -> Iterator[tuple[Access, Array]]:
    """Each read, and the points at which it is made. Both arms of a `where` are read, but only one piece of a join."""
    needs = {id(node.value): written} | {id(gather.value): np.array(True) for gather in node.gathers}
    for part in reversed(list(post_order(node.value, *(gather.value for gather in node.gathers)))):
        needed = needs[id(part)]
        if isinstance(part, Access):
            yield part, needed
        choices = points.choices(part) if isinstance(part, Join) else [np.array(True)] * len(children(part))
        for child, chosen in zip(children(part), choices):
            needs[id(child)] = needs.get(id(child), False) | needed & chosen


def _any_within(mask: Array, shape: tuple[int, ...]) -> Array:
    """Folds `mask` along the axes on which `shape` does not vary."""
    mask = np.broadcast_to(mask, np.broadcast_shapes(mask.shape, shape))
    padded = (1,) * (mask.ndim - len(shape)) + shape
    return np.asarray(mask.any(axis=tuple(axis for axis, length in enumerate(padded) if length == 1))).reshape(shape)
