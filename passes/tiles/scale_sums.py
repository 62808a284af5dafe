"""Takes block scales out of the operands of a grid's products, unless a matrix instruction will apply them.

    acc += dot(a[m, k] * sa[m, k // 128], b[n, k])   ->   for each run of 128 terms:  reg scale[m] = sa[m, run]
                                                                                      acc += dot(a, b) * scale[m]

`tensors/gemm/scaled_products.py` chooses. The scales are loaded first, so that the product hides their latency.
"""

import math
from dataclasses import replace
from functools import reduce

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.fusions import build_fusion, fusions_of, read_fusion
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import clear
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes, length, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction, End
from tilekernel.passes.tensors.gemm.scaled_products import MOST_RUNS, has_room_for_partial_sums, narrowed, times

F32 = Element.F32


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in fusions_of(ops.Dot, ops.Fusion.within(grid)):
            found, block = Contraction.of(read_fusion(operation)), block_size(grid)
            sum_bytes = found.sum.nbytes(length(found.rows + found.columns).offset)
            fits = not found.batch and has_room_for_partial_sums(unit.target, sum_bytes, block)
            narrow = narrowed(unit, found, block, may_scale_sums=fits)
            if narrow is found or narrow.has_coded_scales:
                continue
            scope = Scope.of_grid(unit, grid).within(found.statement.axes)
            with replacing(operation):
                if not narrow.scalings:
                    build_fusion(narrow.fusion())
                elif narrow.run >= (length(narrow.depth).constant or math.inf):
                    _scale_once(scope, narrow, narrow.scales_at(Index.of(0)))
                else:
                    _scale_each_run(scope, narrow)


def _scale_once(scope: Scope, found: Contraction, scales: list[st.Expr]) -> None:
    """Builds the product of the bare values, with an epilogue that first multiplies each sum by `scales`."""
    result = replace(found.result, type=Element.I32 if found.lhs.type is Element.I8 else F32)
    if not (found.accumulates() and scope.unit.space(found.statement.target.buffer) == "reg"):
        scales = [_loaded(scope, found.statement, scale) for scale in scales]
    factor = reduce(times, scales)
    scaled = times(st.as_type(result, F32), factor)
    statement = found.statement.reading({result.buffer: scaled})
    build_fusion(replace(found, statement=statement, result=result, scalings=()).fusion())


def _scale_each_run(scope: Scope, found: Contraction) -> None:
    unit, statement = scope.unit, found.statement
    read = {access.buffer for operand in found.operands for access in found.reads(operand)}
    sums, axes = statement.target, statement.axes
    if not (found.accumulates() and unit.space(sums.buffer) == "reg" and sums.buffer not in read):
        axes = found.rows + found.columns
        sums = _register_tile(unit, "total", axes)
        clear(unit.tile(sums.buffer))
    value = st.Apply("add", (sums, found.result), F32)
    adding = replace(found, statement=replace(statement, axes=axes, target=sums, value=value, combine=None))
    count = ceildiv(length(found.depth), found.run)
    # Unrolled, the runs' loads can join a pipeline. Operands that are in tiles already would only take more LDS.
    if (count.constant or math.inf) <= MOST_RUNS and all(unit.space(name) == "global" for name in read):
        for number in range(count.offset):
            _add_run(scope, adding, Index.of(number))
    else:
        with ops.For(name := unit.fresh("run"), count).build():
            _add_run(scope, adding, symbol(name))
    if sums != statement.target:
        build_map(found.epilogue(sums))


def _add_run(scope: Scope, found: Contraction, number: Index) -> None:
    term, start = st.Axis(scope.unit.fresh("term"), Index.of(found.run)), number * found.run
    position = start + symbol(term.name)
    end = End(found.depth, position) if length(found.depth) % found.run != 0 else None
    parts = [found.part(factor, unflattened(position, found.depth), None, end) for factor in found.factors]
    gathers = {gather.name: gather for gather in (*found.statement.gathers, *parts[0][1], *parts[1][1])}
    result = replace(found.result, buffer=scope.unit.fresh("sum"))
    adding = replace(found.statement.reading({found.result.buffer: result}), gathers=tuple(gathers.values()))
    one_run = replace(found, statement=adding, result=result, lhs=parts[0][0], rhs=parts[1][0], depth=(term,))
    _scale_once(scope, one_run, found.scales_at(start))


def _loaded(scope: Scope, statement: st.Statement, scale: st.Expr) -> st.Expr:
    """Builds a register tile of a scale, over the axes that it moves with."""
    scale = st.transform(scale, lambda node: st.map_own_indices(node, scope.simplify))
    names = st.symbols_through(statement.gathers, scale)
    axes = tuple(axis for axis in statement.axes if axis.name in names)
    held = _register_tile(scope.unit, "scale", axes)
    schedule = {key: value for key, value in statement.schedule.items() if key in ("math", "reduce")}
    build_map(st.Statement(axes, held, scale, st.gathers_for(statement.gathers, scale), None, schedule, statement.span))
    return held


def _register_tile(unit: Unit, stem: str, axes: Axes) -> st.Access:
    tile = ops.Tile(unit.fresh(stem), "reg", F32, tuple(axis.extent.offset for axis in axes))
    tile.create()
    return st.Access(tile.name, tuple(symbol(axis.name) for axis in axes), (), F32)
