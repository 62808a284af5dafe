"""How a launch's arguments lie in the bytes that a device is handed."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tilekernel.core.conversion import convert_number
from tilekernel.core.elements import Element
from tilekernel.core.records import Argument, IndexArgument, PointerArgument, ScalarArgument
from tilekernel.runtime.function_builder import FunctionBuilder

TENSOR_MAP_BYTES = 128
_TENSOR_MAP_ALIGNMENT = 64
_SMALLEST_ARGUMENT = 4
_F32_MAX = float(np.finfo(np.float32).max)


def size_of(argument: Argument) -> int:
    match argument:
        case PointerArgument():
            return 8
        case IndexArgument():
            return argument.bits // 8
        case ScalarArgument():
            return max(argument.type.whole_bytes, _SMALLEST_ARGUMENT)
    return TENSOR_MAP_BYTES


def place_arguments(arguments: Sequence[Argument]) -> tuple[list[int], int]:
    """The offset of each, and the size of them all."""
    offsets, end = [], 0
    for size in map(size_of, arguments):
        end += -end % min(size, _TENSOR_MAP_ALIGNMENT)
        offsets.append(end)
        end += size
    return offsets, end


@cache
def scalar_encoder(element: Element) -> Callable[[Any], bytes]:
    """Gives the bytes of a number as an `element`, converted as a store converts it."""
    if not (element.is_float or element.is_complex):
        return lambda value: int(value).to_bytes(element.whole_bytes, "little", signed=element.is_signed)
    if element.is_complex:
        encode_part = scalar_encoder(element.part)
        return lambda value: encode_part(value.real) + encode_part(value.imag)

    @lru_cache(maxsize=64, typed=True)
    def rounded(value: Any, _sign: float) -> bytes:  # as keys, 0.0 and -0.0 are equal
        return convert_number(value, element).tobytes()

    return lambda value: rounded(value, math.copysign(1, value))


def write_scalar(code: FunctionBuilder, argument: ScalarArgument, variable: str) -> tuple[str, str]:
    """Gives a `struct` format for the argument, and an expression for what to pack with it."""
    encoded = code.call(scalar_encoder(argument.type), variable)
    if argument.type is not Element.F32:
        return f"{size_of(argument)}s", encoded
    # The usual case needs no call: `struct` rounds a float as a store does, but refuses one that overflows.
    usual = f"type({variable}) is float and {-_F32_MAX} <= {variable} <= {_F32_MAX}"
    return "f", f"{variable} if {usual} else {code.call(struct.Struct('<f').unpack, encoded)}[0]"
