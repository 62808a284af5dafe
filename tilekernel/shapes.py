"""A *shape* describes a call in a few words, such as `M=512 a.order=F`. What it leaves out is dense and aligned."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from tilekernel.core import launch_facts
from tilekernel.core.errors import Error
from tilekernel.core.records import Interface, Parameter
from tilekernel.runtime.binding import integer_names
from tilekernel.source import Source

Shape = Mapping[str, int | str]

MOST_UNITS = 1 << 16
_ORDERS = ("C", "F")


def tensors_of(interface: Interface) -> list[Parameter]:
    return [parameter for parameter in interface.parameters if parameter.shape is not None]


def lengths_of(tensor: Parameter, integers: Mapping[str, int]) -> list[int]:
    return [int(length.evaluate(integers)) for length in tensor.shape or ()]


def strides_of(tensor: Parameter, pitches: Sequence[int], order: str) -> dict[str, int]:
    """The facts of a tensor that lies in a dense one, whose shape is `pitches`."""
    strides, step = {}, 1
    for axis in range(len(pitches))[:: -1 if order == "C" else 1]:
        strides[str(launch_facts.stride(tensor.name, axis))], step = step, step * pitches[axis]
    return strides


def layout_choices(interface: Interface) -> dict[str, Sequence[int | str]]:
    """The names that say how a kernel's tensors lie in memory, each with the values that it takes."""
    choices: dict[str, Sequence[int | str]] = {}
    for tensor in tensors_of(interface):
        choices[f"{tensor.name}.order"] = _ORDERS
        choices[str(launch_facts.misalignment(tensor.name))] = range(tensor.type.count_in(launch_facts.ALIGNMENT))
        for axis in range(len(tensor.shape or ())):
            choices[str(launch_facts.stride(tensor.name, axis))] = range(-(1 << 48), 1 << 48)
    return choices


def shape_choices(interface: Interface) -> dict[str, Sequence[int | str]]:
    """All the names that can change what is compiled."""
    choices: dict[str, Sequence[int | str]] = dict.fromkeys(integer_names(interface), range(-(1 << 63), 1 << 64))
    choices |= dict.fromkeys(interface.sizes, range(1 << 63))
    targets = (parameter.name for parameter in interface.parameters if parameter.atomic_target)
    choices |= {str(launch_facts.memory(name)): range(len(launch_facts.Memory)) for name in targets}
    choices |= {str(launch_facts.UNITS): range(1, MOST_UNITS + 1), str(launch_facts.ALIASED): range(2)}
    return choices | layout_choices(interface)


def checked_value(name: str, value: object, choices: Sequence[int | str]) -> int | str:
    """`value` may be a number's text."""
    text = {"true": "1", "false": "0"}.get(str(value).lower(), str(value))
    if not isinstance(choices, range):
        if text.upper() not in choices:
            raise Error(f"{name} must be C or F, not {value!r}")
        return text.upper()
    with suppress(ValueError):
        if (number := int(text, 10 if text.removeprefix("-").isdecimal() else 0)) in choices:
            return number
    raise Error(f"{name} must be an integer from {choices.start} to {choices.stop - 1}, not {value!r}")


def checked_units(name: str, counts: Iterable[object]) -> list[int]:
    return list(dict.fromkeys(int(checked_value(name, count, range(1, MOST_UNITS + 1))) for count in counts))


def layout_facts(interface: Interface, integers: Mapping[str, int], given: Shape) -> dict[str, int]:
    """Each tensor's strides and misalignment, and the other numbers in `given`.

    As in a real call, an axis of length 1 has no stride of its own, and an empty tensor is dense and aligned.
    """
    facts = {name: value for name, value in given.items() if isinstance(value, int)}
    for tensor in tensors_of(interface):
        lengths, dense = lengths_of(tensor, integers), 1
        stated = (strides_of(tensor, lengths, "F") if given.get(f"{tensor.name}.order") == "F" else {}) | facts
        start = str(launch_facts.misalignment(tensor.name))
        facts[start] = stated.get(start, 0) if all(lengths) else 0
        for axis, length in reversed(list(enumerate(lengths))):
            name = str(launch_facts.stride(tensor.name, axis))
            facts[name] = stated.get(name, dense) if length > 1 and all(lengths) else dense
            dense = facts[name] * length
    return facts


def example_call(
    source: Source, interface: Interface, target: str, integers: Mapping[str, int], given: Shape
) -> dict[str, int]:
    """All the facts of a call."""
    return source.typical_example(interface.name, target, {**layout_facts(interface, integers, given), **integers})


def shape_of(interface: Interface, facts: Mapping[str, int]) -> dict[str, int | str]:
    """The shortest shape that describes a call."""
    integers = {name: facts[name] for name in integer_names(interface)}
    shape: dict[str, int | str] = {**integers}
    for tensor in tensors_of(interface):
        names = [str(launch_facts.stride(tensor.name, axis)) for axis in range(len(tensor.shape or ()))]
        for words in ({}, {f"{tensor.name}.order": "F"}, {name: facts[name] for name in names}):
            implied = layout_facts(interface, integers, words)
            if all(implied[name] == facts[name] for name in names):
                shape |= words
                break
    others = (name for name in shape_choices(interface) if name not in shape and ".stride" not in name)
    return shape | {name: facts[name] for name in others if facts.get(name)}
