"""Hands the producer the factors that are loaded once ahead of a pipeline, such as attention's Q.

    t = q[i]                     tk.pipeline {count = 1, ring = ["t"]}
    tk.pipeline { ... t }   ->     produce { tk.tensor_load t[s] }
                                   consume { tk.pipeline { ... t[s] } }

A persistent workgroup then finds the next tile's factor waiting.
"""

from dataclasses import replace

from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, move_into, uses_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import tile_bytes
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia.ops import Copy, TensorLoad
from tilekernel.passes.targets.nvidia.producers import Producers
from tilekernel.passes.targets.nvidia.ptx import WARP
from tilekernel.passes.targets.nvidia.staging import SLOT_BYTES
from tilekernel.passes.targets.nvidia.tensor_maps import describe_copy
from tilekernel.passes.targets.nvidia.tma import declare_barriers
from tilekernel.passes.tiles.residency import spare_lds
from tilekernel.passes.tiles.rings import index_rings

_BARRIERS_BYTES = 2048  # what the further mbarriers may take of LDS, with their alignment


def give_rings(unit: Unit, grid: Operation, pipelines: list[Operation]) -> None:
    for pipeline in pipelines:
        if spare_lds(unit, grid) >= _BARRIERS_BYTES and (copies := _constants(unit, grid, pipeline)):
            _wrap(unit, grid, pipeline, copies)


def _constants(unit: Unit, grid: Operation, pipeline: Operation) -> dict[Operation, Copy]:
    """The maps before the pipeline that a producer could carry out, and whose tiles only its products read."""
    products = ops.Mma.within(pipeline)
    factors = {each.tile for mma in map(ops.Mma.of, products) for each in (mma.lhs, mma.rhs)}
    siblings = [view.operation for view in pipeline.block]
    found: dict[Operation, Copy] = {}
    for operation in filter(ops.Map.matches, siblings[: siblings.index(pipeline)]):
        statement = read_map(operation)
        name = statement.target.buffer
        if name not in factors or unit.space(name) != "lds" or statement.schedule.get("via", "auto") != "auto":
            continue
        copy = describe_copy(Scope.of_grid(unit, grid), statement)
        if copy and not copy.at and _is_used_only_by(grid, name, [operation, *products]):
            producers = Producers(unit, grid)
            producers.loads.append(producers.load_for(operation, copy))
            found |= {} if producers.obstacle() else {operation: copy}
    return found


def _is_used_only_by(parent: Operation, name: str, users: list[Operation]) -> bool:
    inner = (view.operation for region in parent.regions for view in region.blocks[0])
    others = [each for each in inner if each not in users and name in dict(uses_within(each))]
    return all(len(each.regions) and _is_used_only_by(each, name, users) for each in others)


def _wrap(unit: Unit, grid: Operation, pipeline: Operation, copies: dict[Operation, Copy]) -> None:
    tiles, stage = [unit.tile(copy.tile) for copy in copies.values()], unit.fresh("stage")
    staging = block_size(grid) // WARP * SLOT_BYTES
    has_room = spare_lds(unit, grid) >= sum(map(tile_bytes, tiles)) + staging + _BARRIERS_BYTES
    stages = 2 if has_room and pipeline.parent != grid else 1
    for tile in tiles:
        unit.update_buffer(tile.name, shape=(stages, *tile.shape))
    index_rings(pipeline, {tile.name: unit.tile(tile.name) for tile in tiles}, symbol(stage))
    with before(pipeline):
        barriers, ring = declare_barriers(unit), tuple(tile.name for tile in tiles)
        with ops.Pipeline(unit.fresh("once"), Index.of(1), stage, stages, ring, independent=True).build() as once:
            TensorLoad(tuple(replace(copy, at=(symbol(stage),)) for copy in copies.values()), barriers).create()
    move_into([pipeline], once, 1)
    for operation, copy in copies.items():
        unit.note(f"the producer takes over the copy of {copy.view.buffer.partition('.')[0]} to LDS, via tdm")
        operation.erase()
