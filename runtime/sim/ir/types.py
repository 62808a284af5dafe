"""LLVM's types, and the arrays that hold their values.

A scalar is an array with one entry for each lane, and a vector has one such row for each element. A value that all
lanes share may have a single lane, and broadcasts. Integers and pointers are unsigned, with the bits above their width
clear; those wider than 64 bits are Python integers. A struct is a tuple.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import ml_dtypes
import numpy as np

from tilekernel.core.caching import cached_property

Array = np.ndarray[Any, np.dtype[Any]]

FLAT, GLOBAL, LDS, CONSTANT, PRIVATE, BUFFER = 0, 1, 3, 4, 5, 8

# Each byte of fresh memory, `undef` and `poison`, as zero would hide their use.
JUNK = 0xCD

_FLOATS: dict[str, type[np.generic]] = {
    "half": np.float16,
    "bfloat": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}


@dataclass(frozen=True)
class Type:
    kind: Literal["int", "ptr", "half", "bfloat", "float", "double", "struct", "array", "void"]
    bits: int = 0  # of one element
    count: int = 0  # elements in a vector or array; 0 for a scalar
    space: int = 0
    members: tuple[Type, ...] = ()

    @cached_property
    def scalar(self) -> Type:
        return replace(self, count=0)

    @cached_property
    def is_float(self) -> bool:
        return self.kind in _FLOATS

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.is_float:
            return np.dtype(_FLOATS[self.kind])
        if self.bits == 1:
            return np.dtype(np.bool_)
        return np.dtype(object if self.bits > 64 else f"u{_power_of_two((self.bits + 7) // 8)}")

    @cached_property
    def is_native(self) -> bool:
        """Whether an element fills its NumPy type exactly."""
        return self.bits in (8, 16, 32, 64)

    @cached_property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @cached_property
    def size(self) -> int:
        """The bytes that a load or store touches."""
        if self.kind == "array":
            return self.count * self.members[0].stride
        if self.kind == "struct":
            return self.offset(len(self.members))
        return (self.bits * max(self.count, 1) + 7) // 8

    @cached_property
    def alignment(self) -> int:
        if self.members:
            return max(member.alignment for member in self.members)
        return min(_power_of_two(self.size), 8) if self.kind == "int" and not self.count else _power_of_two(self.size)

    @cached_property
    def stride(self) -> int:
        """The distance between neighbours in memory."""
        return round_up(self.size, self.alignment)

    def offset(self, member: int) -> int:
        end = 0
        for earlier in self.members[:member]:
            end = round_up(end, earlier.alignment) + earlier.stride
        return round_up(end, self.members[member].alignment) if member < len(self.members) else end


VOID = Type("void")


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
