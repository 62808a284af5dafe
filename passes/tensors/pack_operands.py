"""Copies an operand that the copy engine cannot fetch into aligned scratch memory, if it is used often enough.

    gemm c = dot(a[m, k], f16(w[n, k] * s[n]))   ->   reorder packed[n, k] = f16(w[n, k] * s[n])
                                                      gemm c = dot(a[m, k], packed[n, k])

Left in place, it would be fetched, realigned and converted by the threads once for every tile that uses it. The
chip's `Packing` names the engine, and says from what size on that costs more than the copy.

On every chip, an operand is also copied if its tiles would otherwise be loaded an element at a time.
"""

import itertools
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.caching import cached_property
from tilekernel.core.index import Index, at_least, ceildiv, minimum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, replacing
from tilekernel.passes.ir.fusions import build_fusion, fusions_of, read_fusion
from tilekernel.passes.ir.scope import DEFAULT_BLOCK, Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.instructions import SCALE_BLOCK
from tilekernel.passes.targets.target import Packing
from tilekernel.passes.tensors.axes import is_dense, length
from tilekernel.passes.tensors.gemm.contraction import Contraction, fusion_of
from tilekernel.passes.tensors.gemm.flattening import LEAST_CHANNELS
from tilekernel.passes.tensors.gemm.operand_copies import (
    OperandCopy,
    as_matrices,
    image_copy,
    matrix_copy,
    read_copies,
    taps_and_channels,
    typical_factors,
    typical_fit,
    with_taps_as_channels,
)
from tilekernel.passes.tensors.gemm.problem import Problem
from tilekernel.passes.tensors.gemm.scaled_products import all_narrowed, is_plain_scale
from tilekernel.passes.tensors.gemm.windows import Window, window_of
from tilekernel.passes.threads.copies.engines import CountedEngine, Engine
from tilekernel.passes.threads.matrix.matrix_unit import Factor
from tilekernel.passes.threads.matrix.misses import note_widening

_WIDEST_BITS = 16  # wider types multiply so slowly that their loads keep up anyway
_SOONER_FOR_WEIGHTS = 4  # unpacking them in the loop costs more than loading an operand by threads
_SOONER_FOR_SCALES = 8  # their copy is small, and fetching them a byte at a time halves the speed
_LEAST_SCATTERED_TERMS = 1 << 27  # in a smaller product, a further launch costs more than loads of single elements
_LONGEST_RUN = 128  # of taps and channels


class _Products:
    """Those of one fusion. What is known of them is found only when a step asks, as that may add guards."""

    def __init__(self, unit: Unit, operation: Operation) -> None:
        self.unit, self.operation = unit, operation
        self.all = all_narrowed(unit, Contraction.all_of(read_fusion(operation)))
        self.found = self.all[0]

    @property
    def are_matrices(self) -> bool:
        """Not of packed codes, of which scratch memory would hold one in a byte."""
        return bool(self.found.rows and self.found.columns) and not any(each.is_packed for each in self.found.elements)

    @cached_property
    def problem(self) -> Problem:
        return Problem.of(self.unit, self.all)

    @cached_property
    def merged(self) -> Contraction:
        return as_matrices(self.problem, self.found)

    @cached_property
    def packing(self) -> Packing | None:
        """The chip's, if the product is large and fast enough to need its engine."""
        unit, found, packing = self.unit, self.found, self.unit.target.packing
        if not packing or found.statement.schedule.get("via", "auto") not in ("auto", packing.engine):
            return None
        matrix_unit, fitted = typical_fit(unit, found)
        if matrix_unit.name != packing.matrix_unit or fitted.lhs.element.bits > _WIDEST_BITS:
            return None
        sooner = 1 if self.problem.weights is None else _SOONER_FOR_WEIGHTS
        return packing if unit.expects_at_most(packing.least_terms // sooner, _terms(found)) else None


def run(unit: Unit) -> None:
    """A step that copies something gives the fusion that then stands for the products."""
    for operation in fusions_of(ops.Dot, unit.steps(ops.Fusion)):
        products = _Products(unit, operation)
        for step in (_pack_scales, _pack_few_channels, _pack_images, _pack_scattered, _pack):
            if (step is _pack_scales or products.are_matrices) and (fusion := step(unit, products)) is not None:
                products = _Products(unit, fusion)


def _terms(found: Contraction) -> Index:
    return length(found.statement.axes + found.depth)


def _engine(unit: Unit, packing: Packing, found: Contraction) -> Engine | None:
    return Engine.of_grid(Scope(unit).within(found.batch), DEFAULT_BLOCK).get(packing.engine)


def _is_fetched(engine: Engine | None, found: Contraction, side: int, operand: st.Expr, factor: Factor) -> bool:
    rows = (found.rows, found.columns)[side]
    outer, inner = (rows, found.depth) if factor.k_last else (found.depth, rows)
    only_moved = operand.type is factor.element and not st.gathers_for(found.statement.gathers, operand)
    return only_moved and isinstance(operand, st.Access) and (not engine or engine.fetches(operand, outer, inner))


def _pack_few_channels(unit: Unit, products: _Products) -> Operation | None:
    """Copies the image and the filter of a convolution whose channels would not fill a vector."""
    found, *others = products.all
    if others or found.scalings or found.statement.gathers or found.statement.schedule.get("reduce") == "invariant":
        return None
    windows = {side: window for side in range(2) if (window := taps_and_channels(unit, found, side))}
    if len(windows) != 1:
        return None
    ((side, (slides, channels)),) = windows.items()
    if not set(channels) <= set(found.depth) or unit.expects_at_most(LEAST_CHANNELS, length(channels)):
        return None
    found, slides, run = with_taps_as_channels(unit, found, slides, channels)
    # The copy should be no larger than the result, and a longer run of taps loads well enough as it lies.
    most = minimum(length((found.columns, found.rows)[side]), _LONGEST_RUN)
    if not unit.expects(at_least(_terms(products.found), _LEAST_SCATTERED_TERMS), at_least(most, run.extent)):
        return None
    factors, (*taps, _) = typical_fit(unit, found)[1].factors, found.depth
    looped = replace(found, batch=(*found.batch, *taps), depth=(run,))
    image = image_copy(unit, found, side, factors[side].element, slides, (run,))
    weights = matrix_copy(unit, looped, 1 - side, found.factors[1 - side], replace(factors[1 - side], k_last=True))
    if not (image and image.fits(unit) and weights.fits(unit)):
        return None
    copies = {(side, found.factors[side]): image, (1 - side, found.factors[1 - side]): weights}
    return read_copies(unit, products.operation, [found], copies, "with taps among its channels")


def _pack_images(unit: Unit, products: _Products) -> Operation | None:
    """Copies what a window slides over, which is smaller than the window by the number of its taps."""
    copies = {}
    for each, side in itertools.product(products.all, range(2)):
        operand, (slides, channels) = each.factors[side], taps_and_channels(unit, each, side) or ((), ())
        if (side, operand) in copies or not unit.expects_at_most(LEAST_CHANNELS, length(channels)):
            continue
        factor = typical_fit(unit, each)[1].factors[side]
        if window := window_of(unit, each, side):
            pays = _engine_needs_copy(unit, products, window, side, operand, factor)
        else:  # its channels are not dense
            pays = unit.expects_at_most(_LEAST_SCATTERED_TERMS, _terms(each))
        if pays and (copy := image_copy(unit, each, side, factor.element, slides, channels)) and copy.fits(unit):
            copies[side, operand] = copy
    return read_copies(unit, products.operation, products.all, copies, "with its padding, and its channels last")


def _engine_needs_copy(
    unit: Unit, products: _Products, window: Window, side: int, operand: st.Expr, factor: Factor
) -> bool:
    if not (packing := products.packing):
        return False
    found = products.merged
    engine, used = _engine(unit, packing, found), st.symbols_through(found.statement.gathers, operand)
    # No copy helps a tile that spans several taps, or TMA with a batch of convolutions, for which it has no axis.
    is_batched = any(axis.name in used for axis in products.found.batch)
    if window.taps.intersection(found.depth) or (is_batched and engine and not isinstance(engine, CountedEngine)):
        return False
    uses = length((*(found.columns, found.rows)[side], *window.taps))
    return not _is_fetched(engine, found, side, operand, factor) and unit.expects_at_most(packing.least_uses, uses)


def _pack_scattered(unit: Unit, products: _Products) -> Operation | None:
    """Copies an operand that is dense only along an axis that its tiles do not run along."""
    axes = products.found.statement.axes + products.found.depth
    if len(axes) <= 3:
        return None
    tiled, copies = products.problem.found, dict[tuple[int, st.Expr], OperandCopy]()
    for (side, operand), factor in typical_factors(unit, products.all).items():
        read = operand.operand if isinstance(operand, st.Convert) else operand
        dense = {axis for axis in axes if isinstance(read, st.Access) and is_dense(unit, read, axis)}
        is_scattered = dense and dense.isdisjoint((tiled.rows, tiled.columns)[side][-1:] + tiled.depth[-1:])
        if is_scattered and unit.expects_at_most(_LEAST_SCATTERED_TERMS, _terms(products.found)):
            copy = matrix_copy(unit, products.merged, side, operand, replace(factor, k_last=True))
            copies |= {(side, operand): copy} if copy.fits(unit) else {}
    return read_copies(unit, products.operation, products.all, copies, "so that it loads as vectors")


def _pack(unit: Unit, products: _Products) -> Operation | None:
    if not (packing := products.packing):
        return None
    problem, found, copies = products.problem, products.merged, {}
    note_widening(unit, found.elements, found.is_native)  # no later pass may see the types
    engine, widens = _engine(unit, packing, found), _widening_pays(unit, packing, problem)
    for (side, operand), factor in typical_factors(unit, products.all).items():
        is_coded = found.factors[side] in problem.coded
        if (is_coded and not widens) or _is_fetched(engine, found, side, operand, factor):
            continue
        copy = matrix_copy(unit, found, side, operand, factor)
        uses = length(axis for axis in found.statement.axes if axis not in copy.statement.axes)
        if (is_coded or unit.expects_at_most(packing.least_uses, uses)) and copy.fits(unit):
            copies[side, operand] = copy
        elif engine and not isinstance(engine, CountedEngine):
            return None  # it feeds a pipeline only if it can fetch both
    return read_copies(unit, products.operation, products.all, copies, f"for via = {packing.engine}")


def _widening_pays(unit: Unit, packing: Packing, problem: Problem) -> bool:
    """Whether quantised weights are used so often that unpacking them once beats unpacking them in every tile."""
    if problem.weights is None:
        return False
    uses = length((problem.found.columns, problem.found.rows)[problem.weights])
    return unit.expects_at_most(packing.least_uses_of_weights, uses)


def _pack_scales(unit: Unit, products: _Products) -> Operation | None:
    """Gives a block-scaled instruction one scale for each block, in rows, if they lie otherwise."""
    found, statement, packing = products.found, products.found.statement, unit.target.packing
    if not (packing and found.has_coded_scales and len(found.depth) == 1):
        return None
    (terms,) = found.depth
    packed: dict[st.Expr | None, st.Expr] = {}
    blocks = st.Axis(unit.fresh("block"), ceildiv(terms.extent, SCALE_BLOCK))
    for scale in dict.fromkeys(each.scale for one in products.all for each in one.scalings if each.scale):
        used = st.symbols_through(statement.gathers, scale)
        rows = tuple(axis for axis in statement.axes if axis.name in used)
        value = st.substitute(scale, {terms.name: symbol(blocks.name) * SCALE_BLOCK})
        copy = OperandCopy.of(unit, statement, value, scale.type, rows, (blocks,))
        uses = length(axis for axis in statement.axes if axis not in rows)
        if is_plain_scale(unit, found, scale) or not (
            unit.expects_at_most(packing.least_terms // _SOONER_FOR_SCALES, _terms(found))
            and unit.expects_at_most(packing.least_uses // SCALE_BLOCK, uses)
            and copy.fits(unit)
        ):
            continue
        with before(products.operation):
            copy.build()
        unit.note(f"scales are first copied to scratch memory, in rows with one for each {SCALE_BLOCK} terms")
        packed[scale] = st.substitute(copy.read, {blocks.name: symbol(terms.name) // SCALE_BLOCK})
    if not packed:
        return None
    rescaled = [[replace(each, scale=packed.get(each.scale, each.scale)) for each in p.scalings] for p in products.all]
    with replacing(products.operation):
        return build_fusion(fusion_of([replace(p, scalings=tuple(each)) for p, each in zip(products.all, rescaled)]))
