"""Puts each product or reduction in a `tk.fusion`, with the statement that uses its result if that can follow it."""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir.dialect import before
from tilekernel.passes.ir.fusions import Fusion, build_fusion
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.values.blocks import Block, positions_for


def fuse_reductions(block: Block) -> None:
    for numbers in _reductions(block):
        producers, gone = [block.statements[n] for n in numbers], [block.operations[n] for n in numbers]
        if read := _sole_read(block, numbers):
            fusion = _with_consumer(block.unit, producers, block.statements[numbers[-1] + 1], read)
            gone = [*(block.declarations[each.target.buffer] for each in producers), *gone]
            gone.append(block.operations[numbers[-1] + 1])
        else:
            fusion = _with_stores(block.unit, producers)
        with before(gone[-1]):
            build_fusion(fusion)
        for operation in gone:
            operation.erase()


def _reductions(block: Block) -> list[list[int]]:
    """The statements of each product or reduction: one for each part of its state that is used."""
    groups: dict[tuple[object, st.Expr], list[int]] = {}
    for number, statement in block.statements.items():
        if isinstance(statement.value, st.Reduction):
            groups.setdefault((block.origins[number], st.first_part(statement.value)), []).append(number)
    return list(groups.values())


def _sole_read(block: Block, numbers: list[int]) -> st.Access | None:
    """The next statement's read of a result, if nothing else reads one and that statement can be fused."""
    following, producer = numbers[-1] + 1, block.statements[numbers[0]]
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
    alike = were_one or producer.schedule == consumer.schedule
    return reads[0] if alike and all(map(block.defines, numbers)) and block.may_move(numbers[0], following) else None


def _with_consumer(unit: Unit, producers: list[st.Statement], consumer: st.Statement, read: st.Access) -> Fusion:
    results = {each.target.buffer: _result(unit, each) for each in producers}
    positions = positions_for(producers[0], read)
    moved = (
        replace(_on_axes(each, consumer.axes, positions), target=results[each.target.buffer]) for each in producers
    )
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
