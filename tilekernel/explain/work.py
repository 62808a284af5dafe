"""How much a grid gives its busiest compute unit to do, read from the IR.

A scalar that data decides counts as 0, so a grouped product goes by its expected workload.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, maximum, product
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, read, written_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import GROUP
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit

_SAMPLES = 3  # iterations that stand for all of an outermost loop's. One within it gets fewer
_MOST_GROUPS = 1 << 16  # that stand for all of the workgroups


@dataclass(frozen=True)
class Work:
    multiply_adds: float
    pipelines: float  # that it starts and ends
    nbytes: float  # to and from global memory, outside the pipelines


def work_of(unit: Unit, grid: Operation, facts: Mapping[str, int]) -> Work:
    """For a flattened grid, whose workgroups go to the units in turn."""
    values: dict[str, Any] = defaultdict(int, facts)
    for name, value in unit.abbreviations.items():
        values[name] = value.evaluate(values)
    loops = list(filter(ops.Mma.within, ops.Pipeline.within(grid)))
    if len(loops) == 1 and (workload := ops.Grid.of(grid).workload):
        return _of_workload(unit, loops[0], workload, values)
    work = _of_groups(unit, grid, values.copy())
    if len(loops) == 1 and ops.Let.within(grid) and not work.multiply_adds:
        return _of_workload(unit, loops[0], _covering_result(unit, grid, loops[0]), values)
    return work


def _of_groups(unit: Unit, grid: Operation, values: dict[str, Any]) -> Work:
    count, units = int(ops.Grid.of(grid).axes[0].extent.evaluate(values)), values[str(UNITS)]
    groups = values[GROUP] = np.arange(min(max(count, 1), _MOST_GROUPS))
    each = np.broadcast_to(_of_block(unit, grid, 0, values, _SAMPLES), (len(groups), 3))
    totals = np.stack([np.bincount(groups % units, column) for column in each.T], axis=1) * count / len(groups)
    return Work(*max(totals.tolist()))


def _covering_result(unit: Unit, grid: Operation, loop: Operation) -> ops.Workload:
    """For a hand-written grid whose tiles data counts: as many as the largest tensor that it writes has room for."""
    sizes = (product(unit.tensor(name).shape) for name in written_within(grid) if unit.space(name) == "global")
    sums = unit.tile(ops.Mma.of(ops.Mma.within(loop)[0]).acc)
    tiles = ceildiv(reduce(maximum, sizes, Index.of(0)), math.prod(sums.shape))
    return ops.Workload(tiles, maximum(ops.Pipeline.of(loop).count, 0))


def _of_workload(unit: Unit, loop: Operation, workload: ops.Workload, values: dict[str, Any]) -> Work:
    """The main loop may have no iterations for these `values`, so its body is counted by itself."""
    turns, iterations = ceildiv(workload.tiles, UNITS).evaluate(values), workload.iterations.evaluate(values)
    multiply_adds, _, _ = np.ravel(_of_block(unit, loop, 1, values, 1))
    _, _, nbytes = np.ravel(_of_block(unit, loop.parent, 0, values, 1))
    return Work(turns * iterations * multiply_adds, turns, turns * nbytes)


def _of_block(unit: Unit, parent: Operation, region: int, values: dict[str, Any], samples: int) -> Any:
    """A row of the three figures for each workgroup, or one for all."""
    total = np.zeros(3)
    for operation in children(parent, region):
        match op := read(operation):
            case ops.Define():
                values[op.name] = op.value.evaluate(values)
            case ops.Mma():
                terms = min(unit.tile(each.tile).shape[-1 if each.k_last else -2] for each in (op.lhs, op.rhs))
                terms = MatrixUnit.of(unit, op).instruction_of(op).k if op.is_scaled else terms
                total = total + np.array([math.prod(unit.tile(op.acc).shape) * terms, 0, 0])
            case ops.Map():
                statement = read_map(operation)
                far = [each for each in (statement.target, *statement.reads()) if unit.space(each.buffer) == "global"]
                total = total + np.array([0, 0, 1]) * _column(sum(_nbytes(statement, each, values) for each in far))
            case ops.If():
                taken = _column(op.condition.evaluate(values)) != 0
                total = total + np.where(
                    taken, *(_of_block(unit, operation, side, values, samples) for side in range(2))
                )
            case ops.For() | ops.Pipeline():
                count, body = np.maximum(op.count.evaluate(values), 0), len(operation.regions) - 1
                for first, stop in itertools.pairwise(count * sample // samples for sample in range(samples + 1)):
                    values[op.name] = (first + stop) // 2
                    inner = _of_block(unit, operation, body, values, max(samples - 1, 1))
                    total = total + inner * _column(stop - first)
                total = total + np.array([0, isinstance(op, ops.Pipeline), 0])
    return total


def _column(numbers: Any) -> Any:
    return np.reshape(numbers, (-1, 1))


def _nbytes(statement: st.Statement, access: st.Access, values: dict[str, Any]) -> Any:
    """None where a limit that is the same for all of its points fails, as for the parts that a sum does not have."""
    names = st.symbols_through(statement.gathers, access)
    own = {axis.name for axis in statement.axes} | {gather.name for gather in statement.gathers}
    inside = math.prod(limit.evaluate(values) >= 0 for limit in access.limits if own.isdisjoint(limit.symbols))
    return inside * access.type.nbytes(math.prod(axis.extent.offset for axis in statement.axes if axis.name in names))
