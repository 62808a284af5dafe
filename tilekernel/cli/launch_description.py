"""What a host in another language needs to launch a code object: the JSON beside `tkc compile --emit bin`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tilekernel.core.index import Index, equal, product
from tilekernel.core.launch_facts import stride
from tilekernel.core.records import (
    Argument,
    ArgumentTable,
    IndexArgument,
    Interface,
    Launch,
    Scratch,
    Step,
    Variant,
    formulas_in,
)
from tilekernel.runtime.arguments import place_arguments, size_of
from tilekernel.runtime.storage import to_json

VERSION = 1


def describe_launch(interface: Interface, variant: Variant, example: Mapping[str, int] | None) -> dict[str, Any]:
    """With an `example`, each formula that a launch needs also has its value for that call."""
    variant = _spelled_out(replace(variant, guards=(*_density_guards(interface), *variant.guards)))
    example = None if example is None else variant.completed(example)
    return {
        "format": "tilekernel launch",
        "version": VERSION,
        "target": variant.target,
        "interface": to_json(interface),
        "abbreviations": to_json(variant.abbreviations),
        "guards": to_json(variant.conditions),
        "necessary": to_json(variant.guards),
        "example": example,
        "steps": [_step(step, example) for step in variant.steps],
    }


def _density_guards(interface: Interface) -> Iterator[Index]:
    """What an `encoding` asks of strides, in a form that a host checks even if it does not know that key."""
    for tensor in interface.parameters:
        shape = tensor.shape or ()
        for axis in range(len(shape) - tensor.dense_axes, len(shape)):
            yield equal(stride(tensor.name, axis), product(shape[axis + 1 :]))


def _spelled_out(variant: Variant) -> Variant:
    """Version 1 promises abbreviations only for long joins, whose steps use them. Guards alone are written in full."""
    names = {each.name for each in variant.abbreviations}
    if any(formula.symbols & names for formula in formulas_in(variant.steps)):
        return variant
    guards, preferences = variant.in_full(variant.guards), variant.in_full(variant.preferences)
    return replace(variant, guards=guards, preferences=preferences, abbreviations=())


def _step(step: Step, example: Mapping[str, int] | None) -> dict[str, Any]:
    described: dict[str, Any] = to_json(step)
    if isinstance(step, Launch | ArgumentTable):
        offsets, described["argument_bytes"] = place_arguments(step.arguments)
        described["arguments"] = [_argument(*placed, example) for placed in zip(step.arguments, offsets)]
    if example is not None and isinstance(step, Launch | Scratch):
        described["example"] = int((step.groups if isinstance(step, Launch) else step.nbytes).evaluate(example))
    return described


def _argument(argument: Argument, offset: int, example: Mapping[str, int] | None) -> dict[str, Any]:
    described = {**to_json(argument), "at": offset, "bytes": size_of(argument)}
    if example is not None and isinstance(argument, IndexArgument):
        described["example"] = int(argument.value.evaluate(example)) % (1 << argument.bits)
    return described
