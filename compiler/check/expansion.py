"""Puts the body of a `fn` in the place of its call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tilekernel.compiler.check.arithmetic import Value
from tilekernel.compiler.check.literals import Number
from tilekernel.compiler.check.positions import Context
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.grammar import limits, syntax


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


class _Needed(Exception):
    def __init__(self, application: Application) -> None:
        self.application = application


class Expansions:
    """The calls of one statement. `evaluate` gives the value of a body, and comes back here for the calls in it.

    A body that needs a call with no value yet is dropped, and taken up again once there is one. So calls may nest
    deeper than Python's stack.
    """

    def __init__(self, evaluate: Callable[[Application], Value]) -> None:
        self._evaluate = evaluate
        self._values: dict[Application, Value] = {}
        self._pending: list[Application] = []
        self._work = 0

    def value(self, application: Application, call: syntax.Call) -> Value:
        if application not in self._values:
            if self._pending:
                raise _Needed(application)
            self._pending = [application]
            while self._pending:
                self._take_next(call)
        return self._values[application]

    def _take_next(self, call: syntax.Call) -> None:
        application = self._pending[-1]
        self._work += sum(1 for _ in application.function.value.walk())
        if self._work > limits.EXPANDED_OPERATIONS:
            message = f"written out, this statement's calls take more than {limits.EXPANDED_OPERATIONS} operations"
            raise CompileError(message, call.span)
        try:
            self._values[application] = self._evaluate(application)
            self._pending.pop()
        except _Needed as needed:
            self._pending.append(needed.application)
        except CompileError as error:
            note = f" (in the call of `{call.name}` on line {call.span.line})"
            raise CompileError([replace(each, message=each.message + note) for each in error.diagnostics]) from None
