"""The tiles of a factor that travels as it is stored, for `form-mmas`.

    acc += x @ f16(w * s)   ->   lds codes = w's bytes;  reg scales = s, for each row and group
                                 for each slab of terms:  b = tk.load_operand {codes, coding, scales};  tk.mma

The codes are in registers too, if they are stored in the order in which a wave's lanes need them.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.tiles import whole
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.tensors.axes import Axes, length
from tilekernel.passes.tensors.gemm.quantised import ROW, TERM, Quantised
from tilekernel.passes.tensors.gemm.stored_boxes import StoredBox
from tilekernel.passes.threads.matrix.matrix_unit import Factor, Feed

_GROUP = "factor.group"
_MOST_STAGES = 2  # of a loop whose weights skip LDS
_BOX_BYTES = 128  # every engine takes a ring whose slots are multiples of this


class CodedOperand:
    """Making one builds its tiles and fills them. `like` has the schedule, the span and the gathers for that."""

    def __init__(self, scope: Scope, found: Quantised, feed: Feed, like: st.Statement, loop: Operation | None) -> None:
        assert feed.layout is not None
        self.scope, self.unit, self.found, self.like, self.loop = scope, scope.unit, found, like, loop
        self.slab, self.layout, self.feed = feed.layout, found.coding.in_slabs(feed.layout), feed
        coding, self.codes = found.coding, scope.unit.fresh("codes")
        held = ops.Tile(self.codes, "reg", coding.element, coding.shape, thread_layout=coding.words(self.layout))
        staged = ops.Tile(self.codes, "lds", coding.element, coding.shape, feed.lds_layout, alignment=feed.alignment)
        self._build(held if feed.past_lds else staged, found.box.declared(self.unit))
        self.zeros, self.scales = self._by_group("zeros", found.zero), self._by_group("scales", found.scale)
        if feed.read_early:
            self.codes = self.unit.fresh("words")
            self._build(replace(held, name=self.codes), whole(staged)[1])

    def _build(self, tile: ops.Tile, value: st.Expr) -> None:
        """One in LDS is declared outside the loop, so that it can become a ring."""
        with before(self.loop) if self.loop is not None and tile.space == "lds" else nullcontext():
            tile.create()
        (axes, target), gathers = whole(tile), st.gathers_for(self.like.gathers, value)
        build_map(replace(self.like, axes=axes, target=target, value=value, gathers=gathers), layout=tile.thread_layout)

    def _by_group(self, stem: str, value: st.Expr | None) -> str | None:
        if value is None:
            return None
        coding = self.found.coding
        rows, terms = coding.order.sizes
        shape, layout = (rows, terms // coding.group), coding.groups(self.layout)
        tile = ops.Tile(self.unit.fresh(stem), "reg", value.type, shape, thread_layout=layout)
        axes = st.Axis(ROW, Index.of(rows)), st.Axis(_GROUP, Index.of(shape[1]))
        scope, at = self.scope.within(axes), dict(zip((ROW, _GROUP), whole(tile)[1].at))
        first_terms = {TERM: symbol(_GROUP) * coding.group}
        # A tile would not tell a `pad` where its tensor ends.
        may_stage = self.feed.lds_layout is not None and not any(isinstance(node, st.Pad) for node in st.walk(value))

        def by_group(node: st.Expr) -> st.Expr:
            node = st.map_own_indices(node, lambda index: scope.simplify(index.substitute(first_terms)))
            if not isinstance(node, st.Access):
                return node
            return self._fetched(replace(node, limits=scope.needed(_by_ones(node.limits, _GROUP))), axes, may_stage)

        self._build(tile, st.substitute(st.transform(value, by_group), at))
        return tile.name

    def _fetched(self, access: st.Access, axes: Axes, may_stage: bool) -> st.Expr:
        """A zero or a scale. It joins codes that a producer loads far ahead, or its load would queue behind them."""
        tensor = self.unit.tensor(access.buffer)
        if may_stage and (box := self._whole_lines(access, axes)):
            tile = ops.Tile(self.unit.fresh(access.buffer), "lds", box.access.type, box.shape, LdsLayout())
            self._build(tile, box.declared(self.unit))
            return box.element_in(whole(tile)[1], access.type, axes)
        box = StoredBox.of(self.scope.within(axes), access, axes) if tensor.packed else None
        return box.element_in(box.declared(self.unit), access.type, axes) if box else access

    def _whole_lines(self, access: st.Access, axes: Axes) -> StoredBox | None:
        """A box that any engine can fetch, with further rows if it would be too small."""
        bits = 4 if self.unit.tensor(access.buffer).packed else access.type.bits
        times = 8 * _BOX_BYTES // math.gcd(8 * _BOX_BYTES, bits * length(axes).offset)
        wide = replace(axes[0], extent=axes[0].extent * times), axes[1]
        box = StoredBox.of(self.scope.within(wide), access, wide)
        is_safe = box and (times == 1 or box.ends_within_rows(self.scope))
        return box if box and is_safe and box.is_aligned(self.scope) else None

    def load(self, stem: str, element: Element, first_term: int) -> str:
        """Builds a register tile with a slab of the terms."""
        name, source = self.unit.fresh(stem), ops.Operand(self.codes, first_term=first_term)
        ops.Tile(name, "reg", element, self.slab.layout.extents, thread_layout=self.slab).create()
        ops.LoadOperand(name, source, None, self.found.coding, self.zeros, self.scales).create()
        return name


def routed(feed: Feed, stages: int) -> Feed:
    """Registers are loaded one iteration ahead, so a longer ring in LDS hides more of the latency."""
    return replace(feed, past_lds=feed.past_lds and stages <= _MOST_STAGES)


def route_of(buffer: str, coded: Quantised | str, factor: Factor, feed: Feed, stages: int) -> str:
    """The note on how a factor that is narrow, or stored in blocks, reaches the instruction. It reads `buffer`."""
    name = (buffer if isinstance(coded, str) else coded.box.access.buffer).partition(".")[0]
    if isinstance(coded, str):
        return f"{name} passes through registers into LDS as {factor.element}, and not as it is stored: {coded}"
    unpacked = f", and is unpacked to {factor.element} in registers" * factor.is_unpacked
    if feed.past_lds:
        return f"{name} goes straight to registers, past LDS{unpacked}"
    route = f"{name} stays in LDS as it is stored{unpacked}"
    if not (coded.coding.is_blocked and coded.coding.is_k_last):
        return route
    if stages > _MOST_STAGES:
        return f"{route}; it does not skip LDS, as {stages} stages run further ahead than registers"
    return f"{route}; it cannot skip LDS, as each wave's lanes do not need whole lines of their own"


def _by_ones(limits: Sequence[Index], axis: str) -> list[Index]:
    """The same limits, each moving by one at a step along the axis, so that a run of it can be loaded at once."""
    steps = [abs((limit.coefficient(axis) or Index.of(0)).constant or 1) for limit in limits]
    first = [limit.substitute({axis: 0}) for limit in limits]
    return [start // step + (limit - start) // step for limit, start, step in zip(limits, first, steps)]
