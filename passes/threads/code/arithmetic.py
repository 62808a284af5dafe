"""The operators of `core.statements.Apply`, on vectors of `emit.storage` types."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from mlir import ir
from mlir.dialects import scf

from tilekernel.core.elements import Element
from tilekernel.core.operators import COMPARISONS
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip
from tilekernel.passes.threads.code.conversions import convert, interleave
from tilekernel.passes.threads.code.elementary import Elementary
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary
from tilekernel.passes.threads.code.index_code import floor_divide, shift

Pair = tuple[Value, Value]


def apply(chip: Chip, op: str, operands: Sequence[Value], element: Element) -> Value:
    """`element` is the operands' type."""
    if op == "conj" and not element.is_complex:
        return operands[0]
    rules = _complex if element.is_complex else _floating if element.is_float else _integer
    result = rules(chip, op, operands, element)
    return cast("zext", result, emit.integer(8)) if op in COMPARISONS else result


def _integer(chip: Chip, op: str, operands: Sequence[Value], element: Element) -> Value:
    a, b, signed = operands[0], operands[-1], element.is_signed
    sign = "s" if signed else "u"
    match op:
        case "add" | "sub" | "mul" | "and" | "or" | "xor":
            return binary(op, a, b)
        case "floordiv" | "mod":
            return floor_divide(a, b, signed)[op == "mod"]
        case "ceildiv":
            quotient, remainder = floor_divide(a, b, signed)
            return select(compare("eq", remainder, 0), quotient, binary("add", quotient, 1))
        case "shl" | "shr":
            return shift(op, a, b, signed)
        case "neg":
            return binary("sub", 0, a)
        case "invert":
            return binary("xor", a, -1)
        case "min" | "max":
            return binary(f"intr.{sign}{op}", a, b)
        case "abs":
            return binary("intr.smax", a, binary("sub", 0, a)) if signed else a
        case "relu":
            return binary(f"intr.{sign}max", a, 0)
    return compare(op if op in ("eq", "ne") else sign + op, a, b)


def _fusable(name: str, a: Value, b: Value) -> Value:
    return emit.op(name, a.type, a, b, fastmathFlags=ir.Attribute.parse("#llvm.fastmath<contract>"))


def _floating(chip: Chip, op: str, operands: Sequence[Value], element: Element) -> Value:
    a, b = operands[0], operands[-1]
    match op:
        case "add" | "sub" | "mul":
            return _fusable(f"f{op}", a, b)
        case "div":
            return binary("fdiv", a, b)
        case "floordiv" | "mod":
            return _float_divmod(a, b)[op == "mod"]
        case "ceildiv":
            return unary("fneg", _float_divmod(unary("fneg", a), b)[0])
        case "neg":
            return unary("fneg", a)
        case "min" | "max":
            return binary(f"intr.{op}imum", a, b)
        case "relu":
            return select(compare("ole", a, 0.0), 0.0, a)
        case "abs" | "sqrt":
            return unary("intr.fabs" if op == "abs" else "intr.sqrt", a)
        case "exp" | "log" | "tanh" | "gelu" | "silu":
            return getattr(Elementary(chip, element.bits), op)(a)
    return compare("une" if op == "ne" else f"o{op}", a, b)


def _float_divmod(a: Value, b: Value) -> Pair:
    narrow = emit.scalar_type(a.type)
    a, b = (cast("fpext", x, emit.storage(Element.F64)) for x in (a, b))
    quotient = unary("intr.trunc", binary("fdiv", a, b))
    remainder = select(compare("uno", b, b), b, _remainder(a, b))
    quotient = select(compare("uno", remainder, remainder), remainder, quotient)
    borrow = compare("olt", binary("fmul", remainder, binary("intr.copysign", 1.0, b)), 0.0)
    quotient = select(borrow, binary("fsub", quotient, 1.0), quotient)
    remainder = binary("intr.copysign", select(borrow, binary("fadd", remainder, b), remainder), b)
    by_zero = compare("oeq", b, 0.0)
    return cast("fptrunc", select(by_zero, 0.0, quotient), narrow), cast(
        "fptrunc", select(by_zero, 0.0, remainder), narrow
    )


def _remainder(a: Value, b: Value) -> Value:
    """Exactly `a` less a multiple of `b`, of either sign and smaller than `b`. A round settles 53 quotient bits."""
    loop = scf.WhileOp([a.type], [a])
    test, body = loop.before.blocks.append(a.type), loop.after.blocks.append(a.type)
    with ir.InsertionPoint(test):
        large = compare("oge", unary("intr.fabs", test.arguments[0]), unary("intr.fabs", b))
        entries = [emit.extract(large, n) for n in range(a.type.shape[0])]
        scf.ConditionOp(reduce(partial(binary, "or"), entries), [test.arguments[0]])
    with ir.InsertionPoint(body):
        rest, step = body.arguments[0], b
        for _ in range(2):  # or the quotient could overflow
            far = compare("ogt", binary("fmul", unary("intr.fabs", rest), 2.0**-1000), unary("intr.fabs", step))
            step = select(far, binary("fmul", step, 2.0**1000), step)
        reduced = fma(unary("fneg", unary("intr.trunc", binary("fdiv", rest, step))), step, rest)
        large = compare("oge", unary("intr.fabs", rest), unary("intr.fabs", b))
        scf.YieldOp([select(large, reduced, rest)])
    return loop.results[0]


def _parts(value: Value) -> Pair:
    entries = range(value.type.shape[0])
    return emit.shuffle(value, value, entries[::2]), emit.shuffle(value, value, entries[1::2])


def _complex(chip: Chip, op: str, operands: Sequence[Value], element: Element) -> Value:
    if op in ("add", "sub", "neg"):
        return _floating(chip, op, operands, element)
    (a, b), (c, d) = _parts(operands[0]), _parts(operands[-1])
    match op:
        case "conj":
            return interleave(a, unary("fneg", b))
        case "mul":
            real = _fusable("fsub", _fusable("fmul", a, c), _fusable("fmul", b, d))
            return interleave(real, _fusable("fadd", _fusable("fmul", a, d), _fusable("fmul", b, c)))
        case "div":
            return interleave(*_complex_divide((a, b), (c, d)))
        case "abs":
            return _hypot(a, b)
        case "eq" | "ne":
            same = binary("and", compare("oeq", a, c), compare("oeq", b, d))
            return same if op == "eq" else binary("xor", same, 1)
    x, y = _parts(convert(operands[0], element, Element.C128))
    return convert(interleave(*_complex_function(Elementary(chip, 64), op, x, y)), Element.C128, element)


def _hypot(a: Value, b: Value) -> Value:
    a, b = unary("intr.fabs", a), unary("intr.fabs", b)
    large, small = binary("intr.maximum", a, b), binary("intr.minimum", a, b)
    ratio = select(compare("oeq", large, 0.0), 0.0, binary("fdiv", small, large))
    infinite = compare("oeq", binary("intr.maxnum", a, b), math.inf)
    return select(infinite, math.inf, binary("fmul", large, unary("intr.sqrt", fma(ratio, ratio, 1.0))))


def _complex_divide(dividend: Pair, divisor: Pair) -> Pair:
    """Smith's method, which does not overflow on the way."""
    (a, b), (c, d) = dividend, divisor
    swap = compare("olt", unary("intr.fabs", c), unary("intr.fabs", d))
    a, b, c, d = select(swap, b, a), select(swap, a, b), select(swap, d, c), select(swap, c, d)
    ratio = select(compare("oeq", d, 0.0), d, binary("fdiv", d, c))
    scale = fma(d, ratio, c)
    imaginary = binary("fdiv", fma(unary("fneg", a), ratio, b), scale)
    return binary("fdiv", fma(b, ratio, a), scale), select(swap, unary("fneg", imaginary), imaginary)


def _complex_function(real: Elementary, op: str, x: Value, y: Value) -> Pair:
    match op:
        case "exp":
            size, (sine, cosine) = real.exp(x), real.sin_cos(y)
            return binary("fmul", size, cosine), select(compare("oeq", y, 0.0), y, binary("fmul", size, sine))
        case "log":
            # Near 1, what rounding took from the modulus is most of its logarithm.
            size, a, b = _hypot(x, y), unary("intr.fabs", x), unary("intr.fabs", y)
            large, small = binary("intr.maximum", a, b), binary("intr.minimum", a, b)
            lost = fma(binary("fsub", large, size), binary("fadd", large, size), binary("fmul", small, small))
            near = compare("olt", unary("intr.fabs", binary("fsub", size, 1.0)), 2.0**-10)
            return fma(select(near, lost, 0.0), 0.5, real.log(size)), real.atan2(y, x)
        case "sqrt":
            large = unary("intr.sqrt", fma(_hypot(x, y), 0.5, binary("fmul", unary("intr.fabs", x), 0.5)))
            small = binary("fdiv", unary("intr.fabs", y), binary("fmul", large, 2.0))
            small, negative = select(compare("oeq", large, 0.0), 0.0, small), compare("olt", x, 0.0)
            return select(negative, small, large), binary("intr.copysign", select(negative, large, small), y)
        case "tanh":
            ratio, (sine, cosine) = real.tanh(x), real.sin_cos(y)
            return _complex_divide((binary("fmul", ratio, cosine), sine), (cosine, binary("fmul", ratio, sine)))
    raise ValueError(f"{op} has no meaning for complex numbers")
