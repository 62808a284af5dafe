"""Writes out a reduction of a few terms, such as a stencil's, so that it becomes a part of what reads it.

y[i] = sum(x[i + r] * w[r])   ->   y[i] = x[i] * w[0] + (x[i + 1] * w[1] + x[i + 2] * w[2])
"""

import itertools
from dataclasses import replace

from tilekernel.core import combiners
from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.folds import reduction_of
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import length
from tilekernel.passes.tensors.reductions.orientation import is_invariant
from tilekernel.passes.tensors.values.blocks import Block

_FEW = 4  # terms that cost less to repeat than to share
_MOST = 64


def unroll_reductions(block: Block) -> bool:
    """Says whether it changed the block."""
    chosen = [numbers for numbers in block.reductions(st.Reduce) if _pays(block, numbers)]
    for numbers in chosen:
        parts, gathers = _unrolled(block.unit, block.statements[numbers[0]])
        for number in numbers:
            statement = block.statements[number]
            # With no origin, it moves into a reader only if that overwrites none of its terms.
            with replacing(block.operations[number]):
                value = parts[reduction_of(statement).part]
                build_map(replace(statement, value=value, gathers=st.gathers_for(gathers, value)))
    return bool(chosen)


def _pays(block: Block, numbers: list[int]) -> bool:
    statement = block.statements[numbers[0]]
    reduced = reduction_of(statement).axes
    if is_invariant(statement):
        return length(reduced) == 0  # no terms have no order, and a plan needs an axis to walk
    if (terms := length(reduced).constant) is None or terms > _MOST or terms <= 1:
        return terms is not None and terms <= 1
    names, reads = {axis.name for axis in reduced}, statement.reads()
    held = ("reg",) if block.is_kernel else ("reg", "local")
    if statement.gathers or any(block.unit.space(read.buffer) in held for read in reads):
        return False
    if any(writer > numbers[0] for read in reads for writer in block.writers[read.buffer]) and block.is_kernel:
        return False  # its results would have to wait in scratch memory
    readers = [reader for number in numbers for reader in block.readers[block.statements[number].target.buffer]]
    size = len([axis for axis in statement.axes if axis.extent != 1 and symbol(axis.name) in statement.target.at])
    repeats = any(reader not in block.statements or _dimensions(block.statements[reader]) > size for reader in readers)
    if (results := length(statement.axes).constant) is not None and results < terms:
        return terms <= _FEW
    return terms <= _FEW or not (repeats or any(_lies_along(read, names, statement) for read in reads))


def _dimensions(statement: st.Statement) -> int:
    reduced = (axis for reduction in statement.reductions() for axis in reduction.axes)
    return len([axis for axis in (*statement.axes, *reduced) if axis.extent != 1])


def _lies_along(read: st.Access, reduced: set[str], statement: st.Statement) -> bool:
    """Whether each result has a stretch of memory to itself, which neighbouring lanes had better read together."""
    own = {axis.name for axis in statement.axes}
    if not read.at or own.isdisjoint(st.symbols_of(read)) or reduced.isdisjoint(read.at[-1].symbols):
        return False
    slopes = (read.at[-1].coefficient(name) for name in own & read.at[-1].symbols)
    return not any(slope is None or abs(slope.constant or _MOST) <= _FEW for slope in slopes)


def _unrolled(unit: Unit, statement: st.Statement) -> tuple[list[st.Expr], list[st.Gather]]:
    reduction, states = reduction_of(statement), []
    gathers: list[st.Gather] = []
    is_empty = length(reduction.axes) == 0
    for point in () if is_empty else itertools.product(*(range(axis.extent.offset) for axis in reduction.axes)):
        placed = statement.substitute({axis.name: Index.of(at) for axis, at in zip(reduction.axes, point)})
        states.append(reduction_of(placed).terms)
        gathers += placed.gathers
    return list(combiners.combine_all(reduction.combiner, states or [reduction.combiner.identity])), gathers
