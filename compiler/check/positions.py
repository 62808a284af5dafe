"""One statement's positions: its index variables, its gathers, and how each subscript is kept within its axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tilekernel.compiler.check import formulas
from tilekernel.compiler.check.arithmetic import Value, Widths, as_formula, converted, type_of, typed
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.literals import Number
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Buffer, Symbol
from tilekernel.compiler.check.variables import Variable, Variables, check_count
from tilekernel.compiler.check.views import limits_within
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, equal, symbol
from tilekernel.core.records import BoundsCheck
from tilekernel.core.statements import (
    Access,
    Apply,
    Axis,
    Convert,
    Dot,
    Expr,
    Gather,
    IndexValue,
    Pad,
    Reduce,
    gathers_for,
    map_own_indices,
    symbols_of,
    transform,
    transform_all,
    walk,
)
from tilekernel.grammar import syntax


@dataclass(frozen=True)
class Context(Widths):
    """Where in its statement an expression stands."""

    padded: bool = False
    watcher: syntax.Expr | None = None  # the `pad`, or the read or `where`, to which it matters if a read is outside
    in_arm: bool = False
    within: tuple[syntax.Expr, ...] = ()  # the products and reductions around it
    in_join: bool = False
    in_subscript: bool = False

    @staticmethod
    def of(statement: syntax.Node, names: Namespace) -> Context:
        """At the top of a statement."""
        meanings = (names.peek(part.name) for part in statement.walk() if isinstance(part, syntax.Read))
        types = {meaning.type.part for meaning in meanings if isinstance(meaning, Buffer | Expr)}
        return Context(double=Element.F64 in types)


class Positions:
    def __init__(self, names: Namespace, facts: Facts, in_grid: bool, variables: Variables) -> None:
        self.names, self.facts, self.in_grid, self.variables = names, facts, in_grid, variables
        self.symbols: dict[Variable, str] = {}
        for variable in variables:
            name = names.axis(variable.name)
            self.symbols[variable] = names.generated(variable.name) if name in self.symbols.values() else name
            facts.add_axis(self.symbols[variable], None)
        self._extents: dict[Variable, tuple[Index, syntax.Node]] = {}
        self._padded: dict[Variable, list[tuple[Index, syntax.Read, Span]]] = defaultdict(list)
        self._reduced: dict[syntax.Expr, tuple[Axis, ...]] = {}
        self._matmul_axes: dict[tuple[int, Index], Axis] = {}
        self._gathers: dict[Expr, str] = {}
        self._indices: dict[Expr, Index] = {}
        self._checks: list[tuple[BoundsCheck, tuple[syntax.Expr, ...]]] = []

    def index(self, value: Value, node: syntax.Expr) -> Index:
        """`value` as a position. The parts of it that are not integer arithmetic become gathers."""
        element = type_of(value)
        if element.is_float or element.is_complex:
            hint = "; `/` gives a real, while `//` rounds the quotient down" if "/" in str(node).split() else ""
            raise CompileError(f"`{node}` must be an integer, but is {element}{hint}", node.span)
        index = as_formula(value) if isinstance(value, Number) else self._split(typed(value, node.span), node.span)
        if index is None:
            raise CompileError(formulas.TOO_LARGE, node.span)
        return index

    def _split(self, value: Expr, span: Span) -> Index:
        if value not in self._indices:
            self._indices[value] = self._split_anew(value, span)
        return self._indices[value]

    def _split_anew(self, value: Expr, span: Span) -> Index:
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
        if isinstance(node, syntax.Read) and (variable := self.variables.by_use.get(node)):
            if not context.padded:
                self.give_length(variable, extent, read, node.span)
                return ()
            self._padded[variable].append((extent, read, node.span))
        gathered = not position.symbols.isdisjoint(self._gathers.values())
        if self.in_grid or context.padded or context.in_arm or gathered or not self.facts.known_at_launch(extent):
            return limits_within(position, extent)
        self._checks.append((BoundsCheck(read.name, str(node), position, extent, (), (), node.span), context.within))
        return ()

    def doubtful_gathers(self, access: Access) -> list[Expr]:
        """The values in the position of `access` that may themselves be read outside their tensors."""
        names, gathered = symbols_of(access), set(self._gathers.values())
        return [
            value
            for value, name in self._gathers.items()
            if name in names
            and (symbols_of(value) & gathered or any(isinstance(part, Access) and part.limits for part in walk(value)))
        ]

    def give_length(self, variable: Variable, extent: Index, source: syntax.Node, span: Span | None = None) -> None:
        first, first_source = self._extents.setdefault(variable, (extent, source))
        if not self.facts.are_equal(first, extent):
            lengths = f"{first} in `{first_source}` and {extent} in `{source}`"
            message = f"`{variable.name}` must have one length, but has {lengths}"
            self.facts.require_equal(first, extent, message, span or source.span)

    def has_length(self, variable: Variable) -> bool:
        return variable in self._extents or variable in self._padded

    def own_axes(self, accumulates: bool = False) -> tuple[Axis, ...]:
        """The axes of the statement's own variables, once all of it has been seen."""
        axes = tuple(map(self._variable_axis, self.variables.by_reduction[None]))
        for variable in () if accumulates else self.variables.unwritten:
            reason = "only a reduction such as `sum`, a `dot` and `atomic` combine values over such a variable"
            if inner := [each.reduction for each in self.variables if each.name == variable.name and each.reduction]:
                reason = f"`{inner[0].name}` runs over it, so it can stand only inside that"
            raise CompileError(f"`{variable.name}` is missing from the target; {reason}", variable.span)
        return axes

    def reduced_axes(self, node: syntax.Call) -> tuple[Axis, ...]:
        """The axes that a reduction or a `dot` runs over, once all of it has been seen."""
        variables = self.variables.by_reduction[node]
        if not variables:
            what = "sums" if node.name in ("dot", "sum") else "runs"
            raise CompileError(f"this `{node.name}` {what} over nothing: {self._why_no_variable(node)}", node.span)
        self._reduced[node] = tuple(map(self._variable_axis, variables))
        if node.name in ("argmax", "argmin") and len(variables) > 1:
            listed = " and ".join(f"`{variable.name}`" for variable in variables)
            message = f"`{node.name}` gives a position along one variable, but the target lacks {listed}"
            raise CompileError(message, node.span)
        return self._reduced[node]

    def _why_no_variable(self, node: syntax.Call) -> str:
        reads = [part for part in node.walk() if isinstance(part, syntax.Read)]
        for variable in (self.variables.by_use[read] for read in reads if read in self.variables.by_use):
            if variable.reduction and variable.reduction in set(node.walk()):
                return f"`{variable.name}` belongs to the `{variable.reduction.name}` inside it; name that with `let`"
            if variable.reduction:
                return f"`{variable.name}` belongs to the `{variable.reduction.name}` around it; use another name here"
        for subscript in (subscript for read in reads if read.brackets for subscript in read.brackets[-1]):
            if isinstance(subscript, syntax.Read) and not subscript.brackets and subscript.name in self.names:
                return f"`{subscript}` is already declared, so it is not an index variable"
        hint = "; `a @ b` multiplies by position" if node.name == "dot" else f", as in `{node.name}(x[i, j])`"
        return f"it needs an index variable that the target lacks{'' if self.variables else hint}"

    def matmul_axis(self, node: syntax.MatMul, extent: Index, context: Context) -> Axis:
        """The axis that an `@` sums over. Neighbours of one length share it."""
        key = len(context.within), extent
        if key not in self._matmul_axes:
            check_count(len(self._matmul_axes) + 1, node.span)
            self._matmul_axes[key] = self.axis(f"axis.k{len(self._matmul_axes) or ''}", extent, node.span)
        self._reduced[node] = (self._matmul_axes[key],)
        return self._matmul_axes[key]

    def _variable_axis(self, variable: Variable) -> Axis:
        if not self.has_length(variable):
            hint = self.names.suggestion(variable.name, self.variables.names)
            message = f"`{variable.name}` is not declared, and as an index variable it has no length"
            raise CompileError(f"{message}: it never stands alone in a subscript{hint}", variable.span)
        for padded in () if variable in self._extents else self._padded[variable]:
            self.give_length(variable, *padded)
        return self.axis(self.symbols[variable], self._extents[variable][0], variable.span)

    @contextmanager
    def outlined(self, statement: Span) -> Iterator[None]:
        """Notes each index variable for an editor after the block, with its length if that is known by then."""
        try:
            yield
        finally:
            for variable, name in self.symbols.items():
                length = self._extents[variable][0] if variable in self._extents else None
                visible = variable.reduction.span if variable.reduction else statement
                self.names.outline.symbols.append(
                    Symbol(variable.name, "index variable", variable.span, visible, IndexValue(symbol(name)), length)
                )

    def axis(self, name: str, extent: Index, span: Span) -> Axis:
        if not extent.symbols.isdisjoint([*self._gathers.values(), *self.symbols.values()]):
            hint = "name it with `let` first" if self.in_grid else "inside a `grid`, it can come from a `let`"
            raise CompileError(f"the length of this axis depends on data or on an index variable; {hint}", span)
        self.facts.add_axis(name, extent)
        return Axis(name, extent)

    def finished(self, axes: tuple[Axis, ...], *roots: Expr) -> tuple[list[Expr], tuple[Gather, ...]]:
        """The statement's expressions and the gathers that they need, once every axis is known."""
        renamed = self._namesakes()
        self._check_bounds(axes, renamed)

        def finish(node: Expr) -> Expr:
            if renamed:
                node = map_own_indices(node, lambda index: index.substitute(renamed))
            if isinstance(node, Dot | Reduce) and any(axis.name in renamed for axis in node.axes):
                return replace(node, axes=_renamed(node.axes, renamed))
            if isinstance(node, Access | Pad) and node.limits:
                needed = (limit for limit in dict.fromkeys(node.limits) if not self.facts.is_nonnegative(limit))
                return replace(node, limits=tuple(needed))
            return node

        gathers: dict[Expr, str] = {}
        for value, name in self._gathers.items():
            if (first := gathers.setdefault(transform(value, finish), name)) != name:
                renamed[name] = symbol(first)
        done = transform_all(roots, finish)
        return done, gathers_for([Gather(name, value) for value, name in gathers.items()], *done)

    def _namesakes(self) -> dict[str, Index]:
        """Gives one symbol to the variables of one name and length, so that passes see what neighbours share."""
        first: dict[tuple[str, Index], str] = {}
        renamed = {}
        for variable, name in self.symbols.items():
            if (same := first.setdefault((variable.name, self._extents[variable][0]), name)) != name:
                renamed[name] = symbol(same)
            check_count(len(first), variable.span)
        return renamed

    def _check_bounds(self, axes: tuple[Axis, ...], renamed: Mapping[str, Index]) -> None:
        """Hands the launch each computed position that is not clearly inside, or outside, its axis."""
        for check, within in dict.fromkeys(self._checks):
            if not all(map(self.facts.is_nonnegative, limits_within(check.position, check.extent))):
                reduced = _renamed([axis for node in within for axis in self._reduced[node]], renamed)
                check = replace(check, position=check.position.substitute(renamed), axes=axes + reduced)
                _refuse_if_always_outside(check)
                self.facts.bounds.append(check)


def _renamed(axes: Iterable[Axis], renamed: Mapping[str, Index]) -> tuple[Axis, ...]:
    return tuple(Axis(str(renamed.get(axis.name, axis.name)), axis.extent) for axis in axes)


def _is_integral(value: Expr) -> bool:
    return value.type.is_integer or value.type is Element.BOOL


def _is_index_arithmetic(value: Apply) -> bool:
    if value.op == "where":
        # A read in the arm that is not chosen must not put the position out of range, as a gather of it would.
        return all(as_formula(arm) is not None for arm in value.operands[1:])
    return value.op in formulas.RULES and value.operands[0].type is Element.I64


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
