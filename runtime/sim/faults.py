"""What the simulator reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from tilekernel.core.errors import LaunchError, Span


class Kind(Enum):
    UNSUPPORTED = "unsupported instruction"
    OUT_OF_BOUNDS = "access out of bounds"
    MISALIGNED = "misaligned access"
    NOT_WAITED = "read before a copy was waited for"
    REUSED_EARLY = "LDS buffer reused too early"
    MISSING_BARRIER = "missing barrier"
    UNWRITTEN = "read of a tile that nothing wrote"
    RACE = "race between workgroups"
    DESCRIPTOR = "illegal descriptor"
    DIVERGENT_BARRIER = "barrier that not all waves reach"
    FINE_GRAINED = "fast atomic on memory that does not support it"
    NARROW_SCOPE = "atomic scope too narrow"
    UNDEFINED = "undefined behaviour"
    HANG = "loop that never ends"


@dataclass(frozen=True)
class Side:
    """One party to a fault: what it did, where the source says so, and who it was."""

    action: str
    span: Span | None
    workgroup: int | None = None
    wave: int | None = None

    def __str__(self) -> str:
        who = "" if self.workgroup is None else f" by workgroup {self.workgroup}, wave {self.wave}"
        return f"{self.span or 'no source line'}: {self.action}{who}"


class Fault(LaunchError):
    """A kernel did something that is wrong, or not certain to be right, on the chip."""

    def __init__(self, kind: Kind, detail: str, sides: Sequence[Side] = ()) -> None:
        super().__init__(kind, detail, tuple(sides))
        self.kind, self.detail, self.sides = kind, detail, tuple(sides)

    def __str__(self) -> str:
        return "\n  ".join([f"{self.kind.value}: {self.detail}", *map(str, self.sides)])


class Unsupported(Exception):
    """Raised while reading or decoding an instruction. The caller adds the instruction and its place."""
