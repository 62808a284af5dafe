"""Calls a source's kernels on the reference, with as much of a launch as these tests need."""

import itertools
from functools import partial

import numpy as np

from tilekernel.compiler.frontend import check_source
from tilekernel.compiler.reference import run_reference
from tilekernel.runtime.binding import solvable_sizes


class Refused(Exception):
    """A launch would refuse these arguments."""


def reference_module(text, **options):
    return {name: partial(call, kernel) for name, kernel in check_source(text, "test.tk", **options).kernels.items()}


def run(text, /, **arguments):
    """Calls the only kernel of `text`."""
    (kernel,) = reference_module(text).values()
    return kernel(**arguments)


def call(kernel, /, **arguments):
    """Returns the first tensor that is written. An `out` that is not given starts as zeros."""
    interface = kernel.interface
    sizes = {name: arguments.pop(name) for name in interface.sizes if name in arguments}
    for parameter in interface.parameters:
        for extent, length in zip(parameter.shape or (), np.shape(arguments.get(parameter.name))):
            if extent.atom in interface.sizes:
                sizes.setdefault(str(extent.atom), length)
    for each in solvable_sizes(interface, sizes, arguments):
        sizes[each.size] = each.solution(arguments[each.tensor.name].shape, sizes)
    symbols = sizes | {p.name: arguments[p.name] for p in interface.parameters if p.shape is None}
    for requirement in interface.requirements:
        if not requirement.condition.evaluate(symbols):
            raise Refused(requirement.message)
    for check in interface.bounds:
        for point in itertools.product(*(range(axis.extent.evaluate(symbols)) for axis in check.axes)):
            values = symbols | {axis.name: position for axis, position in zip(check.axes, point)}
            if not 0 <= check.position.evaluate(values) < check.extent.evaluate(values):
                raise Refused(f"{check.subscript} leaves {check.tensor}")
    for parameter in interface.parameters:
        if parameter.shape is not None:
            shape = tuple(extent.evaluate(symbols) for extent in parameter.shape)
            tensor = arguments.setdefault(parameter.name, np.zeros(shape, parameter.type.dtype))
            assert (tensor.shape, tensor.dtype) == (shape, parameter.type.dtype), parameter.name
    run_reference(kernel, arguments, sizes)
    return next(arguments[p.name] for p in interface.parameters if p.mode != "in")
