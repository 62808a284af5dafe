"""The typing rules of products and reductions."""

from tilekernel.compiler.check import advice
from tilekernel.compiler.check.arithmetic import Value, Widths, arithmetic_type, converted, type_of
from tilekernel.core import combiners
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import symbol
from tilekernel.core.statements import Apply, Axis, Constant, Convert, Dot, Expr, IndexValue, Reduce

_SUM_TYPES = {
    **{element: Element.F32 for element in Element if element.is_float},
    Element.F64: Element.F64,
    Element.C64: Element.C64,
    Element.C128: Element.C128,
    Element.I8: Element.I32,
}


def product(lhs: Value, rhs: Value, axes: tuple[Axis, ...], span: Span) -> Dot:
    left, right = type_of(lhs), type_of(rhs)
    if left is not right and not (left.is_fp8 and right.is_fp8):
        message = f"a product's operands must have one type, but are {left} and {right}"
        raise CompileError(message + advice.for_product_operands((left, right)), span)
    if left not in _SUM_TYPES:
        raise CompileError(f"a product's operands must be floating, complex or i8, but are {left}", span)
    return Dot(converted(lhs, left, span), converted(rhs, right, span), axes, _SUM_TYPES[left])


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
