"""TMA, the `tdm` engine of sm_90: what it takes, and its instructions."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, ceildiv, maximum, minimum, product, select, symbol
from tilekernel.core.records import TensorMapArgument
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import RANK
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.targets.nvidia import ptx, swizzles
from tilekernel.passes.targets.nvidia.ops import Copy, Edge
from tilekernel.passes.targets.nvidia.tensor_maps import (
    Boxes,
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
    if (edge := copy.edge) is None:
        return Index.of(copied_bytes(unit, copy))
    size, inside = copied_shape(unit, copy)[-1 - edge.axis], _inside(copy, edge)
    if edge.axis:
        short = _short_box(copy, edge) * copy.shares
        loaded = select(at_least(short, inside), short, size)
    else:
        strip = _boxes(unit, copy).shape[-1]
        loaded = ceildiv(maximum(minimum(inside, size), 0), strip) * strip
    return loaded * (copied_bytes(unit, copy) // size)


def _inside(copy: Copy, edge: Edge) -> Index:
    """How far from a copy's start its view ends."""
    return copy.view.extents[edge.axis] - copy.view.start[edge.axis]


def _short_box(copy: Copy, edge: Edge) -> Index:
    """The rows of the last tile that each of the workgroups that share it loads."""
    return ceildiv(edge.inside, copy.shares * swizzles.PATTERN_ROWS) * swizzles.PATTERN_ROWS


def _boxes(unit: Unit, copy: Copy) -> Boxes:
    tile = unit.tile(copy.tile)
    assert tile.lds_layout is not None
    boxes = cut_boxes(copied_shape(unit, copy), tile.element, tile.lds_layout, copy.shares)
    assert boxes is not None
    return boxes


def issue_copy(unit: Unit, copy: Copy, barrier: Value | None) -> None:
    """A load that signals `barrier`, or with none a store."""
    if copy.edge is None or copy.edge.axis == 0:
        _issue_boxes(unit, copy, barrier)
        return
    rows = _short_box(copy, copy.edge)
    is_short = emit.test([rows * copy.shares - _inside(copy, copy.edge)])
    emit.choose(is_short, lambda: _issue_boxes(unit, copy, barrier, rows), lambda: _issue_boxes(unit, copy, barrier))


def _issue_boxes(unit: Unit, copy: Copy, barrier: Value | None, rows: Index | None = None) -> tuple[()]:
    """With `rows`, each box has only so many."""
    tile, shape, view, boxes = unit.tile(copy.tile), copied_shape(unit, copy), copy.view, _boxes(unit, copy)
    assert tile.lds_layout is not None
    base, start = tile.lds_layout.offset([*copy.at, *[Index.of(0)] * len(shape)], tile.shape), list(view.start)
    if copy.shares > 1:
        first_row = symbol(RANK) * (shape[-2] // copy.shares if rows is None else rows)
        base, start[1] = base + first_row * boxes.shape[-1], start[1] + first_row
    view = replace(view, buffer=unit.tensor(view.buffer).memory)
    described = tensor_map(view, tile.element, boxes.shape, tile.lds_layout, rows)
    for at, offset in boxes.places:
        steps = [*reversed(at), *[0] * (len(start) - len(at))]
        position = [first + step for first, step in zip(start, steps)]
        tap: list[Index] = []
        if view.walk:
            channel, pixel, *tap = position
            position = [channel, *coordinates(view.walk, pixel)]
        needed = emit.test([_inside(copy, copy.edge) - 1 - at[-1]]) if copy.edge and copy.edge.axis == 0 else None
        lds = ptx.lds_address(tile.name, base + offset)
        issue_box(described, position, lds, view.cache, barrier, copy.shares, needed, tap)
    return ()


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
