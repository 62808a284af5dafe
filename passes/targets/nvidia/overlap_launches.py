"""Lets a launch start while the one before it still runs, which hides the gap between them.

    tk.grid { partials = ... }        tk.grid { griddepcontrol.launch_dependents;  partials = ... }
    tk.grid { ... = partials }   ->   tk.grid {early = true} { griddepcontrol.wait;  ... = partials }

That is done after a launch that fills its scratch memory, and for a call's first launch if it has mbarriers to set up
meanwhile. The wait ends when the earlier launch has, whoever made it, so nothing else changes order.
"""

import itertools
from typing import Any

from mlir import ir

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, uses_within, written_within
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia import ptx


def run(unit: Unit) -> None:
    scratch = unit.scratch_names()
    grids = unit.steps(ops.Grid)
    if grids and ops.Roles.within(grids[0]):
        _start_early(unit, grids[0], {name for name, _ in uses_within(grids[0]) if unit.space(name) == "global"})
    for first, second in itertools.pairwise(grids) if scratch else ():
        written = {name for name in written_within(first) if unit.space(name) == "global"}
        read = {name for name, how in uses_within(second) if how == "read" and unit.space(name) == "global"}
        shared = {name for name in read if unit.tensor(name).memory in written}
        if shared and shared <= scratch and not unit.may_alias():
            _start_early(unit, second, shared)
    for grid, following in itertools.zip_longest(grids, grids[1:]):
        early, signals = ops.Grid.of(grid).early, following is not None and ops.Grid.of(following).early
        for block in _starts(grid) if early or signals else ():
            with ir.InsertionPoint.at_block_begin(block), grid.location:
                if early:
                    ptx.run("griddepcontrol.wait;")
                if signals:
                    ptx.run("griddepcontrol.launch_dependents;")


def _start_early(unit: Unit, grid: Operation, changing: set[str]) -> None:
    """`changing` names the tensors that the launch before may still be writing."""
    for name in changing:  # the assembler may move a load of constant memory above the wait
        unit.update_buffer(name, volatile=True)
    ops.Grid.update(grid, early=True)


def _starts(grid: Operation) -> list[Any]:
    """With roles, the mbarriers are set up first."""
    return [region.blocks[0] for region in next(iter(ops.Roles.within(grid)), grid).regions]
