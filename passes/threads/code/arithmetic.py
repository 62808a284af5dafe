"""The operators of `core.statements.Apply`, on vectors of `emit.storage` types."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import scf

from tilekernel.core.elements import Element
from tilekernel.core.operators import COMPARISONS
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import complex_functions, emit
from tilekernel.passes.threads.code.chip import Chip
from tilekernel.passes.threads.code.complex_functions import Pair
from tilekernel.passes.threads.code.conversions import convert, interleave
from tilekernel.passes.threads.code.elementary import Elementary
from tilekernel.passes.threads.code.emit import binary, cast, compare, fma, select, unary
from tilekernel.passes.threads.code.index_code import floor_divide, shift


def apply(chip: Chip, op: str, operands: Sequence[Value], element: Element) -> Value:
    """`element` is the operands' type."""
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
            return interleave(*complex_functions.divide((a, b), (c, d)))
        case "abs":
            return complex_functions.modulus(a, b)
        case "eq" | "ne":
            same = binary("and", compare("oeq", a, c), compare("oeq", b, d))
            return same if op == "eq" else binary("xor", same, 1)
    x, y = _parts(convert(operands[0], element, Element.C128))
    return convert(interleave(*complex_functions.FUNCTIONS[op](Elementary(chip, 64), x, y)), Element.C128, element)
