"""The floating-point instructions that each vendor spells differently. They work on vectors."""

from abc import ABC, abstractmethod
from typing import Literal

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip

Approximation = Literal["exp2", "log2", "reciprocal", "sqrt", "rsqrt", "sin", "cos"]


class FloatUnit(ABC):
    accurate_log2: bool  # its relative error stays small near 1

    def __init__(self, unit: Unit) -> None:
        self.target, self.chip = unit.target, Chip.of(unit)

    @classmethod
    def of(cls, unit: Unit) -> "FloatUnit":
        return unit.implementations(cls)[0](unit)

    @abstractmethod
    def approximate(self, function: Approximation, x: Value) -> Value:
        """The chip's own function of f32s, which takes and gives no denormals.

        The reciprocal is good to 1 ulp, and `exp2` and the roots to 2. The others bound only the absolute error.
        """

    def rounded_reciprocal(self, x: Value) -> Value:
        """`1 / x`, correctly rounded, for f32s that are far from the ends of their range."""
        return emit.binary("fdiv", 1.0, x)

    @abstractmethod
    def saturate(self, x: Value) -> Value:
        """f32s clamped to [0, 1], by a modifier of the instruction that made them. NaN gives any value."""

    @abstractmethod
    def truncate(self, x: Value, low: int, high: int) -> Value:
        """f32s as i32s, clamped to a range that f32 holds exactly. NaN gives 0."""

    @abstractmethod
    def pack_fp8(self, x: Value, element: Element, in_range: bool = False) -> Value:
        """Four f32s as an i32 of one of `target.fp8_types`, by the language's rule. `in_range`, none saturates."""

    @abstractmethod
    def unpack_fp8(self, word: Value, element: Element) -> list[Value]:
        """The four f32s of such an i32."""

    def pack_fp4(self, x: Value) -> Value:
        """Up to eight f32s as an i32 of f4e2m1fn, by the language's rule. Only where `target.packs_fp4`."""
        raise NotImplementedError

    def unpack_fp4(self, word: Value) -> list[Value]:
        """The eight f32s of such an i32. Only where `target.unpacks_fp4`."""
        raise NotImplementedError
