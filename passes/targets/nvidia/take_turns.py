"""Makes the warpgroups of a chain of products take turns at the tensor cores.

    for j {                            take_turn
      s = q @ k                        for j { s = q @ k;  pass_turn
      await;  softmax            ->            await;  softmax
      acc += p @ v                             take_turn;  acc += p @ v }
    }                                  pass_turn

Left alone they multiply at the same time, and then all leave the tensor cores idle. Now one's vector work hides behind
another's products. A warpgroup that has the turn must not wait for the others, so this follows `place-barriers`.
A product that scales its sums takes a turn for each band.
"""

from mlir import ir

from tilekernel.core.index import symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, after, before, children
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import WAVE
from tilekernel.passes.targets.nvidia.ops import PassTurn, TakeTurn
from tilekernel.passes.targets.nvidia.ptx import WARP, WARPGROUP
from tilekernel.passes.targets.nvidia.wgmma import Wgmma
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for roles in ops.Roles.within(grid) if block_size(grid) > WARPGROUP else ():
            loops = list(filter(_is_chain, ops.For.within(roles)))
            if scales_sums := not ops.Grid.of(grid).partition and _scales_sums(unit, roles):
                ops.Mma.update(ops.Mma.within(roles)[0], in_turns=True)
            if loops or scales_sums:
                with ir.InsertionPoint.at_block_begin(roles.regions[1].blocks[0]), roles.location:
                    PassTurn((symbol(WAVE) - (block_size(grid) - WARPGROUP) // WARP,)).create()
                unit.note("the warpgroups take turns at the tensor cores")
            for loop in loops:
                _alternate(loop)


def _is_chain(loop: Operation) -> bool:
    """`split-roles` has then left a product in flight at its end."""
    last = children(loop)[-1:]
    return any(ops.Mma.matches(each) and ops.Mma.of(each).asynchronous for each in last) and not ops.Barrier.within(
        loop
    )


def _scales_sums(unit: Unit, roles: Operation) -> bool:
    """Whether two warpgroups only do one product of fp8 with block scales, in bands. Without scales, turns cost 3%."""
    products = list(map(ops.Mma.of, ops.Mma.within(roles)))
    if len(products) != 1 or not products[0].sum_scales or ops.Barrier.within(roles):
        return False
    mma, wgmma = products[0], MatrixUnit.of(unit, products[0])
    if not (isinstance(wgmma, Wgmma) and wgmma.instruction_of(mma).is_coarse):
        return False
    groups = wgmma.warpgroups(mma)
    return groups.down * groups.across == 2 and groups.promoted_bands < groups.bands


def _alternate(loop: Operation) -> None:
    first, *_, last = filter(ops.Mma.matches, children(loop))
    for start, end in ((loop, loop), (last, first)):
        with before(start):
            TakeTurn().create()
        with after(end):
            PassTurn().create()
