"""One thread's share of the operands and the accumulator of a `tk.mma`."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilekernel.core import statements as st
from tilekernel.core.index import Index, IndexLike, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import ThreadLayout
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place
from tilekernel.passes.threads.code.lanes import Lanes
from tilekernel.passes.threads.code.memory_access import MemoryAccess
from tilekernel.passes.threads.code.points import Points
from tilekernel.passes.threads.code.runs import Spot

AXES = ("operand.row", "operand.column")


def operand_position(operand: ops.Operand) -> tuple[Index, ...]:
    return *operand.at, *map(symbol, AXES)


class OperandReader:
    """`layout` is over the last two axes of the operand's tile, and stays within them."""

    def __init__(self, scope: Scope, operand: ops.Operand, layout: ThreadLayout) -> None:
        self.tile = tile = scope.unit.tile(operand.tile)
        axes = tuple(st.Axis(name, Index.of(size)) for name, size in zip(AXES, tile.shape[-2:]))
        access = st.Access(tile.name, operand_position(operand), (), tile.element)
        self._points = Points(scope, st.Statement(axes, access, access), layout)
        self._offset = self._points.offset(access)
        place = Place("lds", tile.name, Index.of(0), tile.element.whole_bytes)
        self._memory = MemoryAccess(Chip.of(scope.unit), self._points.scope, tile, place)
        self._loaded: dict[Spot, Lanes] = {}

    def spots(self, step: IndexLike) -> list[Spot]:
        return self._points.spots(self._offset, (), Index.of(step), {})

    def read(self, step: IndexLike) -> Lanes:
        """The thread's block, row-major. Steps that read the same block share their loads."""
        spots = self.spots(step)
        if spots[0] not in self._loaded:
            self._loaded[spots[0]] = self._memory.load(spots, exact=True)()
        return self._loaded[spots[0]]


@contextmanager
def held_fragments(unit: Unit, name: str) -> Iterator[list[Value]]:
    """The fragments of a register tile, as vectors. What the list holds when the block ends is stored back."""
    tile, chip = unit.tile(name), Chip.of(unit)
    assert tile.thread_layout is not None
    length = tile.fragment or tile.thread_layout.per_step
    starts = range(0, tile.thread_layout.steps * tile.thread_layout.per_step, length)
    places = [Place("reg", name, Index.of(start), 4) for start in starts]
    fragments = [chip.load(place, emit.register_type(tile.element, length)) for place in places]
    yield fragments
    for place, fragment in zip(places, fragments):
        chip.store(place, fragment)
