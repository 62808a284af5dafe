"""How much a grid gives its busiest compute unit to do, read from the IR. A scalar that data decides counts as 0."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekernel.core import statements as st
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, read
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
    count, units = int(ops.Grid.of(grid).axes[0].extent.evaluate(values)), facts[str(UNITS)]
    groups = values[GROUP] = np.arange(min(max(count, 1), _MOST_GROUPS))
    each = np.broadcast_to(_of_block(unit, grid, 0, values, _SAMPLES), (len(groups), 3))
    totals = np.stack([np.bincount(groups % units, column) for column in each.T], axis=1) * count / len(groups)
    return Work(*max(totals.tolist()))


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
                total = total + np.array([0, 0, sum(_nbytes(statement, access) for access in far)])
            case ops.If():
                taken = _column(op.condition.evaluate(values)) != 0
                total = total + np.where(
                    taken, *(_of_block(unit, operation, side, values, samples) for side in range(2))
                )
            case ops.For() | ops.Pipeline():
                count, body = np.maximum(op.count.evaluate(values), 0), len(operation.regions) - 1
                for sample in range(samples):
                    values[op.name] = count * (2 * sample + 1) // (2 * samples)
                    inner = _of_block(unit, operation, body, values, max(samples - 1, 1))
                    total = total + inner * _column(count) / samples
                total = total + np.array([0, isinstance(op, ops.Pipeline), 0])
    return total


def _column(numbers: Any) -> Any:
    return np.reshape(numbers, (-1, 1))


def _nbytes(statement: st.Statement, access: st.Access) -> int:
    names = st.symbols_through(statement.gathers, access)
    return access.type.nbytes(math.prod(axis.extent.offset for axis in statement.axes if axis.name in names))
