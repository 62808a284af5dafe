"""`src.stride0=1` and `src.misalignment=3` on the command line, for tensors that are not dense and aligned."""

import argparse
from collections.abc import Mapping

from tilekernel.cli.options import chosen_kernels, subject
from tilekernel.core import launch_facts
from tilekernel.core.errors import Error
from tilekernel.core.records import Interface
from tilekernel.core.spelling import suggestion
from tilekernel.source import Source

HELP = "or a tensor's TENSOR.strideAXIS or TENSOR.misalignment, in elements"


def kernels_with_layouts(source: Source, options: argparse.Namespace) -> list[tuple[Interface, dict[str, int]]]:
    """The chosen kernels, each with the facts given for its tensors. Takes those out of `options.values`."""
    given = [(name, text) for name, text in options.values if "." in name]
    options.values = [(name, text) for name, text in options.values if "." not in name]
    ranges = [(interface, _ranges(interface)) for interface in chosen_kernels(source, options)]
    known = {name for _, allowed in ranges for name in allowed}
    for name, _ in given:
        if name not in known:
            hint = suggestion(name, known) or "; a tensor has .misalignment and .stride0, .stride1 and so on"
            raise Error(f"{subject(options)} has no {name}{hint}")
    return [
        (interface, {name: _value(name, text, allowed[name]) for name, text in given if name in allowed})
        for interface, allowed in ranges
    ]


def _ranges(interface: Interface) -> Mapping[str, range]:
    ranges = {}
    for tensor in (parameter for parameter in interface.parameters if parameter.shape is not None):
        ranges[str(launch_facts.misalignment(tensor.name))] = range(tensor.type.count_in(launch_facts.ALIGNMENT))
        for axis in range(len(tensor.shape or ())):
            ranges[str(launch_facts.stride(tensor.name, axis))] = range(-(1 << 48), 1 << 48)
    return ranges


def _value(name: str, text: str, allowed: range) -> int:
    if not text.removeprefix("-").isdecimal() or int(text) not in allowed:
        raise Error(f"{name} must be an integer from {allowed[0]} to {allowed[-1]}, not {text!r}")
    return int(text)


def example_call(
    source: Source, interface: Interface, target: str, integers: Mapping[str, int], given: Mapping[str, int]
) -> dict[str, int]:
    """All the facts of a call. As in a real one, an axis of length 1 has no stride of its own."""
    idle = {
        str(launch_facts.stride(parameter.name, axis))
        for parameter in interface.parameters
        for axis, length in enumerate(parameter.shape or ())
        if length.evaluate(integers) <= 1
    }
    facts = {name: value for name, value in given.items() if name not in idle}
    return source.typical_example(interface.name, target, {**integers, **facts})
