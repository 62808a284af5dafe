"""Recognises an operand that is made of narrow codes in memory: `T((codes - zero) * scale)`, or a part of that.

Such an operand can travel as its bytes, and be unpacked in the registers that the matrix instruction reads. So can
one that needs no unpacking, but is stored in blocks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.passes.ir.limits import zero_past
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.algebra import Digit, Layout, count, cut
from tilekernel.passes.layout.codings import INNER, Coding
from tilekernel.passes.tensors.axes import Axes, offset_of
from tilekernel.passes.tensors.gemm.scaling import FROM_E8M0, FROM_FP4, run_along
from tilekernel.passes.tensors.gemm.spans import EXACT_INTEGERS, integer_span, is_within
from tilekernel.passes.tensors.gemm.stored_boxes import StoredBox
from tilekernel.passes.threads.copies.transfers import cuts_runs, is_affine

F16, BF16, F32 = Element.F16, Element.BF16, Element.F32
ROW, TERM = "factor.row", "factor.term"  # the axes that a tile of an operand is written over
SHORTEST_GROUP = 16


@dataclass(frozen=True)
class Quantised:
    """Over a tile's rows and terms. `zero` and `scale` have the type that unpacking works in."""

    coding: Coding
    box: StoredBox
    zero: st.Expr | None = None
    scale: st.Expr | None = None

    @staticmethod
    def of(
        scope: Scope, operand: st.Expr, gathers: Sequence[st.Gather], axes: Axes, element: Element
    ) -> "Quantised | str | None":
        """For an operand over two `axes` that is multiplied as `element`. May add guards.

        Gives `None` if it has nothing to gain, and else in a few words why it cannot travel as it is stored.
        """
        unit, scope, names = scope.unit, scope.within(axes), [axis.name for axis in axes]
        operand, masks = _unmasked(operand)
        if (
            isinstance(operand, st.Access)
            and unit.space(operand.buffer) == "global"
            and _is_as_stored(unit, operand, element)
        ):
            if element.bits > 16 or is_affine(scope.simplify(offset_of(unit, operand)), names) or masks:
                return None
            box = None if _moves(gathers, names) else StoredBox.of(scope, operand, axes)
            order = box and (_in_pairs(box.order) if element.is_packed else box.order)
            coding = order and Coding(operand.type, order)
            return Quantised(coding, box) if box and coding and coding.is_blocked and coding.is_k_last else None
        if element not in (F16, BF16, Element.I8) or not any(_codes(unit, node) for node in _along(operand, axes[1])):
            return None
        parts = _taken_apart(unit, operand)
        if parts is None or (element is Element.I8 and (parts[0].bits == 8 or any(parts[2:]))):
            return "it is not `(code - zero) * scale`" if element is not Element.I8 else None
        if _moves(gathers, names):
            return "it is gathered"
        return _of_parts(scope, *parts, scope.needed(masks), axes, element)


def _of_parts(
    scope: Scope,
    kind: Element,
    codes: st.Access,
    zero: st.Expr | None,
    scale: st.Expr | None,
    ends: Sequence[Index],
    axes: Axes,
    element: Element,
) -> Quantised | str:
    unit, sides, terms = scope.unit, [each for each in (zero, scale) if each], axes[1]
    reads = [node for node in st.walk(*sides) if isinstance(node, st.Access)]
    if any(unit.space(read.buffer) != "global" for read in reads):
        return "its zeros or scales come from a tile"
    if not set(ends) <= set(scope.needed(codes.limits)) or (box := StoredBox.of(scope, codes, axes)) is None:
        return "a tile of it is not a box of dense, whole bytes in memory"
    if not sides:
        return Quantised(Coding(kind, box.order), box)
    # A limit is often finer than the positions that it guards, so it has a test of its own.
    limits = {*ends, *(limit for read in reads for limit in scope.needed(read.limits))}
    group = math.gcd(
        terms.extent.offset, *(run_along(st.transform(each, _without_limits), (), (terms,)) for each in sides)
    )
    while group >= SHORTEST_GROUP and not all(_is_steady(scope, limit, terms, group) for limit in limits):
        group //= 2
    if group < SHORTEST_GROUP:
        return f"its terms do not fall into whole groups of {SHORTEST_GROUP} or more that share a zero and a scale"
    # Pairs of `element` must give the same bits as f32 does.
    narrow = element is F16 or unit.target.multiplies_bf16
    narrow = narrow and (zero is None or _is_small_zero(unit, zero, kind, element))
    working = element if narrow and (scale is None or _is_exact(scale, element)) else F32
    # Past the end of a sum the codes are 0, and so the terms are if their zero is and their scale is finite.
    zero, scale = zero and zero_past(_converted(zero, working), ends), scale and _finite_past(scale, working, ends)
    return Quantised(Coding(kind, box.order, group), box, zero, scale)


def _finite_past(scale: st.Expr, working: Element, ends: Sequence[Index]) -> st.Expr:
    if isinstance(scale, st.Apply) and scale.op == FROM_E8M0:
        return _converted(replace(scale, operands=(zero_past(scale.operands[0], ends),)), working)
    return zero_past(_converted(scale, working), ends)


def _moves(gathers: Sequence[st.Gather], names: Sequence[str]) -> bool:
    return not st.symbols_of(*(gather.value for gather in gathers)).isdisjoint(names)


def _along(operand: st.Expr, terms: st.Axis) -> list[st.Expr]:
    """The accesses that change with every term."""
    reads = (node for node in st.walk(operand) if isinstance(node, st.Access))
    return [read for read in reads if run_along(_without_limits(read), (), (terms,)) == 1]


def _is_as_stored(unit: Unit, access: st.Access, element: Element) -> bool:
    return element.is_packed if unit.tensor(access.buffer).packed else access.type is element


def _in_pairs(order: Layout) -> Layout | None:
    """Over pairs of terms and bytes, if each pair shares a byte."""
    rows, terms = order.inputs
    if cut(terms, 1, 2) != (Digit(2, INNER, 1),) or (pairs := cut(terms, 2, count(terms) // 2)) is None:
        return None
    return Layout(
        2,
        tuple(
            tuple(replace(d, stride=d.stride // 2) if d.axis == INNER else d for d in each) for each in (rows, pairs)
        ),
    )


def _without_limits(node: st.Expr) -> st.Expr:
    return replace(node, limits=()) if isinstance(node, st.Access) else node


def _is_steady(scope: Scope, limit: Index, terms: st.Axis, group: int) -> bool:
    """Whether a limit holds for all of a group's terms or for none."""
    by_formula = run_along(st.IndexValue(limit), (), (terms,)) % group == 0
    return by_formula or not cuts_runs(scope, limit, terms.name, group)


def _unmasked(node: st.Expr) -> tuple[st.Expr, Sequence[Index]]:
    """The operand within what makes it zero past the end of a sum, and the limits of that."""
    match node:
        case st.Apply(op="where", operands=(st.Convert(operand=st.IndexValue(index=truth)), value, fill)):
            if truth.atom and truth.atom.op == "nonneg" and fill == st.Constant(0, fill.type):
                inner, masks = _unmasked(value)
                return inner, (*truth.atom.args, *masks)
    return node, ()


def _taken_apart(unit: Unit, node: st.Expr) -> tuple[Element, st.Access, st.Expr | None, st.Expr | None] | None:
    """The kind of codes, their access, the zero and the scale."""
    if isinstance(node, st.Convert) and node.type in (F16, BF16):
        node = node.operand
    if isinstance(node, st.Apply) and node.op == "mul" and node.type is F32:
        for value, scale in (node.operands, node.operands[::-1]):
            if shifted := _shifted(unit, value):
                return *shifted, scale
    shifted = _shifted(unit, node)
    return shifted and (*shifted, None)


def _shifted(unit: Unit, node: st.Expr) -> tuple[Element, st.Access, st.Expr | None] | None:
    node = _unconverted(unit, node)
    if not (isinstance(node, st.Apply) and node.op == "sub"):
        found = _codes(unit, node)
        return found and (*found, None)
    value, zero = node.operands
    found = _codes(unit, _unconverted(unit, value))
    is_exact = node.type is F32 or (
        node.type.is_signed and node.type.bits >= 32 and is_within(integer_span(node, unit), EXACT_INTEGERS[F32])
    )
    return (*found, zero) if found and found[0].is_integer and is_exact else None


def _codes(unit: Unit, node: st.Expr) -> tuple[Element, st.Access] | None:
    is_fp4 = isinstance(node, st.Apply) and node.op == FROM_FP4
    access = st.children(node)[0] if is_fp4 else node
    if not (isinstance(access, st.Access) and unit.space(access.buffer) == "global"):
        return None
    if unit.tensor(access.buffer).packed:
        return Element.F4E2M1FN if is_fp4 else Element.I4 if access.type.is_signed else Element.U4, access
    is_byte = access.type.is_fp8 or access.type in (Element.I8, Element.U8)
    return (access.type, access) if is_byte and not is_fp4 else None


def _unconverted(unit: Unit, node: st.Expr) -> st.Expr:
    """Without the conversions around it that change no value."""
    while isinstance(node, st.Convert):
        widens = node.type is F32 and node.operand.type.is_float and node.operand.type.bits < 32
        widens |= node.type.is_float and isinstance(node.operand, st.Apply) and node.operand.op == FROM_FP4
        if not (widens or is_within(integer_span(node.operand, unit), EXACT_INTEGERS.get(node.type, 0))):
            break
        node = node.operand
    return node


def _is_small_zero(unit: Unit, zero: st.Expr, kind: Element, element: Element) -> bool:
    """Whether `element` holds it exactly, also beside the constant that unpacking adds to a code."""
    span = integer_span(zero, unit)
    if element is BF16 and kind.bits == 8:
        return span is not None and all(end in kind.integers for end in span)
    return is_within(span, EXACT_INTEGERS[element] // 4)


def _is_exact(scale: st.Expr, element: Element) -> bool:
    """Whether `element` holds an f32."""
    match scale:
        case st.Apply(op="where", operands=(_, value, _)) if _unmasked(scale)[1]:
            return _is_exact(value, element)
        case st.Apply(op=op):
            return op == FROM_E8M0 and element is BF16
        case st.Convert(operand=source):
            return source.type is element or source.type.is_fp8
    return False


def _converted(node: st.Expr, element: Element) -> st.Expr:
    """A conversion that is known to be exact. It goes under a mask, and undoes one from that very type."""
    match node:
        case st.Apply(op="where", operands=(condition, value, _)) if _unmasked(node)[1]:
            return st.where(condition, _converted(value, element), st.Constant(0, element))
        case st.Convert(operand=source) if source.type is element and node.type is F32:
            return source
    return st.as_type(node, element)
