"""Whether a device's result agrees with the reference's."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilekernel.cli.kernel_traits import Traits
from tilekernel.core.elements import Element
from tilekernel.core.nibbles import unpack_nibbles
from tilekernel.core.records import Parameter

# Room for another order of summing, fused multiply-adds and approximate functions, relative to a typical value.
_SINGLE_PRECISION_SLACK = 1e-4
_DOUBLE_PRECISION_SLACK = 1e-11
# An atomic sum is rounded to its target's type at every step.
_ATOMIC_ROUNDINGS = 16


def difference(
    parameter: Parameter, got: NDArray[Any], want: NDArray[Any], traits: Traits, tolerance: float | None = None
) -> str | None:
    """`None` if they agree: exactly, unless the kernel has floating-point arithmetic or `tolerance` is given."""
    if parameter.name in traits.unordered:
        return None
    if parameter.is_packed:
        got, want = (unpack_nibbles(each, parameter.declared_type).astype(np.float32) for each in (got, want))
    with np.errstate(all="ignore"):
        wrong = (got != want) & ~((got != got) & (want != want))
        if wrong.any() and (traits.rounds or tolerance is not None):
            wide = np.complex128 if parameter.type.is_complex else np.float64
            exact = want.astype(wide)
            allowed = _allowed_error(parameter, np.abs(exact), traits, tolerance)
            wrong &= ~(np.isfinite(exact) & (np.abs(got.astype(wide) - exact) <= allowed))
    if not wrong.any():
        return None
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    return (
        f"{parameter.name} differs in {wrong.sum()} of {wrong.size} elements, first at "
        f"[{', '.join(map(str, first))}]: got {got[first]}, want {want[first]}"
    )


def _allowed_error(parameter: Parameter, sizes: NDArray[Any], traits: Traits, tolerance: float | None) -> Any:
    element, finite = parameter.declared_type, sizes[np.isfinite(sizes)]
    typical = np.median(finite) if finite.size else 0.0
    if tolerance is not None:
        return tolerance * (sizes + typical)
    if not (element.is_float or element.is_complex):
        return 1 if element.is_integer else 0  # a float on the edge between two integers may fall either way
    limits = ml_dtypes.finfo(element.dtype)
    slack = _DOUBLE_PRECISION_SLACK if element in (Element.F64, Element.C128) else _SINGLE_PRECISION_SLACK
    slack += max((float(ml_dtypes.finfo(each.dtype).eps) for each in traits.narrowed), default=0)
    if parameter.name in traits.atomic_targets:
        slack += _ATOMIC_ROUNDINGS * float(limits.eps)
    return slack * (sizes + typical) + float(limits.eps) * sizes + float(limits.smallest_subnormal)
