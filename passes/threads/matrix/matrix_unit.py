"""What carries out a `tk.mma`: a vendor's matrix instructions, or plain multiply-adds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from tilekernel.core.elements import Element
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import LdsLayout, ThreadLayout
from tilekernel.passes.targets.target import Target


@dataclass(frozen=True)
class Factor:
    """One operand of a product, as it lies in LDS."""

    element: Element
    rows: int  # M for the left one, N for the right
    k_last: bool

    def shape(self, k: int) -> tuple[int, int]:
        return (self.rows, k) if self.k_last else (k, self.rows)


@dataclass(frozen=True)
class Product:
    """A `tk.mma` as plain data. The accumulator may be smaller than the factors' rows, which are then padding."""

    lhs: Factor
    rhs: Factor
    k: int
    sum: Element
    block: int

    @property
    def factors(self) -> tuple[Factor, Factor]:
        return self.lhs, self.rhs

    def padded(self, m: int, n: int, k: int) -> "Product":
        """Each length rounded up to a multiple of the one given."""
        lhs, rhs = (replace(f, rows=f.rows + -f.rows % size) for f, size in zip(self.factors, (m, n)))
        return replace(self, lhs=lhs, rhs=rhs, k=self.k + -self.k % k)

    def without_fp8(self) -> "Product":
        """In a 16-bit type that holds all of both factors' values as normal numbers, as some chips flush the others."""
        if not self.lhs.element.is_fp8:
            return self
        narrow_range = {self.lhs.element, self.rhs.element} <= {Element.F8E4M3FN, Element.F8E4M3FNUZ}
        wider = Element.F16 if narrow_range else Element.BF16
        return replace(self, lhs=replace(self.lhs, element=wider), rhs=replace(self.rhs, element=wider))


@dataclass(frozen=True)
class Accumulator:
    """The attributes that a register tile needs to be the `acc` of a `tk.mma`. See `ops.Tile`."""

    layout: ThreadLayout
    fragment: int | None = None
    slots: tuple[int, ...] = ()


class MatrixUnit(ABC):
    """Apart from `fit`, methods are given only products that `fit` has returned."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @classmethod
    def all_of(cls, unit: Unit) -> list["MatrixUnit"]:
        return [kind(unit.target) for kind in unit.implementations(cls)]

    @abstractmethod
    def fit(self, wanted: Product) -> Product | None:
        """The nearest product that it can do: padded, with exactly converted types, or with a factor turned.

        The result must fit as itself. With `None`, the next unit is asked.
        """

    def prefers_k_last(self, element: Element) -> bool:
        """Whether it is cheaper to transpose a factor once, on its way through registers to LDS, than at each read."""
        return False

    @abstractmethod
    def describe(self, product: Product) -> str:
        """The instruction, for the notes."""

    @abstractmethod
    def accumulator(self, product: Product) -> Accumulator: ...

    def required_layout(self, product: Product, factor: Factor) -> tuple[LdsLayout, int] | None:
        """The layout and the alignment in bytes that a factor's tile must have. With `None`, `layout-lds` chooses."""
        return None

    def reads(self, product: Product) -> tuple[ThreadLayout, ...]:
        """How threads read the two factors' tiles, so that `layout-lds` can avoid bank conflicts."""
        return ()

    @abstractmethod
    def lower(self, scope: Scope, product: Product, mma: ops.Mma) -> None:
        """Builds one thread's code at the insertion point."""


def prefers_k_last(unit: Unit, element: Element) -> bool:
    return MatrixUnit.all_of(unit)[0].prefers_k_last(element)


def fit_product(unit: Unit, wanted: Product) -> tuple[MatrixUnit, Product]:
    return next((each, fitted) for each in MatrixUnit.all_of(unit) if (fitted := each.fit(wanted)))


def unit_of(unit: Unit, operation: Operation) -> tuple[MatrixUnit, Product]:
    """For a `tk.mma`."""
    mma, factors, grid = ops.Mma.of(operation), [], operation
    while not ops.Grid.matches(grid):
        grid = grid.parent
    for operand in (mma.lhs, mma.rhs):
        tile = unit.tile(operand.tile)
        rows, k = tile.shape[-2:][:: 1 if operand.k_last else -1]
        factors.append(Factor(tile.element, rows, operand.k_last))
    product = Product(factors[0], factors[1], k, unit.tile(mma.acc).element, block_size(grid))
    matrix_unit, fitted = fit_product(unit, product)
    if fitted != product:
        raise ValueError(f"{unit.target.name} cannot do {product}; the nearest is {fitted}")
    return matrix_unit, product
