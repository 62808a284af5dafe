"""A `let` with index variables, to a `Definition`."""

import math

from tilekernel.compiler.check.arithmetic import typed
from tilekernel.compiler.check.expressions import Expressions, check_depth
from tilekernel.compiler.check.namespace import NUMBERS
from tilekernel.compiler.check.positions import Context, Positions
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.compiler.check.variables import Variables
from tilekernel.compiler.program import Definition
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, symbol
from tilekernel.core.statements import Access, Axis
from tilekernel.grammar import limits, syntax


def check_definition(node: syntax.Let, scalars: Scalars, in_grid: bool, for_f64: bool) -> Definition:
    """The definition, as yet with no schedule."""
    names, head = scalars.names, _head(node, scalars)
    variables = Variables(names, [head], node.value)
    positions = Positions(names, scalars.facts, in_grid, variables)
    with positions.outlined(node.span):
        for written in node.variables:
            if isinstance(written, syntax.Range):
                positions.give_length(variables.written[written.name], _length(written, scalars, in_grid), written)
        value = Expressions(positions, "let").value(node.value, (), Context.of(node.value, names, for_f64))
        check_depth(value, limits.OPERATION_DEPTH, node.value.span)
        for variable in variables.written.values():
            if not positions.has_length(variable):
                message = f"`{variable.name}` indexes no axis alone, so it needs a range: `{variable.name} in 0:N`"
                raise CompileError(message, variable.span)
        axes = positions.own_axes()
        if in_grid:
            _check_tile(node, axes)
        (value,), gathers = positions.finished(axes, typed(value, node.value.span))
    target = Access(names.unique(node.name.text), tuple(symbol(axis.name) for axis in axes), (), value.type)
    return Definition(axes, target, value, gathers, span=node.span)


def _head(node: syntax.Let, scalars: Scalars) -> syntax.Read:
    """What the `let` declares, as the target of a statement would have it."""
    if len(node.variables) > limits.RANK:
        raise CompileError(f"a `let` has at most {limits.RANK} axes, not {len(node.variables)}", node.name.span)
    reads: dict[str, syntax.Read] = {}
    for written in node.variables:
        if not isinstance(written, syntax.Range | syntax.Read) or (
            isinstance(written, syntax.Read) and written.brackets
        ):
            raise CompileError(f"the axes of a `let` are index variables, and `{written}` is none", written.span)
        name, span = written.name, written.span.first(len(written.name))
        if name in scalars.names or name in NUMBERS:
            raise CompileError(f"`{name}` is already declared, so it is not an index variable", span)
        if name in reads:
            raise CompileError(f"`{name}` stands for two axes of `{node.name.text}`", span)
        reads[name] = syntax.Read(span, name, ())
    return syntax.Read(node.name.span, node.name.text, (tuple(reads.values()),))


def _length(written: syntax.Range, scalars: Scalars, in_grid: bool) -> Index:
    if scalars.index(written.start)[0] != 0 or written.step:
        message = f"the range of a `let`'s variable runs from 0 in steps of 1; compute with `{written.name}` instead"
        raise CompileError(message, (written.step or written.start).span)
    stop = scalars.index(written.stop)[0] if in_grid else scalars.at_launch(written.stop, "the range of a `let`")
    if in_grid and stop.constant is None:
        raise CompileError(f"in a `grid`, a `let`'s ranges are constant, but `{written.stop}` is not", written.span)
    return scalars.facts.at_least_zero(stop)


def _check_tile(node: syntax.Let, axes: tuple[Axis, ...]) -> None:
    for written, axis in zip(node.variables, axes):
        if not axis.extent.constant:
            name = axis.name.partition(".")[0]
            message = f"in a `grid`, a `let`'s ranges are constant and not empty, but `{name}` has length {axis.extent}"
            raise CompileError(f"{message}; take a window, `lo:+n`, of a constant length", written.span)
    if (elements := math.prod(axis.extent.offset for axis in axes)) > limits.TILE_ELEMENTS:
        raise CompileError(f"this `let` has {elements} elements; the limit is {limits.TILE_ELEMENTS}", node.name.span)
