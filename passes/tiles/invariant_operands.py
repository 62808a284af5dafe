"""Finds the factors that a loop around their product does not change, such as attention's Q, and room to keep them."""

from collections.abc import Sequence

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, written_within
from tilekernel.passes.ir.names import name_declared
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.tiles import dense_bytes
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import Axes, length
from tilekernel.passes.tensors.gemm.contraction import Contraction


class Invariants:
    """`products` are all those of the grid."""

    def __init__(self, unit: Unit, grid: Operation, products: Sequence[Contraction]) -> None:
        self.unit, self.grid = unit, grid
        self._changes: dict[Operation, set[str]] = {}
        tiles = map(ops.Tile.of, ops.Tile.within(grid))
        declared = sum(dense_bytes(tile) for tile in tiles if tile.space == "lds")
        sides = [(each, *side) for each in products for side in ((each.lhs, each.rows), (each.rhs, each.columns))]
        # Whether LDS holds the grid's tiles and all factors from tensors at once, so that none need share memory.
        self.fit_in_lds = declared + sum(self._staged_bytes(*each) for each in sides) <= unit.target.lds_bytes
        self._sum_bytes = sum(each.sum.nbytes(length(each.rows + each.columns).offset) for each in products)

    def outermost_loop(self, operation: Operation, found: Contraction, operand: st.Expr) -> Operation | None:
        """Of those around the product in which the operand keeps its value."""
        parts = [operand, *(gather.value for gather in st.gathers_for(found.statement.gathers, operand))]
        buffers = {read.buffer for read in found.reads(operand)}
        names = {*buffers, *st.symbols_of(*parts), *(n.name for n in st.walk(*parts) if isinstance(n, st.Scalar))}
        loop = None
        while ops.For.matches(operation := operation.parent) or ops.If.matches(operation):
            if not names.isdisjoint(self._changed_by(operation)) or self._may_be_overwritten(buffers, operation):
                break
            loop = operation if ops.For.matches(operation) else loop
        return loop

    def _changed_by(self, loop: Operation) -> set[str]:
        """The scalars and buffers that a loop or a branch declares or writes."""
        if loop not in self._changes:
            body = [child for region in range(len(loop.regions)) for child in children(loop, region)]
            self._changes[loop] = {
                *([ops.For.of(loop).name] if ops.For.matches(loop) else []),
                *filter(None, map(name_declared, body)),
                *(ops.Tile.of(operation).name for operation in body if ops.Tile.matches(operation)),
                *written_within(loop),
            }
        return self._changes[loop]

    def _may_be_overwritten(self, buffers: set[str], loop: Operation) -> bool:
        """Whether the loop may write one of these tensors under another name."""
        unit = self.unit
        tensors = [unit.tensor(name) for name in buffers if unit.space(name) == "global"]
        if not tensors or ops.Grid.of(self.grid).independent:
            return False
        writes = any(unit.space(name) == "global" for name in written_within(loop))
        return writes and (any(tensor.volatile for tensor in tensors) or unit.may_alias())

    def _staged_bytes(self, found: Contraction, operand: st.Expr, rows: Axes) -> int:
        if all(self.unit.space(read.buffer) != "global" for read in found.reads(operand)):
            return 0
        return operand.type.nbytes(length(rows).offset * (length(found.depth).constant or 0))

    def share_of_registers(self, held: int) -> float:
        """What a factor that takes `held` of each thread's registers would take of them, with all the grid's sums."""
        block = block_size(self.grid)
        return (held + self._sum_bytes / (4 * block)) / self.unit.target.register_limit(block)
