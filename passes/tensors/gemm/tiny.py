"""A batch of products that are each far smaller than a tile, and how a workgroup does one."""

from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.index import at_least
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes, length, offset_of
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.threads.matrix.matrix_unit import Arrangement, Factor, Product, fit_product
from tilekernel.passes.threads.matrix.register_unit import RegisterUnit

_LONGEST_SIDE, _DEEPEST = 64, 128
_MOST_BYTES = 8 << 10  # of one product's operands, and of its sums
# With up to so many terms in all, or so thin a side, padding to a matrix instruction costs more than multiply-adds.
_FEW_TERMS, _THIN = 512, 2


def is_tiny(unit: Unit, found: Contraction) -> bool:
    rows, columns, depth = (length(axes) for axes in (found.rows, found.columns, found.depth))
    operands = found.lhs.type.nbytes(rows * depth) + found.rhs.type.nbytes(columns * depth)
    bounds = (_LONGEST_SIDE, rows), (_LONGEST_SIDE, columns), (_DEEPEST, depth), (rows * columns * depth, 1)
    bounds_in_bytes = (_MOST_BYTES, operands), (_MOST_BYTES, found.sum.nbytes(rows * columns))
    return bool(found.batch) and unit.expects(*(at_least(*each) for each in bounds + bounds_in_bytes))


def in_memory_order(unit: Unit, access: st.Access | None, axes: Axes, batch: Axes) -> Axes:
    """Slowest first. An axis that moves the access by no stride, as a batch of several may, counts as slow."""

    def stride(axis: st.Axis) -> float:
        slope = offset_of(unit, access).coefficient(axis.name) if access else None
        return abs((slope and unit.hint(slope)) or 0) or (float("inf") if axis in batch else 1 << 62)

    return tuple(sorted(axes, key=lambda axis: -stride(axis)))


@dataclass(frozen=True)
class Tiny:
    """With an `arrangement`, one wave does each `product` on matrix instructions. Else each thread does whole sums."""

    orders: tuple[Axes, ...]  # of each factor's axes in memory
    product: Product
    arrangement: Arrangement | None
    result: st.Expr  # what a wave leaves in LDS: the sums, converted if the epilogue does nothing else

    @staticmethod
    def of(unit: Unit, found: Contraction, has_waves: bool = True) -> "Tiny":
        """For constant lengths."""
        orders, factors, k = [], [], length(found.depth).offset
        for operand, rows in zip(found.factors, (found.rows, found.columns)):
            lead = max(found.reads(operand), key=lambda read: len(st.symbols_of(read)), default=None)
            orders.append(in_memory_order(unit, lead, found.batch + rows + found.depth, found.batch))
            factors.append(Factor(operand.type, length(rows).offset, orders[-1][-1] not in rows))
        lhs, rhs = factors
        plain = Product(lhs, rhs, k, found.sum, unit.target.wave)
        value = found.statement.value
        result = value if isinstance(value, st.Convert) and value.operand == found.result else found.result
        if has_waves and lhs.rows * rhs.rows * k > _FEW_TERMS and min(lhs.rows, rhs.rows, k) > _THIN:
            matrix_unit, fitted = fit_product(unit, plain)
            if isinstance(matrix_unit, RegisterUnit):
                return Tiny(tuple(orders), fitted, matrix_unit.arrange(fitted), result)
        return Tiny(tuple(orders), plain, None, result)

    @property
    def nbytes(self) -> int:
        """Of one product's operands, or of its results if those are more. In LDS they take each other's place."""
        lhs, rhs = self.product.factors
        operands = sum(factor.element.nbytes(factor.rows * self.product.k) for factor in (lhs, rhs))
        return max(operands, self.result.type.nbytes(lhs.rows * rhs.rows))
