"""Shares the tiles of grouped products evenly among persistent workgroups, where data decides how many a group has.

    grid g in 0:G, j in 0:Q {            grid worker in 0:W {
      let n = counts[g]                    for g in 0:G {
      for i in 0:n { ... }         ->        let n = counts[g]
    }                                        for tile in (worker - dealt) % W : n * Q : W { i, j = tile;  ... }
                                             dealt += n * Q
                                           }
                                         }

Every workgroup reads all the counts, so there is no table to build first and nothing for the host to read back.
"""

from dataclasses import dataclass

from tilekernel.core.index import Index, at_least, maximum, minimum, select, symbol
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.statements import Axis
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import iterations_are_apart
from tilekernel.passes.ir.dialect import Operation, children, inside, move_into, uses_within, written_within
from tilekernel.passes.ir.grid_order import die_by_die, walk
from tilekernel.passes.ir.names import define, name_declared
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import GROUP
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.tensors.axes import Axes, length
from tilekernel.passes.tiles.pipeline_loads import PipelineLoads

_MOST_GROUPS = 1024  # more take long to read, and are enough for the hardware to balance


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if found := _Groups.of(unit, grid):
            _deal(unit, grid, found)


@dataclass(frozen=True)
class _Groups:
    """A grid that is scalars and then a `loop` over tiles. Its count depends on the `axes`, and on `scalars`."""

    loop: Operation
    axes: Axes
    scalars: list[Operation]
    residents: int

    @staticmethod
    def of(unit: Unit, grid: Operation) -> "_Groups | None":
        head, (*scalars, loop) = ops.Grid.of(grid), children(grid) or [grid]
        if not (ops.For.matches(loop) and all(map(name_declared, scalars)) and ops.Mma.within(loop)):
            return None
        loads = unit.implementations(PipelineLoads)[0](unit, grid)
        needed = loads.sources(ops.For.of(loop).count.symbols)
        axes = tuple(axis for axis in head.axes if axis.name in needed)
        inner = [*ops.For.within(loop)[1:], *ops.Pipeline.within(loop)]
        if (
            any(ops.Let.matches(each) and name_declared(each) in needed for each in scalars)
            and GROUP not in needed
            # Tiles of unequal cost are better left to the hardware.
            and all(unit.on_host(Index.parse(each.attributes["count"].value)) for each in inner)
            and (head.independent or _are_apart(unit, grid, scalars, loop))
            and unit.expects_at_most(length(axes), _MOST_GROUPS)
        ):
            return _Groups(loop, axes, [each for each in scalars if name_declared(each) in needed], loads.residents())
        return None


def _are_apart(unit: Unit, grid: Operation, scalars: list[Operation], loop: Operation) -> bool:
    """Whether the iterations may run in different workgroups. All their tiles are their own."""
    written = written_within(loop)
    read = {name for each in scalars for name, _ in uses_within(each)}
    return written.isdisjoint(read) and iterations_are_apart(Scope.of_grid(unit, grid), loop)


def _workers(unit: Unit, grid: Operation, found: _Groups) -> Index:
    """The workgroups, or the clusters of them, to launch."""
    head = ops.Grid.of(grid)
    groups, occupancy = head.schedule.get("groups"), head.schedule.get("occupancy", found.residents)
    assert isinstance(occupancy, int)
    wanted = Index.of(groups) if isinstance(groups, int) else UNITS * occupancy
    most_tiles = length(head.axes) * Scope.of_grid(unit, grid).magnitude(ops.For.of(found.loop).count)
    most = min(unit.target.max_groups(block_size(grid)), 1 << 30) // head.cluster
    return maximum(minimum(minimum(wanted // head.cluster, most_tiles), most), 1)


def _deal(unit: Unit, grid: Operation, found: _Groups) -> None:
    head, loop = ops.Grid.of(grid), ops.For.of(found.loop)
    cluster, workers = head.cluster, unit.abbreviate(_workers(unit, grid, found))
    rest = [each for each in children(grid)[:-1] if each not in found.scalars]
    others = [axis for axis in head.axes if axis not in found.axes]
    axes = (*others[:-1], Axis(loop.name, maximum(loop.count, 0)), *others[-1:])
    with inside(grid), grid.location:
        worker = die_by_die(unit, symbol(GROUP) // cluster, workers)
        with ops.For(group := unit.fresh("group"), length(found.axes), independent=True).build() as groups:
            for axis, position in zip(found.axes, digits(symbol(group), [axis.extent for axis in found.axes])):
                define(axis.name, position, axis.extent)
            move_into(found.scalars, groups)
            most = Scope.of_grid(unit, grid).magnitude(length(axes))
            tiles = define(unit.fresh("tiles"), length(axes), most + 1)
            ops.Tally(dealt := unit.fresh("dealt"), tiles % workers, workers).create()
            behind = worker - symbol(dealt)
            first = define(unit.fresh("tile"), select(at_least(behind, 0), behind, behind + workers), workers)
            turns = (tiles + (workers - 1 - first)) // workers
            with ops.For(turn := unit.fresh("turn"), turns, independent=True).build() as own:
                number = define(unit.fresh("tile"), first + symbol(turn) * workers, most)
                for axis, position in zip(axes, walk(unit, number, axes, "grouped")):
                    define(axis.name, position, axis.extent)
                move_into(rest + children(found.loop), own)
    found.loop.erase()
    ops.Grid.update(grid, axes=(Axis(GROUP, workers * cluster),))
    unit.note("the tiles of all the groups are dealt out among persistent workgroups")
