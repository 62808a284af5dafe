"""The language's conversions, on the host: for literals, scalar arguments and the reference."""

import math
import numbers
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilekernel.core.elements import Element

_ELEMENTS = {element.dtype: element for element in Element}


def convert(values: NDArray[Any], to: Element) -> NDArray[Any]:
    """Floats round once, to nearest even; fp8, fp4 and integers saturate when made from floats; integers wrap."""
    source = _ELEMENTS[values.dtype]
    if source is to:
        return values
    with np.errstate(all="ignore"):
        if source.is_float and source.bits < 32:
            values = values.astype(np.float32)
        elif source.is_packed:
            values = values.astype(np.int8)
        if source.is_float and to.is_integer:
            return _saturate(values.astype(np.float64), to)
        if to.is_float and to.bits < 32:
            values = _round_to_odd(values)
        if to is Element.F8E8M0FNU:
            return _nearest_power(values)
        if to.is_packed and to.is_integer:
            return np.asarray(values.astype(np.uint8) & 15).view(to.dtype)
        if to.is_float and to.bits <= 8:
            top = float(ml_dtypes.finfo(to.dtype).max)
            values = np.clip(values, -top, top)
        return np.asarray(values).astype(to.dtype)


def convert_number(number: Any, to: Element) -> NDArray[Any]:
    """Converts one Python or NumPy number, which may have more digits than any element type, by the same rules."""
    if to.is_complex:
        parts = [convert_number(part, to.part) for part in (number.real, number.imag)]
        return np.array(complex(*map(float, parts)), to.dtype)
    if isinstance(number, numbers.Integral | np.bool_):
        number = int(number)
        if not to.is_float:
            return convert(np.array(number, np.int64 if number < 0 else np.uint64), to)
    double = np.array(float(number))
    # Rounds to odd, for the reason that `_round_to_odd` gives.
    if to is not Element.F64 and math.isfinite(double) and float(double) != number and not double.view(np.int64) & 1:
        double = np.array(math.nextafter(double, math.inf if number > float(double) else -math.inf))
    return convert(double, to)


def _nearest_power(values: NDArray[Any]) -> NDArray[Any]:
    """As `f8e8m0fnu`: of the magnitude, with ties upward, and saturating at both ends."""
    fraction, exponent = np.frexp(np.clip(np.abs(values.astype(np.float64)), 2.0**-127, 2.0**127))
    codes = np.where(np.isnan(values), 255, exponent + 126 + (fraction >= 0.75))
    return codes.astype(np.uint8).view(Element.F8E8M0FNU.dtype)


def _saturate(values: NDArray[Any], to: Element) -> NDArray[Any]:
    limits = ml_dtypes.iinfo(to.dtype)
    too_high = values >= float(limits.max + 1)  # a power of two, so exact, which the maximum itself may not be
    inside = np.where(too_high | np.isnan(values), 0, np.maximum(np.trunc(values), limits.min)).astype(to.dtype)
    return np.where(too_high, to.dtype.type(limits.max), inside)


def _round_to_odd(values: NDArray[Any]) -> NDArray[Any]:
    """An f32 whose last bit is set if it is inexact, so that rounding it to a narrower type is as rounding once."""
    if values.dtype == np.float32:
        return values
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        # The same trick makes a long integer fit an f64: fold its low bits into one.
        folded = (values >> 11 | (values & 0x7FF != 0)) << 11
        values = np.where(np.abs(values.astype(np.float64)) < 2.0**53, values, folded)
    exact = values.astype(np.float64)
    nearest = exact.astype(np.float32)
    truncated = np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, np.float32(0)), nearest)
    return np.asarray(truncated.view(np.uint32) | (np.isfinite(exact) & (nearest != exact))).view(np.float32)
