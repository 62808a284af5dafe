"""What carries out a `tk.mma`: a vendor's matrix instructions, or plain multiply-adds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import Blocks
from tilekernel.passes.layout.codings import Coding
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.instructions import SCALE_BLOCK, MatrixInstruction
from tilekernel.passes.targets.target import Target
from tilekernel.passes.targets.tilings import THIN
from tilekernel.passes.threads.code.fragments import Fragments


@dataclass(frozen=True)
class Factor:
    """One operand of a product, as it lies in LDS or, if it is `in_registers`, as it is worked out there."""

    element: Element
    rows: int  # M for the left one, N for the right
    k_last: bool
    in_registers: bool = False  # only ever the left one
    turned: bool = False  # it is transposed on its way to LDS
    coding: Coding | None = None  # it travels as it is stored, and each thread takes its terms out of that

    @property
    def is_unpacked(self) -> bool:
        """Whether threads work its terms out from narrower codes."""
        return self.coding is not None and (self.coding.kind is not self.stored or self.coding.group > 0)

    def nbytes(self, k: int) -> int:
        return (self.coding.kind if self.coding else self.stored).nbytes(self.rows * self._terms(k))

    def _terms(self, k: int) -> int:
        return k * self.element.bits // self.stored.bits

    @property
    def stored(self) -> Element:
        """The type of its tiles. Those of fp4 hold two terms in each byte, and are `k_last`."""
        return Element.U8 if self.element.is_packed else self.element

    def shape(self, k: int) -> tuple[int, int]:
        return (self.rows, self._terms(k)) if self.k_last else (self._terms(k), self.rows)


@dataclass(frozen=True)
class Product:
    """A product of two tiles, as plain data. The sums may be fewer than the factors' rows, which are then padding."""

    lhs: Factor
    rhs: Factor
    k: int
    sum: Element
    block: int
    whole_rows: bool = False  # each wave has whole rows of the sums, as it must if they are another product's operand
    run: int | None = None  # how many neighbouring terms a lane already holds of a factor in registers
    scaled: bool = False  # the instruction applies block scales
    promoted: bool = False  # the instructions start from zero, and their sums are then added; see `tiles/promotions.py`
    native: bool = False  # `precision = native`
    invariant: bool = False  # a coding may not change the order in which terms are summed

    @property
    def factors(self) -> tuple[Factor, Factor]:
        return self.lhs, self.rhs

    def shape_of_scales(self, side: int, target: Target) -> tuple[int, int]:
        """In LDS. Where masked loads are free, further rows give every thread a word, so that none needs a branch."""
        blocks, rows = self.k // SCALE_BLOCK, self.factors[side].rows
        return rows + -rows % max(4 * self.block // blocks, 1) * ("buffer" in target.engines), blocks

    def padded(self, m: int, n: int, k: int) -> "Product":
        """Each length rounded up to a multiple of the one given."""
        lhs, rhs = (replace(f, rows=f.rows + -f.rows % size) for f, size in zip(self.factors, (m, n)))
        return replace(self, lhs=lhs, rhs=rhs, k=self.k + -self.k % k)

    def through_lds(self) -> "Product":
        """The same for a unit that cannot keep a chain of products in registers."""
        return replace(self, lhs=replace(self.lhs, in_registers=False), whole_rows=False, run=None)

    def without_fp8(self) -> "Product":
        """In a 16-bit type that holds all of both factors' values as normal numbers, as some chips flush the others."""
        if not self.lhs.element.is_fp8:
            return self
        narrow_range = {self.lhs.element, self.rhs.element} <= {Element.F8E4M3FN, Element.F8E4M3FNUZ}
        wider = Element.F16 if narrow_range else Element.BF16
        return replace(self, lhs=replace(self.lhs, element=wider), rhs=replace(self.rhs, element=wider))


@dataclass(frozen=True)
class Feed:
    """How a factor reaches the instruction: from registers in `layout`, or else straight from LDS.

    `layout` covers the terms of one `tk.mma`, or all of them if the factor is `in_registers`.
    """

    layout: ThreadLayout | None = None
    transposing: str | None = None  # the LDS read that fills the registers, if it is not a plain one
    lds_layout: LdsLayout | None = None  # with none, `layout-lds` chooses
    alignment: int = 16
    past_lds: bool = False  # its codes are loaded straight into the registers that need them
    read_early: bool = False  # all of its codes are read from LDS before the first slab is unpacked


@dataclass(frozen=True)
class Arrangement:
    """How a workgroup does a product: as one `tk.mma` for each `depth` terms, into sums with the layout `sums`."""

    instruction: str
    description: str  # for the notes
    sums: ThreadLayout
    depth: int
    feeds: tuple[Feed, ...] = (Feed(), Feed())
    scales: tuple[ThreadLayout, ...] = ()  # of each factor's, in one `tk.mma`


class MatrixUnit(ABC):
    """Apart from `fit`, methods are given only products that `fit` has returned."""

    name: ClassVar[str]  # the `unit` of its rows in the chip's record
    unpacks_both: ClassVar[bool] = False  # factors of a thin product, as converting one would cost the other its engine

    def __init__(self, unit: Unit) -> None:
        self.unit, self.target = unit, unit.target

    @classmethod
    def all_of(cls, unit: Unit) -> list["MatrixUnit"]:
        return [kind(unit) for kind in unit.implementations(cls)]

    @classmethod
    def of(cls, unit: Unit, mma: ops.Mma) -> "MatrixUnit":
        """The one whose instruction the op names."""
        rows = unit.target.matrix_instructions
        name = next((row.unit for row in rows if row.name == mma.instruction), mma.instruction)
        if found := next((each for each in cls.all_of(unit) if each.name == name), None):
            return found
        raise CompileError(f"{unit.target.name} has no matrix instruction {mma.instruction}")

    def instructions(self, lhs: Element, rhs: Element, scaled: bool = False) -> list[MatrixInstruction]:
        rows = (row for row in self.target.matrix_instructions if bool(row.scales) == scaled)
        return [row for row in rows if row.unit == self.name and row.elements[:: row.order] == (lhs, rhs)]

    def instruction_of(self, mma: ops.Mma) -> MatrixInstruction:
        stored = (self.unit.tile(operand.tile).element for operand in (mma.lhs, mma.rhs))
        lhs, rhs = (Element.F4E2M1FN if mma.is_scaled and each is Element.U8 else each for each in stored)
        return next(row for row in self.instructions(lhs, rhs, mma.is_scaled) if row.name == mma.instruction)

    @abstractmethod
    def fit(self, wanted: Product) -> Product | None:
        """The nearest product that it can do: padded, with exactly converted types, or with a factor turned or in LDS.

        The result must fit as itself. With `None`, the next unit is asked.
        """

    def prefers_k_last(self, element: Element) -> bool:
        """Whether it is cheaper to transpose a factor once, on its way through registers to LDS, than at each read."""
        return False

    @abstractmethod
    def arrange(self, product: Product) -> Arrangement: ...

    def refusal(self, product: Product, side: int) -> str:
        """In a few words, why a factor cannot keep its coding. Empty if it can."""
        factor, other = product.factors[side], product.factors[1 - side]
        if factor.is_unpacked and other.is_unpacked:
            is_thin = min(factor.rows, other.rows) <= THIN and not product.invariant
            if not (is_thin and (self.unpacks_both or (factor.rows, side) > (other.rows, 1 - side))):
                return "both operands are narrow, and several waves would unpack each term"
        if (slab := self.arrange(product).feeds[side].layout) is None:
            return f"{self.name} reads its {('left', 'right')[side]} operand from LDS"
        assert factor.coding is not None
        return "" if factor.coding.feeds(slab) else "this tile does not divide into whole words and whole instructions"

    def reads(self, mma: ops.Mma) -> tuple[Blocks, ...]:
        """How threads read the two operands, if the op has them read LDS themselves."""
        return ()

    @abstractmethod
    def lower(self, scope: Scope, mma: ops.Mma, fragments: Fragments) -> None:
        """Builds one thread's code at the insertion point."""


def prefers_k_last(unit: Unit, element: Element) -> bool:
    return MatrixUnit.all_of(unit)[0].prefers_k_last(element)


def with_codings(unit: Unit, plain: Product, codings: Sequence[Coding | None]) -> tuple[Product, list[str]]:
    """With those of the factors' codings that the matrix unit takes. Also says why it refuses each of the others."""
    refusals = ["", ""]
    while any(codings):
        lhs, rhs = (replace(f, coding=c, k_last=c.is_k_last) if c else f for f, c in zip(plain.factors, codings))
        matrix_unit, fitted = fit_product(unit, coded := replace(plain, lhs=lhs, rhs=rhs))
        further = [matrix_unit.refusal(fitted, side) if coding else "" for side, coding in enumerate(codings)]
        if not any(further):
            return coded, refusals
        refusals = [old or new for old, new in zip(refusals, further)]
        codings = [None if refusal else coding for refusal, coding in zip(refusals, codings)]
    return plain, refusals


def fit_product(unit: Unit, wanted: Product) -> tuple[MatrixUnit, Product]:
    return next((each, fitted) for each in MatrixUnit.all_of(unit) if (fitted := each.fit(wanted)))
