"""Expressions that stand outside any assignment: constants, shapes, bounds, conditions and `let`s."""

from tilekernel.compiler.check.arithmetic import Value, as_formula
from tilekernel.compiler.check.expressions import Expressions, check_depth
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.positions import Context, Positions
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index
from tilekernel.core.statements import Gather, Scalar, transform
from tilekernel.grammar import limits, syntax


class Scalars:
    def __init__(self, names: Namespace, facts: Facts) -> None:
        self.names, self.facts = names, facts

    def value(self, node: syntax.Expr) -> tuple[Value, tuple[Gather, ...]]:
        """A single value, and the gathers that it needs. An integer formula is worked out in i64."""
        meanings = (self.names.peek(part.name) for part in node.walk() if isinstance(part, syntax.Read))
        if not any(isinstance(meaning, Scalar) and meaning.type is Element.U64 for meaning in meanings):
            try:
                value = self._expressions().value(node, (), Context(wide=True))
            except CompileError:
                pass  # the ordinary rules may take it, and if not, theirs is the error to give
            else:
                if as_formula(value) is not None:
                    return value, ()
        expressions = self._expressions()
        value = expressions.value(node, (), Context())
        check_depth(value, limits.OPERATION_DEPTH, node.span)
        if isinstance(value, int | float):
            return value, ()
        prune = expressions.positions.without_proven_limits
        gathers = tuple(Gather(gather.name, transform(gather.value, prune)) for gather in expressions.positions.gathers)
        return transform(value, prune), gathers

    def index(self, node: syntax.Expr) -> tuple[Index, tuple[Gather, ...]]:
        """An integer, and the parts of it that come from data."""
        expressions = self._expressions()
        index = expressions.index(node, Context())
        prune = expressions.positions.without_proven_limits
        return index, tuple(Gather(g.name, transform(g.value, prune)) for g in expressions.positions.gathers)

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
        return Expressions(Positions(self.names, self.facts, in_grid=True, variables={}))
