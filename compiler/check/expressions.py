"""An expression's syntax to a typed `Expr`, at one point of its statement."""

from __future__ import annotations

from collections import defaultdict
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

from tilekernel.compiler.check import arithmetic, reductions
from tilekernel.compiler.check.arithmetic import Literal, Value, converted, unify
from tilekernel.compiler.check.broadcasting import (
    Frame,
    Shape,
    Slot,
    common_shape,
    position_in,
    product_shape,
    trailing,
)
from tilekernel.compiler.check.expansion import Application, Expansions
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.functions import callee, type_named
from tilekernel.compiler.check.outline import Buffer, Meaning, Outline
from tilekernel.compiler.check.positions import Context, Positions
from tilekernel.compiler.check.tables import Table
from tilekernel.compiler.check.variables import is_reduction
from tilekernel.compiler.check.views import View
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, symbol, total
from tilekernel.core.spelling import counted
from tilekernel.core.statements import Access, Expr, IndexValue, Join, Pad, children, post_order
from tilekernel.grammar import limits, syntax

_REDUCING = ("compute", "gemm", "atomic", "let")


@dataclass
class _Subscripts:
    """What a `View` needs of its statement."""

    expressions: Expressions
    context: Context
    facts: Facts
    in_grid: bool

    def position(self, node: syntax.Expr) -> Index:
        return self.expressions.index(node, self.context)

    def confine(self, read: syntax.Read, node: syntax.Expr, position: Index, extent: Index) -> tuple[Index, ...]:
        return self.expressions.positions.confine(read, node, position, extent, self.context)


class Expressions:
    """Checks the expressions of one statement. `verb` is its keyword, and is empty for a shape, a range or the like."""

    def __init__(self, positions: Positions, verb: str = "") -> None:
        self.positions, self.verb = positions, verb
        self.names, self.facts = positions.names, positions.facts
        self._views: dict[syntax.Read, View] = {}
        self._shapes: dict[syntax.Expr, Shape] = {}
        self._table_limits: dict[syntax.Expr, list[Index]] = defaultdict(list)  # for each watcher
        self._expansions = Expansions(self._body)

    def index(self, node: syntax.Expr, context: Context) -> Index:
        value = self.value(node, (), replace(context, in_subscript=True, wide=True))
        check_depth(value, limits.NESTING, node.span)
        return self.positions.index(value, node)

    def view(self, node: syntax.Read, buffer: Buffer, context: Context) -> View:
        if node not in self._views:
            subscripts = _Subscripts(self, replace(context, watcher=node), self.facts, self.positions.in_grid)
            self._views[node] = View(buffer, node, subscripts)
            self._views[node].limits += self._table_limits.pop(node, ())
            self.names.outline.views[node] = self._views[node].shape
        view = self._views[node]
        if view.axes:
            left = f"`{node}` has {counted(len(view.axes), 'axis', 'axes')} left"
            if context.in_subscript or (self.verb in ("", "let") and not self.positions.variables):
                raise CompileError(f"{left}, but a single value is needed here", node.span)
            if self.positions.variables:
                listed = ", ".join(f"`{name}`" for name in self.positions.variables.names)
                raise CompileError(f"{left}; with index variables ({listed}), every axis needs a subscript", node.span)
            if self.verb == "reorder":
                raise CompileError(f"{left}; a `reorder` subscripts every axis, a `copy` need not", node.span)
        return view

    def value(self, node: syntax.Expr, frame: Frame, context: Context, wanted: Element | None = None) -> Value:
        """The element of `node` that falls on `frame`. It is `wanted` in a type, but need not have it."""
        match node:
            case syntax.Number():
                return node.value
            case syntax.Read():
                return self._read(node, frame, context)
            case syntax.Unary():
                operand = self.value(node.operand, frame, context)
                return arithmetic.apply(arithmetic.UNARY[node.operator], [operand], node.span, context)
            case syntax.Chain():
                result = self.value(node.first, frame, context)
                for count, (operator, right) in enumerate(node.rest):
                    if count == 2 * limits.OPERATION_DEPTH:  # sooner than at the end of a very long chain
                        check_depth(result, limits.OPERATION_DEPTH, node.span)
                    operands = result, self.value(right, frame, context)
                    result = self._binary(arithmetic.BINARY[operator.text], operands, operator.span, context)
                return result
            case syntax.MatMul():
                return self._matmul(node, frame, context)
        return self._call(node, frame, context, wanted)

    def _binary(self, op: str, operands: tuple[Value, Value], span: Span, context: Context) -> Value:
        """Outside a subscript, an operator whose formula could overflow is carried out as written."""
        result = arithmetic.apply(op, operands, span, context)
        formula = None if context.in_subscript else arithmetic.as_formula(result)
        if formula is None or not self.facts.overflows_inside(formula):
            return result
        return arithmetic.apply(op, list(map(arithmetic.opaque, operands)), span, context)

    def _read(self, node: syntax.Read, frame: Frame, context: Context) -> Value:
        meaning: Meaning
        if variable := self.positions.variables.by_use.get(node):
            meaning = IndexValue(symbol(self.positions.symbols[variable]))
        else:
            meaning = self.names.lookup(node.name, node.span, self.positions.variables.names)
        if isinstance(meaning, Element | syntax.Function):
            kind = "type" if isinstance(meaning, Element) else "function"
            raise CompileError(f"`{node.name}` is a {kind}, but a value is needed here", node.span)
        if not isinstance(meaning, Buffer):
            if node.brackets:
                raise CompileError(f"`{node.name}` is not a tensor, so it takes no subscript", node.span)
            return meaning
        view = self.view(node, meaning, context)
        slots = trailing(frame, view.shape, node)
        at = [position_in(slot, extent, self.facts, node) for slot, extent in zip(slots, view.shape)]
        access = view.access(at, [extent - 1 - p for slot, extent, p in zip(slots, view.shape, at) if slot.overruns])
        return self._element(meaning, access, context) if isinstance(meaning, Table) else access

    def _element(self, table: Table, access: Access, context: Context) -> Value:
        """A table's element is no `Access`, so a `pad` or a subscript around it is told where it falls outside."""
        needed = tuple(limit for limit in access.limits if not self.facts.is_nonnegative(limit))
        if context.watcher and needed:
            self._table_limits[context.watcher] += needed
        reads = self.positions.doubtful_gathers(access)
        return table.element(replace(access, limits=needed), reads, is_watched=bool(context.watcher))

    def _where(self, node: syntax.Call, frame: Frame, context: Context, wanted: Element | None) -> Value:
        condition = self.value(node.arguments[0], frame, context)
        inner = replace(context, in_arm=True, watcher=context.watcher and node)
        arms = [self.value(arm, frame, inner, wanted) for arm in node.arguments[1:]]
        if node in self._table_limits:
            message = "in a `pad` or a subscript, an arm of `where` cannot read a table where it may end"
            raise CompileError(f"{message}; name the `where` with `let` first", node.span)
        return arithmetic.where(condition, arms, wanted, node.span, context)

    def _body(self, application: Application) -> Value:
        function, body = application.function, copy(self)
        body.names, body._views = self.names.inside(function, Outline()), {}
        for parameter, argument in zip(function.parameters, application.arguments):
            body.names.declare(parameter.text, parameter.span, "argument").meaning = argument
        return body.value(function.value, (), application.context, application.wanted)

    def _call(self, node: syntax.Call, frame: Frame, context: Context, wanted: Element | None) -> Value:
        function, arguments = callee(node, self.names), node.arguments
        if isinstance(function, syntax.Function):
            given = tuple(self.value(argument, frame, context) for argument in arguments)
            return self._expansions.value(Application(function, given, context, wanted), node)
        if isinstance(function, Element):
            inner = replace(context, wide=context.wide and function is Element.I64)
            return converted(self.value(arguments[0], frame, inner, function), function, node.span)
        if function == "join":
            return self._join(node, frame, context, wanted)
        if function == "pad":
            return self._pad(node, frame, context, wanted)
        if is_reduction(node, self.names):
            return self._reduction(node, frame, context)
        if function == "where":
            return self._where(node, frame, context, wanted)
        if function == "bitcast":
            element = type_named(arguments[0], self.names)
            return arithmetic.bitcast(self.value(arguments[1], frame, replace(context, wide=False)), element, node.span)
        values = [self.value(argument, frame, context) for argument in arguments]
        if len(values) == 1 or function == "clip":
            return arithmetic.apply(function, values, node.span, context)
        return reduce(lambda a, b: self._binary(node.name, (a, b), node.span, context), values)

    def _pad(self, node: syntax.Call, frame: Frame, context: Context, wanted: Element | None) -> Expr:
        inner = replace(context, padded=True, watcher=node)
        shape = self.shape(node.arguments[0], inner) if frame else ()
        grown = tuple(
            slot if self.facts.are_equal(slot.extent, extent) else Slot(slot.position, extent, overruns=True)
            for slot, extent in zip(trailing(frame, shape, node.arguments[0]), shape)
        )
        branches = (
            self.value(node.arguments[0], grown, inner, wanted),
            self.value(node.arguments[1], frame, context, wanted),
        )
        operand, fill = unify(branches, wanted, node.span, context)
        overruns = (slot.extent - 1 - slot.position for slot in grown if slot.overruns)
        return Pad(operand, fill, (*overruns, *self._table_limits.pop(node, ())), fill.type)

    def _join(self, node: syntax.Call, frame: Frame, context: Context, wanted: Element | None) -> Expr:
        inner = replace(context, in_join=True)
        shapes, axis = self._join_pieces(node, inner)
        slots, lengths = trailing(frame, shapes[0], node), [shape[axis] for shape in shapes]
        *ends, length = accumulate(lengths)
        position = position_in(slots[axis], length, self.facts, node)
        values = []
        for piece, start, extent in zip(node.arguments, [Index.of(0), *ends], lengths):
            slot = Slot(position - start, extent, slots[axis].overruns)
            values.append(self.value(piece, (*slots[:axis], slot, *slots[axis + 1 :]), inner, wanted))
        pieces = unify(values, wanted, node.span, replace(context, wide=False))
        return Join(position, tuple(ends), tuple(pieces), pieces[0].type) if ends else pieces[0]

    def _join_pieces(self, node: syntax.Call, context: Context) -> tuple[list[Shape], int]:
        """The shape of each piece, and the axis that they are joined on."""
        if self.verb == "reorder" or self.positions.variables:
            raise CompileError(
                "`join` matches axes by position: use it in a `copy`, with no index variables", node.span
            )
        shapes = [self.shape(piece, context) for piece in node.arguments]
        rank = max(map(len, shapes))
        for piece, shape in zip(node.arguments, shapes):
            if len(shape) != rank or not rank:
                message = f"`{piece}` has {counted(len(shape), 'axis', 'axes')}, but the pieces of this `join` need"
                raise CompileError(f"{message} {rank or 'at least 1'}", piece.span)
        if not node.settings:
            return shapes, 0
        written = node.settings[0].value
        assert not isinstance(written, tuple)
        axis = self.index(written, context).constant
        if axis is None or not -rank <= axis < rank:
            raise CompileError(f"`axis` must be a constant from {-rank} to {rank - 1}", written.span)
        return shapes, axis % rank

    def _enter(self, node: syntax.Call | syntax.MatMul, context: Context) -> Context:
        """The context inside a product or a reduction."""
        is_product = isinstance(node, syntax.MatMul) or node.name == "dot"
        if self.verb not in _REDUCING:
            raise misplaced(node)
        if is_product and (context.in_subscript or context.in_join):
            raise CompileError("a product cannot stand in a subscript or a `join`", node.span)
        return replace(context, within=(*context.within, node), in_subscript=False, watcher=None)

    def _reduction(self, node: syntax.Call, frame: Frame, context: Context) -> Expr:
        inner = self._enter(node, context)
        if not self.positions.variables:
            self.positions.reduced_axes(node)  # says so before any complaint about shapes
        values = [self.value(argument, frame, inner) for argument in node.arguments]
        axes = self.positions.reduced_axes(node)
        if node.name == "dot":
            return reductions.product(*arithmetic.matched(values[0], values[1], node.span), axes, node.span)
        return reductions.reduction(node.name, values[0], axes, node.span, context)

    def _matmul(self, node: syntax.MatMul, frame: Frame, context: Context) -> Expr:
        inner = self._enter(node, context)
        left, right = self.shape(node.left, inner), self.shape(node.right, inner)
        slots = trailing(frame, product_shape(left, right, node), node)
        rows, columns = int(len(left) > 1), int(len(right) > 1)
        depth, right_depth = left[-1], right[-1 - columns]
        message = f"`@` sums over an axis of length {depth} in `{node.left}`, but of {right_depth} in `{node.right}`"
        self.facts.require_equal(depth, right_depth, message, node.span)
        summed = self.positions.matmul_axis(node, depth, len(context.within))
        k, batch = symbol(summed.name), len(slots) - rows - columns
        lhs = self.value(node.left, (*slots[: batch + rows], Slot(k, depth)), inner)
        rhs = self.value(node.right, (*slots[:batch], Slot(k, right_depth), *slots[batch + rows :]), inner)
        return reductions.product(*arithmetic.matched(lhs, rhs, node.span), (summed,), node.span)

    def shape(self, node: syntax.Expr, context: Context) -> Shape:
        if node not in self._shapes:
            self._shapes[node] = self._shape(node, context)
        return self._shapes[node]

    def _shape(self, node: syntax.Expr, context: Context) -> Shape:
        parts: list[tuple[syntax.Expr, Context]] = []
        match node:
            case syntax.Read() if isinstance(buffer := self.names.peek(node.name), Buffer):
                return self.view(node, buffer, context).shape
            case syntax.Read():
                self._read(node, (), context)
            case syntax.MatMul():
                inner = replace(context, within=(*context.within, node))
                return product_shape(self.shape(node.left, inner), self.shape(node.right, inner), node)
            case syntax.Unary():
                parts = [(node.operand, context)]
            case syntax.Chain():
                parts = [(operand, context) for operand in (node.first, *(right for _, right in node.rest))]
            case syntax.Call():
                function = callee(node, self.names)
                if function == "join":
                    shapes, axis = self._join_pieces(node, context)
                    shape = common_shape([shape[:axis] + shape[axis + 1 :] for shape in shapes], node)
                    return (*shape[:axis], total(shape[axis] for shape in shapes), *shape[axis:])
                if function == "bitcast":
                    type_named(node.arguments[0], self.names)
                    return self.shape(node.arguments[1], context)
                if function == "pad":
                    return self.shape(node.arguments[0], replace(context, padded=True))
                if is_reduction(node, self.names):
                    self._reduction(node, (), context)
                    return ()
                if not node.arguments:
                    return ()
                later = replace(context, in_arm=True) if function == "where" else context
                parts = [(node.arguments[0], context), *((argument, later) for argument in node.arguments[1:])]
        return common_shape([self.shape(*part) for part in parts], node)


def misplaced(node: syntax.Call | syntax.MatMul) -> CompileError:
    if isinstance(node, syntax.MatMul) or node.name == "dot":
        return CompileError("a product belongs in a `gemm`, `compute`, `atomic` or `let`", node.span)
    what = f"`{node.name}` of one argument" if node.name in ("min", "max") else f"`{node.name}`"
    return CompileError(f"{what} is a reduction, which belongs in a `compute`, `gemm`, `atomic` or `let`", node.span)


def check_depth(value: Value, most: int, span: Span) -> None:
    """Passes recurse through an expression, so its depth has a limit."""
    depths: dict[int, int] = {}
    for node in () if isinstance(value, Literal) else post_order(value):
        depths[id(node)] = max((1 + depths[id(child)] for child in children(node)), default=0)
    if depths.get(id(value), 0) > most:
        hint = "name the result of the first ones with `let`, and go on from it"
        raise CompileError(f"more than {most} operations feed one another here; {hint}", span)
