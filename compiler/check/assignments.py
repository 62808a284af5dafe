"""A `copy`, `reorder`, `compute`, `gemm` or `atomic` to a `Statement`."""

from collections.abc import Iterator
from typing import cast

from tilekernel.compiler.check import arithmetic
from tilekernel.compiler.check.broadcasting import Frame, Slot
from tilekernel.compiler.check.expressions import Expressions, check_depth, misplaced
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.positions import Context, Positions
from tilekernel.compiler.check.variables import Variables, reductions_in
from tilekernel.core.errors import CompileError
from tilekernel.core.index import symbol
from tilekernel.core.spelling import counted, one_of
from tilekernel.core.statements import Access, Axis, Dot, Statement, walk
from tilekernel.grammar import limits, syntax

_COMBINE = {"+=": "add", "-=": "sub", "min=": "min", "max=": "max", "&=": "and", "|=": "or", "^=": "xor"}
_OPERATORS = {"copy": ("=",), "reorder": ("=",), "compute": ("=",), "gemm": ("=", "+="), "atomic": tuple(_COMBINE)}


def check_assignment(node: syntax.Assignment, names: Namespace, facts: Facts, in_grid: bool) -> Statement:
    """The statement, as yet with no schedule."""
    if node.into and node.verb != "atomic":
        raise CompileError("`into` keeps the old value of an `atomic`, so it follows only that", node.into.span)
    targets = [node.target, node.into] if node.into else [node.target]
    for reduction in (reduction for target in targets for reduction in reductions_in(target, names)):
        raise CompileError(f"`{reduction.name}` cannot stand in a target; name it with `let` first", reduction.span)
    for reduction in reductions_in(node.value, names) if node.verb in ("copy", "reorder") else ():
        raise misplaced(reduction)
    variables = Variables(names, targets, node.value, accumulates=node.verb == "atomic")
    if variables and node.verb == "copy":
        name, span = next(iter(variables.names.items()))
        raise CompileError(f"`{name}` is not declared{_why_undeclared(name, node, names)}", span)
    positions = Positions(names, facts, in_grid, variables)
    with positions.outlined(node.span):
        return _statement(node, _target_buffer(node, names), positions)


def _statement(node: syntax.Assignment, buffer: Buffer, positions: Positions) -> Statement:
    expressions = Expressions(positions, node.verb)
    context = Context.of(node, positions.names)
    view = expressions.view(node.target, buffer, context)
    axes = tuple(positions.axis(f"axis.{n}", extent, node.target.span) for n, extent in enumerate(view.shape))
    frame = tuple(Slot(symbol(axis.name), axis.extent) for axis in axes)
    target = view.access([slot.position for slot in frame])
    accumulates = node.verb == "gemm" and node.operator.text == "+="
    value = expressions.value(node.value, frame, context, None if accumulates else buffer.type)
    check_depth(value, limits.OPERATION_DEPTH, node.value.span)
    if accumulates:
        value = arithmetic.apply("add", (target, value), node.operator.span, context)
    stored = arithmetic.converted(value, buffer.type, node.value.span)
    if node.verb == "gemm" and not any(isinstance(part, Dot) for part in walk(stored)):
        message = "a `gemm` needs a product, `a @ b` or `dot(x, y)`; a `compute` needs none"
        raise CompileError(message, node.value.span)
    into = _into(node.into, buffer, expressions, frame, context) if node.into else None
    if positions.variables:
        axes = _variable_axes(positions, target, accumulates=node.verb == "atomic")
    (stored, *written), gathers = positions.finished(axes, stored, target, *([into] if into else []))
    target, *old = cast(list[Access], written)
    combine = _COMBINE[node.operator.text] if node.verb == "atomic" else None
    return Statement(axes, target, stored, gathers, combine, span=node.span, into=old[0] if old else None)


def _into(node: syntax.Read, updated: Buffer, expressions: Expressions, frame: Frame, context: Context) -> Access:
    """Where an atomic keeps the old value of each update."""
    buffer, variables = _writable(node, expressions.names), expressions.positions.variables
    if buffer is updated:
        raise CompileError(f"`{node.name}` is being updated, so it cannot also take the old values", node.name_span)
    if buffer.type.is_narrow:
        hint = f"keep them as {updated.type}, and convert those with `copy`"
        raise CompileError(f"`{node.name}` is {buffer.type}, which cannot take old values; {hint}", node.name_span)
    if updated.type.is_complex and not buffer.type.is_complex:
        raise CompileError(f"the old value is a {updated.type}, which cannot be converted to {buffer.type}", node.span)
    view, used = expressions.view(node, buffer, context), set(map(variables.by_use.get, _reads(node)))
    for variable in (variable for variable in variables.by_reduction[None] if variable not in used):
        raise CompileError(f"`{node}` needs a place for each update, but lacks `{variable.name}`", node.span)
    if len(view.shape) != len(frame):
        axes = counted(len(view.shape), "axis", "axes")
        raise CompileError(f"`{node}` needs a place for each update, but has {axes}, not {len(frame)}", node.span)
    for slot, extent in zip(frame, view.shape):
        message = f"an axis of `{node}` has length {extent}, which must match the {slot.extent} that are updated"
        expressions.facts.require_equal(extent, slot.extent, message, node.span)
    return view.access([slot.position for slot in frame])


def _reads(root: syntax.Node) -> Iterator[syntax.Read]:
    return (part for part in root.walk() if isinstance(part, syntax.Read))


def _why_undeclared(name: str, node: syntax.Assignment, names: Namespace) -> str:
    """A subscript `n` beside a size `N` is an index variable, and no misspelling."""
    subscripts = (subscript for read in _reads(node) for bracket in read.brackets for subscript in bracket)
    if not any(isinstance(subscript, syntax.Read) and subscript.name == name for subscript in subscripts):
        return names.suggestion(name)
    return names.suggestion(name, but="size") or "; for an index variable, write `reorder` in place of `copy`"


def _writable(node: syntax.Read, names: Namespace) -> Buffer:
    name, span = node.name, node.name_span
    buffer = names.lookup(name, span)
    if name in names.of_kind("let"):
        raise CompileError(f"`{name}` is a `let`, which keeps its value; give the new value a new name", span)
    if not isinstance(buffer, Buffer) or buffer.kind == "const":
        raise CompileError(f"`{name}` is not a tensor or a tile, so it cannot be written", span)
    if buffer.kind == "in":
        hint = "declare it `inout`, or `out` if what it holds is not needed"
        raise CompileError(f"`{name}` is only read; to write it, {hint}", span)
    return buffer


def _target_buffer(node: syntax.Assignment, names: Namespace) -> Buffer:
    name, span, operator = node.target.name, node.target.name_span, node.operator.text
    if operator not in _OPERATORS[node.verb]:
        allowed = one_of(f"`{text}`" for text in _OPERATORS[node.verb])
        raise CompileError(f"`{node.verb}` takes {allowed}, not `{operator}`", node.operator.span)
    buffer = _writable(node.target, names)
    if node.verb == "atomic":
        element = buffer.type
        if buffer.kind == "reg":
            raise CompileError(f"`{name}` is in registers; an `atomic` updates a tensor or an `lds` tile", span)
        if element.bits < (32 if element.is_integer else 16):
            message = f"`{name}` is {element}; an `atomic` updates integers of 32 or 64 bits, and floats of 16 or more"
            raise CompileError(message, span)
        if element.is_complex and operator not in ("+=", "-="):
            raise CompileError(f"`{name}` is {element}, which takes only `+=` and `-=`", node.operator.span)
        if element.is_float and _COMBINE[operator] in ("and", "or", "xor"):
            raise CompileError(f"`{operator}` needs integers, but `{name}` is {element}", node.operator.span)
    return buffer


def _variable_axes(positions: Positions, target: Access, accumulates: bool) -> tuple[Axis, ...]:
    """The statement's axes: those of its target in their order, and then those that an `atomic` accumulates over."""
    axes, count = positions.own_axes(accumulates), len(positions.variables.written)

    def target_axis(axis: Axis) -> int:
        # After chained subscripts, the order in the source need not be that of the buffer's axes.
        return next((n for n, position in enumerate(target.at) if axis.name in position.symbols), -1)

    if any(target_axis(axis) < 0 for axis in axes[:count]):
        return axes
    return *sorted(axes[:count], key=target_axis), *axes[count:]
