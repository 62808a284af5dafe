"""Polynomials that stand in for functions. The constant term comes first."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit

ERFC_SCALE = 0.3


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = emit.constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = emit.fma(result, x, coefficient)
    return result


def odd_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """`x + x p(x^2)`. The largest term is exact, so the sum is all but correctly rounded."""
    return emit.fma(polynomial(emit.binary("fmul", x, x), coefficients), x, x)


@cache
def odd_fit(function: Callable[[float], float], degree: int) -> list[float]:
    """The p of `odd_polynomial` for f32s up to 1."""
    return _fit(lambda square: function(math.sqrt(square)) / math.sqrt(square) - 1, lambda _: 1, 0, 1, degree)


@cache
def log2_erfc_fit(degree: int, reach: float) -> list[float]:
    """A p for f32s with `erf(z) = 1 - 2^p(z - 1)`, from 1 to `reach`."""
    return _fit(lambda u: math.log2(math.erfc(u + 1)), lambda u: math.erfc(u + 1), 0, reach - 1, degree)


def _fit(
    function: Callable[[float], float], weight: Callable[[float], float], low: float, high: float, degree: int
) -> list[float]:
    """Least squares at Chebyshev's points, which is near the least worst error."""
    points = low + (high - low) * (np.polynomial.chebyshev.chebpts1(256) + 1) / 2
    fitted = np.polynomial.polynomial.polyfit(points, [*map(function, points)], degree, w=[*map(weight, points)])
    return [float(np.float32(coefficient)) for coefficient in fitted]


@cache
def half_erfc_fit(degree: int, reach: float) -> tuple[float, list[float]]:
    """A centre c and polynomial p with `erfc(z) / 2 = t exp(-z^2) p(t - c)` up to `reach`; `t = 1 / (1 + scale z)`."""
    lowest = 1 / (1 + ERFC_SCALE * reach)
    centre, radius = (1 + lowest) / 2, (1 - lowest) / 2

    def exact(u: float) -> float:
        t = centre + radius * u
        z = (1 / t - 1) / ERFC_SCALE
        rounding = float(Fraction(z) ** 2 - Fraction(z * z))
        return math.erfc(z) * math.exp(z * z) * (1 + rounding) / (2 * t)

    chebyshev = np.polynomial.chebyshev
    series = chebyshev.chebinterpolate(np.vectorize(exact), degree)
    # Interpolating what is left over takes out the first round's rounding errors.
    series += chebyshev.chebinterpolate(lambda u: np.vectorize(exact)(u) - chebyshev.chebval(u, series), degree)
    powers = chebyshev.cheb2poly(series)
    return centre, [float(coefficient) / radius**n for n, coefficient in enumerate(powers)]
