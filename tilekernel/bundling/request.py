"""What a user asks of a bundle, checked; and the command that asks for the same."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tilekernel.core.errors import Error
from tilekernel.core.records import Interface
from tilekernel.core.spelling import suggestion
from tilekernel.shapes import Shape, checked_value, shape_choices
from tilekernel.source import Source


@dataclass(frozen=True)
class Request:
    shapes: Mapping[str, Sequence[Shape]]  # the calls that are listed, for each kernel that is wanted
    targets: Sequence[str]
    units: Sequence[int] = ()  # by default, each target's usual number
    family: bool = True
    tuned: bool = True

    def listed(self, kernel: str) -> Sequence[Shape]:
        """With no family and no shape, one large call stands in."""
        return self.shapes[kernel] or [{}] * (not self.family)

    def options(self, source: Source) -> tuple[str, ...]:
        """Those of `tkc compile`. Each is one word, so that no value can pass for an option."""
        words = [f"--target={','.join(self.targets)}"]
        if list(self.shapes) != [*source.interfaces, *source.refused]:
            words += [f"--kernel={name}" for name in self.shapes]
        words += [f"-D{name}={value}" for name, value in source.defines.items()]
        for key, value in source.schedule.items():
            words.append(f"--with={key}={list(value) if isinstance(value, tuple) else value}")
        words += [f"--cus={','.join(map(str, self.units))}"] * bool(self.units)
        flags = {"preload": source.preload, "family": self.family, "tuned": self.tuned}
        words += [f"--no-{flag}" for flag, wanted in flags.items() if not wanted]
        return *words, *(shape_option(name, shape) for name in self.shapes for shape in self.listed(name))


def shape_option(kernel: str, shape: Shape) -> str:
    return f"--shape={kernel}:{','.join(f'{name}={value}' for name, value in shape.items())}"


def shared_out(interfaces: Sequence[Interface], shapes: Iterable[Mapping[str, object]]) -> dict[str, list[Shape]]:
    """Each kernel takes from each shape the names that it has. Every name must belong to one."""
    choices = {interface.name: shape_choices(interface) for interface in interfaces}
    known = {name for each in choices.values() for name in each}
    taken: dict[str, list[Shape]] = {kernel: [] for kernel in choices}
    for shape in shapes:
        if not isinstance(shape, Mapping):
            raise Error(f"a shape must be a dictionary, such as {{'M': 512, 'a.order': 'F'}}, not {shape!r}")
        for name in (str(name) for name in shape if name not in known):
            raise _unknown_name(interfaces, name, known)
        for kernel, own in choices.items():
            part = {name: checked_value(name, value, own[name]) for name, value in shape.items() if name in own}
            taken[kernel] += [part] * bool(part or not shape)
    return taken


def _unknown_name(interfaces: Sequence[Interface], name: str, known: set[str]) -> Error:
    if any(name == parameter.name for interface in interfaces for parameter in interface.parameters):
        return Error(f"{name} does not change what is compiled; only sizes, integer scalars and layouts do")
    plain = ", ".join(sorted(each for each in known if "." not in each))
    layouts = "a tensor has .order, .misalignment and .stride0, .stride1 and so on"
    hint = suggestion(name, known) or (f"; there are {plain}" if plain and "." not in name else f"; {layouts}")
    subject = f"{interfaces[0].name} has no" if len(interfaces) == 1 else "no kernel has a"
    return Error(f"{subject} {'' if '.' in name else 'parameter or size '}{name}{hint}")
