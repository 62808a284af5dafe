"""Spreads a reduction that has few results and many terms over the whole device.

y[m] = sum(x[m, j])   ->   partial[m, p] = sum(x[m, 8192*p + t]);  y[m] = sum(partial[m, p])
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import before
from tilekernel.passes.ir.folds import reduction_of, terms_within
from tilekernel.passes.ir.limits import restrict_reads, with_explicit_limits
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.tensors.axes import Axes, length
from tilekernel.passes.tensors.reductions.orientation import Orientation
from tilekernel.passes.tensors.values.blocks import Block
from tilekernel.passes.tensors.values.hoisting import ONCE

_PART_BLOCK = 256
_MOST_ROUNDS = 3  # each leaves a hundred times fewer terms, or more


def split_long_reductions(block: Block) -> None:
    for _ in range(_MOST_ROUNDS):
        if not (long := [numbers for numbers in block.reductions(st.Reduce) if _is_long(block, numbers[0])]):
            return
        # Parts are made early and joined late, so that neighbours can share their pass over the terms.
        start = long[0][0]
        for numbers in long:
            between = range(start, numbers[0])
            can_move = all(ops.Map.matches(block.operations[each]) for each in between)
            start = start if can_move and block.is_unchanged(numbers[0], between) else numbers[0]
            _split(block, numbers, start)
        for number in (number for numbers in long for number in numbers):
            block.operations[number].erase()
        block = block.again()


def _is_long(block: Block, number: int) -> bool:
    unit, statement = block.unit, block.statements[number]
    orientation, own = Orientation.of(unit, statement), _own_axes(statement)
    least, rows = orientation.most_held(own) + 1, orientation.least_rows(own)
    if orientation.invariant or not unit.expects_at_most(least, length(reduction_of(statement).axes)):
        return False
    return unit.expects_at_most(2 * ceildiv(length(own), rows), 3 * UNITS)


def _own_axes(statement: st.Statement) -> Axes:
    return tuple(axis for axis in statement.axes if axis.name != ONCE)


def _split(block: Block, numbers: list[int], start: int) -> None:
    """Builds the statements for the parts before the op `start`, and those that join them before their first reader."""
    unit, statement = block.unit, with_explicit_limits(block.statements[numbers[0]])
    reduction, orientation = reduction_of(statement), Orientation.of(unit, statement)
    own = _own_axes(statement)
    rows = orientation.least_rows(own)
    size = orientation.terms_per_thread * _PART_BLOCK * (1 if orientation.is_along_terms else 2) // rows
    flat = orientation.flattened(reduction.axes, [statement])
    size -= orientation.line * (orientation.skew(flat) != 0)
    part, term = st.Axis(unit.fresh("part"), ceildiv(flat.length, size)), st.Axis(unit.fresh("term"), Index.of(size))
    number = symbol(part.name) * size + symbol(term.name)
    limits = [*flat.limits(number), flat.length - 1 - number]
    placed = restrict_reads(statement.substitute(flat.positions(number)), limits)
    first = st.Reduce(terms_within(reduction_of(placed), limits), (term,), reduction.combiner)
    kept = (*orientation.ordered(own), part) if orientation.is_along_terms else (part, *orientation.ordered(own))
    at, origin = tuple(symbol(axis.name) for axis in kept), unit.fresh("statement")
    partials = tuple(st.Access(unit.fresh("partials"), at, (), each.type) for each in reduction.combiner.identity)
    with before(block.operations[start]):
        for target in partials:
            ops.Tensor.dense(target.buffer, target.type, [axis.extent for axis in kept], local=True).create()
        for index, target in enumerate(partials):
            value = replace(first, part=index)
            build_map(replace(placed, axes=(*statement.axes, part), target=target, value=value), origin=origin)
    readers = [reader for each in numbers for reader in block.readers[block.statements[each].target.buffer]]
    with before(block.operations[min(readers, default=numbers[-1])]):
        for each in (block.statements[each] for each in numbers):
            value = st.Reduce(partials, (part,), reduction.combiner, reduction_of(each).part)
            build_map(replace(each, value=value, gathers=()), origin=origin)
    unit.note(f"a reduction with few results is cut into parts of {size} terms, which a second launch joins")
