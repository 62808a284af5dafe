"""The kernel that a planner writes for an operation, and its call on the operation's arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tilekernel.core.elements import Element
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

    @property
    def text(self) -> str:
        parameters = [tensor.declaration for tensor in self.inputs]
        parameters += [f"{name}: {element}" for name, element in self.scalars.items()]
        parameters += [f"{name}: i64" for name in self.integers]
        parameters.append(f"out {self.output.declaration}")
        return f"kernel {self.name}({', '.join(parameters)}) {{\n  {self.statement}\n}}\n"


class StepCall:
    """A `Call` of a step. It takes an operation's arguments, and adds those that only the kernel has."""

    def __init__(self, step: Step, arguments: Sequence[Any], out: Any, device: Where) -> None:
        tensors, own = [tensor.name for tensor in step.inputs], len(arguments) - len(step.scalars)
        self._repeats, self._integers = len(tensors) - own, tuple(step.integers.values())
        named = dict(zip([*tensors[:own], *step.scalars, *tensors[own:], *step.integers], self._completed(arguments)))
        named |= {} if out is None else {step.output.name: out}
        views = {tensor.name: View(tensor.view) for tensor in step.inputs}
        views[step.output.name] = View(step.output.view, step.result)
        source = Source.of(step.text, f"<ops.{step.name}>")
        self._call = Call(source.interfaces[step.name], named, device, partial(source.variant_for, step.name), views)

    def _completed(self, given: Sequence[Any]) -> list[Any]:
        """For the arguments, and for their words alike."""
        return [*given, *[given[0]] * self._repeats, *self._integers]

    def run(self, arguments: Sequence[Any], keywords: Mapping[str, Any], words: Words) -> Any:
        """`words` are those of the arguments, then of any `out` among the keywords."""
        words = [*self._completed(words[: len(arguments)]), *words[len(arguments) :]]
        return self._call.run([*self._completed(arguments), *keywords.values()], words, None)

    def fast_path(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> FastPath:
        path, count = self._call.fast_path(self._completed(arguments), keywords), len(arguments)
        if not self._repeats and not self._integers:
            return path
        return lambda arguments, keywords, stream: (
            path(self._completed(arguments), keywords, stream) if len(arguments) == count else NotImplemented
        )
