"""Expressions that stand outside any assignment: constants, shapes, bounds, conditions and `let`s."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from tilekernel.compiler.check.arithmetic import Value, as_formula, typed
from tilekernel.compiler.check.expressions import Expressions, check_depth
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.functions import FUNCTIONS
from tilekernel.compiler.check.literals import Number
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.positions import Context, Positions
from tilekernel.compiler.check.variables import Variables, reductions_in
from tilekernel.compiler.program import Let
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index
from tilekernel.core.statements import Access, Apply, Convert, Expr, Gather, IndexValue, Scalar
from tilekernel.grammar import limits, syntax

# What a name can stand for whose value is not known yet.
_Data = Buffer | Scalar | Access | Apply | Convert


class Scalars:
    def __init__(self, names: Namespace, facts: Facts) -> None:
        self.names, self.facts = names, facts

    def value(
        self, node: syntax.Expr, wide: bool = False, in_grid: bool = True, for_f64: bool = False
    ) -> tuple[Expr | Number, tuple[Gather, ...]]:
        """A single value, and the gathers that it needs.

        Unless it reads a u64, an integer formula is worked out in i64, and with `wide` so is arithmetic on data.
        """
        context = Context.of(node, self.names, for_f64)
        if not self.reads_u64(node):
            value, formula = self._as_formula(node)
            if formula is not None and not self.facts.overflows_inside(formula):
                return cast(Expr | Number, value), ()
            if wide or formula is not None:
                context = replace(context, wide=True)
        variables = Variables(self.names, value=node if reductions_in(node, self.names) else None)
        positions = Positions(self.names, self.facts, in_grid, variables)
        with positions.outlined(node.span):
            value = Expressions(positions, "let").value(node, (), context)
            check_depth(value, limits.OPERATION_DEPTH, node.span)
            if isinstance(value, Number):
                return value, ()
            (value,), gathers = positions.finished(positions.own_axes(), typed(value, node.span))
        return value, gathers

    def _as_formula(self, node: syntax.Expr) -> tuple[Value, Index | None]:
        try:
            value = self._expressions().value(node, (), Context(in_subscript=True, wide=True))
        except CompileError:
            return 0, None  # the ordinary rules may take it, and if not, theirs is the error to give
        return value, as_formula(value)

    def reads_u64(self, node: syntax.Expr) -> bool:
        """Whether a u64 scalar, tensor or tile is an operand in `node`. One in a subscript is not."""
        meanings = (self.names.peek(part.name) for part in _outside_subscripts(node) if isinstance(part, syntax.Read))
        return any(isinstance(meaning, _Data) and meaning.type is Element.U64 for meaning in meanings)

    def may_be_negative(self, node: syntax.Expr) -> bool:
        """Whether `node` subtracts, converts, or has an operand that may be negative."""
        return any(map(self._has_sign, _outside_subscripts(node)))

    def _has_sign(self, part: syntax.Node) -> bool:
        match part:
            case syntax.Read() if isinstance(meaning := self.names.peek(part.name), _Data):
                return meaning.type.kind == "signed"
            case syntax.Read() | syntax.Number():
                formula = self._as_formula(part)[1]
                return formula is not None and not self.facts.is_nonnegative(formula)
            case syntax.Chain():
                return any(operator.text == "-" for operator, _ in part.rest)
            case syntax.Call():
                return part.name not in FUNCTIONS
        return isinstance(part, syntax.Unary)

    def shared(self, name: str, value: Expr, gathers: tuple[Gather, ...], span: Span) -> Let:
        """Declares a scalar that a workgroup works out once."""
        if value.type.is_integer:
            self.facts.add_integer(name, value.type)
        return Let(name, value, gathers, span)

    def index(self, node: syntax.Expr) -> tuple[Index, tuple[Gather, ...]]:
        """An integer, and the parts of it that come from data."""
        expressions = self._expressions()
        index = expressions.index(node, Context())
        return index, expressions.positions.finished((), IndexValue(index))[1]

    def at_launch(self, node: syntax.Expr, what: str) -> Index:
        index, gathers = self.index(node)
        if gathers:
            message = f"{what} must be known at launch: integer arithmetic on sizes, integer scalars and constants"
            raise CompileError(message, node.span)
        return index

    def constant(self, node: syntax.Expr) -> int:
        value = self.index(node)[0].constant
        if value is None:
            raise CompileError(f"`{node}` must be a constant", node.span)
        return value

    def _expressions(self) -> Expressions:
        return Expressions(Positions(self.names, self.facts, in_grid=True, variables=Variables(self.names)))


def _outside_subscripts(node: syntax.Node) -> Iterator[syntax.Node]:
    pending = [node]
    while pending:
        yield (part := pending.pop())
        pending += () if isinstance(part, syntax.Read) else part.children
