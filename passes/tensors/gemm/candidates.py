"""The tilings worth comparing for a product: those of the chip's table that suit it, or the schedule's."""

import math
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, ceildiv, maximum, minimum, product
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.tilings import THIN, VECTOR_UNITS, Tiling
from tilekernel.passes.tensors.axes import is_dense, length, offset_of
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tensors.gemm.costs import at_width
from tilekernel.passes.tensors.gemm.problem import Problem
from tilekernel.passes.tensors.gemm.scaled_products import MOST_RUNS, has_room_for_partial_sums, is_plain_scale
from tilekernel.passes.tensors.gemm.scaling import run_along
from tilekernel.passes.threads.copies.transfers import is_affine
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit, Product, fit_product
from tilekernel.passes.threads.matrix.multiply_add import MultiplyAdd

_SMALL_TERMS = 1 << 24
_MANY_WAVES = 8  # from here on, what the last wave of tiles leaves idle is not worth a split
# From these sizes on, a fitted width may save enough to be worth a variant of its own; one in the finest steps.
_FITTED_TERMS, _FINELY_FITTED_TERMS = 1 << 28, 1 << 33
_FINEST_STEP = 8
_SLIVER = 32
_MAX_SUM_BYTES = 512  # in one thread, unless a tiling has more with one product in f32
_NARROWEST = 16
_ROWS_OF_THREAD = 4  # that it holds sums of, in a large tile
_MOST_STAGES = 8
_SHORTEST_RING, _RING_SHARE = 3, 0.9  # of workgroups that share a unit, and the part of LDS that rings may take
_GROUP_BYTES = 8  # for a zero and a scale, where those join their weights in LDS
_SHALLOWEST_BYTES = 32
# Every matrix instruction, and every way of dealing terms to its lanes, repeats within this depth.
_INVARIANT_DEPTH_BYTES = 128


class Candidates:
    """Under `reduce = invariant` all have one depth and use one kind of instruction, so all sum in the same order."""

    def __init__(self, unit: Unit, problem: Problem) -> None:
        self.unit, self.problem, self.schedule = unit, problem, problem.found.statement.schedule
        found, machine = problem.found, unit.target.gemm
        matrix_unit, fitted = fit_product(unit, problem.product(64, 64, 64, machine.small.block))
        usual = VECTOR_UNITS if isinstance(matrix_unit, MultiplyAdd) else machine
        self.machine = next(filter(None, (machine.by_operand.get(each.element) for each in fitted.factors)), usual)
        if problem.weights is not None and self.machine.quantised:
            self.machine = self.machine.with_weights_on(problem.weights)
        self._regular = [tiling for tiling in self.machine.tilings if not tiling.narrowest]
        # Depths in bytes are those of the wider operand.
        self.element = max((factor.element for factor in fitted.factors), key=lambda element: element.bits)
        self._least_scaled_depth = fitted.k
        self._scales_sums = bool(found.scalings) and not found.has_coded_scales
        self.terms = length(found.statement.axes + found.depth + problem.outer_depth)
        # A thin result takes the small tiling as long as one that fills its tiles.
        rows, columns = (maximum(length(axes), THIN) for axes in (found.rows, found.columns))
        padded = rows * columns * problem.depth
        self.small = not unit.expects_at_most(_SMALL_TERMS, maximum(self.terms, padded))

    def number(self, key: str) -> int | None:
        value = self.schedule.get(key)
        return value if isinstance(value, int) else None

    def tilings(self) -> list[Tiling]:
        if isinstance(tile := self.schedule.get("tile"), tuple):
            return [self._scheduled(self._given(*tile), may_shrink=False)]
        block = self.number("block")
        table = [] if self.small else [each for each in self.machine.tilings if (block or each.block) == each.block]
        if self._scales_sums:
            suited = (each for each in table if each.scaling_cycles or not each.tight)
            table = [replace(each, cycles=each.scaling_cycles or each.cycles) for each in suited]
        shared = (self._shared_out(tiling) for tiling in table if self._suits_shape(tiling))
        tilings = [self._scheduled(tiling, may_shrink=True) for tiling in shared if tiling]
        fitting = [tiling for tiling in tilings if self.lds_bytes(tiling) <= self.unit.target.lds_bytes]
        return fitting or [self._scheduled(self._fallback(block), may_shrink=True)]

    def _fallback(self, block: int | None) -> Tiling:
        tiling = self.machine.small
        if block and not self.small:
            tiling = max((t for t in self._regular if t.block < block), key=lambda t: t.area, default=tiling)
        most = _MAX_SUM_BYTES // (4 if block and block < tiling.block else 1)
        while self.problem.sum_bytes(tiling.area) > most * (block or tiling.block):
            tiling = replace(tiling, m=tiling.m // 2, n=tiling.n // 2)
        return tiling

    def oriented(self, tiling: Tiling) -> Problem:
        return self.problem.swapped() if tiling.swapped else self.problem

    def _shared_out(self, tiling: Tiling) -> Tiling | None:
        """A tiling of the table for each of the products. They divide the side along which their operands differ."""
        problem = self.oriented(tiling)
        parts, lhs, rhs = 1 << (len(problem.products) - 1).bit_length(), *(len(problem.factors(s)) for s in range(2))
        narrow = replace(tiling, m=tiling.m // parts) if lhs > rhs else replace(tiling, n=tiling.n // parts)
        choices = (narrow, tiling) if parts > 1 and self._is_filled(narrow) else (tiling,)
        if problem.weights is not None and parts > 1:  # fewer rows of weights would make waves unpack the same ones
            narrow = replace(tiling, m=tiling.m // parts) if problem.weights else replace(tiling, n=tiling.n // parts)
            choices = (tiling, narrow) if self._is_filled(narrow) else (tiling,)
        for each in choices:
            room = max(Element.F32.nbytes(tiling.area), _MAX_SUM_BYTES * tiling.block)
            if problem.sum_bytes(each.area) <= room and self._has_room_to_scale(each):
                if tiling.narrowest is None:
                    return self._timed_like(tiling, each)
                least = replace(tiling.narrowest, m=each.m, n=tiling.narrowest.n * each.n // tiling.n)
                least = replace(least, swapped=tiling.swapped)
                return replace(self._timed_like(tiling, each), narrowest=self._timed_like(tiling.narrowest, least))
        return None

    def _has_room_to_scale(self, tiling: Tiling) -> bool:
        found, held = self.oriented(tiling).found, self.problem.sum_bytes(tiling.area)
        if not self._scales_sums:
            return True
        if (scale := found.scalings[1].scale) and run_along(scale, found.statement.gathers, found.columns) < THIN:
            # A thread then has a scale for each of its columns, and two operations for each sum.
            held += held // _ROWS_OF_THREAD
            if tiling.tight:
                return False
        return has_room_for_partial_sums(self.unit.target, held, tiling.block)

    def _is_filled(self, tiling: Tiling) -> bool:
        """Whether the matrix instructions take it with no padding, and have work for every wave."""
        if min(tiling.m, tiling.n) < _NARROWEST:
            return False
        matrix_unit, fitted = self._fit(tiling)
        busy = matrix_unit.arrange(fitted).sums.threads
        return (fitted.lhs.rows, fitted.rhs.rows, busy) == (tiling.m, tiling.n, tiling.block)

    def _timed_like(self, known: Tiling, tiling: Tiling) -> Tiling:
        """With the cycles of all the products, going by those that one product takes with the `known` tiling."""
        problem = self.oriented(tiling)
        if len(problem.products) == 1:
            return tiling
        growth = max(tiling.area * len(problem.products) / known.area, problem.rows(tiling) / (known.m + known.n))
        return replace(tiling, cycles=round(self.machine.cycles(known) * growth))

    def _suits_shape(self, tiling: Tiling) -> bool:
        """Leaves out what could hardly win, as every cost that is compared is part of a guard."""
        problem = self.oriented(tiling)
        sides = (tiling.m, length(problem.found.rows)), (tiling.n, length(problem.found.columns))
        if tiling.swapped and not problem.may_swap:
            return False
        if tiling.tall and (problem.found.scalings or not self.unit.expects_at_most(sides[1][1], tiling.n)):
            return False
        if tiling.tight and not all(map(self._has_plain_operands, problem.products)):
            return False
        # Sides that are no powers of two have no time for scales, or to turn both operands.
        if (
            tiling.tight
            and tiling.area.bit_count() > 1
            and (problem.found.scalings or not any(problem.k_last.values()))
        ):
            return False
        if not tiling.narrowest:
            return all(size >= THIN or self.unit.expects_at_most(side, THIN) for size, side in sides)
        whole = self.schedule.get("split", "auto") in ("auto", "tiles", 1)
        bulky = at_least(self.terms, _FITTED_TERMS), *(at_least(side, THIN + 1) for _, side in sides)
        as_stored = self.element.bits == 16 or (self.element.is_fp8 and not problem.turned())
        return as_stored and whole and not problem.found.scalings and self.unit.expects(*bulky)

    def widths(self, tiling: Tiling) -> tuple[Index, ...]:
        """For the fewest tiles; for as many as their waves have room for; for those of one wave more."""
        if not tiling.narrowest:
            return (Index.of(tiling.n),)
        problem = self.oriented(tiling)
        is_fine = self.element.bits == 16 and self.unit.expects_at_most(_FINELY_FITTED_TERMS, self.terms)
        step = _FINEST_STEP * (1 if is_fine else 2)
        # An odd width cuts the rows of an operand into slivers, unless they run along the summed axis.
        if not problem.is_k_last(1):
            step = _SLIVER
        *others, fewest = problem.tile_counts(tiling.m, tiling.n)
        waves, side = ceildiv(product(others) * fewest, UNITS), length(problem.found.columns)
        counts = fewest, *((waves + more) * UNITS // product(others) for more in range(2))
        least, most = ceildiv(tiling.narrowest.n, step), tiling.n // step
        steps = (minimum(maximum(ceildiv(side, count * step), least), most) for count in counts)
        return tuple(self.unit.abbreviate(each) * step for each in steps)

    def narrowed(self, tiling: Tiling, n: int) -> Tiling:
        """With one of its `widths`. The LDS that this frees goes to further stages."""
        narrow, rows = replace(tiling, n=n, narrowest=None), self.oriented(tiling).rows
        stages = self.number("stages") or min(tiling.stages * rows(tiling) // rows(narrow), _MOST_STAGES)
        return replace(narrow, stages=stages, cycles=at_width(tiling, Index.of(n), self.machine.cycles).offset)

    def _has_plain_operands(self, found: Contraction) -> bool:
        if found.has_coded_scales:  # the scales leave no registers for an operand that no engine can fetch
            names = [axis.name for axis in found.rows + found.columns + found.depth]
            staged = [factor for factor in found.factors if factor not in self.problem.coded]
            offsets = [offset_of(self.unit, read) for factor in staged for read in found.reads(factor)]
            scales = [each.scale for each in found.scalings if each.scale]
            affine = all(is_affine(offset, names) for offset in offsets)
            if not (affine and all(is_plain_scale(self.unit, found, scale) for scale in scales)):
                return False
        return all(map(self._is_plain, found.factors, found.elements))

    def _is_plain(self, operand: st.Expr, element: Element) -> bool:
        """Whether it is read as it lies, in whole and aligned runs of 16 bytes."""
        unit, found = self.unit, self.problem.found
        if not (
            isinstance(operand, st.Access)
            and (element.bits == self.element.bits or found.has_coded_scales)
            and found.reads(operand) == [operand]
        ):
            return False
        start = unit.tensor(operand.buffer).misalignment + offset_of(unit, operand)
        return any(
            Scope(unit).divides(element.count_in(MAX_ACCESS_BYTES), axis.extent, start.substitute({axis.name: 0}))
            for axis in found.rows + found.columns + found.depth
            if is_dense(unit, operand, axis)
        )

    def _given(self, m: int, n: int, k: int) -> Tiling:
        """The block and the stages of the table's nearest tiling, scaled to this one."""
        machine, swapped = self.machine, self.machine.small.swapped
        m, n = (max(n, 2), max(m, 2)) if swapped else (max(m, 2), max(n, 2))
        points = m * n * len(self.problem.products)
        nearest = min(self._regular, key=lambda tiling: abs(math.log(tiling.area / points)))
        block = nearest.block
        while block > machine.block_granule and m * n < 8 * block:
            block //= 2
        while block < self.unit.target.max_block and self.problem.sum_bytes(m * n) >= 2 * _MAX_SUM_BYTES * block:
            block *= 2
        cycles = nearest.cycles and max(nearest.cycles * points // nearest.area, 1)
        depth_bytes = self.element.nbytes(k)
        stages = max(nearest.stages, nearest.stages * nearest.depth_bytes // depth_bytes) if cycles else nearest.stages
        return Tiling(m, n, depth_bytes, block, min(stages, _MOST_STAGES), nearest.occupancy, cycles, swapped=swapped)

    def _scheduled(self, tiling: Tiling, may_shrink: bool) -> Tiling:
        """With what the schedule says. What it leaves open gives way until the buffers fit in LDS."""
        stages, invariant = self.number("stages"), self.problem.is_invariant
        if invariant:
            in_flight = tiling.stages * tiling.depth_bytes // _INVARIANT_DEPTH_BYTES
            tiling = replace(tiling, depth_bytes=_INVARIANT_DEPTH_BYTES, stages=min(max(in_flight, 1), _MOST_STAGES))
        if self.problem.found.scalings and may_shrink:
            depth_bytes = self._scaled_depth(tiling)
            shallower = max(tiling.depth_bytes // depth_bytes, 1) if tiling.stages > 1 else 1
            tiling = replace(tiling, depth_bytes=depth_bytes, stages=min(tiling.stages * shallower, _MOST_STAGES))
        if self.problem.outer_depth and may_shrink:
            tiling = self._no_deeper_than_needed(tiling)
        least = 1 if self.schedule.get("via", "auto") in ("auto", "vector") else 2
        tiling = replace(tiling, block=self.number("block") or tiling.block, stages=stages or max(tiling.stages, least))
        room = self.unit.target.lds_bytes
        if tiling.lone_percent > 100 and not stages:  # a neighbour is worth more than a long ring
            fitting = int(_RING_SHARE * room) // tiling.occupancy // self.lds_bytes(replace(tiling, stages=1))
            tiling = replace(tiling, stages=min(tiling.stages, fitting) if fitting >= _SHORTEST_RING else tiling.stages)
        while self.lds_bytes(tiling) > room:
            if not stages and tiling.stages > (least if may_shrink else 1):
                tiling = replace(tiling, stages=tiling.stages - 1)
            elif may_shrink and tiling.depth_bytes > 16 and not invariant:
                tiling = replace(tiling, depth_bytes=tiling.depth_bytes // 2)
            else:
                break
        return replace(tiling, occupancy=max(min(tiling.occupancy, room // self.lds_bytes(tiling)), 1))

    def _no_deeper_than_needed(self, tiling: Tiling) -> Tiling:
        """Each turn of the outer axes ends in a ragged iteration. The depth is halved while that saves a quarter."""
        terms, k = length(self.problem.found.depth), self.element.count_in(tiling.depth_bytes)
        if self.small or self.problem.found.scalings or tiling.depth_bytes <= _SHALLOWEST_BYTES:
            return tiling
        if not self.unit.expects_at_most(2 * ceildiv(terms, k // 2), 3 * ceildiv(terms, k)):
            return tiling
        stages = min(2 * tiling.stages, _MOST_STAGES) if tiling.stages > 2 else tiling.stages
        return self._no_deeper_than_needed(replace(tiling, depth_bytes=tiling.depth_bytes // 2, stages=stages))

    def _scaled_depth(self, tiling: Tiling) -> int:
        """At least a whole block-scaled instruction. Without one, at most a run of terms that share their scales.

        A thin tile takes several runs, as scales come only one iteration ahead, and one run would not hide them.
        """
        if self.problem.found.has_coded_scales:
            return max(tiling.depth_bytes, self.element.nbytes(self._least_scaled_depth))
        runs = MOST_RUNS if min(tiling.m, tiling.n) <= THIN and not self.problem.is_invariant else 1
        return min(tiling.depth_bytes, *(self.element.nbytes(runs * each.run) for each in self.problem.products))

    def _fit(self, tiling: Tiling) -> tuple[MatrixUnit, Product]:
        k = self.element.count_in(tiling.depth_bytes)
        return fit_product(self.unit, self.oriented(tiling).product(tiling.m, tiling.n, k, tiling.block))

    def lds_bytes(self, tiling: Tiling) -> int:
        problem, (_, fitted) = self.oriented(tiling), self._fit(tiling)
        sizes = [factor.nbytes(fitted.k) for factor in fitted.factors]
        if self.machine.weights_left and (coding := fitted.lhs.coding) and coding.group:
            sizes[0] += _GROUP_BYTES * fitted.lhs.rows * fitted.k // coding.group
        for side in range(2) if fitted.scaled else ():
            sizes[side] += math.prod(fitted.shape_of_scales(side, self.unit.target))
        return tiling.stages * sum(size * len(problem.factors(side)) for side, size in enumerate(sizes))

    def may_split(self) -> bool:
        largest = max(tiling.area for tiling in self._regular) // len(self.problem.products)
        return self.unit.expects_at_most(length(self.problem.found.statement.axes), UNITS * _MANY_WAVES * largest)
