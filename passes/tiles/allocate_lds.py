"""Gives each LDS tile an address. Tiles that are never live together share memory.

    tk.tile {name = "t", ...}   ->   tk.tile {name = "t", lds_address = 4096, ...}

The declarations move to the start of the grid, as a transfer may outlast the block that declared its tile.
"""

import itertools
from collections.abc import Iterator

from tilekernel.core.errors import CompileError
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, span_of, uses_within
from tilekernel.passes.ir.tiles import lds_footprint, tile_bytes
from tilekernel.passes.ir.unit import Unit

_Lives = dict[str, tuple[int, int]]  # when each tile is first and last used


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        declarations = [operation for operation in ops.Tile.within(grid) if ops.Tile.of(operation).space == "lds"]
        if declarations:
            lives: _Lives = {}
            _find_lives(grid, itertools.count(), lives)
            _allocate(unit, grid, dict(sorted(lives.items(), key=lambda item: item[1][0])))
        for operation in reversed(declarations):
            if operation != (first := grid.regions[0].blocks[0].operations[0].operation):
                operation.move_before(first)


def _allocate(unit: Unit, grid: Operation, lives: _Lives) -> None:
    """Gives each tile in turn the lowest address that is free. `lives` is in the order of first use."""
    live: list[tuple[int, int, str]] = []
    for name, (first, _) in lives.items():
        tile, address = unit.tile(name), 0
        size = tile_bytes(tile)
        live = sorted(each for each in live if lives[each[2]][1] >= first)
        for start, stop, _ in live:
            if start < address + size:
                address = max(address, stop + -stop % tile.alignment)
        live.append((address, address + size, name))
        unit.update_buffer(name, lds_address=address)
    if (needed := lds_footprint(grid)[0]) > unit.target.lds_bytes:
        sizes = ", ".join(f"{name.partition('.')[0]}: {tile_bytes(unit.tile(name))}" for name in lives)
        raise CompileError(
            f"this needs {needed} bytes of LDS ({sizes}), and {unit.target.name} has {unit.target.lds_bytes} "
            "for a workgroup; use smaller tiles or fewer stages",
            span_of(grid),
        )


def _find_lives(parent: Operation, clock: Iterator[int], lives: _Lives) -> None:
    """A tile lives from the first to the last op that uses it, among those in the block that declares it."""
    for region in range(len(parent.regions)):
        declared = set()
        for operation in children(parent, region):
            if ops.Tile.matches(operation) and (tile := ops.Tile.of(operation)).space == "lds":
                declared.add(tile.name)
            start = next(clock)
            if not ops.Map.matches(operation):
                _find_lives(operation, clock, lives)
            stop = next(clock)
            for name, _ in uses_within(operation) if declared else ():
                if name in declared:
                    lives[name] = lives.get(name, (start, stop))[0], stop
