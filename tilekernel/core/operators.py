"""The operators of a statement, and the types that each takes and gives."""

from collections.abc import Sequence

from tilekernel.core.elements import Element

_INTEGER, _FLOATING = ("signed", "unsigned"), ("float", "complex")
_REAL, _ANY = (*_INTEGER, "float"), _INTEGER + _FLOATING
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
ROUNDINGS = ("round", "floor", "ceil")
# Those that `math = fast` changes, in f32.
APPROXIMABLE = ("div", "sqrt", "rsqrt", "exp", "exp2", "log", "log2", "pow", "sin", "cos", "atan2", "sigmoid", "silu")
ATOMIC_OPERATORS = ("add", "sub", "min", "max", "and", "or", "xor")
# Between the bytes that carry a narrow float's codes and numbers: `from_` gives an f32, and `to_` takes any real type.
CODINGS = ("from_f4e2m1fn", "to_f4e2m1fn", "from_f8e8m0fnu", "to_f8e8m0fnu")

# For each operator of `statements.Apply`, the number of its operands and the kinds of element that they may be.
OPERATORS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(("add", "sub", "mul", "pow", "eq", "ne"), (2, _ANY)),
    **dict.fromkeys(("floordiv", "mod", "min", "max", "lt", "le", "gt", "ge"), (2, _REAL)),
    **dict.fromkeys(("and", "or", "xor", "shl", "shr", "ceildiv"), (2, _INTEGER)),
    **dict.fromkeys(("neg", "abs"), (1, _ANY)),
    **dict.fromkeys(("sqrt", "exp", "log", "tanh", "sin", "cos"), (1, _FLOATING)),
    **dict.fromkeys(("relu", "gelu", "silu", "sigmoid", "erf", "rsqrt", "exp2", "log2", *ROUNDINGS), (1, ("float",))),
    **dict.fromkeys(("atan2", "complex"), (2, ("float",))),
    **dict.fromkeys(("conj", "real", "imag"), (1, ("complex",))),
    "div": (2, _FLOATING),
    "invert": (1, _INTEGER),
}


def operator_type(op: str, operands: Sequence[Element]) -> Element:
    """The type of an `Apply` other than `bitcast`. Raises `ValueError` if the operator does not take such operands."""
    if op in CODINGS:
        decodes = op.startswith("from_")
        if len(operands) != 1 or operands[0].is_complex or (decodes and operands[0] is not Element.U8):
            raise ValueError(f"{op} does not take ({', '.join(map(str, operands))})")
        return Element.F32 if decodes else Element.U8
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
    if op in ("abs", "real", "imag"):
        return last.part
    if op == "complex":
        return Element(f"c{2 * last.bits}")
    return Element.BOOL if op in COMPARISONS else last
