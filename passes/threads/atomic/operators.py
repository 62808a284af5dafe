"""The operators of `atomic`, for combining updates before they reach memory. `sub` is `add` of the negated value."""

import math
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit


@dataclass(frozen=True)
class Operator:
    """Works on partial results, of type `element`."""

    name: str
    element: Element

    @staticmethod
    def of(statement: st.Statement) -> "Operator":
        """16-bit floats are combined in f32."""
        assert statement.combine is not None
        element = statement.target.type
        return Operator(statement.combine.replace("sub", "add"), Element.F32 if element.bits == 16 else element)

    @property
    def skips_nan(self) -> bool:
        return self.element.is_float and self.name != "add"

    @property
    def identity(self) -> st.Constant:
        """The update that changes nothing."""
        if not self.element.is_integer:
            return st.Constant(math.nan if self.skips_nan else -0.0, self.element)
        low = -(1 << self.element.bits - 1) if self.element.is_signed else 0
        high = low + (1 << self.element.bits) - 1
        return st.Constant({"min": high, "max": low, "and": high | low}.get(self.name, 0), self.element)

    def expression(self, total: st.Expr, update: st.Expr) -> st.Expr:
        if not self.skips_nan:
            return st.Apply(self.name, (total, update), self.element)
        # The language's `min` and `max` pass NaN on, and the atomic ones do not.
        better = st.Apply("lt" if self.name == "min" else "gt", (update, total), Element.BOOL)
        empty = st.Apply("ne", (total, total), Element.BOOL)
        return st.Apply(
            "where", (empty, update, st.Apply("where", (better, update, total), self.element)), self.element
        )

    def fold(self, total: Value, update: Value) -> Value:
        """`expression`, on values in which any NaN is quiet."""
        if not self.element.is_integer:
            return emit.binary(f"intr.{self.name}num" if self.skips_nan else "fadd", total, update)
        sign = "s" if self.element.is_signed else "u"
        return emit.binary(f"intr.{sign}{self.name}" if self.name in ("min", "max") else self.name, total, update)

    def changes(self, update: Value) -> Value:
        """An i1: whether `update` is not the identity."""
        if self.skips_nan:
            return emit.compare("ord", update, update)
        if self.element.is_complex:
            return emit.any_of(emit.compare("une", update, 0.0))
        word = emit.integer(self.element.bits)
        identity = emit.constant(update.type, self.identity.value)
        return emit.compare("ne", emit.bitcast(update, word), emit.bitcast(identity, word))
