"""Chooses a product's tiling and split: the cheapest of the table's that the schedule allows.

Costs are formulas over the sizes, and the variant prefers launches where its own is the least. So two share it
exactly when they would have made the same choice, and a result's bits do not depend on what ran before.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, at_least, call, ceildiv, maximum, minimum, product
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.core.streamk import Partition, most_sharers, share_leftovers
from tilekernel.passes.ir.abbreviations import abbreviated
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.tilings import COSTED_DEPTH_BYTES, VECTOR_UNITS, Machine, Tiling
from tilekernel.passes.tensors.axes import is_dense, length, offset_of
from tilekernel.passes.tensors.gemm.problem import Problem
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit, Product, fit_product
from tilekernel.passes.threads.matrix.multiply_add import MultiplyAdd

_SMALL_TERMS = 1 << 24
_MANY_WAVES = 8  # from here on, what the last wave of tiles leaves idle is not worth a split
_LONG_TERMS = 1 << 33  # from here on, an odd tile may save enough to be worth a variant of its own
_LONG_SIDE = 512  # and from here on, main memory is not what limits it
_SLIVER = 32
_FIT_MARGIN = 2  # the percentage by which it must beat the others
_THIN = 64  # a tile with a shorter side is only for a result that is as thin
_STREAM_K_AREA = 128 * 128  # smaller tiles are chosen when there are few, and then split-K does as well
_MAX_SUM_BYTES = 512  # in one thread, unless a tiling has more with one product in f32
_NARROWEST = 16
_MOST_STAGES = 8
_FLAG_BYTES = 16  # of LDS, in which a workgroup learns that it is the last

Reduction = Literal["last", "launch", "atomic"]


@dataclass(frozen=True)
class Plan:
    """With `parts`, each tile's sum is cut into that many. With `partition`, some are, by Stream-K.

    `reduction` says who adds up the pieces: the workgroup that ends last, a second launch, or atomics.
    """

    problem: Problem
    tiling: Tiling
    k: int
    cost: Index
    parts: Index | None = None
    partition: Partition | None = None
    reduction: Reduction | None = None


def choose_plan(unit: Unit, problem: Problem) -> Plan:
    planner = _Planner(unit, problem)
    plans = [plan for tiling in planner.tilings() for plan in planner.plans(tiling)]
    costs = [plan.cost * len(plans) + number for number, plan in enumerate(plans)]
    best = min(range(len(plans)), key=lambda number: unit.hint(costs[number]) or 0)
    least = costs[best]
    if len(plans) > 1:
        others = abbreviated(unit, costs)
        least = others.pop(best)
        unit.expects(at_least(_least(others), least))
        unit.note(_comparison(unit, plans, best))
    if plans[best].reduction:  # an empty sum has no parts
        unit.at_most(1, length(problem.found.depth + problem.outer_depth))
    unit.estimate(least // (100 * len(plans)))
    return plans[best]


def _comparison(unit: Unit, plans: list[Plan], best: int) -> str:
    costs = [max(unit.hint(plan.cost) or 0, 1) for plan in plans]
    second = min((number for number in range(len(plans)) if number != best), key=costs.__getitem__)
    plan = plans[second]
    split = "Stream-K" if plan.partition else "split-K" if plan.parts else "whole tiles"
    return (
        f"the cost model compared {len(plans)} plans; the runner-up, {plan.tiling.m} x {plan.tiling.n} with {split}, "
        f"would take {costs[second] / costs[best] - 1:.0%} longer"
    )


def _least(costs: list[Index]) -> Index:
    """In a balanced tree, as a formula holds the text of each of its parts."""
    half = len(costs) // 2
    return minimum(_least(costs[:half]), _least(costs[half:])) if half else costs[0]


class _Planner:
    def __init__(self, unit: Unit, problem: Problem) -> None:
        self.unit, self.problem, self.schedule = unit, problem, problem.found.statement.schedule
        found, machine = problem.found, unit.target.gemm
        matrix_unit, fitted = fit_product(unit, problem.product(64, 64, 64, machine.small.block))
        self.machine: Machine = VECTOR_UNITS if isinstance(matrix_unit, MultiplyAdd) else machine
        self._regular = [tiling for tiling in self.machine.tilings if not tiling.fits_waves]
        self.size = fitted.lhs.element.whole_bytes
        self.terms = length(found.statement.axes + found.depth + problem.outer_depth)
        # A thin result takes the small tiling as long as one that fills its tiles.
        rows, columns = (maximum(length(axes), _THIN) for axes in (found.rows, found.columns))
        padded = rows * columns * length(found.depth + problem.outer_depth)
        self.small = not unit.expects_at_most(_SMALL_TERMS, maximum(self.terms, padded))

    def _number(self, key: str) -> int | None:
        value = self.schedule.get(key)
        return value if isinstance(value, int) else None

    def tilings(self) -> list[Tiling]:
        if isinstance(tile := self.schedule.get("tile"), tuple):
            return [self._scheduled(self._given(*tile), may_shrink=False)]
        sum_size, block = self.problem.sum_bytes(1), self._number("block")
        table = [] if self.small else [each for each in self.machine.tilings if (block or each.block) == each.block]
        tilings = [shared for tiling in table if self._suits_shape(tiling) and (shared := self._shared_out(tiling))]
        if not tilings:
            tiling = self.machine.small
            if block and not self.small:
                tiling = max((t for t in self._regular if t.block < block), key=_area, default=tiling)
            most = _MAX_SUM_BYTES // (4 if block and block < tiling.block else 1)
            while _area(tiling) * sum_size > most * (block or tiling.block):
                tiling = replace(tiling, m=tiling.m // 2, n=tiling.n // 2)
            tilings = [tiling]
        return [self._scheduled(tiling, may_shrink=True) for tiling in tilings]

    def _oriented(self, tiling: Tiling) -> Problem:
        return self.problem.swapped() if tiling.swapped else self.problem

    def _shared_out(self, tiling: Tiling) -> Tiling | None:
        """A tiling of the table for each of the products. They divide the side along which their operands differ."""
        problem = self._oriented(tiling)
        parts, lhs, rhs = 1 << (len(problem.products) - 1).bit_length(), *(len(problem.factors(s)) for s in range(2))
        narrow = replace(tiling, m=tiling.m // parts) if lhs > rhs else replace(tiling, n=tiling.n // parts)
        for each in (narrow, tiling) if parts > 1 and self._is_filled(narrow) else (tiling,):
            room = max(Element.F32.nbytes(_area(tiling)), _MAX_SUM_BYTES * tiling.block)
            if problem.sum_bytes(_area(each)) <= room:
                return self._timed_like(tiling, each)
        return None

    def _is_filled(self, tiling: Tiling) -> bool:
        """Whether the matrix instructions take it with no padding, and have work for every wave."""
        if min(tiling.m, tiling.n) < _NARROWEST:
            return False
        matrix_unit, fitted = self._fit(tiling)
        busy = matrix_unit.arrange(fitted).sums.threads
        return (fitted.lhs.rows, fitted.rhs.rows, busy) == (tiling.m, tiling.n, tiling.block)

    def _timed_like(self, known: Tiling, tiling: Tiling) -> Tiling:
        """With the cycles of all the products, going by those that one product takes with the `known` tiling."""
        problem = self._oriented(tiling)
        if len(problem.products) == 1:
            return tiling
        growth = max(_area(tiling) * len(problem.products) / _area(known), problem.rows(tiling) / (known.m + known.n))
        return replace(tiling, cycles=round(self.machine.cycles(known) * growth))

    def _suits_shape(self, tiling: Tiling) -> bool:
        """Leaves out what could hardly win, as every cost that is compared is part of a guard."""
        problem = self._oriented(tiling)
        sides = (tiling.m, length(problem.found.rows)), (tiling.n, length(problem.found.columns))
        if tiling.tight and not all(map(self._is_plain, problem.factors(0) + problem.factors(1))):
            return False
        if not tiling.fits_waves:
            return all(size >= _THIN or self.unit.expects_at_most(side, _THIN) for size, side in sides)
        # An odd width cuts the rows of an operand into slivers, unless they run along the summed axis.
        along_terms = all(problem.k_last[factor] for factor in problem.factors(1))
        plain = self.size == 2 and (along_terms or tiling.n % (_SLIVER * len(problem.factors(1))) == 0)
        whole = self.schedule.get("split", "auto") in ("auto", "tiles", 1)
        bulky = at_least(self.terms, _LONG_TERMS), *(at_least(side, _LONG_SIDE) for _, side in sides)
        return plain and whole and self.unit.expects(*bulky) and self._may_split()

    def _is_plain(self, operand: st.Expr) -> bool:
        """Whether it is read as it lies, in whole and aligned runs of 16 bytes."""
        unit, found = self.unit, self.problem.found
        if not (
            isinstance(operand, st.Access)
            and operand.type.whole_bytes == self.size
            and found.reads(operand) == [operand]
        ):
            return False
        start = unit.tensor(operand.buffer).misalignment + offset_of(unit, operand)
        return any(
            Scope(unit).divides(MAX_ACCESS_BYTES // self.size, axis.extent, start.substitute({axis.name: 0}))
            for axis in found.rows + found.columns + found.depth
            if is_dense(unit, operand, axis)
        )

    def _given(self, m: int, n: int, k: int) -> Tiling:
        """The block and the stages of the table's nearest tiling, scaled to this one."""
        machine, m, n = self.machine, max(m, 2), max(n, 2)
        points = m * n * len(self.problem.products)
        nearest = min(self._regular, key=lambda tiling: abs(math.log(_area(tiling) / points)))
        block = nearest.block
        while block > machine.block_granule and m * n < 8 * block:
            block //= 2
        while block < self.unit.target.max_block and self.problem.sum_bytes(m * n) >= 2 * _MAX_SUM_BYTES * block:
            block *= 2
        cycles = nearest.cycles and max(nearest.cycles * points // _area(nearest), 1)
        stages = (
            max(nearest.stages, nearest.stages * nearest.depth_bytes // (k * self.size)) if cycles else nearest.stages
        )
        return Tiling(m, n, k * self.size, block, min(stages, _MOST_STAGES), nearest.occupancy, cycles)

    def _scheduled(self, tiling: Tiling, may_shrink: bool) -> Tiling:
        """With what the schedule says. What it leaves open gives way until the buffers fit in LDS."""
        stages = self._number("stages")
        least = 1 if self.schedule.get("via", "auto") in ("auto", "vector") else 2
        tiling = replace(
            tiling, block=self._number("block") or tiling.block, stages=stages or max(tiling.stages, least)
        )
        room = self.unit.target.lds_bytes
        while self._lds_bytes(tiling) > room:
            if not stages and tiling.stages > (least if may_shrink else 1):
                tiling = replace(tiling, stages=tiling.stages - 1)
            elif may_shrink and tiling.depth_bytes > 16:
                tiling = replace(tiling, depth_bytes=tiling.depth_bytes // 2)
            else:
                break
        return replace(tiling, occupancy=max(min(tiling.occupancy, room // self._lds_bytes(tiling)), 1))

    def _fit(self, tiling: Tiling) -> tuple[MatrixUnit, Product]:
        k = tiling.depth_bytes // self.size
        return fit_product(self.unit, self._oriented(tiling).product(tiling.m, tiling.n, k, tiling.block))

    def _lds_bytes(self, tiling: Tiling) -> int:
        problem, (_, fitted) = self._oriented(tiling), self._fit(tiling)
        sizes = (factor.element.nbytes(factor.rows * fitted.k) for factor in fitted.factors)
        return tiling.stages * sum(size * len(problem.factors(side)) for side, size in enumerate(sizes))

    def plans(self, tiling: Tiling) -> Iterator[Plan]:
        problem = self._oriented(tiling)
        costs = _Costs(self.machine, problem, tiling, tiling.depth_bytes // self.size)
        split, unit = self.schedule.get("split", "auto"), self.unit
        units = Index.of(self._number("groups") or UNITS)
        occupancy = 1 if "groups" in self.schedule else self._number("occupancy") or tiling.occupancy
        if split == "auto":
            yield costs.whole_tiles()
            if not (self.small or tiling.fits_waves) and self._may_split():
                for reduction in self._reductions(tiling):
                    sharers = costs.sharers(reduction)
                    yield costs.split_k(maximum(minimum(units * occupancy // costs.tiles, sharers), 1), reduction)
                    if _area(tiling) * len(problem.products) >= _STREAM_K_AREA:
                        yield costs.stream_k(units, occupancy, reduction)
        elif split in ("tiles", 1) or not unit.at_most(1, length(problem.found.depth + problem.outer_depth)):
            yield costs.whole_tiles()
        else:
            for reduction in self._reductions(tiling):
                if isinstance(split, int):
                    yield costs.split_k(minimum(costs.iterations, split), reduction)
                else:
                    yield costs.stream_k(units, occupancy, reduction)

    def _may_split(self) -> bool:
        largest = max(map(_area, self.machine.tilings)) // len(self.problem.products)
        return self.unit.expects_at_most(length(self.problem.found.statement.axes), UNITS * _MANY_WAVES * largest)

    def _reductions(self, tiling: Tiling) -> tuple[Reduction, ...]:
        if self.schedule.get("reduce") == "atomic" and writes_each_place_once(self.problem.found.statement):
            return ("atomic",)
        if self._lds_bytes(tiling) + _FLAG_BYTES > self.unit.target.lds_bytes:
            return ("launch",)
        return ("last",) if self.small else ("last", "launch")


def _area(tiling: Tiling) -> int:
    return tiling.m * tiling.n


class _Costs:
    """The cycles that the busiest compute unit takes, for one tiling."""

    def __init__(self, machine: Machine, problem: Problem, tiling: Tiling, k: int) -> None:
        self.machine, self.problem, self.tiling, self.k = machine, problem, tiling, k
        self.tiles = product(problem.tile_counts(tiling.m, tiling.n))
        self.iterations = maximum(problem.iterations(k), 1)
        self.iteration = max(machine.cycles(tiling) * tiling.depth_bytes // COSTED_DEPTH_BYTES, 1)
        sums = problem.sum_bytes(_area(tiling))
        self.partial = max(sums // (machine.sum_bytes or machine.bytes), 1)  # to store or load one
        # A swapped tile stores short runs.
        self.ends = machine.tile_cycles + sums // machine.bytes * (2 if tiling.swapped else 1) // 2

    def _run(self, jobs: Index, iterations: IndexLike) -> Index:
        return ceildiv(jobs, UNITS) * (iterations * self.iteration + self.ends)

    def _limited(self, work: Index, iterations: IndexLike) -> Index:
        """Adds what a job of `iterations` loses in the last tile of the result, and waits for main memory."""
        machine, tiling, found = self.machine, self.tiling, self.problem.found
        rows, columns = length(found.rows), length(found.columns)
        left, right = (len(self.problem.factors(side)) for side in range(2))
        if machine.outside_cycles and min(tiling.m, tiling.n) >= _THIN:
            outside = maximum(-rows % tiling.m * left, -columns % tiling.n * right)
            loads = self.problem.rows(tiling) + machine.outside_cycles * outside
            work += iterations * maximum(loads * (tiling.depth_bytes // COSTED_DEPTH_BYTES) - self.iteration, 0)
        if machine.memory_bytes and not tiling.fits_waves:
            terms = (rows * left + columns * right) * length(found.batch + found.depth + self.problem.outer_depth)
            reading = terms * (tiling.depth_bytes // self.k) // (UNITS * machine.memory_bytes)
            # Over a whole sum, workgroups that read the same lines drift apart. The two limits overlap imperfectly.
            whole = iterations == self.iterations
            shared = at_least(minimum(rows - tiling.m, columns - tiling.n), 1) if whole else 0
            work = maximum(work, (reading * (14 + shared) + work * 4) // 16)
        return work

    def sharers(self, reduction: Reduction) -> Index:
        """The most for one tile. One workgroup adds them up in turn, so there the best is about a square root."""
        most = most_sharers(self.iterations)
        if reduction != "last":
            return most
        ratio = self.iterations * self.iteration // self.partial
        return minimum(most, maximum(call("shl", 1, call("bit_length", ratio) // 2), 2))

    def _split(self, work: Index, pieces: Index, sharers: Index, reduction: Reduction) -> Index:
        if reduction == "last":
            work += self.machine.arrival_cycles + (sharers + 1) * self.partial
        else:
            work += self.machine.launch_cycles + self.partial + 3 * pieces * self.partial // (2 * UNITS)
        # Of two tilings that are otherwise equal, that with more threads hands in its sums sooner.
        return work * (100 + self.machine.split_margin) - self.tiling.block

    def whole_tiles(self) -> Plan:
        work = self._limited(self._run(self.tiles, self.iterations), self.iterations)
        return Plan(self.problem, self.tiling, self.k, work * (100 + _FIT_MARGIN * self.tiling.fits_waves))

    def split_k(self, parts: Index, reduction: Reduction) -> Plan:
        iterations = ceildiv(self.iterations, parts)
        work = self._limited(self._run(self.tiles * parts, iterations), iterations)
        cost = self._split(work, self.tiles * parts, parts, reduction)
        return Plan(self.problem, self.tiling, self.k, cost, parts=parts, reduction=reduction)

    def stream_k(self, units: Index, occupancy: int, reduction: Reduction) -> Plan:
        partition = share_leftovers(self.tiles, self.iterations, units, occupancy, self.sharers(reduction))
        shared, shares = partition.shared, partition.shares
        work = self._run(self.tiles - shared, self.iterations)
        iterations = ceildiv(shared * self.iterations, shares)
        work = self._limited(work + self._run(shares, iterations), iterations)
        if self.machine.memory_bytes:  # the more shares a tile has, the fewer read the same terms at the same time
            alone = self.problem.rows(self.tiling) * self.tiling.depth_bytes // self.machine.memory_bytes
            work += iterations * maximum(minimum(ceildiv(shares, shared), 4) * (alone // 5) - self.iteration, 0)
        work += self.machine.tile_cycles + self.partial  # a share that spans two tiles starts and ends twice
        cost = self._split(work, partition.slots, ceildiv(shares, shared), reduction)
        return Plan(self.problem, self.tiling, self.k, cost, partition=partition, reduction=reduction)
