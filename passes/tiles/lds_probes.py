"""Samples of how one wave touches LDS, from which bank conflicts are counted."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.bank_conflicts import Probe
from tilekernel.passes.layout.blocks import STEP, THREAD, Blocks
from tilekernel.passes.threads.code.points import Points
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit
from tilekernel.passes.threads.matrix.operand_reads import AXES, OperandLoad, operand_position
from tilekernel.passes.threads.matrix.unpacking import reads_of_codes


def probe(unit: Unit, at: Sequence[Index], axes: Sequence[str], layout: Blocks, lanes: int) -> Probe:
    """The first wave's first step. Names that the example does not give count as 0."""
    values: dict[str, Any] = defaultdict(int, unit.example or {})
    values |= {THREAD: np.arange(lanes)[:, None], STEP: 0}
    block = np.array(layout.points(), np.int64)
    values |= {name: origin.evaluate(values) + block[:, k] for k, (name, origin) in enumerate(zip(axes, layout.origin))}
    return Probe(
        tuple(np.broadcast_to(position.evaluate(values), (lanes, len(block))) for position in at), layout.steps
    )


def _map_probes(unit: Unit, operation: Operation, lanes: int) -> Iterator[tuple[str, Probe]]:
    statement, head = read_map(operation), ops.Map.of(operation)
    assert head.layout is not None
    layout = head.layout.blocks()
    points = Points(Scope(unit), statement, layout)
    for access in [] if head.engine else [statement.target, *statement.reads()]:
        if unit.space(access.buffer) != "lds":
            continue
        if access is not statement.target and (straddled := points.straddled(access)):
            block = Blocks((Index.of(0),) * len(layout.sub), layout.sub, 2 * layout.steps)
            yield access.buffer, probe(unit, straddled[0].at, points.names, block, lanes)
        else:
            found = probe(unit, access.at, [axis.name for axis in statement.axes], layout, lanes)
            yield access.buffer, replace(found, writes=access is statement.target)


def _mma_probes(unit: Unit, operation: Operation, lanes: int) -> Iterator[tuple[str, Probe]]:
    mma = ops.Mma.of(operation)
    for operand, layout in zip((mma.lhs, mma.rhs), MatrixUnit.of(unit, mma).reads(mma)):
        yield operand.tile, probe(unit, operand_position(operand), AXES, layout, lanes)


def _operand_probes(unit: Unit, operation: Operation, lanes: int) -> Iterator[tuple[str, Probe]]:
    """The load of a tile's first terms stands for those of all."""
    load = ops.LoadOperand.of(operation)
    if load.source.first_term == 0 and unit.space(load.source.tile) == "lds":
        blocks = reads_of_codes(unit, load, load.coding) if load.coding else OperandLoad.of(unit, load).blocks()
        yield load.source.tile, probe(unit, operand_position(load.source), AXES, blocks, lanes)


# For each op that touches LDS: its probes, given the lanes of one wave, each with the name of its tile.
PROBES: dict[str, Callable[[Unit, Operation, int], Iterator[tuple[str, Probe]]]] = {
    ops.Map.OP_NAME: _map_probes,
    ops.LoadOperand.OP_NAME: _operand_probes,
    ops.Mma.OP_NAME: _mma_probes,
}
