"""A `copy`, `reorder`, `gemm` or `atomic` to a `Statement`."""

from dataclasses import replace

from tilekernel.compiler.check import arithmetic
from tilekernel.compiler.check.broadcasting import Slot
from tilekernel.compiler.check.expressions import Expressions, check_depth
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.positions import Context, Positions, index_variables
from tilekernel.core.errors import CompileError
from tilekernel.core.index import symbol
from tilekernel.core.spelling import one_of
from tilekernel.core.statements import Access, Axis, Dot, Expr, Statement
from tilekernel.grammar import limits, syntax

_COMBINE = {"+=": "add", "-=": "sub", "min=": "min", "max=": "max", "&=": "and", "|=": "or", "^=": "xor"}
_OPERATORS = {"copy": ("=",), "reorder": ("=",), "gemm": ("=", "+="), "atomic": tuple(_COMBINE)}


def check_assignment(node: syntax.Assignment, names: Namespace, facts: Facts, in_grid: bool) -> Statement:
    """The statement, as yet with no schedule."""
    variables = index_variables(names, node.target, node.value)
    if variables and node.verb == "copy":
        name, span = next(iter(variables.items()))
        raise CompileError(f"`{name}` is not declared{_why_undeclared(name, node, names)}", span)
    positions = Positions(names, facts, in_grid, variables)
    try:
        return _statement(node, _target_buffer(node, names), positions)
    finally:
        names.outline.symbols += positions.variable_symbols(node.span)


def _statement(node: syntax.Assignment, buffer: Buffer, positions: Positions) -> Statement:
    expressions = Expressions(positions, node.verb)
    view = expressions.view(node.target, buffer, Context())
    axes = tuple(positions.axis(f"axis.{n}", extent, node.target.span) for n, extent in enumerate(view.shape))
    frame = tuple(Slot(symbol(axis.name), axis.extent) for axis in axes)
    target = view.access([slot.position for slot in frame])
    accumulates = node.verb == "gemm" and node.operator.text == "+="
    value = expressions.value(node.value, frame, Context(), None if accumulates else buffer.type)
    check_depth(value, limits.OPERATION_DEPTH, node.value.span)
    if accumulates:
        value = arithmetic.apply("add", (target, value), node.operator.span)
    if node.verb == "gemm" and not expressions.product:
        raise CompileError("a `gemm` needs a product, `a @ b` or `dot(x, y)`", node.value.span)
    summed = expressions.summed
    if positions.variables or isinstance(expressions.product, syntax.Call):
        axes, summed = _variable_axes(node, expressions, target)
    positions.check_bounds(axes, summed)

    def finish(part: Expr) -> Expr:
        return replace(part, axes=summed) if isinstance(part, Dot) else positions.without_proven_limits(part)

    finished_target = finish(target)
    assert isinstance(finished_target, Access)
    combine = _COMBINE[node.operator.text] if node.verb == "atomic" else None
    stored = arithmetic.converted(value, buffer.type, node.value.span)
    return Statement(axes, finished_target, stored, positions.gathers, combine, span=node.span).transform(finish)


def _why_undeclared(name: str, node: syntax.Assignment, names: Namespace) -> str:
    """A subscript `n` beside a size `N` is an index variable, and no misspelling."""
    reads = (part for part in node.walk() if isinstance(part, syntax.Read))
    subscripts = (subscript for read in reads for bracket in read.brackets for subscript in bracket)
    if not any(isinstance(subscript, syntax.Read) and subscript.name == name for subscript in subscripts):
        return names.suggestion(name)
    return names.suggestion(name, but="size") or "; for an index variable, write `reorder` in place of `copy`"


def _target_buffer(node: syntax.Assignment, names: Namespace) -> Buffer:
    name, span, operator = node.target.name, node.target.name_span, node.operator.text
    if operator not in _OPERATORS[node.verb]:
        allowed = one_of(f"`{text}`" for text in _OPERATORS[node.verb])
        raise CompileError(f"`{node.verb}` takes {allowed}, not `{operator}`", node.operator.span)
    buffer = names.lookup(name, span)
    if not isinstance(buffer, Buffer):
        raise CompileError(f"`{name}` is not a tensor or a tile, so it cannot be written", span)
    if buffer.kind == "in":
        hint = "declare it `inout`, or `out` if what it holds is not needed"
        raise CompileError(f"`{name}` is only read; to write it, {hint}", span)
    if node.verb == "atomic":
        element = buffer.type
        if buffer.kind == "reg":
            raise CompileError(f"`{name}` is in registers; an `atomic` updates a tensor or an `lds` tile", span)
        if not ((element.is_integer and element.bits >= 32) or (element.is_float and not element.is_fp8)):
            message = f"`{name}` is {element}; an `atomic` updates 32- and 64-bit integers, f16, bf16, f32 or f64"
            raise CompileError(message, span)
        if element.is_float and _COMBINE[operator] in ("and", "or", "xor"):
            raise CompileError(f"`{operator}` needs integers, but `{name}` is {element}", node.operator.span)
    return buffer


def _variable_axes(
    node: syntax.Assignment, expressions: Expressions, target: Access
) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """The statement's axes, in the order of its target's, and those that its `dot` sums over."""
    positions, product = expressions.positions, expressions.product

    def uses(root: syntax.Node) -> list[syntax.Read]:
        return [part for part in root.walk() if isinstance(part, syntax.Read) and part.name in positions.variables]

    axes = {name: positions.variable_axis(name) for name in positions.variables}
    written = {use.name for use in uses(node.target)}

    def target_axis(name: str) -> int:
        # After chained subscripts, the order in the source need not be that of the buffer's axes.
        found = [n for n, position in enumerate(target.at) if axes[name].name in position.symbols]
        return found[0] if found else -1

    kept = [name for name in axes if name in written]
    if all(target_axis(name) >= 0 for name in kept):
        kept.sort(key=target_axis)
    missing = [name for name in axes if name not in written]
    in_product = set(uses(product)) if product else set()
    for use in uses(node.value):
        if use.name in missing and use not in in_product and node.verb != "atomic":
            summed = "it is summed over, and can stand only inside `dot`"
            reason = summed if product else "only `dot` and `atomic` combine values over such a variable"
            raise CompileError(f"`{use.name}` is missing from the target; {reason}", use.span)
    if not product:
        return tuple(axes[name] for name in kept + missing), ()
    if not missing:
        raise CompileError(f"this `dot` sums over nothing{_why_nothing_is_summed(product, positions)}", product.span)
    return tuple(axes[name] for name in kept), tuple(axes[name] for name in missing)


def _why_nothing_is_summed(product: syntax.Node, positions: Positions) -> str:
    reads = [part for part in product.walk() if isinstance(part, syntax.Read)]
    for subscript in (subscript for read in reads if read.brackets for subscript in read.brackets[-1]):
        if isinstance(subscript, syntax.Read) and not subscript.brackets and subscript.name in positions.names:
            return f": `{subscript}` is already declared, so it is not an index variable"
    hint = "" if positions.variables else "; `a @ b` multiplies by position"
    return f": it needs an index variable that the target lacks{hint}"
