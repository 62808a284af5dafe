"""Floating-point arithmetic. The chip's approximate functions are computed exactly."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.instructions.casts import round_to
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.rules import Compute, Decode, pure
from tilekernel.runtime.sim.values import float_bits, signed


def _extreme(pick: np.ufunc, zeros: np.ufunc) -> Callable[[Array, Array], Array]:
    """Takes -0 to be below +0, which NumPy leaves open."""
    return lambda a, b: np.where(a == b, zeros(float_bits(a), float_bits(b)).view(a.dtype), pick(a, b))


minimum, maximum = _extreme(np.minimum, np.bitwise_or), _extreme(np.maximum, np.bitwise_and)
minnum, maxnum = _extreme(np.fmin, np.bitwise_or), _extreme(np.fmax, np.bitwise_and)


def _sign_bit(value: Array) -> int:
    return 1 << 8 * value.itemsize - 1


def _halves(value: Array) -> tuple[Array, Array]:
    """Of an f64, each short enough for its products with another's to be exact."""
    high = (float_bits(value) >> 27 << 27).view(np.float64)
    return high.astype(np.longdouble), (value - high).astype(np.longdouble)


def _fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == np.float64:
        # No wider type holds the product, so what rounding took from it is added last: a remainder consists of that.
        (a_high, a_low), (b_high, b_low), rounded = _halves(a), _halves(b), a.astype(np.longdouble) * b
        lost = a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low
        return np.where(np.isfinite(lost) & (lost != 0), rounded + c + lost, rounded + c).astype(np.float64)
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = np.asarray(product + addend)
    taken = total - product
    lost = product - (total - taken) + (addend - taken)
    # Rounding the sum to odd keeps the second rounding right, which a division by fmas relies on.
    moves = np.isfinite(lost) & (lost != 0) & (float_bits(total) & 1 == 0)
    return round_to(np.where(moves, np.nextafter(total, lost * np.inf), total), a.dtype)


def flushed(a: Array) -> Array:
    """The chip's own f32 functions take and give no denormals."""
    return np.where(np.abs(a) < np.finfo(np.float32).tiny, a * 0, a) if a.dtype == np.float32 else a


_FUNCTIONS: dict[str, Compute] = {
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "frem": np.fmod,
    "fneg": lambda a: (float_bits(a) ^ _sign_bit(a)).view(a.dtype),
    "llvm.fabs": lambda a: (float_bits(a) & _sign_bit(a) - 1).view(a.dtype),
    "llvm.copysign": lambda a, b: (float_bits(a) & _sign_bit(a) - 1 | float_bits(b) & _sign_bit(b)).view(a.dtype),
    "llvm.fma": _fused_multiply_add,
    "llvm.fmuladd": _fused_multiply_add,
    "llvm.minimum": minimum,
    "llvm.maximum": maximum,
    "llvm.minnum": minnum,
    "llvm.maxnum": maxnum,
    "llvm.minimumnum": minnum,
    "llvm.maximumnum": maxnum,
    "llvm.canonicalize": lambda a: a,
    "llvm.sqrt": np.sqrt,
    "llvm.exp": np.exp,
    "llvm.exp2": np.exp2,
    "llvm.log": np.log,
    "llvm.log2": np.log2,
    "llvm.log10": np.log10,
    "llvm.sin": np.sin,
    "llvm.cos": np.cos,
    "llvm.rint": np.rint,
    "llvm.nearbyint": np.rint,
    "llvm.roundeven": np.rint,
    "llvm.round": lambda a: np.where(np.abs(a - np.trunc(a)) == 0.5, np.trunc(a) + np.sign(a), np.rint(a)),
    "llvm.floor": np.floor,
    "llvm.ceil": np.ceil,
    "llvm.trunc": np.trunc,
    "llvm.amdgcn.rcp": lambda a: flushed(np.reciprocal(flushed(a))),
    "llvm.amdgcn.rsq": lambda a: np.reciprocal(np.sqrt(flushed(a))),
    "llvm.amdgcn.sqrt": lambda a: np.sqrt(flushed(a)),
    "llvm.amdgcn.exp2": lambda a: flushed(np.exp2(a)),
    "llvm.amdgcn.log": lambda a: np.log2(flushed(a)),
    "llvm.amdgcn.frexp.mant": lambda a: np.frexp(a)[0],
    "llvm.amdgcn.fmed3": lambda a, b, c: np.where(
        np.isnan(a) | np.isnan(b) | np.isnan(c), minnum(minnum(a, b), c), maxnum(minnum(a, b), minnum(maxnum(a, b), c))
    ),
}


def _always(compute: Compute) -> Decode:
    return lambda op, chip: compute


for _name, _compute in _FUNCTIONS.items():
    pure(_name)(_always(_compute))
pure("llvm.amdgcn.tanh", needs=Has.GFX1250)(_always(np.tanh))

_ORDERED: dict[str, Compute] = {
    "oeq": np.equal,
    "ogt": np.greater,
    "oge": np.greater_equal,
    "olt": np.less,
    "ole": np.less_equal,
    "one": lambda a, b: (a < b) | (a > b),
    "ord": lambda a, b: (a == a) & (b == b),
}
_OPPOSITES = {"une": "oeq", "ule": "ogt", "ult": "oge", "uge": "olt", "ugt": "ole", "ueq": "one", "uno": "ord"}


@pure("fcmp")
def _compare(op: Instruction, chip: Chip) -> Compute:
    predicate = op.words[-1]
    if predicate in _ORDERED:
        return _ORDERED[predicate]
    opposite = _ORDERED[_OPPOSITES[predicate]]
    return lambda a, b: ~opposite(a, b)


@pure("llvm.ldexp")
def _scale(op: Instruction, chip: Chip) -> Compute:
    type = op.operands[1].type
    return lambda a, n: round_to(np.ldexp(a.astype(np.float64), signed(n, type)), a.dtype)


@pure("llvm.frexp")
def _split(op: Instruction, chip: Chip) -> Compute:
    def split(a: Array) -> tuple[Array, Array]:
        fraction, exponent = np.frexp(a)
        return fraction, exponent.astype(op.type.members[1].dtype)

    return split


@pure("llvm.amdgcn.frexp.exp")
def _exponent(op: Instruction, chip: Chip) -> Compute:
    return lambda a: np.frexp(a)[1].astype(op.type.dtype)


@pure("llvm.is.fpclass", "llvm.amdgcn.class")
def _classify(op: Instruction, chip: Chip) -> Compute:
    """The mask's bits are: signalling and quiet NaN, then infinity, normal, denormal and zero, from - to +."""
    type = op.operands[0].type
    fraction = ml_dtypes.finfo(type.dtype).nmant
    infinity = type.mask >> 1 >> fraction << fraction
    bounds = np.array([1, 1 << fraction, infinity, infinity + 1, infinity | 1 << fraction - 1], f"u{type.bits // 8}")
    classes = np.array([[6, 7, 8, 9, 0, 1], [5, 4, 3, 2, 0, 1]], np.uint32)

    def classify(a: Array, mask: Array) -> Array:
        bits = float_bits(a)
        found = classes[bits >> type.bits - 1, np.searchsorted(bounds, bits & type.mask >> 1, side="right")]
        return np.asarray(mask >> found & 1, np.bool_)

    return classify
