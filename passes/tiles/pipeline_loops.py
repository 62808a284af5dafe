"""Makes a pipeline of each loop whose copies into LDS can run ahead, if it has `stages` or feeds a product.

    lds t: f16[64, 32]                   lds t: f16[2, 64, 32]
    for k with stages = 2 {       ->     tk.pipeline {name = "k", stage = "s", stages = 2, ring = ["t"]}
      copy t = a[i:+64, k:+32]             produce { copy t[s] = a[i:+64, k:+32] }
      ... = t                              consume { ... = t[s] }
    }

A copy runs ahead only if it is the iteration's first use of the tile and its only write, overwrites all of it, and
reads nothing that the loop writes. The `let`s that it needs go with it.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import is_read_after, iterations_are_apart, overwrites
from tilekernel.passes.ir.dialect import (
    Operation,
    after,
    before,
    children,
    find,
    inside,
    move_into,
    read,
    span_of,
    uses_within,
)
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.names import name_declared, rename, scalars_for
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import dense_bytes, whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tiles.rings import in_ring, index_rings


def run(unit: Unit) -> None:
    for operation in unit.steps(ops.Grid):
        if loops := list(filter(_is_wanted, ops.For.within(operation))):
            grid = _Grid(unit, operation)
            for loop in reversed(loops):
                _Former(grid, loop).run()


def _is_wanted(loop: Operation) -> bool:
    return "stages" in ops.For.of(loop).schedule or any(map(ops.Mma.matches, children(loop)))


class _Grid:
    """What the loops of one grid all ask about it, kept up to date as they become pipelines."""

    def __init__(self, unit: Unit, operation: Operation) -> None:
        self.unit, self.scope = unit, Scope.of_grid(unit, operation)
        self.independent, self.block = ops.Grid.of(operation).independent, block_size(operation)
        self.uses = _count_uses(operation)
        tiles = map(ops.Tile.of, ops.Tile.within(operation))
        self.lds_bytes = sum(dense_bytes(tile) for tile in tiles if tile.space == "lds")
        # By tile, and by pipeline that has a ring in its place: whether the tile is read after that.
        self.read_after: dict[str, dict[Operation, bool]] = defaultdict(dict)


class _Former:
    def __init__(self, grid: _Grid, loop: Operation) -> None:
        self.unit, self.scope, self.grid, self.loop = grid.unit, grid.scope, grid, loop
        self.head, self.body = ops.For.of(loop), children(loop)
        if not (self.head.independent or grid.independent):
            self.head = replace(self.head, independent=iterations_are_apart(self.scope, loop))
        self.uses = [uses_within(operation) for operation in self.body]

    def run(self) -> None:
        producers = {
            tile: operation for number, operation in enumerate(self.body) if (tile := self._tile_produced(number))
        }
        stages = self.head.schedule.get("stages") or self._default_stages(producers)
        assert isinstance(stages, int)
        if stages == 1 and not self._prefetches(list(producers.values())):
            return
        span = span_of(self.loop)
        where = f"line {span.line}: " if span else ""
        if not producers:
            self.unit.note(f"{where}the loop is not pipelined, as none of its copies into LDS can run ahead")
            return
        depth = f"{stages} stages" if stages > 1 else "1 stage: the next tiles wait in registers"
        self.unit.note(f"{where}the loop is pipelined, with {depth}")
        self._form(producers, stages)

    def _tile_produced(self, number: int) -> str | None:
        operation, uses = self.body[number], self.uses[number]
        if not ops.Map.matches(operation) or self.unit.space(tile := uses[-1][0]) != "lds":
            return None
        others = [(k, how) for k, each in enumerate(self.uses) for name, how in each if name == tile and k != number]
        if any(k < number or how != "read" for k, how in others) or not overwrites(self.scope, operation, tile):
            return None
        sources = {name for op in [operation, *scalars_for([operation], self.body)] for name, _ in uses_within(op)} - {
            tile
        }
        from_global = any(self.unit.space(name) == "global" for name, _ in uses)
        return tile if from_global and all(self._is_unchanged(name, number) for name in sources) else None

    def _is_unchanged(self, name: str, number: int) -> bool:
        """Whether op `number` of the body would read the same from a buffer some iterations earlier."""
        buffer = self.unit.buffer(name)
        # Between independent iterations, only what the same iteration wrote before could matter.
        uses = self.uses[:number] if self.head.independent and isinstance(buffer, ops.Tensor) else self.uses
        written = {used for each in uses for used, how in each if how != "read"}
        if isinstance(buffer, ops.Tile):
            declared = any(ops.Tile.matches(op) and ops.Tile.of(op).name == name for op in self.body)
            return buffer.space == "lds" and name not in written and not declared
        if self.grid.independent or all(self.unit.space(used) != "global" for used in written):
            return True
        return not (name in written or buffer.volatile or self.unit.may_alias())

    def _prefetches(self, producers: list[Operation]) -> bool:
        """With one buffer, a product can still hide the next loads if they go to registers."""
        vias = {ops.Map.of(operation).schedule.get("via", "auto") for operation in producers}
        return any(map(ops.Mma.matches, self.body)) and vias <= {"auto", "vector"}

    def _default_stages(self, ring: dict[str, Operation]) -> int:
        """As many stages as pay on the target and are sure to fit."""
        # A register tile that a map of the loop touches may yet need a trip through LDS.
        mapped = {name for operation in ops.Map.within(self.loop) for name, _ in uses_within(operation)}
        filled = {name for name in mapped if self.unit.space(name) == "reg"}
        sizes, mmas = {name: dense_bytes(self.unit.tile(name)) for name in filled}, ops.Mma.within(self.loop)
        # The tiles of a chain of products share one layout, so a trip is the exception there.
        is_chain = any(ops.Mma.of(operation).lhs.tile in filled for operation in mmas)
        sums = {ops.Mma.of(operation).acc for operation in mmas}
        spilled = max((sizes[name] for name in filled - sums), default=0) if is_chain else sum(sizes.values())
        spare = self.unit.target.lds_bytes - self.grid.lds_bytes - spilled
        each = sum(dense_bytes(self.unit.tile(name)) for name in ring)
        target = self.unit.target
        stages = min(1 + max(spare, 0) // max(each, 1), target.stages)
        if is_chain and self.grid.block <= target.wave * target.compute_unit.simds:
            # A lone wave on a SIMD has nobody to hide its vector work behind, so a second workgroup must fit.
            stages = min(stages, max(1 + (spare + spilled - target.lds_bytes // 2) // max(each, 1), 2))
        elif not is_chain and self._is_better_shared(list(ring.values()), (stages - 1) * each):
            stages = 1
        return stages

    def _is_better_shared(self, producers: list[Operation], further_bytes: int) -> bool:
        """Whether loads go through registers anyway, and further buffers would keep a second workgroup off the unit."""
        target, used = self.unit.target, self.grid.lds_bytes
        has_engine = MAX_ACCESS_BYTES in target.lane_bytes or "tdm" in target.engines
        crowds = used <= target.compute_unit.lds_bytes // 2 < used + further_bytes
        return crowds and not has_engine and self._prefetches(producers)

    def _form(self, producers: dict[str, Operation], stages: int) -> None:
        unit, head, stage = self.unit, self.head, self.unit.fresh("stage")
        tiles, own = {name: unit.tile(name) for name in producers}, _count_uses(self.loop)
        shared = [name for name in producers if self.grid.uses[name] > own[name]]
        live = [name for name in shared if is_read_after(self.scope, self.loop, name, self.grid.read_after[name])]
        rings = {name: self._declare_ring(tile, stages, name in shared) for name, tile in tiles.items()}
        self.scope.bounds[stage] = Index.of(stages)
        index_rings(self.loop, rings, symbol(stage))
        with before(self.loop):
            ring = tuple(each.name for each in rings.values())
            pipeline = ops.Pipeline(head.name, head.count, stage, stages, ring, head.independent, bool(live)).create()
        scalars = scalars_for(producers.values(), self.body)
        with inside(pipeline):
            for operation in scalars:
                self.grid.uses.update(_count_uses(operation.clone().operation))
        move_into(list(producers.values()), pipeline)
        names = {name: unit.fresh(name) for name in map(str, map(name_declared, scalars))}
        for operation in children(pipeline):
            rename(operation, names)
        move_into(children(self.loop), pipeline, 1)
        self.loop.erase()
        for name in shared:
            self.grid.uses[name] -= own[name] - (name in live)
            self.grid.read_after[name][pipeline] = name in live
        for name in live:
            with after(pipeline), ops.If(at_least(head.count, 1)).build():
                _copy_out(rings[name], (head.count - 1) % stages, tiles[name])

    def _declare_ring(self, tile: ops.Tile, stages: int, shared: bool) -> ops.Tile:
        """The ring takes the place of the tile, unless that is `shared` with the code outside the loop."""
        self.grid.lds_bytes += dense_bytes(tile) * (stages if shared else stages - 1)
        # A layout covers the last two axes, so a tile of one row keeps the stage out of them.
        shape = (stages, *[1] * (2 - len(tile.shape)), *tile.shape)
        ring = replace(tile, name=self.unit.fresh(tile.name) if shared else tile.name, shape=shape)
        if shared:
            with before(self.loop):
                ring.create()
        else:
            self.unit.declaration(tile.name).move_before(self.loop)
            self.unit.update_buffer(tile.name, shape=shape)
        return ring


def _count_uses(root: Operation) -> Counter[str]:
    return Counter(name for op in map(read, find(root)) if op for name, _ in op.uses())


def _copy_out(ring: ops.Tile, stage: Index, tile: ops.Tile) -> None:
    axes, target = whole(tile)
    build_map(st.Statement(axes, target, st.Access(ring.name, in_ring(ring, stage, target.at), (), tile.element)))
