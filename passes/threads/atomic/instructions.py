"""The instructions that atomics need and that each vendor spells differently."""

from abc import ABC, abstractmethod

from mlir.dialects import llvm

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import symbol
from tilekernel.passes.ir.dialect import Operation, Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.atomic.operators import Operator
from tilekernel.passes.threads.atomic.policy import Policy
from tilekernel.passes.threads.code.chip import Chip, Place


class AtomicInstructions(ABC):
    """`combine` is never `sub`."""

    def __init__(self, unit: Unit) -> None:
        self.chip = Chip.of(unit)

    @classmethod
    def of(cls, unit: Unit) -> "AtomicInstructions":
        return unit.implementations(cls)[0](unit)

    @abstractmethod
    def widest(self, combine: str, element: Element, space: str) -> int:
        """How many neighbouring elements one update can take, if they are aligned to their whole width."""

    def elements_at_once(self, combine: str, element: Element, space: str) -> int:
        """As `widest`, for complex numbers too."""
        return max(self.widest(combine, element.part, space) * element.part.bits // element.bits, 1)

    @abstractmethod
    def update(self, combine: str, element: Element, place: Place, value: Value, policy: Policy) -> None:
        """A relaxed atomic on one element or a vector of them."""

    @abstractmethod
    def fetch(self, combine: str, element: Element, place: Place, value: Value, policy: Policy) -> Value:
        """A relaxed atomic on one element, which gives what that held."""

    @abstractmethod
    def ballot(self, condition: Value) -> Value:
        """An integer with one bit for each lane. Every lane of the wave must run it."""

    def _read_modify_write(self, combine: str, element: Element, place: Place, value: Value, scope: str) -> Operation:
        """LLVM makes this a compare-and-swap loop where it knows of no instruction that is safe."""
        if combine in ("and", "or", "xor"):
            name = f"_{combine}"
        else:
            name = ("f" if element.is_float else "" if element.is_signed or combine == "add" else "u") + combine
        return llvm.AtomicRMWOp(
            llvm.AtomicBinOp[name],
            place.address(),
            value,
            llvm.AtomicOrdering.monotonic,
            syncscope=self.chip.syncscope(scope),
            alignment=place.alignment,
        )


def atomic_width(scope: Scope, statement: st.Statement, name: str) -> int:
    """How many points along the axis `name`, on which the target is dense, should make one update."""
    unit, target = scope.unit, statement.target
    space = unit.space(target.buffer)
    width = AtomicInstructions.of(unit).elements_at_once(Operator.of(statement).name, target.type, space)
    if space == "global":
        tensor = unit.tensor(target.buffer)
        offset = tensor.misalignment + tensor.offset(target.at)
        backwards = offset.coefficient(name) == -1
        while target.type.nbytes(width) > 4 and not scope.divides(
            width, scope.simplify(offset.substitute({name: symbol(name) * width + (width - 1) * backwards}))
        ):
            width //= 2
    return width
