"""What a workgroup takes of its SM's LDS and registers, and so how many fit on one."""

import math

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.tiles import tile_bytes
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia.ptx import WARP
from tilekernel.passes.targets.nvidia.registers import SPARE_REGISTERS
from tilekernel.passes.targets.nvidia.wgmma import Wgmma
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit


def on_wgmma(unit: Unit, operation: Operation) -> bool:
    return ops.Mma.matches(operation) and isinstance(MatrixUnit.of(unit, ops.Mma.of(operation)), Wgmma)


def sum_registers(unit: Unit, grid: Operation) -> int:
    """Of the largest accumulator, in each thread."""
    layouts = [unit.tile(ops.Mma.of(op).acc).thread_layout for op in ops.Mma.within(grid) if on_wgmma(unit, op)]
    return max((layout.registers for layout in layouts if layout), default=0)


def _lds_bytes(grid: Operation) -> int:
    """If no two tiles share memory. A ring's mbarriers fit in what alignment leaves."""
    tiles = [tile for tile in map(ops.Tile.of, ops.Tile.within(grid)) if tile.space == "lds"]
    sizes = [tile_bytes(tile) if tile.lds_layout else tile.element.nbytes(math.prod(tile.shape)) for tile in tiles]
    return sum(size + -size % max(tile.alignment for tile in tiles) for size in sizes)


def spare_lds(unit: Unit, grid: Operation, residents: int = 1) -> int:
    shared = unit.target.compute_unit
    return shared.lds_bytes // residents - shared.reserved_bytes - _lds_bytes(grid)


def residents(unit: Unit, grid: Operation, further_bytes: int) -> int:
    """Of workgroups with a producer warp and that much more LDS. At least 1."""
    count, registers, threads = 1, sum_registers(unit, grid) + SPARE_REGISTERS, block_size(grid) + WARP
    while (
        spare_lds(unit, grid, count + 1) >= further_bytes
        and unit.target.register_limit((count + 1) * threads) >= registers
    ):
        count += 1
    return count
