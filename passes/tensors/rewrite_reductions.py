"""Gives each whole-tensor reduction the form that suits its length.

A few terms are written out. A softmax over a long row takes one pass. A few very long rows are cut into parts.
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.reductions.splitting import split_long_reductions
from tilekernel.passes.tensors.values.blocks import Block
from tilekernel.passes.tensors.values.planning import simplified


def run(unit: Unit) -> None:
    if any(map(ops.Reduce.within, unit.steps(ops.Map))):
        split_long_reductions(simplified(Block(unit, unit.kernel.regions[0].blocks[0])))
