"""A `tk.mma` on the vector units, straight from LDS. It takes any type, shape and block, on any chip."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, minimum, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.blocks import Blocks
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.instructions import COLUMN, ROW
from tilekernel.passes.targets.target import Target
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.conversions import convert
from tilekernel.passes.threads.code.fragments import Fragments
from tilekernel.passes.threads.matrix.complex_products import add_complex_products
from tilekernel.passes.threads.matrix.matrix_unit import Arrangement, MatrixUnit, Product
from tilekernel.passes.threads.matrix.operand_reads import OperandReader

_SIDE = 4  # the most for a thread's block of sums, and for the terms that it reads at once
_UNROLLED = 2048  # multiply-adds in one turn of the loop, for a thread with many sums
_MANY_SUMS = 64
_FEW_WAVES = 2  # on a SIMD
_TURNED_SUMS = 128 * 128  # a smaller tile gains more from an engine's deeper pipeline


class MultiplyAdd(MatrixUnit):
    name = "multiply_add"

    def fit(self, wanted: Product) -> Product:
        return replace(wanted.through_lds(), promoted=False)

    def arrange(self, product: Product) -> Arrangement:
        extents = [factor.rows for factor in product.factors]
        sub = [math.gcd(extent, _run(product.lhs.element)) for extent in extents]
        while max(sub) > 1 and math.prod(extents) < product.block * math.prod(sub):
            sub[sub[1] > sub[0]] //= 2
        sums = _in_squares(extents, sub, product.block) or ThreadLayout.cyclic(extents, sub, (0, 1), product.block)
        return Arrangement(self.name, f"{product.sum} multiply-adds", sums, product.k)

    def _depth(self, mma: ops.Mma) -> int:
        return self.unit.tile(mma.lhs.tile).shape[-1 if mma.lhs.k_last else -2]

    def _terms(self, mma: ops.Mma) -> int:
        return math.gcd(self._depth(mma), _run(self.unit.tile(mma.lhs.tile).element))

    def reads(self, mma: ops.Mma, turn: IndexLike = 0) -> tuple[Blocks, ...]:
        sums, terms, blocks = self.unit.tile(mma.acc), self._terms(mma), []
        held = sums.layout.blocks()
        for operand, rows, origin, size in zip((mma.lhs, mma.rhs), sums.shape, held.origin, held.sub):
            # A thread past the end of the accumulator reads the last rows again.
            row, order = minimum(origin // size, rows // size - 1) * size, 1 if operand.k_last else -1
            blocks.append(Blocks((row, Index.of(turn) * terms)[::order], (size, terms)[::order], held.steps))
        return tuple(blocks)

    def lower(self, scope: Scope, mma: ops.Mma, fragments: Fragments) -> None:
        reads = self._depth(mma) // self._terms(mma)
        together = math.gcd(reads, self._reads_in_a_turn(mma))
        turn = self.unit.fresh("term")
        scope.bounds[turn] = Index.of(reads // together)
        fragments.store()
        with ops.For(turn, scope.bounds[turn]).build():
            sums = fragments.read(mma.acc)
            for number in range(together):
                sums = self._add_terms(scope, mma, symbol(turn) * together + number, sums)
            fragments.write(mma.acc, sums)
            fragments.store()

    def _reads_in_a_turn(self, mma: ops.Mma) -> int:
        """Only within a turn can later reads be made ahead. That costs registers, and pays if few waves fit anyway."""
        acc, unit = self.unit.tile(mma.acc), self.target.compute_unit
        parts = 1 + acc.element.is_complex
        if acc.layout.registers * parts < _MANY_SUMS or unit.registers // unit.addressable > _FEW_WAVES:
            return 1
        return 1 << max(_UNROLLED // (acc.layout.registers * parts**2 * self._terms(mma)), 1).bit_length() - 1

    def _add_terms(self, scope: Scope, mma: ops.Mma, turn: Index, sums: list[Value]) -> list[Value]:
        """Adds the terms of one read of each operand."""
        element, operands, terms = self.unit.tile(mma.acc).element, (mma.lhs, mma.rhs), self._terms(mma)
        held, parts = self.unit.tile(mma.acc).layout.blocks(), range(1 + element.is_complex)
        readers = list(map(partial(OperandReader, scope), operands, self.reads(mma, turn)))

        def spread(side: int, term: int, step: int) -> Value:
            """A factor's element for each of the block's sums."""
            lanes, rows = readers[side].read(step), range(held.sub[side])
            own = lanes.pick([row * terms + term if operands[side].k_last else term * len(rows) + row for row in rows])
            values = convert(own.vector(), lanes.element, element)
            picks = [at[side] * len(parts) + part for at in held.points() for part in parts]
            return emit.shuffle(values, values, picks)

        def add_products(left: list[Value], right: list[Value], sums: list[Value]) -> list[Value]:
            return list(map(_integer_multiply_add if element.is_integer else emit.fma, left, right, sums))

        add = partial(add_complex_products, add_products) if element.is_complex else add_products
        for term in range(terms):
            left, right = ([spread(side, term, step) for step in range(held.steps)] for side in range(2))
            sums = add(left, right, sums)
        return sums


def prefers_k_first(target: Target, element: Element, sums: int) -> bool:
    """Whether a factor of so many sums had better be turned on its way through registers to LDS.

    A sum then meets its factors in the same register banks at every term, so that they can be kept apart.
    """
    on_matrix_unit = any(element in row.elements for row in target.matrix_instructions)
    return element is Element.F32 and sums >= _TURNED_SUMS and not on_matrix_unit


def _integer_multiply_add(a: Value, b: Value, c: Value) -> Value:
    return emit.binary("add", emit.binary("mul", a, b), c)


def _run(element: Element) -> int:
    return min(element.count_in(MAX_ACCESS_BYTES), _SIDE)


def _in_squares(extents: Sequence[int], sub: Sequence[int], block: int) -> ThreadLayout | None:
    """Gives each thread, and each group of neighbouring lanes, as square a part as it can. They then read the least."""
    left, halvings = [extent // size for extent, size in zip(extents, sub)], [0, 0]
    for _ in range(block.bit_length() - 1):
        axis = max((ROW, COLUMN), key=lambda axis: (left[axis] % 2 == 0, left[axis] * sub[axis]))
        if left[axis] % 2 or block & block - 1:
            return None
        left[axis], halvings[axis] = left[axis] // 2, halvings[axis] + 1
    threads = [(axis, 2) for bit in range(max(halvings)) for axis in (COLUMN, ROW) if bit < halvings[axis]]
    return ThreadLayout.dealt(sub, [*threads, (COLUMN, left[COLUMN]), (ROW, left[ROW])], block)
