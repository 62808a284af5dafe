"""What names stand for, and the names that the checked program gives them."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tilekernel.compiler.check import advice
from tilekernel.compiler.check.arithmetic import Value
from tilekernel.compiler.check.outline import Buffer, Kind, Meaning, NamedLayout, Outline, Symbol
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.spelling import suggestion
from tilekernel.grammar import syntax

TYPES = {str(element): element for element in Element}
NUMBERS = {"inf": math.inf, "nan": math.nan}
# Names of these kinds can be used before the place that declares them.
_HOISTED = ("constant", "function", "parameter", "size")


class Namespace:
    """The names of a file or, with that as `outer`, of a kernel or a `fn`. No name shadows another."""

    def __init__(self, region: Span, outline: Outline, outer: Namespace | None = None) -> None:
        self.outline, self._region = outline, region
        self._own: dict[str, Symbol] = {}
        self._visible = ChainMap(self._own, outer._own if outer else {})
        self._file = outer or self
        # Their names stand only after `as`, and so clash with no others. `None` is for one that was wrong.
        self.layouts: dict[str, NamedLayout | None] = outer.layouts if outer else {}
        self._declared: set[str] = set()
        self._axes: set[str] = set()
        self._serial: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        return name in self._visible

    def inside(self, function: syntax.Function, outline: Outline) -> Namespace:
        """For the body of a `fn`: of the file's names that it uses, the constants and the earlier functions."""
        names, file = Namespace(function.span, outline, self._file), self._file._own
        used = (part.name for part in function.value.walk() if isinstance(part, syntax.Read | syntax.Call))
        symbols = (file[name] for name in (*used, *(word.text for word in function.parameters)) if name in file)
        names._visible.maps[1] = {
            each.name: each for each in symbols if each.kind != "function" or each.span.start < function.span.start
        }
        return names

    def hidden(self, name: str) -> Symbol | None:
        """A function that is declared too late to be seen from here."""
        return None if name in self else self._file._own.get(name)

    def of_kind(self, kind: Kind) -> list[str]:
        return [name for name, symbol in self._visible.items() if symbol.kind == kind]

    @contextmanager
    def nested(self, region: Span) -> Iterator[None]:
        """The names that the block declares are forgotten after it."""
        count, outer, self._region = len(self._own), self._region, region
        try:
            yield
        finally:
            self._region = outer
            while len(self._own) > count:
                self._own.popitem()

    def declare(self, name: str, span: Span, kind: Kind) -> Symbol:
        """Until it is given a meaning, a use of the name fails without a second message."""
        return self._add(self._symbol(name, span, kind))

    def define(self, name: str, meaning: Meaning) -> None:
        self._visible[name].meaning = meaning

    @contextmanager
    def declaring(self, name: str, span: Span, kind: Kind) -> Iterator[Symbol]:
        """Declares `name` after the block, which gives it its meaning, and also if that failed."""
        symbol = self._symbol(name, span, kind)
        try:
            yield symbol
        finally:
            self._add(symbol)

    def declare_guesses(self, words: Iterable[syntax.Word], kind: Kind) -> None:
        """Declares what a piece of text with a syntax error was probably meant to, so that its uses are no errors."""
        for word in words:
            if word.text not in self and word.text not in NUMBERS:
                self.declare(word.text, word.span, kind)

    def _symbol(self, name: str, span: Span, kind: Kind) -> Symbol:
        return Symbol(
            name, kind, span.first(len(name)), self._region if kind in _HOISTED else span.through(self._region)
        )

    def _add(self, symbol: Symbol) -> Symbol:
        if earlier := self._visible.get(symbol.name):
            raise CompileError(f"`{symbol.name}` is already declared, on line {earlier.span.line}", symbol.span)
        self._own[symbol.name] = symbol
        self.outline.symbols.append(symbol)
        return symbol

    def peek(self, name: str) -> Meaning:
        return self._visible[name].meaning if name in self._visible else NUMBERS.get(name, TYPES.get(name))

    def lookup(self, name: str, span: Span, near: Iterable[str] = ()) -> Buffer | Element | syntax.Function | Value:
        if (meaning := self.peek(name)) is not None:
            return meaning
        if name in self._visible:
            raise CompileError([])
        raise CompileError(f"`{name}` is not declared{self.suggestion(name, near)}", span.first(len(name)))

    def suggestion(self, name: str, near: Iterable[str] = (), but: Kind | None = None) -> str:
        return suggestion(name, [*(other for other, symbol in self._visible.items() if symbol.kind != but), *near])

    def element(self, word: syntax.Word) -> Element:
        if word.text in TYPES and isinstance(self.peek(word.text), syntax.Function):
            return TYPES[word.text]  # a `fn f32` takes the name only where it is called
        if word.text not in self._visible and word.text not in TYPES:
            known = [*TYPES, *(name for name in self._visible if isinstance(self.peek(name), Element))]
            hint = advice.for_unknown_type(word.text, known)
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
