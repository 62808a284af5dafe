"""Turns each product in a grid into operands in LDS, a `tk.mma` into registers, and an epilogue.

    gemm c = relu(f16(w) @ sb)   ->   lds lhs;  lhs = f16(w)
                                      reg sum = 0;  tk.mma {acc = "sum", lhs = {tile = "lhs"}, rhs = {tile = "sb"}}
                                      c = relu(sum)

An operand that is a whole LDS tile is used in place, and so is the accumulator of `acc += a @ b`. The others are
staged in the type, orientation and padded shape that the matrix unit asks for.
"""

from contextlib import ExitStack
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.core.schedule import LOAD_KEYS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, replacing
from tilekernel.passes.ir.limits import limited
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import clear, whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import row_major
from tilekernel.passes.tensors.gemm.contraction import Axes, Contraction, End, is_dense, length, unflattened
from tilekernel.passes.threads.matrix.matrix_unit import Factor, Product, fit_product

_CHUNK_BYTES = 64  # along the summed axis, of operands that are too deep to stage whole
_PART = 64  # the side of the parts of a product that registers cannot hold


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in ops.Map.within(grid):
            if ops.Dot.within(operation):
                with replacing(operation):
                    _form(Scope.of_grid(unit, grid), block_size(grid), operation, read_map(operation))


def _flat(axes: Axes) -> Index:
    return row_major([symbol(axis.name) for axis in axes], [axis.extent for axis in axes])


def _form(scope: Scope, block: int, operation: Operation, statement: st.Statement) -> None:
    unit, found = scope.unit, Contraction.of(statement)
    assert found is not None
    if any(is_dense(unit, found.statement.target, axis) for axis in found.rows):
        found = found.swapped()
    if found.batch or _too_many_sums(scope.unit, block, found):
        _form_in_parts(scope, block, operation, found)
    else:
        _Former(scope, block, operation, found).run()


def _too_many_sums(unit: Unit, block: int, found: Contraction) -> bool:
    return found.sum.nbytes(length(found.rows + found.columns).offset) >= 4 * unit.target.register_limit(block) * block


def _form_in_parts(scope: Scope, block: int, operation: Operation, found: Contraction) -> None:
    """Loops over the batch, and over parts of the rows and columns if their sums are too many for registers."""
    unit, statement = scope.unit, found.statement
    read = {access.buffer for operand in (found.lhs, found.rhs) for access in found.reads(operand)}
    later = None
    if statement.target.buffer in read or any(
        unit.space(access.buffer) == "reg" for access in [statement.target, *statement.reads()]
    ):
        # One part's result must not reach the next one's operands, and a register tile is best written whole.
        sums = ops.Tile(unit.fresh("sums"), "lds", found.sum, tuple(axis.extent.offset for axis in statement.axes))
        sums.create()
        at = st.Access(sums.name, tuple(symbol(axis.name) for axis in statement.axes), (), found.sum)
        later = found.epilogue(at)
        statement = replace(statement, target=at, value=st.Dot(found.lhs, found.rhs, found.depth, found.sum))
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
        _form(scope, block, operation, limited(statement.substitute(positions), tuple(axes), limits))
    if later:
        build_map(later, unordered=ops.Map.of(operation).unordered)


class _Former:
    """For a product with no batch."""

    def __init__(self, scope: Scope, block: int, operation: Operation, found: Contraction) -> None:
        self.unit, self.operation, self.found = scope.unit, operation, found
        self.scope = scope.within(found.statement.axes + found.depth)
        self.sides = (found.lhs, found.rows), (found.rhs, found.columns)
        self.depth = length(found.depth)
        lhs, rhs = (
            Factor(operand.type, length(rows).offset, found.is_k_last(self.unit, operand, rows))
            for operand, rows in self.sides
        )
        self._fit(Product(lhs, rhs, self.depth.constant or 1, found.sum, block))
        self.chunked = not self.depth.constant or self._staged_bytes() > self.unit.target.lds_bytes // 2
        self.chunked &= "stages" not in self._loop_schedule() or not self.depth.constant
        if self.chunked:
            self._fit(Product(lhs, rhs, lhs.element.count_in(_CHUNK_BYTES), found.sum, block))

    def _fit(self, wanted: Product) -> None:
        self.matrix_unit, self.product = fit_product(self.unit, wanted)

    def _loop_schedule(self) -> dict[str, object]:
        parent = self.operation.parent
        return dict(ops.For.of(parent).schedule) if ops.For.matches(parent) else {}

    def _staged_bytes(self) -> int:
        staged = [factor for side, factor in enumerate(self.product.factors) if not self._in_place(side)]
        return sum(factor.element.nbytes(factor.rows * self.product.k) for factor in staged)

    def run(self) -> None:
        unit, found, product = self.unit, self.found, self.product
        unit.note(f"products of {product.lhs.element} use {self.matrix_unit.describe(product)}")
        needs = self.matrix_unit.accumulator(product)
        held: dict[str, object] = {"thread_layout": needs.layout, "fragment": needs.fragment, "slots": needs.slots}
        if self._accumulates_in_place(held):
            unit.update_buffer(found.statement.target.buffer, **held)
            self._multiply(found.statement.target.buffer)
            return
        # An axis of length 1 has no layout of its own to hand on to a map.
        shape = tuple(max(length(rows).offset, 2) for _, rows in self.sides)
        sums = ops.Tile(unit.fresh("sum"), "reg", found.sum, shape)
        sums.create()
        unit.update_buffer(sums.name, **held)
        clear(sums)
        self._multiply(sums.name)
        epilogue = found.epilogue(st.Access(sums.name, (_flat(found.rows), _flat(found.columns)), (), found.sum))
        layout = None
        if len(found.rows) == len(found.columns) == 1:
            epilogue, layout = replace(epilogue, axes=found.rows + found.columns), needs.layout
        build_map(epilogue, layout=layout, unordered=ops.Map.of(self.operation).unordered)

    def _accumulates_in_place(self, held: dict[str, object]) -> bool:
        found, target = self.found, self.found.statement.target
        tile, axes = self.unit.buffer(target.buffer), found.rows + found.columns
        return (
            isinstance(tile, ops.Tile)
            and tile.space == "reg"
            and found.accumulates()
            and len(found.rows) == len(found.columns) == 1
            and target.at == tuple(symbol(axis.name) for axis in axes)
            and tile.shape == tuple(axis.extent.offset for axis in axes)
            and not self.scope.needed(target.limits)
            and all(read.buffer != tile.name for operand, _ in self.sides for read in found.reads(operand))
            and (tile.thread_layout is None or all(getattr(tile, key) == value for key, value in held.items()))
        )

    def _in_place(self, side: int) -> ops.Operand | None:
        (operand, rows), factor, found = self.sides[side], self.product.factors[side], self.found
        if not isinstance(operand, st.Access) or self.unit.space(operand.buffer) != "lds":
            return None
        tile, axes = self.unit.tile(operand.buffer), (rows + found.depth)[:: 1 if factor.k_last else -1]
        varying = {axis.name for axis in axes} | {gather.name for gather in found.statement.gathers}
        required = self.matrix_unit.required_layout(self.product, factor)
        fits = (
            len(rows) == len(found.depth) == 1
            and tile.element is factor.element
            and operand.at[-2:] == tuple(symbol(axis.name) for axis in axes)
            and tile.shape[-2:] == factor.shape(self.product.k) == tuple(axis.extent.constant for axis in axes)
            and all(varying.isdisjoint(position.symbols) for position in operand.at[:-2])
            and not self.scope.needed(operand.limits)
            and (required is None or tile.lds_layout in (None, required[0]))
        )
        return ops.Operand(tile.name, factor.k_last, operand.at[:-2]) if fits else None

    def _multiply(self, acc: str) -> None:
        with ExitStack() as stack:
            start, loop = Index.of(0), self.operation.parent if "stages" in self._loop_schedule() else None
            if self.chunked:
                chunk = self.unit.fresh("chunk")
                loop = stack.enter_context(ops.For(chunk, ceildiv(self.depth, self.product.k)).build())
                start = symbol(chunk) * self.product.k
            operands = []
            for side, factor in enumerate(self.product.factors):
                operands.append(self._in_place(side) or self._stage(side, start, loop))
                if required := self.matrix_unit.required_layout(self.product, factor):
                    self.unit.update_buffer(operands[-1].tile, lds_layout=required[0], alignment=required[1])
            ops.Mma(acc, operands[0], operands[1]).create()

    def _stage(self, side: int, start: Index, loop: Operation | None) -> ops.Operand:
        """The tile is declared outside `loop`, where a pipeline can make a ring of it."""
        (operand, rows), factor, found = self.sides[side], self.product.factors[side], self.found
        tile = ops.Tile(self.unit.fresh(("lhs", "rhs")[side]), "lds", factor.element, factor.shape(self.product.k))
        with ExitStack() as stack:
            if loop is not None:
                stack.enter_context(before(loop))
            tile.create()
        axes, target = whole(tile)
        row, k = target.at[:: 1 if factor.k_last else -1]
        last_row = End(rows, row) if length(rows) != factor.rows else None
        last_term = End(found.depth, start + k) if self.depth % self.product.k != 0 else None
        positions = unflattened(row, rows) | unflattened(start + k, found.depth)
        value, gathers = found.part(operand, positions, last_row, last_term)
        if value.type is not factor.element:
            value = st.Convert(value, factor.element)
        schedule = {key: setting for key, setting in found.statement.schedule.items() if key in LOAD_KEYS}
        build_map(st.Statement(axes, target, value, gathers, None, schedule, found.statement.span))
        return ops.Operand(tile.name, factor.k_last)
