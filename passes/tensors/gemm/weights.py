"""Decides which factors of a product travel as they are stored: for one tile, and ahead of planning for any."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.passes.ir.scope import DEFAULT_BLOCK, Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.tilings import THIN
from tilekernel.passes.tensors.axes import Axes, is_dense, length, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction, End
from tilekernel.passes.tensors.gemm.quantised import ROW, TERM, Quantised
from tilekernel.passes.tensors.gemm.scaling import run_along
from tilekernel.passes.threads.matrix.matrix_unit import Factor, Product, fit_product, with_codings

TYPICAL_SIDE = 128  # of a tile, along all three axes
_CORNER = "corner.row", "corner.term"

# Gives a factor and its gathers from its side, and the row and the term within a tile.
Part = Callable[[int, Index, Index], tuple[st.Expr, tuple[st.Gather, ...]]]


@dataclass(frozen=True)
class CodedProduct:
    """`product` has the codings that the chip takes. A string in `factors` says why one has none."""

    product: Product
    factors: tuple[Quantised | str | None, ...]
    gathers: tuple[tuple[st.Gather, ...], ...]

    @staticmethod
    def of(scope: Scope, plain: Product, part: Part, obstacle: str = "") -> "CodedProduct":
        """With an `obstacle`, no factor keeps its coding. May add guards."""
        found, gathers = [], []
        for side, fitted in enumerate(fit_product(scope.unit, plain)[1].factors):
            axes = st.Axis(ROW, Index.of(plain.factors[side].rows)), st.Axis(TERM, Index.of(plain.k))
            operand, needed = part(side, symbol(ROW), symbol(TERM))
            quantised = Quantised.of(scope, operand, needed, axes, fitted.element)
            found.append(quantised and (obstacle or quantised))
            gathers.append(needed)
        codings = [each.coding if isinstance(each, Quantised) else None for each in found]
        product, refusals = with_codings(scope.unit, plain, codings)
        return CodedProduct(product, tuple(no or each for no, each in zip(refusals, found)), tuple(gathers))


def are_stored_alike(unit: Unit, products: Sequence[Contraction]) -> bool:
    """Products whose sums meet need them in one layout, which depends on how the factors travel."""

    def storage(found: Contraction, factor: st.Expr) -> list[object]:
        reads = [read for read in found.reads(factor) if unit.space(read.buffer) == "global"]
        runs = [
            [run_along(replace(read, limits=()), (), found.depth), *(is_dense(unit, read, a) for a in found.depth)]
            for read in reads
        ]
        return [runs, [(unit.tensor(read.buffer).packed, read.type, len(read.at)) for read in reads]]

    ways = [[storage(found, factor) for factor in found.factors] for found in products]
    return all(way == ways[0] for way in ways)


def coded_anywhere(unit: Unit, found: Contraction, outer: Axes, plain: Product) -> CodedProduct:
    """For any tile of a whole-tensor product, at any position along the axes `outer`."""
    counts = {
        f"{_CORNER[0]}{side}": ceildiv(length(rows), plain.factors[side].rows)
        for side, rows in enumerate((found.rows, found.columns))
    }
    counts[_CORNER[1]] = ceildiv(length(found.depth), plain.k)

    def part(side: int, row: Index, term: Index) -> tuple[st.Expr, tuple[st.Gather, ...]]:
        rows = (found.rows, found.columns)[side]
        row, term = row + symbol(f"{_CORNER[0]}{side}") * plain.factors[side].rows, term + symbol(_CORNER[1]) * plain.k
        positions = unflattened(row, rows) | unflattened(term, found.depth)
        return found.part(found.factors[side], positions, End(rows, row), End(found.depth, term))

    return CodedProduct.of(Scope(unit, counts).within(found.batch + outer), plain, part)


def coded_sides(unit: Unit, found: Contraction, outer: Axes, typical: Product) -> dict[int, Factor]:
    """By side, the factors that would travel as stored in a suitable tile. The one with the weights comes first."""
    sides = [side for side, each in enumerate(coded_anywhere(unit, found, outer, typical).factors) if each]
    lengths = length(found.rows), length(found.columns)
    if len(sides) == 2 and not unit.expects_at_most(lengths[1], lengths[0]):
        sides.reverse()
    if not sides:
        return {}
    first = sides[0]
    weights, other = typical.factors[first], typical.factors[1 - first]
    if len(sides) == 2 and unit.expects_at_most(lengths[1 - first], THIN):
        other = replace(other, rows=THIN)
    suitable = replace(typical, lhs=weights, rhs=other, block=DEFAULT_BLOCK)
    coded = coded_anywhere(unit, found.swapped() if first else found, outer, suitable).product
    return {
        side: factor for side, factor in zip((first, 1 - first), fit_product(unit, coded)[1].factors) if factor.coding
    }
