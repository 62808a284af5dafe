"""The errors that users see, and the places in a source that they point to."""

from collections.abc import Sequence
from dataclasses import dataclass, field

_QUOTED_COLUMNS = 160  # on each side of the caret; a generated source may be one long line


@dataclass(frozen=True)
class Span:
    """A range of a source file, known by where it starts. Lines and columns count from 1, and the end is outside.

    Only the parser knows ends. A span that comes from IR or from a stored file has none, and is empty.
    """

    file: str
    line: int
    column: int
    end_line: int = field(default=0, compare=False, repr=False)
    end_column: int = field(default=0, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    @property
    def start(self) -> tuple[int, int]:
        return self.line, self.column

    @property
    def end(self) -> tuple[int, int]:
        return max(self.start, (self.end_line, self.end_column))

    def first(self, characters: int) -> "Span":
        """The range of the word or operator that this one starts with."""
        return Span(self.file, *self.start, self.line, self.column + characters)

    def through(self, last: "Span") -> "Span":
        """The range from the start of this one to the end of `last`."""
        return Span(self.file, *self.start, *last.end)

    def touches(self, line: int, column: int) -> bool:
        """Whether a cursor at this place is in the range or at one of its ends."""
        return self.start <= (line, column) <= self.end


@dataclass(frozen=True)
class Diagnostic:
    message: str
    span: Span | None = None
    source_line: str | None = None

    def __str__(self) -> str:
        if self.span is None:
            return f"error: {self.message}"
        text = f"{self.span}: error: {self.message}"
        if self.source_line is None:
            return text
        start = max(self.span.column - _QUOTED_COLUMNS, 0)
        shown = self.source_line[start : self.span.column + _QUOTED_COLUMNS]
        shown = "".join(c if c.isprintable() or c == "\t" else " " for c in shown)
        indent = "".join(c if c == "\t" else " " for c in shown[: self.span.column - 1 - start])
        return f"{text}\n{shown}\n{indent}^"


class Error(Exception):
    """Anything that tilekernel refuses or fails to do."""


class LaunchError(Error):
    """The arguments, the device or the run itself went wrong."""


class CompileError(Error):
    """One or more faults in a source, or in the options it was compiled with."""

    def __init__(self, problem: str | Sequence[Diagnostic], span: Span | None = None) -> None:
        self.diagnostics = (Diagnostic(problem, span),) if isinstance(problem, str) else tuple(problem)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))

    def quoting(self, source: str) -> "CompileError":
        """The same error, with each diagnostic showing its line of `source`."""
        lines = dict(enumerate(source.split("\n"), 1))
        return CompileError(
            [Diagnostic(d.message, d.span, lines.get(d.span.line) if d.span else None) for d in self.diagnostics]
        )
