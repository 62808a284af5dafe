"""Moves values between the forms that `ir.types` describes, their bytes and their signed readings."""

from typing import Any

import numpy as np

from tilekernel.runtime.sim.ir.types import Array, Type


def choose(condition: Array, chosen: Any, otherwise: Any) -> Any:
    if chosen is otherwise:
        return chosen
    if isinstance(chosen, tuple):
        return tuple(choose(condition, *pair) for pair in zip(chosen, otherwise))
    return np.where(condition, chosen, otherwise)


def spread(value: Array, lanes: int) -> Array:
    """`value` with an entry for each lane."""
    return value if value.shape[-1] == lanes else value.repeat(lanes, axis=-1)


def of_lanes(value: Any, lanes: Array) -> Any:
    """What a register holds for some of its lanes."""
    if isinstance(value, tuple):
        return tuple(of_lanes(member, lanes) for member in value)
    return value.take(lanes, axis=-1) if isinstance(value, np.ndarray) and value.shape[-1] > 1 else value


def signed(value: Array, type: Type) -> Array:
    if type.is_native:
        return value.view(f"i{value.itemsize}")
    if type.bits == 1:
        return -value.view(np.int8)
    sign = 1 << (type.bits - 1)
    extended: Array = (value ^ sign) - sign
    return extended if type.bits > 64 else extended.view(f"i{value.itemsize}")


def wrap(value: Array, type: Type) -> Array:
    """Any integers, modulo the width of `type`."""
    if type.bits == 1:
        return value if value.dtype == np.bool_ else (value & 1).astype(np.bool_)
    if value.dtype == object or type.bits > 64:
        wide = value.view(np.uint8) if value.dtype == np.bool_ else value
        masked: Array = wide.astype(object) & type.mask
        return masked.astype(type.dtype, copy=False)
    narrowed = value.astype(type.dtype, copy=False)
    return narrowed if type.is_native else narrowed & type.mask


def to_bytes(value: Array, type: Type) -> Array:
    """A row of `type.size` bytes for each lane."""
    rows = value.T if type.count else value[:, None]
    if type.is_native:
        return np.ascontiguousarray(rows).view(np.uint8)
    if type.bits > 64:
        size = type.scalar.size
        raw = np.frombuffer(b"".join(number.to_bytes(size, "little") for number in rows.flat), np.uint8)
    else:
        raw = np.ascontiguousarray(rows).view(np.uint8)
    bits = np.unpackbits(raw.reshape(*rows.shape, -1), axis=2, count=type.bits, bitorder="little")
    return np.packbits(bits.reshape(len(rows), -1), axis=1, bitorder="little")


def from_bytes(rows: Array, type: Type) -> Array:
    if type.is_native:
        elements = np.ascontiguousarray(rows).view(type.dtype)
    else:
        count = max(type.count, 1)
        bits = np.unpackbits(rows, axis=1, count=count * type.bits, bitorder="little")
        packed = np.packbits(bits.reshape(-1, type.bits), axis=1, bitorder="little")
        if type.bits > 64:
            elements = np.array([int.from_bytes(row.tobytes(), "little") for row in packed], object)
        else:
            elements = np.zeros((len(packed), type.dtype.itemsize), np.uint8)
            elements[:, : packed.shape[1]] = packed
            elements = elements.view(type.dtype)
        elements = elements.reshape(len(rows), count)
    return elements.T if type.count else elements[:, 0]


def float_bits(value: Array) -> Array:
    return value.view(f"u{value.itemsize}")
