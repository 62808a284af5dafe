"""TMA, the `tdm` engine of sm_90: what it takes, and its instructions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, ceildiv, equal, maximum, minimum, product, symbol
from tilekernel.core.records import TensorMapArgument
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import RANK
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.targets.nvidia import ptx, swizzles
from tilekernel.passes.targets.nvidia.ops import Copy
from tilekernel.passes.targets.nvidia.tensor_maps import (
    cut_boxes,
    describe_copy,
    describe_view,
    describe_window,
    tensor_map,
)
from tilekernel.passes.targets.nvidia.windows import coordinates
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.copies.engines import Engine
from tilekernel.passes.threads.copies.transfers import Transfer

_EVICTION = {"stream": "evict_first", "last_use": "evict_first", "bypass": "evict_first", "keep": "evict_last"}


class Tma(Engine):
    name = "tdm"
    generation = 9
    stores = True
    alignment = swizzles.BOX_ALIGNMENT

    def refusal(self, transfer: Transfer) -> str | None:
        if describe_copy(self.scope, transfer.statement) is None:
            return "TMA needs a box of a tensor whose rows are aligned to 16 bytes and whose ends the host knows"
        return None

    def fills(self, transfer: Transfer, layout: LdsLayout) -> bool:
        copy = describe_copy(self.scope, transfer.statement)
        return copy is not None and cut_boxes(copied_shape(self.unit, copy), transfer.tile.element, layout) is not None

    def pays(self, transfer: Transfer, pipelined: bool) -> bool:
        """It wins where it feeds `wgmma`, the only thing that has fixed a tile's layout by now."""
        return pipelined and transfer.tile.lds_layout is not None

    def fetches(self, access: st.Access, outer: Sequence[st.Axis], inner: Sequence[st.Axis]) -> bool:
        """A tensor map must describe the operand as one matrix, or as a window."""
        flat, positions = [], dict[str, Index]()
        for name, axes in (("outer.id", outer), ("inner.id", inner)):
            extents = [axis.extent for axis in axes]
            flat.append(st.Axis(name, product(extents)))
            positions |= dict(zip([axis.name for axis in axes], digits(symbol(name), extents)))
        moved = st.substitute(access, positions)
        assert isinstance(moved, st.Access)
        # The limits that tiles will have. A scope that knew the extents would drop them.
        moved = replace(moved, limits=(*moved.limits, *(axis.extent - 1 - symbol(axis.name) for axis in flat)))
        scope = self.scope.within(st.Axis(axis.name, axis.extent + 1) for axis in flat)
        return describe_view(scope, moved, flat, store=False) is not None or bool(describe_window(scope, moved, flat))


def declare_barriers(unit: Unit) -> str:
    """Builds the tile for the mbarrier of a `tk.tensor_load`. A ring later lengthens it."""
    ops.Tile(name := unit.fresh("mbarriers"), "lds", Element.U64, (1,), LdsLayout()).create()
    return name


def copied_shape(unit: Unit, copy: Copy) -> tuple[int, ...]:
    return unit.tile(copy.tile).shape[len(copy.at) :]


def copied_bytes(unit: Unit, copy: Copy) -> int:
    return unit.tile(copy.tile).element.nbytes(math.prod(copied_shape(unit, copy)))


def arriving_bytes(unit: Unit, copy: Copy) -> Index:
    """What a load signals to its barrier."""
    if copy.edge is None:
        return Index.of(copied_bytes(unit, copy))
    size, piece = copied_shape(unit, copy)[-1 - copy.edge.axis], copy.edge.piece
    rows = minimum(ceildiv(maximum(minimum(_inside(copy), size), 0), piece) * piece, size)
    return rows * (copied_bytes(unit, copy) // size)


def _inside(copy: Copy) -> Index:
    """How far from a copy's start its view ends, along the axis of its edge."""
    assert copy.edge is not None
    return copy.view.extents[copy.edge.axis] - copy.view.start[copy.edge.axis]


def issue_copy(unit: Unit, copy: Copy, barrier: Value | None) -> None:
    """A load that signals `barrier`, or with none a store."""
    tile, shape, edge = unit.tile(copy.tile), copied_shape(unit, copy), copy.edge
    assert tile.lds_layout is not None
    boxes = cut_boxes(shape, tile.element, tile.lds_layout, copy.shares)
    assert boxes is not None
    share = symbol(RANK) * (shape[-2] // copy.shares) if copy.shares > 1 else Index.of(0)
    send = partial(_send, unit, copy, barrier)
    if edge is None or edge.axis == 0:  # along the rows, each box is a piece already
        for at, offset in boxes.places:
            with emit.where([_inside(copy) - 1 - at[-1]] if edge else []):
                send(boxes.shape, at, offset, share)
        return
    *firsts, last = range(0, shape[0], edge.piece)
    with emit.where([_inside(copy) - 1 - last]):
        for at, offset in boxes.places:
            send(boxes.shape, at, offset, share)
    with emit.where([last - _inside(copy)]):
        for number, row in enumerate(firsts):
            turn = [equal(symbol(RANK), number % copy.shares) - 1] * (copy.shares > 1)
            with emit.where([_inside(copy) - 1 - row, *turn]):
                for at, offset in (place for place in boxes.places if place[0][0] == 0):
                    send((edge.piece, boxes.shape[1]), at, offset, Index.of(row))


def _send(
    unit: Unit, copy: Copy, barrier: Value | None, box: Sequence[int], at: Sequence[int], offset: int, down: Index
) -> None:
    """The box that lies `down` rows below the position `at`, which has this `offset` in LDS."""
    tile, view = unit.tile(copy.tile), copy.view
    assert tile.lds_layout is not None
    base = tile.lds_layout.offset([*copy.at, *[Index.of(0)] * len(at)], tile.shape)
    steps = [*reversed(at), *[0] * (len(view.start) - len(at))]
    position = [first + step + down * (axis == 1) for axis, (first, step) in enumerate(zip(view.start, steps))]
    tap: list[Index] = []
    if view.walk:
        channel, pixel, *tap = position
        position = [channel, *coordinates(view.walk, pixel)]
    described = tensor_map(replace(view, buffer=unit.tensor(view.buffer).memory), tile.element, box, tile.lds_layout)
    lds = ptx.lds_address(tile.name, base + offset + down * box[-1])
    issue_box(described, position, lds, view.cache, barrier, copy.shares, tap=tap)


def issue_box(
    described: TensorMapArgument,
    position: list[Index],
    lds: Value,
    cache: str | None,
    barrier: Value | None = None,
    shares: int = 1,
    when: Value | None = None,
    tap: Sequence[Index] = (),
) -> None:
    """A load with the offsets of a `tap` is in im2col mode."""
    operands = [lds, ops.Argument(described).create(result=emit.pointer(0)).result, *map(emit.index, position)]
    name, far = f"cp.async.bulk.tensor.{len(position)}d", f"[$1, {{{ptx.numbered(2, len(position))}}}]"
    if barrier is None:
        name, text = f"{name}.global.shared::cta.bulk_group", f"{far}, [$0]"
    else:
        name = f"{name}.shared::cluster.global{'.im2col' * bool(tap)}.mbarrier::complete_tx::bytes"
        text = f"[$0], {far}, [${len(operands)}]"
        operands.append(barrier)
    if tap:
        text = f"{text}, {{{ptx.numbered(len(operands), len(tap))}}}"
        operands += [emit.resize(emit.index(offset), 16) for offset in tap]
    if shares > 1:
        name, text = f"{name}.multicast::cluster", f"{text}, ${len(operands)}"
        operands.append(emit.constant(emit.integer(16), (1 << shares) - 1))
    if cache in _EVICTION:
        name, text = f"{name}.L2::cache_hint", f"{text}, ${len(operands)}"
        operands.append(ptx.compute(f"createpolicy.fractional.L2::{_EVICTION[cache]}.b64 $0, 1.0;", emit.integer(64)))
    ptx.run(f"{name} {text};", *operands, when=when)
