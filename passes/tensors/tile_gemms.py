"""Turns each whole-tensor product into the grid that a user would write.

    gemm c = relu(a @ b)   ->   grid i in 0:M:128, j in 0:N:128 {
                                  reg acc: f32[128, 128] = 0
                                  for k in 0:K:64 with stages = 2 { gemm acc += a[i:+128, k:+64] @ b[k:+64, j:+128] }
                                  copy c[i:+128, j:+128] = relu(acc)
                                }

Several products of one statement each have an `acc`, and share the loop.

Split-K adds an axis to the grid. Stream-K makes it a grid over jobs, each with a loop over its one or two tiles.
"""

from collections.abc import Sequence

from tilekernel.core.index import Index, at_least, ceildiv, maximum, minimum, product, symbol
from tilekernel.core.schedule import ScheduleValue
from tilekernel.core.statements import Axis
from tilekernel.core.streamk import Partition
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.fusions import fusions_of, read_fusion
from tilekernel.passes.ir.grid_order import walk
from tilekernel.passes.ir.names import define
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.radix import digits, row_major
from tilekernel.passes.tensors.axes import is_dense
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tensors.gemm.costs import Plan
from tilekernel.passes.tensors.gemm.main_loop import build_sums
from tilekernel.passes.tensors.gemm.partial_sums import REDUCTIONS, SharedTile, Sharing
from tilekernel.passes.tensors.gemm.plans import choose_plan
from tilekernel.passes.tensors.gemm.problem import Corner, Problem
from tilekernel.passes.tensors.gemm.scaled_products import all_narrowed
from tilekernel.passes.tensors.gemm.windows import pin_filter_sizes

_GRID_KEYS = ("groups", "occupancy", "order", "cluster")
_SUMMED_BY = {"last": "the last workgroup to arrive", "launch": "a second launch", "atomic": "atomics"}


def run(unit: Unit) -> None:
    for operation in fusions_of(ops.Dot, unit.steps(ops.Fusion)):
        pin_filter_sizes(unit, Contraction.all_of(read_fusion(operation)))
        problem = Problem.of(unit, all_narrowed(unit, Contraction.all_of(read_fusion(operation))))
        found = problem.found
        # A thread's sums are neighbours along N, so that is the axis to store along, unless a tile is given.
        turned = any(is_dense(unit, found.statement.target, axis) for axis in found.rows)
        if turned and problem.may_swap and "tile" not in found.statement.schedule:
            problem = problem.swapped()
        with replacing(operation):
            _Tiler(unit, choose_plan(unit, problem)).run()


class _Tiler:
    def __init__(self, unit: Unit, plan: Plan) -> None:
        self.unit, self.plan, self.problem, self.tiling = unit, plan, plan.problem, plan.tiling
        counts = self.problem.tile_counts(self.tiling.m, self.tiling.n)
        stems = [*["batch"] * (len(counts) - 2), "row", "column"]
        self.axes = tuple(Axis(unit.fresh(stem), count) for stem, count in zip(stems, counts))
        given = self.problem.found.statement.schedule
        self.schedule: dict[str, ScheduleValue] = {"block": self.tiling.block, "order": "grouped"}
        self.schedule |= {key: given[key] for key in _GRID_KEYS if key in given}

    def run(self) -> None:
        plan, tiling = self.plan, self.tiling
        split = "whole tiles"
        if plan.reduction:
            split = f"{'Stream-K' if plan.partition else 'split-K'}, summed by {_SUMMED_BY[plan.reduction]}"
        count, factors = len(self.problem.products), len(self.problem.factors(0) + self.problem.factors(1))
        subject = "the product has" if count == 1 else f"{count} products of {factors} operands share a loop, with"
        self.unit.note(f"{subject} tile = [{tiling.m}, {tiling.n}, {plan.k}] and block = {tiling.block}: {split}")
        if plan.partition:
            self._stream_k(plan.partition)
        elif plan.parts:
            self._split_k(plan.parts)
        else:
            with ops.Grid(self.axes, self.schedule, independent=True).build():
                corner = self._corner([symbol(axis.name) for axis in self.axes])
                self.problem.finish(build_sums(self.unit, plan, corner, self.problem.iterations(plan.k)), corner)

    def _corner(self, tile: Sequence[Index]) -> Corner:
        return self.problem.corner(tile, self.tiling.m, self.tiling.n)

    def _define(self, stem: str, value: Index, bound: Index) -> Index:
        return define(self.unit.fresh(stem), value, bound)

    def _split_k(self, parts: Index) -> None:
        counts, iterations = [axis.extent for axis in self.axes], self.problem.iterations(self.plan.k)

        def shared(tile: Sequence[Index]) -> SharedTile:
            number = row_major(tile, counts)
            return SharedTile(number, self._corner(tile), number * parts, parts, Index.of(0))

        def locate(number: Index) -> SharedTile:
            return shared(
                [self._define(a.name, digit, a.extent) for a, digit in zip(self.axes, digits(number, counts))]
            )

        sharing = Sharing(product(counts), product(counts) * parts, parts, locate)
        reduction = REDUCTIONS[str(self.plan.reduction)](self.unit, self.plan, sharing)
        part = Axis(self.unit.fresh("part"), parts)
        with ops.Grid((part, *self.axes), self.schedule, independent=True).build():
            tile, number = shared([symbol(axis.name) for axis in self.axes]), symbol(part.name)
            first = self._define("first", number * iterations // parts, iterations + 1)
            count = self._define("count", (number + 1) * iterations // parts - first, iterations + 1)
            sums = build_sums(self.unit, self.plan, tile.corner, count, first)
            reduction.end_tile(sums, tile, tile.first + number, Index.of(1))
        reduction.conclude()

    def _stream_k(self, partition: Partition) -> None:
        unit, iterations, shares = self.unit, partition.iterations, partition.shares

        def locate(number: Index) -> SharedTile:
            at = walk(unit, number, self.axes, str(self.schedule["order"]), self.tiling.occupancy)
            corner = self._corner([self._define(a.name, position, a.extent) for a, position in zip(self.axes, at)])
            # These mean nothing for a whole tile, but must stay in bounds.
            split = self._define("split", minimum(number, maximum(partition.shared - 1, 0)), partition.shared + 1)
            first, last = (self._define("share", share, shares + 1) for share in partition.sharers(split))
            sharers = self._define("sharers", last - first + 1, shares + 2)
            return SharedTile(split, corner, first + split, sharers, at_least(number, partition.shared))

        sharing = Sharing(partition.shared, partition.slots, ceildiv(shares, maximum(partition.shared, 1)) + 1, locate)
        reduction = REDUCTIONS[str(self.plan.reduction)](unit, self.plan, sharing)
        job, segment = Axis(unit.fresh("job"), partition.jobs), unit.fresh("segment")
        schedule = {**self.schedule, "order": "sequential"}
        with ops.Grid((job,), schedule, independent=True, partition=partition).build():
            number, total = symbol(job.name), partition.tiles * iterations
            share, next_share = (self._define("share", minimum(number + n, shares), shares + 1) for n in (0, 1))
            begin = self._define("begin", partition.job_start(number, share), total)
            last = self._define("last", partition.job_start(number + 1, next_share) - 1, total)
            last_tile = self._define("tile", last // iterations, partition.tiles)
            more = self._define("more", last_tile - begin // iterations, Index.of(2))
            # The later tile goes first: all jobs then read the start of K together, and the end of K together.
            with ops.For(segment, more + 1, independent=True).build():
                current = self._define("tile", last_tile - symbol(segment), partition.tiles)
                tile, base = locate(current), current * iterations
                first = self._define("first", maximum(begin - base, 0), iterations)
                count = self._define("count", minimum(last + 1 - base, iterations) - first, iterations + 1)
                sums = build_sums(self.unit, self.plan, tile.corner, count, first)
                reduction.end_tile(sums, tile, share + current, at_least(shares - 1, number))
        reduction.conclude()
