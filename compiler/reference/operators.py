"""The operators of `Apply`. NumPy's integers already wrap, floor and shift everything out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.elements import Element

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _divide(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """NumPy's complex division overflows on the way, near the ends of the range, unless it has a wider type."""
    return np.divide(a, b, dtype=np.clongdouble if a.dtype.kind == "c" else None)


def _silu(x: NDArray[Any]) -> Any:
    root = np.exp(-np.abs(x) / 2)  # `exp(x)` itself underflows before the result does
    return np.where(x < 0, np.maximum(x, -2000) * root * root, x) / (1 + root * root)


_EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "neg": np.negative,
    "floordiv": lambda a, b: np.where(b == 0, 0, np.floor_divide(a, b)),
    "mod": lambda a, b: np.where(b == 0, 0, np.remainder(a, b)),
    "ceildiv": lambda a, b: np.floor_divide(a, b) + (np.remainder(a, b) != 0),
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "invert": np.invert,
    "shl": np.left_shift, "shr": np.right_shift,
    "min": np.minimum, "max": np.maximum, "abs": np.abs, "conj": np.conj, "relu": lambda x: np.maximum(x, 0),
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip

# Worked out in double precision, then rounded.
_APPROXIMATE: dict[str, Callable[..., Any]] = {
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "gelu": lambda x: 0.5 * np.maximum(x, -1000) * _erfc(-x / math.sqrt(2)),
    "silu": _silu,
}


def apply_operator(op: str, operands: Sequence[NDArray[Any]], element: Element) -> NDArray[Any]:
    if op in _EXACT:
        return np.asarray(_EXACT[op](*operands), element.dtype)
    return np.asarray(_APPROXIMATE[op](operands[0].astype(np.promote_types(element.dtype, np.float64))), element.dtype)
