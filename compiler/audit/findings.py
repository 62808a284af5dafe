"""What an audit reports."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core.errors import Span


@dataclass(frozen=True)
class Event:
    """What one statement did, at one point of a grid or outside any."""

    action: str
    span: Span | None
    point: str


class Finding(Exception):
    def __init__(self, detail: str, events: Sequence[Event]) -> None:
        super().__init__(detail)
        self.detail, self.events = detail, events


class Race(Finding):
    """Two points of a grid touch one element, one of them writing and not both atomically."""


class UnwrittenValue(Finding):
    """A value of a tile that nothing wrote reaches a result."""


def spelled(name: str) -> str:
    """A name as the source has it, without what makes it unique."""
    return name.partition(".")[0]
