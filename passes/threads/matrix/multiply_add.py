"""A `tk.mma` on the vector units. It takes any type, shape and block, on any chip."""

import math
from functools import partial

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, minimum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.forms import ThreadLayout
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.conversions import convert
from tilekernel.passes.threads.matrix.fragments import OperandReader, held_fragments
from tilekernel.passes.threads.matrix.matrix_unit import Accumulator, MatrixUnit, Product

_SIDE = 4  # of a thread's block of sums, and the terms that it adds to each in one turn of the loop


class MultiplyAdd(MatrixUnit):
    def fit(self, wanted: Product) -> Product:
        return wanted

    def describe(self, product: Product) -> str:
        return f"{product.sum} multiply-adds"

    def accumulator(self, product: Product) -> Accumulator:
        extents = [factor.rows for factor in product.factors]
        sub = [math.gcd(extent, _SIDE) for extent in extents]
        while max(sub) > 1 and math.prod(extents) < product.block * math.prod(sub):
            sub[sub[1] > sub[0]] //= 2
        return Accumulator(ThreadLayout.cyclic(extents, sub, (0, 1), product.block))

    def reads(self, product: Product, turn: IndexLike = 0) -> tuple[ThreadLayout, ...]:
        held, terms, layouts = self.accumulator(product).layout, math.gcd(product.k, _SIDE), []
        for factor, origin, size in zip(product.factors, held.origin, held.sub):
            # A thread past the end of the accumulator reads the last rows again.
            row, order = minimum(origin // size, factor.rows // size - 1) * size, 1 if factor.k_last else -1
            layouts.append(ThreadLayout((row, Index.of(turn) * terms)[::order], (size, terms)[::order], held.steps))
        return tuple(layouts)

    def lower(self, scope: Scope, product: Product, mma: ops.Mma) -> None:
        held, terms = self.accumulator(product).layout, math.gcd(product.k, _SIDE)
        turn, turns = scope.unit.fresh("term"), Index.of(product.k // terms)
        scope.bounds[turn] = turns
        readers = list(map(partial(OperandReader, scope), (mma.lhs, mma.rhs), self.reads(product, symbol(turn))))

        def spread(side: int, step: int, term: int) -> Value:
            """A factor's element for each of the block's sums."""
            factor, lanes = product.factors[side], readers[side].read(step)
            rows = range(held.sub[side])
            own = lanes.pick([row * terms + term if factor.k_last else term * len(rows) + row for row in rows])
            values = convert(own.vector(), factor.element, product.sum)
            return emit.shuffle(values, values, [point[side] for point in held.points()])

        def add_terms(step: int, sums: Value) -> Value:
            for term in range(terms):
                a, b = spread(0, step, term), spread(1, step, term)
                is_integer = product.sum is Element.I32
                sums = emit.binary("add", emit.binary("mul", a, b), sums) if is_integer else emit.fma(a, b, sums)
            return sums

        with ops.For(turn, turns).build(), held_fragments(scope.unit, mma.acc) as fragments:
            fragments[:] = map(add_terms, range(held.steps), fragments)
