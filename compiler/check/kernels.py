"""A kernel: its signature, its body, and the interface that a launch sees."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from tilekernel.compiler.check.blocks import Blocks
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import NUMBERS, Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.report import Report
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.compiler.check.usage import with_usage
from tilekernel.compiler.program import Kernel
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, symbol
from tilekernel.core.records import Interface, Parameter
from tilekernel.core.schedule import Schedule
from tilekernel.core.statements import IndexValue, Scalar
from tilekernel.grammar import limits, syntax

_MODES: dict[str | None, Literal["in", "out", "inout"]] = {None: "in", "out": "out", "inout": "inout"}


def check_kernel(node: syntax.Kernel, constants: Namespace, overrides: Schedule, report: Report) -> Kernel:
    if len(node.parameters) > limits.INPUTS:
        message = f"`{node.name.text}` has {len(node.parameters)} parameters; the limit is {limits.INPUTS}"
        raise CompileError(message, node.name.span)
    names, facts = Namespace(node.span, constants.outline, constants), Facts()
    parameters, sizes = _signature(node.parameters, names, facts, report)
    body = Blocks(names, facts, overrides, report).kernel_body(node.body)
    report.raise_if_any()
    requirements = tuple(facts.requirements.values())
    interface = Interface(node.name.text, with_usage(parameters, body, facts), sizes, requirements, tuple(facts.bounds))
    return Kernel(interface, body, node.span)


def _signature(
    written: tuple[syntax.Parameter | syntax.Broken, ...], names: Namespace, facts: Facts, report: Report
) -> tuple[list[Parameter], tuple[str, ...]]:
    nodes = tuple(node for node in written if isinstance(node, syntax.Parameter))
    # Types first, as a parameter may take a type's name; then scalars, as any shape may use them.
    declared: dict[syntax.Parameter, Parameter] = {}
    for node in nodes:
        with report.recovering():
            declared[node] = Parameter(node.name, names.element(node.type), _MODES[node.mode], None)
    for node in nodes:
        parameter = declared.pop(node, None)
        with report.recovering():
            names.declare(node.name, node.span, "parameter")
            names.unique(node.name)
            if node.mode and node.shape is None:
                raise CompileError(f"a scalar cannot be `{node.mode}`; give `{node.name}` the shape `[]`", node.span)
            if parameter:
                declared[node] = parameter
                if node.shape is None:
                    names.define(node.name, Scalar(node.name, parameter.type))
                    if parameter.type.is_integer:
                        facts.add_integer(node.name, parameter.type, at_launch=True)
    for broken in (node for node in written if isinstance(node, syntax.Broken)):
        names.declare_guesses(broken.declared, "parameter")
        report.add(CompileError([]))
    sizes = _declare_sizes(written, names, facts)
    tensors = {node.name for node in nodes if node.shape is not None}
    for node, parameter in declared.items():
        if node.shape is not None:
            with report.recovering():
                shape = _shape(node, node.shape, tensors, names, facts)
                declared[node] = replace(parameter, shape=shape)
                names.define(node.name, Buffer(node.name, parameter.type, shape, parameter.mode))
    return list(declared.values()), sizes


def _names_in(shape: tuple[syntax.Expr, ...]) -> Iterator[syntax.Read]:
    return (part for length in shape for part in length.walk() if isinstance(part, syntax.Read))


def _declare_sizes(
    nodes: tuple[syntax.Parameter | syntax.Broken, ...], names: Namespace, facts: Facts
) -> tuple[str, ...]:
    sizes = []
    for node in nodes:
        if isinstance(node, syntax.Broken):
            used = [(word.text, word.span) for word in node.subscripts]
        else:
            used = [(read.name, read.span) for read in _names_in(node.shape or ())]
        for name, span in used:
            if name not in names and name not in NUMBERS:
                sizes.append(names.unique(name))
                names.declare(name, span, "size").meaning = IndexValue(symbol(name))
                facts.add_size(name)
    return tuple(sizes)


def _shape(
    node: syntax.Parameter, written: tuple[syntax.Expr, ...], tensors: set[str], names: Namespace, facts: Facts
) -> tuple[Index, ...]:
    if len(written) > limits.RANK:
        raise CompileError(f"a tensor has at most {limits.RANK} axes, not {len(written)}", node.span)
    for read in _names_in(written):
        if read.name in tensors:
            raise CompileError(f"`{read.name}` is a tensor, so it cannot stand in a shape", read.span)
    shape = tuple(Scalars(names, facts).at_launch(length, "a shape") for length in written)
    for length, extent in zip(written, shape):
        facts.require_nonnegative(extent, f"the length `{length}` of `{node.name}` must not be negative", length.span)
    return shape
