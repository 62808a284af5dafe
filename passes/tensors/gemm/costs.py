"""A way to carry out a product, and the cycles that it is estimated to take, as a formula over the sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from tilekernel.core.index import Index, IndexLike, at_least, call, ceildiv, equal, maximum, minimum, product, total
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.streamk import Partition, most_sharers, share_leftovers
from tilekernel.passes.targets.target import CACHE_LINE_BYTES, SECTOR_BYTES
from tilekernel.passes.targets.tilings import COSTED_DEPTH_BYTES, THIN, Machine, Tiling
from tilekernel.passes.tensors.axes import length
from tilekernel.passes.tensors.gemm.problem import Problem

_FIT_MARGIN = 1  # the percentage by which a fitted width must beat the others
_STRIP, _SECTOR = CACHE_LINE_BYTES // 2, SECTOR_BYTES // 2  # in 16-bit elements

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


def at_width(tiling: Tiling, width: Index, figure: Callable[[Tiling], int]) -> Index:
    """A figure that grows in step with a fitted tiling's width."""
    if not tiling.narrowest:
        return Index.of(figure(tiling))
    least = replace(tiling, n=tiling.narrowest.n, cycles=tiling.narrowest.cycles)
    return figure(least) + (width - least.n) * (figure(tiling) - figure(least)) // (tiling.n - least.n)


class Costs:
    """The cycles that the busiest compute unit takes, for one tiling with tiles `width` wide."""

    def __init__(self, machine: Machine, problem: Problem, tiling: Tiling, k: int, width: Index) -> None:
        self.machine, self.problem, self.tiling, self.k, self.width = machine, problem, tiling, k, width
        self.tiles = product(problem.tile_counts(tiling.m, width))
        self.iterations = maximum(problem.iterations(k), 1)
        turned = problem.turned() if machine.turning_cycles and min(tiling.m, tiling.n) > THIN else 0
        cycles = at_width(tiling, width, machine.cycles) + turned * machine.turning_cycles
        if tiling.narrowest and not problem.is_k_last(1):  # an odd width cuts that operand's rows into slivers
            cycles += at_least(width % _STRIP, 1) * (3 * width // 4)
        if machine.straddling_percent and problem.waits_for_loads():
            cycles = maximum(cycles, self._straddling_rows() * machine.straddling_percent // 100)
        latency = machine.latency_cycles // (max((tiling.narrowest or tiling).stages - 1, 1) * tiling.occupancy)
        self.iteration = maximum(cycles * tiling.depth_bytes // COSTED_DEPTH_BYTES, max(latency, 1))
        self.rows = at_width(tiling, width, problem.rows)  # that an iteration loads
        sums = problem.sum_bytes(tiling.m) * width
        self.partial = maximum(sums // (machine.sum_bytes or machine.bytes), 1)  # to store or load one
        self._percent = 100 + _FIT_MARGIN * bool(tiling.narrowest)
        # A swapped tile stores short runs, and one of an odd width parts of sectors.
        quarters = 3 if tiling.swapped else 2 + 2 * at_least(width % _SECTOR, 1) * bool(tiling.narrowest)
        self.ends = machine.tile_cycles + sums // machine.bytes * quarters // 4

    def _straddling_rows(self) -> Index:
        """That a workgroup fetches in an iteration. A cluster forms along an even number of tiles, and halves some."""
        problem, sides = self.problem, (self.tiling.m, self.width)
        slow = [problem.straddles_sectors(side) for side in range(2)]
        down, across = problem.tile_counts(*sides)[-2:]
        left, right = (problem.loaded(side, Index.of(sides[side])) // (1 if slow[side] else 2) for side in range(2))
        return left + right - maximum(equal(across % 2, 0) * left, equal(down % 2, 0) * right) // 2

    def _run(self, jobs: Index, iterations: IndexLike) -> Index:
        work = ceildiv(jobs, UNITS) * (iterations * self.iteration + self.ends)
        if self.tiling.lone_percent == 100:
            return work
        rounds = ceildiv(jobs, UNITS * self.tiling.occupancy)
        return maximum(work, rounds * (iterations * (self.iteration * self.tiling.lone_percent // 100) + self.ends))

    def _limited(self, work: Index, iterations: IndexLike) -> Index:
        """Adds what jobs of `iterations` wait for main memory."""
        machine, tiling, found = self.machine, self.tiling, self.problem.found
        if not machine.memory_bytes:
            return work
        terms = total(self.problem.loaded(side, self.problem.footprint(side)) for side in range(2))
        reading = terms * (tiling.depth_bytes // self.k) // (UNITS * machine.memory_bytes)
        # Over a whole sum, workgroups that read the same lines drift apart. The two limits overlap imperfectly.
        beyond = minimum(length(found.rows) - tiling.m, length(found.columns) - self.width)
        shared = at_least(beyond, 1) if iterations == self.iterations else 0
        return maximum(work, (reading * (13 + shared) + work * 6) // 16)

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
        return work * (self._percent + self.machine.split_margin) - self.tiling.block

    def whole_tiles(self) -> Plan:
        work = self._limited(self._run(self.tiles, self.iterations), self.iterations)
        return Plan(self.problem, self.tiling, self.k, work * self._percent)

    def filling(self, groups: Index, reduction: Reduction) -> Plan:
        """Split-K in as many parts as one wave has room for."""
        return self._in_parts(maximum(minimum(groups // self.tiles, self.sharers(reduction)), 1), reduction)

    def split_k(self, most: int, reduction: Reduction) -> Plan:
        return self._in_parts(minimum(self.iterations, most), reduction)

    def _in_parts(self, parts: Index, reduction: Reduction) -> Plan:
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
            alone = self.rows * self.tiling.depth_bytes // self.machine.memory_bytes
            work += iterations * maximum(minimum(ceildiv(shares, shared), 4) * (alone // 5) - self.iteration, 0)
        work += self.machine.tile_cycles + self.partial  # a share that spans two tiles starts and ends twice
        cost = self._split(work, partition.slots, ceildiv(shares, shared), reduction)
        return Plan(self.problem, self.tiling, self.k, cost, partition=partition, reduction=reduction)
