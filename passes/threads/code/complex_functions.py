"""Division and the functions of complex numbers, each given as a vector of real parts and one of imaginary parts.

None overflows or underflows on the way to a result that does not. Infinities, NaN and the signs of zeros follow
Annex G of the C standard, as NumPy's functions do.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.double_precision import DoublePrecision
from tilekernel.passes.threads.code.elementary import Pair, two_sum
from tilekernel.passes.threads.code.emit import binary, compare, fma, select, unary

_add, _subtract, _multiply, _divide = (partial(binary, name) for name in ("fadd", "fsub", "fmul", "fdiv"))
_abs, _negate = partial(unary, "intr.fabs"), partial(unary, "fneg")


def modulus(x: Value, y: Value) -> Value:
    large, small = _by_size(x, y)
    ratio = select(compare("oeq", large, 0.0), 0.0, _divide(small, large))
    infinite = _is_infinite(binary("intr.maxnum", _abs(x), _abs(y)))
    return select(infinite, math.inf, _multiply(large, unary("intr.sqrt", fma(ratio, ratio, 1.0))))


def divide(dividend: Pair, divisor: Pair) -> Pair:
    """Smith's method, on operands that are first scaled away from the ends of their range."""
    (a, b, inverse), (c, d, scale) = _scaled(*dividend, lambda s: 1 / s), _scaled(*divisor, lambda s: s)
    swap = compare("olt", _abs(c), _abs(d))
    large, small = select(swap, d, c), select(swap, c, d)
    ratio = select(compare("oeq", large, 0.0), 0.0, _divide(small, large))
    denominator = fma(small, ratio, large)
    real = fma(select(swap, a, b), ratio, select(swap, b, a))
    imaginary = fma(select(swap, b, _negate(a)), ratio, select(swap, _negate(a), b))
    by_zero, back = compare("oeq", denominator, 0.0), _multiply(inverse, scale)
    real, imaginary = (
        _multiply(_divide(select(by_zero, plain, part), select(by_zero, 0.0, denominator)), back)
        for plain, part in ((a, real), (b, imaginary))
    )
    return real, imaginary


def exp(real: DoublePrecision, x: Value, y: Value) -> Pair:
    sine, cosine = real.sin_cos(y)
    # With no angle, an infinite `x` still decides the size.
    no_angle, vanishes = compare("uno", cosine, cosine), compare("oeq", x, -math.inf)
    cosine = select(binary("and", no_angle, _is_infinite(x)), 1.0, cosine)
    sine = select(binary("and", no_angle, vanishes), binary("intr.copysign", 0.0, y), sine)
    factors = real.exp_factors(x, 3)
    return reduce(_multiply, factors, cosine), select(compare("oeq", y, 0.0), y, reduce(_multiply, factors, sine))


def log(real: DoublePrecision, x: Value, y: Value) -> Pair:
    a, b, shift = _scaled(x, y, math.log)
    size = modulus(a, b)
    # Near the unit circle, what rounding takes from the modulus is most of its logarithm. So take log1p(|z|^2 - 1).
    near = binary("and", compare("ogt", size, 0.75), compare("olt", size, 2.0))
    excess = _squares_less_one(*_by_size(x, y))
    square = _add(excess, 1.0)
    logarithm = real.log(select(near, square, size))
    log1p = _add(logarithm, _divide(_subtract(excess, _subtract(square, 1.0)), square))
    return select(near, _multiply(log1p, 0.5), _subtract(logarithm, shift)), real.atan2(y, x)


def sqrt(_: DoublePrecision, x: Value, y: Value) -> Pair:
    a, b, back = _scaled(x, y, lambda s: s**-0.5)
    large = _multiply(unary("intr.sqrt", _multiply(_add(modulus(a, b), _abs(a)), 0.5)), back)
    small = select(compare("oeq", large, 0.0), 0.0, _divide(_abs(y), _multiply(large, 2.0)))
    large, small = (select(_is_infinite(y), math.inf, part) for part in (large, small))
    negative = compare("olt", x, 0.0)
    return select(negative, small, large), binary("intr.copysign", select(negative, large, small), y)


def tanh(real: DoublePrecision, x: Value, y: Value) -> Pair:
    """`(tanh x + i sin y cos y sech^2 x) / (cos^2 y + tanh^2 x sin^2 y)`, in which nothing cancels."""
    ratio, (sine, cosine) = real.tanh(x), real.sin_cos(y)
    decay = real.exp(_negate(_abs(x)))
    sech = _divide(_multiply(decay, 2.0), fma(decay, decay, 1.0))
    steep, flat = _multiply(ratio, sine), _multiply(sech, sine)
    # The second form is the same number, and is exactly 1 once `tanh x` is.
    denominator = select(
        compare("olt", _abs(x), 1.0), fma(steep, steep, _multiply(cosine, cosine)), fma(_negate(flat), flat, 1.0)
    )
    imaginary = _multiply(_divide(_multiply(flat, cosine), denominator), sech)
    has_limit = binary("and", _is_infinite(x), compare("uno", sine, sine))
    imaginary = select(binary("or", has_limit, compare("oeq", y, 0.0)), binary("intr.copysign", 0.0, y), imaginary)
    return select(binary("or", has_limit, compare("oeq", x, 0.0)), ratio, _divide(ratio, denominator)), imaginary


def sin(real: DoublePrecision, x: Value, y: Value) -> Pair:
    (sine, cosine), (times_sinh, times_cosh) = real.sin_cos(x), _hyperbolic(real, y)
    return times_cosh(sine), select(_grows_with_no_angle(cosine, y), math.inf, times_sinh(cosine))


def cos(real: DoublePrecision, x: Value, y: Value) -> Pair:
    (sine, cosine), (times_sinh, times_cosh) = real.sin_cos(x), _hyperbolic(real, y)
    return select(_grows_with_no_angle(cosine, y), math.inf, times_cosh(cosine)), _negate(times_sinh(sine))


def power(real: DoublePrecision, x: Value, y: Value, u: Value, v: Value) -> Pair:
    """`exp(w log z)`. As in NumPy, it is 1 where w is 0, and 0 where z is 0 and w has a positive real part."""
    size, angle = log(real, x, y)
    parts = exp(real, fma(u, size, _negate(_multiply(v, angle))), fma(u, angle, _multiply(v, size)))
    no_base, no_exponent = (compare("oeq", _add(_abs(a), _abs(b)), 0.0) for a, b in ((x, y), (u, v)))
    of_zero = select(compare("ogt", u, 0.0), emit.constant(u.type, 0.0), math.nan)
    first, second = (select(no_base, of_zero, part) for part in parts)
    return select(no_exponent, 1.0, first), select(no_exponent, 0.0, second)


# These take f64 parts.
FUNCTIONS: dict[str, Callable[..., Pair]] = {
    "exp": exp, "log": log, "sqrt": sqrt, "tanh": tanh, "sin": sin, "cos": cos, "pow": power,
}  # fmt: skip


def _hyperbolic(real: DoublePrecision, y: Value) -> tuple[Callable[[Value], Value], Callable[[Value], Value]]:
    """Multiplications by `sinh y` and by `cosh y`. Those two overflow before the products do."""
    *powers, last = real.exp_factors(_abs(y), 3)
    factors = [*powers, _multiply(last, fma(real.exp(_multiply(_abs(y), -2.0)), 0.5, 0.5))]

    def times_cosh(value: Value) -> Value:
        return select(compare("oeq", value, 0.0), value, reduce(_multiply, factors, value))

    def times_sinh(value: Value) -> Value:
        vanishes = binary("or", compare("oeq", y, 0.0), compare("oeq", value, 0.0))
        zero = _multiply(binary("intr.copysign", 0.0, y), binary("intr.copysign", 1.0, value))
        return select(vanishes, zero, times_cosh(_multiply(value, real.tanh(y))))

    return times_sinh, times_cosh


def _grows_with_no_angle(cosine: Value, y: Value) -> Value:
    return binary("and", compare("uno", cosine, cosine), _is_infinite(y))


def _is_infinite(x: Value) -> Value:
    return compare("oeq", _abs(x), math.inf)


def _by_size(x: Value, y: Value) -> Pair:
    return binary("intr.maximum", _abs(x), _abs(y)), binary("intr.minimum", _abs(x), _abs(y))


def _scaled(x: Value, y: Value, undo: Callable[[float], float]) -> tuple[Value, Value, Value]:
    """The parts times a scale, and `undo` of that scale.

    The scale is a power of 4 that makes room above a huge number, or makes a tiny one normal. Otherwise it is 1.
    """
    reach, up = (2.0**100, 2.0**48) if emit.scalar_type(x.type).width == 32 else (2.0**960, 2.0**112)
    size = binary("intr.maxnum", _abs(x), _abs(y))
    is_huge, is_tiny = compare("ogt", size, reach), compare("olt", size, 1 / reach)
    scale, back = (
        select(is_huge, of(0.25), select(is_tiny, of(up), emit.constant(x.type, of(1.0)))) for of in (float, undo)
    )
    return _multiply(x, scale), _multiply(y, scale), back


def _squares_less_one(large: Value, small: Value) -> Value:
    """`large^2 + small^2 - 1`, with every rounding error on the way added back."""
    first, second = _multiply(large, large), _multiply(small, small)
    lost, lost_error = two_sum(fma(large, large, _negate(first)), fma(small, small, _negate(second)))
    part, part_error = two_sum(first, emit.constant(first.type, -1.0))
    whole, whole_error = two_sum(part, second)
    return _add(_add(_add(whole, part_error), lost), _add(whole_error, lost_error))
