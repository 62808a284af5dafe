"""How the pieces of a split tile's sum come together. No way makes one workgroup wait for another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, ceildiv, equal, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.maps import build_let, build_map
from tilekernel.passes.ir.tiles import clear, whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import STEP, THREAD
from tilekernel.passes.layout.radix import row_major
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.tensors.axes import Axes, is_dense, length
from tilekernel.passes.tensors.gemm.costs import Plan
from tilekernel.passes.tensors.gemm.problem import Corner, Problem, Sums
from tilekernel.passes.threads.matrix.matrix_unit import fit_product

_STRIP_BLOCK = 128
_STRIP_VECTOR = 4
_LOADS_IN_FLIGHT = 16  # in each thread of a strip
_FEW_PIECES = 4  # of a tile, with which a thread has loads to spare for further sums
HANDED_IN_RUN = 8  # a piece's rows end at a multiple of this, so that no end cuts a vector


@dataclass(frozen=True)
class SharedTile:
    """The pieces of a tile's sum have `count` consecutive slots, from `first`."""

    number: Index
    corner: Corner
    first: Index
    count: Index
    is_whole: Index  # where this is 1, only `corner` has a meaning


@dataclass(frozen=True)
class Sharing:
    """There are `tiles` split tiles and `slots` pieces, about `sharers` for each tile.

    `locate` may define names at the insertion point.
    """

    tiles: Index
    slots: Index
    sharers: Index
    locate: Callable[[Index], SharedTile]


@contextmanager
def _only_if(condition: Index) -> Iterator[None]:
    if condition == 1:
        yield
    else:
        with ops.If(condition).build():
            yield


class Reduction(ABC):
    """Making one builds what must come before the main grid."""

    def __init__(self, unit: Unit, plan: Plan, sharing: Sharing) -> None:
        self.unit, self.plan, self.problem, self.sharing = unit, plan, plan.problem, sharing
        found = plan.problem.found
        self.element = found.sum
        # A further launch walks the tiles along the rows of the result, which may be their columns.
        is_turned = any(is_dense(unit, found.statement.target, axis) for axis in found.rows)
        self.order = -1 if is_turned else 1
        self.stored = plan.problem.swapped() if is_turned else plan.problem
        self.stored_shape = (plan.tiling.m, plan.tiling.n)[:: self.order]

    def end_tile(self, sums: Sums, tile: SharedTile, slot: Index, is_split: Index) -> None:
        """Builds what follows the loop that gave `sums`, which are the piece `slot` where `is_split` is 1."""
        with _only_if(is_split):
            self.hand_in(sums, tile, slot)
        # LLVM would lay an `else` out first, and the epilogue could then not reuse the sums' registers.
        if is_split != 1:
            with ops.If(tile.is_whole).build():
                self.problem.finish(sums, tile.corner)

    @abstractmethod
    def hand_in(self, sums: Sums, tile: SharedTile, slot: Index) -> None: ...

    def conclude(self) -> None:  # noqa: B027 (optional)
        """Builds what must come after the main grid."""

    @contextmanager
    def _over_strips(self, vectors: int = 1) -> Iterator[tuple[SharedTile, Index, Sums, Corner]]:
        """A launch over strips of the split tiles as they are `stored`, with so many `vectors` for each thread.

        Gives a strip's tile, its first row there, zeros, and its corner.
        """
        unit, (height, width) = self.unit, self.stored_shape
        rows = math.gcd(height, 1 << max(vectors * _STRIP_VECTOR * _STRIP_BLOCK // width, 1).bit_length() - 1)
        axes = st.Axis(unit.fresh("tile"), self.sharing.tiles), st.Axis(unit.fresh("strip"), Index.of(height // rows))
        with ops.Grid(axes, {"block": _STRIP_BLOCK}, independent=True).build():
            tile, top = self.sharing.locate(symbol(axes[0].name)), symbol(axes[1].name) * rows
            sums, corner = self.stored.zeros(unit, "sum", (rows, width)), self._stored_corner(tile)
            yield tile, top, sums, replace(corner, row=corner.row + top)

    def _stored_corner(self, tile: SharedTile) -> Corner:
        return Corner(tile.corner.batch, *(tile.corner.row, tile.corner.column)[:: self.order])


def _limits(problem: Problem, corner: Corner, row: Index, column: Index) -> tuple[Index, Index]:
    """Sums past the result's ends need not travel."""
    columns = ceildiv(length(problem.found.columns), HANDED_IN_RUN) * HANDED_IN_RUN
    return length(problem.found.rows) - 1 - corner.row - row, columns - 1 - corner.column - column


class LastArriver(Reduction):
    """Each workgroup stores its piece and counts itself in. The last adds up all of them, in the order of their slots.

    A piece is stored just as the threads hold it, so every access is wide and coalesced.
    """

    def __init__(self, unit: Unit, plan: Plan, sharing: Sharing) -> None:
        super().__init__(unit, plan, sharing)
        tiling, self.layouts, self.partials = plan.tiling, [], []
        for number in range(len(self.problem.products)):
            wanted = self.problem.product(tiling.m, tiling.n, plan.k, tiling.block, number)
            matrix_unit, fitted = fit_product(unit, wanted)
            layout = matrix_unit.arrange(fitted).sums.in_blocks()
            shape = sharing.slots, layout.steps, tiling.block, layout.per_step
            self.layouts.append(layout)
            self.partials.append(unit.add_scratch("partials", self.element, shape))
        self.counters = unit.add_scratch("arrivals", Element.I32, (sharing.tiles,), zeroed=True)

    def _pieces(
        self, sums: Sums, tile: SharedTile, slot: Index
    ) -> Iterator[tuple[Axes, st.Access, st.Access, ThreadLayout]]:
        """For each product: the axes of its sums, a sum in its register and in the slot, and their layout."""
        for acc, layout, partials in zip(sums, self.layouts, self.partials):
            (axes, held), blocks = whole(acc), layout.blocks()
            point = row_major([position - origin for position, origin in zip(held.at, blocks.origin)], blocks.sub)
            # A limit on the columns too would take registers, which the sums may have left none of.
            at, limits = (slot, symbol(STEP), symbol(THREAD), point), _limits(self.problem, tile.corner, *held.at)[:1]
            yield axes, held, st.Access(partials, at, limits, self.element), layout

    def hand_in(self, sums: Sums, tile: SharedTile, slot: Index) -> None:
        for axes, held, stored, layout in self._pieces(sums, tile, slot):
            build_map(st.Statement(axes, stored, held), layout=layout)

    def end_tile(self, sums: Sums, tile: SharedTile, slot: Index, is_split: Index) -> None:
        unit = self.unit
        flag, to_come = ops.Tile(unit.fresh("flag"), "lds", Element.I32, (1,)), unit.fresh("to_come")
        flag.create()
        with _only_if(is_split):
            self.hand_in(sums, tile, slot)
            ops.Barrier(global_memory=True).create()
            ops.Arrive(self.counters, tile.number, tile.count, flag.name).create()
            ops.Barrier(global_memory=True).create()
        build_let(to_come, st.Access(flag.name, (Index.of(0),), (is_split - 1,), Element.I32))
        with ops.If(equal(symbol(to_come), 0)).build():
            with _only_if(is_split):
                for acc in sums:
                    clear(acc)
                piece = unit.fresh("piece")
                with ops.For(piece, tile.count, independent=True).build():
                    for axes, held, stored, layout in self._pieces(sums, tile, tile.first + symbol(piece)):
                        total = st.Apply("add", (held, stored), self.element)
                        build_map(st.Statement(axes, held, total), layout=layout, loose=True)
            self.problem.finish(sums, tile.corner)


class SecondLaunch(Reduction):
    """The pieces are stored, and a launch that spreads over the whole device adds them up in order."""

    def __init__(self, unit: Unit, plan: Plan, sharing: Sharing) -> None:
        super().__init__(unit, plan, sharing)
        shape = sharing.slots, *map(Index.of, self.stored_shape)
        self.partials = [unit.add_scratch("partials", self.element, shape) for _ in self.problem.products]

    def hand_in(self, sums: Sums, tile: SharedTile, slot: Index) -> None:
        for (axes, held), partials in zip(map(whole, sums), self.partials):
            at = held.at[:: self.order]
            piece = st.Access(partials, (slot, *at), _limits(self.stored, self._stored_corner(tile), *at), self.element)
            build_map(st.Statement(axes, piece, held))

    def conclude(self) -> None:
        together, vectors = _LOADS_IN_FLIGHT // len(self.partials), 1
        if together > _FEW_PIECES and self.unit.expects_at_most(self.sharing.sharers, _FEW_PIECES):
            together, vectors = _FEW_PIECES, together // _FEW_PIECES
        with self._over_strips(vectors) as (tile, top, sums, corner):
            turn = self.unit.fresh("turn")
            with ops.For(turn, ceildiv(tile.count, together), independent=True).build():
                for (axes, held), partials in zip(map(whole, sums), self.partials):
                    row, column = held.at
                    total: st.Expr = held
                    for piece in (symbol(turn) * together + number for number in range(together)):
                        limits = tile.count - 1 - piece, *_limits(self.stored, corner, row, column)
                        stored = st.Access(partials, (tile.first + piece, top + row, column), limits, self.element)
                        total = st.Apply("add", (total, stored), self.element)
                    build_map(st.Statement(axes, held, total))
            self.stored.finish(sums, corner)


class Atomics(Reduction):
    """The pieces are added straight to the target. Unless the statement is `+=`, a launch zeroes their tiles first."""

    def __init__(self, unit: Unit, plan: Plan, sharing: Sharing) -> None:
        super().__init__(unit, plan, sharing)
        if not self.problem.found.accumulates():
            with self._over_strips() as (_, _, zeros, corner):
                self.stored.finish(zeros, corner)

    def hand_in(self, sums: Sums, tile: SharedTile, slot: Index) -> None:
        self.problem.finish(sums, tile.corner, combine="add")


REDUCTIONS: dict[str, type[Reduction]] = {"last": LastArriver, "launch": SecondLaunch, "atomic": Atomics}
