"""Has a maximum, and the sum of exponentials that depends on it, take one pass over a row that is too long to hold.

top[m] = max(x[m, j])                       top[m], mass[m] = online_softmax(x[m, j])
sum[m] = sum(exp(x[m, j] - top[m]))    ->   sum[m] = mass[m]
"""

from dataclasses import replace

from tilekernel.core import combiners
from tilekernel.core import statements as st
from tilekernel.core.index import symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.folds import reduction_of
from tilekernel.passes.ir.limits import holds
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.tensors.axes import length
from tilekernel.passes.tensors.reductions.orientation import Orientation, is_invariant
from tilekernel.passes.tensors.values.blocks import Block, positions_for


def merge_softmaxes(block: Block) -> bool:
    """Says whether it changed the block."""
    merged: set[int] = set()
    for number, *_ in block.reductions(st.Reduce):
        match reduction_of(block.statements[number]):
            case st.Reduce(terms=(st.Apply("exp", (st.Apply("sub", (term, st.Access() as top)),)),)):
                first = next(iter(block.writers[top.buffer]), number)
                if first not in merged and _is_pair(block, first, number, term, top):
                    _merge(block, first, number, top)
                    merged.add(first)
    return bool(merged)


def _is_pair(block: Block, first: int, second: int, term: st.Expr, top: st.Access) -> bool:
    if not block.defines(first) or top.limits or not isinstance(block.statements[first].value, st.Reduce):
        return False
    maximum, total = block.statements[first], block.statements[second]
    theirs, own = reduction_of(maximum), reduction_of(total)
    if not top.type.is_float or (theirs.combiner, own.combiner) != (
        combiners.extreme("max", top.type),
        combiners.summing(top.type),
    ):
        return False
    varying = {axis.name for axis in own.axes} | {gather.name for gather in total.gathers}
    if [axis.extent for axis in theirs.axes] != [axis.extent for axis in own.axes] or varying & st.symbols_of(top):
        return False
    positions = positions_for(maximum, top) | {a.name: symbol(b.name) for a, b in zip(theirs.axes, own.axes)}
    moved = maximum.substitute(positions)
    is_same = reduction_of(moved).terms == (term,) and moved.gathers == total.gathers
    if is_invariant(maximum) or is_invariant(total):
        return False
    return is_same and _is_long(block, maximum) and block.is_unchanged(first, range(first + 1, second))


def _is_long(block: Block, maximum: st.Statement) -> bool:
    """A row that registers hold is read once anyway, and then takes one exponential for each term."""
    terms = length(reduction_of(maximum).axes)
    if not block.is_kernel:
        return terms.constant is None
    return not block.unit.expects_at_most(terms, Orientation.of(block.unit, maximum).most_held(maximum.axes))


def _merge(block: Block, first: int, second: int, top: st.Access) -> None:
    unit, maximum, total = block.unit, block.statements[first], block.statements[second]
    reduction, name, origin = reduction_of(maximum), unit.fresh("reduction"), unit.fresh("statement")
    terms = *reduction.terms, st.Constant(1, top.type)
    both = st.Reduce(terms, reduction.axes, combiners.online_softmax(top.type))
    schedule = {**total.schedule, **maximum.schedule}
    with replacing(block.operations[first]):
        replace(unit.tensor(top.buffer), name=name).create()
        for part, target in enumerate((maximum.target, replace(maximum.target, buffer=name))):
            build_map(replace(maximum, target=target, value=replace(both, part=part), schedule=schedule), origin=origin)
    # As written, an infinite maximum makes the sum NaN.
    has_terms = holds([length(reduction.axes) - 1])
    fault = st.where(has_terms, st.Apply("sub", (top, top), top.type), st.Constant(0, top.type))
    value = st.Apply("add", (replace(top, buffer=name), fault), top.type)
    with replacing(block.operations[second]):
        build_map(replace(total, value=value, gathers=()), origin=ops.Map.of(block.operations[second]).origin)
