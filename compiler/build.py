"""Builds the `tk` module of one checked kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlir import ir

from tilekernel.compiler import program
from tilekernel.compiler.carriers import carrier_of, in_carriers
from tilekernel.core import launch_facts
from tilekernel.core.index import Index, product, symbol
from tilekernel.core.operators import APPROXIMABLE
from tilekernel.core.records import Parameter
from tilekernel.core.statements import Apply, Axis, Expr, Statement
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.attributes import encode
from tilekernel.passes.ir.dialect import Operation, inside, location, substitute
from tilekernel.passes.ir.maps import build_let, build_map


def build_module(kernel: program.Kernel, target: str, example: Mapping[str, int] | None, preload: bool) -> Any:
    with location(kernel.span):
        module = ir.Module.create()
        attributes = module.operation.attributes
        attributes["tk.target"], attributes["tk.preload"] = encode(target), encode(preload)
        if example is not None:
            attributes["tk.example"] = encode(
                {name: (int(value) + 2**63) % 2**64 - 2**63 for name, value in example.items()}
            )
        with ir.InsertionPoint(module.body), ops.Kernel(kernel.interface.name, kernel.interface.sizes).build():
            for parameter in kernel.interface.parameters:
                scalar = ops.Parameter(parameter.name, parameter.type)
                (scalar if parameter.shape is None else _tensor(parameter)).create()
            _build(in_carriers(kernel).body)
    return module


def _tensor(parameter: Parameter) -> ops.Tensor:
    """Launch facts count the array's elements, which for a packed tensor are pairs."""
    name, shape, scale = parameter.name, parameter.declared_shape, 2 if parameter.is_packed else 1
    free = shape[: len(shape) - parameter.dense_axes]
    digits = parameter.encoding.digits if parameter.encoding else () if shape else (Index.of(1),)
    strides = [launch_facts.stride(name, axis) * scale for axis in range(len(free))]
    strides += [product(digits[axis + 1 :]) for axis in range(len(digits))]
    element, start = carrier_of(parameter.declared_type), launch_facts.misalignment(name) * scale
    return ops.Tensor(name, element, free + digits, tuple(strides), start, packed=parameter.is_packed)


def _build(nodes: Sequence[program.TileNode | program.Grid]) -> None:
    for node in nodes:
        with location(node.span):
            match node:
                case program.Definition():
                    ops.Tensor.dense(node.target.buffer, node.target.type, node.shape, local=True).create()
                    build_map(_with_fast_operators(node))
                case Statement():
                    build_map(_with_fast_operators(node))
                case program.Tile():
                    ops.Tile(node.name, node.space, node.type, node.shape).create()
                case program.Let():
                    build_let(node.name, node.value, node.gathers)
                case program.If():
                    branch = ops.If(node.condition).create()
                    for region, body in enumerate((node.then, node.otherwise)):
                        with inside(branch, region):
                            _build(body)
                case program.For():
                    loop = ops.For(node.range.name, node.range.count, node.schedule).create()
                    _build_counted(loop, [node.range], node.body)
                case program.Grid():
                    grid = ops.Grid(tuple(Axis(each.name, each.count) for each in node.ranges), node.schedule).create()
                    _build_counted(grid, node.ranges, node.body)


def _with_fast_operators(statement: Statement) -> Statement:
    def fast(node: Expr) -> Expr:
        return replace(node, fast=True) if isinstance(node, Apply) and node.op in APPROXIMABLE else node

    return statement.transform(fast) if statement.schedule.get("math") == "fast" else statement


def _build_counted(operation: Operation, ranges: Sequence[program.Range], body: Sequence[program.TileNode]) -> None:
    """In the dialect every variable counts from 0 in steps of 1."""
    with inside(operation):
        _build(body)
    values: dict[str, Index] = {each.name: each.start + symbol(each.name) * each.step for each in ranges}
    if values := {name: value for name, value in values.items() if value != symbol(name)}:
        substitute(operation, values)
