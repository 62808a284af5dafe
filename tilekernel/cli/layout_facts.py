"""`src.order=F`, `src.stride0=1` and `src.misalignment=3` on the command line, for tensors that lie otherwise."""

import argparse

from tilekernel.cli.options import chosen_kernels, given_integers, subject
from tilekernel.core.errors import Error
from tilekernel.core.records import Interface
from tilekernel.core.spelling import suggestion
from tilekernel.integers import choose_integers
from tilekernel.runtime.bundle import Bundle
from tilekernel.shapes import Shape, checked_value, example_call, layout_choices
from tilekernel.source import Source

HELP = "or TENSOR.order (C or F), TENSOR.strideAXIS or TENSOR.misalignment (in elements)"


def kernels_with_layouts(origin: Source | Bundle, options: argparse.Namespace) -> list[tuple[Interface, Shape]]:
    """The chosen kernels, each with the facts given for its tensors. Takes those out of `options.values`."""
    given = [(name, text) for name, text in options.values if "." in name]
    options.values = [(name, text) for name, text in options.values if "." not in name]
    kernels = [(interface, layout_choices(interface)) for interface in chosen_kernels(origin, options)]
    known = {name for _, choices in kernels for name in choices}
    for name, _ in given:
        if name not in known:
            hint = suggestion(name, known) or "; a tensor has .order, .misalignment and .stride0, .stride1 and so on"
            raise Error(f"{subject(options)} has no {name}{hint}")
        if sum(name == other for other, _ in given) > 1:
            raise Error(f"{name} is given twice")
    return [
        (interface, {name: checked_value(name, text, choices[name]) for name, text in given if name in choices})
        for interface, choices in kernels
    ]


def with_layouts(arguments: object, layouts: Shape) -> str:
    return " ".join([str(arguments), *(f"{name}={value}" for name, value in layouts.items())]).strip()


def described_call(
    source: Source, interface: Interface, target: str, layouts: Shape, options: argparse.Namespace
) -> dict[str, int]:
    """The facts of the call that the command line describes, with large sizes where it gives none."""
    given = given_integers(interface, options.values)
    integers, _ = choose_integers(interface, given, {}, source.typical_example(interface.name, target, given))
    return example_call(source, interface, target, integers, layouts)
