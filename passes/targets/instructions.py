"""What a chip's record says of its matrix instructions, and of the LDS reads that feed them."""

from dataclasses import dataclass

from tilekernel.core.elements import Element
from tilekernel.passes.layout.algebra import Digits, Layout

ROW, TERM, COLUMN = 0, 1, 1  # the axes of an operand, and of the sums
SCALE_BLOCK = 32  # the terms that a block-scaled instruction takes one scale for
COARSE_TERMS = 128  # the most that `precision = native` lets an instruction sum in its own precision


@dataclass(frozen=True)
class MatrixInstruction:
    """`C[m, n] += sum(A[m, k] * B[n, k])`. Each layout takes a register's and a lane's number to such a position.

    Without scales, a row may give the terms in any order that A and B share. An operand with no layout stays in LDS.
    The layout of an fp4 operand counts pairs of terms.
    """

    name: str
    unit: str  # the `MatrixUnit` that builds it
    elements: tuple[Element, Element]
    k: int
    a: Layout | None
    b: Layout | None
    c: Layout
    scales: Layout | None = None  # for either operand: the row, and the block of terms, that a lane gives a scale for
    entry: Element = Element.I32  # what an intrinsic wants A and B to be vectors of
    call: tuple[str, ...] = ()  # an intrinsic's arguments: `a`, `b`, `c`, `scale a`, `half a`, ..., or `bits:value`
    is_coarse: bool = False  # it sums in fewer bits than f32 has
    is_signed: bool = False  # it takes only i8, so a u8 is given as 128 less, and the sums are corrected

    @property
    def n(self) -> int:
        return self.c.extents[COLUMN]

    @property
    def picks_scales(self) -> bool:
        """Whether it takes its scales from one half of the lanes, and can be told which."""
        return "half a" in self.call

    @property
    def order(self) -> int:
        """-1 if A is given a product's right factor, so that a lane's sums are neighbours in a row of the result."""
        return -1 if self.c.inputs[0][0].axis == ROW else 1

    @property
    def sums(self) -> Layout:
        """C, over the rows and columns of the product."""
        return self.c if self.order == 1 else self.c.transposed()


@dataclass(frozen=True)
class TransposingRead:
    """A group of lanes reads `terms` terms of as many rows from LDS whose rows are neighbours. Each lane gets one row.

    A lane gives the address of `terms` neighbouring rows of one term, and `lanes` says which.
    """

    name: str  # of its MLIR op
    bits: int  # of an element
    terms: int
    entry: Element  # what its result is a vector of
    lanes: Digits
