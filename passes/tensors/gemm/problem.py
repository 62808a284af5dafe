"""A statement's products as matrices: which of their axes make up M, N and K, and which only repeat the work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, ceildiv, symbol
from tilekernel.core.schedule import LOAD_KEYS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.limits import restrict
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.tiles import clear, whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.targets.tilings import Tiling
from tilekernel.passes.tensors.axes import Axes, is_dense, length, offset_of, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction, End, cut_off
from tilekernel.passes.threads.matrix.matrix_unit import Factor, Product

# From these lengths on, an axis fills tiles well enough without the axes that do not continue it in memory.
_LONG_SIDE = 64
_LONG_DEPTH = 32
_STORE_KEYS = ("load_cache", "store_cache", "scope", "reduce")

Sums = tuple[ops.Tile, ...]  # a register tile for each product


@dataclass(frozen=True)
class Corner:
    """Where a tile of the result starts."""

    batch: Mapping[str, Index]
    row: Index
    column: Index


@dataclass(frozen=True)
class Problem:
    """The `products` share one loop. Each has the axes that are flattened into M, N and K, and the same epilogue.

    The sums also run over `outer_depth`.
    """

    products: tuple[Contraction, ...]
    outer_depth: Axes
    k_last: Mapping[st.Expr, bool]  # for each factor
    overwritten: frozenset[str]  # the target, and the tensors that may be the target under another name

    @staticmethod
    def of(unit: Unit, products: Sequence[Contraction]) -> "Problem":
        found, target = products[0], products[0].statement.target
        lhs, rhs = ([read for each in products for read in each.reads(each.factors[side])] for side in range(2))
        outer_rows, rows = _flattened(unit, found.rows, lhs, _LONG_SIDE)
        outer_columns, columns = _flattened(unit, found.columns, [*rhs, target], _LONG_SIDE)
        # Strides, which may differ with the batch, must not decide the order of an invariant sum.
        fixed = _is_invariant(found)
        outer_depth, depth = ((), found.depth) if fixed else _flattened(unit, found.depth, lhs + rhs, _LONG_DEPTH)
        batch = found.batch + outer_rows + outer_columns
        products = tuple(replace(each, batch=batch, rows=rows, columns=columns, depth=depth) for each in products)
        k_last = {
            factor: each.is_k_last(unit, factor, axes)
            for each in products
            for factor, axes in zip(each.factors, (rows, columns))
        }
        volatile = (read.buffer for read in found.statement.reads() if unit.tensor(read.buffer).volatile)
        return Problem(products, outer_depth, k_last, frozenset((target.buffer, *volatile)))

    @property
    def found(self) -> Contraction:
        """The first product, for what all have in common: axes, types and epilogue."""
        return self.products[0]

    @property
    def depth(self) -> Index:
        """The terms in each sum."""
        return length(self.outer_depth + self.found.depth)

    @property
    def is_invariant(self) -> bool:
        return _is_invariant(self.found)

    @property
    def may_swap(self) -> bool:
        """Complex factors that change places change the order of the imaginary part's terms."""
        return not (self.is_invariant and self.found.sum.is_complex)

    def factors(self, side: int) -> list[st.Expr]:
        """The left (0) or the right (1) ones. One that several products have counts once, as it is loaded once."""
        return list(dict.fromkeys(each.factors[side] for each in self.products))

    def rows(self, tiling: Tiling) -> int:
        """How many a tile loads, of all the factors."""
        return tiling.m * len(self.factors(0)) + tiling.n * len(self.factors(1))

    def sum_bytes(self, points: int) -> int:
        return self.found.sum.nbytes(points) * len(self.products)

    def swapped(self) -> "Problem":
        return replace(self, products=tuple(each.swapped() for each in self.products))

    def product(self, m: int, n: int, k: int, block: int, number: int = 0) -> Product:
        found = self.products[number]
        sides = zip(found.factors, found.elements, (m, n))
        lhs, rhs = (Factor(element, rows, self.k_last[factor] or element.is_packed) for factor, element, rows in sides)
        total = Element.I32 if lhs.element is Element.I8 else found.sum
        plain = Product(lhs, rhs, k, total, block, scaled=found.has_coded_scales, native=found.is_native)
        return replace(plain, promoted=bool(found.scalings) and not plain.scaled)

    def tile_counts(self, m: int, n: IndexLike) -> list[Index]:
        """Along each axis of the batch, then along M and N."""
        found = self.found
        return [*(a.extent for a in found.batch), ceildiv(length(found.rows), m), ceildiv(length(found.columns), n)]

    def iterations(self, k: int) -> Index:
        return length(self.outer_depth) * ceildiv(length(self.found.depth), k)

    def corner(self, tile: Sequence[Index], m: int, n: int) -> Corner:
        """Where a tile starts, given its position along each of `tile_counts`."""
        return Corner(dict(zip([axis.name for axis in self.found.batch], tile)), tile[-2] * m, tile[-1] * n)

    def zeros(self, unit: Unit, stem: str, shape: tuple[int, int]) -> Sums:
        """Builds cleared sums."""
        sums = tuple(ops.Tile(unit.fresh(stem), "reg", each.sum, shape) for each in self.products)
        for tile in sums:
            tile.create()
            clear(tile)
        return sums

    def multiply(self, sums: Sums, corner: Corner, k: int, iteration: Index) -> None:
        """Builds `acc += lhs @ rhs` for one iteration of each product."""
        for found, acc in zip(self.products, sums):
            self._multiply(found, acc, corner, k, iteration)

    def _multiply(self, found: Contraction, acc: ops.Tile, corner: Corner, k: int, iteration: Index) -> None:
        (axes, target), term = whole(acc), st.Axis("axis.k", Index.of(k))
        counts = [*(axis.extent for axis in self.outer_depth), ceildiv(length(found.depth), k)]
        *outer, step = digits(iteration, counts)
        depth = step * k + symbol(term.name)
        shared = {**corner.batch, **dict(zip([axis.name for axis in self.outer_depth], outer))}
        shared |= unflattened(depth, found.depth)
        operands: list[st.Expr] = []
        gathers: dict[str, st.Gather] = {}
        for side, (rows, start) in enumerate(((found.rows, corner.row), (found.columns, corner.column))):
            row = target.at[side]
            positions = shared | unflattened(start + row, rows)
            value, needed = found.scaled_part(side, positions, End(rows, start + row), End(found.depth, depth))
            operands.append(value)
            gathers |= {gather.name: gather for gather in needed}
        total = st.Apply("add", (target, st.Dot(operands[0], operands[1], (term,), found.sum)), found.sum)
        schedule = {key: value for key, value in found.statement.schedule.items() if key in (*LOAD_KEYS, "precision")}
        if found.scalings and self.is_invariant:
            schedule["reduce"] = "invariant"
        build_map(st.Statement(axes, target, total, tuple(gathers.values()), schedule=schedule))

    def finish(self, sums: Sums, corner: Corner, combine: str | None = None) -> None:
        """Builds the epilogue of a tile of sums. With `combine`, builds only an atomic update of the target."""
        found, (axes, total) = self.found, whole(sums[0])
        totals: dict[st.Expr, st.Expr] = {each.result: whole(tile)[1] for each, tile in zip(self.products, sums)}
        statement = replace(found.statement, value=found.result, combine=combine) if combine else found.statement
        statement = statement.without_unused_gathers()
        row, column = corner.row + total.at[0], corner.column + total.at[1]
        ends = End(found.rows, row), End(found.columns, column)
        positions = {**corner.batch, **unflattened(row, found.rows), **unflattened(column, found.columns)}
        target = restrict(st.substitute(statement.target, positions), [end.limit for end in ends])
        assert isinstance(target, st.Access)
        moved = replace(
            statement,
            axes=axes,
            target=target,
            value=cut_off(statement.value, positions, ends),
            gathers=tuple(st.Gather(g.name, cut_off(g.value, positions, ends)) for g in statement.gathers),
            schedule={key: value for key, value in statement.schedule.items() if key in _STORE_KEYS},
        )

        def rule(node: st.Expr) -> st.Expr:
            # A point past an end must not read, even to no purpose, what a point inside writes.
            if isinstance(node, st.Access) and node.buffer in self.overwritten:
                return restrict(node, [end.limit for end in ends])
            return totals.get(node, node)

        build_map(moved.transform(rule), unordered=not writes_each_place_once(found.statement))


def _is_invariant(found: Contraction) -> bool:
    return found.statement.schedule.get("reduce") == "invariant"


def _flattened(unit: Unit, axes: Axes, accesses: Sequence[st.Access], long: int) -> tuple[Axes, Axes]:
    """The axes to loop over, and those to flatten into one, slowest first."""

    def density(axis: st.Axis) -> list[bool]:
        return [is_dense(unit, access, axis) for access in accesses]

    if len(axes) < 2:
        return (), axes
    outer, offsets = sorted(axes, key=density), [offset_of(unit, access) for access in accesses]
    inner = [outer.pop()]

    def continues(axis: st.Axis) -> bool:
        slopes = [(offset.coefficient(axis.name), offset.coefficient(inner[0].name)) for offset in offsets]
        return all(step is not None and slope == step * inner[0].extent for slope, step in slopes)

    while following := next(filter(continues, outer), None):
        outer.remove(following)
        inner.insert(0, following)
    if outer and not unit.expects_at_most(long, length(inner)):
        return (), (*outer, *inner)
    return tuple(outer), tuple(inner)
