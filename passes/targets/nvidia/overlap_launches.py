"""Lets a launch start while the one that fills its scratch memory still runs, which hides the gap between them.

    tk.grid { partials = ... }        tk.grid { griddepcontrol.launch_dependents;  partials = ... }
    tk.grid { ... = partials }   ->   tk.grid {early = true} { griddepcontrol.wait;  ... = partials }

The wait ends when the earlier launch has, so nothing else changes order.
"""

import itertools
from typing import Any

from mlir import ir

from tilekernel.core.records import Scratch
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, uses_within
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia import ptx


def run(unit: Unit) -> None:
    steps = [ops.HostStep.of(operation).step for operation in ops.HostStep.within(unit.kernel)]
    scratch = {step.name for step in steps if isinstance(step, Scratch)}
    for first, second in itertools.pairwise(unit.steps(ops.Grid)) if scratch else ():
        written = {name for name, how in uses_within(first) if how != "read" and unit.space(name) == "global"}
        shared = written & {name for name, how in uses_within(second) if how == "read"}
        if shared and shared <= scratch and not unit.may_alias():
            for name in shared:  # the assembler may move a load of constant memory above the wait
                unit.update_buffer(name, volatile=True)
            ops.Grid.update(second, early=True)
    grids = unit.steps(ops.Grid)
    for grid, following in itertools.zip_longest(grids, grids[1:]):
        early, signals = ops.Grid.of(grid).early, following is not None and ops.Grid.of(following).early
        for block in _starts(grid) if early or signals else ():
            with ir.InsertionPoint.at_block_begin(block), grid.location:
                if early:
                    ptx.run("griddepcontrol.wait;")
                if signals:
                    ptx.run("griddepcontrol.launch_dependents;")


def _starts(grid: Operation) -> list[Any]:
    """With roles, the mbarriers are set up first."""
    return [region.blocks[0] for region in next(iter(ops.Roles.within(grid)), grid).regions]
