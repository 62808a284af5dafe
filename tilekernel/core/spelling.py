"""Wording that error messages share, and the spelling of sizes."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


def suggestion(word: str, known: Iterable[str]) -> str:
    """The tail of a message about a misspelt `word`: empty if nothing is near it."""
    by_lower_case = {name.lower(): name for name in sorted(known) if name != word}
    matches = get_close_matches(word.lower()[:80], by_lower_case, n=1)
    return f"; did you mean `{by_lower_case[matches[0]]}`?" if matches else ""


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def one_of(choices: Iterable[str]) -> str:
    return listed(choices, "or")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def bytes_spelled(text: str) -> int | None:
    """The size that `4096`, `64M` or `2 GiB` stands for."""
    match = re.fullmatch(r"([0-9]{1,13})\s*(?:([KMG])I?)?B?", text.strip().upper())
    return int(match[1]) << 10 * " KMG".index(match[2] or " ") if match else None
