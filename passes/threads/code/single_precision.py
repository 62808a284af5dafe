"""Elementary functions of f32s, built on the chip's approximate instructions."""

import math

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import angles, emit
from tilekernel.passes.threads.code.elementary import LOG2_E, Elementary, Pair
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary
from tilekernel.passes.threads.code.float_unit import FloatUnit
from tilekernel.passes.threads.code.polynomials import log2_erfc_fit, odd_fit, odd_polynomial, polynomial

_LOG2_E_HIGH = float(np.float32(LOG2_E))
_LEAST_NORMAL = 2.0**-126
_ERF_REACH = 4.0  # from here on, `erf` rounds to 1


class SinglePrecision(Elementary):
    """Adds what the instructions lack: denormals, and accuracy far from 0."""

    element = Element.F32
    _log_terms, _sine_terms, _erfc_fit = 5, 5, (8, 10.0)

    def __init__(self, unit: FloatUnit, fusable: emit.Binary) -> None:
        """A function's last product comes from `fusable`."""
        super().__init__()
        self._unit, self._approximate, self._fusable = unit, unit.approximate, fusable

    def exp(self, x: Value, low: Value | None = None) -> Value:
        return self._fusable("fmul", *self._exp_factors(x, low, range(-126, 127)))

    def _exp_factors(self, x: Value, low: Value | None, exponents: range, shift: int = 0) -> Pair:
        """`exp(x) / 2^k` and `2^(k + shift)`, for the nearest k in `exponents`. It takes 7 instructions and no test.

        Beyond that range, the first factor takes up the rest, and reaches 0, infinity or NaN by itself.
        """
        steps = len(exponents) - 1
        share = self._unit.saturate(fma(x, LOG2_E / steps, -exponents.start / steps))
        offset = angles.ROUNDER + 127 + shift
        rounded = fma(share, float(steps), offset + exponents.start)  # its low bits are the exponent's field
        rest = fma(x, LOG2_E - _LOG2_E_HIGH, fma(x, _LOG2_E_HIGH, binary("fsub", offset, rounded)))
        scale = emit.bitcast(binary("shl", cast("bitcast", rounded, self._word), 23), x.type)
        return self._approximate("exp2", rest if low is None else fma(low, LOG2_E, rest)), scale

    def exp2(self, x: Value) -> Value:
        tiny = compare("olt", x, -126.0)
        power = self._approximate("exp2", select(tiny, binary("fadd", x, 64.0), x))
        return select(tiny, binary("fmul", power, 2.0**-64), power)

    def log2(self, x: Value) -> Value:
        if not self._unit.accurate_log2:
            return super().log2(x)
        tiny = compare("olt", x, _LEAST_NORMAL)
        logarithm = self._approximate("log2", select(tiny, binary("fmul", x, 2.0**32), x))
        return select(tiny, binary("fsub", logarithm, 32.0), logarithm)

    def log(self, x: Value) -> Value:
        return binary("fmul", self.log2(x), math.log(2)) if self._unit.accurate_log2 else super().log(x)

    def rsqrt(self, x: Value) -> Value:
        tiny = compare("olt", x, _LEAST_NORMAL)
        root = self._approximate("rsqrt", select(tiny, binary("fmul", x, 2.0**32), x))
        return select(tiny, binary("fmul", root, 2.0**16), root)

    def tanh(self, x: Value) -> Value:
        size = unary("intr.fabs", x)
        grown = self._approximate("exp2", binary("fmul", size, 2 * LOG2_E))
        far = fma(self._approximate("reciprocal", binary("fadd", grown, 1.0)), -2.0, 1.0)
        near = odd_polynomial(size, odd_fit(math.tanh, 7))
        return binary("intr.copysign", select(compare("oge", size, 1.0), far, near), x)

    def erf(self, x: Value) -> Value:
        size = unary("intr.fabs", x)
        beyond = binary("fsub", binary("intr.minnum", size, _ERF_REACH), 1.0)
        far = binary("fsub", 1.0, self._approximate("exp2", polynomial(beyond, log2_erfc_fit(6, _ERF_REACH))))
        near = odd_polynomial(x, odd_fit(math.erf, 6))
        return select(compare("oge", size, 1.0), binary("intr.copysign", far, x), near)

    def _over(self, a: Value, b: Value) -> Value:
        return binary("fmul", a, self._approximate("reciprocal", b))

    def _decay(self, size: Value) -> Pair:
        raised = binary("fmul", *self._exp_factors(unary("fneg", size), None, range(-158, 1), shift=32))
        return raised, emit.constant(size.type, 2.0**-32)

    def _gaussian_root(self, size: Value) -> Value:
        return self._approximate("exp2", binary("fmul", binary("fmul", size, size), -0.25 * LOG2_E))

    def _quarter_turns(self, x: Value) -> Pair:
        return angles.quarter_turns_of_f32(x)

    def _arctangent(self, x: Value) -> Value:
        return odd_polynomial(x, odd_fit(math.atan, 9))


class FastMath(SinglePrecision):
    """For `math = fast`: the instructions as they are."""

    def div(self, a: Value, b: Value) -> Value:
        return self._fusable("fmul", a, self._approximate("reciprocal", b))

    def sqrt(self, x: Value) -> Value:
        return self._approximate("sqrt", x)

    def rsqrt(self, x: Value) -> Value:
        return self._approximate("rsqrt", x)

    def exp(self, x: Value, low: Value | None = None) -> Value:
        return self.exp2(binary("fmul", x, LOG2_E))

    def exp2(self, x: Value) -> Value:
        return self._approximate("exp2", x)

    def log(self, x: Value) -> Value:
        return self._fusable("fmul", self.log2(x), math.log(2))

    def log2(self, x: Value) -> Value:
        return self._approximate("log2", x)

    def sin_cos(self, x: Value) -> Pair:
        return self._approximate("sin", x), self._approximate("cos", x)

    def sigmoid(self, x: Value) -> Value:
        return self._approximate("reciprocal", binary("fadd", self.exp(unary("fneg", x)), 1.0))

    def silu(self, x: Value) -> Value:
        return self._fusable("fmul", binary("intr.maxnum", x, -1000.0), self.sigmoid(x))

    def _power(self, size: Value, y: Value) -> Value:
        return self.exp2(binary("fmul", y, self.log2(size)))
