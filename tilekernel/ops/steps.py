"""The kernel that a planner writes for an operation, and its call on the operation's arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tilekernel.core.elements import Element
from tilekernel.core.launch_facts import ALIASED
from tilekernel.core.records import Variant
from tilekernel.ops.axes import Tensor
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.binding import View
from tilekernel.runtime.call import Call, FastPath
from tilekernel.runtime.device import Device
from tilekernel.runtime.plan import Words
from tilekernel.source import Source

Where = str | Device | None


@dataclass(frozen=True)
class Step:
    """A kernel of one statement, which does all that a call asks for.

    `inputs` are views of the call's arrays, in order; any beyond those are views of the first. `output` is a view of
    the `result`.
    """

    name: str
    statement: str
    inputs: Sequence[Tensor]
    output: Tensor
    result: Layout
    scalars: Mapping[str, Element] = field(default_factory=dict)  # the call's arguments after its arrays
    integers: Mapping[str, int] = field(default_factory=dict)  # further arguments, the same in every call
    reals: Mapping[str, tuple[Element, float]] = field(default_factory=dict)  # likewise
    workspace: Sequence[Tensor] = ()  # further outputs, which each call allocates and then drops
    # For a statement that is grids, which must write all of the result: the one to run if that overlaps an input.
    if_overlapping: str | None = None

    @property
    def text(self) -> str:
        parameters = [tensor.declaration for tensor in self.inputs]
        parameters += [f"{name}: {element}" for name, element in self.scalars.items()]
        parameters += [f"{name}: i64" for name in self.integers]
        parameters += [f"{name}: {element}" for name, (element, _) in self.reals.items()]
        parameters += [f"out {tensor.declaration}" for tensor in (self.output, *self.workspace)]
        return f"kernel {self.name}({', '.join(parameters)}) {{\n  {self.statement}\n}}\n"


@dataclass(frozen=True)
class ForDevice:
    """A step that can be written only once the device is known."""

    write: Callable[[Device], Step]


class StepCall:
    """A `Call` of a step. It takes an operation's arguments, and adds those that only the kernel has."""

    def __init__(self, step: Step, arguments: Sequence[Any], out: Any, device: Where) -> None:
        tensors, own = [tensor.name for tensor in step.inputs], len(arguments) - len(step.scalars)
        constants = {**step.integers, **{name: value for name, (_, value) in step.reals.items()}}
        self._repeats, self._constants, self._drops = len(tensors) - own, (*constants.values(),), bool(step.workspace)
        named = dict(zip([*tensors[:own], *step.scalars, *tensors[own:], *constants], self._completed(arguments)))
        named |= {} if out is None else {step.output.name: out}
        views = {tensor.name: View(tensor.view) for tensor in step.inputs}
        views[step.output.name] = View(step.output.view, step.result)
        source = Source.of(step.text, f"<ops.{step.name}>")
        interface, find = source.interfaces[step.name], partial(source.variant_for, step.name)
        if step.if_overlapping:
            filled = (replace(each, fully_written=each.mode == "out") for each in interface.parameters)
            interface, find = replace(interface, parameters=tuple(filled)), partial(_variant_of_grids, step, source)
        self._call = Call(interface, named, device, find, views)

    def _completed(self, given: Sequence[Any]) -> list[Any]:
        """For the arguments, and for their words alike."""
        return [*given, *[given[0]] * self._repeats, *self._constants]

    def run(self, arguments: Sequence[Any], keywords: Mapping[str, Any], words: Words) -> Any:
        """`words` are those of the arguments, then of any `out` among the keywords."""
        words = [*self._completed(words[: len(arguments)]), *words[len(arguments) :]]
        result = self._call.run([*self._completed(arguments), *keywords.values()], words, None)
        return result[0] if self._drops else result

    def fast_path(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> FastPath:
        path, count = self._call.fast_path(self._completed(arguments), keywords), len(arguments)
        if not (self._repeats or self._constants or self._drops):
            return path

        def completed(arguments: Sequence[Any], keywords: Mapping[str, Any], stream: int | None) -> Any:
            result = path(self._completed(arguments), keywords, stream) if len(arguments) == count else NotImplemented
            return result[0] if self._drops and result is not NotImplemented else result

        return completed


def _variant_of_grids(step: Step, source: Source, device: Device, facts: Mapping[str, int]) -> Variant:
    if step.if_overlapping and facts[str(ALIASED)]:
        source = Source.of(replace(step, statement=step.if_overlapping).text, source.filename)
    return source.variant_for(step.name, device, facts)
