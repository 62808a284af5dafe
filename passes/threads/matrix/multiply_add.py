"""A `tk.mma` on the vector units, straight from LDS. It takes any type, shape and block, on any chip."""

import math
from functools import partial

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, minimum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.blocks import Blocks
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.conversions import convert
from tilekernel.passes.threads.code.fragments import Fragments
from tilekernel.passes.threads.matrix.matrix_unit import Arrangement, MatrixUnit, Product
from tilekernel.passes.threads.matrix.operand_reads import OperandReader

_SIDE = 4  # of a thread's block of sums, and the terms that it adds to each in one turn of the loop


class MultiplyAdd(MatrixUnit):
    name = "multiply_add"

    def fit(self, wanted: Product) -> Product:
        return wanted.through_lds()

    def arrange(self, product: Product) -> Arrangement:
        extents = [factor.rows for factor in product.factors]
        sub = [math.gcd(extent, _SIDE) for extent in extents]
        while max(sub) > 1 and math.prod(extents) < product.block * math.prod(sub):
            sub[sub[1] > sub[0]] //= 2
        sums = ThreadLayout.cyclic(extents, sub, (0, 1), product.block)
        return Arrangement(self.name, f"{product.sum} multiply-adds", sums, product.k)

    def _depth(self, mma: ops.Mma) -> int:
        return self.unit.tile(mma.lhs.tile).shape[-1 if mma.lhs.k_last else -2]

    def reads(self, mma: ops.Mma, turn: IndexLike = 0) -> tuple[Blocks, ...]:
        sums, terms, blocks = self.unit.tile(mma.acc), math.gcd(self._depth(mma), _SIDE), []
        held = sums.layout.blocks()
        for operand, rows, origin, size in zip((mma.lhs, mma.rhs), sums.shape, held.origin, held.sub):
            # A thread past the end of the accumulator reads the last rows again.
            row, order = minimum(origin // size, rows // size - 1) * size, 1 if operand.k_last else -1
            blocks.append(Blocks((row, Index.of(turn) * terms)[::order], (size, terms)[::order], held.steps))
        return tuple(blocks)

    def lower(self, scope: Scope, mma: ops.Mma, fragments: Fragments) -> None:
        acc, operands, terms = self.unit.tile(mma.acc), (mma.lhs, mma.rhs), math.gcd(self._depth(mma), _SIDE)
        held, turn, turns = acc.layout.blocks(), self.unit.fresh("term"), Index.of(self._depth(mma) // terms)
        scope.bounds[turn] = turns
        readers = list(map(partial(OperandReader, scope), operands, self.reads(mma, symbol(turn))))

        def spread(side: int, step: int, term: int) -> Value:
            """A factor's element for each of the block's sums."""
            lanes, rows = readers[side].read(step), range(held.sub[side])
            own = lanes.pick([row * terms + term if operands[side].k_last else term * len(rows) + row for row in rows])
            values = convert(own.vector(), lanes.element, acc.element)
            return emit.shuffle(values, values, [point[side] for point in held.points()])

        def add_terms(step: int, sums: Value) -> Value:
            for term in range(terms):
                a, b = spread(0, step, term), spread(1, step, term)
                is_integer = acc.element is Element.I32
                sums = emit.binary("add", emit.binary("mul", a, b), sums) if is_integer else emit.fma(a, b, sums)
            return sums

        fragments.store()
        with ops.For(turn, turns).build():
            fragments.write(mma.acc, map(add_terms, range(held.steps), fragments.read(mma.acc)))
            fragments.store()
