"""Lets the waves that share a result of a `tk.fold` meet through LDS.

    tk.fold {sources = ["terms"], reach = "workgroup"}   ->   tk.fold {sources = ["terms"], reach = "wave"}
                                                              lds[r, wave] = partial[r, wave]
                                                              all[r, wave] = lds[r, wave]
                                                              tk.fold {sources = ["all"], reach = "wave"}

Every wave folds all the states, in the same order, so one barrier is enough and all hold the same bits.
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.maps import build_fold, build_map, read_combiner
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.tiles import whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.folds import Folding, meeting_lanes


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in ops.Fold.within(grid):
            fold = ops.Fold.of(operation)
            lanes = meeting_lanes(unit.target.wave, block_size(grid))
            folding = Folding(unit.tile(fold.sources[0]).layout, fold.axes, lanes)
            if fold.reach == "workgroup" and folding.groups("wave") > 1:
                combiner = read_combiner(operation)
                with replacing(operation):
                    _split(unit, fold, combiner, folding)
            elif fold.reach == "workgroup":
                ops.Fold.update(operation, reach="wave")


def _split(unit: Unit, fold: ops.Fold, combiner: st.Combiner, folding: Folding) -> None:
    shape = (*unit.tile(fold.results[0]).shape[:-1], folding.groups("wave"))
    own, regrouped = folding.result("wave"), folding.regrouped()
    partials, shared, gathered = (
        [ops.Tile(unit.fresh("partial"), "reg", p.type, shape, thread_layout=own) for p in combiner.identity],
        [ops.Tile(unit.fresh("partial"), "lds", p.type, shape) for p in combiner.identity],
        [ops.Tile(unit.fresh("partial"), "reg", p.type, shape, thread_layout=regrouped) for p in combiner.identity],
    )
    for tile in partials + shared + gathered:
        tile.create()
    build_fold(replace(fold, results=tuple(tile.name for tile in partials), reach="wave"), combiner)
    for sources, targets, layout in ((partials, shared, own), (shared, gathered, regrouped)):
        for source, target in zip(sources, targets):
            build_map(st.Statement(*whole(target), whole(source)[1]), layout=layout)
    names = tuple(tile.name for tile in gathered)
    build_fold(replace(fold, sources=names, axes=(len(shape) - 1,), reach="wave"), combiner)
