"""Maps a grid's points onto one axis of workgroups, which loop over the points if they are fewer.

tk.grid {axes = [i < P, j < Q]}   ->   tk.grid {axes = [group.id < P*Q]} {
                                         tk.define {name = "i", value = "div(group.id, Q)"} ...
"""

from contextlib import ExitStack

from tilekernel.core.errors import CompileError
from tilekernel.core.index import maximum, minimum, product, symbol
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.statements import Axis
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, inside, move_into, span_of
from tilekernel.passes.ir.grid_order import walk
from tilekernel.passes.ir.names import define
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import GROUP
from tilekernel.passes.tiles.residency import residents, sum_registers


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        _check_block(unit, grid)
        if [axis.name for axis in ops.Grid.of(grid).axes] != [GROUP]:
            _flatten(unit, grid)


def _check_block(unit: Unit, grid: Operation) -> None:
    block, target = block_size(grid), unit.target
    if block > target.max_block:
        raise CompileError(
            f"block = {block} is more than the {target.max_block} threads that {target.name} allows", span_of(grid)
        )


def _flatten(unit: Unit, grid: Operation) -> None:
    head, body = ops.Grid.of(grid), children(grid)
    cluster = head.cluster
    points, most = product(axis.extent for axis in head.axes), unit.target.max_groups(block_size(grid)) // cluster
    match head.schedule.get("groups"), head.schedule.get("occupancy"):
        case int(wanted), _:
            groups = minimum(points, min(max(wanted // cluster, 1), most))
        case _, int(occupancy):
            fitting = UNITS * occupancy if cluster == 1 else maximum(UNITS * occupancy // cluster, 1)
            groups = minimum(points, minimum(fitting, most))
        case _:
            groups = points if unit.at_most(points, most) else minimum(points, most)
    sums = sum_registers(unit, ops.Mma.within(grid))
    products = residents(unit, grid, block_size(grid), sums) if sums else 0
    with inside(grid), grid.location, ExitStack() as stack:
        number, parent = symbol(GROUP) // cluster, grid
        if groups != points:
            turn, turns = unit.fresh("turn"), (points - 1 - number) // groups + 1
            parent = stack.enter_context(ops.For(turn, turns, independent=True).build())
            number = define(unit.fresh("point"), number + symbol(turn) * groups, points)
        order = str(head.schedule.get("order", "sequential"))
        for axis, position in zip(head.axes, walk(unit, number, head.axes, order, products)):
            define(axis.name, position, axis.extent)
    move_into(body, parent)
    ops.Grid.update(grid, axes=(Axis(GROUP, groups * cluster),))
