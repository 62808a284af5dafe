"""A kernel: its signature, its body, and the interface that a launch sees."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from tilekernel.compiler.check.blocks import Blocks
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.layouts import as_passed, encoding_of, in_digits, layout_of
from tilekernel.compiler.check.namespace import NUMBERS, Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.report import Report
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.compiler.check.usage import with_usage
from tilekernel.compiler.program import Kernel, transformed
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, at_least, symbol
from tilekernel.core.records import Encoding, Interface, Parameter
from tilekernel.core.schedule import Schedule
from tilekernel.core.statements import Convert, IndexValue, Scalar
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
    passed = tuple(map(as_passed, with_usage(parameters, body, facts)))
    written = (each for each in node.parameters if isinstance(each, syntax.Parameter))
    if layouts := {each.name: layout for each in written if (layout := layout_of(each, names))}:
        body = transformed(body, partial(in_digits, layouts=layouts))
    return Kernel(Interface(node.name.text, passed, sizes, requirements, tuple(facts.bounds)), body, node.span)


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
            if parameter and parameter.type.is_narrow and node.shape is None:
                declared[node] = _narrow_scalar(node, parameter, names, facts)
            elif parameter:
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
                names.define(node.name, Buffer(node.name, parameter.type, shape, parameter.mode))
                encoding = encoding_of(node, parameter.type, shape, layout_of(node, names), facts)
                declared[node] = replace(parameter, shape=shape, encoding=encoding)
    return list(declared.values()), sizes


def _narrow_scalar(node: syntax.Parameter, parameter: Parameter, names: Namespace, facts: Facts) -> Parameter:
    name, element = node.name, parameter.type
    passed = Element.F64 if element.is_float else Element.I32
    names.define(name, Convert(Scalar(name, passed), element))
    if element.is_integer:
        low, high = element.integers[0], element.integers[-1]
        fits = at_least(symbol(name), low) * at_least(high, symbol(name))
        facts.add_integer(name, passed, at_launch=True)
        facts.require(fits, f"`{name}: {element}` takes an integer from {low} to {high}", node.span)
    return replace(parameter, type=passed, encoding=Encoding(element, (), ()))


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
