"""Lets a tile at the end of an operand skip its rows past that end, where they reach no result.

    tk.tensor_load {copies = [{tile = "t", ...}]}   ->   tk.tensor_load {copies = [{tile = "t", edge = {...}, ...}]}

TMA fills such a row with zeros at about a quarter of the speed of a load, and holds up other SMs' loads meanwhile.
So the last tile has a tensor map with a shorter box, or leaves out whole strips. The rest of it keeps what it held.
"""

from dataclasses import replace

from tilekernel.core.index import Index, at_least, ceildiv, symbol
from tilekernel.core.launch_facts import DESCRIBED
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia import swizzles
from tilekernel.passes.targets.nvidia.dropped_rows import ROW, DroppedRows
from tilekernel.passes.targets.nvidia.ops import Copy, Edge, TensorLoad
from tilekernel.passes.targets.nvidia.producers import load_of
from tilekernel.passes.targets.nvidia.tensor_maps import MAX_BOX
from tilekernel.passes.targets.nvidia.tma import copied_shape
from tilekernel.passes.targets.tilings import THIN
from tilekernel.passes.tensors.gemm.partial_sums import HANDED_IN_RUN


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in filter(None, map(load_of, ops.Pipeline.within(grid))):
            scope, copies = Scope.of_grid(unit, grid), TensorLoad.of(operation).copies
            TensorLoad.update(operation, copies=tuple(replace(c, edge=_edge(scope, grid, c)) for c in copies))


def _edge(scope: Scope, grid: Operation, copy: Copy) -> Edge | None:
    unit, view = scope.unit, copy.view
    shape, layout = copied_shape(unit, copy), unit.tile(copy.tile).lds_layout
    if view.walk or len(shape) != 2 or not (layout and layout.panel):
        return None
    for axis, (size, step) in enumerate(((shape[1], layout.panel), (shape[0], swizzles.PATTERN_ROWS))):
        start, extent = view.start[axis], view.extents[axis]
        if not THIN <= size <= MAX_BOX or size == step:
            continue
        ends = [extent]
        if step % HANDED_IN_RUN == 0 and start % HANDED_IN_RUN == 0:
            ends.append(ceildiv(extent, HANDED_IN_RUN) * HANDED_IN_RUN)
        skipped = DroppedRows(scope, grid, *(scope.simplify(end - 1 - start - symbol(ROW)) for end in ends))
        # A short box suits any ragged end, so that nearly all sizes share a variant.
        is_ragged = at_least(-extent % size, 1 if axis else step)
        if skipped.are_dropped((copy.tile, -1 - axis)) and (unit.is_broad or unit.expects(is_ragged)):
            unit.note(f"the last tile of {view.buffer.partition('.')[0]} skips what lies past its end")
            inside = size - -extent % size
            return Edge(axis, Index.of(unit.hint(inside) or size) if DESCRIBED in (unit.example or ()) else inside)
    return None
