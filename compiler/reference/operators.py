"""The operators of `Apply`. NumPy's integers already wrap, floor and shift everything out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.elements import Element

_erf, _erfc = (np.vectorize(function, otypes=[np.float64]) for function in (math.erf, math.erfc))


def _divide(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """NumPy's complex division overflows on the way, near the ends of the range, unless it has a wider type."""
    return np.divide(a, b, dtype=np.clongdouble if a.dtype.kind == "c" else None)


def _silu(x: NDArray[Any]) -> Any:
    root = np.exp(-np.abs(x) / 2)  # `exp(x)` itself underflows before the result does
    return np.where(x < 0, np.maximum(x, -2000) * root * root, x) / (1 + root * root)


def _sigmoid(x: NDArray[Any]) -> Any:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def _integer_power(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """NumPy refuses a negative exponent. Here it gives the reciprocal, rounded towards zero."""
    power = np.power(a, np.where(b < 0, 2 + (b & 1), b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, power)


def _complex(real: NDArray[Any], imaginary: NDArray[Any]) -> Any:
    """Adding `1j * imaginary` would turn an infinity into NaN."""
    pairs = np.stack(np.broadcast_arrays(real, imaginary), axis=-1)
    return pairs.view(np.promote_types(pairs.dtype, np.complex64))[..., 0]


_EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "neg": np.negative,
    "floordiv": lambda a, b: np.where(b == 0, 0, np.floor_divide(a, b)),
    "mod": lambda a, b: np.where(b == 0, 0, np.remainder(a, b)),
    "ceildiv": lambda a, b: np.floor_divide(a, b) + (np.remainder(a, b) != 0),
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "invert": np.invert,
    "shl": np.left_shift, "shr": np.right_shift,
    "min": np.minimum, "max": np.maximum, "abs": np.abs, "conj": np.conj, "relu": lambda x: np.maximum(x, 0),
    "round": np.rint, "floor": np.floor, "ceil": np.ceil, "real": np.real, "imag": np.imag, "complex": _complex,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip

# Worked out in double precision, then rounded.
_APPROXIMATE: dict[str, Callable[..., Any]] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "pow": np.float_power,
    "sin": np.sin,
    "cos": np.cos,
    "atan2": np.arctan2,
    "erf": _erf,
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "gelu": lambda x: 0.5 * np.maximum(x, -1000) * _erfc(-x / math.sqrt(2)),
    "silu": _silu,
}


def apply_operator(op: str, operands: Sequence[NDArray[Any]], element: Element) -> NDArray[Any]:
    """`element` is the result's type."""
    if op == "bitcast":
        return np.asarray(operands[0]).view(element.dtype)
    if op == "pow" and element.is_integer:
        return np.asarray(_integer_power(*operands), element.dtype)
    if op in _EXACT:
        return np.asarray(_EXACT[op](*operands), element.dtype)
    double = np.promote_types(element.dtype, np.float64)
    return np.asarray(_APPROXIMATE[op](*(operand.astype(double) for operand in operands)), element.dtype)
