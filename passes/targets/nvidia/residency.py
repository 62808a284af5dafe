"""What a workgroup with a producer warp takes of its SM."""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia.ptx import WARP
from tilekernel.passes.targets.nvidia.staging import SLOT_BYTES
from tilekernel.passes.targets.nvidia.wgmma import Wgmma
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit
from tilekernel.passes.tiles.residency import residents, sum_registers


def on_wgmma(unit: Unit, operation: Operation) -> bool:
    return ops.Mma.matches(operation) and isinstance(MatrixUnit.of(unit, ops.Mma.of(operation)), Wgmma)


def may_stay_in_flight(unit: Unit, operation: Operation) -> bool:
    """Whether it is a product that can be left in flight."""
    return on_wgmma(unit, operation) and not Wgmma(unit).promotes(ops.Mma.of(operation))


def held_registers(unit: Unit, grid: Operation) -> int:
    """The registers that sums take in each thread, with those that are on their way to be promoted."""
    wgmma, products = Wgmma(unit), ops.Mma.within(grid)
    promoting = [op for op in products if on_wgmma(unit, op) and not may_stay_in_flight(unit, op)]
    parts = (
        groups.held(promoted=True) - groups.registers for groups in map(wgmma.warpgroups, map(ops.Mma.of, promoting))
    )
    return sum_registers(unit, products) + max(parts, default=0)


def wgmma_registers(unit: Unit, grid: Operation) -> int:
    """The registers that the accumulators of a loop of `wgmma` take in each thread."""
    return sum_registers(unit, (operation for operation in ops.Mma.within(grid) if on_wgmma(unit, operation)))


def operand_registers(unit: Unit, grid: Operation) -> int:
    """The registers that the largest left factor of a `wgmma` takes, of those that it does not read from LDS."""
    tiles = (unit.tile(ops.Mma.of(each).lhs.tile) for each in ops.Mma.within(grid) if on_wgmma(unit, each))
    return max((tile.element.nbytes(tile.layout.registers) // 4 for tile in tiles if tile.space == "reg"), default=0)


def residents_with_producer(unit: Unit, grid: Operation) -> int:
    """How many workgroups fit on an SM, each with a producer warp and one staging slot for each other warp."""
    block = block_size(grid)
    return residents(unit, grid, block + WARP, held_registers(unit, grid), block // WARP * SLOT_BYTES)
