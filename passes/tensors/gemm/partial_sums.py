"""How the pieces of a split tile's sum come together. No way makes one workgroup wait for another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, ceildiv, equal, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import inside
from tilekernel.passes.ir.maps import build_let, build_map
from tilekernel.passes.ir.tiles import clear, whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import STEP, THREAD
from tilekernel.passes.layout.radix import row_major
from tilekernel.passes.tensors.axes import length
from tilekernel.passes.tensors.gemm.plans import Plan
from tilekernel.passes.tensors.gemm.problem import Corner
from tilekernel.passes.threads.matrix.matrix_unit import fit_product

_STRIP_BLOCK = 128
_STRIP_ELEMENTS = 4 * _STRIP_BLOCK
_LOADS_IN_FLIGHT = 16


@dataclass(frozen=True)
class SharedTile:
    """The pieces of a tile's sum have `count` consecutive slots, from `first`."""

    number: Index
    corner: Corner
    first: Index
    count: Index


@dataclass(frozen=True)
class Sharing:
    """There are `tiles` split tiles and `slots` pieces. `locate` may define names at the insertion point."""

    tiles: Index
    slots: Index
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
        self.element = plan.problem.found.sum

    def end_tile(self, acc: ops.Tile, tile: SharedTile, slot: Index, is_split: Index) -> None:
        """Builds what follows the loop that summed `acc`, which is the piece `slot` where `is_split` is 1."""
        if is_split == 1:
            self.hand_in(acc, tile, slot)
            return
        branch = ops.If(is_split).create()
        with inside(branch, 0):
            self.hand_in(acc, tile, slot)
        with inside(branch, 1):
            self.problem.finish(acc, tile.corner)

    @abstractmethod
    def hand_in(self, acc: ops.Tile, tile: SharedTile, slot: Index) -> None: ...

    def conclude(self) -> None:  # noqa: B027 (optional)
        """Builds what must come after the main grid."""

    def _row_limit(self, corner: Corner, row: Index) -> Index:
        """Rows past the result's end need not travel."""
        return length(self.problem.found.rows) - 1 - corner.row - row

    @contextmanager
    def _over_strips(self) -> Iterator[tuple[SharedTile, Index, ops.Tile, Corner]]:
        """A launch over strips of the split tiles. Gives a strip's tile, its first row there, zeros, and its corner."""
        unit, tiling = self.unit, self.plan.tiling
        rows = math.gcd(tiling.m, 1 << max(_STRIP_ELEMENTS // tiling.n, 1).bit_length() - 1)
        axes = st.Axis(unit.fresh("tile"), self.sharing.tiles), st.Axis(unit.fresh("strip"), Index.of(tiling.m // rows))
        with ops.Grid(axes, {"block": _STRIP_BLOCK}, independent=True).build():
            tile, top = self.sharing.locate(symbol(axes[0].name)), symbol(axes[1].name) * rows
            sums = ops.Tile(unit.fresh("sum"), "reg", self.element, (rows, tiling.n))
            sums.create()
            clear(sums)
            yield tile, top, sums, Corner(tile.corner.batch, tile.corner.row + top, tile.corner.column)


class LastArriver(Reduction):
    """Each workgroup stores its piece and counts itself in. The last adds up all of them, in the order of their slots.

    A piece is stored just as the threads hold it, so every access is wide and coalesced.
    """

    def __init__(self, unit: Unit, plan: Plan, sharing: Sharing) -> None:
        super().__init__(unit, plan, sharing)
        tiling = plan.tiling
        matrix_unit, fitted = fit_product(unit, plan.problem.product(tiling.m, tiling.n, plan.k, tiling.block))
        self.layout = matrix_unit.arrange(fitted).sums.in_blocks()
        shape = sharing.slots, self.layout.steps, tiling.block, self.layout.per_step
        self.partials = unit.add_scratch("partials", self.element, shape)
        self.counters = unit.add_scratch("arrivals", Element.I32, (sharing.tiles,), zeroed=True)

    def _piece(self, acc: ops.Tile, tile: SharedTile, slot: Index) -> st.Access:
        at, blocks = whole(acc)[1].at, self.layout.blocks()
        point = row_major([position - origin for position, origin in zip(at, blocks.origin)], blocks.sub)
        limits = (self._row_limit(tile.corner, at[0]),)
        return st.Access(self.partials, (slot, symbol(STEP), symbol(THREAD), point), limits, self.element)

    def hand_in(self, acc: ops.Tile, tile: SharedTile, slot: Index) -> None:
        axes, held = whole(acc)
        build_map(st.Statement(axes, self._piece(acc, tile, slot), held), layout=self.layout)

    def end_tile(self, acc: ops.Tile, tile: SharedTile, slot: Index, is_split: Index) -> None:
        unit, (axes, held) = self.unit, whole(acc)
        flag, to_come = ops.Tile(unit.fresh("flag"), "lds", Element.I32, (1,)), unit.fresh("to_come")
        flag.create()
        with _only_if(is_split):
            self.hand_in(acc, tile, slot)
            ops.Barrier(global_memory=True).create()
            ops.Arrive(self.counters, tile.number, tile.count, flag.name).create()
            ops.Barrier(global_memory=True).create()
        build_let(to_come, st.Access(flag.name, (Index.of(0),), (is_split - 1,), Element.I32))
        with ops.If(equal(symbol(to_come), 0)).build():
            with _only_if(is_split):
                clear(acc)
                piece = unit.fresh("piece")
                with ops.For(piece, tile.count, independent=True).build():
                    total = st.Apply("add", (held, self._piece(acc, tile, tile.first + symbol(piece))), self.element)
                    build_map(st.Statement(axes, held, total), layout=self.layout, loose=True)
            self.problem.finish(acc, tile.corner)


class SecondLaunch(Reduction):
    """The pieces are stored, and a launch that spreads over the whole device adds them up in order."""

    def __init__(self, unit: Unit, plan: Plan, sharing: Sharing) -> None:
        super().__init__(unit, plan, sharing)
        self.partials = unit.add_scratch("partials", self.element, (sharing.slots, plan.tiling.m, plan.tiling.n))

    def hand_in(self, acc: ops.Tile, tile: SharedTile, slot: Index) -> None:
        axes, held = whole(acc)
        piece = st.Access(self.partials, (slot, *held.at), (self._row_limit(tile.corner, held.at[0]),), self.element)
        build_map(st.Statement(axes, piece, held))

    def conclude(self) -> None:
        with self._over_strips() as (tile, top, sums, corner):
            (axes, held), turn = whole(sums), self.unit.fresh("turn")
            row, column = held.at

            def add(total: st.Expr, number: int) -> st.Expr:
                piece = symbol(turn) * _LOADS_IN_FLIGHT + number
                at, limits = (
                    (tile.first + piece, top + row, column),
                    (tile.count - 1 - piece, self._row_limit(corner, row)),
                )
                return st.Apply("add", (total, st.Access(self.partials, at, limits, self.element)), self.element)

            with ops.For(turn, ceildiv(tile.count, _LOADS_IN_FLIGHT), independent=True).build():
                total: st.Expr = reduce(add, range(1, _LOADS_IN_FLIGHT), add(held, 0))
                build_map(st.Statement(axes, held, total))
            self.problem.finish(sums, corner)


class Atomics(Reduction):
    """The pieces are added straight to the target. Unless the statement is `+=`, a launch zeroes their tiles first."""

    def __init__(self, unit: Unit, plan: Plan, sharing: Sharing) -> None:
        super().__init__(unit, plan, sharing)
        if not self.problem.found.accumulates():
            with self._over_strips() as (_, _, zeros, corner):
                self.problem.finish(zeros, corner)

    def hand_in(self, acc: ops.Tile, tile: SharedTile, slot: Index) -> None:
        self.problem.finish(acc, tile.corner, combine="add")


REDUCTIONS: dict[str, type[Reduction]] = {"last": LastArriver, "launch": SecondLaunch, "atomic": Atomics}
