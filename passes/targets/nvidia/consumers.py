"""A TMA pipeline as a loop that takes and releases stages, and that keeps `wgmma` in flight across its end.

    only products                    a chain of products
    take A, B                        take K;  s = q @ k;  await all;  release K, and the last iteration's V
    acc += a @ b                     ... the work between them ...
    await the last iteration's       take V;  acc += p @ v
    release its A, B

In a chain each factor has mbarriers of its own, so the first product does not wait for the second's load.
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, maximum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, after, before, children, inside, move_into, replacing, uses_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.names import name_declared
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia.ops import AwaitMma, ReleaseStage, TakeStage, TensorLoad
from tilekernel.passes.targets.nvidia.producers import load_of
from tilekernel.passes.targets.nvidia.residency import may_stay_in_flight
from tilekernel.passes.targets.nvidia.tma import declare_barriers


def as_loop(pipeline: Operation) -> Operation:
    head = ops.Pipeline.of(pipeline)
    with replacing(pipeline):
        loop = ops.For(head.name, head.count, independent=head.independent).create()
        move_into(children(pipeline, 0) + children(pipeline, 1), loop)
    return loop


def consume_stages(unit: Unit, pipeline: Operation) -> tuple[Operation, list[TensorLoad]]:
    """Gives the loop that takes the place of the pipeline, and its loads, each of which needs a ring of mbarriers."""
    head, load = ops.Pipeline.of(pipeline), load_of(pipeline)
    work = [op for op in children(pipeline, 1) if not _only_names(unit, op)]
    work = _without_clears(unit, work)
    products, barriers = [op for op in work if may_stay_in_flight(unit, op)], TensorLoad.of(load).barriers
    with before(children(pipeline)[0]):
        TakeStage(barriers, head.stage).create()
    loop, loads = as_loop(pipeline), [load]
    if products and products == work and not any(ops.Mma.of(op).overwrites for op in products):
        _overlap_iterations(unit, loop, products, barriers)
    elif _unpacks_slabs(unit, work, products):
        _overlap_slabs(unit, loop, products, barriers)
    elif _is_chain(unit, work, products, TensorLoad.of(load)):
        loads.append(_overlap_chain(unit, loop, work, products, load))
    else:
        with inside(loop), loop.location:
            ReleaseStage(barriers).create()
    return loop, list(map(TensorLoad.of, loads))


def _only_names(unit: Unit, operation: Operation) -> bool:
    """Whether it declares a tile, or a scalar that comes from no tile."""
    from_tensors = all(unit.space(name) == "global" for name, _ in uses_within(operation))
    return ops.Tile.matches(operation) or (name_declared(operation) is not None and from_tensors)


def _without_clears(unit: Unit, work: list[Operation]) -> list[Operation]:
    """`wgmma` can start from zero by itself."""
    kept = []
    for operation, following in zip(work, [*work[1:], None]):
        if (
            following is not None
            and may_stay_in_flight(unit, following)
            and _clears(unit, operation, ops.Mma.of(following).acc)
        ):
            ops.Mma.update(following, overwrites=True)
            operation.erase()
        else:
            kept.append(operation)
    return kept


def _clears(unit: Unit, operation: Operation, name: str) -> bool:
    if not ops.Map.matches(operation) or (statement := read_map(operation)).target.buffer != name:
        return False
    whole = statement.covers(list(map(Index.of, unit.tile(name).shape)))
    return whole and statement.value == st.Constant(0, statement.value.type) and not statement.combine


def _overlap_iterations(unit: Unit, loop: Operation, products: list[Operation], barriers: str) -> None:
    for operation in products:
        ops.Mma.update(operation, asynchronous=True)
    with inside(loop), loop.location:
        AwaitMma(len(products)).create()
        ReleaseStage(barriers, 1, (symbol(ops.For.of(loop).name) - 1,)).create()
    _finish_after(unit, loop, tuple(dict.fromkeys(ops.Mma.of(op).acc for op in products)), barriers)


def _unpacks_slabs(unit: Unit, work: list[Operation], products: list[Operation]) -> bool:
    """Whether the products' left operands are unpacked one by one, and all else only loads their scales."""
    loads = [op for op in work if ops.LoadOperand.matches(op) and ops.LoadOperand.of(op).coding]
    unpacked, mmas = [ops.LoadOperand.of(op).result for op in loads], list(map(ops.Mma.of, products))
    others = [op for op in work if op not in loads and op not in products]
    return (
        len(products) > 1
        and unpacked == [mma.lhs.tile for mma in mmas]
        and not any(mma.overwrites for mma in mmas)
        and all(ops.Map.matches(op) or ops.ConvertLayout.matches(op) for op in others)
        and all(unit.space(name) == "reg" or how == "read" for op in others for name, how in uses_within(op))
        and _names(others).isdisjoint(_names(products))
    )


def _overlap_slabs(unit: Unit, loop: Operation, products: list[Operation], barriers: str) -> None:
    """One product stays in flight while the next one's operand is unpacked, into the registers of the one before."""
    for operation in products:
        ops.Mma.update(operation, asynchronous=True)
        with after(operation):
            AwaitMma(1).create()
            if operation == products[0]:
                ReleaseStage(barriers, 1, (symbol(ops.For.of(loop).name) - 1,)).create()
    _finish_after(unit, loop, tuple(dict.fromkeys(ops.Mma.of(op).acc for op in products)), barriers)


def _names(operations: list[Operation]) -> set[str]:
    return {name for operation in operations for name, _ in uses_within(operation)}


def _is_chain(unit: Unit, work: list[Operation], products: list[Operation], load: TensorLoad) -> bool:
    """Whether the loop starts with a product, and can end with another that alone reads some of the loaded tiles."""
    if len(products) < 2 or work[0] != products[0] or not all(map(_is_plain, work)):
        return False
    first, last, tiles = products[0], products[-1], {copy.tile for copy in load.copies}
    others, own = [op for op in work if op != last], _names([last])
    return (
        bool(tiles & own)
        and not tiles <= own
        and (tiles & own).isdisjoint(_names(others))
        and own.isdisjoint(_names([first, *work[work.index(last) + 1 :]]))
        and all(
            how == "read" or name not in own or unit.space(name) == "reg"
            for op in work
            for name, how in uses_within(op)
        )
    )


def _is_plain(operation: Operation) -> bool:
    """Whether it holds no copy by an engine, which might still be at work when it has ended."""
    return not TensorLoad.within(operation) and not any(
        "engine" in each.attributes for each in ops.Map.within(operation)
    )


def _overlap_chain(
    unit: Unit, loop: Operation, work: list[Operation], products: list[Operation], load: Operation
) -> Operation:
    """Gives the load of the last product's factors, which it splits off."""
    first, last, early = products[0], products[-1], TensorLoad.of(load)
    sums, own = ops.Mma.of(last).acc, _names([last])
    with before(unit.declaration(early.barriers)):
        barriers = declare_barriers(unit)
    TensorLoad.update(load, copies=tuple(copy for copy in early.copies if copy.tile not in own))
    with inside(loop), last.location:
        TakeStage(barriers, unit.fresh("stage")).create()
        late = replace(
            early, copies=tuple(copy for copy in early.copies if copy.tile in own), barriers=barriers
        ).create()
    move_into([last], loop)
    for operation in (first, last):
        ops.Mma.update(operation, asynchronous=True)
    tiles = {copy.tile for copy in early.copies} - own
    with after([op for op in work if tiles & _names([op])][-1]):
        ReleaseStage(early.barriers).create()
    with after(first):
        AwaitMma(0, (ops.Mma.of(first).acc, sums)).create()
        ReleaseStage(barriers, 0, (symbol(ops.For.of(loop).name) - 1,)).create()
    filled = {ops.Write.of(each).buffer for each in ops.Write.within(loop.parent)}
    if any(unit.space(name) == "lds" for name in filled & _names([first])):
        with before(loop):  # or `place-barriers` would put it in each iteration
            ops.Barrier().create()
    _finish_after(unit, loop, (sums,), barriers)
    return late


def _finish_after(unit: Unit, loop: Operation, sums: tuple[str, ...], barriers: str) -> None:
    """Waits for the products that the last iteration leaves in flight, and releases their stage."""
    # The assembler serialises `wgmma` if a path that skips the loop brings other values of the sums to the last wait.
    count, given = unit.fresh("count"), maximum(ops.For.of(loop).count, 0)
    with before(loop):
        AwaitMma(0, sums).create()
        ops.Define(count, given, given + 1).create()
        with ops.If(at_least(symbol(count), 1)).build() as entered:
            move_into([loop], entered)
            AwaitMma(0, sums).create()
            ReleaseStage(barriers).create()
    ops.For.update(loop, count=symbol(count))
