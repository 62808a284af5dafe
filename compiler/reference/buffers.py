"""The elements of a buffer. A 4-bit parameter stays the caller's bytes, so that tensors may share them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.elements import Element
from tilekernel.core.records import Parameter

_NIBBLES = {element.dtype for element in Element if element.is_packed}


def as_accessed(parameter: Parameter, arguments: Mapping[str, Any], sizes: Mapping[str, int]) -> Any:
    """A view of the parameter's array, with an axis for each digit of its layout."""
    array, encoding = arguments[parameter.name], parameter.encoding
    if encoding is None:
        return array
    integers = {name: int(sizes.get(name, arguments.get(name, 0))) for each in encoding.digits for name in each.symbols}
    digits = [length.evaluate(integers) for length in encoding.digits]
    if parameter.is_packed:
        array, digits[-1] = array.view(np.uint8), digits[-1] // 2
    return array.reshape(*array.shape[: len(parameter.declared_shape) - parameter.dense_axes], *digits)


def shape_of(buffer: NDArray[Any], element: Element) -> tuple[int, ...]:
    return (
        buffer.shape
        if buffer.dtype != np.uint8 or not element.is_packed
        else (*buffer.shape[:-1], 2 * buffer.shape[-1])
    )


def load(buffer: NDArray[Any], at: tuple[NDArray[Any], ...], element: Element) -> NDArray[Any]:
    if buffer.dtype != np.uint8 or not element.is_packed:
        return np.asarray(buffer[at])
    codes = buffer[(*at[:-1], at[-1] // 2)] >> at[-1] % 2 * 4 & 15
    return np.asarray(codes, np.uint8).view(element.dtype)


def store(buffer: NDArray[Any], at: tuple[NDArray[Any], ...], values: NDArray[Any]) -> None:
    if buffer.dtype != np.uint8 or values.dtype not in _NIBBLES:
        buffer[at] = values
        return
    for half, others in enumerate((0xF0, 0x0F)):
        chosen = at[-1] % 2 == half
        pairs = (*(position[chosen] for position in at[:-1]), at[-1][chosen] // 2)
        buffer[pairs] = buffer[pairs] & others | (values[chosen].view(np.uint8) & 15) << 4 * half
