"""What can be said of a source that may be half written: its errors, its names, and what may stand at a place."""

from dataclasses import dataclass

from tilekernel.compiler.check.outline import Outline, Symbol
from tilekernel.compiler.check.report import Report
from tilekernel.compiler.check.source import check
from tilekernel.compiler.frontend import normalised
from tilekernel.core.errors import CompileError, Diagnostic
from tilekernel.core.index import Index
from tilekernel.grammar import limits, syntax
from tilekernel.grammar.expectation import Expectation, expectation_after
from tilekernel.grammar.parser import Parser


@dataclass(frozen=True)
class Analysis:
    """Places are as in a `Span`: lines and columns count characters from 1, and a byte-order mark takes none."""

    lines: list[str]
    tree: syntax.Source
    diagnostics: list[Diagnostic]
    symbols: list[Symbol]
    views: dict[syntax.Read, tuple[Index, ...]]  # the shape of each tensor or tile under its subscripts

    def visible_at(self, line: int, column: int) -> dict[str, Symbol]:
        return {symbol.name: symbol for symbol in self.symbols if symbol.visible.touches(line, column)}

    def declared_at(self, line: int, column: int) -> Symbol | None:
        return next((symbol for symbol in self.symbols if symbol.span.touches(line, column)), None)

    def expectation_at(self, line: int, column: int) -> Expectation:
        earlier = [node.span.start for node in self.tree if node.span.start < (line, column)]
        first_line, first_column = max(earlier, default=(1, 1))
        text = "\n".join([*self.lines[first_line - 1 : line - 1], self.lines[line - 1][: column - 1]])
        return expectation_after(text[first_column - 1 :])


def analyse(text: str, filename: str = "<source>") -> Analysis:
    """Parses and checks as much of `text` as it can. It raises nothing for a wrong source."""
    text = normalised(text)
    parser, outline, report = (
        Parser(text, filename, limits.EDITOR_DIAGNOSTICS),
        Outline(),
        Report(limits.EDITOR_DIAGNOSTICS),
    )
    tree = parser.tree()
    found = list(parser.diagnostics)
    if tree or not found:
        try:
            check(tree, filename, {}, {}, report, outline)
        except CompileError as error:
            found += error.diagnostics
    found.sort(key=lambda diagnostic: diagnostic.span.start if diagnostic.span else (0, 0))
    return Analysis(text.split("\n"), tree, found[: limits.EDITOR_DIAGNOSTICS], outline.symbols, outline.views)
