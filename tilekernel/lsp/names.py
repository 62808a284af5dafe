"""What the word at a cursor stands for."""

import re
from dataclasses import dataclass

from tilekernel.compiler.analysis import Analysis
from tilekernel.compiler.check.outline import Symbol
from tilekernel.core.errors import Span
from tilekernel.core.schedule import KEYS
from tilekernel.grammar.expectation import Expectation


@dataclass(frozen=True)
class Word:
    """The letters and digits around a cursor, of which there may be none, and what the grammar expects there."""

    text: str
    span: Span
    expected: Expectation
    symbol: Symbol | None


def word_at(analysis: Analysis, line: int, column: int) -> Word | None:
    """`None` in a comment or a number."""
    before, after = analysis.lines[line - 1][: column - 1], analysis.lines[line - 1][column - 1 :]
    head, tail = _leading(r"[\w.]*", before[::-1])[::-1], _leading(r"\w*", after)
    text, start = head + tail, column - len(head)
    if "#" in before or (text and not text.isidentifier()):
        return None
    expected = analysis.expectation_at(line, start)
    symbol = analysis.declared_at(line, start) if text else None
    if not symbol and _is_a_use(text, expected):
        symbol = visible_for(analysis, Span("", line, start), expected).get(text)
    if symbol and expected.role == "type" and symbol.kind != "constant":
        symbol = None  # a parameter may take the name of a type
    return Word(text, Span("", line, start).first(len(text)), expected, symbol)


def visible_for(analysis: Analysis, span: Span, expected: Expectation) -> dict[str, Symbol]:
    if expected.role == "layout":
        return {symbol.name: symbol for symbol in analysis.symbols if symbol.kind == "layout"}
    return analysis.visible_at(*span.start)


def _leading(pattern: str, text: str) -> str:
    return match[0] if (match := re.match(pattern, text)) else ""


def _is_a_use(text: str, expected: Expectation) -> bool:
    """Keywords, schedule keys and their values are not reserved, so a name of the user's may look like one."""
    if expected.role == "key's value" and (key := KEYS.get(expected.keys[-1])):
        return text not in key.words
    return expected.role != "key" and text not in expected.keywords
