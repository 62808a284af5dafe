"""The floating-point instructions that each vendor spells differently. All take and give vectors."""

from abc import ABC, abstractmethod
from typing import Literal

from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.unit import Unit

Approximation = Literal["exp2", "log2", "reciprocal", "sqrt", "rsqrt", "sin", "cos"]


class FloatUnit(ABC):
    accurate_log2: bool  # its relative error stays small near 1

    def __init__(self, unit: Unit) -> None:
        self.target = unit.target

    @classmethod
    def of(cls, unit: Unit) -> "FloatUnit":
        return unit.implementations(cls)[0](unit)

    @abstractmethod
    def approximate(self, function: Approximation, x: Value) -> Value:
        """The chip's own function of f32s, which takes and gives no denormals.

        The reciprocal is good to 1 ulp, and `exp2` and the roots to 2. The others bound only the absolute error.
        """

    @abstractmethod
    def saturate(self, x: Value) -> Value:
        """f32s clamped to [0, 1], by a modifier of the instruction that made them. NaN gives any value."""
