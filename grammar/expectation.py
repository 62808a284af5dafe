"""What may stand at a cursor, found by parsing the text before it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from lark import Token

from tilekernel.grammar import limits, terminals
from tilekernel.grammar.parser import Parser

Role = Literal["key", "key's value", "type", "target", "layout", "expression"]

_ROLES_AFTER: dict[str, Role] = {"COLON": "type", "VERB": "target", "INTO": "target", "AS": "layout"}


@dataclass(frozen=True)
class Expectation:
    role: Role | None  # of a name there; `None` if it would be a new one, or if none may stand there
    keywords: tuple[str, ...]
    statement: str  # the keyword of the statement that the cursor is in
    in_grid: bool
    keys: tuple[str, ...]  # those that its `with` clause has so far


def expectation_after(text: str) -> Expectation:
    """`text` runs from the start of a declaration, or of the file, up to the cursor."""
    parser = Parser(text, "", limits.EDITOR_DIAGNOSTICS)
    parser.read()
    accepted, tokens = parser.accepted(), parser.statement
    fitting = accepted if tokens[:1] == ["atomic"] else accepted - {"INTO"}
    keywords = tuple(sorted(filter(str.isalpha, terminals.spellings(fitting))))
    clause = _clause(tokens)
    keys = tuple(str(name) for name, then in pairwise(clause) if then.type == "EQUAL")
    role = _role(tokens, accepted, clause)
    if tokens and tokens[-1].type == "ERROR" and tokens[-1].value and not text.rstrip(" \t").endswith("\n"):
        role, keywords = "expression", ()  # the likeliest, on the line of an error
    return Expectation(role, keywords, str(tokens[0]) if tokens else "", parser.unfinished()["LBRACE"] > 1, keys)


def _clause(tokens: list[Token]) -> list[Token]:
    """The tokens from `with` on, if the cursor is in such a clause and outside all brackets."""
    types = [token.type for token in tokens]
    unclosed = types.count("LPAR") + types.count("LSQB") - types.count("RPAR") - types.count("RSQB")
    return tokens[types.index("WITH") :] if "WITH" in types and not unclosed else []


def _role(tokens: list[Token], accepted: set[str], clause: list[Token]) -> Role | None:
    if "NAME" not in accepted:
        return None
    last = tokens[-1].type
    if "NUMBER" in accepted:
        return "key's value" if clause and last == "EQUAL" else "expression"
    if clause:
        return "key"
    return _ROLES_AFTER.get(last)
