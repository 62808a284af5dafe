"""The copies of a variant that the engine which was asked for could not take, read from its notes."""

import re
from dataclasses import dataclass

from tilekernel.core.records import Variant

_NOTE = re.compile(r"the copy (?:to|of) (\S+)(?: to LDS)? goes via (\w+), not \w+: (.*)")


@dataclass(frozen=True)
class Detour:
    buffer: str  # the tensor, or the tile that is named for it
    engine: str
    reason: str


def detours_of(variant: Variant) -> list[Detour]:
    return [Detour(*match.groups()) for note in variant.notes if (match := _NOTE.search(note))]
