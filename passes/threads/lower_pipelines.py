"""Lowers each ring to a counter in a register, which costs less than a remainder for each slot that is named.

tk.ring {stages = 3} {                                       current = 0
  tk.turn {slots = [now: 0 ahead, fill: 2 ahead]}     ->     fill = current;  now = current = (current + 1) % 3
}

A `tk.tally` becomes such a counter too.
"""

from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value, before, inline, replacing
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place


def run(unit: Unit) -> None:
    chip = Chip.of(unit)
    for operation in ops.Turn.within(unit.kernel):
        with replacing(operation):
            _turn(chip, ops.Turn.of(operation))
    for operation in reversed(ops.Ring.within(unit.kernel)):
        with before(operation):
            _start_counter(chip, ops.Ring.of(operation).name)
        inline(operation)
    for operation in ops.Tally.within(unit.kernel):
        with before(operation.parent):
            _start_counter(chip, name := unit.fresh("tally"))
        with replacing(operation):
            _tally(chip, ops.Tally.of(operation), _counter(name))


def _start_counter(chip: Chip, name: str) -> None:
    ops.Tile(name, "reg", Element.I32, (), thread_layout=ThreadLayout.dealt((), (), 1)).create()
    chip.store(_counter(name), emit.i32(0))


def _counter(name: str) -> Place:
    return Place("reg", name, Index.of(0), 4)


def _tally(chip: Chip, tally: ops.Tally, counter: Place) -> None:
    earlier = chip.load(counter, emit.integer(32))
    ops.Bind(tally.name, Element.I32, tally.bound).create([earlier])
    total, bound = emit.binary("add", earlier, emit.index(tally.value)), emit.index(tally.bound)
    chip.store(counter, emit.select(emit.compare("uge", total, bound), emit.binary("sub", total, bound), total))


def _turn(chip: Chip, turn: ops.Turn) -> None:
    previous = chip.load(_counter(turn.ring), emit.integer(32))

    def past_previous(turns: int) -> Value:
        if turns == 0:
            return previous
        wraps = emit.compare("eq" if turns == 1 else "uge", previous, turn.stages - turns)
        wrapped = 0 if turns == 1 else emit.binary("sub", previous, turn.stages - turns)
        return emit.select(wraps, wrapped, emit.binary("add", previous, turns))

    chip.store(_counter(turn.ring), past_previous(1 % turn.stages))
    for slot in turn.slots:
        value = past_previous((slot.ahead + 1) % turn.stages)
        ops.Bind(slot.name, Element.I32, Index.of(turn.stages)).create([value])
