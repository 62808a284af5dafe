"""Deals the accesses before each `tk.among` out among the matrix instructions after it, and pins that order.

    pin_order;  barrier;  read;  read;  among;  8 products;  pin_order
    ->   2 products;  signal;  2 products;  wait;  read;  1 product;  read;  3 products

The products before a barrier give the last reads time to end. Where a barrier has two halves, those between them keep
the matrix unit busy while the signals travel. The products must not depend on the accesses.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from mlir.dialects import llvm

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, after, before, children
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code import emit

_WITHIN_BARRIER = 2  # products at most, as the reads behind it wait for them

_Run = list[Operation]  # an instruction, with the ops that prepare it


def run(unit: Unit) -> None:
    marks = ops.Among.within(unit.kernel)
    for parent in dict.fromkeys(mark.parent for mark in marks):
        for _, group in itertools.groupby(children(parent), ops.PinOrder.matches):
            stretch = list(group)
            for place in (number for number, operation in enumerate(stretch) if ops.Among.matches(operation)):
                _deal(unit, stretch[:place], stretch[place + 1 :])
    for mark in marks:
        with before(mark):
            ops.PinOrder().create()
        mark.erase()


def _deal(unit: Unit, accesses: list[Operation], products: list[Operation]) -> None:
    """Products that are not moved up stay behind all the accesses."""
    names = {f"llvm.amdgcn.{row.name}" for row in unit.target.matrix_instructions}
    hand = _runs(products, lambda op: op.name == "llvm.call_intrinsic" and op.attributes["intrin"].value in names)
    quarter = max(len(hand) // 4, 1)
    for place, count in zip(_around_barrier(unit, accesses), (quarter, min(quarter, _WITHIN_BARRIER))):
        _put_before(place, hand[:count])
        hand = hand[count:]
    runs = _runs(accesses, _is_access)
    # If there are products to spare, the last quarter of them is left for the last access to end in.
    spread = min(max(len(hand) * 3 // 4, len(runs)), len(hand))
    for number in range(1, len(runs)):
        _put_before(runs[number][0], hand[(number - 1) * spread // len(runs) : number * spread // len(runs)])


def _around_barrier(unit: Unit, accesses: list[Operation]) -> list[Operation]:
    """Splits a barrier if the chip can. Gives the places for products: ahead of its waits, and between its halves."""
    barrier = next(filter(ops.Barrier.matches, accesses), None)
    if barrier is None or not unit.target.splits_barriers:
        return accesses[:1] if barrier else []
    with after(barrier):
        wait = replace(ops.Barrier.of(barrier), signals=False).create()
    ops.Barrier.update(barrier, waits=False)
    return [accesses[0], wait]


def _put_before(place: Operation, products: Sequence[_Run]) -> None:
    if products:
        with before(place):
            ops.PinOrder().create()
            for operation in itertools.chain(*products):
                operation.move_before(place)
            ops.PinOrder().create()


def _runs(operations: Iterable[Operation], is_instruction: Callable[[Operation], bool]) -> list[_Run]:
    """What follows the last instruction is left out."""
    runs: list[_Run] = [[]]
    for operation in operations:
        runs[-1].append(operation)
        runs += [[]] * is_instruction(operation)
    return runs[:-1]


def _is_access(operation: Operation) -> bool:
    """Whether it takes an address in memory and gives none. A branch counts as one access."""
    spaces = {each.type.address_space for each in operation.operands if isinstance(each.type, llvm.PointerType)}
    gives_address = any(isinstance(result.type, llvm.PointerType) for result in operation.results)
    return bool(operation.regions or (spaces - {emit.ADDRESS_SPACES["reg"]} and not gives_address))
