"""One statement's positions: its index variables, its gathers, and how each subscript is kept within its axis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilekernel.compiler.check import formulas
from tilekernel.compiler.check.arithmetic import Value, as_formula, converted, type_of
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import NUMBERS, Namespace
from tilekernel.compiler.check.outline import Symbol
from tilekernel.compiler.check.views import limits_within
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, equal, symbol
from tilekernel.core.records import BoundsCheck
from tilekernel.core.statements import Access, Apply, Axis, Convert, Expr, Gather, IndexValue, Pad
from tilekernel.grammar import limits, syntax


@dataclass(frozen=True)
class Context:
    """Where in its statement an expression stands."""

    padded: bool = False
    in_arm: bool = False
    in_product: bool = False
    in_join: bool = False
    in_subscript: bool = False
    wide: bool = False  # every integer is an i64


def index_variables(names: Namespace, *roots: syntax.Node) -> dict[str, Span]:
    """The undeclared names in subscripts, and where each first stands."""
    found: dict[str, Span] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, in_subscript = pending.pop()
        if isinstance(node, syntax.Read):
            if in_subscript and not node.brackets and node.name not in names and node.name not in NUMBERS:
                found.setdefault(node.name, node.span)
            in_subscript = True
        pending.extend((child, in_subscript) for child in reversed(node.children))
    if len(found) > limits.INDEX_VARIABLES:
        raise CompileError(f"a statement may have at most {limits.INDEX_VARIABLES} index variables", roots[0].span)
    return found


class Positions:
    def __init__(self, names: Namespace, facts: Facts, in_grid: bool, variables: dict[str, Span]) -> None:
        self.names, self.facts, self.in_grid = names, facts, in_grid
        self.variables = variables
        self.symbols = {name: names.axis(name) for name in variables}
        for name in self.symbols.values():
            facts.add_axis(name, None)
        self._extents: dict[str, tuple[Index, syntax.Read]] = {}
        self._gathers: dict[Expr, str] = {}
        self._checks: list[tuple[BoundsCheck, bool]] = []

    @property
    def gathers(self) -> tuple[Gather, ...]:
        return tuple(Gather(name, value) for value, name in self._gathers.items())

    def index(self, value: Value, node: syntax.Expr) -> Index:
        """`value` as a position. The parts of it that are not integer arithmetic become gathers."""
        element = type_of(value)
        if element.is_float or element.is_complex:
            hint = "; `/` gives a real, while `//` rounds the quotient down" if "/" in str(node).split() else ""
            raise CompileError(f"`{node}` must be an integer, but is {element}{hint}", node.span)
        index = as_formula(value) if isinstance(value, int | float) else self._split(value, node.span)
        if index is None:
            raise CompileError(formulas.TOO_LARGE, node.span)
        return index

    def _split(self, value: Expr, span: Span) -> Index:
        if (index := as_formula(value)) is not None:
            return index
        if isinstance(value, Convert) and _is_integral(value.operand):
            if value.type is Element.I64:
                return self._split(value.operand, span)
            if value.type is Element.BOOL:
                return 1 - equal(self._split(value.operand, span), 0)
        if isinstance(value, Apply) and _is_index_arithmetic(value):
            operands = []
            for operand in value.operands:
                operands.append(self._split(operand, span))
            if (index := formulas.apply(value.op, *operands)) is None:
                raise CompileError(formulas.TOO_LARGE, span)
            return index
        gathered = converted(value, Element.I32, span) if value.type is Element.BOOL else value
        if gathered not in self._gathers:
            self._gathers[gathered] = self.names.generated("gather")
            self.facts.add_integer(self._gathers[gathered], value.type)
        return symbol(self._gathers[gathered])

    def confine(
        self, read: syntax.Read, node: syntax.Expr, position: Index, extent: Index, context: Context
    ) -> tuple[Index, ...]:
        if isinstance(node, syntax.Read) and node.name in self.variables and not context.padded:
            first, first_read = self._extents.setdefault(node.name, (extent, read))
            if not self.facts.are_equal(first, extent):
                lengths = f"{first} in `{first_read}` and {extent} in `{read}`"
                self.facts.require_equal(first, extent, f"`{node}` must have one length, but has {lengths}", node.span)
            return ()
        gathered = not position.symbols.isdisjoint(self._gathers.values())
        if self.in_grid or context.padded or context.in_arm or gathered or not self.facts.known_at_launch(extent):
            return limits_within(position, extent)
        self._checks.append(
            (BoundsCheck(read.name, str(node), position, extent, (), (), node.span), context.in_product)
        )
        return ()

    def variable_axis(self, name: str) -> Axis:
        span = self.variables[name]
        if name not in self._extents:
            hint = self.names.suggestion(name, self.variables)
            message = f"`{name}` is not declared, and as an index variable it has no length: it never stands alone"
            raise CompileError(f"{message} in a subscript outside `pad`{hint}", span)
        return self.axis(self.symbols[name], self._extents[name][0], span)

    def variable_symbols(self, statement: Span) -> Iterator[Symbol]:
        """Each index variable for the outline, with its length if that is known by now."""
        for name, span in self.variables.items():
            length = self._extents[name][0] if name in self._extents else None
            yield Symbol(name, "index variable", span, statement, IndexValue(symbol(self.symbols[name])), length)

    def axis(self, name: str, extent: Index, span: Span) -> Axis:
        if not extent.symbols.isdisjoint([*self._gathers.values(), *self.symbols.values()]):
            hint = "name it with `let` first" if self.in_grid else "inside a `grid`, it can come from a `let`"
            raise CompileError(f"the length of this axis depends on data or on an index variable; {hint}", span)
        self.facts.add_axis(name, extent)
        return Axis(name, extent)

    def without_proven_limits(self, node: Expr) -> Expr:
        """A rule for `transform`, once every axis is known."""
        if isinstance(node, Access | Pad) and node.limits:
            needed = (limit for limit in dict.fromkeys(node.limits) if not self.facts.is_nonnegative(limit))
            return replace(node, limits=tuple(needed))
        return node

    def check_bounds(self, axes: tuple[Axis, ...], summed: tuple[Axis, ...]) -> None:
        """Hands the launch each computed position that is not clearly inside, or outside, its axis."""
        for check, in_product in dict.fromkeys(self._checks):
            if not all(map(self.facts.is_nonnegative, limits_within(check.position, check.extent))):
                check = replace(check, axes=axes + summed * in_product)
                _refuse_if_always_outside(check)
                self.facts.bounds.append(check)


def _is_integral(value: Expr) -> bool:
    return value.type.is_integer or value.type is Element.BOOL


def _is_index_arithmetic(value: Apply) -> bool:
    if value.op == "where":
        # A read in the arm that is not chosen must not put the position out of range, as a gather of it would.
        return all(as_formula(arm) is not None for arm in value.operands[1:])
    return value.operands[0].type is Element.I64


def _refuse_if_always_outside(check: BoundsCheck) -> None:
    """Tries the corners where a position that is linear in the axes is lowest and highest."""
    lengths = {axis.name: axis.extent.constant for axis in check.axes}
    extent = check.extent.constant
    used = sorted(check.position.symbols)
    if extent is None or 0 in lengths.values() or not all(lengths.get(name) for name in used):
        return
    rising = {name: (check.position.coefficient(name) or Index.of(1)).offset > 0 for name in used}
    for highest in (False, True):
        corner = {name: (lengths[name] or 1) - 1 if rising[name] == highest else 0 for name in used}
        if not 0 <= (position := check.position.evaluate(corner)) < extent:
            at = " at " + ", ".join(f"{name.split('.')[0]} = {value}" for name, value in corner.items()) if used else ""
            message = f"`{check.subscript}` leaves an axis of `{check.tensor}` of length {extent}"
            raise CompileError(f"{message}: it is position {position}{at}", check.span)
