"""Elementary functions of f32 and f64 vectors, from basic arithmetic: a device has no maths library to call.

Here is what the two precisions share. Each function is good to 4 units in the last place, over the whole range.
"""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary
from tilekernel.passes.threads.code.polynomials import ERFC_SCALE, half_erfc_fit, polynomial

Pair = tuple[Value, Value]

LOG2_E = 1 / math.log(2)
LN2_HIGH = 0.693145751953125  # few bits, so that its small multiples are exact
LN2_LOW = 1.42860682030941723212e-6


class Elementary(ABC):
    """A method that is named after an operator of `Apply` works it out."""

    element: Element
    _log_terms: int
    _sine_terms: int
    _erfc_fit: tuple[int, float]  # the arguments of `half_erfc_fit`

    def __init__(self) -> None:
        self._facts, self._word = np.finfo(self.element.dtype), emit.integer(self.element.bits)

    @abstractmethod
    def exp(self, x: Value, low: Value | None = None) -> Value:
        """`low` is a further part of the argument, below the last place of `x`."""

    @abstractmethod
    def exp2(self, x: Value) -> Value: ...

    @abstractmethod
    def rsqrt(self, x: Value) -> Value: ...

    @abstractmethod
    def tanh(self, x: Value) -> Value: ...

    @abstractmethod
    def erf(self, x: Value) -> Value: ...

    @abstractmethod
    def _over(self, a: Value, b: Value) -> Value:
        """`a / b` to 2 ulp, for a `b` of moderate size."""

    @abstractmethod
    def _decay(self, size: Value) -> Pair:
        """Two factors of `exp(-size)`. The first is a normal number for as long as `size * exp(-size)` is not 0."""

    @abstractmethod
    def _gaussian_root(self, size: Value) -> Value:
        """`exp(-size^2 / 4)`."""

    @abstractmethod
    def _quarter_turns(self, x: Value) -> Pair:
        """An integer k, right modulo 4, and an r of at most about pi / 4, where `x = k pi / 2 + r`."""

    @abstractmethod
    def _arctangent(self, x: Value) -> Value:
        """For `x` from 0 to 1."""

    def div(self, a: Value, b: Value) -> Value:
        return binary("fdiv", a, b)

    def sqrt(self, x: Value) -> Value:
        return unary("intr.sqrt", x)

    def sigmoid(self, x: Value) -> Value:
        """`1 / (1 + exp(-x))`, with both sides multiplied by `exp(x)` where `exp(-x)` could overflow."""
        decay = self.exp(unary("fneg", unary("intr.fabs", x)))
        return self._over(select(compare("olt", x, 0.0), decay, 1.0), binary("fadd", decay, 1.0))

    def silu(self, x: Value) -> Value:
        """As `sigmoid`, but `exp(x)` underflows before the result does."""
        first, second = self._decay(unary("intr.fabs", x))
        tail = binary("fmul", binary("fmul", binary("intr.maxnum", x, -1000.0), first), second)
        return self._over(select(compare("olt", x, 0.0), tail, x), fma(first, second, 1.0))

    def gelu(self, x: Value) -> Value:
        """`relu(x) - |x| erfc(|x| / sqrt 2) / 2`."""
        size = binary("intr.minnum", unary("intr.fabs", x), 64.0)  # the tail is 0 long before
        # `exp(-x^2 / 2)` underflows before the result does, so its square root is applied twice.
        root = self._gaussian_root(size)
        tail = self._scaled_half_erfc(unary("intr.fabs", x), 1 / math.sqrt(2), root)
        return fma(unary("fneg", binary("fmul", size, tail)), root, binary("intr.maxnum", x, -0.0))

    def _scaled_half_erfc(self, size: Value, unit: float, factor: Value) -> Value:
        """`factor exp(z^2) erfc(z) / 2`, where z is `size * unit`."""
        t = self._over(emit.constant(size.type, 1.0), fma(size, ERFC_SCALE * unit, 1.0))
        centre, coefficients = half_erfc_fit(*self._erfc_fit)
        return binary("fmul", binary("fmul", t, factor), polynomial(binary("fsub", t, centre), coefficients))

    def log(self, x: Value) -> Value:
        k, f = self._split(x)
        return _at_ends_of_log(x, fma(k, LN2_HIGH, fma(k, LN2_LOW, self._log1p(f))))

    def log2(self, x: Value) -> Value:
        k, f = self._split(x)
        return _at_ends_of_log(x, fma(self._log1p(f), LOG2_E, k))

    def _split(self, x: Value) -> Pair:
        """A whole k, and an f with `x = 2^k (1 + f)` and `1 + f` within a factor of sqrt 2 of 1."""
        tiny, places = compare("olt", x, float(self._facts.tiny)), self._facts.nmant
        bits = cast("bitcast", select(tiny, binary("fmul", x, 2.0**64), x), self._word)
        root_half = int(np.array(math.sqrt(0.5), self.element.dtype).view(f"i{self.element.whole_bytes}"))
        k = binary("ashr", binary("sub", bits, root_half), places)
        f = binary("fsub", emit.bitcast(binary("sub", bits, binary("shl", k, places)), x.type), 1.0)
        return cast("sitofp", emit.resize(select(tiny, binary("sub", k, 64), k), 32, True), x.type.element_type), f

    def _log1p(self, f: Value) -> Value:
        """`2 atanh(s) = f - s f + 2 s^3 / 3 + ...`, where `s = f / (2 + f)`."""
        s = self._over(f, binary("fadd", f, 2.0))
        square = binary("fmul", s, s)
        tail = polynomial(square, [2 / (2 * n + 3) for n in range(self._log_terms)])
        return fma(s, fma(square, tail, unary("fneg", f)), f)

    def pow(self, x: Value, y: Value) -> Value:
        """With the special cases of the C standard."""
        size = unary("intr.fabs", x)
        power = select(binary("or", compare("oeq", y, 1.0), compare("oeq", size, 1.0)), size, self._power(size, y))
        power = select(compare("oeq", y, 0.0), 1.0, power)
        whole, half = compare("oeq", unary("intr.trunc", y), y), binary("fmul", y, 0.5)
        odd = binary("and", whole, compare("one", unary("intr.trunc", half), half))
        has_no_root = binary("and", compare("olt", x, 0.0), compare("olt", size, math.inf))
        fractional = select(has_no_root, math.nan, power)
        return select(odd, binary("intr.copysign", power, x), select(whole, power, fractional))

    def _power(self, size: Value, y: Value) -> Value:
        """`exp` magnifies its argument's error hundreds of times, so the logarithm has two parts."""
        high, low = self._long_log(size)
        high = _at_ends_of_log(size, high)
        product, lost = _two_product(y, high)
        return self.exp(product, select(compare("olt", unary("intr.fabs", product), 1000.0), fma(y, low, lost), 0.0))

    def _long_log(self, x: Value) -> Pair:
        """As `log`, with the rounding errors of the series' first two terms added back."""
        k, f = self._split(x)
        below, below_low = two_sum(emit.constant(f.type, 2.0), f)
        s = self._over(f, below)
        s_low = self._over(fma(unary("fneg", s), below_low, fma(unary("fneg", s), below, f)), below)
        square, square_low = _two_product(s, s)
        cube, cube_low = _two_product(square, s)
        two_thirds = float(self.element.dtype.type(2 / 3))
        second, second_low = _two_product(cube, emit.constant(f.type, two_thirds))
        second_low = fma(fma(square_low, s, cube_low), two_thirds, second_low)
        second_low = fma(cube, float(Fraction(2, 3) - Fraction(two_thirds)), second_low)
        series = polynomial(square, [2 / (2 * n + 5) for n in range(self._log_terms)])
        total, first_lost = two_sum(binary("fmul", k, LN2_HIGH), binary("fadd", s, s))
        total, second_lost = two_sum(total, second)
        small = reduce(partial(binary, "fadd"), (second_low, first_lost, second_lost))
        small = fma(k, LN2_LOW, fma(s_low, fma(square, 2.0, 2.0), small))
        return two_sum(total, fma(binary("fmul", cube, square), series, small))

    def sin(self, x: Value) -> Value:
        return self.sin_cos(x)[0]

    def cos(self, x: Value) -> Value:
        return self.sin_cos(x)[1]

    def sin_cos(self, x: Value) -> Pair:
        quadrant, r = self._quarter_turns(x)
        square, terms = binary("fmul", r, r), range(self._sine_terms)
        sine = binary("fmul", r, polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms]))
        cosine = polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in terms])

        def turned(turns: Value) -> Value:
            value = select(compare("eq", binary("and", turns, 1), 0), sine, cosine)
            return select(compare("eq", binary("and", turns, 2), 0), value, unary("fneg", value))

        return select(compare("oeq", x, 0.0), x, turned(quadrant)), turned(binary("add", quadrant, 1))

    def atan2(self, y: Value, x: Value) -> Value:
        """The angle of the point (x, y)."""
        a, b = unary("intr.fabs", y), unary("intr.fabs", x)
        steep = compare("ogt", a, b)
        ratio = self.div(select(steep, b, a), select(steep, a, b))
        angle = self._arctangent(select(compare("oeq", a, 0.0), a, select(compare("oeq", a, b), 1.0, ratio)))
        angle = select(steep, binary("fsub", math.pi / 2, angle), angle)
        angle = select(compare("slt", cast("bitcast", x, self._word), 0), binary("fsub", math.pi, angle), angle)
        return select(compare("uno", x, y), math.nan, binary("intr.copysign", angle, y))


def two_sum(a: Value, b: Value) -> Pair:
    """The rounded sum, and exactly what the rounding lost."""
    total = binary("fadd", a, b)
    taken = binary("fsub", total, a)
    return total, binary("fadd", binary("fsub", a, binary("fsub", total, taken)), binary("fsub", b, taken))


def _two_product(a: Value, b: Value) -> Pair:
    product = binary("fmul", a, b)
    return product, fma(a, b, unary("fneg", product))


def _at_ends_of_log(x: Value, usual: Value) -> Value:
    result = select(compare("oeq", x, math.inf), x, select(compare("ogt", x, 0.0), usual, math.nan))
    return select(compare("oeq", x, 0.0), -math.inf, result)
