"""The typing rules: which type an operator works in, what literals become, and which conversions that takes."""

import cmath
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilekernel.compiler.check import advice, formulas
from tilekernel.compiler.check.literals import Lookup, Number, literal_type
from tilekernel.compiler.reference.operators import apply_operator
from tilekernel.core.conversion import convert_number
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, equal, symbol
from tilekernel.core.operators import COMPARISONS, OPERATORS, ROUNDINGS, operator_type
from tilekernel.core.statements import Apply, Constant, Convert, Expr, IndexValue, Scalar
from tilekernel.grammar import limits

Literal = Number | Lookup
Value = Expr | Literal

BINARY = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floordiv", "%": "mod",
    "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr",
    "==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge",
}  # fmt: skip
UNARY = {"-": "neg", "~": "invert"}
_SPELLING = {op: text for text, op in (*BINARY.items(), *UNARY.items())}
_SIGN_BLIND = ("add", "sub", "mul", "and", "or", "xor")
_INTEGER_POWERS, _FLOATING_POWERS = 64, 4  # the largest exponents that become multiplications
_INTEGER_RANKS = (Element.I32, Element.U32, Element.I64, Element.U64)


@dataclass(frozen=True)
class Widths:
    """How wide arithmetic is where its operands leave that open."""

    wide: bool = False  # every integer is an i64, as in a subscript
    double: bool = False  # integers and literals alone make an f64, as the statement reads or writes one


def type_of(value: Value) -> Element:
    """For a literal, the type that it has when nothing decides."""
    return literal_type(value) if isinstance(value, Number) else value.type


def truth(index: Index) -> Expr:
    """A bool from an index that is 0 or 1."""
    if index.constant is not None:
        return Constant(index.constant, Element.BOOL)
    return Convert(IndexValue(index), Element.BOOL)


def as_formula(value: Value) -> Index | None:
    """The index that `value` is, if it is an integer or a bool that reads no data."""
    match value:
        case int():
            return Index.of(value) if value in Element.I64.integers else None
        case Constant() if isinstance(value.value, int):
            return as_formula(value.value)
        case IndexValue():
            return value.index
        case Scalar() if value.type.is_integer:
            return symbol(value.name)
        case Convert(operand=IndexValue(index=index), type=Element.BOOL):
            return index
    return None


def opaque(value: Value) -> Value:
    """The same value, which is no formula if it is an i64."""
    if isinstance(value, Literal) or value.type is not Element.I64:
        return value
    return Convert(Convert(value, Element.U64), Element.I64)


def converted(value: Value, to: Element, span: Span) -> Expr:
    if type_of(value).is_complex and not to.is_complex:
        raise CompileError(f"a {type_of(value)} cannot be converted to {to}, which has no imaginary part", span)
    if isinstance(value, Lookup):
        return value.expression(lambda number: converted(number, to, span))
    if isinstance(value, complex):
        return Apply("complex", (converted(value.real, to.part, span), converted(value.imag, to.part, span)), to)
    if isinstance(value, Number):
        exact = convert_number(value, to)
        return Constant(int(exact) if to.is_integer or to is Element.BOOL else float(exact.real), to)
    if value.type is to:
        return value
    if isinstance(value, Constant):
        return converted(value.value, to, span)
    if to is Element.BOOL and isinstance(value, IndexValue):
        return truth(1 - equal(value.index, 0))
    if to is Element.I64 and value.type.bits < 64 and (index := as_formula(value)) is not None:
        return IndexValue(index)
    return Convert(value, to)


def typed(value: Value, span: Span) -> Expr:
    return converted(value, type_of(value), span)


def arithmetic_type(operands: Sequence[Value], widths: Widths) -> Element:
    types = {operand.type for operand in operands if not isinstance(operand, Literal)}
    floating = {element.part.bits for element in types if element.is_float or element.is_complex}
    double = 64 in floating if floating else widths.double
    if any(type_of(operand).is_complex for operand in operands):
        return Element.C128 if double else Element.C64
    if any(type_of(operand).is_float for operand in operands):
        return Element.F64 if double else Element.F32
    if widths.wide:
        return Element.I64
    types = types or set(map(type_of, operands))
    return max((e if e.bits >= 32 else Element.I32 for e in types), key=_INTEGER_RANKS.index)


def unify(branches: Sequence[Value], wanted: Element | None, span: Span, widths: Widths) -> list[Expr]:
    """Gives one type to the branches of a `where`, `join` or `pad`.

    That is their own if they share one, so that bits are kept; else the type that the result is `wanted` in.
    """
    types = {branch.type for branch in branches if not isinstance(branch, Literal)}
    if len(types) == 1 and all(_holds(next(iter(types)), literal, span) for literal in _numbers_in(branches)):
        wanted = types.pop()
    if wanted:
        return [converted(branch, wanted, span) for branch in branches]
    return _operands("where", branches, arithmetic_type(branches, widths), span)


def matched(lhs: Value, rhs: Value, span: Span) -> tuple[Value, Value]:
    """A product's operands. A literal takes the type of the other if that holds it, or is the type of the sum."""

    def beside(value: Value, other: Value) -> Value:
        if not isinstance(value, Literal) or isinstance(other, Literal):
            return value
        is_summed_in = not other.type.is_integer and arithmetic_type([value, other], Widths()) is other.type
        fits = is_summed_in or all(_holds(other.type, number, span) for number in _numbers_in([value]))
        return converted(value, other.type, span) if fits else value

    return beside(lhs, rhs), beside(rhs, lhs)


def _numbers_in(values: Sequence[Value]) -> list[Number]:
    parts = (part for value in values for part in (value.numbers if isinstance(value, Lookup) else [value]))
    return [part for part in parts if isinstance(part, Number)]


def _holds(element: Element, literal: Number, span: Span) -> bool:
    if isinstance(literal, complex):
        return element.is_complex and all(_holds(element.part, part, span) for part in (literal.real, literal.imag))
    if isinstance(literal, float) and not (element.is_float or element.is_complex):
        return False
    constant = converted(literal, element, span)
    assert isinstance(constant, Constant)
    return constant.value == literal or (cmath.isnan(constant.value) and cmath.isnan(literal))


def apply(op: str, operands: Sequence[Value], span: Span, widths: Widths) -> Value:
    """One operator or function. What is known now is folded, and arithmetic on indices stays an index."""
    if (lookup := _fold_table(op, operands, span, widths)) is not None:
        return lookup
    element = arithmetic_type(operands, widths)
    if (op in ("conj", "real") and not element.is_complex) or (op in ROUNDINGS and element.is_integer):
        return operands[0]
    if op == "imag" and not element.is_complex:
        return _constant_beside(0, operands[0], span)
    if op == "clip":
        return apply("min", [apply("max", operands[:2], span, widths), operands[2]], span, widths)
    if op == "pow" and (product := _small_power(operands, element, span, widths)) is not None:
        return product
    if op == "relu" and element.is_integer:
        return apply("max", [operands[0], 0], span, widths)
    element = _type_for(op, element, span, widths)
    on_bools = all(type_of(operand) is Element.BOOL for operand in operands)
    if op == "invert" and on_bools:
        raise CompileError("`~` on a bool is never 0; write `x == 0` for its opposite, or `~i32(x)` for its bits", span)
    literals = [operand for operand in operands if isinstance(operand, Number)]
    if len(literals) == len(operands):
        return _fold_literals(op, literals, element, span)
    if (formula := _fold_formulas(op, operands, element, on_bools, widths)) is not None:
        return formula
    typed = tuple(_operands(op, operands, element, span))
    result = Apply(op, typed, operator_type(op, [element] * len(typed)))
    return Convert(result, Element.BOOL) if on_bools and op in formulas.LOGIC else result


def _fold_table(op: str, operands: Sequence[Value], span: Span, widths: Widths) -> Lookup | None:
    """Arithmetic on literals and one element of a table gives an element of another."""
    others = [operand for operand in operands if not isinstance(operand, Number)]
    if len(others) != 1 or not isinstance(lookup := others[0], Lookup):
        return None
    results = [apply(op, [n if each is lookup else each for each in operands], span, widths) for n in lookup.numbers]
    numbers = tuple(result for result in results if isinstance(result, Number))
    return replace(lookup, numbers=numbers) if len(numbers) == len(results) else None


def _constant_beside(number: int, operand: Value, span: Span) -> Value:
    """`number` in the type of `operand`, which still counts as read for a `pad`."""
    if isinstance(operand, Number):
        return type(operand)(number)
    constant = converted(number, operand.type, span)
    return Apply("where", (converted(operand, Element.BOOL, span), constant, constant), operand.type)


def _small_power(operands: Sequence[Value], element: Element, span: Span, widths: Widths) -> Value | None:
    """A power by multiplications, where its exponent is a literal and they are as accurate as `pow`."""
    base, exponent = operands
    most = _INTEGER_POWERS if element.is_integer else _FLOATING_POWERS
    if not isinstance(exponent, int | float) or isinstance(base, Number) or exponent not in range(2, most + 1):
        return None
    factor = base if element.is_integer else converted(base, element, span)
    power: Value = factor
    for bit in f"{int(exponent):b}"[1:]:
        power = apply("mul", [power, power], span, widths)
        power = apply("mul", [power, factor], span, widths) if bit == "1" else power
    return power


def bitcast(value: Value, to: Element, span: Span) -> Expr:
    """A literal counts as a number of its kind with that width."""
    if isinstance(value, Lookup):
        return value.expression(lambda number: bitcast(number, to, span))
    if isinstance(value, Number):
        value = converted(value, _literal_of_width(value, to.bits, span), span)
    if value.type.bits != to.bits:
        hint = "; arithmetic is at least 32 bits wide, so convert its result first" * (
            isinstance(value, Apply) and to.bits < 32
        )
        widths = f"{value.type} has {value.type.bits} bits and {to} has {to.bits}"
        raise CompileError(f"`bitcast` needs types of one width, but {widths}{hint}", span)
    if Element.BOOL in (value.type, to):  # which is 0 or 1, whatever byte holds it
        byte = converted(value, Element.U8, span) if value.type is Element.BOOL else bitcast(value, Element.U8, span)
        return converted(byte, to, span) if to is Element.BOOL else bitcast(byte, to, span)
    return value if value.type is to else Apply("bitcast", (value,), to)


def _literal_of_width(literal: Number, bits: int, span: Span) -> Element:
    if isinstance(literal, float | complex):
        kinds = (Element.C64, Element.C128) if isinstance(literal, complex) else (Element.F32, Element.F64)
        fitting = [element for element in kinds if element.bits == bits]
    else:
        fitting = [each for each in Element if each.is_integer and each.bits == bits and literal in each.integers]
    if not fitting:
        raise CompileError(f"`bitcast` cannot tell which {bits} bits {literal} has; convert it to a type first", span)
    return fitting[0]


def _type_for(op: str, element: Element, span: Span, widths: Widths) -> Element:
    """The type that `op` works in, given that of its operands. One that is for reals takes integers as such."""
    _, kinds = OPERATORS[op]
    if element.kind in kinds:
        return element
    if element.is_integer:
        return Element.F64 if widths.double else Element.F32
    spelling = _SPELLING.get(op, op)
    if "float" in kinds:
        raise CompileError(f"`{spelling}` has no meaning for complex numbers", span)
    raise CompileError(f"`{spelling}` needs integers, but this is {element} arithmetic", span)


def where(condition: Value, arms: Sequence[Value], wanted: Element | None, span: Span, widths: Widths) -> Value:
    chosen = converted(condition, Element.BOOL, span)
    if isinstance(chosen, Constant) and all(isinstance(arm, int) for arm in arms):
        return arms[not chosen.value]
    if arithmetic_type(arms, widths) is Element.I64:
        formula = _fold_formulas("where", [chosen, *arms], Element.I64, False, widths)
        if formula is not None:
            return formula
    then, otherwise = unify(arms, wanted, span, widths)
    return Apply("where", (chosen, then, otherwise), then.type)


def _operands(op: str, operands: Sequence[Value], element: Element, span: Span) -> list[Expr]:
    if element.is_integer:
        bits = element.bits
        allowed = range(-(1 << bits - 1), 1 << bits) if op in _SIGN_BLIND else element.integers
        literals = [number for number in _numbers_in(operands) if isinstance(number, int)]
        if unfit := [literal for literal in literals if literal not in allowed]:
            hint = advice.for_wide_literal(literals, element)
            raise CompileError(f"{unfit[0]} does not fit {element}, which this arithmetic is in{hint}", span)
    return [converted(operand, element, span) for operand in operands]


def _fold_literals(op: str, literals: Sequence[Number], element: Element, span: Span) -> Value:
    if not element.is_integer:
        double = Element.C128 if element.is_complex else Element.F64
        operands = [np.array(literal, double.dtype) for literal in literals]
        result_type = operator_type(op, [double] * len(literals))
        with np.errstate(all="ignore"):
            number: Number = apply_operator(op, operands, result_type).item()
        return Constant(int(number.real), Element.BOOL) if op in COMPARISONS else number
    integers = [int(literal.real) for literal in literals]
    result = Index.of(_exact_power(*integers)) if op == "pow" else formulas.RULES[op](*map(Index.of, integers))
    if result.offset not in limits.INTEGERS:
        raise CompileError("this integer does not fit in 64 bits", span)
    return truth(result) if op in COMPARISONS else result.offset


def _exact_power(base: int, exponent: int) -> int:
    """Or, where that does not fit 64 bits, another number that does not."""
    if abs(base) == 1:
        exponent %= 2
    return 0 if exponent < 0 else int(base ** min(exponent, 65))


def _fold_formulas(op: str, operands: Sequence[Value], element: Element, on_bools: bool, widths: Widths) -> Expr | None:
    indices = [index for operand in operands if (index := as_formula(operand)) is not None]
    if len(indices) < len(operands) or op not in formulas.RULES:
        return None
    if on_bools and op in formulas.LOGIC:
        result = formulas.LOGIC[op](*indices)
        return truth(result) if formulas.within_limits(result) else None
    if element is not Element.I64 or (formula := formulas.apply(op, *indices)) is None:
        return None
    # An index is exact, and a value wraps. They differ where 64 bits overflow, as in a hash.
    may_wrap = any(abs(factor) >> 32 for factor in formula.terms.values()) or (
        op == "shl" and indices[1].constant is None
    )
    if not widths.wide and (
        may_wrap or any(isinstance(operand, Scalar) and operand.type.bits == 64 for operand in operands)
    ):
        return None
    return truth(formula) if op in COMPARISONS else IndexValue(formula)
