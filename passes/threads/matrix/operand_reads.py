"""One thread's reads of a matrix operand from LDS."""

from dataclasses import dataclass, replace

from mlir import ir

from tilekernel.core import statements as st
from tilekernel.core.index import Index, IndexLike, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.algebra import Digit, Layout, count, cut
from tilekernel.passes.layout.blocks import THREAD, Blocks
from tilekernel.passes.layout.conversions import permutation
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.instructions import ROW, TERM, TransposingRead
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place
from tilekernel.passes.threads.code.fragments import Fragments, operand_rows, rows_meant
from tilekernel.passes.threads.code.lanes import Lanes
from tilekernel.passes.threads.code.memory_access import MemoryAccess
from tilekernel.passes.threads.code.points import Points
from tilekernel.passes.threads.code.runs import Spot

AXES = ("operand.row", "operand.column")


def operand_position(operand: ops.Operand) -> tuple[Index, ...]:
    return *operand.at, *map(symbol, AXES)


class OperandReader:
    """`blocks` are over the last two axes of the operand's tile, and stay within them."""

    def __init__(self, scope: Scope, operand: ops.Operand, blocks: Blocks) -> None:
        self.tile = tile = scope.unit.tile(operand.tile)
        axes = tuple(st.Axis(name, Index.of(size)) for name, size in zip(AXES, tile.shape[-2:]))
        access = st.Access(tile.name, operand_position(operand), (), tile.element)
        self._points = Points(scope, st.Statement(axes, access, access), blocks)
        self._offset = self._points.offset(access)
        place = Place("lds", tile.name, Index.of(0), tile.element.whole_bytes)
        self._memory = MemoryAccess(Chip.of(scope.unit), self._points.scope, tile, place)
        self._loaded: dict[Spot, Lanes] = {}

    def _spots(self, step: IndexLike) -> list[Spot]:
        return self._points.spots(self._offset, (), Index.of(step), {})

    def read(self, step: IndexLike) -> Lanes:
        """The thread's block, row-major. Steps that read the same block share their loads."""
        spots = self._spots(step)
        if spots[0] not in self._loaded:
            self._loaded[spots[0]] = self._memory.load(spots, exact=True)()
        return self._loaded[spots[0]]

    def read_transposed(self, step: int, read: TransposingRead) -> Lanes:
        address, element = emit.address("lds", self.tile.name, self._spots(step)[0].position), self.tile.element
        kind = emit.vector(read.entry.count_in(element.nbytes(read.terms)), emit.storage(read.entry))
        return Lanes.of(ir.Operation.create(read.name, [kind], [address]).result, element, read.terms)


@dataclass(frozen=True)
class OperandLoad:
    """The reads of a `tk.load_operand`. What they give a thread, in their order, has the layout `received`."""

    op: ops.LoadOperand
    result: ops.Tile
    received: ThreadLayout
    transposing: TransposingRead | None
    slabs: int  # of the source's terms, each as deep as the result

    @staticmethod
    def of(unit: Unit, op: ops.LoadOperand) -> "OperandLoad":
        result, source = unit.tile(op.result), unit.tile(op.source.tile)
        read = next((each for each in unit.target.transposing_reads if each.name == op.transposing), None)
        received = result.layout.in_blocks_of((1, read.terms) if read else result.shape)
        if not (op.source.k_last or read):  # a block is then row-major over terms and rows
            received = _turned(_turned(received).in_blocks())
        return OperandLoad(
            op, result, received, read, source.shape[-1 if op.source.k_last else -2] // result.shape[TERM]
        )

    def blocks(self) -> Blocks:
        """What each thread addresses in the source, over all of its slabs. Idle waves read as busy ones do."""
        points, dealt = self.received.layout.tiled(1, self.slabs, TERM).inputs
        if read := self.transposing:
            lanes = count(read.lanes)
            points, dealt = (Digit(read.terms, ROW, 1),), read.lanes + (cut(dealt, lanes, count(dealt) // lanes) or ())
        addressed = replace(self.received, layout=Layout(2, (points, dealt)))
        blocks = (addressed if self.op.source.k_last else _turned(addressed)).blocks()
        busy = {THREAD: symbol(THREAD) % addressed.threads}
        return Blocks(tuple(position.substitute(busy) for position in blocks.origin), blocks.sub, blocks.steps)

    def build(self, reader: OperandReader, fragments: Fragments) -> None:
        """Fills the result, or the part of it that is meant. `reader` is over `blocks`."""
        source, layout, read = self.op.source, self.result.layout, self.transposing
        first = source.first_term // self.result.shape[TERM] * self.received.steps
        order, rows = permutation(self.received, layout, self.result.shape), operand_rows(self.result)
        assert order is not None
        steps = [step for step in range(layout.steps) if step % rows in rows_meant(source, rows)]
        places = {
            step: [divmod(order[step * layout.per_step + n], self.received.per_step) for n in range(layout.per_step)]
            for step in steps
        }
        parts = {
            part: reader.read_transposed(first + part, read) if read else reader.read(first + part)
            for part in sorted({part for each in places.values() for part, _ in each})
        }
        for step, each in places.items():
            fragments.fill(self.result.name, Lanes(self.result.element, [parts[p].places[n] for p, n in each]), step)


def _turned(layout: ThreadLayout) -> ThreadLayout:
    return replace(layout, layout=layout.layout.transposed())
