"""The grid of a move that goes through LDS a box at a time: in by the source's order, out by the target's.

A memory sector that two workgroups each write a part of costs far more than one written whole. So where the target's
runs do not start on sectors, each is moved back to the sector before, and the box loads a *halo* to cover that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.limits import with_explicit_limits
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.radix import digits, row_major
from tilekernel.passes.targets.target import CACHE_LINE_BYTES, SECTOR_BYTES
from tilekernel.passes.tensors.moves.boxes import Box
from tilekernel.passes.tensors.moves.grids import on_tile, reading_from, tile_grid
from tilekernel.passes.tensors.moves.space import Dim, Space

_COLUMN = "column.id"


@dataclass(frozen=True)
class _Walk:
    """One map's way through the box: an axis for each row dim, then one for the whole run."""

    axes: tuple[st.Axis, ...]
    within: dict[Dim, Index]  # positions in the box with its halo
    positions: dict[str, Index]  # of the statement's axes
    limits: tuple[Index, ...]
    overhang: tuple[Index, ...]  # the limit, if any, that keeps a run that was rounded up inside the box


def build_staged(space: Space, box: Box) -> None:
    unit, staging = space.unit, _Staging(space, box)
    lengths, halo = staging.lengths, staging.halo
    tiled = [dim for dim, length in reversed(lengths.items()) if dim.extent != length or dim in halo]
    counts = [ceildiv(dim.extent + halo.get(dim, 0), lengths[dim]) for dim in tiled]
    shape = " x ".join(str(length) for length in reversed(lengths.values()) if length > 1) or "1"
    how = f", with {box.source.buffer.partition('.')[0]} through LDS" if box.source else ""
    unit.note(f"{space.target.buffer}: tiles of {shape}{how}" + " and a halo to align the target" * bool(halo))
    with tile_grid(space, counts, {**box.defaults, **space.statements[0].schedule}) as numbers:
        staging.starts |= {dim: number * lengths[dim] for dim, number in zip(tiled, numbers)}
        statements = [with_explicit_limits(statement) for statement in space.statements]
        tiles = staging.load(statements)
        for statement in statements:
            staging.store(statement, tiles)


class _Staging:
    def __init__(self, space: Space, box: Box) -> None:
        self.space, self.box = space, box
        self.lengths = box.lengths
        self.starts = dict.fromkeys(box.lengths, Index.of(0))
        self.sector = max(space.target.type.count_in(SECTOR_BYTES), 1)
        self.halo = {box.target_run[-1]: box.halo} if box.halo else {}
        self.with_halo = {dim: length + self.halo.get(dim, 0) for dim, length in self.lengths.items()}
        self.lds_run = self._lds_run()
        self.channels = self.lengths[box.source_run[0]] if box.in_pixels else None
        # A pixel of three bytes takes four in LDS, so that one read fetches it.
        self.has_gaps = bool(box.source and self.channels and box.source.type.nbytes(self.channels) % 4)
        if self.has_gaps:
            self.with_halo[box.source_run[0]] = 1 << (self.lengths[box.source_run[0]] - 1).bit_length()

    def _lds_run(self) -> tuple[Dim, ...]:
        """LDS is laid out for one side. The other crosses it, in whole words if LDS runs along one of its rows."""
        source, target = self.box.source_run, self.box.target_run
        if not target or target[0] in source or self.space.wants_engine:  # an engine cannot cross LDS
            return source
        # Shifting a row of narrow elements by the halo is cheap only if they lie side by side.
        return target if source[0] in target or (self.halo and self.space.target.type.bits < 32) else source

    def _rows(self, run: Sequence[Dim]) -> list[Dim]:
        """Slowest first. Those of the other side's run come last."""
        order = [*self.box.source_run, *self.box.target_run, *self.lengths]
        return [dim for dim in reversed(dict.fromkeys(order)) if dim not in run and self.with_halo[dim] > 1]

    def _columns(self, run: Sequence[Dim], lengths: dict[Dim, int], size: int) -> int:
        """A run of several dims is rounded up to whole vectors."""
        length = math.prod(lengths[dim] for dim in run)
        return length + -length % (MAX_ACCESS_BYTES // size) * (len(run) > 1)

    def _walk(self, run: Sequence[Dim], size: int, loading: bool) -> _Walk:
        lengths, rows = self.with_halo if loading else self.lengths, self._rows(run)
        axes = [st.Axis(f"row.{n}", Index.of(lengths[dim])) for n, dim in enumerate(rows)]
        within = dict.fromkeys(lengths, Index.of(0)) | {dim: symbol(axis.name) for dim, axis in zip(rows, axes)}
        axes.append(st.Axis(_COLUMN, Index.of(self._columns(run, lengths, size))))
        length, head = (math.prod(lengths[dim] for dim in dims) for dims in (run, run[:-1]))
        column = symbol(_COLUMN)
        overhang = (length - 1 - column,) * (axes[-1].extent != length)
        in_box, radices = column, [lengths[dim] for dim in run[::-1]]
        if self.halo and not loading:
            address, column = self._target_address(within), column + self.halo[run[-1]] * head
            in_box, column = column - self._skew(address), column - address % self.sector
        in_lds = within | dict(zip(run[::-1], digits(in_box, radices)))
        within |= dict(zip(run[::-1], digits(column, radices)))
        positions: dict[str, Index] = {}
        limits = []
        for dim in lengths:
            start = self.starts[dim] - self.halo.get(dim, 0)
            positions |= dim.positions(start + within[dim])
            if dim not in run[:-1]:
                # A run's limits count its elements, which keeps them linear.
                position, extent = (
                    (start * head + column, dim.extent * head) if dim in run else (start + within[dim], dim.extent)
                )
                limits += [extent - 1 - position] + [position] * (dim in self.halo)
        if loading and self.has_gaps:
            limits.append(self.lengths[run[0]] - 1 - within[run[0]])
        return _Walk(tuple(axes), in_lds, positions, (*limits, *overhang), overhang)

    def _skew(self, address: Index) -> Index:
        """`address` modulo a sector, written so that whatever alignment it has is plain to see."""
        grain = math.gcd(self.lengths[self.box.target_run[0]], self.sector) if len(self.box.target_run) > 1 else 1
        grain = next(
            g for g in (self.sector // 2, grain, 1) if g < self.sector and self.space.scope.divides(g, address)
        )
        return address // grain % (self.sector // grain) * grain

    def _target_address(self, within: dict[Dim, Index]) -> Index:
        """Of a run's start, in elements past an aligned address. It is the same modulo a sector all along the run."""
        space, run = self.space, self.box.target_run
        rows = [dim.positions(self.starts[dim] + within[dim]) for dim in within if dim not in run]
        positions = {axis.name: Index.of(0) for axis in space.axes} | {k: v for row in rows for k, v in row.items()}
        offset = space.offset(space.target).substitute(positions)
        return Scope(space.unit).simplify(offset) + space.unit.tensor(space.target.buffer).misalignment

    def _in_lds(self, tile: ops.Tile, walk: _Walk) -> st.Access:
        scope = Scope(self.space.unit).within(walk.axes)
        row, column = (
            scope.simplify(row_major([walk.within[dim] for dim in dims], [self.with_halo[dim] for dim in dims]))
            for dims in (self._rows(self.lds_run), self.lds_run[::-1])
        )
        has_room = column == symbol(_COLUMN) and walk.axes[-1].extent.offset <= tile.shape[-1]
        return st.Access(tile.name, (row, column)[-len(tile.shape) :], () if has_room else walk.overhang, tile.element)

    def load(self, statements: Sequence[st.Statement]) -> dict[st.Access, ops.Tile]:
        """Stages the source, and the other reads that are walked as it is."""
        tiles = self._declare_tiles(statements)
        for read, tile in tiles.items():
            statement = next(each for each in statements if read in each.reads())
            walk = self._walk(self.box.source_run, read.type.whole_bytes, loading=True)
            load = self._placed(replace(statement, value=read, combine=None), walk)
            if self.box.source_run != self.box.target_run and not self.space.wants_engine:
                # TDM cannot swizzle, and no padding of its rows frees a transposing read of bank conflicts.
                load = replace(load, schedule={**load.schedule, "via": "vector"})
            load = replace(load, target=self._in_lds(tile, walk)).without_unused_gathers()
            channels = self.with_halo[self.box.source_run[0]] if self.has_gaps else None
            build_map(load, loose=not read.limits, channels=channels)
        return tiles

    def _declare_tiles(self, statements: Sequence[st.Statement]) -> dict[st.Access, ops.Tile]:
        space, box, source = self.space, self.box, self.box.source
        if source is None or not box.source_run:
            return {}
        tiles: dict[st.Access, ops.Tile] = {}
        reads = dict.fromkeys(
            node for each in statements for node in st.walk(each.value) if isinstance(node, st.Access)
        )
        rows = math.prod(self.with_halo[dim] for dim in self._rows(self.lds_run))
        room = space.unit.target.lds_bytes * 3 // 4
        for read in sorted(reads, key=lambda read: (read.buffer, read.at) != (source.buffer, source.at)):
            columns = self._lds_columns(rows, read.type.whole_bytes)
            alike = space.chain(read, list(self.lengths))[:1] == [box.source_run[0]] and all(
                space.depends(read, dim) for dim, length in self.lengths.items() if length > 1
            )
            if not tiles or (alike and read.type.nbytes(rows * columns) <= room):
                room -= read.type.nbytes(rows * columns)
                tiles[read] = ops.Tile(space.unit.fresh(read.buffer), "lds", read.type, (rows, columns)[rows == 1 :])
                tiles[read].create()
        return tiles

    def _lds_columns(self, rows: int, size: int) -> int:
        """A row with a halo is widened to whole lines if there is room, so that it can be swizzled over all banks."""
        columns = self._columns(self.lds_run, self.with_halo, size)
        widened = columns + -columns % (CACHE_LINE_BYTES // size)
        roomy = rows * widened * size <= self.space.unit.target.lds_bytes // 4
        return widened if self.halo and len(self.lds_run) == 1 and roomy else columns

    def _placed(self, statement: st.Statement, walk: _Walk) -> st.Statement:
        return on_tile(statement, walk.axes, walk.positions, walk.limits)

    def store(self, statement: st.Statement, tiles: dict[st.Access, ops.Tile]) -> None:
        chain = self.space.chain(statement.target, list(self.lengths))
        follows_source = chain[:1] == list(self.box.source_run[:1]) != list(self.box.target_run[:1])
        run = self.box.source_run if follows_source else self.box.target_run
        walk = self._walk(run, statement.target.type.whole_bytes, loading=False)
        padded, stand_ins = any(isinstance(node, st.Pad) for node in statement.nodes()), {}
        for read, tile in tiles.items():
            placed, staged = self._placed(replace(statement, value=read), walk).value, self._in_lds(tile, walk)
            assert isinstance(placed, st.Access)
            # A pad must still learn what was outside.
            stand_ins[placed] = replace(staged, limits=staged.limits + placed.limits * bool(padded and read.limits))
        moved = reading_from(self._placed(statement, walk), stand_ins)
        build_map(moved, unordered=not writes_each_place_once(statement), channels=self.channels)
