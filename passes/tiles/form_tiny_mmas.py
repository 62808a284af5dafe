"""Does a batch of tiny products in a grid all at once, where `form-mmas` would take them in turn.

    gemm c[p, m, n] = dot(a[p, m, k], b[p, n, k])   ->   lds lhs = a;  lds rhs = b
                                                         tk.mma, with one product in each wave;  lds sums = acc
                                                         c = sums

The smallest products, and types with no matrix instruction, are written out as sums over the operands in LDS instead.
Each tensor is walked as one long row, so a dense batch moves in whole vectors whatever its products' lengths.
"""

import math
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, maximum, minimum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.fusions import fusions_of, read_fusion
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import clear, whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.radix import row_major
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.instructions import ROW
from tilekernel.passes.tensors.axes import Axes, length, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tensors.gemm.tiny import Tiny, in_memory_order, is_tiny
from tilekernel.passes.threads.matrix.matrix_unit import Arrangement
from tilekernel.passes.tiles.residency import spare_lds

_POINT = "point.id"  # the one axis of a flattened statement
_STEMS = ("lhs", "rhs")
_MOST_BYTES = 256  # that a thread holds of the operands
_FARTHEST = 1 << 62  # an end beyond it could wrap round into the tile
_LOAD_KEYS = ("load_cache", "scope", "math")
_STORE_KEYS = (*_LOAD_KEYS, "store_cache", "memory")


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in fusions_of(ops.Dot, ops.Fusion.within(grid)):
            found, block = Contraction.of(read_fusion(operation)), block_size(grid)
            by_engine = found.statement.schedule.get("via", "auto") not in ("auto", "vector")
            if length(found.depth).constant is None or by_engine or not is_tiny(unit, found):
                continue
            tiny = Tiny.of(unit, found, has_waves=block % unit.target.wave == 0)
            former = _Former(Scope.of_grid(unit, grid), found, tiny, block, ops.Fusion.of(operation).unordered)
            if former.fits(spare_lds(unit, grid)):
                with replacing(operation):
                    former.run()


def _place(axes: Axes) -> Index:
    return row_major([symbol(axis.name) for axis in axes], [axis.extent for axis in axes])


def _flattened(scope: Scope, statement: st.Statement, axes: Axes) -> st.Statement:
    """Over one axis. An end of the slowest of `axes` becomes an end of that, which vectors can be tested against."""
    slowest, others, inner = axes[0].name, {axis.name for axis in axes[1:]}, length(axes[1:])

    def affine(limit: Index) -> Index:
        if limit.coefficient(slowest) != -1 or others & limit.symbols:
            return limit
        count = limit.substitute({slowest: 0}) + 1
        if not scope.unit.at_most(scope.magnitude(count) * inner, _FARTHEST):
            count = minimum(maximum(count, 0), axes[0].extent)
        return count * inner - 1 - symbol(_POINT)

    def rule(node: st.Expr) -> st.Expr:
        return replace(node, limits=tuple(map(affine, node.limits))) if isinstance(node, st.Access) else node

    moved = statement.transform(rule).with_writes(rule).substitute(unflattened(symbol(_POINT), axes))
    return replace(moved, axes=(st.Axis(_POINT, length(axes)),))


class _Former:
    def __init__(self, scope: Scope, found: Contraction, tiny: Tiny, block: int, unordered: bool) -> None:
        self.scope, self.unit, self.found, self.tiny = scope, scope.unit, found, tiny
        self.block, self.unordered = block, unordered
        self.sides, count = (found.rows, found.columns), length(found.batch).offset
        self.waves = min(block // self.unit.target.wave, count) if tiny.arrangement else 1
        self.rounds = -(-count // self.waves)
        self.round, self.wave = _place(found.batch) // self.waves, _place(found.batch) % self.waves

    def fits(self, room: int) -> bool:
        nbytes = self.rounds * self.waves * self.tiny.nbytes
        return nbytes <= min(_MOST_BYTES * self.block, 2 * room // 3)

    def run(self) -> None:
        found, arrangement = self.found, self.tiny.arrangement
        held = [self._load(side) for side in range(2)]  # so that the loads of both are in flight together
        if arrangement:
            self.unit.note(f"tiny products use {arrangement.instruction}, one in each of {self.waves} waves")
            results = self._on_waves(arrangement, [self._stacked(side, held[side]) for side in range(2)])
            epilogue = found.statement.transform(lambda node: results if node == self.tiny.result else node)
        else:
            self.unit.note("tiny products use multiply-adds, with whole sums in each thread")
            epilogue = found.statement.reading({found.result.buffer: self._written_out(held)})
        epilogue = replace(epilogue.without_unused_gathers(), schedule=self._schedule(_STORE_KEYS))
        order = in_memory_order(self.unit, epilogue.target, found.batch + found.rows + found.columns, found.batch)
        build_map(_flattened(self.scope, epilogue, order), unordered=self.unordered)

    def _schedule(self, keys: tuple[str, ...]) -> dict[str, int | str | tuple[int, ...]]:
        return {key: value for key, value in self.found.statement.schedule.items() if key in keys}

    def _tile(
        self, stem: str, element: Element, shape: tuple[int, ...], layout: ThreadLayout | None = None
    ) -> ops.Tile:
        tile = ops.Tile(self.unit.fresh(stem), "reg" if layout else "lds", element, shape, thread_layout=layout)
        tile.create()
        return tile

    def _load(self, side: int) -> st.Access:
        """Builds the load of a factor into registers, and gives its element at the flattened point."""
        statement, order, value = self.found.statement, self.tiny.orders[side], self.found.factors[side]
        tile = ops.Tile(self.unit.fresh(_STEMS[side]), "reg", value.type, (length(order).offset,))
        tile.create()
        held, gathers = (
            st.Access(tile.name, (symbol(_POINT),), (), value.type),
            st.gathers_for(statement.gathers, value),
        )
        load = st.Statement(order, held, value, gathers, None, self._schedule(_LOAD_KEYS), statement.span)
        build_map(_flattened(self.scope, load, order))
        return held

    def _written_out(self, held: list[st.Access]) -> st.Expr:
        """Builds the copies of the factors to LDS, and gives the sum at the point."""
        found, factors = self.found, []
        for stem, source, order in zip(_STEMS, held, self.tiny.orders):
            tile = self._tile(stem, source.type, (length(order).offset,))
            build_map(_flattened(self.scope, st.Statement(order, replace(source, buffer=tile.name), source), order))
            factor = st.Access(tile.name, (_place(order),), (), source.type)
            factors.append(st.as_type(factor, found.sum))
        term = st.Apply("mul", tuple(factors), found.sum)
        total: st.Expr = st.Constant(0, found.sum)
        for k in range(self.tiny.product.k):
            total = st.Apply("add", (total, st.substitute(term, unflattened(Index.of(k), found.depth))), found.sum)
        return total

    def _stacked(self, side: int, source: st.Access) -> ops.Tile:
        """A factor in LDS. For each round, the waves' rows lie one after another."""
        found, factor, k = self.found, self.tiny.product.factors[side], self.tiny.product.k
        tile = self._tile(
            _STEMS[side], factor.element, (self.rounds, *replace(factor, rows=self.waves * factor.rows).shape(k))
        )
        if length(self.tiny.orders[side]) != math.prod(tile.shape):
            clear(tile)
        at = (self.wave * factor.rows + _place(self.sides[side]), _place(found.depth))[:: 1 if factor.k_last else -1]
        value = st.as_type(source, tile.element)
        store = st.Statement((), st.Access(tile.name, (self.round, *at), (), tile.element), value)
        build_map(_flattened(self.scope, store, self.tiny.orders[side]))
        return tile

    def _on_waves(self, arrangement: Arrangement, factors: list[ops.Tile]) -> st.Access:
        """Builds the products, and gives the result at the point."""
        product, layout, sums = self.tiny.product, arrangement.sums.repeated(self.waves, ROW), []
        shape = (self.waves * product.lhs.rows, product.rhs.rows)
        for number in range(self.rounds):
            sums.append(self._tile("sum", product.sum, shape, layout))
            clear(sums[-1])
            for term in range(0, product.k, arrangement.depth):
                lhs, rhs = (self._operand(arrangement, side, factors[side], number, term) for side in range(2))
                ops.Mma(arrangement.instruction, sums[-1].name, lhs, rhs).create()
        results = self._tile("sums", self.tiny.result.type, (self.rounds, *shape))
        for number, tile in enumerate(sums):
            axes, total = whole(tile)
            value = total if results.element is tile.element else st.Convert(total, results.element)
            build_map(st.Statement(axes, st.Access(results.name, (Index.of(number), *total.at), (), value.type), value))
        at = self.round, self.wave * product.lhs.rows + _place(self.found.rows), _place(self.found.columns)
        return st.Access(results.name, at, (), results.element)

    def _operand(self, arrangement: Arrangement, side: int, tile: ops.Tile, number: int, term: int) -> ops.Operand:
        feed, k_last = arrangement.feeds[side], self.tiny.product.factors[side].k_last
        assert feed.layout is not None
        layout = feed.layout.repeated(self.waves, ROW)
        slab = self._tile(_STEMS[side], tile.element, layout.layout.extents, layout)
        ops.LoadOperand(slab.name, ops.Operand(tile.name, k_last, (Index.of(number),), term), feed.transposing).create()
        return ops.Operand(slab.name)
