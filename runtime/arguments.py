"""How a launch's arguments lie in the bytes that a device is handed."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tilekernel.core.elements import Element
from tilekernel.core.records import Argument, IndexArgument, PointerArgument, ScalarArgument

TENSOR_MAP_BYTES = 128
_TENSOR_MAP_ALIGNMENT = 64
_SMALLEST_ARGUMENT = 4
_F32 = struct.Struct("<f")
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


def scalar_encoder(element: Element) -> Callable[[Any], bytes]:
    """Gives the bytes of a number as an `element`, converted as a store converts it."""
    if not (element.is_float or element.is_complex):
        return lambda value: int(value).to_bytes(element.whole_bytes, "little", signed=element.is_signed)
    largest = float(ml_dtypes.finfo(element.dtype).max) if element.is_fp8 else math.inf

    def encode(value: Any) -> bytes:
        number = complex(value) if element.is_complex else min(max(float(value), -largest), largest)
        with np.errstate(over="ignore"):
            return np.array(number).astype(element.dtype).tobytes()

    def encode_f32(value: Any) -> bytes:
        number = float(value)
        return _F32.pack(number) if -_F32_MAX <= number <= _F32_MAX else encode(number)

    return encode_f32 if element is Element.F32 else encode
