"""Source text to a syntax tree. A syntax error becomes a diagnostic and a `Broken` node, and parsing goes on."""

import re
from bisect import bisect_right
from collections import Counter
from functools import lru_cache
from typing import cast

from lark import Token, UnexpectedCharacters, UnexpectedToken
from lark.parsers.lalr_analysis import Shift

from tilekernel.core.caching import cached_property
from tilekernel.core.errors import CompileError, Diagnostic, Span
from tilekernel.grammar import limits, recovery, syntax, terminals
from tilekernel.grammar.builder import Progress, progress, span_of

_NESTING = {"LPAR": 1, "LSQB": 1, "LBRACE": 1, "RPAR": -1, "RSQB": -1, "RBRACE": -1}
_TOO_DEEP = f"this is nested more than {limits.NESTING} levels deep"


@lru_cache(maxsize=16)  # one file is often loaded with several sets of defines
def parse(text: str, filename: str) -> syntax.Source:
    """Raises a `CompileError` if there are syntax errors."""
    parser = Parser(text, filename)
    source = parser.tree()
    if parser.diagnostics:
        raise CompileError(parser.diagnostics)
    return source


class Parser:
    """Reads one text, whose lines end in `\\n`. After the `most`-th error, it skips the rest.

    It recovers as yacc does. What it has of the current statement, parameter or declaration is dropped, and an `ERROR`
    token stands for the text from there to the next one. Brackets that the next one needs closed are supplied.
    """

    def __init__(self, text: str, filename: str, most: int = limits.DIAGNOSTICS) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.statement: list[Token] = []  # the tokens so far of the current statement, or head of a block
        self._most, self._depth, self._resumed_at = most, 0, -1
        if len(text) > limits.SOURCE_CHARACTERS:
            message = f"the source has {len(text)} characters; the limit is {limits.SOURCE_CHARACTERS}"
            self.diagnostics.append(Diagnostic(message, Span(filename, 1, 1)))
            text = ""
        self._text = re.sub(r"#.*", "", text)  # so that no search for a place to resume ends in a comment
        self._lark = terminals.grammar().parse_interactive(self._text)
        self._progress = Progress(filename, Token("", "", 0, 1, 1, 1, 1, 0))
        progress.set(self._progress)

    def tree(self) -> syntax.Source:
        while True:
            self.read()
            try:
                source = cast(syntax.Source, self._lark.feed_token(self._token("$END", len(self._text))))
            except UnexpectedToken as error:
                self._recover(error)
            else:
                return tuple(map(self._unless_too_deep, source))

    def read(self) -> None:
        """Takes all the tokens that are left, but not the end of the file."""
        while True:
            try:
                for token in self._lark.lexer_thread.lex(self._lark.parser_state):  # type: ignore[no-untyped-call]
                    self._take(token)
                return
            except (UnexpectedCharacters, UnexpectedToken) as error:
                self._recover(error)

    def accepted(self) -> set[str]:
        """The terminals that may come next."""
        return cast(set[str], self._lark.accepts())  # type: ignore[no-untyped-call]

    def unfinished(self) -> Counter[str]:
        """Counts, by terminal, the tokens of the constructs that are still being read."""
        return Counter(item.type for item in self._lark.parser_state.value_stack if isinstance(item, Token))

    def _take(self, token: Token) -> None:
        position = token.start_pos or 0
        if token.type == "NUMBER" and (problem := terminals.number_problem(token)):
            self._skip(Diagnostic(problem, span_of(token)), position)
            return
        self._feed(token)
        # An `else if` holds the rest of its chain, so it is a level too.
        if self._depth > limits.NESTING or (token.type == "ELSE" and self.unfinished()["ELSE"] > limits.NESTING):
            self._skip(Diagnostic(_TOO_DEEP, span_of(token)), position, past_a_limit=True)
        elif len(self.statement) > limits.STATEMENT_TOKENS:
            message = f"this statement has more than {limits.STATEMENT_TOKENS} tokens"
            self._skip(Diagnostic(message, span_of(token)), position, past_a_limit=True)

    def _feed(self, token: Token) -> None:
        self._lark.feed_token(token)
        self._progress.last = token
        self._depth += _NESTING.get(token.type, 0)
        if token.type in terminals.DECLARATIONS or token.type in terminals.STATEMENTS or token.type == "RBRACE":
            self.statement = []
        self.statement.append(token)

    def _recover(self, error: UnexpectedCharacters | UnexpectedToken) -> None:
        position, accepted = error.pos_in_stream or 0, self.accepted()
        missing = [name for name in ("RPAR", "RBRACE", "LBRACE") if name in accepted]
        if position == self._resumed_at and missing:
            self._feed(self._token(missing[0], position))
            self._seek(position)
        elif isinstance(error, UnexpectedCharacters):
            shown = f"`{error.char}` " if error.char.isprintable() else ""
            message = f"unexpected character {shown}(U+{ord(error.char):04X})"
            self._skip(Diagnostic(message, span_of(self._token("", position)).first(1)), position)
        else:
            last = self._progress.last
            place = self._token("", last.end_pos or 0) if error.token.type == "$END" else error.token
            self._skip(Diagnostic(terminals.unexpected(error.token, accepted, last), span_of(place)), position)

    def _skip(self, diagnostic: Diagnostic, position: int, past_a_limit: bool = False) -> None:
        """Notes an error at `position`, and moves to the next place where parsing can go on."""
        start = None if not past_a_limit and self._follows_a_whole(position) else self._drop_unfinished()
        first = position if start is None else start
        self._feed(skipped := self._token("ERROR", first))  # this may close blocks, which the next line must see
        stop = self._next_place(start, position, past_a_limit)
        skipped.value, end = self._text[first:stop].rstrip(), self._token("", stop)
        if stop < position and self._text[stop].isalpha():  # the next statement's keyword was taken for a name
            written = span_of(skipped).through(span_of(self._token("", first + len(skipped.value))))
            diagnostic = Diagnostic(f"this {'statement' if self._depth else 'declaration'} is not finished", written)
        skipped.end_line, skipped.end_column = end.line, end.column
        self.diagnostics.append(diagnostic)
        self._seek(stop)

    def _follows_a_whole(self, position: int) -> bool:
        """Whether the statement before an error is complete, and the error more likely belongs to the next."""
        last = self._progress.last
        is_apart = last.type in ("RBRACE", "SEMICOLON") or self._token("", position).line != last.end_line
        return (is_apart or position == len(self._text)) and "ERROR" in self.accepted()

    def _drop_unfinished(self) -> int | None:
        """Goes back to where an `ERROR` can stand. Gives the start of the text that this drops, if it drops any."""
        state, start = self._lark.parser_state, None
        while self._lark.choices().get("ERROR", (None,))[0] is not Shift:  # type: ignore[no-untyped-call]
            state.state_stack.pop()
            if isinstance(dropped := state.value_stack.pop(), Token):
                self._depth -= _NESTING.get(dropped.type, 0)
                start = dropped.start_pos
        return start

    def _next_place(self, start: int | None, position: int, past_a_limit: bool) -> int:
        if len(self.diagnostics) + 1 >= self._most:
            return len(self._text)
        unfinished = self.unfinished()
        if past_a_limit or not unfinished["KERNEL"]:
            pattern = recovery.NEXT_DECLARATION
        else:
            pattern = recovery.NEXT_STATEMENT if unfinished["RPAR"] else recovery.NEXT_PARAMETER
        # The patterns take in a line's indentation, so the search starts in the space before the error.
        after = start + 1 if start is not None else len(self._text[:position].rstrip(" \t"))
        match = pattern.search(self._text, after)
        assert match
        return match.end() - len(match[0].lstrip())

    def _seek(self, position: int) -> None:
        assert self._lark.lexer_thread.state
        counter, place = self._lark.lexer_thread.state.line_ctr, self._token("", position)
        counter.char_pos, counter.line, counter.column = position, place.line or 1, place.column or 1
        counter.line_start_pos = self._line_starts[counter.line - 1]
        self._resumed_at = position

    def _token(self, terminal: str, position: int) -> Token:
        """An empty token, which the text does not hold."""
        line = bisect_right(self._line_starts, position)
        column = position - self._line_starts[line - 1] + 1
        return Token(terminal, "", position, line, column, line, column, position)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self._text))]

    def _unless_too_deep(self, node: syntax.Declaration) -> syntax.Declaration:
        """Operators nest too, which only the tree shows."""
        level: list[syntax.Node] = [node]
        for _ in range(limits.NESTING):
            if not (level := [child for parent in level for child in parent.children]):
                return node
        if not any(diagnostic.span and node.span.touches(*diagnostic.span.start) for diagnostic in self.diagnostics):
            self.diagnostics.append(Diagnostic(_TOO_DEEP, level[0].span))
        return syntax.Broken(node.span, "", (), (), ())
