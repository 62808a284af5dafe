"""Puts each product or reduction in a `tk.fusion`, with the statement that uses its result if that can follow it.

Outside a grid, the products that one statement uses go in one fusion if they can share a loop.
"""

from collections.abc import Iterable
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir.dialect import before
from tilekernel.passes.ir.fusions import Fusion, build_fusion
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.values.blocks import Block, positions_for

_MOST_PRODUCTS = 4  # in one loop. Their sums share the registers, so more would leave each too small a tile


def fuse_reductions(block: Block) -> None:
    pending = block.reductions(st.Dot, st.Reduce)
    while pending:
        numbers = pending.pop()
        following = numbers[-1] + 1
        if read := _sole_read(block, numbers, following):
            consumer = block.statements[following]
            moved = {n: _moved(block.statements[n], consumer, read) for n in numbers}
            moved = _with_siblings(block, moved, following, [others[0] for others in pending])
            pending = [others for others in pending if others[0] not in moved]
            fusion = _with_consumer(block.unit, list(moved.values()), consumer)
            gone = [block.declarations[each.target.buffer] for each in moved.values()]
            gone += [block.operations[n] for n in (*moved, following)]
        else:
            fusion = _with_stores(block.unit, [block.statements[n] for n in numbers])
            gone = [block.operations[n] for n in numbers]
        with before(gone[-1]):
            build_fusion(fusion)
        for operation in gone:
            operation.erase()


def fusion_of_products(unit: Unit, statement: st.Statement) -> Fusion | None:
    """For a statement that has not been taken apart, if its reductions are all products that can share a loop."""
    dots = list(dict.fromkeys(statement.reductions()))
    inner = st.walk(*statement.roots()[:-1], *(factor for dot in dots for factor in st.children(dot)))
    if statement.into or len(dots) > _MOST_PRODUCTS or any(map(st.is_reduction, inner)):
        return None
    results: dict[st.Expr, st.Access] = {dot: st.Access(unit.fresh("product"), (), (), dot.type) for dot in dots}
    producers: list[st.Statement] = []
    for dot in dots:
        own = replace(statement, target=results[dot], value=dot, combine=None).without_unused_gathers()
        if not isinstance(dot, st.Dot) or not (aligned := _in_step_with(producers[0], own) if producers else own):
            return None
        producers.append(aligned)
    consumer = statement.transform(lambda node: results.get(node, node)).without_unused_gathers()
    return Fusion(tuple(producers), (consumer,)) if _gather_alike(producers) else None


def _sole_read(block: Block, numbers: list[int], following: int) -> st.Access | None:
    """A later statement's read of a result, if nothing else reads one and that statement can be fused."""
    producer = block.statements[numbers[0]]
    consumer, names = block.statements.get(following), {block.statements[n].target.buffer for n in numbers}
    if consumer is None or consumer.reductions() or any(block.readers[name] != [following] for name in names):
        return None
    reads, shape = [each for each in consumer.reads() if each.buffer in names], block.unit.tensor(min(names)).shape
    if any(each.at != reads[0].at or st.walked_shape(each, consumer.axes) != shape for each in reads):
        return None
    were_one = block.origins[numbers[0]] == block.origins[following]
    # A matrix instruction repeats a sum along further axes at little cost. A reduction would be done again.
    repeats = any(axis.extent != 1 and symbol(axis.name) not in reads[0].at for axis in consumer.axes)
    if repeats and not (were_one and isinstance(producer.value, st.Dot)):
        return None
    takes_over = isinstance(producer.value, st.Dot) and not consumer.schedule
    alike = were_one or takes_over or producer.schedule == consumer.schedule
    return reads[0] if alike and all(map(block.defines, numbers)) and block.may_move(numbers[0], following) else None


def _moved(producer: st.Statement, consumer: st.Statement, read: st.Access) -> st.Statement:
    """The producer, at the point of the consumer that reads its result."""
    return _on_axes(producer, consumer.axes, positions_for(producer, read))


def _with_siblings(
    block: Block, moved: dict[int, st.Statement], following: int, earlier: list[int]
) -> dict[int, st.Statement]:
    """Adds to a product those among the `earlier` statements that can share its loop, in the order of the block."""
    last, found = next(iter(moved.values())), dict(moved)
    if isinstance(last.value, st.Dot) and block.is_kernel:
        for number in reversed(earlier):
            producer = block.statements[number]
            read = isinstance(producer.value, st.Dot) and _sole_read(block, [number], following)
            if read and len(found) < _MOST_PRODUCTS:
                sibling = _in_step_with(last, _moved(producer, block.statements[following], read))
                if sibling and _gather_alike([*found.values(), sibling]):
                    found[number] = sibling
    return dict(sorted(found.items()))


def _in_step_with(model: st.Statement, other: st.Statement) -> st.Statement | None:
    """A product over the terms of `model`, if its factors have the types and axes of that one's, either way round."""
    ours, theirs = model.value, other.value
    assert isinstance(ours, st.Dot)
    assert isinstance(theirs, st.Dot)
    if [axis.extent for axis in ours.axes] != [axis.extent for axis in theirs.axes] or ours.type is not theirs.type:
        return None

    def kinds(statement: st.Statement, dot: st.Dot) -> list[object]:
        names = {axis.name for axis in statement.axes if axis.extent != 1}
        return [(each.type, names & st.symbols_through(statement.gathers, each)) for each in (dot.lhs, dot.rhs)]

    renamed = {old.name: symbol(new.name) for old, new in zip(theirs.axes, ours.axes)}
    for dot in (theirs, replace(theirs, lhs=theirs.rhs, rhs=theirs.lhs)):
        if kinds(other, dot) == kinds(model, ours) and other.schedule == model.schedule:
            return replace(other, value=replace(dot, axes=ours.axes)).substitute(renamed)
    return None


def _gather_alike(statements: Iterable[st.Statement]) -> bool:
    """Whether each gathered position has one meaning in all of them."""
    gathers = {gather for statement in statements for gather in statement.gathers}
    return len(gathers) == len({gather.name for gather in gathers})


def _with_consumer(unit: Unit, producers: list[st.Statement], consumer: st.Statement) -> Fusion:
    results = {each.target.buffer: _result(unit, each) for each in producers}
    moved = (replace(each, target=results[each.target.buffer]) for each in producers)
    schedule = {**consumer.schedule, **producers[0].schedule}
    return Fusion(tuple(moved), (replace(consumer.reading(results), schedule=schedule),))


def _with_stores(unit: Unit, producers: list[st.Statement]) -> Fusion:
    """The results are only stored, for later statements to read."""
    moved = [replace(each, target=_result(unit, each)) for each in producers]
    stores = (replace(each, value=own.target, gathers=()) for each, own in zip(producers, moved))
    return Fusion(tuple(moved), tuple(stores))


def _result(unit: Unit, producer: st.Statement) -> st.Access:
    return st.Access(unit.fresh(producer.target.buffer), (), (), producer.target.type)


def _on_axes(producer: st.Statement, axes: tuple[st.Axis, ...], positions: dict[str, Index]) -> st.Statement:
    """A reduced axis that has the name of one of `axes` gets another."""
    assert isinstance(producer.value, st.Reduction)
    taken, old = {axis.name for axis in axes}, producer.value.axes
    new = tuple(st.Axis(f"{axis.name}.reduced", axis.extent) if axis.name in taken else axis for axis in old)
    renamed = {a.name: symbol(b.name) for a, b in zip(old, new)}
    moved = replace(producer, value=replace(producer.value, axes=new)).substitute(positions | renamed)
    return replace(moved, axes=axes)
