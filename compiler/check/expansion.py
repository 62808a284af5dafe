"""Puts the body of a `fn` in the place of its call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tilekernel.compiler.check.arithmetic import Value
from tilekernel.compiler.check.literals import Number
from tilekernel.compiler.check.positions import Context
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.grammar import limits, syntax

_MOST_AT_ONCE = 8  # calls inside one another


@dataclass(frozen=True)
class Application:
    """Equal ones have one value, which is worked out once."""

    function: syntax.Function
    arguments: tuple[Value, ...] = field(compare=False)
    context: Context
    wanted: Element | None
    key: tuple[Value | str, ...] = field(init=False)  # as numbers, 1 equals 1.0, and NaN not itself

    def __post_init__(self) -> None:
        vars(self)["key"] = tuple(repr(each) if isinstance(each, Number) else each for each in self.arguments)


class _TooLarge(Exception):
    pass


class _Needed(Exception):
    def __init__(self, application: Application) -> None:
        self.application = application


class Expansions:
    """The calls of one statement. `evaluate` gives the value of a body, and comes back here for the calls in it.

    Calls may nest deeper than Python's stack. So where they go deep, the bodies on the way are dropped, and are taken
    up again once the innermost has its value.
    """

    def __init__(self, evaluate: Callable[[Application], Value]) -> None:
        self._evaluate = evaluate
        self._values: dict[Application, Value] = {}
        self._depth = self._work = 0

    def value(self, application: Application, call: syntax.Call) -> Value:
        if self._depth:
            return self._expanded(application)
        pending = [application]
        while pending:
            try:
                self._expanded(pending[-1])
                pending.pop()
            except _Needed as needed:
                pending.append(needed.application)
            except (_TooLarge, RecursionError):
                most = f"{limits.EXPANDED_OPERATIONS} operations, or nest too deeply"
                raise CompileError(f"written out, this statement's calls take more than {most}", call.span) from None
            except CompileError as error:
                note = f" (in the call of `{call.name}` on line {call.span.line})"
                raise CompileError([replace(each, message=each.message + note) for each in error.diagnostics]) from None
        return self._values[application]

    def _expanded(self, application: Application) -> Value:
        if application not in self._values:
            if self._depth == _MOST_AT_ONCE:
                raise _Needed(application)
            self._work += sum(not isinstance(part, syntax.Word) for part in application.function.value.walk())
            if self._work > limits.EXPANDED_OPERATIONS:
                raise _TooLarge
            self._depth += 1
            try:
                self._values[application] = self._evaluate(application)
            finally:
                self._depth -= 1
        return self._values[application]
