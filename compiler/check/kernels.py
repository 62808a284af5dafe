"""A kernel: its signature, its body, and the interface that a launch sees."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from tilekernel.compiler.check.blocks import Blocks
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import NUMBERS, Buffer, Namespace
from tilekernel.compiler.check.report import Report
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.compiler.program import For, Grid, If, Kernel, Let, TileNode
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, symbol
from tilekernel.core.records import Interface, Parameter
from tilekernel.core.schedule import Schedule
from tilekernel.core.statements import Access, IndexValue, Scalar, Statement, walk
from tilekernel.grammar import limits, syntax

_MODES: dict[str | None, Literal["in", "out", "inout"]] = {None: "in", "out": "out", "inout": "inout"}


def check_kernel(node: syntax.Kernel, constants: Namespace, overrides: Schedule) -> Kernel:
    if len(node.parameters) > limits.INPUTS:
        message = f"`{node.name.text}` has {len(node.parameters)} parameters; the limit is {limits.INPUTS}"
        raise CompileError(message, node.name.span)
    names, facts, report = Namespace(constants), Facts(), Report()
    parameters, sizes = _signature(node.parameters, names, facts, report)
    body = Blocks(names, facts, overrides, report).kernel_body(node.body)
    report.raise_if_any()
    requirements = tuple(facts.requirements.values())
    interface = Interface(node.name.text, _with_usage(parameters, body), sizes, requirements, tuple(facts.bounds))
    return Kernel(interface, body, node.span)


def _signature(
    nodes: tuple[syntax.Parameter, ...], names: Namespace, facts: Facts, report: Report
) -> tuple[list[Parameter], tuple[str, ...]]:
    # Types first, as a parameter may take a type's name; then scalars, as any shape may use them.
    declared: dict[syntax.Parameter, Parameter] = {}
    for node in nodes:
        with report.recovering():
            declared[node] = Parameter(node.name, names.element(node.type), _MODES[node.mode], None)
    for node in nodes:
        parameter = declared.pop(node, None)
        with report.recovering():
            names.declare(node.name, node.span)
            names.unique(node.name)
            if node.mode and node.shape is None:
                raise CompileError(f"a scalar cannot be `{node.mode}`; give `{node.name}` the shape `[1]`", node.span)
            if parameter:
                declared[node] = parameter
                if node.shape is None:
                    names.define(node.name, Scalar(node.name, parameter.type))
                    if parameter.type.is_integer:
                        facts.add_integer(node.name, parameter.type, at_launch=True)
    sizes = _declare_sizes(nodes, names, facts)
    for node, parameter in declared.items():
        if node.shape is not None:
            with report.recovering():
                shape = _shape(node, node.shape, {other.name for other in nodes if other.shape}, names, facts)
                declared[node] = replace(parameter, shape=shape)
                names.define(node.name, Buffer(node.name, parameter.type, shape, parameter.mode))
    return list(declared.values()), sizes


def _names_in(shape: tuple[syntax.Expr, ...]) -> Iterator[syntax.Read]:
    return (part for length in shape for part in length.walk() if isinstance(part, syntax.Read))


def _declare_sizes(nodes: tuple[syntax.Parameter, ...], names: Namespace, facts: Facts) -> tuple[str, ...]:
    sizes = []
    for node in nodes:
        for read in _names_in(node.shape or ()):
            if read.name not in names and read.name not in NUMBERS:
                sizes.append(names.unique(read.name))
                names.declare(read.name, read.span)
                names.define(read.name, IndexValue(symbol(read.name)))
                facts.add_size(read.name)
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


def _leaves(body: Iterable[TileNode | Grid]) -> Iterator[Statement | Let]:
    for node in body:
        if isinstance(node, Statement | Let):
            yield node
        elif isinstance(node, Grid | For):
            yield from _leaves(node.body)
        elif isinstance(node, If):
            yield from _leaves(node.then + node.otherwise)


def _with_usage(parameters: list[Parameter], body: tuple[Statement | Grid, ...]) -> tuple[Parameter, ...]:
    shapes = {parameter.name: parameter.shape for parameter in parameters}
    atomic: set[str] = set()
    read: set[str] = set()
    filled: set[str] = set()
    for node in body:
        for leaf in _leaves([node]):
            roots = [leaf.value, *(gather.value for gather in leaf.gathers)]
            read.update(part.buffer for root in roots for part in walk(root) if isinstance(part, Access))
            if isinstance(leaf, Statement) and leaf.combine:
                atomic.add(leaf.target.buffer)
                read.add(leaf.target.buffer)
            elif isinstance(leaf, Statement) and leaf.schedule.get("reduce") == "atomic":
                atomic.add(leaf.target.buffer)
        if isinstance(node, Statement) and node.target.buffer not in read and _covers(node, shapes[node.target.buffer]):
            filled.add(node.target.buffer)
    return tuple(replace(p, atomic_target=p.name in atomic, fully_written=p.name in filled) for p in parameters)


def _covers(statement: Statement, shape: tuple[Index, ...] | None) -> bool:
    """Whether each axis of the target is walked, whole, by a variable of its own."""
    walked = [(symbol(axis.name), axis.extent) for axis in statement.axes]
    return not statement.target.limits and walked == list(zip(statement.target.at, shape or ()))
