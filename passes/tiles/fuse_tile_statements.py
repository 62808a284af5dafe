"""Does in a grid what `fuse-statements` does outside one. A local tensor that must be kept becomes a register tile.

s[r, c] = dot(q[r, d], k[c, d])            reg s
top[r] = max(s[r, c])                 ->   tk.fusion { t = dot(q[r, d], k[c, d]);  s[r, c] = t }
p[r, c] = exp(s[r, c] - top[r])            ...
"""

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, replacing
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.values.blocks import Block
from tilekernel.passes.tensors.values.planning import plan_locals


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for loop in filter(ops.Dot.within, ops.For.within(grid)):
            _keep_shared_values(unit, loop)
        plan_locals(unit, ops.Tensor.within(grid))


def _keep_shared_values(unit: Unit, loop: Operation) -> None:
    """Between products, vector work is what limits the speed. So a value from registers is never worked out twice."""
    block = Block(unit, loop.regions[0].blocks[0])
    for number, statement in block.statements.items():
        name, spaces = statement.target.buffer, {unit.space(read.buffer) for read in statement.reads()}
        if not block.defines(number) or statement.reductions() or spaces.isdisjoint(("local", "reg")):
            continue
        if len(readers := block.readers[name]) > 1 or any(_repeats(block.statements[n], name) for n in readers):
            tensor = unit.tensor(name)
            with replacing(block.declarations[name]):
                ops.Tile(name, "reg", tensor.element, tuple(extent.offset for extent in tensor.shape)).create()


def _repeats(reader: st.Statement, name: str) -> bool:
    """Whether a statement with no reduction uses each element of a value at several of its points."""
    reads = (read for read in reader.reads() if read.buffer == name)
    return not reader.reductions() and any(len(read.at) < len(reader.axes) for read in reads)
