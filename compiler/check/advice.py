"""The advice at the end of some messages. Following it must never change what the source was meant to compute."""

import re
from collections.abc import Collection, Iterable, Sequence

import ml_dtypes

from tilekernel.core.elements import Element
from tilekernel.core.spelling import suggestion

_OTHER_SPELLINGS = {
    **{element.dtype.name: str(element) for element in Element},
    **{"fp16": "f16", "fp32": "f32", "fp64": "f64", "half": "f16", "double": "f64"},
    **{"minimum": "min", "maximum": "max", "absolute": "abs", "fabs": "abs", "conjugate": "conj"},
    **{"cat": "join", "concat": "join", "concatenate": "join", "swish": "silu", "cdiv": "ceildiv"},
}
_SOME_OTHER_TYPE = re.compile(r"[a-z]+(1|2|4|6|8|16|32|64|128|256)(\D\w*)?")  # such as `tf32`, `i2` or `f8e4m3`
_PRODUCT_TYPES = (Element.F16, Element.BF16, Element.F32, Element.F64)


def for_unknown_type(word: str, known: Collection[str]) -> str:
    """A word that names a type elsewhere is no misspelling, and the nearest type here would hold other values."""
    if _OTHER_SPELLINGS.get(word) in known:
        return f"; did you mean `{_OTHER_SPELLINGS[word]}`?"
    hint = "" if _SOME_OTHER_TYPE.fullmatch(word) else suggestion(word, known)
    return hint or f"; the types are {', '.join(map(str, Element))}"


def for_unknown_function(word: str, functions: Collection[str], types: Iterable[str]) -> str:
    """One letter more or less often makes another function, as in `rsqrt` and `tan`. Mixed-up letters do not."""
    for name in (*functions, *types):
        if name == _OTHER_SPELLINGS.get(word) or sorted(name) == sorted(word.lower()):
            return f"; did you mean `{name}`?"
    return f"; the functions are {', '.join(sorted(functions))}"


def for_product_operands(operands: Sequence[Element]) -> str:
    """Names the narrowest type that holds both operands. A sum of integers must stay exact too."""
    candidates = _PRODUCT_TYPES if any(operand.is_float for operand in operands) else (Element.F64,)
    wide = next((wide for wide in candidates if all(holds(wide, operand) for operand in operands)), None)
    return f"; convert {'one' if wide in operands else 'both'}, as in `{wide}(...)`" if wide else ""


def for_wide_literal(literals: Iterable[int], element: Element) -> str:
    """Names an integer type that holds both the literals and the other operand, if there is one."""
    for wide in (Element.I64, Element.U64):
        if holds(wide, element) and all(literal in wide.integers for literal in literals):
            return f"; convert the other operand, as in `{wide}(...)`"
    return ""


def holds(wide: Element, narrow: Element) -> bool:
    """Whether converting to the real type `wide` keeps every value of `narrow`."""
    if narrow.is_complex or (narrow.is_float and not wide.is_float):
        return False
    if not wide.is_float:
        return narrow.integers[0] in wide.integers and narrow.integers[-1] in wide.integers
    to = ml_dtypes.finfo(wide.dtype)
    if not narrow.is_float:
        return bool(narrow.integers[-1].bit_length() <= to.nmant + 1)
    source = ml_dtypes.finfo(narrow.dtype)
    is_in_range = float(to.smallest_subnormal) <= float(source.smallest_subnormal) and float(source.max) <= float(
        to.max
    )
    return bool(is_in_range and source.nmant <= to.nmant)
