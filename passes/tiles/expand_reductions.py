"""Turns each reduction in a grid into `tk.fold`s, of all terms at once if they fit in registers, and else in a loop.

y[r] = sum(x[r, j])   ->   reg state = 0
                           for turn: reg terms[r, t] = x[r, 4096 * turn + t];  tk.fold terms into state
                           tk.fold state to result
                           y[r] = result[r, 0]
"""

import math

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.folds import TileReduction, reduction_of
from tilekernel.passes.ir.fusions import fusions_of, read_fusion
from tilekernel.passes.ir.limits import restrict_reads
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.folds import layout_for_folding, power_of_two_below
from tilekernel.passes.tensors.axes import length
from tilekernel.passes.tensors.reductions.orientation import TERMS_PER_THREAD, Orientation, is_invariant


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in fusions_of(ops.Reduce, ops.Fusion.within(grid)):
            fusion, unordered = read_fusion(operation), ops.Fusion.of(operation).unordered
            with replacing(operation):
                scope = Scope.of_grid(unit, grid).within(fusion.axes)
                parts = _reduce(scope, fusion.producers[0], block_size(grid))
                results = {each.target.buffer: parts[reduction_of(each).part] for each in fusion.producers}
                for consumer in fusion.consumers:
                    build_map(consumer.reading(results), unordered=unordered)


def _reduce(scope: Scope, statement: st.Statement, block: int) -> list[st.Expr]:
    reduced = reduction_of(statement).axes
    terms, room = length(reduced).constant, TERMS_PER_THREAD * block // length(statement.axes).offset
    named = ({axis.name for axis in reduced} & st.symbols_of(read) and read for read in statement.reads())
    if terms and not is_invariant(statement) and any(read and scope.unit.space(read.buffer) == "reg" for read in named):
        # The terms are in registers already, and are folded as they lie.
        return TileReduction(scope, statement, statement.axes + reduced, reduced, None).at_once(statement, ())
    orientation = Orientation.of(scope.unit, statement)
    flat, is_short = orientation.flattened(reduced, [statement]), False
    chunk = max(power_of_two_below(room), flat.run)
    if flat.length.constant:
        is_short = flat.length.constant <= chunk
        chunk = flat.length.constant if is_short else chunk
    term = st.Axis(scope.unit.fresh("term"), Index.of(chunk))
    axes = (*statement.axes, term)
    fastest = axes.index(orientation.axis) if orientation.axis in statement.axes else len(axes) - 1
    extents = [axis.extent.offset for axis in axes]
    width = math.gcd(orientation.width, extents[fastest])
    layout = layout_for_folding(extents, [len(axes) - 1], fastest, width, block)
    reduction, turn = TileReduction(scope, statement, axes, [term], layout), scope.unit.fresh("turn")
    number = symbol(term.name) + (0 if is_short else symbol(turn) * chunk)
    limits = flat.limits(number) + ([] if flat.length % chunk == 0 else [flat.length - 1 - number])
    placed = restrict_reads(statement.substitute(flat.positions(number)), limits)
    if is_short:
        return reduction.at_once(placed, limits)
    reduction.begin()
    with ops.For(turn, ceildiv(flat.length, chunk), independent=True).build():
        reduction.add(placed, limits)
    return reduction.end()
