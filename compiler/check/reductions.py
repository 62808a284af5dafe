"""The typing rules of products and reductions."""

from tilekernel.compiler.check import advice
from tilekernel.compiler.check.arithmetic import Value, Widths, arithmetic_type, converted, type_of
from tilekernel.core import combiners
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import symbol
from tilekernel.core.statements import Apply, Axis, Constant, Convert, Dot, Expr, IndexValue, Reduce

_WIDER_FLOATS = (Element.F16, Element.BF16, Element.F32, Element.F64)


def product(lhs: Value, rhs: Value, axes: tuple[Axis, ...], span: Span) -> Dot:
    left, right = operand_types(type_of(lhs), type_of(rhs), span)
    total = Element.I32 if left.is_integer else left if left.bits > 32 else Element.F32
    return Dot(converted(lhs, left, span), converted(rhs, right, span), axes, total)


def operand_types(left: Element, right: Element, span: Span) -> tuple[Element, Element]:
    """The types that a product multiplies in: one that holds both operands exactly, or two of fp8 or of bytes."""
    both = left, right
    if left.is_fp8 and right.is_fp8:
        return both
    widest_integer = 8 if left.is_integer and right.is_integer else 16
    if any(each is Element.BOOL or (each.is_integer and each.bits > widest_integer) for each in both):
        rule = "a product takes integers of up to 8 bits, or up to 16 beside a floating-point operand"
        raise CompileError(f"{rule}, but these are {left} and {right}{advice.for_product_operands(both)}", span)
    if widest_integer == 8:
        return left if left is Element.U8 else Element.I8, right if right is Element.U8 else Element.I8
    if left.is_complex or right.is_complex:
        wide = Element.C128 if Element.F64 in (left.part, right.part) else Element.C64
    else:
        own = [each for each in both if each.is_float and not each.is_narrow]
        wide = next(each for each in (*own, *_WIDER_FLOATS) if all(advice.holds(each, other) for other in both))
    return wide, wide


def reduction(name: str, value: Value, axes: tuple[Axis, ...], span: Span, widths: Widths) -> Expr:
    element = arithmetic_type([value], widths)
    term = converted(value, element, span)
    if name == "sum":
        return Reduce((term,), axes, combiners.summing(element))
    if element.is_complex:
        raise CompileError(f"`{name}` has no meaning for complex numbers; `abs` gives their magnitudes", span)
    if name in ("argmax", "argmin"):
        position = IndexValue(symbol(axes[0].name))
        return Reduce((term, position), axes, combiners.first_extreme(name.removeprefix("arg"), element), part=1)
    extreme, own = Reduce((term,), axes, combiners.extreme(name, element)), type_of(value)
    if own is element or own.is_float:
        return extreme
    # Over nothing, the result is an end of the narrow type. That of the wide one would wrap.
    values = range(2) if own is Element.BOOL else own.integers
    return Convert(Apply(name, (extreme, Constant(values[0 if name == "max" else -1], element)), element), own)
