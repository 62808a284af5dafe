"""The grammar as lark loads it, and how its terminals are spelled and spoken of."""

import re
from collections.abc import Collection
from functools import cache
from importlib import resources

from lark import Lark, Token

from tilekernel.core.spelling import one_of, suggestion
from tilekernel.grammar import limits
from tilekernel.grammar.builder import Builder, parse_number

DECLARATIONS = ("CONST", "FN", "LAYOUT", "KERNEL")
STATEMENTS = ("VERB", "SPACE", "REQUIRE", "GRID", "FOR", "LET", "IF")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_OPERATORS = (*_COMPARISONS, "|", "^", "&", "<<", ">>", "+", "-", "*", "/", "//", "%", "@")


@cache
def grammar() -> Lark:
    text = resources.files(__package__).joinpath("tk.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", transformer=Builder())


def spellings(terminals: Collection[str]) -> set[str]:
    """The keywords and signs that are one of these terminals."""
    found: set[str] = set()
    for pattern in (terminal.pattern for terminal in grammar().terminals if terminal.name in terminals):
        if pattern.type == "str":
            found.add(pattern.value)
        elif "\\b" in pattern.value:
            found.update(re.findall(r"\w+", pattern.value.split("\\b")[0]))
    return found


def number_problem(text: str) -> str | None:
    """What is wrong with a `NUMBER`, if anything."""
    try:
        value = parse_number(text)
    except ValueError:
        if not text.isdecimal() or text.startswith("0"):
            return f"`{text[:40]}` is not a number"
        value = limits.INTEGERS.stop  # more digits than Python converts
    return "this integer does not fit in 64 bits" if isinstance(value, int) and value not in limits.INTEGERS else None


def unexpected(token: Token, accepted: set[str], previous: Token) -> str:
    """The message for a token that is none of the `accepted` terminals."""
    if token.type == "$END":
        return f"expected {_summary(accepted)}, found the end of the file"
    expected = spellings(accepted)
    hint = suggestion(token, filter(str.isalpha, expected))
    after_operand = previous.type in ("NAME", "NUMBER", "RPAR", "RSQB")
    if token in _COMPARISONS and after_operand and expected.isdisjoint(("=", "in")):
        hint = "; comparisons do not chain: join them with `&`, each in parentheses"
    elif token in ("and", "or"):
        hint = f"; between comparisons, each in parentheses, write `{'&' if token == 'and' else '|'}`"
    elif token in ("elif", "elseif", "elsif"):
        hint = "; write `else if`"
    return f"expected {_summary(accepted)}, found `{token[:40]}`{hint}"


def _summary(accepted: set[str]) -> str:
    """What may come next, in a few words."""
    signs = spellings(accepted - set(STATEMENTS)) - {";", "into", "as"}
    kinds = []
    if "NUMBER" in accepted:
        kinds.append("an expression")
        signs -= {"(", "-", "~"}
    elif "NAME" in accepted:
        kinds.append("a name")
    elif "+" in signs:
        kinds.append("an operator")
        signs -= {*_OPERATORS, "(", "["}
    if "VERB" in accepted:
        kinds.append("a statement")
    return one_of(kinds + [f"`{sign}`" for sign in sorted(signs)])
