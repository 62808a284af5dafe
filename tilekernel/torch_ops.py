"""A kernel as a PyTorch custom operator, which `torch.compile` and graphs can hold."""

import keyword
import operator
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from tilekernel.core.errors import Error, LaunchError
from tilekernel.core.index import OPERATORS, Atom, Index
from tilekernel.core.records import Parameter
from tilekernel.kernel import Kernel
from tilekernel.runtime.binding import declaration, lone_sizes, solvable_sizes
from tilekernel.torch_autograd import guard_derivatives

_SCHEMA_TYPES = {"bool": "bool", "signed": "SymInt", "unsigned": "SymInt", "float": "float", "complex": "Scalar"}


def register_torch_op(kernel: Kernel, name: str) -> Any:
    """Registers `name`, such as "mylib::linear", and returns the operator. It has no gradient until you add one.

    It takes every parameter but the `out` ones, then each size that no input's axis holds alone, and returns the
    outputs. A size that can be solved from an input's axis is optional.
    """
    import torch

    interface = kernel.interface
    inputs = [parameter for parameter in interface.parameters if parameter.mode != "out"]
    outputs = [parameter for parameter in interface.parameters if parameter.mode == "out"]
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise Error(f"an operator's name has the form namespace::name, not {name!r}")
    tensor_inputs = {parameter.name: parameter for parameter in inputs if parameter.shape is not None}
    if not tensor_inputs:
        raise Error(f"{kernel.name} reads no tensor, so PyTorch could not tell which device its outputs belong on")
    lone = [(tensor, size, axis) for tensor, size, axis in lone_sizes(interface) if tensor in tensor_inputs]
    free_sizes = [size for size in interface.sizes if size not in {size for _, size, _ in lone}]
    solved = {each.size: each for each in solvable_sizes(interface, [size for _, size, _ in lone], tensor_inputs)}
    names = [*(parameter.name for parameter in inputs), *free_sizes]
    # Compiled graphs are Python text, in which an argument's name may appear.
    labels = {n: n if n.isascii() and not keyword.iskeyword(n) else f"argument_{at}" for at, n in enumerate(names)}

    def named(arguments: Sequence[Any]) -> dict[str, Any]:
        return {name: value for name, value in zip(names, arguments) if value is not None}

    def launch(*arguments: Any) -> Any:
        return kernel(**named(arguments))

    def outputs_like(*arguments: Any) -> Any:
        values = named(arguments)
        for parameter in tensor_inputs.values():
            if values[parameter.name].dim() != len(parameter.shape or ()):
                raise LaunchError(f"{parameter.name} does not have the rank of `{declaration(parameter)}`")
        values |= {size: _lengths(tensor_inputs[tensor], values[tensor])[axis] for tensor, size, axis in reversed(lone)}
        for each in (each for each in solved.values() if each.size not in values):
            length = _lengths(each.tensor, values[each.tensor.name])[each.axis]
            values[each.size] = (length - _symbolic(each.rest, values)) // (_symbolic(each.factor, values) or 1)
        tensors = [values[name] for name in tensor_inputs]
        like = next((tensor for tensor in tensors if tensor.device.type != "cpu"), tensors[0])
        if like.device.type == "meta":
            for parameter in inputs:
                if parameter.mode == "inout" and values[parameter.name].device.type != "meta":
                    raise LaunchError(
                        f"{parameter.name} cannot be written, as a meta tensor among the inputs has no values"
                    )
        results = tuple(
            like.new_empty([_symbolic(n, values) for n in p.shape or ()], dtype=getattr(torch, p.type.dtype.name))
            for p in outputs
        )
        return results[0] if len(results) == 1 else results or None

    arguments = [f"{_schema_type(p, number)} {labels[p.name]}" for number, p in enumerate(inputs)]
    for number, size in enumerate(free_sizes):
        default = "=None" if solved.keys() >= set(free_sizes[number:]) else ""
        arguments.append(f"SymInt{'?' * (size in solved)} {labels[size]}{default}")
    returns = "Tensor" if len(outputs) == 1 else f"({', '.join(['Tensor'] * len(outputs))})"
    operation = torch.library.custom_op(
        name,
        launch,
        mutates_args=[labels[parameter.name] for parameter in inputs if parameter.mode == "inout"],
        schema=f"({', '.join(arguments)}) -> {returns}",
    )
    operation.register_fake(outputs_like)
    guard_derivatives(operation)
    return operation


def _lengths(parameter: Parameter, tensor: Any) -> Sequence[Any]:
    """In the parameter's elements."""
    *leading, last = tensor.shape or (1,)
    return (*leading, last * 2 * tensor.itemsize) if parameter.is_packed else (*leading, last)


def _schema_type(parameter: Parameter, number: int) -> str:
    if parameter.shape is None:
        return _SCHEMA_TYPES[parameter.type.kind]
    return f"Tensor(a{number}!)" if parameter.mode == "inout" else "Tensor"


def _symbolic(formula: Index, values: Mapping[str, Any]) -> Any:
    """As `Index.evaluate`, but keeping PyTorch's sizes symbolic, so that a new size does not trace again."""
    import torch

    def value(atom: Atom) -> Any:
        if not atom.op:
            return values[atom]
        operands = [_symbolic(operand, values) for operand in atom.args]
        if atom.op in ("min", "max"):
            return getattr(torch, f"sym_{atom.op}")(*operands)
        if atom.op in ("div", "mod") and operands[1] != 0:
            return operands[0] // operands[1] if atom.op == "div" else operands[0] % operands[1]
        return OPERATORS[atom.op](*map(int, operands))

    return sum(reduce(operator.mul, map(value, monomial), factor) for monomial, factor in formula.terms.items())
