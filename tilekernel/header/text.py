"""Writes C text so that whatever a user named stays text."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

WIDTH = 120


def literal(text: str | None) -> str:
    """A string literal. A question mark is escaped too, as two may start a trigraph."""
    if text is None:
        return "NULL"
    data = text.encode(errors="backslashreplace")
    return '"' + re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def comment(*paragraphs: str) -> str:
    """A paragraph that starts with a space keeps its lines."""
    lines: list[str] = []
    for paragraph in paragraphs:
        kept = paragraph.split("\n") if paragraph.startswith(" ") else wrapped(plain(paragraph), WIDTH - 6)
        lines += ["", *map(plain, kept)]
    return "/* " + "\n".join(f" * {line}".rstrip() for line in lines[1:]).removeprefix(" * ") + " */"


def plain(text: str) -> str:
    """Printable ASCII on one line, which can neither end a comment nor start one."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", re.sub(r"[^ -~]|\\", "_", text))


def _initializer(value: Any) -> str:
    """A tuple becomes braces, and a string is C already."""
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_initializer, value)) + "}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def array(declarator: str, rows: Iterable[Any]) -> str:
    return f"{declarator}[] = {{\n{filled([f'{_initializer(row)},' for row in rows], '  ', '  ')}\n}};"


def filled(pieces: Sequence[str], start: str, indent: str) -> str:
    """Puts as many pieces on each line as fit, and breaks none."""
    lines = [start + pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + 1 + len(piece) > WIDTH:
            lines.append(indent + piece)
        else:
            lines[-1] += " " + piece
    return "\n".join(lines)


def wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
