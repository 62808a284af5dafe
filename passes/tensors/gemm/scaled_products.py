"""Finds the block scales in a product's f32 operands, and chooses how to multiply in a narrower type.

    dot(a[m, k] * sa[m, k // 32], b[n, k] * sb[n, k // 32])

goes to the chip's block-scaled instructions if they take it. If not, scaled operands that bf16 holds exactly are
multiplied as bf16. Any other has its scales applied to the sum of each run of terms. Scales that do not change
along the sum of a whole-tensor product go to its epilogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import symbol
from tilekernel.passes.ir.limits import restrict, zero_past
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.instructions import SCALE_BLOCK
from tilekernel.passes.targets.target import Target
from tilekernel.passes.tensors.axes import length, offset_of, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tensors.gemm.scaling import FROM_E8M0, FROM_FP4, LONGEST_RUN, Scaling, run_along
from tilekernel.passes.tensors.gemm.spans import integer_span
from tilekernel.passes.threads.copies.transfers import is_affine

F16, BF16, F32, FP4 = Element.F16, Element.BF16, Element.F32, Element.F4E2M1FN
MOST_RUNS = 4  # of terms that share their scales, in one iteration of a pipeline
_BLOCK = "scale.block"
_SHORTEST_RUN = 16
_LONG_RUN = 128  # from here on, scaling the sums costs less than the 8-bit instructions save
_MOST_INTEGER_TERMS = (1 << 17) - 1  # so many products of i8 cannot overflow an i32
_SHARE_OF_REGISTERS = 0.6  # that the sums may take, beside a few of one run's and the scales
# Other types have numbers that are subnormal in f16, which some chips flush.
_IN_F16 = (F16, FP4, Element.F8E4M3FN, Element.F8E4M3FNUZ)
_FLOAT_DIGITS = {F16: 11, BF16: 8, FP4: 2, Element.F8E4M3FN: 4, Element.F8E4M3FNUZ: 4}
_FLOAT_DIGITS |= {Element.F8E5M2: 3, Element.F8E5M2FNUZ: 3}


@dataclass(frozen=True)
class _Narrow:
    """An f32 that is `source` converted exactly. `element` is that one's type, or `None` for a small integer."""

    source: st.Expr
    element: Element | None
    digits: int  # binary ones, at most

    @staticmethod
    def of(node: st.Expr) -> "_Narrow | None":
        if code := _decoded(node, FROM_FP4):
            return _Narrow(code, FP4, _FLOAT_DIGITS[FP4])
        if isinstance(node, st.Convert) and (element := node.operand.type) in _FLOAT_DIGITS:
            return _Narrow(node.operand, element, _FLOAT_DIGITS[element])
        if isinstance(node, st.Convert) and node.operand.type is Element.I8:
            return _Narrow(node.operand, Element.I8, 7)
        if (span := integer_span(node)) and (digits := max(-span[0], span[1]).bit_length()) <= _FLOAT_DIGITS[F16]:
            return _Narrow(node, None, digits)
        return None

    def fits(self, element: Element) -> bool:
        in_range = element is BF16 or self.element in (*_IN_F16, Element.I8, None)
        return in_range and self.digits <= _FLOAT_DIGITS[element]


@dataclass(frozen=True)
class _Operand:
    """`value * scale`, where the scale stays the same for `run` terms."""

    value: st.Expr
    scale: st.Expr | None = None
    run: int = LONGEST_RUN
    is_gathered: bool = False  # along the sum

    @property
    def narrow(self) -> _Narrow | None:
        return _Narrow.of(self.value)

    @property
    def is_exact_in_bf16(self) -> bool:
        """It has the range of f32, so a power of two costs nothing."""
        if self.scale is None or _decoded(self.scale, FROM_E8M0):
            spare = 0
        elif (scale := _Narrow.of(self.scale)) is None:
            return False
        else:
            spare = scale.digits
        return self.narrow is not None and self.narrow.digits + spare <= _FLOAT_DIGITS[BF16]


def has_room_for_partial_sums(target: Target, sum_bytes: int, block: int) -> bool:
    return sum_bytes <= _SHARE_OF_REGISTERS * 4 * block * target.register_limit(block)


def on_scaled_instructions(unit: Unit, found: Contraction, block: int) -> Contraction | None:
    """With the values and the scales that those take, if they do."""
    operands = _operands(unit, found)
    return _coded(found, operands) if operands and not _refusal(unit.target, operands, block) else None


def narrowed(unit: Unit, found: Contraction, block: int, may_scale_sums: bool = True) -> Contraction:
    """The same product with narrower factors, or else itself. A note says why it misses a faster way."""
    if not (operands := _operands(unit, found)):
        return found
    if not (refusal := _refusal(unit.target, operands, block)):
        return _coded(found, operands)
    if not any(operand.scale for operand in operands):
        return found
    if any(row.scales for row in unit.target.matrix_instructions):
        unit.note(f"a scaled product misses the block-scaled instructions, as {refusal}")
    run, elements = min(operand.run for operand in operands), _common_elements(operands)
    stays_narrow = elements and elements[0].bits == 8 and run >= _LONG_RUN and may_scale_sums
    if all(operand.is_exact_in_bf16 for operand in operands) and not stays_narrow:
        unit.note("scaled operands are multiplied as bf16, which holds them exactly")
        lhs, rhs = (st.Convert(f, BF16) if each.scale else _as(each, BF16) for f, each in zip(found.factors, operands))
        return replace(found, lhs=lhs, rhs=rhs)
    if not elements:
        obstacle = "no type of 16 bits holds both operands"
    elif run < _SHORTEST_RUN:
        obstacle = f"a scale is not constant over runs of {_SHORTEST_RUN} terms"
    elif not may_scale_sums:
        obstacle = "it has a batch, or its sums leave too few registers"
    else:
        unit.note("the scales of a product are applied to its partial sums")
        lhs, rhs = (_as(operand, element) for operand, element in zip(operands, elements))
        scalings = tuple(Scaling(element, operand.scale) for operand, element in zip(operands, elements))
        return replace(found, lhs=lhs, rhs=rhs, scalings=scalings)
    unit.note(f"a scaled product is done in f32, as {obstacle}")
    return found


def all_narrowed(unit: Unit, products: Sequence[Contraction]) -> Sequence[Contraction]:
    """The products of a whole-tensor statement. They share one plan, so all must be narrowed alike."""
    block = products[0].statement.schedule.get("block", unit.target.wave)
    assert isinstance(block, int)
    if bare := _with_scales_in_epilogue(unit, products):
        return bare
    found = [narrowed(unit, each, block) for each in products]
    ways = {(each.elements, bool(each.scalings), each.has_coded_scales) for each in found}
    return found if len(ways) == 1 else products


def _with_scales_in_epilogue(unit: Unit, products: Sequence[Contraction]) -> list[Contraction] | None:
    """The products of the bare values, if no scale changes along the sum."""
    statement, bare = products[0].statement, []
    if statement.schedule.get("reduce", "ordered") != "ordered":
        return None  # atomics leave no epilogue, and the choice depends on what the variant knows
    for found in products:
        operands, terms = _operands(unit, found), length(found.depth)
        scales, elements = [each.scale for each in operands if each.scale], operands and _common_elements(operands)
        names = set[str]().union(*(st.symbols_through(statement.gathers, scale) for scale in scales))
        is_integer = Element.I8 in elements
        if not (scales and elements) or any(axis.name in names for axis in found.depth):
            return None
        if any(_decoded(scale, FROM_E8M0) for scale in scales):  # the other ways keep its whole range
            return None
        if is_integer and not unit.at_most(terms, _MOST_INTEGER_TERMS):
            return None
        result = replace(found.result, type=Element.I32 if is_integer else F32)
        # An empty sum is zero, also if a scale is not finite.
        factor = reduce(times, (zero_past(restrict(scale, [terms - 1]), [terms - 1]) for scale in scales))
        statement = statement.reading({result.buffer: times(st.Convert(result, F32) if is_integer else result, factor)})
        bare.append(replace(found, result=result, lhs=_as(operands[0], elements[0]), rhs=_as(operands[1], elements[1])))
    if len({each.elements for each in bare}) > 1:
        return None
    unit.note("the scales of a product are the same for all of its terms, and are applied to its result")
    return [replace(each, statement=statement) for each in bare]


def times(a: st.Expr, b: st.Expr) -> st.Expr:
    return st.Apply("mul", (a, b), F32)


def is_plain_scale(unit: Unit, found: Contraction, scale: st.Expr) -> bool:
    """Whether a block-scaled instruction's codes lie in memory as it takes them: one for each block, side by side."""
    if not isinstance(scale, st.Access) or found.reads(scale) != [scale]:
        return False
    offset = offset_of(unit, scale).substitute(unflattened(symbol(_BLOCK) * SCALE_BLOCK, found.depth))
    return offset.coefficient(_BLOCK) == 1 and is_affine(offset, [axis.name for axis in found.rows + found.columns])


def _operands(unit: Unit, found: Contraction) -> list[_Operand]:
    """Both, or none if neither has a scale. Bare fp4 counts if block-scaled instructions take it, as no others do."""
    factors = [_exactly_in_f32(factor) for factor in found.factors]
    if any(factor.type is not F32 for factor in factors) or not found.depth:
        return []
    operands = []
    for factor in factors:
        gathered = st.symbols_of(*(gather.value for gather in st.gathers_for(found.statement.gathers, factor)))
        operand = _taken_apart(unit, found, factor) or _Operand(factor)
        operands.append(replace(operand, is_gathered=any(axis.name in gathered for axis in found.depth)))
    has_fp4 = any(operand.narrow and operand.narrow.element is FP4 for operand in operands)
    if any(operand.scale for operand in operands) or (
        has_fp4 and not _refusal(unit.target, operands, unit.target.wave)
    ):
        return operands
    return []


def _exactly_in_f32(node: st.Expr) -> st.Expr:
    """An operand of fp4 or fp8, which may have been widened, as an f32. Any other is itself."""
    if isinstance(node, st.Convert) and node.type.is_float and _decoded(node.operand, FROM_FP4):
        return node.operand if node.type.bits < 32 else node
    source = node.operand if isinstance(node, st.Convert) and node.type in (F16, BF16) else node
    return st.Convert(source, F32) if source.type.is_fp8 else node


def _taken_apart(unit: Unit, found: Contraction, node: st.Expr) -> _Operand | None:
    """A narrow value, times factors that change less often along the sum and come from no register tile."""
    if _Narrow.of(node):
        return _Operand(node)
    if not (isinstance(node, st.Apply) and node.op == "mul"):
        return None
    for value, scale in (node.operands, node.operands[::-1]):
        inner = _taken_apart(unit, found, value)
        if inner and all(unit.space(read.buffer) != "reg" for read in found.reads(scale)):
            scale = times(inner.scale, scale) if inner.scale else scale
            run, own = (run_along(each, found.statement.gathers, found.depth) for each in (scale, inner.value))
            if run > own:
                is_whole = run >= (length(found.depth).constant or LONGEST_RUN)
                return _Operand(inner.value, scale, LONGEST_RUN if is_whole else run)
    return None


def _refusal(target: Target, operands: list[_Operand], block: int) -> str | None:
    """Why the block-scaled instructions cannot take them."""
    elements = tuple(operand.narrow and operand.narrow.element for operand in operands)
    if not any(row.scales and row.elements[:: row.order] == elements for row in target.matrix_instructions):
        return "each operand must be f8e4m3fn, f8e5m2 or f4e2m1fn"
    if not all(_decoded(operand.scale, FROM_E8M0) for operand in operands if operand.scale):
        return "each scale must be one f8e8m0fnu"
    if any(operand.run % SCALE_BLOCK for operand in operands):
        return f"each scale must be constant over aligned blocks of {SCALE_BLOCK} terms"
    if any(element is FP4 and operand.is_gathered for element, operand in zip(elements, operands)):
        return "the terms of an fp4 operand are gathered"
    return "the block is not a whole number of waves" if block % target.wave else None


def _coded(found: Contraction, operands: list[_Operand]) -> Contraction:
    values, scalings = [], []
    for operand in operands:
        assert operand.narrow and operand.narrow.element
        values.append(operand.narrow.source)
        scalings.append(Scaling(operand.narrow.element, operand.scale and _decoded(operand.scale, FROM_E8M0)))
    return replace(found, lhs=values[0], rhs=values[1], scalings=tuple(scalings))


def _common_elements(operands: list[_Operand]) -> tuple[Element, ...]:
    """The narrowest types in which matrix instructions multiply both values exactly."""
    values = [operand.narrow for operand in operands if operand.narrow]
    if len(values) < len(operands):
        return ()
    own = tuple(value.element for value in values if value.element)
    if own == (Element.I8, Element.I8) or sum(element.is_fp8 for element in own) == len(values):
        return own
    return next(((wide, wide) for wide in (F16, BF16) if all(value.fits(wide) for value in values)), ())


def _as(operand: _Operand, element: Element) -> st.Expr:
    assert operand.narrow
    source = operand.value if operand.narrow.element is FP4 else operand.narrow.source
    return st.as_type(source, element)


def _decoded(node: st.Expr, op: str) -> st.Expr | None:
    """The code that `node` is the number of."""
    return node.operands[0] if isinstance(node, st.Apply) and node.op == op else None
