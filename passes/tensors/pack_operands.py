"""Copies an operand that the copy engine cannot fetch into aligned scratch memory, if it is used often enough.

    gemm c = dot(a[m, k], f16(w[n, k] * s[n]))   ->   reorder packed[n, k] = f16(w[n, k] * s[n])
                                                      gemm c = dot(a[m, k], packed[n, k])

Left in place, it would be fetched, realigned and converted by the threads once for every tile that uses it. The
chip's `Packing` names the engine, and says from what size on that costs more than the copy.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, ceildiv, product, symbol
from tilekernel.core.records import Scratch
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, replacing
from tilekernel.passes.ir.fusions import build_fusion, fusions_of, read_fusion
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import DEFAULT_BLOCK, Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.instructions import SCALE_BLOCK
from tilekernel.passes.targets.target import CACHE_LINE_BYTES, Packing
from tilekernel.passes.tensors.axes import Axes, length
from tilekernel.passes.tensors.gemm.contraction import Contraction, fusion_of
from tilekernel.passes.tensors.gemm.problem import Problem
from tilekernel.passes.tensors.gemm.scaled_products import all_narrowed, is_plain_scale
from tilekernel.passes.threads.copies.engines import CountedEngine, Engine
from tilekernel.passes.threads.matrix.matrix_unit import Factor, MatrixUnit, Product, fit_product

_TYPICAL_SIDE, _TYPICAL_DEPTH = 128, 64  # of a tile, which shows the type and the order that its operands take in LDS
_WIDEST_BITS = 16  # wider types multiply so slowly that their loads keep up anyway
_MOST_BYTES = 1 << 31
_SOONER_FOR_WEIGHTS = 4  # unpacking them in the loop costs more than loading an operand by threads
_SOONER_FOR_SCALES = 8  # their copy is small, and fetching them a byte at a time halves the speed


def run(unit: Unit) -> None:
    if packing := unit.target.packing:
        for operation in fusions_of(ops.Dot, unit.steps(ops.Fusion)):
            _pack_scales(unit, packing, operation)
        for operation in fusions_of(ops.Dot, unit.steps(ops.Fusion)):
            products = all_narrowed(unit, Contraction.all_of(read_fusion(operation)))
            if any(element.is_packed for element in products[0].elements):
                continue  # scratch memory would hold one code in a byte
            if products[0].statement.schedule.get("via", "auto") in ("auto", packing.engine):
                _pack(unit, packing, operation, products)


def _fit(unit: Unit, found: Contraction) -> tuple[MatrixUnit, Product]:
    sides = zip(found.factors, (found.rows, found.columns))
    lhs, rhs = (Factor(operand.type, _TYPICAL_SIDE, found.is_k_last(unit, operand, rows)) for operand, rows in sides)
    return fit_product(unit, Product(lhs, rhs, _TYPICAL_DEPTH, found.sum, DEFAULT_BLOCK, native=found.is_native))


def _pack(unit: Unit, packing: Packing, operation: Operation, products: Sequence[Contraction]) -> None:
    found, statement = products[0], products[0].statement
    matrix_unit, fitted = _fit(unit, found)
    is_fast = matrix_unit.name == packing.matrix_unit and fitted.lhs.element.bits <= _WIDEST_BITS
    terms = length(statement.axes + found.depth)
    if not (is_fast and found.rows and found.columns):
        return
    problem = Problem.of(unit, products)
    if not unit.expects_at_most(packing.least_terms // (1 if problem.weights is None else _SOONER_FOR_WEIGHTS), terms):
        return
    engine = Engine.of_grid(Scope(unit).within(found.batch), DEFAULT_BLOCK).get(packing.engine)
    factors = {
        (side, operand): factor
        for each in products
        for side, (operand, factor) in enumerate(zip(each.factors, _fit(unit, each)[1].factors))
    }
    copies: dict[tuple[int, st.Expr], tuple[st.Statement, ops.Tensor, Index]] = {}
    widens = _widening_pays(unit, packing, problem)
    for (side, operand), factor in factors.items():
        rows = (found.rows, found.columns)[side]
        outer, inner = (rows, found.depth) if factor.k_last else (found.depth, rows)
        only_moved = operand.type is factor.element and not st.gathers_for(statement.gathers, operand)
        if only_moved and isinstance(operand, st.Access) and (not engine or engine.fetches(operand, outer, inner)):
            continue
        is_coded = found.factors[side] in problem.coded
        if is_coded and not widens:
            continue
        used = st.symbols_through(statement.gathers, operand)
        batch = tuple(axis for axis in found.batch if axis.name in used)
        tensor, nbytes = _aligned_tensor(unit, factor.element, batch + outer, inner)
        uses = length(axis for axis in statement.axes if axis not in batch + rows)
        if not ((is_coded or unit.expects_at_most(packing.least_uses, uses)) and unit.at_most(nbytes, _MOST_BYTES)):
            if not engine or isinstance(engine, CountedEngine):
                continue
            return  # it feeds a pipeline only if it can fetch both
        axes = batch + outer + inner
        target = st.Access(tensor.name, tuple(symbol(axis.name) for axis in axes), (), tensor.element)
        value = operand if operand.type is tensor.element else st.Convert(operand, tensor.element)
        copy = st.Statement(axes, target, value, st.gathers_for(statement.gathers, operand), span=statement.span)
        copies[side, operand] = copy, tensor, nbytes
    if not copies:
        return
    with before(operation):
        for _, tensor, nbytes in copies.values():
            ops.HostStep(Scratch(tensor.name, nbytes)).create()
            tensor.create()
        for (side, _), (copy, _, _) in copies.items():
            build_map(copy)
            which = ("left", "right")[side]
            unit.note(f"the {which} operand is first copied to aligned scratch memory, for via = {packing.engine}")
    packed: dict[tuple[int, st.Expr], st.Expr] = {
        (side, operand): operand if operand.type is factor.element else st.Convert(operand, factor.element)
        for (side, operand), factor in factors.items()
    }
    packed |= {key: copy.target for key, (copy, _, _) in copies.items()}
    with replacing(operation):
        changed = [replace(p, lhs=packed[0, p.lhs], rhs=packed[1, p.rhs]) for p in products]
        build_fusion(fusion_of(changed))


def _widening_pays(unit: Unit, packing: Packing, problem: Problem) -> bool:
    """Whether quantised weights are used so often that unpacking them once beats unpacking them in every tile."""
    if problem.weights is None:
        return False
    uses = length((problem.found.columns, problem.found.rows)[problem.weights])
    return unit.expects_at_most(packing.least_uses_of_weights, uses)


def _pack_scales(unit: Unit, packing: Packing, operation: Operation) -> None:
    """Gives a block-scaled instruction one scale for each block, in rows, if they lie otherwise."""
    products = all_narrowed(unit, Contraction.all_of(read_fusion(operation)))
    found, statement = products[0], products[0].statement
    if not (found.has_coded_scales and len(found.depth) == 1):
        return
    (terms,) = found.depth
    packed: dict[st.Expr | None, st.Expr] = {}
    blocks = st.Axis(unit.fresh("block"), ceildiv(terms.extent, SCALE_BLOCK))
    for scale in dict.fromkeys(each.scale for one in products for each in one.scalings if each.scale):
        used = st.symbols_through(statement.gathers, scale)
        rows = tuple(axis for axis in statement.axes if axis.name in used)
        tensor, nbytes = _aligned_tensor(unit, scale.type, rows, (blocks,))
        uses = length(axis for axis in statement.axes if axis not in rows)
        if is_plain_scale(unit, found, scale) or not (
            unit.expects_at_most(packing.least_terms // _SOONER_FOR_SCALES, length(statement.axes + found.depth))
            and unit.expects_at_most(packing.least_uses // SCALE_BLOCK, uses)
            and unit.at_most(nbytes, _MOST_BYTES)
        ):
            continue
        at = tuple(symbol(axis.name) for axis in rows)
        target = st.Access(tensor.name, (*at, symbol(blocks.name)), (), scale.type)
        value = st.substitute(scale, {terms.name: symbol(blocks.name) * SCALE_BLOCK})
        with before(operation):
            ops.HostStep(Scratch(tensor.name, nbytes)).create()
            tensor.create()
            gathers = st.gathers_for(statement.gathers, scale)
            build_map(st.Statement((*rows, blocks), target, value, gathers, span=statement.span))
        unit.note(f"scales are first copied to scratch memory, in rows with one for each {SCALE_BLOCK} terms")
        packed[scale] = replace(target, at=(*at, symbol(terms.name) // SCALE_BLOCK))
    if packed:
        rescaled = [[replace(each, scale=packed.get(each.scale, each.scale)) for each in p.scalings] for p in products]
        with replacing(operation):
            build_fusion(fusion_of([replace(p, scalings=tuple(each)) for p, each in zip(products, rescaled)]))


def _aligned_tensor(unit: Unit, element: Element, outer: Axes, inner: Axes) -> tuple[ops.Tensor, Index]:
    """Also gives its size in bytes. The `inner` axes together make rows that start at cache lines."""
    per_line = element.count_in(CACHE_LINE_BYTES)
    pitch = ceildiv(length(inner), per_line) * per_line
    strides = [
        product([first, length(axes[k + 1 :])])
        for axes, first in ((outer, pitch), (inner, 1))
        for k in range(len(axes))
    ]
    shape = tuple(axis.extent for axis in outer + inner)
    tensor = ops.Tensor(unit.fresh("packed"), element, shape, tuple(strides), Index.of(0))
    return tensor, element.nbytes(length(outer) * pitch)
