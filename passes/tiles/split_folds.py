"""Lets the waves that share a result of a `tk.fold` meet through LDS.

    tk.fold {sources = ["terms"], reach = "workgroup"}   ->   tk.fold {sources = ["terms"], reach = "wave"}
                                                              lds[r, wave] = partial[r, wave]
                                                              all[r, wave] = lds[r, wave]
                                                              tk.fold {sources = ["all"], reach = "wave"}

Every wave folds all the states, in the same order, so one barrier is enough and all hold the same bits. Where that
would be too many for a thread, each result is folded once, and goes back through LDS.
"""

import math
from collections.abc import Sequence
from typing import Literal

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.maps import build_fold, build_map, read_combiner
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.tiles import whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.folds import LANES_PER_LINE, Folding, layout_for_folding, meeting_lanes
from tilekernel.passes.layout.registers import ThreadLayout

_MOST_STATES = 16


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in ops.Fold.within(grid):
            fold = ops.Fold.of(operation)
            lanes = meeting_lanes(unit.target.wave, block_size(grid))
            folding = Folding(unit.tile(fold.sources[0]).layout, fold.axes, lanes)
            if fold.reach == "workgroup" and folding.groups("wave") > 1:
                combiner = read_combiner(operation)
                with replacing(operation):
                    _split(unit, fold, combiner, folding, block_size(grid))
            elif fold.reach == "workgroup":
                ops.Fold.update(operation, reach="wave")


def _split(unit: Unit, fold: ops.Fold, combiner: st.Combiner, folding: Folding, block: int) -> None:
    results = [unit.tile(name) for name in fold.results]
    groups, last = folding.groups("wave"), len(results[0].shape) - 1
    shape = (*results[0].shape[:-1], groups)

    def tiles(shape: tuple[int, ...], layout: ThreadLayout | None) -> list[ops.Tile]:
        space: Literal["lds", "reg"] = "reg" if layout else "lds"
        made = [ops.Tile(unit.fresh("partial"), space, each.element, shape, thread_layout=layout) for each in results]
        for tile in made:
            tile.create()
        return made

    def fold_in_waves(sources: Sequence[str], axes: tuple[int, ...], targets: list[ops.Tile]) -> list[ops.Tile]:
        build_fold(ops.Fold(tuple(sources), tuple(tile.name for tile in targets), axes, "wave"), combiner)
        return targets

    def exchange(sources: list[ops.Tile], targets: list[ops.Tile]) -> list[str]:
        shared = tiles(sources[0].shape, None)
        for source, target in (*zip(sources, shared), *zip(shared, targets)):
            build_map(st.Statement(*whole(target), whole(source)[1]), layout=source.thread_layout or target.layout)
        return [tile.name for tile in targets]

    partials = fold_in_waves(fold.sources, fold.axes, tiles(shape, folding.result("wave")))
    spread = layout_for_folding(shape, [last], last, groups // math.gcd(groups, LANES_PER_LINE), block)
    once = Folding(spread, (last,), folding.wave)
    if folding.regrouped().registers <= _MOST_STATES or once.groups("wave") > 1:
        fold_in_waves(exchange(partials, tiles(shape, folding.regrouped())), (last,), results)
    else:
        gathered = exchange(partials, tiles(shape, spread))
        exchange(fold_in_waves(gathered, (last,), tiles(results[0].shape, once.result("wave"))), results)
