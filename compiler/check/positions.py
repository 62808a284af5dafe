"""One statement's positions: its gathers, and how each subscript is kept within its axis."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tilekernel.compiler.check import formulas
from tilekernel.compiler.check.arithmetic import Value, Widths, as_formula, converted, type_of, typed
from tilekernel.compiler.check.axes import Axes
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.literals import Number
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.precision import types_in
from tilekernel.compiler.check.variables import Variables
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
    def of(statement: syntax.Node, names: Namespace, for_f64: bool = False) -> Context:
        """At the top of a statement, or of a `let`. That is `for_f64` if an f64 statement reads it."""
        types = types_in(statement, names)
        return Context(double=Element.F64 in types or (for_f64 and not any(each.is_float for each in types)))


class Positions(Axes):
    def __init__(self, names: Namespace, facts: Facts, in_grid: bool, variables: Variables) -> None:
        super().__init__(names, facts, in_grid, variables)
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
            self._gathered.add(self._gathers[gathered])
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
        gathered = not position.symbols.isdisjoint(self._gathered)
        if self.in_grid or context.padded or context.in_arm or gathered or not self.facts.known_at_launch(extent):
            return limits_within(position, extent)
        self._checks.append((BoundsCheck(read.name, str(node), position, extent, (), (), node.span), context.within))
        return ()

    def doubtful_gathers(self, access: Access) -> list[Expr]:
        """The values in the position of `access` that may themselves be read outside their tensors."""
        names = symbols_of(access)
        return [
            value
            for value, name in self._gathers.items()
            if name in names
            and (symbols_of(value) & self._gathered or any(isinstance(n, Access) and n.limits for n in walk(value)))
        ]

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
