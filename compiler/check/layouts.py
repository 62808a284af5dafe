"""`layout` declarations, and how a parameter's array differs from its declaration: by one, or by packing."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Digit, NamedLayout
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, equal
from tilekernel.core.records import Encoding, Parameter
from tilekernel.core.spelling import counted, suggestion
from tilekernel.core.statements import Access, Expr
from tilekernel.grammar import limits, syntax

_FORMS = "a layout's entry is `i`, `i // a`, `i % b` or `i % b // a`, for one of its variables"


def check_layout(node: syntax.Layout, constants: Namespace) -> NamedLayout:
    variables = [word.text for word in node.variables]
    for number, word in enumerate(node.variables):
        if word.text in variables[:number]:
            raise CompileError(f"`{word.text}` stands twice among the variables", word.span)
    if len(node.entries) > limits.RANK:
        raise CompileError(f"a layout has at most {limits.RANK} entries, not {len(node.entries)}", node.name.span)
    scalars = Scalars(constants, Facts())
    digits = [_digit(entry, variables, scalars) for entry in node.entries]
    for axis, word in enumerate(node.variables):
        _check_covered(word, [pair for pair in zip(digits, node.entries) if pair[0].axis == axis])
    return NamedLayout(node.name.text, len(variables), tuple(digits))


def _digit(entry: syntax.Expr, variables: Sequence[str], scalars: Scalars) -> Digit:
    if isinstance(entry, syntax.Read) and not entry.brackets and entry.name in variables:
        return Digit(variables.index(entry.name), 1, None)
    if not isinstance(entry, syntax.Chain):
        raise CompileError(_FORMS, entry.span)
    digit = _digit(entry.first, variables, scalars)
    for operator, operand in entry.rest:
        reads = (part.name for part in operand.walk() if isinstance(part, syntax.Read))
        if operator.text not in ("//", "%") or any(name in variables for name in reads):
            raise CompileError(_FORMS, operator.span)
        if not 0 < (number := scalars.constant(operand)) * digit.low < 1 << 31:
            raise CompileError(f"a layout's blocks are from 1 to 2^31 - 1 long, not {number * digit.low}", operand.span)
        if digit.high and digit.high % (digit.low * number):
            raise CompileError(f"{number} does not divide the {digit.high // digit.low} values before it", operand.span)
        edge = digit.low * number
        digit = replace(digit, low=edge) if operator.text == "//" else replace(digit, high=edge)
    return digit


def _check_covered(variable: syntax.Word, own: list[tuple[Digit, syntax.Expr]]) -> None:
    """Raises unless each digit starts where the one before it ends, from 1 on and with no end to the last."""
    name = variable.text

    def lacking(low: int, high: int | None) -> CompileError:
        text = name + (f" % {high}" if high else "") + (f" // {low}" if low > 1 else "")
        return CompileError(f"the layout does not hold all of `{name}`: it lacks `{text}`", variable.span)

    own.sort(key=lambda pair: (pair[0].low, pair[0].high or float("inf")))
    if not own or own[0][0].low > 1:
        raise lacking(1, own[0][0].low if own else None)
    for (digit, entry), (following, other) in pairwise(own):
        if digit.high is None or digit.high > following.low:
            raise CompileError(f"`{other}` holds a part of `{name}` that `{entry}` holds too", other.span)
        if digit.high < following.low:
            raise lacking(digit.high, following.low)
    if high := own[-1][0].high:
        raise lacking(high, None)


def layout_of(node: syntax.Parameter, names: Namespace) -> NamedLayout | None:
    if node.layout is None:
        return None
    name, known = node.layout.text, names.layouts
    if name not in known:
        raise CompileError(f"there is no `layout {name}`{suggestion(name, known)}", node.layout.span)
    if (layout := known[name]) is None:
        raise CompileError([])
    rank = len(node.shape or ())
    if rank < layout.rank:
        axes = counted(layout.rank, "axis", "axes")
        raise CompileError(f"`{name}` lays out {axes}, but `{node.name}` has {rank}", node.layout.span)
    return layout


def encoding_of(
    node: syntax.Parameter, element: Element, shape: tuple[Index, ...], layout: NamedLayout | None, facts: Facts
) -> Encoding | None:
    """Also has the launch check that the lengths are whole blocks and whole bytes."""

    def require_multiple(length: Index, block: int, message: str) -> None:
        facts.require(equal(length % block, 0), f"{message} must be a multiple of {block}", node.span)

    if element.is_packed and not shape:
        raise CompileError(f"`{node.name}` needs an axis, along which {element} is packed two to a byte", node.span)
    lengths = digits = shape[-layout.rank if layout else -1 :]
    if layout:
        digits = tuple(digit.length(lengths[digit.axis]) for digit in layout.digits)
        for digit in (digit for digit in layout.digits if digit.high is None):
            axis = len(shape) - layout.rank + digit.axis
            require_multiple(shape[axis], digit.low, f"for the layout `{layout.name}`, axis {axis} of `{node.name}`")
    if element.is_packed:
        packed = f"{element} is packed two to a byte, so"
        require_multiple(shape[-1], 2, f"{packed} the last axis of `{node.name}`")
        if layout:
            require_multiple(digits[-1], 2, f"{packed} the length of the last entry of `{layout.name}`")
    return Encoding(element, lengths, digits, layout.name if layout else "") if layout or element.is_packed else None


def as_passed(parameter: Parameter) -> Parameter:
    """A 4-bit tensor becomes the bytes that hold it."""
    if not parameter.shape or not parameter.type.is_packed:
        return parameter
    return replace(parameter, type=Element.U8, shape=(*parameter.shape[:-1], parameter.shape[-1] // 2))


def in_digits(node: Expr, layouts: dict[str, NamedLayout]) -> Expr:
    """An access to a tensor that has a layout takes a position for each digit."""
    if not isinstance(node, Access) or (layout := layouts.get(node.buffer)) is None:
        return node
    leading, own = node.at[: -layout.rank], node.at[-layout.rank :]
    return replace(node, at=(*leading, *(digit.of(own[digit.axis]) for digit in layout.digits)))
