"""Elementary functions of f32 and f64 vectors, from basic arithmetic: a device has no maths library to call."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.angles import quarter_turns
from tilekernel.passes.threads.code.chip import Chip
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary

_LN2_HIGH = 0.693145751953125  # few bits, so that its small multiples are exact
_LN2_LOW = 1.42860682030941723212e-6


class Elementary:
    """The functions for floats of `bits` bits. Each is good to a few units in the last place, over the whole range."""

    def __init__(self, chip: Chip, bits: int) -> None:
        self.chip, self.single = chip, bits == 32
        self.word = emit.integer(bits)
        self.mantissa, self.bias = (23, 127) if self.single else (52, 1023)
        self.exp_reach = 110.0 if self.single else 760.0  # at minus this, even `x * exp(x)` is 0

    def _per_element(self, function: Callable[[Value], Value], x: Value) -> Value:
        return emit.from_elements([function(emit.extract(x, n)) for n in range(x.type.shape[0])])

    def _power_of_two(self, exponent: Value, kind: Value) -> Value:
        return emit.bitcast(binary("shl", binary("add", exponent, self.bias), self.mantissa), kind.type)

    def _reduce(self, x: Value) -> tuple[Value, Value]:
        """An integer k and `expm1(r)`, where `x = k ln 2 + r`."""
        k = unary("intr.rint", binary("fmul", x, 1 / math.log(2)))
        r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
        series = _polynomial(r, [1 / math.factorial(n) for n in range(2, 8 if self.single else 14)])
        whole = cast("fptosi", select(compare("uno", k, k), 0.0, k), emit.integer(32))
        return cast("sext", whole, self.word), fma(binary("fmul", r, r), series, r)

    def exp_factors(self, x: Value, count: int) -> list[Value]:
        """`count` normal numbers whose product is `exp(x)`, or like it is far outside the type's range.

        Multiplying another number by one after the other rounds once, and overflows only if the result does.
        """
        reach = self.exp_reach * (count - 1)
        k, rest = self._reduce(_clamp(x, -reach, reach))
        share = binary("ashr", k, 1) if count == 2 else binary("sdiv", k, count)
        power, last = self._power_of_two(share, x), binary("sub", k, binary("mul", share, count - 1))
        return [*[power] * (count - 1), binary("fmul", binary("fadd", rest, 1.0), self._power_of_two(last, x))]

    def exp(self, x: Value) -> Value:
        return binary("fmul", *self.exp_factors(x, 2))

    def expm1(self, x: Value) -> Value:
        """`exp(x) - 1`, for `x` from -80 to 80."""
        k, rest = self._reduce(x)
        scale = self._power_of_two(k, x)
        return fma(rest, scale, binary("fsub", scale, 1.0))

    def log(self, x: Value) -> Value:
        tiny = compare("olt", x, 2.0 ** (1 - self.bias))
        bits = cast("bitcast", select(tiny, binary("fmul", x, 2.0**64), x), self.word)
        root_half = int(np.array(math.sqrt(0.5), "f4" if self.single else "f8").view("i4" if self.single else "i8"))
        k = binary("ashr", binary("sub", bits, root_half), self.mantissa)
        f = binary("fsub", emit.bitcast(binary("sub", bits, binary("shl", k, self.mantissa)), x.type), 1.0)
        # log(1 + f) = 2 atanh(s) = f - s f + 2 s^3 / 3 + ..., where s = f / (2 + f).
        s = binary("fdiv", f, binary("fadd", f, 2.0))
        square = binary("fmul", s, s)
        tail = _polynomial(square, [2 / (2 * n + 3) for n in range(5 if self.single else 11)])
        near_one = fma(s, fma(square, tail, unary("fneg", f)), f)
        exponent = cast("sitofp", emit.resize(select(tiny, binary("sub", k, 64), k), 32, True), x.type.element_type)
        result = fma(exponent, _LN2_HIGH, fma(exponent, _LN2_LOW, near_one))
        result = select(compare("oeq", x, math.inf), x, select(compare("ogt", x, 0.0), result, math.nan))
        return select(compare("oeq", x, 0.0), -math.inf, result)

    def tanh(self, x: Value) -> Value:
        grown = self.expm1(binary("fmul", _clamp(unary("intr.fabs", x), 0.0, 20.0), 2.0))
        return binary("intr.copysign", binary("fdiv", grown, binary("fadd", grown, 2.0)), x)

    def silu(self, x: Value) -> Value:
        """`x / (1 + exp(-x))`, with both sides multiplied by `exp(x)` where `exp(-x)` could overflow."""
        first, second = self.exp_factors(unary("fneg", unary("intr.fabs", x)), 2)
        tail = binary("fmul", binary("fmul", binary("intr.maxnum", x, -self.exp_reach), first), second)
        return binary("fdiv", select(compare("olt", x, 0.0), tail, x), fma(first, second, 1.0))

    def gelu(self, x: Value) -> Value:
        """`relu(x) - |x| erfc(|x| / sqrt 2) / 2`. It ends many GEMMs, so in f32 it uses the chip's approximations."""
        denominator = fma(unary("intr.fabs", x), _ERFC_SCALE / math.sqrt(2), 1.0)
        size = binary("intr.minnum", unary("intr.fabs", x), 64.0)  # the tail is 0 long before
        square = binary("fmul", size, size)
        # `exp(-x^2 / 2)` underflows before the result does, so its square root is applied twice.
        if self.single:
            t = self._per_element(self.chip.fast_reciprocal, denominator)
            root = self._per_element(self.chip.fast_exp2, binary("fmul", square, -0.25 / math.log(2)))
        else:
            t, root = binary("fdiv", 1.0, denominator), self.exp(binary("fmul", square, -0.25))
            root = fma(binary("fmul", fma(size, size, unary("fneg", square)), -0.25), root, root)
        centre, coefficients = _half_erfc_fit(*((8, 10.0) if self.single else (21, 26.5)))
        tail = binary("fmul", binary("fmul", t, root), _polynomial(binary("fsub", t, centre), coefficients))
        return fma(unary("fneg", binary("fmul", size, tail)), root, binary("intr.maxnum", x, -0.0))

    def sin_cos(self, x: Value) -> tuple[Value, Value]:
        """The sine and cosine of f64s."""
        quadrant, r = quarter_turns(x)
        square = binary("fmul", r, r)
        sine = binary("fmul", r, _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(10)]))
        cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(10)])

        def turned(turns: Value) -> Value:
            value = select(compare("eq", binary("and", turns, 1), 0), sine, cosine)
            return select(compare("eq", binary("and", turns, 2), 0), value, unary("fneg", value))

        return select(compare("oeq", x, 0.0), x, turned(quadrant)), turned(binary("add", quadrant, 1))

    def atan2(self, y: Value, x: Value) -> Value:
        """The angle of the point (x, y), for f64s."""
        a, b = unary("intr.fabs", y), unary("intr.fabs", x)
        steep = compare("ogt", a, b)
        ratio = binary("fdiv", select(steep, b, a), select(steep, a, b))
        ratio = select(compare("oeq", a, 0.0), a, select(compare("oeq", a, b), 1.0, ratio))
        quarter = ratio
        for _ in range(2):  # each halves the angle
            quarter = binary("fdiv", quarter, binary("fadd", unary("intr.sqrt", fma(quarter, quarter, 1.0)), 1.0))
        series = _polynomial(binary("fmul", quarter, quarter), [4 * (-1) ** n / (2 * n + 1) for n in range(12)])
        angle = select(compare("olt", ratio, 2.0**-30), ratio, binary("fmul", quarter, series))  # keeps denormals whole
        angle = select(steep, binary("fsub", math.pi / 2, angle), angle)
        angle = select(compare("slt", cast("bitcast", x, self.word), 0), binary("fsub", math.pi, angle), angle)
        return select(compare("uno", x, y), math.nan, binary("intr.copysign", angle, y))


def _clamp(x: Value, low: float, high: float) -> Value:
    """Passes NaN on."""
    return select(compare("olt", x, low), low, select(compare("ogt", x, high), high, x))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = emit.constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


_ERFC_SCALE = 0.3


@cache
def _half_erfc_fit(degree: int, reach: float) -> tuple[float, list[float]]:
    """A centre c and polynomial p with `erfc(z) / 2 = t exp(-z^2) p(t - c)` up to `reach`; `t = 1 / (1 + scale z)`."""
    lowest = 1 / (1 + _ERFC_SCALE * reach)
    centre, radius = (1 + lowest) / 2, (1 - lowest) / 2

    def exact(u: float) -> float:
        t = centre + radius * u
        z = (1 / t - 1) / _ERFC_SCALE
        rounding = float(Fraction(z) ** 2 - Fraction(z * z))
        return math.erfc(z) * math.exp(z * z) * (1 + rounding) / (2 * t)

    chebyshev = np.polynomial.chebyshev
    series = chebyshev.chebinterpolate(np.vectorize(exact), degree)
    # Interpolating what is left over takes out the first round's rounding errors.
    series += chebyshev.chebinterpolate(lambda u: np.vectorize(exact)(u) - chebyshev.chebval(u, series), degree)
    powers = chebyshev.cheb2poly(series)
    return centre, [float(coefficient) / radius**n for n, coefficient in enumerate(powers)]
