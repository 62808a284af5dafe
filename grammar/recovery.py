"""The guesses that follow a syntax error: where to go on, and which names the skipped text was meant to declare."""

import re
from collections.abc import Iterator
from itertools import islice

from tilekernel.core.errors import Span
from tilekernel.grammar import limits, syntax

_DECLARING = ("const", "fn", "let", "lds", "reg", "grid", "for", "out", "inout")  # keywords that a new name follows
_DECLARATION = r"^[ \t]*(?:(?:const|fn|kernel)(?=[ \t]+\w|[ \t]*$)|layout(?=[ \t]+\w))|\Z"
_STATEMENT = r"^[ \t]*(?:copy|reorder|compute|gemm|atomic|lds|reg|require|grid|for|let|if)\b(?=[ \t]*(?:[-~(\w]|$))"
_PARAMETER = r",(?=\s*(?:(?:out|inout)\s+)?[A-Za-z_]\w*\s*:)|\)(?=\s*\{)"

NEXT_DECLARATION = re.compile(_DECLARATION, re.MULTILINE)
NEXT_STATEMENT = re.compile(f"[{{}};]|{_STATEMENT}|{_DECLARATION}", re.MULTILINE)
NEXT_PARAMETER = re.compile(f"{_PARAMETER}|{{|{_STATEMENT}|{_DECLARATION}", re.MULTILINE)


def salvage(text: str, span: Span, blocks: tuple[syntax.Block, ...] = (), has_keyword: bool = True) -> syntax.Broken:
    """The node for the skipped `text`, with which `span` starts."""
    words = list(islice(_words(text, span), limits.STATEMENT_TOKENS))
    texts = ["", *(word.text for word in words), ""]
    declared, subscripts, depth = [], [], 0
    for number, (before, word, after) in enumerate(zip(texts, words, texts[2:])):
        depth += (word.text == "[") - (word.text == "]")
        if not word.text.isidentifier():
            continue
        is_first = (number == 1 and before in (*_DECLARING, "layout")) or (
            number == 0 and not has_keyword and word.text not in _DECLARING
        )
        if is_first or after == "in" or (after == ":" and depth <= 0):
            declared.append(word)
        elif depth > 0:
            subscripts.append(word)
    return syntax.Broken(span, texts[1], tuple(declared), tuple(subscripts), blocks)


def _words(text: str, span: Span) -> Iterator[syntax.Word]:
    for line, content in enumerate(text.split("\n"), span.line):
        for match in re.finditer(r"\w+|\S", content):
            column = match.start() + (span.column if line == span.line else 1)
            yield syntax.Word(Span(span.file, line, column).first(len(match[0])), match[0])
