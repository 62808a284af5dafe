"""Runs the reference on copies of a call's tensors, and shows each step to the checks."""

from collections.abc import Mapping
from typing import Any

from tilekernel.compiler.audit.findings import spelled
from tilekernel.compiler.audit.memory import Memory
from tilekernel.compiler.audit.races import RaceCheck
from tilekernel.compiler.audit.unwritten import UnwrittenCheck
from tilekernel.compiler.program import Definition, For, Grid, If, Kernel, Let, Tile, TileNode, within
from tilekernel.compiler.reference import run_reference
from tilekernel.compiler.reference.buffers import as_accessed
from tilekernel.compiler.reference.evaluation import Points, State, ranges_of
from tilekernel.core.statements import Statement


def audit(kernel: Kernel, arguments: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
    """Takes what `run_reference` does, and changes none of it. Raises a `Finding` for the first fault."""
    tensors = {p.name: as_accessed(p, arguments, sizes) for p in kernel.interface.parameters if p.shape is not None}
    scalars = (p.name for p in kernel.interface.parameters if p.shape is None and p.type.is_integer)
    integers = {**sizes, **{name: (int(arguments[name]) + 2**63) % 2**64 - 2**63 for name in scalars}}
    shapes = {node.name: node.shape for node in within(kernel.body) if isinstance(node, Tile)}
    for definition in (node for node in within(kernel.body) if isinstance(node, Definition)):
        shapes[definition.target.buffer] = tuple(int(extent.evaluate(integers)) for extent in definition.shape)
    memory = Memory(tensors, shapes, {p.name for p in kernel.interface.parameters if p.is_packed})
    auditor = _Auditor(kernel, memory)
    run_reference(kernel, {**arguments, **memory.tensors}, sizes, auditor.observe)
    auditor.unwritten.finish()


class _Auditor:
    def __init__(self, kernel: Kernel, memory: Memory) -> None:
        self.races, self.unwritten = RaceCheck(memory), UnwrittenCheck(memory)
        self._outermost = set(map(id, kernel.body))
        self._grid: Grid | None = None
        self._point = ""  # of the grid, as a report spells it

    def observe(self, node: TileNode | Grid, state: State) -> None:
        if id(node) in self._outermost:
            self._grid, self._point = node if isinstance(node, Grid) else None, ""
            self.races.start_grid()
        elif self._grid and node is self._grid.body[0]:
            self._point = ", ".join(f"{spelled(each.name)} = {state.symbols[each.name]}" for each in self._grid.ranges)
            self.races.start_point()
        match node:
            case Tile():
                self.unwritten.declare(node)
            case If():
                self.unwritten.steer([node.condition], node.span, self._point)
            case For():
                self.unwritten.steer([node.range.start, node.range.step, node.range.count], node.span, self._point)
            case Statement() | Let():
                box = ranges_of(node.axes if isinstance(node, Statement) else (), state)
                points = Points(state, box, node.gathers, node.value)
                if self._grid and all(points.shape):
                    self.races.carry_out(node, points, self._point)
                self.unwritten.carry_out(node, points, self._point)
