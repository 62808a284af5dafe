"""Lowers each `tk.convert_layout` to a renaming of registers, or else to shuffles between the lanes of a wave.

tk.convert_layout {source = "p", result = "q"}   ->   %w = llvm.call_intrinsic "llvm.amdgcn.ds.bpermute"(%lane, %p)
"""

from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value, replacing
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.layout.conversions import Shuffle, permutation, shuffles, swaps
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.fragments import Fragments
from tilekernel.passes.threads.code.lanes import Lanes


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if operations := ops.ConvertLayout.within(grid):
            scope = Scope.of_grid(unit, grid)
            for operation in operations:
                with replacing(operation):
                    _convert(scope, ops.ConvertLayout.of(operation))


def _convert(scope: Scope, op: ops.ConvertLayout) -> None:
    source, result, fragments = scope.unit.tile(op.source), scope.unit.tile(op.result), Fragments(scope.unit)
    if (order := permutation(source.layout, result.layout, source.shape)) is not None:
        lanes = fragments.pick(source.name, order)
    elif swapped := _swapped(fragments, source, result):
        lanes = swapped
    else:
        plan = shuffles(source.layout, result.layout, source.shape, source.element.bits, scope.unit.target.wave)
        assert plan is not None
        parts = [_receive(scope, fragments, source, result, shuffle) for shuffle in plan]
        lanes = Lanes(source.element, [place for part in parts for place in part.places])
    fragments.fill(result.name, lanes)
    fragments.store()


def _swapped(fragments: Fragments, source: ops.Tile, result: ops.Tile) -> Lanes | None:
    """By the chip's instruction that swaps two registers between lanes, if that is all it takes."""
    chip = fragments.chip
    for distance in chip.target.lane_swaps if source.element.bits == 32 else ():
        if plan := swaps(source.layout, result.layout, source.shape, distance):
            pairs = {
                pair: chip.swap_words([fragments.pick(source.name, [each]).raw(chip) for each in pair], distance)
                for pair in dict.fromkeys(swap.registers for swap in plan)
            }
            words = [pairs[swap.registers][swap.from_high] for swap in plan]
            return Lanes(source.element, [Lanes.of(word, source.element, 1).places[0] for word in words])
    return None


def _receive(scope: Scope, fragments: Fragments, source: ops.Tile, result: ops.Tile, shuffle: Shuffle) -> Lanes:
    """A lane can only be asked for a register that all lanes name, so each choice is fetched and one is kept."""
    if not shuffle.choices:  # these registers are all padding
        return fragments.pick(source.name, [0] * len(shuffle.results))
    thread, chip = symbol(THREAD), fragments.chip
    position = result.layout.position(thread, shuffle.results[0])
    lane, register = (emit.index(scope.simplify(Index.of(each))) for each in source.layout.locate(position, thread))
    received: Value = None
    for choice in shuffle.choices:
        value = chip.read_lane(fragments.pick(source.name, choice).raw(chip), lane)
        received = value if received is None else emit.select(emit.compare("eq", register, choice[0]), value, received)
    return Lanes.of(received, source.element, len(shuffle.results))
