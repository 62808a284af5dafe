"""Gives each LDS tile an address. Tiles that are never live together share memory.

tk.tile {name = "t", ...}   ->   tk.tile {name = "t", lds_address = 4096, ...}
"""

import itertools
from collections.abc import Iterator

from tilekernel.core.errors import CompileError
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, span_of, uses_within
from tilekernel.passes.ir.tiles import lds_footprint, tile_bytes
from tilekernel.passes.ir.unit import Unit


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        lives: dict[str, tuple[int, int]] = {}
        _find_lives(grid, itertools.count(), lives)
        placed: list[tuple[int, int, str]] = []
        for name, (first, last) in lives.items():
            tile, address = unit.tile(name), 0
            for start, stop, other in sorted(placed):
                if lives[other][0] <= last and first <= lives[other][1] and start < address + tile_bytes(tile):
                    address = max(address, stop + -stop % tile.alignment)
            placed.append((address, address + tile_bytes(tile), name))
            unit.update_buffer(name, lds_address=address)
        if (needed := lds_footprint(grid)[0]) > unit.target.lds_bytes:
            sizes = ", ".join(f"{name.partition('.')[0]}: {stop - start}" for start, stop, name in placed)
            raise CompileError(
                f"this needs {needed} bytes of LDS ({sizes}), and {unit.target.name} has {unit.target.lds_bytes} "
                "for a workgroup; use smaller tiles or fewer stages",
                span_of(grid),
            )


def _find_lives(parent: Operation, clock: Iterator[int], lives: dict[str, tuple[int, int]]) -> None:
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
