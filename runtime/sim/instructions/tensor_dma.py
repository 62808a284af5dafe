"""gfx1250's tensor data mover: each wave that runs the instruction moves one tile, as its descriptor says."""

import math
from dataclasses import dataclass

import numpy as np

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Kind
from tilekernel.runtime.sim.instructions.async_copies import begin_copy
from tilekernel.runtime.sim.instructions.waits import counted
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.memory.in_flight import Copy
from tilekernel.runtime.sim.memory.wait_counters import Queue
from tilekernel.runtime.sim.rules import Compute, effect
from tilekernel.runtime.sim.values import spread

_IMAGE_TYPE = 2
_WIDEST_PIECE = 16


class _Illegal(Exception):
    pass


@dataclass(frozen=True)
class _Tile:
    """Lengths are in bytes. `starts` and `present` have an entry for each row, in the order that LDS holds them."""

    lds: int
    row: int
    row_present: int
    starts: Array
    present: Array
    pad_interval: int
    pad_amount: int

    @property
    def piece(self) -> int:
        """The widest unit that no edge of a row or of a pad cuts."""
        return math.gcd(_WIDEST_PIECE, self.row, self.row_present, self.pad_interval if self.pad_amount else 0)

    @property
    def source(self) -> tuple[int, bytes]:
        """Equal for two tiles that read the same global memory."""
        return self.row_present, self.starts[self.present].tobytes()

    def pieces(self, width: int) -> tuple[Array, Array, Array]:
        """The LDS address, global address and presence of each piece."""
        columns = np.arange(0, self.row, width)
        dense = np.arange(0, self.row * len(self.starts), width)
        lds = self.lds + dense + dense // self.pad_interval * self.pad_amount
        return (
            lds,
            (self.starts[:, None] + columns).ravel(),
            (self.present[:, None] & (columns < self.row_present)).ravel(),
        )


def _field(group: int, high: int, low: int) -> int:
    return group >> low & (1 << high - low + 1) - 1


def _check(groups: list[int], is_load: bool) -> None:
    g0, g1 = groups[:2]
    problems = {
        "its type field is not 2": _field(g0, 127, 126) != _IMAGE_TYPE,
        "its count is neither 0 nor 1": _field(g0, 1, 0) > 1,
        "reserved bits of group 0 are set": _field(g0, 29, 10) or _field(g0, 125, 121),
        "a store cannot skip LDS padding": _field(g1, 20, 20) and not is_load,
        "the simulator has no LDS barrier arrival": _field(g1, 18, 18),
        "the simulator has no iteration, as sources disagree on its bounds": _field(g1, 19, 19),
        "reserved bits of group 3 are set": not _field(g0, 31, 31) and groups[2:] and _field(groups[3], 127, 96),
        "a gather needs groups 2 and 3": _field(g0, 31, 31) and not groups[2:],
    }
    for problem, holds in problems.items():
        if holds:
            raise _Illegal(problem)


def _decode(groups: list[int], is_load: bool, lds_limit: int) -> _Tile | None:
    """`None` for a descriptor that moves nothing."""
    g0, g1, g2, g3 = [*groups, 0, 0][:4]
    if _field(g0, 1, 0) == 0:
        return None
    _check(groups, is_load)
    size = 1 << _field(g1, 17, 16)
    tile = [_field(g1, 127, 112), _field(g1, 143, 128), _field(g1, 159, 144), _field(g2, 127, 112), _field(g3, 95, 80)]
    bounds = [_field(g1, 79, 48), _field(g1, 111, 80), _field(g2, 31, 0), _field(g2, 63, 32), _field(g3, 79, 48)]
    strides = [1, _field(g1, 207, 160), _field(g1, 255, 208), _field(g2, 111, 64), _field(g3, 47, 0)]
    if tile[0] == 0:
        return None
    if _field(g0, 31, 31):
        bits = 32 if _field(g0, 30, 30) else 16
        if not 0 < tile[1] <= 256 // bits:
            raise _Illegal(f"a gather takes 1 to {256 // bits} indices of {bits} bits, not {tile[1]}")
        rows = [_field(g3 << 128 | g2, bits * n + bits - 1, bits * n) for n in range(tile[1])]
        if max(rows) >= bounds[1] and rows != sorted(rows):  # CDNA5 ISA, 10.11.3.2
            raise _Illegal(f"a gather with a row beyond its {bounds[1]} needs indices that never decrease, not {rows}")
        axes = [np.array(rows)]
    else:
        rank = max(n for n, extent in enumerate(tile) if extent) + 1
        if 0 in tile[:rank]:
            raise _Illegal(f"its tile {tile[:rank]} has an empty dimension below a used one")
        if math.prod(tile[:rank]) * size > lds_limit:
            raise _Illegal(f"its tile {tile[:rank]} of {size}-byte elements is larger than LDS")
        axes = [np.arange(extent) for extent in tile[1:rank]]
    starts, present = np.array([_field(g0, 120, 64)]), np.ones(1, np.bool_)
    for positions, bound, stride in zip(axes, bounds[1:], strides[1:]):
        starts = (positions[:, None] * (stride * size) + starts).ravel()
        present = ((positions < bound)[:, None] & present).ravel()
    interval, amount = 8 << _field(g1, 24, 22), 4 * (_field(g1, 31, 25) + 1) * _field(g1, 20, 20)
    return _Tile(_field(g0, 63, 32), tile[0] * size, min(tile[0], bounds[0]) * size, starts, present, interval, amount)


@effect("llvm.amdgcn.tensor.load.to.lds", "llvm.amdgcn.tensor.load.to.lds.d2", needs=Has.GFX1250)
@effect("llvm.amdgcn.tensor.store.from.lds", "llvm.amdgcn.tensor.store.from.lds.d2", needs=Has.GFX1250)
def _transfer(op: Instruction, chip: Chip) -> Compute:
    is_load = ".load." in op.opcode
    action, queue = ("TDM load", Queue.TENSOR_LOADS) if is_load else ("TDM store", Queue.TENSOR_STORES)

    def transfer(batch: Batch, *operands: Array) -> None:
        leaders, descriptors, tiles = batch.leaders[batch.waves], [], {}
        for group in operands[:-1]:
            batch.require_uniform(op, group, "it", Kind.DESCRIPTOR)
            descriptors.append(
                [int.from_bytes(row.tobytes(), "little") for row in spread(group, batch.size).T[leaders]]
            )
        for lane, *groups in zip(leaders.tolist(), *descriptors):
            try:
                tile = _decode(groups, is_load, chip.lds_bytes)
            except _Illegal as problem:
                raise batch.fault(Kind.DESCRIPTOR, str(problem), op, lane, action) from None
            if tile:
                tiles[lane] = tile
                if is_load and (receivers := _field(groups[1], 15, 0)):
                    batch.multicasts.request(op, int(batch.wave_of[lane]), receivers, tile.source, tile.lds)
        if tiles and (copy := _join(batch, op, action, is_load, tiles)):
            begin_copy(batch, queue, copy)

    return counted(queue, transfer)


def _join(batch: Batch, op: Instruction, action: str, is_load: bool, tiles: dict[int, _Tile]) -> Copy | None:
    width = min(tile.piece for tile in tiles.values())
    pieces = [tile.pieces(width) for tile in tiles.values()]
    lds, addresses, present = (np.concatenate(part) for part in zip(*pieces))
    lanes = np.array(list(tiles)).repeat([len(part[0]) for part in pieces])
    if not is_load:
        lds, addresses, lanes = lds[present], addresses[present], lanes[present]
    if not len(lanes):
        return None
    access = batch.access(op, action, lds, width, lanes=lanes)
    access.is_bulk = True
    return Copy(action, is_load, access, addresses, present if is_load and not present.all() else None)
