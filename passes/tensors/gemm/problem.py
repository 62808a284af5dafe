"""A statement's products as matrices: which of their axes make up M, N and K, and which only repeat the work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, at_least, ceildiv, equal, symbol
from tilekernel.core.schedule import LOAD_KEYS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.limits import restrict
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.names import define
from tilekernel.passes.ir.scope import DEFAULT_BLOCK
from tilekernel.passes.ir.tiles import clear, whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.tilings import THIN, Tiling
from tilekernel.passes.tensors.axes import Axes, is_dense, length, straddles_sectors, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction, End, cut_off
from tilekernel.passes.tensors.gemm.flattening import flatten_depth, flatten_side
from tilekernel.passes.tensors.gemm.weights import TYPICAL_SIDE, are_stored_alike, coded_anywhere, coded_sides
from tilekernel.passes.tensors.gemm.windows import Window, window_of
from tilekernel.passes.threads.matrix.matrix_unit import Factor, Product

_STORE_KEYS = ("load_cache", "store_cache", "scope", "reduce")

_Count = TypeVar("_Count", int, Index)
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
    unit: Unit
    windows: Mapping[st.Expr, Window]  # for the factors that slide
    # The first product's factors that can travel as they are stored, the weights first.
    coded: Mapping[st.Expr, Factor] = field(default_factory=dict)

    @staticmethod
    def of(unit: Unit, products: Sequence[Contraction]) -> "Problem":
        found, target = products[0], products[0].statement.target
        lhs, rhs = ([read for each in products for read in each.reads(each.factors[side])] for side in range(2))
        left, right = (
            {each.factors[side]: window for each in products if (window := window_of(unit, each, side))}
            for side in range(2)
        )
        outer_rows, rows = flatten_side(unit, found.rows, lhs, [*left.values()])
        outer_columns, columns = flatten_side(unit, found.columns, [*rhs, target], [*right.values()])
        # Strides, which may differ with the batch, must not decide the order of an invariant sum.
        fixed, windows = _is_invariant(found), left | right
        outer_depth, depth = ((), found.depth) if fixed else flatten_depth(unit, found, lhs, rhs, [*windows.values()])
        batch = found.batch + outer_rows + outer_columns
        products = tuple(replace(each, batch=batch, rows=rows, columns=columns, depth=depth) for each in products)
        k_last = {
            factor: each.is_k_last(unit, factor, axes)
            for each in products
            for factor, axes in zip(each.factors, (rows, columns))
        }
        volatile = (read.buffer for read in found.statement.reads() if unit.tensor(read.buffer).volatile)
        problem = Problem(products, outer_depth, k_last, frozenset((target.buffer, *volatile)), unit, windows)
        typical = problem.product(TYPICAL_SIDE, TYPICAL_SIDE, TYPICAL_SIDE, DEFAULT_BLOCK)
        sides = coded_sides(unit, problem.found, outer_depth, typical) if are_stored_alike(unit, products) else {}
        return replace(problem, coded={problem.found.factors[side]: factor for side, factor in sides.items()})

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

    def is_k_last(self, side: int) -> bool:
        return all(self.k_last[factor] for factor in self.factors(side))

    def straddles_sectors(self, side: int) -> bool:
        """Whether the rows of a plain factor do."""
        plain = (f for f in self.factors(side) if isinstance(f, st.Access) and f not in self.windows)
        return any(straddles_sectors(self.unit, factor.buffer) for factor in plain)

    def waits_for_loads(self) -> bool:
        """Whether such rows hold up its tiles. A thin result waits for main memory anyway."""
        sides = (length(axes) for axes in (self.found.rows, self.found.columns))
        return any(map(self.straddles_sectors, range(2))) and self.unit.expects(*(at_least(s, THIN + 1) for s in sides))

    def rows(self, tiling: Tiling) -> int:
        """How many a tile loads, of all the factors."""
        return self.loaded(0, tiling.m) + self.loaded(1, tiling.n)

    def loaded(self, side: int, rows: _Count) -> _Count:
        """So many rows of each of a side's factors. Those that travel as narrow codes count for less."""
        factor, count = self.coded.get(self.found.factors[side]), len(self.factors(side))
        return rows * count * factor.nbytes(2) // replace(factor, coding=None).nbytes(2) if factor else rows * count

    @property
    def weights(self) -> int | None:
        """The side whose factors threads unpack, or that must be turned to where they can read it, if there is one."""
        turns = self.unit.target.gemm.weights_left
        operands = (operand for operand, factor in self.coded.items() if factor.is_unpacked or turns)
        return next(map(self.found.factors.index, operands), None)

    def footprint(self, side: int) -> Index:
        """About how many elements of memory one of a side's factors takes. The taps of a window share theirs."""
        found, window = self.found, self.windows.get(self.found.factors[side])
        axes = found.batch + (found.rows, found.columns)[side] + self.outer_depth + found.depth
        return length(axis for axis in axes if not (window and axis in window.taps))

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
        plain = replace(plain, promoted=bool(found.scalings) and not plain.scaled, invariant=self.is_invariant)
        return coded_anywhere(self.unit, found, self.outer_depth, plain).product if self.coded else plain

    def turned(self) -> int:
        """How many factors are transposed on their way to LDS."""
        sides = {
            factor: axes for each in self.products for factor, axes in zip(each.factors, (each.rows, each.columns))
        }
        return sum(
            self.k_last[factor] and any(is_dense(self.unit, read, a) for read in self.found.reads(factor) for a in axes)
            for factor, axes in sides.items()
        )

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

    def named(self, corner: Corner, m: int, n: int) -> Corner:
        """Builds a name for the first pixel of a window, so that no constant size blurs how pixels are numbered."""
        if not self.windows:
            return corner
        sides = (corner.row, self.found.rows, m), (corner.column, self.found.columns, n)
        row, column = (
            define(self.unit.fresh("pixel"), start, length(axes) + size) if self._are_pixels(axes) else start
            for start, axes, size in sides
        )
        return replace(corner, row=row, column=column)

    def _are_pixels(self, axes: Axes) -> bool:
        return len(axes) > 1 and any(window.pixels == axes for window in self.windows.values())

    def multiply(self, sums: Sums, corner: Corner, k: int, iteration: Index) -> None:
        """Builds `acc += lhs @ rhs` for one iteration of each product."""
        unit, depth, term = self.unit, self.found.depth, st.Axis("axis.k", Index.of(k))
        step, outer = self._position(iteration, ceildiv(length(depth), k))
        first = step * k
        if self._are_pixels(depth):
            first = define(unit.fresh("pixel"), first, length(depth) + k)
        elif outer and len(depth) == 1 and unit.holds(equal(length(depth) % k, 0)):
            # Its end then provably cuts nothing off, where a mask would change in every iteration.
            depth = (replace(depth[0], extent=ceildiv(length(depth), k) * k),)
        for found, acc in zip(self.products, sums):
            self._multiply(found, acc, corner, {**corner.batch, **outer}, term, End(depth, first + symbol(term.name)))

    def _position(self, iteration: Index, steps: Index) -> tuple[Index, dict[str, Index]]:
        """Builds names for an iteration's step along the flattened axes, and for its place on each outer one.

        A window's few taps change fastest: they load the same lines, and take only constants to count.
        """
        if not self.outer_depth:
            return iteration, {}
        taps = tuple(filter(self._is_few_taps, self.outer_depth))
        step, tap = st.Axis("step.k", steps), st.Axis("tap.k", length(taps))
        loops = (*(axis for axis in self.outer_depth if axis not in taps), step, *[tap] * bool(taps))

        def named(number: Index, axes: Axes, tabulated: bool = False) -> dict[str, Index]:
            at = unflattened(number, axes)
            return {a.name: define(self.unit.fresh(a.name), at[a.name], a.extent, tabulated) for a in axes}

        at = named(iteration, loops)
        at |= named(at.pop(tap.name), taps, tabulated=True) if taps else {}
        return at.pop(step.name), at

    def _is_few_taps(self, axis: st.Axis) -> bool:
        few = 0 < (axis.extent.constant or 0) <= ops.MOST_TABULATED
        return few and any(axis in window.taps for window in self.windows.values())

    def _multiply(
        self, found: Contraction, acc: ops.Tile, corner: Corner, outer: Mapping[str, Index], term: st.Axis, depth: End
    ) -> None:
        (axes, target), shared = whole(acc), {**outer, **unflattened(depth.position, depth.axes)}
        operands: list[st.Expr] = []
        gathers: dict[str, st.Gather] = {}
        for side, (rows, start) in enumerate(((found.rows, corner.row), (found.columns, corner.column))):
            row = target.at[side]
            positions = shared | unflattened(start + row, rows)
            value, needed = found.scaled_part(side, positions, End(rows, start + row), depth)
            operands.append(value)
            gathers |= {gather.name: gather for gather in needed}
        total = st.Apply("add", (target, st.Dot(operands[0], operands[1], (term,), found.sum)), found.sum)
        schedule = {key: value for key, value in found.statement.schedule.items() if key in (*LOAD_KEYS, "precision")}
        if self.is_invariant:
            schedule["reduce"] = "invariant"
        if self.windows:  # the taps load the same lines again, so they must not be streamed
            schedule.setdefault("load_cache", "default")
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
