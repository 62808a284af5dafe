"""Gives a grid's TMA pipelines a producer of their own, which runs ahead of the workgroup's other threads.

    for tile {                       tk.roles
      tk.pipeline                      produce { for tile { for k { take_stage s;  load ring[s] } } }
        produce { load ring[s] }  ->   consume { for tile { for k { take_stage s;  mma ring[s];  release_stage }
        consume { mma ring[s] }                             epilogue } }
      epilogue
    }

The ring outlives the loop, so the next tile's loads overlap this tile's epilogue. `consumers.py` says where a stage is
taken and released.
"""

from dataclasses import replace

from tilekernel.core.index import symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import (
    Operation,
    children,
    find,
    inside,
    move_into,
    substitute,
    uses_within,
)
from tilekernel.passes.ir.names import name_declared
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import RANK
from tilekernel.passes.targets.nvidia.consumers import as_loop, consume_stages
from tilekernel.passes.targets.nvidia.loop_constants import give_rings
from tilekernel.passes.targets.nvidia.ops import ReleaseStage, TakeStage, TensorLoad
from tilekernel.passes.targets.nvidia.producers import Producers, load_of
from tilekernel.passes.targets.nvidia.ptx import WARP, WARPGROUP
from tilekernel.passes.targets.nvidia.registers import AMPLE_REGISTERS, traded_registers
from tilekernel.passes.targets.nvidia.residency import held_registers, on_wgmma, operand_registers
from tilekernel.passes.tiles.residency import SPARE_REGISTERS, spare_lds


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        producers = Producers(unit, grid)
        if not producers.pipelines:
            continue
        block, sums = block_size(grid), held_registers(unit, grid)
        even_share = unit.target.register_limit(block + WARP)
        trade = block % WARPGROUP == 0 and even_share < min(
            sums + operand_registers(unit, grid) + AMPLE_REGISTERS, traded_registers(unit.target, block)[1]
        )
        registers = traded_registers(unit.target, block, sums) if trade else ()
        obstacle = producers.obstacle()
        if block % WARP or block + (WARPGROUP if trade else WARP) > unit.target.max_block:
            obstacle = f"a block of {block} leaves no room for a producer warp"
        elif sums + SPARE_REGISTERS > (registers[1] if registers else even_share):
            obstacle = "a producer would leave the others too few registers"
        obstacle = obstacle or _fit_rings(unit, grid, producers.pipelines)
        if obstacle:
            unit.note(f"the TMA loads do not run ahead: {obstacle}")
            for pipeline in producers.pipelines:
                _run_in_step(pipeline)
        else:
            give_rings(unit, grid, producers.pipelines)
            _split(unit, grid, Producers(unit, grid), registers)
            ops.Grid.update(grid, producers=WARPGROUP if trade else WARP)


def _fit_rings(unit: Unit, grid: Operation, pipelines: list[Operation]) -> str | None:
    """A ring that a producer owns shares its memory with nothing, which may cost stages."""
    while spare_lds(unit, grid) < 0:
        deepest = max(pipelines, key=lambda pipeline: ops.Pipeline.of(pipeline).stages)
        head = ops.Pipeline.of(deepest)
        if head.stages <= 2 or head.keeps_last:
            return "their buffers would not fit beside the other tiles"
        ops.Pipeline.update(deepest, stages=head.stages - 1)
        for name in head.ring:
            unit.update_buffer(name, shape=(head.stages - 1, *unit.tile(name).shape[1:]))
        unit.note(f"a pipeline drops to {head.stages - 1} stages, to fit beside the other tiles")
    if any(ops.Pipeline.of(pipeline).keeps_last for pipeline in pipelines):
        return "their tiles are read after the loop"
    return None


def _run_in_step(pipeline: Operation) -> None:
    head = ops.Pipeline.of(pipeline)
    substitute(as_loop(pipeline), {head.stage: symbol(head.name) % head.stages})


def _split(unit: Unit, grid: Operation, producers: Producers, registers: tuple[int, ...]) -> None:
    cluster, needed = ops.Grid.of(grid).cluster, producers.needed
    shares = {
        copy: cluster if cluster > 1 and producers.can_share(load, RANK, cluster) else 1
        for copy, load in zip(producers.copies, producers.loads)
    }
    rings: list[ops.BarrierRing] = []
    owned: list[str] = []
    for pipeline in producers.pipelines:
        head, operation = ops.Pipeline.of(pipeline), load_of(pipeline)
        copies = tuple(replace(copy, shares=shares[copy]) for copy in TensorLoad.of(operation).copies)
        TensorLoad.update(operation, copies=copies, stage=symbol(head.stage))
        loop, loads = consume_stages(unit, pipeline)
        for load in loads:
            _fence_releases(unit, loop, load)
            unit.update_buffer(load.barriers, shape=(2 * head.stages,))
            rings.append(ops.BarrierRing(load.barriers, head.stages, max(copy.shares for copy in load.copies)))
        owned += head.ring
        needed |= ops.For.of(loop).count.symbols
    owned += [ring.barriers for ring in rings]
    declarations = [operation for operation in ops.Tile.within(grid) if ops.Tile.of(operation).name in owned]
    with inside(grid), grid.location:
        body, roles = children(grid), ops.Roles(tuple(rings), tuple(owned), registers).create()
    move_into(body, roles, 1)
    for declaration in declarations:
        declaration.move_before(roles)
    with inside(roles, 0):
        for operation in children(roles, 1):
            operation.clone()
    _keep_loads(roles, 0, needed)
    for operation in children(roles, 1):
        for load_operation in filter(_is_staged, TensorLoad.within(operation)):
            load_operation.erase()


def _fence_releases(unit: Unit, loop: Operation, load: TensorLoad) -> None:
    readers = find(loop, ops.Read.OP_NAME, ops.LoadOperand.OP_NAME, ops.Mma.OP_NAME)
    # A stage is released once its `wgmma`s have ended, and so have the reads that their operands were unpacked from.
    operands = {ops.Mma.of(each).lhs.tile for each in readers if on_wgmma(unit, each)}
    loads = [each for each in ops.LoadOperand.within(loop) if ops.LoadOperand.of(each).result in operands]
    sources = {name for each in loads for name, _ in uses_within(each)}
    fills = [each for each in ops.Map.within(loop) if uses_within(each)[-1][0] in sources]
    readers = [each for each in readers if each not in loads and each.parent not in fills]
    by_threads = {name for each in readers if not on_wgmma(unit, each) for name, _ in uses_within(each)}
    if any(copy.tile in by_threads for copy in load.copies):
        for operation in ReleaseStage.within(loop.parent):
            if ReleaseStage.of(operation).barriers == load.barriers:
                ReleaseStage.update(operation, fenced=True)


def _is_staged(load: Operation) -> bool:
    return TensorLoad.of(load).stage is not None


def _keep_loads(parent: Operation, region: int, needed: set[str]) -> None:
    """Erases all that the pipelines' loads do not need."""
    for operation in reversed(children(parent, region)):
        if any(map(_is_staged, TensorLoad.within(operation))):
            for inner in range(len(operation.regions)):
                _keep_loads(operation, inner, needed)
        elif not (TakeStage.matches(operation) or name_declared(operation) in needed):
            operation.erase()
