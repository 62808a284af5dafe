"""Lowers each map and `let` in a grid to the code of one thread.

    tk.map {axes = [r < 32, c < 64], layout = ...} {        %p = tk.address {buffer = "src", offset = "4*thread.id"}
      %v = tk.read {buffer = "src", at = ["r", "c"]}   ->   %v = llvm.load %p : vector<4xi32>
      tk.write %v {buffer = "t", at = ["r", "c"]}           ...
    }

The loads of several steps are issued before any is used.
"""

from collections.abc import Sequence
from functools import partial

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.clones import replace_each
from tilekernel.passes.ir.dialect import Operation, find, replacing, written_within
from tilekernel.passes.ir.maps import read_let, read_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import Blocks
from tilekernel.passes.threads.code.map_code import MapCode, Step
from tilekernel.passes.threads.code.pixels import code_for
from tilekernel.passes.threads.copies.prefetches import lower_prefetch

# Enough loads in flight to cover memory latency, and few enough to leave registers for other waves.
_STEPS_IN_FLIGHT = 8
_BYTES_IN_FLIGHT = 256
_LDS_ELEMENTS_IN_FLIGHT = 16


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        scope = Scope.of_grid(unit, grid)
        written = written_within(grid)
        others = []
        for operation in find(grid, ops.Map.OP_NAME, ops.Let.OP_NAME):
            if "engine" in operation.attributes:
                continue
            if "ahead" in operation.attributes:
                with replacing(operation):
                    lower_prefetch(scope, written, operation)
            else:
                others.append([operation])
        replace_each(others, partial(_lower, scope, written))


def _lower(scope: Scope, written: set[str], group: Sequence[Operation]) -> None:
    (operation,) = group
    (_lower_let if ops.Let.matches(operation) else _lower_map)(scope, written, operation)


def _lower_let(scope: Scope, written: set[str], operation: Operation) -> None:
    name, value, gathers = read_let(operation)
    statement = st.Statement((), st.Access(name, (), (), value.type), value, gathers)
    step = Step(MapCode(scope, written, statement, ops.Map(()), Blocks((), (), 1)), Index.of(0))
    step.gather()
    ops.Bind(name, value.type).create([step.evaluate(step.code.statement.value).scalar(0)])


def _lower_map(scope: Scope, written: set[str], operation: Operation) -> None:
    statement = read_map(operation)
    code = code_for(scope, written, statement, ops.Map.of(operation))
    steps, reads = code.points.layout.steps, statement.reads()
    step_bytes = code.points.layout.per_step * max(sum(read.type.whole_bytes for read in reads), 1)
    batch = max(min(_STEPS_IN_FLIGHT, _BYTES_IN_FLIGHT // step_bytes), 1)
    if reads and all(scope.unit.space(read.buffer) == "lds" for read in reads):
        batch = min(batch, max(_LDS_ELEMENTS_IN_FLIGHT // code.points.layout.per_step, 1))
    in_registers = any(scope.unit.space(access.buffer) == "reg" for access in [code.statement.target, *reads])
    rounds = 0 if in_registers or steps < 2 * batch else steps // batch
    if rounds:
        counter = scope.unit.fresh("round")
        code.points.scope.bounds[counter] = Index.of(rounds)
        with ops.For(counter, Index.of(rounds)).build():
            code.run_steps([symbol(counter) * batch + n for n in range(batch)])
    for first in range(rounds * batch, steps, batch):
        code.run_steps([Index.of(n) for n in range(first, min(first + batch, steps))])
