"""What a grid does with its tiles, read from the IR once layouts are chosen: who moves what, and through which banks.

All of it is for the first workgroup in its first iteration.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, find, span_of, uses_within, written_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.tiles import tile_bytes
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout import bank_conflicts
from tilekernel.passes.layout.blocks import STEP, THREAD, Blocks
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.targets.nvidia.ops import Copy, TensorLoad, TensorStore
from tilekernel.passes.tiles.lds_probes import PROBES

_MOST_BLOCKS = 1 << 14  # of one statement, in the picture
_SHOWN_ROWS, _SHOWN_COLUMNS = 128, 256


@dataclass(frozen=True)
class Move:
    """One statement of a grid. A thread takes a block of shape `sub` at each of `steps`, unless an engine does all."""

    source: int
    what: str
    engine: str | None
    shape: tuple[int, ...]  # empty if it is not constant
    sub: tuple[int, ...]
    steps: int
    blocks: list[list[int]]  # each a thread, a step and the block's corner in `shape`
    places: dict[str, list[list[int | None]]]  # by buffer, where each of those corners is; `None` if data decides


@dataclass(frozen=True)
class BankAccess:
    """The worst instruction of one wave in one statement."""

    source: int
    what: str
    width: int
    addresses: list[int]  # by lane, in bytes from the tile's start
    together: list[list[int]]  # the groups of lanes that are served in one cycle, unless they conflict
    slowdown: float  # over all of the statement's instructions


@dataclass(frozen=True)
class LdsTile:
    name: str
    element: str
    shape: tuple[int, ...]
    nbytes: int
    layout: str
    offsets: list[list[int]]  # in bytes, for the first rows and columns
    accesses: list[BankAccess]


def line_of(operation: Operation) -> int:
    return span.line if (span := span_of(operation)) else 0


def _called(unit: Unit, name: str) -> str:
    stem, space = name.partition(".")[0], unit.space(name)
    return stem if space == "global" else f"{stem} in {'LDS' if space == 'lds' else 'registers'}"


def moves_of(unit: Unit, grid: Operation) -> list[Move]:
    """Those that touch memory."""
    moves = []
    for operation in find(grid, ops.Map.OP_NAME, TensorLoad.OP_NAME, TensorStore.OP_NAME):
        if TensorLoad.matches(operation):
            moves += [_tma(unit, operation, c.view.buffer, c.tile, c) for c in TensorLoad.of(operation).copies]
        elif TensorStore.matches(operation):
            copy = TensorStore.of(operation).copy
            moves.append(_tma(unit, operation, copy.tile, copy.view.buffer, copy))
        elif any(unit.space(name) != "reg" for name, _ in uses_within(operation)):
            moves.append(_move(unit, operation, block_size(grid)))
    return moves


def _tma(unit: Unit, operation: Operation, source: str, target: str, copy: Copy) -> Move:
    what, shape = f"{_called(unit, source)} -> {_called(unit, target)}", unit.tile(copy.tile).shape[len(copy.at) :]
    return Move(line_of(operation), what, "tdm", shape, (), 0, [], {})


def _move(unit: Unit, operation: Operation, block: int) -> Move:
    head, statement = ops.Map.of(operation), read_map(operation)
    reads = {_called(unit, read.buffer): read for read in reversed(statement.reads())}
    target = _called(unit, statement.target.buffer)
    what = f"{', '.join(reversed(reads)) or 'a value'} -> {target}" + ", atomically" * bool(statement.combine)
    extents = [axis.extent.constant for axis in statement.axes]
    shape = () if None in extents else tuple(extent or 0 for extent in extents)
    if head.engine or head.layout is None or not shape:
        return Move(line_of(operation), what, head.engine, shape, (), 0, [], {})
    values, blocks = _blocks(unit, head.layout.blocks(leaders=True), shape, block)
    values |= {axis.name: blocks[:, 2 + number] for number, axis in enumerate(statement.axes)}
    gathers = {gather.name for gather in statement.gathers}
    accesses = [
        *((f"reads {name}", read) for name, read in reversed(reads.items())),
        (f"writes {target}", statement.target),
    ]
    places = {label: _positions(access, values, gathers, len(blocks)) for label, access in accesses}
    return Move(line_of(operation), what, None, shape, head.layout.sub, head.layout.steps, blocks.tolist(), places)


def _blocks(unit: Unit, layout: Blocks, shape: Sequence[int], block: int) -> tuple[dict[str, Any], Any]:
    """Leaves out idle threads."""
    step, thread = np.divmod(np.arange(min(block * layout.steps, _MOST_BLOCKS)), block)
    values: dict[str, Any] = defaultdict(int, {**(unit.example or {}), THREAD: thread, STEP: step})
    corner = [position.evaluate(values) + 0 * thread for position in layout.origin]
    busy = np.ones(len(thread), bool)
    for slack in [*(limit.evaluate(values) for limit in layout.limits), *(n - 1 - c for n, c in zip(shape, corner))]:
        busy &= slack >= 0
    return values, np.stack([thread, step, *corner], axis=1)[busy]


def _positions(access: st.Access, values: dict[str, Any], gathers: set[str], count: int) -> list[list[int | None]]:
    columns = [
        [None] * count if position.symbols & gathers else np.broadcast_to(position.evaluate(values), count).tolist()
        for position in access.at
    ]
    return [list(row) for row in zip(*columns)]


def bank_accesses(unit: Unit, grid: Operation) -> dict[str, list[BankAccess]]:
    """By tile. Copy engines and `wgmma` have no lanes to show."""
    found = defaultdict(list)
    for operation in find(grid, *PROBES):
        written = written_within(operation)
        for name, probe in PROBES[operation.name](unit, operation, min(unit.target.wave, block_size(grid))):
            what = "write" if name in written else "read" + " for the product" * (not ops.Map.matches(operation))
            found[name].append(_bank_access(unit, unit.tile(name), probe, line_of(operation), what))
    return found


def _bank_access(unit: Unit, tile: ops.Tile, probe: bank_conflicts.Probe, source: int, what: str) -> BankAccess:
    placed = tile.lds_layout or LdsLayout(), tile.shape, tile.element.whole_bytes
    addresses, width = bank_conflicts.accesses(probe, *placed)
    taken, ideal = bank_conflicts.cycles(probe, *placed, unit.target)
    together = bank_conflicts.served_together(probe, width, unit.target)

    def deepest(lanes: Sequence[int]) -> int:
        words = np.unique(np.array(lanes)[together[0]] // 4)
        return int(np.bincount(words % unit.target.lds_banks).max())

    groups = [sorted(set(lanes)) for lanes in together.tolist()]
    return BankAccess(source, what, width, max(addresses.T.tolist(), key=deepest), groups, taken / ideal)


def lds_tiles(grid: Operation, accesses: dict[str, list[BankAccess]]) -> Iterator[LdsTile]:
    for tile in map(ops.Tile.of, ops.Tile.within(grid)):
        if tile.lds_layout and tile.lds_address is not None:
            name, layout, size = tile.name.partition(".")[0], tile.lds_layout, tile.element.whole_bytes
            offsets = (_offsets(layout, tile.shape) * size).tolist()
            words = _layout_words(layout, size)
            yield LdsTile(
                name, str(tile.element), tile.shape, tile_bytes(tile), words, offsets, accesses.get(tile.name, [])
            )


def _offsets(layout: LdsLayout, shape: tuple[int, ...]) -> Any:
    rows, columns = min(math.prod(shape[-2:-1]), _SHOWN_ROWS), min(shape[-1], _SHOWN_COLUMNS)
    at = [*[Index.of(0)] * (len(shape) - 2), symbol("row"), symbol("column")][-len(shape) :]
    offsets = layout.offset(at, shape).evaluate({"row": np.arange(rows)[:, None], "column": np.arange(columns)})
    return np.broadcast_to(offsets, (rows, columns))


def _layout_words(layout: LdsLayout, size: int) -> str:
    if layout.phases > 1:
        return f"swizzled in {layout.granule * size}-byte pieces over {layout.phases} phases"
    every = f"every {layout.pad_interval * size}" if layout.pad_interval else "each row"
    return f"{layout.pad * size} bytes of padding after {every}" if layout.pad else "dense"
