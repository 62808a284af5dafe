"""Pads or swizzles each LDS tile, choosing the layout under which its actual accesses take the fewest cycles.

tk.tile {shape = [64, 64]}   ->   tk.tile {shape = [64, 64], lds_layout = {granule = 8, phases = 8}}
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, find
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.bank_conflicts import Probe, cycles
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.threads.copies.engines import Engine
from tilekernel.passes.threads.copies.transfers import Transfer, transfer_of
from tilekernel.passes.tiles.lds_probes import PROBES
from tilekernel.passes.tiles.residency import spare_lds

# Rows for each phase, and twists. The later ones are for reads that take rows in fours, eight apart.
_TWISTS = ((1, 1), (2, 1), (2, 2), (1, 5), (1, 4), (1, 2), (1, 8), (2, 4), (4, 2))


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        tiles = [tile for tile in map(ops.Tile.of, ops.Tile.within(grid)) if tile.space == "lds"]
        probes = defaultdict(list)
        for operation in find(grid, *PROBES) if tiles else ():
            for name, found in PROBES[operation.name](unit, operation, min(unit.target.wave, block_size(grid))):
                probes[name].append(found)
        transfers = _transfers(unit, grid) if tiles else {}
        # Padding must never be what makes a kernel too big.
        room = unit.target.lds_bytes - sum(
            tile.element.nbytes(LdsLayout().size(tile.shape)) + tile.alignment for tile in tiles
        )
        if ops.Mma.within(grid) and (shared := spare_lds(unit, grid, residents=2)) >= 0:
            room = min(room, shared)  # nor what leaves a compute unit to one workgroup
        for tile in tiles:
            if tile.lds_layout is None:
                layout = _best(unit, tile, probes[tile.name], transfers[tile.name], max(room, 0))
                room -= _padding(tile, layout)
                unit.update_buffer(tile.name, lds_layout=layout)


def _transfers(unit: Unit, grid: Operation) -> dict[str, list[tuple[Engine, Transfer]]]:
    """For each tile, what its layout must allow."""
    found = defaultdict(list)
    scope = Scope.of_grid(unit, grid)
    engines = Engine.of_grid(scope, block_size(grid))
    for operation in ops.Map.within(grid):
        if name := ops.Map.of(operation).engine:
            transfer = transfer_of(scope, operation)
            found[transfer.tile.name].append((engines[name], transfer))
    return found


def _padding(tile: ops.Tile, layout: LdsLayout) -> int:
    return tile.element.nbytes(layout.size(tile.shape) - LdsLayout().size(tile.shape))


def _candidates(unit: Unit, tile: ops.Tile) -> Iterator[LdsLayout]:
    """Those that cost less in space and arithmetic come first."""
    yield LdsLayout()
    size, columns = tile.element.whole_bytes, tile.shape[-1]
    granule = MAX_ACCESS_BYTES // size
    if len(tile.shape) > 1:
        runs = columns // granule * (columns % granule == 0)
        if (phases := min(runs & -runs, unit.target.lds_banks // 4)) > 1:
            for rows in (1, 2, 4, 8, 16):
                yield LdsLayout(granule=granule, rows_per_phase=rows, phases=phases)
        for pad in (16, 32, 8, 4):
            if pad == 8 and phases > 1:  # before the paddings that make accesses narrower
                for rows, twist in _TWISTS:
                    yield LdsLayout(granule=granule, rows_per_phase=rows, phases=phases, twist=twist)
                if phases >= 8:  # for transposing reads, which take 32 bytes from each of two bands of rows
                    yield LdsLayout(granule=2 * granule, phases=phases // 2, twist=phases // 4)
                    yield LdsLayout(granule=4 * granule, phases=2)  # for reads of 64 bytes from each of two rows
            if pad >= size:
                yield LdsLayout(pad=pad // size + -columns % (pad // size))
        if granule > 1 and phases > 1:  # for reads of 8 bytes from each of many rows
            for twist in (0, 1):
                yield LdsLayout(granule=granule // 2, phases=2 * phases, twist=twist)
    if columns * size >= 512:
        for pad, interval in itertools.product((16, 4), (512, 128)):
            if pad >= size:
                yield LdsLayout(pad=pad // size, pad_interval=interval // size)


def _best(
    unit: Unit, tile: ops.Tile, probes: list[Probe], transfers: list[tuple[Engine, Transfer]], room: int
) -> LdsLayout:
    best, least, conflicts = LdsLayout(), np.inf, 1.0
    for layout in _candidates(unit, tile):
        if _padding(tile, layout) > room or not all(engine.fills(each, layout) for engine, each in transfers):
            continue
        costs = [
            np.multiply(cycles(each, layout, tile.shape, tile.element.whole_bytes, unit.target), each.weight)
            for each in probes
        ]
        taken, ideal = np.sum(costs, axis=0) if costs else (1, 1)
        # Narrow accesses are many, and each pays for a layout that is not linear.
        price = taken + ideal * (tile.element.bits < 32 and bool(layout.pad_interval)) / 2
        if price < least:
            best, least, conflicts = layout, price, taken / ideal
            if taken == ideal:
                break
    how = "swizzled" if best.phases > 1 else f"padded by {best.pad} elements" if best.pad else "dense"
    effect = "has no bank conflicts" if conflicts == 1 else f"bank conflicts slow it {conflicts:.2f} times on average"
    if probes:
        unit.note(f"LDS tile {tile.name.partition('.')[0]} {list(tile.shape)} is {how}, and {effect}")
    return best
