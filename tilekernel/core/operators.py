"""The operators of a statement, and the types that each takes and gives."""

from collections.abc import Sequence

from tilekernel.core.elements import Element

_INTEGER, _FLOATING = ("signed", "unsigned"), ("float", "complex")
_REAL, _ANY = (*_INTEGER, "float"), _INTEGER + _FLOATING
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
ATOMIC_OPERATORS = ("add", "sub", "min", "max", "and", "or", "xor")
# For each operator of `statements.Apply`, the number of its operands and the kinds of element that they may be.
OPERATORS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(("add", "sub", "mul", "eq", "ne"), (2, _ANY)),
    **dict.fromkeys(("floordiv", "mod", "min", "max", "lt", "le", "gt", "ge"), (2, _REAL)),
    **dict.fromkeys(("and", "or", "xor", "shl", "shr", "ceildiv"), (2, _INTEGER)),
    **dict.fromkeys(("neg", "abs"), (1, _ANY)),
    **dict.fromkeys(("sqrt", "exp", "log", "tanh"), (1, _FLOATING)),
    **dict.fromkeys(("relu", "gelu", "silu"), (1, ("float",))),
    "div": (2, _FLOATING),
    "invert": (1, _INTEGER),
    "conj": (1, ("complex",)),
}


def operator_type(op: str, operands: Sequence[Element]) -> Element:
    """The type of an `Apply`. Raises `ValueError` if the operator does not take such operands."""
    if op != "where" and op not in OPERATORS:
        raise ValueError(f"there is no operator {op}")
    last = operands[-1]
    if op == "where":
        fits = list(operands) == [Element.BOOL, last, last]
    else:
        count, kinds = OPERATORS[op]
        fits = list(operands) == [last] * count and last.kind in kinds and last.bits >= 32
    if not fits:
        raise ValueError(f"{op} does not take ({', '.join(map(str, operands))})")
    if op == "abs" and last.is_complex:
        return last.part
    return Element.BOOL if op in COMPARISONS else last
