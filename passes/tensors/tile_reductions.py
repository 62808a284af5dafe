"""Gives each whole-tensor reduction a grid, in which a workgroup has a few of the results.

y[m] = log(sum(x[m, j]))   ->   grid i in 0:M:4 { y[i:+4][r] = log(sum(x[i:+4][r, j])) }
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.fusions import Fusion, build_fusion, fusions_of, read_fusion
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import is_dense, length, unflattened
from tilekernel.passes.tensors.moves.grids import LAUNCH_KEYS, on_tile

# Results in a tile: few where the terms of one lie side by side, and else enough for loads to be coalesced.
_ROWS = 4
_COLUMNS = 64


def run(unit: Unit) -> None:
    for operation in fusions_of(ops.Reduce, unit.steps(ops.Fusion)):
        with replacing(operation):
            _tile(unit, read_fusion(operation))


def _tile(unit: Unit, fusion: Fusion) -> None:
    producer, results = fusion.producers[0], length(fusion.axes)
    along_rows = any(is_dense(unit, read, axis) for read in producer.reads() for axis in fusion.reduction.axes)
    size = min(_ROWS if along_rows else _COLUMNS, results.constant or _COLUMNS)
    tile, point = st.Axis(unit.fresh("tile"), ceildiv(results, size)), st.Axis("result.id", Index.of(size))
    number = symbol(tile.name) * size + symbol(point.name)
    positions, limits = unflattened(number, fusion.axes), [results - 1 - number]
    unit.note(f"a reduction has {size} results in each workgroup")

    def place(statement: st.Statement) -> st.Statement:
        placed = on_tile(statement, [point], positions, limits)
        return replace(placed, target=statement.target) if isinstance(statement.value, st.Reduce) else placed

    schedule = {key: value for key, value in fusion.consumers[0].schedule.items() if key in LAUNCH_KEYS}
    with ops.Grid((tile,), schedule, independent=True).build():
        build_fusion(fusion.map_statements(place), unordered=not all(map(writes_each_place_once, fusion.consumers)))
