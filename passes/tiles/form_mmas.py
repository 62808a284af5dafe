"""Turns each product in a grid into loads of its operands, `tk.mma`s into registers, and an epilogue.

    gemm c = relu(f16(w) @ sb)   ->   lds lhs;  lhs = f16(w);  reg sum = 0
                                      for each slab of terms:  a = tk.load_operand lhs;  b = tk.load_operand sb
                                                               tk.mma {acc = "sum", lhs = a, rhs = b}
                                      c = relu(sum)

An operand that is a whole LDS tile is used in place, and so is the accumulator of `acc += a @ b`, or of
`acc = acc * x + a @ b`. One that comes from an earlier product stays in registers. The others are staged in LDS, in the
type, orientation and padded shape that the matrix unit asks for. One that a loop does not change is staged ahead of it.
The scales of a block-scaled instruction pass through LDS beside their factors. Quantised and shuffled weights are not
staged, but travel as they are stored: see `coded_operands.py`.
"""

from collections import defaultdict
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.core.schedule import LOAD_KEYS, Schedule
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, replacing, written_within
from tilekernel.passes.ir.fusions import fusions_of, read_fusion
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import clear, whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.radix import row_major
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.instructions import SCALE_BLOCK, TERM
from tilekernel.passes.tensors.axes import Axes, is_dense, length, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction, End
from tilekernel.passes.tensors.gemm.quantised import Quantised
from tilekernel.passes.tensors.gemm.scaled_products import on_scaled_instructions
from tilekernel.passes.tensors.gemm.scaling import paired
from tilekernel.passes.tensors.gemm.weights import CodedProduct, are_stored_alike
from tilekernel.passes.threads.matrix.matrix_unit import Factor, Product, fit_product
from tilekernel.passes.threads.matrix.misses import note_miss
from tilekernel.passes.tiles.coded_operands import CodedOperand, route_of, routed
from tilekernel.passes.tiles.invariant_operands import Invariants
from tilekernel.passes.tiles.product_chains import Chains
from tilekernel.passes.tiles.promotions import Promotion

_CHUNK_BYTES = 64  # along the summed axis, of operands that are too deep to stage whole
_STEMS = ("lhs", "rhs")
_PLACES = {"lds": "LDS", "reg": "registers"}
_PART = 64  # the side of the parts of a product that registers cannot hold
# Of a thread's registers, what the sums and a factor that stays there may take: by choice, and if LDS has no room.
_EASY_SHARE, _TIGHT_SHARE = 0.5, 0.7


@dataclass(frozen=True)
class _Grid:
    """What the products of one grid share."""

    scope: Scope
    block: int
    chains: Chains
    invariants: Invariants
    is_mixed: bool = False  # the product at hand has a neighbour of its shape whose operands are stored otherwise


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if operations := fusions_of(ops.Dot, ops.Fusion.within(grid)):
            products = [Contraction.of(read_fusion(operation)) for operation in operations]
            others = (read_map(each) for each in ops.Map.within(grid) if not ops.Fusion.matches(each.parent))
            chains, invariants = Chains(unit, products, others), Invariants(unit, grid, products)
            shared = _Grid(Scope.of_grid(unit, grid), block_size(grid), chains, invariants)
            for operation, found, is_mixed in zip(operations, products, _are_mixed(unit, operations, products)):
                with replacing(operation):
                    _form(replace(shared, is_mixed=is_mixed), operation, found)


def _are_mixed(unit: Unit, operations: list[Operation], products: list[Contraction]) -> list[bool]:
    keys = [(each.parent, length(found.rows), length(found.columns)) for each, found in zip(operations, products)]
    together = defaultdict(list)
    for key, found in zip(keys, products):
        together[key].append(found)
    alike = {key: are_stored_alike(unit, each) for key, each in together.items()}
    return [not alike[key] for key in keys]


def _flat(axes: Axes) -> Index:
    return row_major([symbol(axis.name) for axis in axes], [axis.extent for axis in axes])


def _form(grid: _Grid, operation: Operation, found: Contraction, is_part: bool = False) -> None:
    unit = grid.scope.unit
    if chained := grid.chains.oriented(found):
        found = chained
    elif any(is_dense(unit, found.statement.target, axis) for axis in found.rows):
        found = found.swapped()
    if found.batch or _too_many_sums(unit, grid.block, found):
        _form_in_parts(grid, operation, found)
    else:
        _Former(grid, operation, found, is_part).run()


def _too_many_sums(unit: Unit, block: int, found: Contraction) -> bool:
    return found.sum.nbytes(length(found.rows + found.columns).offset) >= 4 * unit.target.register_limit(block) * block


def _form_in_parts(grid: _Grid, operation: Operation, found: Contraction) -> None:
    """Loops over the batch, and over parts of the rows and columns if their sums are too many for registers."""
    scope, block, unit, statement = grid.scope, grid.block, grid.scope.unit, found.statement
    read = {access.buffer for operand in (found.lhs, found.rhs) for access in found.reads(operand)}
    later = None
    if statement.target.buffer in read or any(unit.space(access.buffer) == "reg" for access in found.accesses()):
        # One part's result must not reach the next one's operands, and a register tile is best written whole.
        sums = ops.Tile(unit.fresh("sums"), "lds", found.sum, tuple(axis.extent.offset for axis in statement.axes))
        sums.create()
        at = st.Access(sums.name, tuple(symbol(axis.name) for axis in statement.axes), (), found.sum)
        later = found.epilogue(at)
        found = replace(found, statement=replace(statement, target=at, value=found.result, combine=None))
    too_many = _too_many_sums(unit, block, found)
    side = _PART if block >= _PART else 8
    with ExitStack() as loops:
        axes, positions, limits = [], {}, []
        for axis in statement.axes:
            size = axis.extent.offset
            if axis in found.batch or too_many:
                size = min(size, side) if axis in found.rows[-1:] + found.columns[-1:] else 1
            if size < axis.extent.offset:
                part, count = unit.fresh("part"), ceildiv(axis.extent, size)
                loops.enter_context(ops.For(part, count, independent=True).build())
                scope.bounds[part] = count
                positions[axis.name] = symbol(part) * size + symbol(axis.name)
                limits += [axis.extent - 1 - positions[axis.name]] * (axis.extent % size != 0)
            axes.append(st.Axis(axis.name, Index.of(size)))
        _form(grid, operation, found.piece(positions, tuple(axes), limits), is_part=True)
    if later:
        build_map(later)


class _Former:
    """For a product with no batch."""

    def __init__(self, grid: _Grid, operation: Operation, found: Contraction, is_part: bool) -> None:
        found = on_scaled_instructions(grid.scope.unit, found, grid.block) or found
        self.unit, self.grid, self.operation, self.found = grid.scope.unit, grid, operation, found
        self.scope = grid.scope.within(found.statement.axes + found.depth)
        self.sides = (found.lhs, found.rows), (found.rhs, found.columns)
        self.depth = length(found.depth)
        lhs, rhs = (self._factor(*side, element) for side, element in zip(self.sides, found.elements))
        plain = Product(lhs, rhs, self.depth.constant or 1, found.sum, grid.block, scaled=found.has_coded_scales)
        self.promotion = None if plain.scaled else Promotion.of(self.unit, found)
        plain = replace(plain, promoted=self.promotion is not None, native=found.is_native)
        # For each factor, the loop that it is staged ahead of.
        self.ahead_of = [
            None if is_part else grid.invariants.outermost_loop(operation, found, operand) for operand, _ in self.sides
        ]
        self._fit(plain)
        if grid.chains.oriented(found) and not plain.scaled:
            self._fit_in_chain(plain)
        for side, factor in enumerate(self.product.factors):
            if self.ahead_of[side] is not None and not (factor.in_registers or grid.invariants.fit_in_lds):
                self.ahead_of[side] = None
        self.chunked = not self.depth.constant or self._staged_bytes() > self.unit.target.lds_bytes // 2
        self.chunked &= "stages" not in self._loop_schedule() or not self.depth.constant
        self.start = Index.of(0)  # of the terms that are staged together
        if self.chunked:
            self.ahead_of, self.chunk = [None, None], self.unit.fresh("chunk")
            plain = replace(plain, k=lhs.element.count_in(_CHUNK_BYTES), whole_rows=self.product.whole_rows)
            self._fit(plain)
            self.start = symbol(self.chunk) * self.product.k
            self.scope.bounds[self.chunk] = ceildiv(self.depth, self.product.k)
        self.coded = None if self.product.whole_rows else self._fit_codings(plain)

    def _fit(self, wanted: Product) -> None:
        matrix_unit, self.product = fit_product(self.unit, wanted)
        self.arrangement = matrix_unit.arrange(self.product)

    def _fit_codings(self, plain: Product) -> CodedProduct | None:
        """Lets the factors that each iteration loads travel as they are stored, if they can."""
        if plain.k != self.product.k or any(loop is not None for loop in self.ahead_of):
            return None
        written = written_within(self.grid.invariants.grid)

        def part(side: int, row: Index, term: Index) -> tuple[st.Expr, tuple[st.Gather, ...]]:
            return self._part(side, row, plain.factors[side].rows, self.found.factors[side], self.start + term)

        reads = [read for factor in self.found.factors for read in self.found.reads(factor)]
        if any(read.buffer in written and self.unit.space(read.buffer) == "global" for read in reads):
            return None  # later passes would not order a write against reads under another name
        invariant = self.found.statement.schedule.get("reduce") == "invariant"
        obstacle = "a product beside it has operands that are stored otherwise" * self.grid.is_mixed
        coded = CodedProduct.of(self.scope, replace(plain, invariant=invariant), part, obstacle)
        if any(factor.coding for factor in coded.product.factors):
            self._fit(coded.product)
        stages = self._loop_schedule().get("stages", self.unit.target.stages)
        assert isinstance(stages, int)
        self.arrangement = replace(self.arrangement, feeds=tuple(routed(f, stages) for f in self.arrangement.feeds))
        for side, (found, feed) in enumerate(zip(coded.factors, self.arrangement.feeds)):
            if found:
                read = self.found.reads(self.found.factors[side])[0]
                self.unit.note(route_of(read.buffer, found, self.product.factors[side], feed, stages))
        return coded

    def _factor(self, operand: st.Expr, rows: Axes, element: Element) -> Factor:
        k_last, reads = element.is_packed or self.found.is_k_last(self.unit, operand, rows), self.found.reads(operand)
        turned = k_last and any(is_dense(self.unit, read, axis) for read in reads for axis in rows)
        return Factor(element, length(rows).offset, k_last, turned=turned)

    def _fit_in_chain(self, plain: Product) -> None:
        """The sums are laid out first, as they may be this very product's next operand."""
        chains, in_registers = self.grid.chains, replace(plain, lhs=replace(plain.lhs, k_last=True, in_registers=True))
        wanted = in_registers if chains.is_in_registers(self.found) or self._stays_in_registers(in_registers) else plain
        self._fit(replace(wanted, whole_rows=True))
        if not self.product.whole_rows:
            self._fit(plain)
            return
        chains.record_run(self.found, self.arrangement.sums.in_blocks().sub[-1])
        self._fit(replace(wanted, whole_rows=True, run=chains.run_of_terms(self.found)))

    def _stays_in_registers(self, wanted: Product) -> bool:
        """Whether a left factor that the loop does not change is better kept where the instruction takes it from."""
        if self.ahead_of[0] is None or self.arrangement.feeds[0].layout is None or self._in_place(0):
            return False
        matrix_unit, product = fit_product(self.unit, replace(wanted, whole_rows=True))
        if not product.lhs.in_registers or (layout := matrix_unit.arrange(product).feeds[0].layout) is None:
            return False
        # Where lanes hold copies of an operand, the other operands under way take more too.
        copies = layout.registers * layout.threads // (product.lhs.rows * product.k)
        share = self.grid.invariants.share_of_registers(product.lhs.element.nbytes(copies * layout.registers) // 4)
        return share <= (_EASY_SHARE if self.grid.invariants.fit_in_lds else _TIGHT_SHARE)

    def _loop_schedule(self) -> dict[str, object]:
        parent = self.operation.parent
        return dict(ops.For.of(parent).schedule) if ops.For.matches(parent) else {}

    def _staged_bytes(self) -> int:
        staged = [
            factor
            for side, factor in enumerate(self.product.factors)
            if not (factor.in_registers or self.ahead_of[side] is not None or self._in_place(side))
        ]
        return sum(factor.element.nbytes(factor.rows * self.product.k) for factor in staged)

    def run(self) -> None:
        unit, found, layout = self.unit, self.found, self.arrangement.sums
        unit.note(f"products of {self.product.lhs.element} use {self.arrangement.description}")
        note_miss(unit, found.elements, self.product, self.arrangement.instruction)
        if self.promotion and self.product.promoted and self._start_in_place(self.promotion.bare, layout):
            unit.update_buffer(found.statement.target.buffer, thread_layout=layout)
            self._multiply(found.statement.target.buffer, self.promotion.load_scales(self.grid.scope, layout))
            return
        if (start := self._start_in_place(found, layout)) is not None:
            unit.update_buffer(found.statement.target.buffer, thread_layout=layout)
            if start != found.statement.target:
                build_map(
                    replace(found.statement, axes=found.rows + found.columns, value=start).without_unused_gathers()
                )
            self._multiply(found.statement.target.buffer)
            return
        shape = tuple(length(rows).offset for _, rows in self.sides)
        sums = ops.Tile(unit.fresh("sum"), "reg", found.sum, shape, thread_layout=layout)
        sums.create()
        clear(sums)
        self._multiply(sums.name)
        epilogue = found.epilogue(st.Access(sums.name, (_flat(found.rows), _flat(found.columns)), (), found.sum))
        build_map(replace(epilogue, axes=found.rows + found.columns))

    def _start_in_place(self, found: Contraction, layout: ThreadLayout) -> st.Expr | None:
        """What the target must hold for the instructions to add to it, if they can."""
        target = found.statement.target
        tile, axes = self.unit.buffer(target.buffer), found.rows + found.columns
        start = found.addend()
        fits = (
            isinstance(tile, ops.Tile)
            and tile.space == "reg"
            and start is not None
            and target in st.walk(start)
            and len(found.rows) == len(found.columns) == 1
            and target.at == tuple(symbol(axis.name) for axis in axes)
            and tile.shape == tuple(axis.extent.offset for axis in axes)
            and not self.scope.needed(target.limits)
            and all(read.buffer != tile.name for operand, _ in self.sides for read in found.reads(operand))
            and tile.thread_layout in (None, layout)
        )
        return start if fits else None

    def _in_place(self, side: int) -> ops.Operand | None:
        (operand, rows), factor, found = self.sides[side], self.product.factors[side], self.found
        if not isinstance(operand, st.Access) or self.unit.space(operand.buffer) != "lds":
            return None
        tile, axes = self.unit.tile(operand.buffer), (rows + found.depth)[:: 1 if factor.k_last else -1]
        varying = {axis.name for axis in axes} | {gather.name for gather in found.statement.gathers}
        required = self.arrangement.feeds[side].lds_layout
        fits = (
            len(rows) == len(found.depth) == 1
            and tile.element is factor.element
            and operand.at[-2:] == tuple(symbol(axis.name) for axis in axes)
            and tile.shape[-2:] == factor.shape(self.product.k) == tuple(axis.extent.constant for axis in axes)
            and all(varying.isdisjoint(position.symbols) for position in operand.at[:-2])
            and not self.scope.needed(operand.limits)
            and (required is None or tile.lds_layout in (None, required))
        )
        return ops.Operand(tile.name, factor.k_last, operand.at[:-2]) if fits else None

    def _multiply(self, acc: str, sum_scales: tuple[ops.SumScale, ...] = ()) -> None:
        with ExitStack() as stack:
            start, loop = self.start, self.operation.parent if "stages" in self._loop_schedule() else None
            if self.chunked:
                loop = stack.enter_context(ops.For(self.chunk, self.scope.bounds[self.chunk]).build())
            sources = [self._coded(side, loop) or self._source(side, start, loop) for side in range(2)]
            scales = [self._staged_scales(side, start, loop) for side in range(2)]
            in_pairs = any(factor.element.is_packed for factor in self.product.factors)
            for term in range(0, self.product.k, self.arrangement.depth):
                lhs, rhs = (self._operand(side, sources[side], scales[side], term) for side in range(2))
                ops.Mma(self.arrangement.instruction, acc, lhs, rhs, in_pairs=in_pairs, sum_scales=sum_scales).create()

    def _coded(self, side: int, loop: Operation | None) -> CodedOperand | None:
        if not (self.coded and isinstance(found := self.coded.factors[side], Quantised)):
            return None
        like = replace(
            self.found.statement, gathers=self.coded.gathers[side], combine=None, schedule=self._load_schedule()
        )
        return CodedOperand(self.scope, found, self.arrangement.feeds[side], like, loop)

    def _load_schedule(self) -> Schedule:
        return {key: setting for key, setting in self.found.statement.schedule.items() if key in (*LOAD_KEYS, "math")}

    def _source(self, side: int, start: Index, loop: Operation | None) -> ops.Operand:
        """A tile that holds all of a factor. One in LDS is declared outside `loop`, so that it can become a ring."""
        factor, feed = self.product.factors[side], self.arrangement.feeds[side]
        if not factor.in_registers and (source := self._in_place(side)):
            if feed.lds_layout:
                self.unit.update_buffer(source.tile, lds_layout=feed.lds_layout, alignment=feed.alignment)
            return source
        name, shape = self.unit.fresh(_STEMS[side]), factor.shape(self.product.k)
        if factor.in_registers:
            tile = ops.Tile(name, "reg", factor.element, shape, thread_layout=feed.layout)
        else:
            tile = ops.Tile(name, "lds", factor.stored, shape, feed.lds_layout, alignment=feed.alignment)
        if (invariant := self.ahead_of[side]) is not None:
            self.unit.note(f"a factor that its loop does not change is loaded once, into {_PLACES[tile.space]}")
            with before(invariant):
                tile.create()
                self._fill(tile, side, start)
        else:
            with before(loop) if loop is not None and tile.space == "lds" else nullcontext():
                tile.create()
            self._fill(tile, side, start)
        return ops.Operand(name, factor.k_last)

    def _staged_scales(self, side: int, start: Index, loop: Operation | None) -> ops.Operand | None:
        """An LDS tile of a factor's scales, by row and block."""
        if not (scale := self.found.scalings and self.found.scalings[side].scale):
            return None
        shape = self.product.shape_of_scales(side, self.unit.target)
        tile = ops.Tile(self.unit.fresh("scales"), "lds", scale.type, shape)
        with before(loop) if loop is not None else nullcontext():
            tile.create()
        row, block = whole(tile)[1].at
        self._store(tile, *self._part(side, row, shape[0], scale, start + block * SCALE_BLOCK))
        return ops.Operand(tile.name)

    def _operand(
        self, side: int, source: ops.Operand | CodedOperand, scales: ops.Operand | None, term: int
    ) -> ops.Operand:
        """The slab of a factor from `term` on, where the instruction wants it."""
        factor, feed = self.product.factors[side], self.arrangement.feeds[side]
        first = replace(factor, k_last=True).shape(term)[TERM]
        if isinstance(source, CodedOperand):
            slab = ops.Operand(source.load(_STEMS[side], factor.stored, first))
        elif factor.in_registers or feed.layout is None:
            return replace(source, first_term=first)
        else:
            slab = ops.Operand(
                self._load(_STEMS[side], replace(source, first_term=first), feed.layout, feed.transposing)
            )
        if scales is None:
            return slab
        scales = replace(scales, first_term=term // SCALE_BLOCK)
        return replace(slab, scales=self._load("scales", scales, self.arrangement.scales[side]))

    def _load(self, stem: str, source: ops.Operand, layout: ThreadLayout, transposing: str | None = None) -> str:
        name, element = self.unit.fresh(stem), self.unit.tile(source.tile).element
        ops.Tile(name, "reg", element, layout.layout.extents, thread_layout=layout).create()
        ops.LoadOperand(name, source, transposing).create()
        return name

    def _fill(self, tile: ops.Tile, side: int, start: Index) -> None:
        operand, factor = self.found.factors[side], self.product.factors[side]
        row, k = whole(tile)[1].at[:: 1 if factor.k_last else -1]
        part = partial(self._part, side, row, factor.rows, operand)
        if factor.element.is_packed:
            (low, gathers), (high, _) = part(start + 2 * k), part(start + 2 * k + 1)
            self._store(tile, paired(low, high), gathers)
        else:
            self._store(tile, *part(start + k))

    def _part(
        self, side: int, row: Index, height: int, node: st.Expr, term: Index
    ) -> tuple[st.Expr, tuple[st.Gather, ...]]:
        """A factor or its scale, for a tile of `height` rows."""
        rows, depth = self.sides[side][1], self.found.depth
        last_row = End(rows, row) if length(rows) != height else None
        last_term = End(depth, term) if self.depth % self.product.k != 0 else None
        return self.found.part(node, unflattened(row, rows) | unflattened(term, depth), last_row, last_term)

    def _store(self, tile: ops.Tile, value: st.Expr, gathers: tuple[st.Gather, ...]) -> None:
        found, (axes, target) = self.found, whole(tile)
        value = st.as_type(value, tile.element)
        build_map(st.Statement(axes, target, value, gathers, None, self._load_schedule(), found.statement.span))
