"""An expression's syntax to a typed `Expr`, at one point of its statement."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

from tilekernel.compiler.check import advice, arithmetic
from tilekernel.compiler.check.arithmetic import Value, converted, type_of, unify
from tilekernel.compiler.check.broadcasting import (
    Frame,
    Shape,
    Slot,
    common_shape,
    position_in,
    product_shape,
    trailing,
)
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import TYPES
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.positions import Context, Positions
from tilekernel.compiler.check.views import View
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, symbol, total
from tilekernel.core.spelling import counted
from tilekernel.core.statements import Axis, Dot, Expr, IndexValue, Join, Pad, children
from tilekernel.grammar import limits, syntax

# The least and the most arguments of each function.
FUNCTIONS = {
    **dict.fromkeys(("abs", "sqrt", "exp", "log", "tanh", "relu", "gelu", "silu", "conj"), (1, 1)),
    **dict.fromkeys(("ceildiv", "pad", "dot"), (2, 2)),
    **dict.fromkeys(("min", "max"), (2, limits.OPERATION_DEPTH)),
    "where": (3, 3),
    "join": (1, limits.INPUTS),
}
_SUM_TYPES = {
    **{element: Element.F32 for element in Element if element.is_float},
    Element.F64: Element.F64,
    Element.I8: Element.I32,
}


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
    """Checks the expressions of one statement. `verb` is empty for what is not an assignment."""

    def __init__(self, positions: Positions, verb: str = "") -> None:
        self.positions, self.verb = positions, verb
        self.names, self.facts = positions.names, positions.facts
        self.product: syntax.Call | syntax.MatMul | None = None
        self.summed: tuple[Axis, ...] = ()  # by an `@`
        self._views: dict[syntax.Read, View] = {}
        self._shapes: dict[syntax.Expr, Shape] = {}

    def index(self, node: syntax.Expr, context: Context) -> Index:
        value = self.value(node, (), replace(context, in_subscript=True, wide=True))
        check_depth(value, limits.NESTING, node.span)
        return self.positions.index(value, node)

    def view(self, node: syntax.Read, buffer: Buffer, context: Context) -> View:
        if node not in self._views:
            self._views[node] = View(buffer, node, _Subscripts(self, context, self.facts, self.positions.in_grid))
            self.names.outline.views[node] = self._views[node].shape
        view = self._views[node]
        if view.axes:
            left = f"`{node}` has {counted(len(view.axes), 'axis', 'axes')} left"
            if context.in_subscript or not self.verb:
                raise CompileError(f"{left}, but a single value is needed here", node.span)
            if self.positions.variables:
                listed = ", ".join(f"`{name}`" for name in self.positions.variables)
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
                return arithmetic.apply(arithmetic.UNARY[node.operator], [operand], node.span, context.wide)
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
        result = arithmetic.apply(op, operands, span, context.wide)
        formula = None if context.in_subscript else arithmetic.as_formula(result)
        if formula is None or not self.facts.overflows_inside(formula):
            return result
        return arithmetic.apply(op, list(map(arithmetic.opaque, operands)), span, context.wide)

    def _read(self, node: syntax.Read, frame: Frame, context: Context) -> Value:
        meaning: Buffer | Element | Value
        if node.name in self.positions.variables:
            meaning = IndexValue(symbol(self.positions.symbols[node.name]))
        else:
            meaning = self.names.lookup(node.name, node.span, self.positions.variables)
        if isinstance(meaning, Element):
            raise CompileError(f"`{node.name}` is a type, but a value is needed here", node.span)
        if not isinstance(meaning, Buffer):
            if node.brackets:
                raise CompileError(f"`{node.name}` is not a tensor, so it takes no subscript", node.span)
            return meaning
        view = self.view(node, meaning, context)
        slots = trailing(frame, view.shape, node)
        at = [position_in(slot, extent, self.facts, node) for slot, extent in zip(slots, view.shape)]
        return view.access(at, [extent - 1 - p for slot, extent, p in zip(slots, view.shape, at) if slot.overruns])

    def _function(self, node: syntax.Call) -> str | Element:
        """The built-in function that is called, or the type that is converted to, once the arguments fit it."""
        function: str | Element = node.name
        name_span = node.span.first(len(node.name))
        if node.name in self.names or node.name in TYPES:
            meaning = self.names.lookup(node.name, node.span)
            if not isinstance(meaning, Element):
                hint = "; subscripts go in `[...]`" if isinstance(meaning, Buffer) else ""
                raise CompileError(f"`{node.name}` is not a function here{hint}", name_span)
            function = meaning
        elif node.name not in FUNCTIONS:
            hint = advice.for_unknown_function(node.name, FUNCTIONS, TYPES)
            raise CompileError(f"there is no function `{node.name}`{hint}", name_span)
        least, most = (1, 1) if isinstance(function, Element) else FUNCTIONS[function]
        if not least <= len(node.arguments) <= most:
            raise CompileError(f"`{node.name}` takes {takes(least, most)}, not {len(node.arguments)}", node.span)
        for number, setting in enumerate(node.settings):
            if function != "join" or setting.key != "axis" or number:
                known = "one keyword, `axis`" if function == "join" else "no keyword"
                raise CompileError(f"`{node.name}` takes {known}", setting.span)
        return function

    def _call(self, node: syntax.Call, frame: Frame, context: Context, wanted: Element | None) -> Value:
        function, arguments = self._function(node), node.arguments
        if isinstance(function, Element):
            inner = replace(context, wide=context.wide and function is Element.I64)
            return converted(self.value(arguments[0], frame, inner, function), function, node.span)
        if function == "join":
            return self._join(node, frame, context, wanted)
        if function == "pad":
            return self._pad(node, frame, context, wanted)
        if function == "dot":
            inner = self._enter_product(node, context)
            return _product(self.value(arguments[0], frame, inner), self.value(arguments[1], frame, inner), node)
        if function == "where":
            condition = self.value(arguments[0], frame, context)
            arms = [self.value(arm, frame, replace(context, in_arm=True), wanted) for arm in arguments[1:]]
            return arithmetic.where(condition, arms, wanted, node.span, context.wide)
        values = [self.value(argument, frame, context) for argument in arguments]
        if len(values) == 1:
            return arithmetic.apply(function, values, node.span, context.wide)
        return reduce(lambda a, b: self._binary(node.name, (a, b), node.span, context), values)

    def _pad(self, node: syntax.Call, frame: Frame, context: Context, wanted: Element | None) -> Expr:
        inner = replace(context, padded=True)
        shape = self.shape(node.arguments[0], inner) if frame else ()
        grown = tuple(
            slot if self.facts.are_equal(slot.extent, extent) else Slot(slot.position, extent, overruns=True)
            for slot, extent in zip(trailing(frame, shape, node.arguments[0]), shape)
        )
        branches = (
            self.value(node.arguments[0], grown, inner, wanted),
            self.value(node.arguments[1], frame, context, wanted),
        )
        operand, fill = unify(branches, wanted, node.span, context.wide)
        return Pad(operand, fill, tuple(slot.extent - 1 - slot.position for slot in grown if slot.overruns), fill.type)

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
        pieces = unify(values, wanted, node.span)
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

    def _enter_product(self, node: syntax.Call | syntax.MatMul, context: Context) -> Context:
        if self.verb == "atomic":  # a `gemm` in its place would lose updates that meet
            raise CompileError("an `atomic` cannot hold a product", node.span)
        if self.verb != "gemm":
            raise CompileError("a product belongs in a `gemm` statement", node.span)
        if self.product:
            raise CompileError("a `gemm` holds one product; give the other a statement of its own", node.span)
        if context.in_subscript or context.in_join:
            raise CompileError("a product cannot stand in a subscript or a `join`", node.span)
        self.product = node
        return replace(context, in_product=True)

    def _matmul(self, node: syntax.MatMul, frame: Frame, context: Context) -> Expr:
        inner = self._enter_product(node, context)
        left, right = self.shape(node.left, inner), self.shape(node.right, inner)
        slots = trailing(frame, product_shape(left, right, node), node)
        rows, columns = int(len(left) > 1), int(len(right) > 1)
        depth, right_depth = left[-1], right[-1 - columns]
        message = f"`@` sums over an axis of length {depth} in `{node.left}`, but of {right_depth} in `{node.right}`"
        self.facts.require_equal(depth, right_depth, message, node.span)
        self.summed = (self.positions.axis("axis.k", depth, node.span),)
        k, batch = symbol(self.summed[0].name), len(slots) - rows - columns
        lhs = self.value(node.left, (*slots[: batch + rows], Slot(k, depth)), inner)
        rhs = self.value(node.right, (*slots[:batch], Slot(k, right_depth), *slots[batch + rows :]), inner)
        return _product(lhs, rhs, node)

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
                inner = replace(context, in_product=True)
                return product_shape(self.shape(node.left, inner), self.shape(node.right, inner), node)
            case syntax.Unary():
                parts = [(node.operand, context)]
            case syntax.Chain():
                parts = [(operand, context) for operand in (node.first, *(right for _, right in node.rest))]
            case syntax.Call():
                function = self._function(node)
                if function == "join":
                    shapes, axis = self._join_pieces(node, context)
                    shape = common_shape([shape[:axis] + shape[axis + 1 :] for shape in shapes], node)
                    return (*shape[:axis], total(shape[axis] for shape in shapes), *shape[axis:])
                if function == "pad":
                    return self.shape(node.arguments[0], replace(context, padded=True))
                later = replace(context, in_arm=True) if function == "where" else context
                parts = [(node.arguments[0], context), *((argument, later) for argument in node.arguments[1:])]
        return common_shape([self.shape(*part) for part in parts], node)


def takes(least: int, most: int) -> str:
    """How many arguments a function takes, in words."""
    return counted(least, "argument") if least == most else f"{least} to {most} arguments"


def _product(lhs: Value, rhs: Value, node: syntax.Expr) -> Dot:
    """Its axes are filled in when the whole statement has been seen."""
    left, right = type_of(lhs), type_of(rhs)
    if left is not right and not (left.is_fp8 and right.is_fp8):
        message = f"a product's operands must have one type, but are {left} and {right}"
        raise CompileError(message + advice.for_product_operands((left, right)), node.span)
    if left not in _SUM_TYPES:
        raise CompileError(f"a product's operands must be floating or i8, but are {left}", node.span)
    return Dot(converted(lhs, left, node.span), converted(rhs, right, node.span), (), _SUM_TYPES[left])


def check_depth(value: Value, most: int, span: Span) -> None:
    """Passes recurse through an expression, so its depth has a limit."""
    level = [] if isinstance(value, int | float) else [value]
    for _ in range(most + 1):
        if not (level := [child for node in level for child in children(node)]):
            return
    hint = "store the result of the first ones, in the type of their arithmetic, and go on from it"
    raise CompileError(f"more than {most} operations feed one another here; {hint}", span)
