"""Writes the straight-line Python that a warm call runs. A loop over its arguments would cost twice as much."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import Any


class FunctionBuilder:
    """Collects the lines of a function. Values enter them through `constant`, so no user's text is ever run."""

    def __init__(self, stem: str = "c") -> None:
        self._stem, self._depth = stem, 1
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        """Gives the name by which the lines know `value`."""
        name = f"{self._stem}{len(self._constants)}"
        self._constants[name] = value
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        """Gives the expression that calls `function` on these expressions."""
        return f"{self.constant(function)}({', '.join(arguments)})"

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(head)
        self._depth += 1
        yield
        self._depth -= 1

    def include(self, other: "FunctionBuilder") -> None:
        """Adds the lines of a builder whose constants have another stem."""
        self._constants |= other._constants
        self._lines += ["    " * (self._depth - 1) + line for line in other._lines]

    def build(self, *parameters: str) -> Callable[..., Any]:
        namespace = dict(self._constants)
        exec(_compiled("\n".join([f"def function({', '.join(parameters)}):", *self._lines])), namespace)
        function: Callable[..., Any] = namespace.pop("function")
        # The interpreter tunes a code object to one namespace, so each function gets a copy.
        function.__code__ = function.__code__.replace()
        return function


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text, "<tilekernel call>", "exec")


def argument(slot: int) -> str:
    """The variable that holds an argument as the caller passed it."""
    return f"a{slot}"


def word(slot: int) -> str:
    """The variable that holds what a launch takes from an argument: its address, or its value."""
    return f"w{slot}"


def tuple_of(expressions: Iterable[str]) -> str:
    return f"({''.join(f'{expression}, ' for expression in expressions)})"


def list_of(expressions: Iterable[str]) -> str:
    return f"[{', '.join(expressions)}]"
