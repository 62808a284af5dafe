"""An open file, and the two ways to name a place in it: the client's and the compiler's."""

import re
from dataclasses import dataclass

from lsprotocol import types
from pygls.workspace import PositionCodec

from tilekernel.compiler.analysis import Analysis, analyse
from tilekernel.core.caching import cached_property
from tilekernel.core.errors import Span

# pygls's own documents also break a line at a form feed or U+2028, where neither a client nor the compiler does.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")


@dataclass(frozen=True)
class Document:
    """One version of a file. `codec` counts columns in the units that were agreed with the client."""

    text: str
    version: int
    codec: PositionCodec

    @cached_property
    def analysis(self) -> Analysis:
        return analyse(self.text)

    @cached_property
    def _lines(self) -> list[str]:
        return _LINE.findall(self.text)

    def changed(self, change: types.TextDocumentContentChangeEvent, version: int) -> "Document":
        if not isinstance(change, types.TextDocumentContentChangePartial):
            return Document(change.text, version, self.codec)
        start, end = map(self._offset, (change.range.start, change.range.end))
        return Document(self.text[:start] + change.text + self.text[end:], version, self.codec)

    def place(self, position: types.Position) -> tuple[int, int]:
        """The line and column that a `Span` would have. A position past an end is at that end."""
        if position.line >= len(self.analysis.lines):
            return len(self.analysis.lines), len(self.analysis.lines[-1]) + 1
        return position.line + 1, max(self._characters(position) - self._hidden(position.line), 0) + 1

    def range(self, span: Span) -> types.Range:
        return types.Range(self._position(*span.start), self._position(*span.end))

    def _position(self, line: int, column: int) -> types.Position:
        before = self._lines[line - 1][: column - 1 + self._hidden(line - 1)]
        return types.Position(line - 1, self.codec.client_num_units(before))

    def _offset(self, position: types.Position) -> int:
        within = self._characters(position) if position.line < len(self._lines) else 0
        return sum(map(len, self._lines[: position.line])) + within

    def _characters(self, position: types.Position) -> int:
        """How many characters of its line lie before `position`."""
        line = self._lines[position.line].rstrip("\r\n")
        units = min(position.character, self.codec.client_num_units(line))
        return self.codec.position_from_client_units([line], types.Position(0, units)).character

    def _hidden(self, line: int) -> int:
        """A client that sends a byte-order mark counts it as a column, and the compiler does not."""
        return int(line == 0 and self.text.startswith("\ufeff"))
