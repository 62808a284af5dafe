"""Collects errors, so that one run finds several."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilekernel.core.errors import CompileError, Diagnostic
from tilekernel.grammar import limits


class Report:
    def __init__(self, most: int = limits.DIAGNOSTICS) -> None:
        self.most = most
        self._diagnostics: dict[Diagnostic, None] = {}
        self._failed = False  # an error that follows from an earlier one has no diagnostic

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Notes an error in the block, and goes on after it."""
        try:
            yield
        except CompileError as error:
            self.add(error)

    def add(self, error: CompileError) -> None:
        """Raises all the errors if there are too many by now."""
        self._failed = True
        for diagnostic in error.diagnostics:
            if len(self._diagnostics) < self.most:
                self._diagnostics[diagnostic] = None
        if len(self._diagnostics) == self.most:
            self.raise_if_any()

    def raise_if_any(self) -> None:
        if self._failed:
            raise CompileError(sorted(self._diagnostics, key=lambda d: d.span.line if d.span else 0)) from None
