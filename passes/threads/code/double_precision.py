"""Elementary functions of f64s. The chips have no instructions for them."""

import math

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import angles, emit
from tilekernel.passes.threads.code.elementary import LN2_HIGH, LN2_LOW, LOG2_E, Elementary, Pair
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary
from tilekernel.passes.threads.code.polynomials import odd_polynomial, polynomial

_EXP_REACH = 760.0  # at minus this, even `x * exp(x)` is 0


class DoublePrecision(Elementary):
    element = Element.F64
    _log_terms, _sine_terms, _erfc_fit = 11, 10, (21, 26.5)

    def exp(self, x: Value, low: Value | None = None) -> Value:
        k, r = _reduce(_clamp(x, _EXP_REACH))
        return binary("fmul", *_factors(k, r if low is None else binary("fadd", r, low), 2))

    def exp2(self, x: Value) -> Value:
        x = _clamp(x, _EXP_REACH * LOG2_E)
        k = unary("intr.roundeven", x)
        return binary("fmul", *_factors(k, binary("fmul", binary("fsub", x, k), math.log(2)), 2))

    def exp_factors(self, x: Value, count: int) -> list[Value]:
        """`count` normal numbers whose product is `exp(x)`, or like it is far outside the type's range.

        Multiplying another number by one after the other rounds once, and overflows only if the result does.
        """
        return _factors(*_reduce(_clamp(x, _EXP_REACH * (count - 1))), count)

    def rsqrt(self, x: Value) -> Value:
        return binary("fdiv", 1.0, self.sqrt(x))

    def tanh(self, x: Value) -> Value:
        k, r = _reduce(binary("fmul", _clamp(unary("intr.fabs", x), 20.0), 2.0))
        scale = _power_of_two(_as_integer(k))
        grown = fma(_expm1(r), scale, binary("fsub", scale, 1.0))
        return binary("intr.copysign", binary("fdiv", grown, binary("fadd", grown, 2.0)), x)

    def erf(self, x: Value) -> Value:
        size = unary("intr.fabs", x)
        series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(1, 18)]
        near = odd_polynomial(x, [0.1283791670955126, *series])  # 2 / sqrt(pi) - 1
        half = self._scaled_half_erfc(size, 1.0, self.exp(unary("fneg", binary("fmul", x, x))))
        return select(compare("oge", size, 1.0), binary("intr.copysign", fma(half, -2.0, 1.0), x), near)

    def _over(self, a: Value, b: Value) -> Value:
        return binary("fdiv", a, b)

    def _decay(self, size: Value) -> Pair:
        first, second = self.exp_factors(unary("fneg", size), 2)
        return first, second

    def _gaussian_root(self, size: Value) -> Value:
        square = binary("fmul", size, size)
        return self.exp(binary("fmul", square, -0.25), binary("fmul", fma(size, size, unary("fneg", square)), -0.25))

    def _quarter_turns(self, x: Value) -> Pair:
        return angles.quarter_turns_of_f64(x)

    def _arctangent(self, x: Value) -> Value:
        quarter = x
        for _ in range(2):  # each halves the angle
            quarter = binary("fdiv", quarter, binary("fadd", self.sqrt(fma(quarter, quarter, 1.0)), 1.0))
        series = polynomial(binary("fmul", quarter, quarter), [4 * (-1) ** n / (2 * n + 1) for n in range(12)])
        return select(compare("olt", x, 2.0**-30), x, binary("fmul", quarter, series))  # keeps denormals whole


def _clamp(x: Value, reach: float) -> Value:
    """Passes NaN on."""
    return select(compare("olt", x, -reach), -reach, select(compare("ogt", x, reach), reach, x))


def _reduce(x: Value) -> Pair:
    """A whole k and a small r, where `x = k ln 2 + r`."""
    k = unary("intr.roundeven", binary("fmul", x, LOG2_E))
    return k, fma(k, -LN2_LOW, fma(k, -LN2_HIGH, x))


def _expm1(r: Value) -> Value:
    return fma(binary("fmul", r, r), polynomial(r, [1 / math.factorial(n) for n in range(2, 14)]), r)


def _factors(k: Value, r: Value, count: int) -> list[Value]:
    """Of `2^k exp(r)`."""
    whole = _as_integer(k)
    share = binary("ashr", whole, 1) if count == 2 else binary("sdiv", whole, count)
    last = _power_of_two(binary("sub", whole, binary("mul", share, count - 1)))
    return [*[_power_of_two(share)] * (count - 1), binary("fmul", binary("fadd", _expm1(r), 1.0), last)]


def _as_integer(k: Value) -> Value:
    return cast("fptosi", select(compare("uno", k, k), 0.0, k), emit.integer(32))


def _power_of_two(exponent: Value) -> Value:
    bits = binary("shl", emit.resize(binary("add", exponent, 1023), 64), 52)
    return cast("bitcast", bits, emit.storage(Element.F64))
