"""What the engines share in which each lane moves one piece of a few bytes.

The pieces are dealt to the threads in the order that LDS holds them, so a swizzle shows only in the global address.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.layout.blocks import STEP, THREAD, Blocks
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.map_code import MapCode, Step
from tilekernel.passes.threads.code.runs import Run, cut_runs
from tilekernel.passes.threads.copies.engines import CountedEngine
from tilekernel.passes.threads.copies.transfers import Transfer, cuts_runs


@dataclass(frozen=True)
class Piece:
    """What a thread moves at one step."""

    transfer: Transfer
    width: int  # in elements
    first: Index  # the number of thread 0's piece
    offset: Index  # in the tensor

    @property
    def nbytes(self) -> int:
        return self.transfer.tile.element.nbytes(self.width)

    def lds_offset(self, thread: Index) -> Index:
        tile, at = self.transfer.tile, self.transfer.at
        assert tile.lds_layout is not None
        box = tile.lds_layout.offset([*at, *[Index.of(0)] * len(self.transfer.shape)], tile.shape)
        dense = (self.first + thread) * self.width
        return box + dense + dense // (tile.lds_layout.pad_interval or tile.shape[-1]) * tile.lds_layout.pad


class LaneEngine(CountedEngine):
    masks: ClassVar[bool] = False  # a lane that is outside can take part in a load, and receives zeros

    @abstractmethod
    def move(self, piece: Piece, limits: tuple[Index, ...]) -> None:
        """Builds one instruction. Only loads of an engine that `masks` are given `limits`."""

    def width(self, transfer: Transfer) -> int:
        """The most elements in a piece that is aligned on both sides; 0 if there is no such piece."""
        size, start = transfer.tile.element.whole_bytes, transfer.tensor.misalignment + transfer.offset
        rows = transfer.rows
        pitches = [transfer.tensor.strides[k] for k in rows.tensor_axes] if rows else transfer.strides[:-1]
        for width in (nbytes // size for nbytes in self.target.lane_bytes if nbytes >= size):
            if transfer.shape[-1] % width == 0 and self.scope.divides(width, start, *pitches):
                return width
        return 0

    def refusal(self, transfer: Transfer) -> str | None:
        if self.width(transfer):
            return None
        return f"its rows do not fall into aligned pieces of {' or '.join(map(str, self.target.lane_bytes))} bytes"

    def pays(self, transfer: Transfer, pipelined: bool) -> bool:
        if transfer.has_padded_rows and not self.masks:
            return False
        # Narrower pieces take more instructions than a trip through registers, unless a row has only one or two.
        width = self.width(transfer)
        is_widest, nbytes = 2 * width >= transfer.shape[-1], transfer.tile.element.nbytes(width)
        return pipelined and (nbytes == MAX_ACCESS_BYTES or (is_widest and nbytes >= 4))

    def fills(self, transfer: Transfer, layout: LdsLayout) -> bool:
        granule = layout.granule if layout.phases > 1 else 0
        interval = layout.pad_interval or transfer.shape[-1]
        even = not layout.pad or (math.prod(transfer.shape[-2:]) % interval == 0 and not layout.panel)
        even = even and transfer.shape[-1] % (layout.panel or 1) == 0
        return even and math.gcd(granule, layout.pad, interval, layout.panel or 0) % self.width(transfer) == 0

    def needs(self, transfer: Transfer) -> tuple[Index, ...]:
        if transfer.loads and not self.masks:
            return (Index.of(-1),) if transfer.rows else tuple(edge.whole for edge in transfer.edges)
        inner, width = transfer.names[-1], self.width(transfer)
        return tuple(edge.whole for edge in transfer.edges if inner and cuts_runs(self.scope, edge.limit, inner, width))

    def instructions(self, transfer: Transfer) -> int:
        """A wave with no piece left skips the instruction, so a last step that is not whole does not count."""
        return math.prod(transfer.shape) // self.width(transfer) // self.block

    def issue(self, transfer: Transfer) -> None:
        transfer = transfer.given(self.needs(transfer))
        code = self._code(transfer)
        steps = [Step(code, Index.of(number)) for number in range(code.points.layout.steps)]
        for step in steps:
            step.gather()
        for step in steps:
            piece, run, idle = self._piece(transfer, step)
            limits = code.points.scope.needed(run.all_inside())
            with emit.where(idle if transfer.loads else idle + limits):
                self.move(piece, limits if transfer.loads else ())

    def issue_at_edge(self, transfer: Transfer) -> None:
        code, counter = self._code(transfer), self.unit.fresh("step")
        code.points.scope.bounds[counter] = steps = Index.of(code.points.layout.steps)
        with ops.For(counter, steps).build():
            step = Step(code, symbol(counter))
            step.gather()
            piece, run, idle = self._piece(transfer, step)
            with emit.where(idle):
                inside = emit.test(code.points.scope.needed(run.all_inside()))
                with emit.when(inside):
                    self.move(piece, ())
                with emit.when(emit.binary("xor", inside, 1)):
                    step.write(step.evaluate(code.statement.value))

    def _code(self, transfer: Transfer) -> MapCode:
        layout, width, shape = transfer.tile.lds_layout, self.width(transfer), transfer.shape
        assert layout is not None
        *planes, rows, columns = (1, *shape) if len(shape) == 1 else shape
        number, count, strip_width = (
            symbol(THREAD) + symbol(STEP) * self.block,
            math.prod(shape) // width,
            layout.panel or columns,
        )
        *outer, strip, row, slot = digits(number, [*planes, columns // strip_width, rows, strip_width // width])
        at = [*outer, row, strip * strip_width + layout.swizzle(row, slot * width)][-len(shape) :]
        origin, axes = dict(zip(transfer.names, at)), transfer.statement.axes
        threads = Blocks(
            tuple(origin.get(axis.name, Index.of(0)) for axis in axes),
            tuple(width if axis.name == transfer.names[-1] else 1 for axis in axes),
            -(-count // self.block),
            (count - 1 - number,),
        )
        return transfer_code(self, transfer, threads)

    def _piece(self, transfer: Transfer, step: Step) -> tuple[Piece, Run, tuple[Index, ...]]:
        """Gives the piece, its run in the tensor, and the limits that say whether the thread has a piece at all."""
        points, access = step.points, transfer.access
        spots = points.spots(points.offset(access), access.limits, step.number, step.gathered)
        (run,) = cut_runs(points.scope, spots, transfer.tensor.misalignment, len(spots), lambda _: True)
        idle = points.scope.needed(limit.substitute({STEP: step.number}) for limit in points.layout.limits)
        return Piece(transfer, len(spots), step.number * self.block, run.offset), run, idle


def transfer_code(engine: CountedEngine, transfer: Transfer, blocks: Blocks) -> MapCode:
    """Gives the code for the parts of a transfer that go through registers. Anyone may be writing its tensors."""
    written = {access.buffer for access in transfer.statement.reads()}
    return MapCode(engine.scope, written, transfer.statement, ops.Map((), loose=transfer.loose), blocks)
