"""How a launch's arguments lie in the bytes that a device is handed."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from tilekernel.core.conversion import convert_number
from tilekernel.core.elements import Element
from tilekernel.core.records import Argument, IndexArgument, PointerArgument, ScalarArgument

TENSOR_MAP_BYTES = 128
_TENSOR_MAP_ALIGNMENT = 64
_SMALLEST_ARGUMENT = 4
_pack_f32 = struct.Struct("<f").pack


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

    def encode(value: Any) -> bytes:
        return rounded(value, math.copysign(1, value))

    def encode_f32(value: Any) -> bytes:
        try:
            return _pack_f32(value) if type(value) is float else encode(value)
        except OverflowError:  # where a store gives an infinity
            return encode(value)

    return encode_f32 if element is Element.F32 else encode
