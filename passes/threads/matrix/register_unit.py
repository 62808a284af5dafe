"""Products on instructions that take both operands from a wave's registers, laid out from the instruction's row alone.

Three freedoms make the reads from LDS wide:

- Which terms of a sum a lane supplies does not matter if both operands agree. So a lane takes 16 bytes in a row, or
  the terms that it already holds from an earlier product.
- Nor does it matter which of a factor's rows an instruction takes. Where the summed axis is strided and LDS cannot
  transpose, a lane reads a few neighbouring rows at once, and they are interleaved over as many instructions.
- Likewise the right factor's rows are renumbered, so that a lane's sums are neighbours in a row of the result.

Registers are in the order that `lower` takes them: one instruction's, then along the rows, then along the terms.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tilekernel.core.elements import Element
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.algebra import Digit, Layout, cut
from tilekernel.passes.layout.registers import LANE, REGISTER, ThreadLayout
from tilekernel.passes.targets.instructions import COLUMN, ROW, TERM, MatrixInstruction, TransposingRead
from tilekernel.passes.targets.tilings import THIN
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.fragments import Fragments
from tilekernel.passes.threads.matrix.complex_products import add_complex_products
from tilekernel.passes.threads.matrix.matrix_unit import Arrangement, Factor, Feed, MatrixUnit, Product
from tilekernel.passes.threads.matrix.promotion import LaggingPromoter

_MOST_INTERLEAVED = 4
_PROMOTED_BYTES = 128  # of the terms that are summed before a promotion, at most. All are in registers together
_UNPACKING = 4  # what it costs a wave to unpack a row, where reading one costs 1


Scales = tuple[Value | None, int]  # a fragment, unless all are 1, and the half of the lanes that is meant


@dataclass(frozen=True)
class _Side:
    """A wave takes its rows of a factor in `instructions` instructions, `interleaved` at a time."""

    waves: int
    instructions: int
    interleaved: int
    transposing: TransposingRead | None

    def spread(self, layout: Layout, axis: int) -> Layout:
        """From one instruction's rows to one wave's."""
        together = layout.interleaved(REGISTER, self.interleaved, axis)
        return together.tiled(REGISTER, self.instructions // self.interleaved, axis)


class RegisterUnit(MatrixUnit):
    run_of_results = 0  # the neighbours in a row that a lane should have of narrow products, over several instructions

    @abstractmethod
    def builder(self, instruction: MatrixInstruction) -> Callable[..., Value]:
        """What builds the instruction from one fragment each of its A, B and C, and of any scales of A and B."""

    def instructions(self, lhs: Element, rhs: Element, scaled: bool = False) -> list[MatrixInstruction]:
        """Four real instructions make a complex one, with the same layouts."""
        if lhs.is_complex:
            return [replace(row, elements=(lhs, rhs)) for row in super().instructions(lhs.part, rhs.part)]
        return super().instructions(lhs, rhs, scaled)

    def fit(self, wanted: Product) -> Product | None:
        if wanted.block % self.target.wave == 0:
            for product in (wanted, wanted.without_fp8()):
                if instruction := self._instruction(product):
                    rows, columns = instruction.sums.extents
                    product = product.padded(rows, columns, instruction.k)
                    return product if self._has_room_for_whole_rows(product, instruction) else product.through_lds()
        return None

    def _instruction(self, product: Product) -> MatrixInstruction | None:
        """The one that needs the least padding, and of those the deepest."""
        choices = self.instructions(product.lhs.element, product.rhs.element, product.scaled)
        return min(choices, key=lambda each: (-product.k % each.k, -each.k), default=None)

    def _has_room_for_whole_rows(self, product: Product, instruction: MatrixInstruction) -> bool:
        """They must leave no SIMD idle that would otherwise work, and half of the registers free."""
        busy, most = (math.prod(self._waves(product, instruction, whole)) for whole in (True, False))
        held = product.sum.nbytes(product.rhs.rows) + product.lhs.element.nbytes(product.k) * product.lhs.in_registers
        registers = product.lhs.rows * held // (4 * busy * self.target.wave)
        roomy = 2 * registers <= self.target.register_limit(product.block)
        return roomy and busy >= min(most, self.target.compute_unit.simds)

    def _waves(self, product: Product, instruction: MatrixInstruction, whole_rows: bool) -> tuple[int, int]:
        """Down and across the sums: the most waves, and then the least that each must read."""
        (m, n), (rows, columns) = (factor.rows for factor in product.factors), instruction.sums.extents
        pairs = itertools.product(_divisors(m // rows), [1] if whole_rows else _divisors(n // columns))
        is_thin = min(m, n) <= THIN  # then weights that are stored in blocks can skip LDS, if no two waves share them
        left, right = (f.rows * (_UNPACKING if f.is_unpacked or (f.coding and is_thin) else 1) for f in product.factors)
        return max(
            (pair for pair in pairs if math.prod(pair) * self.target.wave <= product.block),
            key=lambda pair: (math.prod(pair), -(left // pair[0] + right // pair[1]), pair[0]),
        )

    def _transposing_read(self, element: Element) -> TransposingRead | None:
        return next((read for read in self.target.transposing_reads if read.bits == element.bits), None)

    def prefers_k_last(self, element: Element) -> bool:
        return element.bits < 32 and self._transposing_read(element) is None

    def _side(self, factor: Factor, waves: int, rows: int, run: int, may_interleave: bool) -> _Side:
        instructions, read = factor.rows // rows // waves, self._transposing_read(factor.element)
        if factor.k_last:
            return _Side(waves, instructions, 1, None)
        if read and run % read.terms == 0 and not factor.coding:
            return _Side(waves, instructions, 1, read)
        most = math.gcd(factor.element.count_in(MAX_ACCESS_BYTES), _MOST_INTERLEAVED) if may_interleave else 1
        return _Side(waves, instructions, math.gcd(instructions, most), None)

    def arrange(self, product: Product) -> Arrangement:
        instruction = self._instruction(product)
        assert instruction and instruction.a and instruction.b
        operands, sums = (instruction.a, instruction.b)[:: instruction.order], instruction.sums
        shares = _share(operands[1], TERM).sizes[LANE]
        run = math.gcd(product.run or _widest_run(product), product.k // shares)
        depth, waves = max(run * shares, instruction.k), self._waves(product, instruction, product.whole_rows)
        deeper = math.gcd(product.k, product.lhs.element.count_in(_PROMOTED_BYTES))
        depth = deeper if product.promoted and deeper % depth == 0 else depth
        # All the products of a chain must give a thread the same rows.
        lhs = self._side(product.lhs, waves[0], sums.extents[ROW], run, may_interleave=not product.whole_rows)
        rhs = self._side(product.rhs, waves[1], sums.extents[COLUMN], run, may_interleave=True)
        widest = product.rhs.element.count_in(MAX_ACCESS_BYTES)
        if product.rhs.turned and product.run == widest and sums.inputs[REGISTER][0].stride == 1:
            # A lane then reads the rows that one lane wrote, and one address serves them all.
            rhs = replace(rhs, interleaved=math.gcd(rhs.instructions, widest))
        columns = self._columns(product, sums, rhs)

        def feed(layout: Layout, side: _Side, axis: int, slabs: int) -> Feed:
            held = side.spread(layout, ROW) if axis == ROW else columns(layout, ROW)
            if not product.scaled:  # or else the instruction says which terms share a scale
                terms = _in_runs(_share(operands[1].tiled(REGISTER, depth // instruction.k, TERM), TERM), run)
                held = held.tiled(REGISTER, depth // instruction.k, TERM).along(TERM, terms)
            elif layout is instruction.scales and instruction.picks_scales and side.instructions % 4 == 0:
                held = _in_both_halves(held, layout.sizes[REGISTER])
            held = held.tiled(LANE, rhs.waves, ROW if axis == COLUMN else None)
            held = held.tiled(LANE, lhs.waves, ROW if axis == ROW else None).tiled(REGISTER, slabs, TERM)
            read = side.transposing.name if side.transposing else None
            return Feed(ThreadLayout.of(held, layout.sizes[REGISTER]), read)

        feeds: tuple[Feed, ...] = (
            feed(operands[0], lhs, ROW, product.k // depth if product.lhs.in_registers else 1),
            feed(operands[1], rhs, COLUMN, 1),
        )
        feeds = tuple(self._route(each, factor) for each, factor in zip(feeds, product.factors))
        wave = lhs.spread(columns(sums, COLUMN), ROW)
        whole = ThreadLayout.of(wave.tiled(LANE, rhs.waves, COLUMN).tiled(LANE, lhs.waves, ROW), sums.sizes[REGISTER])
        rows, width = wave.extents
        description = f"{instruction.name}, {rows} x {width} for each of {math.prod(waves)} waves"
        sides = ((lhs, ROW), (rhs, COLUMN))
        scales = [feed(instruction.scales, *side, 1).layout for side in sides] if instruction.scales else []
        return Arrangement(instruction.name, description, whole, depth, feeds, tuple(filter(None, scales)))

    def _route(self, feed: Feed, factor: Factor) -> Feed:
        coding, slab = factor.coding, feed.layout
        if coding and slab and coding.feeds(slab) and coding.suits_lanes(slab, self.target.wave):
            return replace(feed, past_lds=True)
        return feed

    def _columns(self, product: Product, sums: Layout, rhs: _Side) -> Callable[[Layout, int], Layout]:
        """What takes an axis from one instruction's columns to one wave's, renumbered for the stores of the result."""
        wave, run = _share(rhs.spread(sums, COLUMN), COLUMN), self.run_of_results
        narrow = product.rhs.element.bits <= 16 and product.rhs.k_last and not product.whole_rows
        in_order = product.rhs.coding and product.rhs.coding.is_blocked  # lanes must take its rows as they are stored
        if run and narrow and not in_order and rhs.interleaved == 1 and wave.sizes[REGISTER] % run == 0:
            return lambda layout, axis: rhs.spread(layout, axis).along(axis, _in_runs(wave, run))
        within = _in_runs(_share(sums, COLUMN), _run_of_sums(sums, rhs))
        return lambda layout, axis: rhs.spread(layout.along(axis, within), axis)

    def lower(self, scope: Scope, mma: ops.Mma, fragments: Fragments) -> None:
        if (instruction := self.instruction_of(mma)).scales:
            self._lower_scaled(instruction, mma, fragments)
            return
        if mma.sum_scales:
            self._lower_promoted(instruction, mma, fragments)
            return
        (a, b), sums = instruction.elements, fragments.read_sums(mma)
        multiply = self.builder(replace(instruction, elements=(a.part, b.part)) if a.is_complex else instruction)

        def add_products(left: list[Value], right: list[Value], sums: list[Value]) -> list[Value]:
            pairs = (pair[:: instruction.order] for pair in itertools.product(left, right))
            return [multiply(a, b, c) for (a, b), c in zip(pairs, sums, strict=True)]

        add = partial(add_complex_products, add_products) if a.is_complex else add_products
        for term in range(0, self.unit.tile(mma.rhs.tile).shape[TERM], instruction.k):
            left, right = (fragments.of_terms(operand, term, instruction.k) for operand in (mma.lhs, mma.rhs))
            sums = add(left, right, sums)
        fragments.write_sums(mma, sums)

    def _lower_promoted(self, instruction: MatrixInstruction, mma: ops.Mma, fragments: Fragments) -> None:
        """One fragment of sums after another, each promoted between the instructions of a later one."""
        multiply, k = self.builder(instruction), instruction.k
        slabs = [
            list(itertools.product(*(fragments.of_terms(operand, term, k) for operand in (mma.lhs, mma.rhs))))
            for term in range(0, self.unit.tile(mma.rhs.tile).shape[TERM], k)
        ]
        kind = emit.storage(Element.I32 if instruction.elements[0].is_integer else Element.F32)
        zero = emit.constant(emit.vector(instruction.c.sizes[REGISTER], kind), 0)
        promoter = LaggingPromoter(mma, fragments, len(slabs))
        for number, pairs in enumerate(zip(*slabs)):
            sums = zero
            for pair in pairs:
                promoter.step()
                sums = multiply(*pair[:: instruction.order], sums)
            promoter.take(number, sums)
        fragments.postponed.append(promoter.finish)

    def _lower_scaled(self, instruction: MatrixInstruction, mma: ops.Mma, fragments: Fragments) -> None:
        def rows(operand: ops.Operand) -> list[tuple[Value, Scales]]:
            tiles = map(self.unit.tile, operand.tiles)
            values, *scales = (fragments.of_terms(replace(operand, tile=t.name), 0, t.shape[TERM]) for t in tiles)
            if not scales:
                return [(value, (None, 0)) for value in values]
            return list(zip(values, itertools.product(scales[0], range(len(values) // len(scales[0])))))

        multiply, sums = self.builder(instruction), fragments.read_sums(mma)
        pairs = (pair[:: instruction.order] for pair in itertools.product(rows(mma.lhs), rows(mma.rhs)))
        sums = [multiply(a, b, c, sa, sb) for ((a, sa), (b, sb)), c in zip(pairs, sums, strict=True)]
        fragments.write_sums(mma, sums)


def _widest_run(product: Product) -> int:
    """The terms that a lane gets from one access to the narrower factor."""
    runs = (factor.coding.run for factor in product.factors if factor.coding and not product.invariant)
    return max([product.lhs.element.count_in(MAX_ACCESS_BYTES), *runs])


def _share(layout: Layout, axis: int) -> Layout:
    """How the registers and the lanes of a matrix's layout share one of its axes."""
    return layout.slice(1 - axis).without_repeats()


def _in_runs(share: Layout, run: int) -> Layout:
    """The renumbering of an axis after which the lanes that `share` it take runs of `run` neighbours in turn."""
    registers, lanes = share.sizes
    wanted = Layout(1, ((Digit(run, 0, 1),), (Digit(lanes, 0, run),))).tiled(REGISTER, registers // run, 0)
    inverse = share.invert()
    renumbering = inverse and wanted.compose(inverse)
    assert renumbering is not None
    return renumbering


def _in_both_halves(scales: Layout, each: int) -> Layout:
    """Gives the upper half of the lanes the next instruction's scales rather than copies, which halves the reads."""
    (registers, lanes), (held, threads) = scales.inputs, scales.sizes
    own, pair, pairs = cut(registers, 1, each), cut(registers, each, 2), cut(registers, 2 * each, held // (2 * each))
    half = cut(lanes, 1, threads // 2)
    assert own and pair and pairs and half
    return Layout(scales.rank, (own + pairs, half + pair))


def _run_of_sums(sums: Layout, rhs: _Side) -> int:
    """Where lanes take single columns in turn, runs of half a lane's leave eight lanes reading neighbouring rows."""
    first = sums.inputs[REGISTER][0]
    return first.size if first.stride == 1 or rhs.interleaved > 1 else first.size // 2


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]
