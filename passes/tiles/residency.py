"""What a workgroup takes of its compute unit's LDS and registers, and so how many fit on one."""

from collections import defaultdict
from collections.abc import Iterable

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.tiles import dense_bytes, tile_bytes
from tilekernel.passes.ir.unit import Unit

SPARE_REGISTERS = 32  # the least that a thread needs besides its accumulators


def tile_registers(unit: Unit, names: Iterable[str]) -> int:
    """The registers that some register tiles take in a thread."""
    return sum(tile.element.nbytes(tile.layout.registers) for tile in map(unit.tile, names)) // 4


def sum_registers(unit: Unit, products: Iterable[Operation]) -> int:
    """Those of the accumulators of some `tk.mma`s. Those of one loop are live together."""
    by_parent: dict[Operation, set[str]] = defaultdict(set)
    for operation in products:
        by_parent[operation.parent].add(ops.Mma.of(operation).acc)
    return max((tile_registers(unit, names) for names in by_parent.values()), default=0)


def spare_lds(unit: Unit, grid: Operation, residents: int = 1) -> int:
    """The bytes that each of so many workgroups on a unit has left, if no two of its tiles share memory."""
    tiles = [tile for tile in map(ops.Tile.of, ops.Tile.within(grid)) if tile.space == "lds"]
    sizes = [tile_bytes(tile) if tile.lds_layout else dense_bytes(tile) for tile in tiles]
    alignment, shared = max((tile.alignment for tile in tiles), default=1), unit.target.compute_unit
    return shared.lds_bytes // residents - shared.reserved_bytes - sum(size + -size % alignment for size in sizes)


def residents(unit: Unit, grid: Operation, threads: int, sums: int, further_bytes: int = 0) -> int:
    """How many workgroups fit, at least 1, if each thread has `sums` registers of accumulators."""
    count = 1
    while (
        spare_lds(unit, grid, count + 1) >= further_bytes
        and unit.target.register_limit((count + 1) * threads) >= sums + SPARE_REGISTERS
    ):
        count += 1
    return count
