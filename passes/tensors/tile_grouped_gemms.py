"""Plans a grid whose points each do one product of any size as if it were a batch, and writes the grid for its tiles.

    grid g in 0:G {                               grid g in 0:G, j in 0:N:256 {
      let lo = starts[g]                            let lo = starts[g]
      let hi = starts[g + 1]                 ->     let hi = starts[g + 1]
      gemm y[lo:hi] = x[lo:hi] @ w[g]               for i in max(lo, 0):min(hi, M):128 { ... as `tile-gemms` writes it }
    }                                             }

The tiles that the host can count become axes of the grid, and the others a loop, which `deal-tiles` shares out.
"""

from contextlib import nullcontext
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, maximum, product, symbol
from tilekernel.core.records import Snapshot
from tilekernel.core.schedule import ScheduleValue
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.dialect import Operation, before, children, inline, replacing, substitute, uses_within
from tilekernel.passes.ir.fusions import Fusion, build_fusion
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.names import define, names_used
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.tensors.axes import is_dense, length
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tensors.gemm.costs import Plan
from tilekernel.passes.tensors.gemm.groups import Typical, UnevenAxis
from tilekernel.passes.tensors.gemm.main_loop import build_sums
from tilekernel.passes.tensors.gemm.plans import choose_plan
from tilekernel.passes.tensors.gemm.problem import Problem
from tilekernel.passes.tensors.gemm.scaled_products import all_narrowed
from tilekernel.passes.tensors.values.fusing import fusion_of_products

_TYPICAL_LENGTH = 256  # of an axis that no tensor bounds


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        *lets, last = children(grid) or [grid]
        if ops.Map.matches(last) and ops.Dot.within(last) and all(map(ops.Let.matches, lets)):
            statement = read_map(last)
            if all(axis.extent.constant is not None for axis in statement.axes):
                continue  # it is a tile already
            fusion = fusion_of_products(unit, statement)
            if fusion and _has_matrices(fusion) and not _reads_own_results(lets, statement):
                _snapshot_for_lets(unit, grid, lets, statement.target.buffer)
                with replacing(last):
                    _Tiler(unit, grid, statement, fusion).run()


def _has_matrices(fusion: Fusion) -> bool:
    found = Contraction.all_of(fusion)[0]
    return bool(found.rows or found.columns) and all(axis.extent != 0 for axis in fusion.axes)


def _reads_own_results(lets: list[Operation], statement: st.Statement) -> bool:
    """Whether one tile could read what another writes. `snapshot-overlaps` has dealt with tensors of other names."""
    target, summed = statement.target, set(st.walk(*statement.reductions()))
    once = writes_each_place_once(statement)
    reads = {read.buffer for read in statement.reads() if read != target or read in summed or not once}
    return target.buffer in reads.union(name for let in lets for name, _ in uses_within(let))


def _snapshot_for_lets(unit: Unit, grid: Operation, lets: list[Operation], target: str) -> None:
    """Each of a point's workgroups will read them, and some only after others have written."""
    reads, scratch = [read for let in lets for read in ops.Read.within(let)], unit.scratch_names()
    for tensor in map(unit.tensor, dict.fromkeys(ops.Read.of(read).buffer for read in reads)):
        if scratch.isdisjoint((tensor.name, target)) and unit.may_alias():
            name = unit.fresh(tensor.name)
            with before(grid):
                ops.HostStep(Snapshot(name, tensor.region(), unit.tensor(target).region(), in_step=False)).create()
                replace(tensor, name=name, volatile=True).create()
            for read in reads:
                if ops.Read.of(read).buffer == tensor.name:
                    ops.Read.update(read, buffer=name)


class _Tiler:
    def __init__(self, unit: Unit, grid: Operation, statement: st.Statement, fusion: Fusion) -> None:
        self.unit, self.grid, self.head, self.scope = unit, grid, ops.Grid.of(grid), Scope.of_grid(unit, grid)
        schedule = {**statement.schedule, "split": "tiles"}
        schedule |= {key: value for key, value in self.head.schedule.items() if key == "block"}
        self.statement, self.fusion = statement, fusion.map_statements(lambda each: replace(each, schedule=schedule))
        self.means: dict[str, Index] = {}  # by uneven axis
        self.clipped: dict[tuple[st.Axis, ...], tuple[Index, Index]] = {}  # where one starts, and on how long an axis

    def run(self) -> None:
        for axis in self.fusion.axes + self.fusion.reduction.axes:
            if not self.unit.on_host(axis.extent):
                self._clip(axis)
        declaring = build_fusion(self.fusion)  # the planner looks up the products' results
        plan, workload = self._plan()
        tiling = plan.tiling
        self.unit.note(f"the grouped product has tile = [{tiling.m}, {tiling.n}, {plan.k}] and block = {tiling.block}")
        self._build(plan)
        ops.Grid.update(self.grid, workload=workload)
        declaring.erase()

    def _clip(self, axis: st.Axis) -> None:
        """Leaves out what lies outside the tensor, so that wild bounds cost no time and positions fit 32 bits."""
        unit, scope, varying = self.unit, self.scope, UnevenAxis.of(self.scope, self.statement, axis)
        if varying is None:
            self.means[axis.name] = Index.of(_TYPICAL_LENGTH)
            return
        first = scope.simplify(varying.first)
        if not unit.on_host(first):
            first = define(unit.fresh("first"), first, varying.whole + 1)
        count = define(unit.fresh("count"), scope.simplify(varying.stop) - first, varying.whole + 1)

        def shortened(axes: tuple[st.Axis, ...]) -> tuple[st.Axis, ...]:
            return tuple(replace(each, extent=count) if each.name == axis.name else each for each in axes)

        def within_count(node: st.Expr) -> st.Expr:
            if not isinstance(node, st.Access):
                return node
            implied = varying.whole - 1 - first - symbol(axis.name)
            return replace(node, limits=tuple(each for each in node.limits if each != implied))

        def moved(statement: st.Statement) -> st.Statement:
            statement = statement.substitute({axis.name: symbol(axis.name) + first - varying.start})
            statement = statement.transform(within_count).with_writes(within_count)
            if isinstance(statement.value, st.Dot):
                statement = replace(statement, value=replace(statement.value, axes=shortened(statement.value.axes)))
            return replace(statement, axes=shortened(statement.axes))

        self.clipped[shortened((axis,))] = first, varying.whole
        self.fusion = self.fusion.map_statements(moved)
        # Groups that start at different places divide the tensor between them.
        used = varying.start.symbols.union(*map(names_used, ops.Let.within(self.grid)))
        sharers = length(each for each in self.head.axes if each.name in used and not unit.on_host(varying.start))
        self.means[axis.name] = ceildiv(varying.whole, maximum(sharers, 1))

    def _plan(self) -> tuple[Plan, ops.Workload]:
        unit = self.unit
        problem = Problem.of(unit, all_narrowed(unit, Contraction.all_of(self.fusion)))
        if problem.may_swap and any(is_dense(unit, self.statement.target, axis) for axis in problem.found.rows):
            problem = problem.swapped()
        plan = choose_plan(unit, Typical.for_groups(unit.target, problem, length(self.head.axes), self.means))
        tiles = product(plan.problem.tile_counts(plan.tiling.m, plan.tiling.n))
        workload = ops.Workload(tiles, plan.problem.iterations(plan.k))
        return replace(plan, problem=problem.swapped() if plan.tiling.swapped else problem), workload

    def _name_corner(self, axes: tuple[st.Axis, ...], offset: Index) -> dict[str, Index]:
        """Gives a group's start and length in terms of one tile's. Else threads would hold sums for the group too."""
        if axes not in self.clipped:
            return {}
        (first, whole), count = self.clipped[axes], axes[0].extent
        names = {str(count): define(self.unit.fresh("left"), count - offset, whole + 1) + offset}
        if not self.unit.on_host(first):
            names[str(first)] = define(self.unit.fresh("corner"), first + offset, whole + 1) - offset
        return names

    def _build(self, plan: Plan) -> None:
        unit, problem, tiling = self.unit, plan.problem, plan.tiling
        tiles = [st.Axis(unit.fresh("tile"), count) for count in problem.tile_counts(tiling.m, tiling.n)]
        known = tuple(axis for axis in tiles if unit.on_host(axis.extent))
        uneven = [axis for axis in tiles if axis not in known]
        loop = ops.For(unit.fresh("tile"), length(uneven), independent=True)
        with loop.build() if uneven else nullcontext():
            for axis, position in zip(uneven, digits(symbol(loop.name), [axis.extent for axis in uneven])):
                define(axis.name, position, axis.extent)
            corner = problem.corner([symbol(axis.name) for axis in tiles], tiling.m, tiling.n)
            found = problem.found
            names = self._name_corner(found.rows, corner.row) | self._name_corner(found.columns, corner.column)
            with ops.If(Index.of(1)).build() as work:  # only to hold what is renamed
                problem.finish(build_sums(unit, plan, corner, problem.iterations(plan.k)), corner)
            substitute(work, names)
            inline(work)
        schedule: dict[str, ScheduleValue] = {"order": "grouped", **self.head.schedule, "block": tiling.block}
        if uneven and "groups" not in schedule and "occupancy" not in schedule:
            schedule["occupancy"] = tiling.occupancy
        ops.Grid.update(self.grid, axes=self.head.axes + known, schedule=schedule, independent=True)
