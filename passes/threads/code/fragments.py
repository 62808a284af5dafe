"""A thread's share of a register tile. It is kept in *fragments*: one vector variable for each step of its layout."""

from collections.abc import Callable, Container, Iterable, Sequence

from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place
from tilekernel.passes.threads.code.conversions import interleave, parts_of
from tilekernel.passes.threads.code.lanes import Chunk, Lanes


def operand_rows(tile: ops.Tile) -> int:
    """How many of a matrix operand's fragments there are for the same terms."""
    layout = tile.layout
    return len({layout.layout(0, step * layout.threads)[0] for step in range(layout.steps)})


def rows_meant(operand: ops.Operand, rows: int) -> range:
    return range(operand.part * rows // operand.parts, (operand.part + 1) * rows // operand.parts)


class Fragments:
    """Keeps the fragments that a stretch of straight code reads and writes as values, until `store` ends it."""

    def __init__(self, unit: Unit) -> None:
        self.unit, self.chip = unit, Chip.of(unit)
        self._values: dict[tuple[str, int], Value] = {}
        self._written: dict[tuple[str, int], None] = {}
        self.promoted: list[Value] = []  # the last sums that `wgmma` formed from zero, whose registers the next take
        self.postponed: list[Callable[[], None]] = []  # the ends of products, which `catch_up` builds

    def catch_up(self) -> None:
        while self.postponed:
            self.postponed.pop(0)()

    def _place(self, name: str, step: int, start: int = 0) -> Place:
        tile = self.unit.tile(name)
        return Place("reg", name, Index.of(step * tile.layout.per_step + start), min(tile.element.whole_bytes, 4))

    def _halves(self, name: str, step: int) -> list[Place]:
        """Complex fragments keep their two parts apart if they can, as a matrix instruction needs its sums."""
        tile = self.unit.tile(name)
        half, odd = divmod(tile.layout.per_step, 2)
        return [self._place(name, step, start) for start in (0, half) if tile.element.is_complex and not odd]

    def _fragment(self, name: str, step: int) -> Value:
        if (name, step) not in self._values:
            element, length = self.unit.tile(name).element, self.unit.tile(name).layout.per_step
            if halves := self._halves(name, step):
                value = interleave(*(self.chip.load(half, emit.register_type(element.part, length)) for half in halves))
            else:
                value = self.chip.load(self._place(name, step), emit.register_type(element, length))
            self._values[name, step] = value
        return self._values[name, step]

    def read(self, name: str) -> list[Value]:
        return [self._fragment(name, step) for step in range(self.unit.tile(name).layout.steps)]

    def of_terms(self, operand: ops.Operand, first: int, terms: int) -> list[Value]:
        """Those of a matrix operand that the instructions for `terms` terms take, from its `first` on."""
        tile = self.unit.tile(operand.tile)
        rows = tile.layout.steps * terms // tile.shape[-1]
        start = (operand.first_term + first) // terms * rows
        return [self._fragment(tile.name, start + row) for row in rows_meant(operand, rows)]

    def steps_of_sums(self, mma: ops.Mma) -> list[int]:
        steps = self.unit.tile(mma.acc).layout.steps
        across = operand_rows(self.unit.tile(mma.rhs.tile)) if mma.lhs.parts * mma.rhs.parts > 1 else steps
        return [m * across + n for m in rows_meant(mma.lhs, steps // across) for n in rows_meant(mma.rhs, across)]

    def read_sums(self, mma: ops.Mma) -> list[Value]:
        """Those that the parts of its operands add to."""
        return [self._fragment(mma.acc, step) for step in self.steps_of_sums(mma)]

    def write_sums(self, mma: ops.Mma, sums: Iterable[Value]) -> None:
        for step, fragment in zip(self.steps_of_sums(mma), sums, strict=True):
            self.write(mma.acc, [fragment], step)

    def pick(self, name: str, registers: Sequence[int]) -> Lanes:
        """The elements in some of the thread's registers."""
        tile = self.unit.tile(name)
        places = [divmod(register, tile.layout.per_step) for register in registers]
        steps = dict.fromkeys(step for step, _ in places)
        chunks = {step: Chunk(self._fragment(name, step), tile.element, tile.layout.per_step) for step in steps}
        return Lanes(tile.element, [(chunks[step], point) for step, point in places])

    def write(self, name: str, fragments: Iterable[Value], first_step: int = 0) -> None:
        for step, fragment in enumerate(fragments, first_step):
            self._values[name, step], self._written[name, step] = fragment, None

    def clear(self, name: str) -> None:
        tile = self.unit.tile(name)
        self.write(name, [emit.constant(emit.register_type(tile.element, tile.layout.per_step), 0)] * tile.layout.steps)

    def fill(self, name: str, lanes: Lanes, first_step: int = 0) -> None:
        """Writes elements that are in the order of the tile's registers."""
        element, length = lanes.element, self.unit.tile(name).layout.per_step
        pieces = (lanes.pick(range(first, first + length)) for first in range(0, len(lanes.places), length))
        packed = element.bits < 32 and element.nbytes(length) % 4 == 0
        values = (piece.raw(self.chip) if packed else piece.vector() for piece in pieces)
        self.write(name, (emit.bitcast(value, emit.register_type(element, length)) for value in values), first_step)

    def store(self, dead: Container[str] = ()) -> None:
        """Builds the stores of what was written, but for the tiles that are `dead`."""
        self.catch_up()
        for name, step in self._written:
            if name not in dead:
                value, halves = self._values[name, step], self._halves(name, step)
                for place, part in zip(halves, parts_of(value)) if halves else [(self._place(name, step), value)]:
                    self.chip.store(place, part)
        self._values, self._written = {}, {}
