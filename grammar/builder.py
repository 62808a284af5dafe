"""Makes the syntax tree while lark parses: one method for each rule of `tk.lark`."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from lark import Token, Transformer, v_args

from tilekernel.core.errors import Span
from tilekernel.grammar import syntax
from tilekernel.grammar.recovery import salvage


@dataclass
class Progress:
    """How far the parser is in one file. A rule is built just after its last token is taken."""

    file: str
    last: Token
    extents: dict[syntax.Node, Span] = field(default_factory=dict)  # of expressions that reach past their spans


# One parser serves every file and thread, so this cannot live in it.
progress: ContextVar[Progress] = ContextVar("progress")


def span_of(token: Token) -> Span:
    return Span(progress.get().file, token.line or 1, token.column or 1, token.end_line or 0, token.end_column or 0)


def parse_number(text: str) -> int | float | complex:
    """A number as Python writes it. Raises `ValueError`."""
    if text.endswith(("j", "J")):
        return complex(text)
    is_float = "x" not in text.lower() and any(mark in text.lower() for mark in (".", "e", "inf", "nan"))
    return float(text) if is_float else int(text, 0)


def _extent(part: Token | syntax.Node) -> Span:
    return span_of(part) if isinstance(part, Token) else progress.get().extents.get(part, part.span)


def _since(first: Token | syntax.Node) -> Span:
    """The span of the rule that is being built."""
    return _extent(first).through(span_of(progress.get().last))


def _word(token: Token) -> syntax.Word:
    return syntax.Word(span_of(token), str(token))


def _chain(first: syntax.Expr, rest: list[tuple[syntax.Word, syntax.Expr]]) -> syntax.Expr:
    return syntax.Chain(_extent(first).through(_extent(rest[-1][1])), first, tuple(rest)) if rest else first


def _block(part: Any) -> syntax.Block:
    """What follows an `else` is a block, one statement or nothing."""
    return part if isinstance(part, tuple) else (part,) if part else ()


@v_args(inline=True)
class Builder(Transformer[Token, syntax.Source]):
    def start(self, *parts: Any) -> tuple[Any, ...]:
        return parts

    shape = block = subscripts = variables = start

    def constant(self, keyword: Token, name: Token, value: syntax.Expr | syntax.Table) -> syntax.Const:
        return syntax.Const(_since(keyword), _word(name), value)

    def table(self, opening: Token, *parts: Any) -> syntax.Table:
        return syntax.Table(_since(opening), tuple(part for part in parts if not isinstance(part, Token)))

    def function(self, keyword: Token, name: Token, *parts: Any) -> syntax.Function:
        return syntax.Function(_since(keyword), _word(name), tuple(map(_word, parts[:-1])), parts[-1])

    def kernel(self, keyword: Token, name: Token, *parts: Any) -> syntax.Kernel:
        return syntax.Kernel(_since(keyword), _word(name), tuple(filter(None, parts[:-1])), parts[-1])

    def layout(self, keyword: Token, name: Token, *parts: Any) -> syntax.Layout:
        return syntax.Layout(_since(keyword), _word(name), tuple(map(_word, parts[:-1])), parts[-1])

    def parameter(self, mode: Token | None, name: Token, element: Token, shape: Any, *rest: Any) -> syntax.Parameter:
        layout = _word(rest[-1]) if any(rest) else None
        return syntax.Parameter(_since(name), mode and str(mode), str(name), _word(element), shape, layout)

    def assignment(self, verb: Token, *parts: Any) -> syntax.Assignment:
        return syntax.Assignment(_since(verb), str(verb), *parts)

    def into(self, _keyword: Token, target: syntax.Read) -> syntax.Read:
        return target

    def assign(self, operator: Token) -> syntax.Word:
        return _word(operator)

    def require(self, keyword: Token, condition: syntax.Expr) -> syntax.Require:
        return syntax.Require(_since(keyword), condition)

    def grid(self, keyword: Token, *parts: Any) -> syntax.Grid:
        return syntax.Grid(_since(keyword), parts[:-2], *parts[-2:])

    def loop(self, keyword: Token, *parts: Any) -> syntax.For:
        return syntax.For(_since(keyword), *parts)

    def range(self, name: Token, _in: Token, *bounds: Any) -> syntax.Range:
        return syntax.Range(_since(name), str(name), *bounds)

    def tile(self, space: Token, name: Token, element: Token, *parts: Any) -> syntax.Tile:
        return syntax.Tile(_since(space), str(space), _word(name), _word(element), *parts)

    def let(self, keyword: Token, name: Token, variables: Any, *parts: Any) -> syntax.Let:
        return syntax.Let(_since(keyword), _word(name), variables or (), *parts)

    def choice(
        self, keyword: Token, condition: syntax.Expr, then: syntax.Block, word: Token | None = None, rest: Any = None
    ) -> syntax.If:
        before_else = span_of(keyword).through(span_of(word)) if word else _since(keyword)
        return syntax.If(_since(keyword), condition, then, _block(rest), before_else)

    def broken(self, skipped: Token, *parts: Any) -> syntax.Broken:
        blocks = tuple(_block(part) for part in parts[::2] if part is not None)
        return salvage(skipped.value, _since(skipped), blocks)

    def unreadable(self, skipped: Token) -> syntax.Broken:
        return salvage(skipped.value, _since(skipped), has_keyword=False)

    def schedule(self, *parts: Any) -> tuple[syntax.Setting, ...]:
        return parts[1:]

    def setting(self, key: Token, value: Any) -> syntax.Setting:
        return syntax.Setting(_since(key), str(key), value)

    def expr(self, first: syntax.Expr, *parts: Any) -> syntax.Expr:
        rest: list[tuple[syntax.Word, syntax.Expr]] = []
        for operator, operand in zip(parts[::2], parts[1::2]):
            if operator == "@":
                left = _chain(first, rest)
                first, rest = syntax.MatMul(span_of(operator), left, operand), []
                progress.get().extents[first] = _extent(left).through(_extent(operand))
            else:
                rest.append((_word(operator), operand))
        return _chain(first, rest)

    bit_or = bit_xor = bit_and = shift = sum = term = expr

    def group(self, opening: Token, inner: syntax.Expr, _closing: Token) -> syntax.Expr:
        progress.get().extents[inner] = _since(opening)
        return inner

    def unary(self, operator: Token, operand: syntax.Expr) -> syntax.Unary:
        return syntax.Unary(_since(operator), str(operator), operand)

    def number(self, token: Token) -> syntax.Number:
        return syntax.Number(span_of(token), parse_number(token))

    def call(self, name: Token, *parts: Any) -> syntax.Call:
        settings = tuple(part for part in parts if isinstance(part, syntax.Setting))
        arguments = tuple(part for part in parts if not isinstance(part, syntax.Setting))
        return syntax.Call(_since(name), str(name), arguments, settings)

    def read(self, name: Token, *brackets: Any) -> syntax.Read:
        return syntax.Read(_since(name), str(name), brackets)

    def slice(self, start: syntax.Expr | None, colon: Token, stop: syntax.Expr | None, *rest: Any) -> syntax.Slice:
        return syntax.Slice(_since(start or colon), start, stop, rest[1] if len(rest) > 1 else None)

    def window(self, start: syntax.Expr | None, colon: Token, _plus: Token, length: syntax.Expr) -> syntax.Window:
        return syntax.Window(_since(start or colon), start, length)
