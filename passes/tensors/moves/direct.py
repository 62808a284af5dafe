"""The grid of a move that needs no LDS: rows are cut into 16-byte chunks, and the chunks are dealt to threads.

Chunks are numbered across rows, so short and odd rows leave no thread idle. A row's chunks start at an aligned
address of the target, so only its two ends are partial.
"""

from collections import Counter
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import DEFAULT_BLOCK
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.target import CACHE_LINE_BYTES
from tilekernel.passes.tensors.moves.grids import on_tile, reading_from, tile_grid
from tilekernel.passes.tensors.moves.space import Dim, NeedsConstants, Space

_MAX_STEPS = 8
_SHORT_ROW_CHUNKS = 8


def build_direct(space: Space) -> None:
    unit, lead = space.unit, space.statements[0]
    run, rows, width, channels = _cut(space)
    block = lead.schedule.get("block", DEFAULT_BLOCK)
    assert isinstance(block, int)
    skewed = (
        width > 1
        and space.slope(space.offset(space.target), run) == 1
        and not space.is_aligned(space.target, run, width)
    )
    reach = 1 if not skewed else width if rows.axes else space.target.type.count_in(CACHE_LINE_BYTES)
    per_row = ceildiv(run.extent + reach - 1, width)
    # One chunk a thread measured fastest. Narrow loads and chains of dependent ones need more in flight.
    sizes = [node.type.whole_bytes for node in st.walk(lead.value) if isinstance(node, st.Access)]
    steps = min(
        max(MAX_ACCESS_BYTES // (width * max(sizes, default=MAX_ACCESS_BYTES)), 1) << bool(lead.gathers),
        _MAX_STEPS,
    )
    steps = steps if unit.expects_at_most(UNITS * 8 * block * steps, rows.extent * per_row) else 1
    axes = st.Axis("chunk.id", Index.of(block * steps)), st.Axis("element.id", Index.of(width))
    how = f", by whole pixels of {channels}" if channels else ""
    unit.note(f"{space.target.buffer}: no LDS; each of {block} threads moves {steps} x {width} elements{how}")
    with tile_grid(space, [ceildiv(rows.extent * per_row, block * steps)], lead.schedule) as (tile,):
        chunk = tile * (block * steps) + symbol(axes[0].name)
        row, column = (chunk // per_row, chunk % per_row) if rows.axes else (Index.of(0), chunk)
        positions = rows.positions(row)
        column = column * width + symbol(axes[1].name)
        limits = [rows.extent - 1 - row] if rows.axes else []
        if skewed:
            column -= space.skew(run, reach).substitute(positions)
            limits.append(column)
        if skewed or channels or not rows.axes or not space.scope.divides(width, run.extent):
            limits.append(run.extent - 1 - column)
        tiles = [on_tile(statement, axes, positions | run.positions(column), limits) for statement in space.statements]
        layout = ThreadLayout.cyclic([block * steps, width], [1, width], [0, 1], block)
        for statement, tiled in zip(space.statements, _read_once(space, tiles, layout, channels)):
            build_map(tiled, layout=layout, unordered=not writes_each_place_once(statement), channels=channels)


def _cut(space: Space) -> tuple[Dim, Dim, int, int | None]:
    """The dim that chunks lie along, all the others as one, the elements in a chunk, and those in a pixel if any."""
    dims = space.dims(space.all_formulas())
    for access in [space.target, *space.statements[0].reads()]:
        chain = space.chain(access, dims)
        if chain and (access is space.target or chain[0] == dims[0]):
            width = access.type.count_in(MAX_ACCESS_BYTES)
            channels = _channels(space, chain) if access is space.target else None
            run = chain[: 2 if channels else 1]
            # Short, odd rows are better walked as the target lies, with each source element fetched by itself.
            while len(run) < len(chain) and _is_short_and_odd(space, Dim.of(run).extent, width):
                run = chain[: len(run) + 1]
            if access is not space.target or (
                len(dims) > len(run) and _is_short_and_odd(space, Dim.of(run).extent, width)
            ):
                width = 1 if access is space.target else max(access.type.count_in(4), 1)
            # A row that data picks has an alignment of its own, which cannot decide what the row's threads gather.
            gathered = not space.unit.on_host(space.skew(Dim.of(dims), width)) and not space.is_aligned(
                access, Dim.of(run), width
            )
            width = 1 if gathered else width
            return Dim.of(run), Dim.of(dim for dim in dims if dim not in run), width, channels if width > 1 else None
    return Dim.of(dims[:1]), Dim.of(dims[1:]), 1, None


def _channels(space: Space, chain: list[Dim]) -> int | None:
    """The length of the target's first dim, if its rows are made of pixels that are smaller than a chunk."""
    extent, width = chain[0].extent, space.target.type.count_in(MAX_ACCESS_BYTES)
    if len(chain) == 1 or any(statement.combine for statement in space.statements):
        return None
    if extent.constant is not None:
        return extent.constant if 1 < extent.constant < width else None
    if space.is_large and space.unit.expects_at_most(extent, width - 1):
        raise NeedsConstants(extent.symbols)
    return None


def _is_short_and_odd(space: Space, extent: Index, width: int) -> bool:
    short = _SHORT_ROW_CHUNKS * width
    return space.is_large and not space.scope.divides(width, extent) and space.unit.expects_at_most(extent, short)


def _read_once(
    space: Space, statements: list[st.Statement], layout: ThreadLayout, channels: int | None
) -> list[st.Statement]:
    """Loads what several statements read into registers."""
    plain = [
        {node: None for node in st.walk(statement.value) if isinstance(node, st.Access)}
        for statement in statements
        if not any(isinstance(node, st.Pad | st.Join) for node in statement.nodes())
    ]
    stand_ins = {}
    for access, count in Counter(access for accesses in plain for access in accesses).items():
        if count > 1 and len(plain) == len(statements):
            first = next(statement for statement in statements if access in statement.reads())
            name, at = space.unit.fresh(access.buffer), tuple(symbol(axis.name) for axis in first.axes)
            ops.Tile(name, "reg", access.type, tuple(axis.extent.offset for axis in first.axes)).create()
            stand_ins[access] = st.Access(name, at, (), access.type)
            load = replace(first, target=stand_ins[access], value=access, combine=None)
            loose = set(access.limits) <= set(first.target.limits)
            build_map(load.without_unused_gathers(), layout=layout, loose=loose, channels=channels)
    return [reading_from(statement, stand_ins) for statement in statements]
