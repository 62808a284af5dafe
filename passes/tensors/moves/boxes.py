"""The box that a workgroup moves at a time, and the simple ways to choose one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilekernel.core import statements as st
from tilekernel.core.schedule import Schedule
from tilekernel.passes.tensors.moves.space import Dim, Space

RUN_BYTES = 256  # DRAM gives nearly its full rate to runs this long
TILE_BYTES = 16 << 10


@dataclass(frozen=True)
class Box:
    """`lengths` has every dim, in the order that tiles are walked, fastest first.

    A *run* is the dims along which one side touches consecutive elements, also fastest first.
    """

    lengths: dict[Dim, int]
    source: st.Access | None = None  # the read that goes through LDS
    source_run: tuple[Dim, ...] = ()
    target_run: tuple[Dim, ...] = ()
    halo: int = 0  # further positions to load, before the box along the last dim of the target's run
    defaults: Schedule = field(default_factory=dict)
    in_pixels: bool = False  # see `box_costs.Shape`


def stated_box(space: Space, source: st.Access | None, tile: Sequence[int]) -> Box:
    """The user's `tile` gives the lengths of the last axes."""
    given = dict(zip((axis.name for axis in reversed(space.axes)), reversed(tile)))
    dims = space.dims(None)
    lengths = {dim: given.get(dim.axes[0].name, 1) for dim in dims}
    return _with_runs(space, lengths, source)


def plain_box(space: Space, source: st.Access) -> Box:
    """A rectangle for a copy engine, where source and target are walked alike."""
    dims = space.dims(space.all_formulas())
    size, lengths = source.type.whole_bytes, dict.fromkeys(dims, 1)
    room = (TILE_BYTES if space.is_large else TILE_BYTES // 4) // size
    if len(dims) > 1:
        narrow = not space.is_large or space.unit.expects_at_most(dims[0].extent, 2 * RUN_BYTES // size)
        columns = (RUN_BYTES if narrow else 4 * RUN_BYTES) // size
        lengths |= {dims[0]: columns, dims[1]: room // columns}
    elif dims:
        lengths[dims[0]] = room
    return _with_runs(space, lengths, source)


def _with_runs(space: Space, lengths: dict[Dim, int], source: st.Access | None) -> Box:
    dims = list(lengths)
    source_run = space.chain(source, dims)[:1] if source else []
    return Box(lengths, source, tuple(source_run or dims[:1]), tuple(dims[:1]))
