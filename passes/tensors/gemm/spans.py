"""The least and the greatest value of an expression over bytes, which tell whether a narrow type holds it."""

from collections.abc import Sequence

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.passes.ir.unit import Unit

Span = tuple[int, int]

F16, BF16, F32, I8, I32, I64 = map(Element, ("f16", "bf16", "f32", "i8", "i32", "i64"))
# Each type holds all integers up to this magnitude.
EXACT_INTEGERS = {F16: 1 << 11, BF16: 1 << 8, F32: 1 << 24, I8: 127, I32: 2**31 - 1, I64: 2**31 - 1}


def integer_span(root: st.Expr, unit: Unit | None = None) -> Span | None:
    """`None` unless all of its values are integers. Without the `unit`, a 4-bit read counts as a byte."""
    spans: dict[st.Expr, Span | None] = {}
    for node in st.post_order(root):
        spans[node] = _from_operands(node, [spans[child] for child in st.children(node)], unit)
    return spans[root]


def is_within(span: Span | None, bound: int) -> bool:
    return span is not None and bound > 0 and max(-span[0], span[1]) <= bound


def _from_operands(node: st.Expr, operands: Sequence[Span | None], unit: Unit | None) -> Span | None:
    element = node.type
    match node:
        case st.Access() if unit and unit.space(node.buffer) == "global" and unit.tensor(node.buffer).packed:
            return _ends(Element.I4 if element.is_signed else Element.U4)
        case st.Constant(value=value) if not element.is_complex and float(value).is_integer():
            return int(value), int(value)
        case st.Convert() if is_within(operands[0], EXACT_INTEGERS.get(element, 0)):
            return operands[0]
        case st.Apply(op="add" | "sub" | "where") if node.op == "where" or element in (F32, I32, I64):
            a, b = operands[-2:]
            if a and b:
                ends = {"add": (a[0] + b[0], a[1] + b[1]), "sub": (a[0] - b[1], a[1] - b[0])}
                span = ends.get(node.op, (min(a[0], b[0]), max(a[1], b[1])))
                return span if is_within(span, EXACT_INTEGERS[F32]) else None
    return _ends(element) if element in (I8, Element.U8) else None


def _ends(element: Element) -> Span:
    return element.integers[0], element.integers[-1]
