"""A `tk.mma` on MFMA and WMMA.

Every instruction here multiplies two 16-row operands, and lane `l` supplies row `l % 16` of each. Three freedoms
make the rest cheap:

- Which terms of a sum a lane supplies does not matter if both operands agree, so a lane reads 16 bytes in a row.
- A lane's sums lie along the instruction's first operand. That is given the right-hand factor, so they are
  neighbours in a row of the result.
- Which of a factor's rows an instruction takes does not matter either. Where the summed axis is strided and LDS cannot
  transpose, a lane reads a few neighbouring rows at once and gives one to each of as many instructions.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.forms import STEP, THREAD, ThreadLayout, digits
from tilekernel.passes.targets.amdgpu.matrix_instructions import (
    SIDE,
    Instruction,
    TransposingRead,
    instructions,
    transposing_read,
)
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip
from tilekernel.passes.threads.code.lanes import Lanes
from tilekernel.passes.threads.matrix.fragments import OperandReader, held_fragments
from tilekernel.passes.threads.matrix.matrix_unit import Accumulator, Factor, MatrixUnit, Product

_MAX_WOVEN = 4


@dataclass(frozen=True)
class _Side:
    """How a wave covers its rows of one factor: `bands` times, it takes 16 * `woven` rows in `woven` instructions."""

    factor: Factor
    start: Index
    bands: int
    woven: int
    transposing: TransposingRead | None

    def row(self, band: Index, position: Index) -> Index:
        return self.start + (band * SIDE + position) * self.woven


@dataclass(frozen=True)
class _Plan:
    """The summed axis is walked in slabs. In each, a lane holds `runs` runs of `run` consecutive terms."""

    instruction: Instruction
    sides: tuple[_Side, _Side]
    waves: int  # those that are not idle
    run: int
    runs: int
    slabs: int
    streak: int  # of a lane's sums from one instruction, how many are neighbours


class MatrixCores(MatrixUnit):
    def fit(self, wanted: Product) -> Product | None:
        if wanted.block % self.target.wave == 0:
            for product in (wanted, wanted.without_fp8()):
                if instruction := self._instruction(product):
                    return product.padded(SIDE, SIDE, instruction.k)
        return None

    def _instruction(self, product: Product) -> Instruction | None:
        """The one that needs the least padding, and of those the deepest."""
        choices = instructions(self.target, product.rhs.element, product.lhs.element)
        return min(choices, key=lambda each: (-product.k % each.k, -each.k), default=None)

    def prefers_k_last(self, element: Element) -> bool:
        return element.bits < 32 and transposing_read(self.target, element.whole_bytes) is None

    def describe(self, product: Product) -> str:
        plan = self._plan(product)
        m, n = (side.bands * side.woven * SIDE for side in plan.sides)
        return f"{plan.instruction.name}, {m} x {n} for each of {plan.waves} waves"

    def _plan(self, product: Product) -> _Plan:
        instruction = self._instruction(product)
        assert instruction is not None
        counts, most = [factor.rows // SIDE for factor in product.factors], product.block // self.target.wave
        # The most waves, and then the least that each must read.
        waves = max(
            ((m, n) for m in _divisors(counts[0]) for n in _divisors(counts[1]) if m * n <= most),
            key=lambda pair: (pair[0] * pair[1], -(counts[0] // pair[0] + counts[1] // pair[1]), pair[0]),
        )
        size = product.lhs.element.whole_bytes
        run = math.gcd(MAX_ACCESS_BYTES // size, product.k // instruction.shares)
        runs = max(instruction.terms // run, 1)
        # A wave that has no part of its own repeats another's, and the accumulator's layout leaves it out.
        wave, sides = symbol(THREAD) // self.target.wave % math.prod(waves), []
        for factor, count, split, part in zip(product.factors, counts, waves, digits(wave, waves)):
            transposing = None if factor.k_last else transposing_read(self.target, size)
            if transposing and run % transposing.terms:
                transposing = None
            plain = factor.k_last or transposing
            woven = 1 if plain else math.gcd(count // split, MAX_ACCESS_BYTES // size, _MAX_WOVEN)
            sides.append(_Side(factor, part * (factor.rows // split), count // split // woven, woven, transposing))
        slabs = product.k // (run * runs * instruction.shares)
        # Where rows are dealt out, streaks of half the length leave eight lanes reading eight neighbouring rows.
        streak = SIDE * SIDE // self.target.wave // (2 if instruction.deals_rows and sides[1].woven == 1 else 1)
        return _Plan(instruction, (sides[0], sides[1]), math.prod(waves), run, runs, slabs, streak)

    def accumulator(self, product: Product) -> Accumulator:
        plan, lane = self._plan(product), symbol(THREAD) % self.target.wave
        (lhs, rhs), sums = plan.sides, SIDE * SIDE // self.target.wave
        streak, radices = plan.streak, [lhs.bands, lhs.woven, rhs.bands, sums // plan.streak]
        band, strand, column_band, part = digits(symbol(STEP), radices)
        column = (part * (self.target.wave // SIDE) + lane // SIDE) * streak
        threads = plan.waves * self.target.wave
        layout = ThreadLayout(
            (lhs.row(band, lane % SIDE) + strand, rhs.row(column_band, column)),
            (1, streak * rhs.woven),
            math.prod(radices),
            (threads - 1 - symbol(THREAD),) if threads < product.block else (),
        )
        slots = tuple(point % rhs.woven * sums + point // rhs.woven for point in range(sums * rhs.woven))
        return Accumulator(layout, sums, slots if rhs.woven > 1 else ())

    def reads(self, product: Product) -> tuple[ThreadLayout, ...]:
        plan = self._plan(product)
        return tuple(self._read_layout(plan, side) for side in range(2))

    def _read_layout(self, plan: _Plan, number: int) -> ThreadLayout:
        """Its steps count slabs, then bands, then the reads that fill a lane's runs."""
        side, lane = plan.sides[number], symbol(THREAD) % self.target.wave
        terms = side.transposing.terms if side.transposing else plan.run
        radices = [plan.slabs, side.bands, plan.runs, plan.run // terms]
        slab, band, run, piece = digits(symbol(STEP), radices)
        share, position = lane // SIDE % plan.instruction.shares, lane % SIDE
        k = ((slab * plan.runs + run) * plan.instruction.shares + share) * plan.run + piece * terms
        if side.transposing:
            term, position = side.transposing.source(position)
            return ThreadLayout((k + term, side.row(band, position)), (1, terms), math.prod(radices))
        if number == 1 and plan.instruction.deals_rows:
            groups = self.target.wave // SIDE
            part, within, group = digits(position, [0, plan.streak, groups])
            position = (part * groups + group) * plan.streak + within
        order = 1 if side.factor.k_last else -1
        return ThreadLayout((side.row(band, position), k)[::order], (side.woven, terms)[::order], math.prod(radices))

    def lower(self, scope: Scope, product: Product, mma: ops.Mma) -> None:
        plan, chip = self._plan(product), Chip.of(scope.unit)
        readers = list(map(partial(OperandReader, scope), (mma.lhs, mma.rhs), self.reads(product)))
        instruction, multiply = plan.instruction, plan.instruction.builder()
        with held_fragments(scope.unit, mma.acc) as sums:
            for slab in range(plan.slabs):
                lhs, rhs = (list(_rows(plan, side, reader, slab)) for side, reader in zip(plan.sides, readers))
                for first in range(0, plan.run * plan.runs, instruction.terms):
                    terms = range(first, first + instruction.terms)
                    left, right = ([instruction.pack(row.pick(terms).raw(chip)) for row in rows] for rows in (lhs, rhs))
                    sums[:] = [multiply(b, a, c) for (a, b), c in zip(itertools.product(left, right), sums)]


def _rows(plan: _Plan, side: _Side, reader: OperandReader, slab: int) -> Iterator[Lanes]:
    """A lane's terms in one slab, for each of the wave's instructions along a factor."""
    steps = plan.runs * (plan.run // side.transposing.terms if side.transposing else 1)
    for band in range(side.bands):
        first = (slab * side.bands + band) * steps
        parts = [_read(side, reader, step) for step in range(first, first + steps)]
        places = [place for part in parts for place in part.places]
        for strand in range(side.woven):
            yield Lanes(side.factor.element, places[strand :: side.woven])


def _read(side: _Side, reader: OperandReader, step: int) -> Lanes:
    if side.transposing is None:
        return reader.read(step)
    address: Value = emit.address("lds", reader.tile.name, reader.spots(step)[0].position)
    return Lanes.of(side.transposing.build(address), side.factor.element, side.transposing.terms)


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]
