"""Decides what becomes of each local tensor of a block."""

from collections.abc import Iterable

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, replacing
from tilekernel.passes.ir.unit import Unit, build_scratch
from tilekernel.passes.tensors.values.blocks import Block, local_tensors
from tilekernel.passes.tensors.values.fusing import fuse_reductions
from tilekernel.passes.tensors.values.inlining import inline_values
from tilekernel.passes.tensors.values.softmaxes import merge_softmaxes
from tilekernel.passes.tensors.values.unrolling import unroll_reductions


def plan_locals(unit: Unit, declarations: Iterable[Operation]) -> None:
    """Plans the blocks that hold the local ones among some `tk.tensor`s."""
    unplanned = [each for each in declarations if "local" in each.attributes and not ops.Fusion.matches(each.parent)]
    blocks: list[object] = []
    for declaration in unplanned:
        blocks += [] if declaration.block in blocks else [declaration.block]
    for block in blocks:
        fuse_reductions(simplified(Block(unit, block)))
        for declaration in local_tensors(block).values():
            _give_storage(unit, declaration)
        unit.forget_buffers()


def simplified(block: Block) -> Block:
    """With values worked out where they are read, small reductions written out and softmaxes in one pass."""
    block = block.again() if inline_values(block) else block
    for rewrite in (unroll_reductions, merge_softmaxes):
        if rewrite(block):
            block = block.again()
            block = block.again() if inline_values(block) else block
    return block


def _give_storage(unit: Unit, declaration: Operation) -> None:
    tensor, in_grid = ops.Tensor.of(declaration), not ops.Kernel.matches(declaration.parent)
    with replacing(declaration):
        if in_grid:
            ops.Tile(tensor.name, "reg", tensor.element, tuple(extent.offset for extent in tensor.shape)).create()
        else:
            build_scratch(tensor.name, tensor.element, tensor.shape)
    unit.note(f"{tensor.name.partition('.')[0]} is kept in {'registers' if in_grid else 'scratch memory'}")
