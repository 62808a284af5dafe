"""The operators of `core.statements.Apply`, on vectors of `emit.storage` types."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from mlir import ir
from mlir.dialects import scf

from tilekernel.core.elements import Element
from tilekernel.core.operators import COMPARISONS
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code import complex_functions, emit
from tilekernel.passes.threads.code.conversions import convert, interleave
from tilekernel.passes.threads.code.double_precision import DoublePrecision
from tilekernel.passes.threads.code.elementary import Elementary, Pair
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary
from tilekernel.passes.threads.code.float_unit import FloatUnit
from tilekernel.passes.threads.code.index_code import floor_divide, shift
from tilekernel.passes.threads.code.single_precision import FastMath, SinglePrecision


class Arithmetic:
    def __init__(self, unit: Unit, fuses: bool) -> None:
        """With `fuses`, LLVM may make an fma of a product and a sum. Whether it does depends on the code around."""
        self.floats = FloatUnit.of(unit)
        self._fusable: emit.Binary = partial(emit.flagged, "contract") if fuses else binary

    def apply(self, op: str, operands: Sequence[Value], element: Element, fast: bool = False) -> Value:
        """`element` is the operands' type, and `fast` is `math = fast`.

        The `min` and `max` of floats take any number of operands.
        """
        if element.is_float and op in ("min", "max"):
            return self._extreme(op, operands, element)
        if op in ("add", "sub") and not element.is_integer:
            return self._fusable(f"f{op}", *operands)
        if element.is_complex:
            result = _complex(op, operands, element, self._fusable)
        elif element.is_integer:
            result = _integer(op, operands, element)
        elif op == "mul":
            result = self._fusable("fmul", *operands)
        else:
            single = partial(FastMath if fast else SinglePrecision, self.floats, self._fusable)
            result = _floating(op, operands, single() if element.bits == 32 else DoublePrecision())
        return cast("zext", result, emit.integer(8)) if op in COMPARISONS else result

    def _extreme(self, op: str, operands: Sequence[Value], element: Element) -> Value:
        """Where the chip's instruction drops NaN, one test for all the operands stands in for one at each step."""
        if len(operands) == 2 or (element is Element.F32 and self.floats.target.extremes_keep_nan):
            return _in_threes(partial(binary, f"intr.{op}imum"), operands)
        extreme = _in_threes(partial(emit.flagged, "nnan", f"intr.{op}num"), operands)
        return select(emit.any_nan(operands), math.nan, extreme)


def _in_threes(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """A shallow tree, for chips whose `min` and `max` take three operands."""
    while len(values) > 1:
        values = [reduce(combine, values[first : first + 3]) for first in range(0, len(values), 3)]
    return values[0]


def _integer(op: str, operands: Sequence[Value], element: Element) -> Value:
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
        case "pow":
            return _integer_power(a, b, signed)
        case "invert":
            return binary("xor", a, -1)
        case "min" | "max":
            return binary(f"intr.{sign}{op}", a, b)
        case "abs":
            return binary("intr.smax", a, binary("sub", 0, a)) if signed else a
    return compare(op if op in ("eq", "ne") else sign + op, a, b)


def _integer_power(base: Value, exponent: Value, signed: bool) -> Value:
    """Squares and multiplies. A negative exponent gives the reciprocal, rounded towards zero."""
    loop = scf.WhileOp([base.type] * 3, [emit.constant(base.type, 1), base, exponent])
    test, body = (region.blocks.append(*[base.type] * 3) for region in (loop.before, loop.after))
    with ir.InsertionPoint(test):
        scf.ConditionOp(emit.any_of(compare("ne", test.arguments[2], 0)), list(test.arguments))
    with ir.InsertionPoint(body):
        power, square, bits = body.arguments
        power = select(compare("eq", binary("and", bits, 1), 0), power, binary("mul", power, square))
        scf.YieldOp([power, binary("mul", square, square), binary("lshr", bits, 1)])
    if not signed:
        return loop.results[0]
    vanishes = binary("and", compare("slt", exponent, 0), compare("ugt", binary("add", base, 1), 2))
    return select(vanishes, 0, loop.results[0])


def _floating(op: str, operands: Sequence[Value], functions: Elementary) -> Value:
    a, b = operands[0], operands[-1]
    match op:
        case "floordiv" | "mod":
            return _float_divmod(a, b)[op == "mod"]
        case "neg":
            return unary("fneg", a)
        case "relu":
            return select(compare("ole", a, 0.0), 0.0, a)
        case "abs":
            return unary("intr.fabs", a)
        case "round" | "floor" | "ceil":
            return unary("intr.roundeven" if op == "round" else f"intr.{op}", a)
        case "complex":
            return interleave(a, b)
        case _ if op in COMPARISONS:
            return compare("une" if op == "ne" else f"o{op}", a, b)
    return getattr(functions, op)(*operands)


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
    quotient, remainder = (cast("fptrunc", select(by_zero, 0.0, x), narrow) for x in (quotient, remainder))
    return quotient, remainder


def _remainder(a: Value, b: Value) -> Value:
    """Exactly `a` less a multiple of `b`, of either sign and smaller than `b`. A round settles 53 quotient bits."""
    loop = scf.WhileOp([a.type], [a])
    test, body = loop.before.blocks.append(a.type), loop.after.blocks.append(a.type)
    with ir.InsertionPoint(test):
        large = compare("oge", unary("intr.fabs", test.arguments[0]), unary("intr.fabs", b))
        scf.ConditionOp(emit.any_of(large), [test.arguments[0]])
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


def _complex(op: str, operands: Sequence[Value], element: Element, fusable: emit.Binary) -> Value:
    (a, b), (c, d) = _parts(operands[0]), _parts(operands[-1])
    match op:
        case "neg":
            return unary("fneg", operands[0])
        case "real" | "imag":
            return a if op == "real" else b
        case "conj":
            return interleave(a, unary("fneg", b))
        case "mul":
            real = fusable("fsub", fusable("fmul", a, c), fusable("fmul", b, d))
            return interleave(real, fusable("fadd", fusable("fmul", a, d), fusable("fmul", b, c)))
        case "div":
            return interleave(*complex_functions.divide((a, b), (c, d)))
        case "abs":
            return complex_functions.modulus(a, b)
        case "eq" | "ne":
            same = binary("and", compare("oeq", a, c), compare("oeq", b, d))
            return same if op == "eq" else binary("xor", same, 1)
    parts = [part for operand in operands for part in _parts(convert(operand, element, Element.C128))]
    return convert(interleave(*complex_functions.FUNCTIONS[op](DoublePrecision(), *parts)), Element.C128, element)
