"""Gives each whole-tensor reduction a grid, which it shares with the neighbours that depend on it only within a row.

s[m] = sum(x[m, j])                 grid i in 0:M:2 { reg t[r, c] = x[i + r, c]
y[m, n] = x[m, n] / s[m]      ->                      tk.fold t to s
                                                      y[i + r, c] = t[r, c] / s[r] }
"""

from dataclasses import replace

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import before, uses_within
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.reductions.grids import build_grid
from tilekernel.passes.tensors.reductions.grouping import groups_of
from tilekernel.passes.tensors.reductions.plans import plan_for
from tilekernel.passes.tensors.values.blocks import Block


def run(unit: Unit) -> None:
    if not any(map(ops.Reduce.within, unit.steps(ops.Map))):
        return
    block = Block(unit, unit.kernel.regions[0].blocks[0])
    for found in list(groups_of(block)):
        group = replace(found, members=tuple(member.without_idle_limits(unit) for member in found.members))
        numbers = [number for member in group.members for number in member.numbers]
        read_elsewhere = {name for name, readers in block.readers.items() if not set(readers) <= set(numbers)}
        unit.note((plan := plan_for(unit, group)).describe())
        with before(block.operations[numbers[-1]]):
            build_grid(unit, group, plan, read_elsewhere)
        for number in numbers:
            block.operations[number].erase()
    used = {name for name, _ in uses_within(unit.kernel)}
    for name in block.declarations.keys() - used:
        block.declarations[name].erase()
