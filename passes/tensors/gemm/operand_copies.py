"""Copies of a product's operands in scratch memory, laid out so that its tiles load as aligned rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, ceildiv, product, symbol
from tilekernel.core.records import Scratch
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, replacing
from tilekernel.passes.ir.fusions import build_fusion
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import DEFAULT_BLOCK, Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.target import CACHE_LINE_BYTES
from tilekernel.passes.tensors.axes import Axes, length, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction, End, fusion_of
from tilekernel.passes.tensors.gemm.flattening import LEAST_CHANNELS
from tilekernel.passes.tensors.gemm.problem import Problem
from tilekernel.passes.tensors.gemm.windows import Slide, slides_of
from tilekernel.passes.threads.matrix.matrix_unit import Factor, MatrixUnit, Product, fit_product

_TYPICAL_SIDE, _TYPICAL_DEPTH = 128, 64  # of a tile, which shows the type and the order that its operands take in LDS
_MOST_BYTES = 1 << 31
_LONG_DEPTH = 192  # a ragged iteration after each run of so many terms costs less than a copy that merges them


@dataclass(frozen=True)
class OperandCopy:
    statement: st.Statement
    tensor: ops.Tensor
    nbytes: Index
    read: st.Access  # what takes the operand's place

    @staticmethod
    def of(
        unit: Unit, source: st.Statement, value: st.Expr, element: Element, outer: Axes, inner: Axes
    ) -> "OperandCopy":
        """`source` has the gathers of `value`. The `inner` axes together make rows that straddle few cache lines."""
        per_line = element.count_in(CACHE_LINE_BYTES)
        if unit.expects_at_most(length(inner), per_line // 2):
            per_line //= 2
        pitch, axes = ceildiv(length(inner), per_line) * per_line, outer + inner
        strides = [
            product([first, length(each[k + 1 :])])
            for each, first in ((outer, pitch), (inner, 1))
            for k in range(len(each))
        ]
        tensor = ops.Tensor(unit.fresh("packed"), element, tuple(a.extent for a in axes), tuple(strides), Index.of(0))
        target = st.Access(tensor.name, tuple(symbol(axis.name) for axis in axes), (), element)
        value = st.as_type(value, element)
        statement = st.Statement(axes, target, value, st.gathers_for(source.gathers, value), span=source.span)
        return OperandCopy(statement, tensor, element.nbytes(length(outer) * pitch), target)

    def fits(self, unit: Unit) -> bool:
        return unit.at_most(self.nbytes, _MOST_BYTES)

    def build(self) -> None:
        ops.HostStep(Scratch(self.tensor.name, self.nbytes)).create()
        self.tensor.create()
        build_map(self.statement)


def typical_fit(unit: Unit, found: Contraction) -> tuple[MatrixUnit, Product]:
    sides = zip(found.factors, (found.rows, found.columns))
    lhs, rhs = (Factor(operand.type, _TYPICAL_SIDE, found.is_k_last(unit, operand, rows)) for operand, rows in sides)
    return fit_product(unit, Product(lhs, rhs, _TYPICAL_DEPTH, found.sum, DEFAULT_BLOCK, native=found.is_native))


def typical_factors(unit: Unit, products: Sequence[Contraction]) -> dict[tuple[int, st.Expr], Factor]:
    """Each side's operands, and how they lie in LDS."""
    return {
        (side, operand): factor
        for each in products
        for side, (operand, factor) in enumerate(zip(each.factors, typical_fit(unit, each)[1].factors))
    }


def as_matrices(problem: Problem, found: Contraction) -> Contraction:
    """Its first product, with the axes that a copy should merge. Those that tiles may loop over are in the batch."""
    outer, inner = problem.outer_depth, problem.found.depth
    if problem.windows:
        found = problem.found
    elif outer and not problem.unit.expects_at_most(_LONG_DEPTH, length(inner)):
        outer, inner = (), outer + inner
    return replace(found, batch=found.batch + outer, depth=inner)


def matrix_copy(unit: Unit, found: Contraction, side: int, operand: st.Expr, factor: Factor) -> OperandCopy:
    used, rows = st.symbols_through(found.statement.gathers, operand), (found.rows, found.columns)[side]
    outer, inner = (rows, found.depth) if factor.k_last else (found.depth, rows)
    batch = tuple(axis for axis in found.batch if axis.name in used)
    return OperandCopy.of(unit, found.statement, operand, factor.element, batch + outer, inner)


def taps_and_channels(unit: Unit, found: Contraction, side: int) -> tuple[Sequence[Slide], Axes] | None:
    """An operand's slides, and the other axes on the side of their taps. `None` if an axis has several slides."""
    own, reads = (found.rows, found.columns)[side], found.reads(found.factors[side])
    slides = list(dict.fromkeys(slide for read in reads for slide in slides_of(unit, found, side, read)))
    sliding = [axis for slide in slides for axis in (slide.own, slide.summed)]
    if not slides or len(set(sliding)) < len(sliding):
        return None
    taps_are_summed = unit.expects_at_most(length(s.summed for s in slides), length(s.own for s in slides))
    return slides, tuple(axis for axis in (found.depth if taps_are_summed else own) if axis not in sliding)


def image_copy(
    unit: Unit, found: Contraction, side: int, element: Element, slides: Sequence[Slide], channels: Axes
) -> OperandCopy | None:
    """What a window slides over, with its padding written out and its channels last. May add guards.

    `None` if it depends on a tap other than through the place that the tap and the pixel give.
    """
    own, operand = (found.rows, found.columns)[side], found.factors[side]
    sliding = [axis for slide in slides for axis in (slide.own, slide.summed)]
    source, scope = replace(found.statement, value=operand), Scope(unit).within(sliding)
    places: dict[st.Axis, Index] = {}
    for slide in slides:
        steps = [(axis.name, slide.place.coefficient(axis.name)) for axis in (slide.summed, slide.own)]
        name, sign = next(((name, step) for name, step in steps if step in (1, -1)), ("", None))
        if sign is None or (span := scope.span(slide.place)) is None:
            return None
        axis = st.Axis(unit.fresh("place"), span[1] - span[0] + 1)
        places[axis] = slide.place - span[0]
        source = source.substitute({name: symbol(name) + sign * (symbol(axis.name) - places[axis])})
    used = st.symbols_through(source.gathers, source.value)
    if any(axis.name in used for axis in sliding) or not unit.holds(*(at_least(axis.extent, 1) for axis in sliding)):
        return None
    images = tuple(axis for axis in found.batch + own + found.depth if axis.name in used and axis not in channels)
    copy = OperandCopy.of(unit, source, source.value, element, (*images, *places), channels)
    read = st.substitute(copy.read, {axis.name: place for axis, place in places.items()})
    assert isinstance(read, st.Access)
    return replace(copy, read=read)


def with_taps_as_channels(
    unit: Unit, found: Contraction, slides: Sequence[Slide], channels: Axes
) -> tuple[Contraction, Sequence[Slide], st.Axis]:
    """Flattens the last taps and too few channels into one summed axis, which zeros lengthen to whole vectors.

    Also gives the slides that are left, and that axis.
    """
    while slides and not unit.expects_at_most(LEAST_CHANNELS, length(channels)):
        slides, channels = slides[:-1], (slides[-1].summed, *channels)
    run = st.Axis(unit.fresh("channel"), ceildiv(length(channels), LEAST_CHANNELS) * LEAST_CHANNELS)
    positions, end = unflattened(symbol(run.name), channels), End(channels, symbol(run.name))
    lhs, rhs = (found.part(operand, positions, None, end)[0] for operand in found.factors)
    depth = (*(axis for axis in found.depth if axis not in channels), run)
    return replace(found, lhs=lhs, rhs=rhs, depth=depth), slides, run


def read_copies(
    unit: Unit,
    operation: Operation,
    products: Sequence[Contraction],
    copies: Mapping[tuple[int, st.Expr], OperandCopy],
    why: str,
) -> Operation | None:
    """Builds any copies, each of a side's factor, and gives a fusion that reads them in the place of `operation`."""
    if not copies:
        return None
    with before(operation):
        for (side, _), copy in copies.items():
            copy.build()
            unit.note(f"the {('left', 'right')[side]} operand is first copied to aligned scratch memory, {why}")
    reads = {key: st.as_type(key[1], factor.element) for key, factor in typical_factors(unit, products).items()}
    reads |= {key: copy.read for key, copy in copies.items()}
    with replacing(operation):
        return build_fusion(fusion_of([replace(p, lhs=reads[0, p.lhs], rhs=reads[1, p.rhs]) for p in products]))
