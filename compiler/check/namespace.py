"""What names stand for, and the names that the checked program gives them."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from tilekernel.compiler.check.arithmetic import Value
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index
from tilekernel.core.spelling import suggestion
from tilekernel.grammar import syntax

TYPES = {str(element): element for element in Element}
NUMBERS = {"inf": math.inf, "nan": math.nan}


@dataclass(frozen=True)
class Buffer:
    """A tensor parameter or a tile."""

    name: str
    type: Element
    shape: tuple[Index, ...]
    kind: Literal["in", "out", "inout", "lds", "reg"]


# `None` stands for a name whose declaration was wrong.
Meaning = Buffer | Element | Value | None


class Namespace:
    def __init__(self, outer: Namespace | None = None) -> None:
        self._visible: ChainMap[str, tuple[Meaning, Span]] = outer._visible.new_child() if outer else ChainMap()
        self._declared: set[str] = set()
        self._axes: set[str] = set()
        self._serial: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        return name in self._visible

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._visible = self._visible.new_child()
        try:
            yield
        finally:
            self._visible = self._visible.parents

    def declare(self, name: str, span: Span) -> None:
        """Until `define` follows, a use of the name fails without a second message."""
        if name in self._visible:
            raise CompileError(f"`{name}` is already declared, on line {self._visible[name][1].line}", span)
        self._visible[name] = None, span

    def define(self, name: str, meaning: Meaning) -> None:
        self._visible[name] = meaning, self._visible[name][1]

    @contextmanager
    def declaring(self, name: str, span: Span) -> Iterator[list[Meaning]]:
        """Declares `name` after the block, as what that put in the list, and also if it failed."""
        meanings: list[Meaning] = [None]
        try:
            yield meanings
        finally:
            self.declare(name, span)
            self.define(name, meanings[-1])

    def peek(self, name: str) -> Meaning:
        return self._visible[name][0] if name in self._visible else NUMBERS.get(name, TYPES.get(name))

    def lookup(self, name: str, span: Span, near: Iterable[str] = ()) -> Buffer | Element | Value:
        if (meaning := self.peek(name)) is not None:
            return meaning
        if name in self._visible:
            raise CompileError([])
        raise CompileError(f"`{name}` is not declared{self.suggestion(name, near)}", span)

    def suggestion(self, name: str, near: Iterable[str] = ()) -> str:
        return suggestion(name, [*self._visible, *near])

    def element(self, word: syntax.Word) -> Element:
        if word.text not in self._visible and word.text not in TYPES:
            known = [*TYPES, *(name for name in self._visible if isinstance(self.peek(name), Element))]
            known_as = {element.dtype.name: name for name, element in TYPES.items()}.get(word.text)
            hint = f"; did you mean `{known_as}`?" if known_as else suggestion(word.text, known)
            raise CompileError(f"`{word.text}` is not a type{hint}", word.span)
        meaning = self.lookup(word.text, word.span)
        if not isinstance(meaning, Element):
            raise CompileError(f"`{word.text}` is not a type", word.span)
        return meaning

    def unique(self, name: str) -> str:
        """A name that nothing else in the kernel has: `name` itself, if it is free."""
        if name in self._declared or name in self._axes:
            name = self.generated(name)
        self._declared.add(name)
        return name

    def axis(self, name: str) -> str:
        """A name for an index variable. Those of different statements may be the same."""
        if name in self._declared:
            return self.generated(name)
        self._axes.add(name)
        return name

    def generated(self, stem: str) -> str:
        self._serial[stem] += 1
        return f"{stem}.{self._serial[stem]}"
