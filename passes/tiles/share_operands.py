"""Lets neighbouring products load an operand that they have in common only once.

    lds a = x;  lds b = gate;  s += a @ b           lds a = x;  lds b = gate;  lds d = up
    lds c = x;  lds d = up;    t += c @ d     ->    for each slab of terms:  r = tk.load_operand a
                                                                             s += r @ ...;  t += r @ ...

The products take turns slab by slab, so that the common operand's registers are held no longer than for one product.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, find, read, uses_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tiles.ping_pong import fetched_to_registers


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if len(products := ops.Mma.within(grid)) > 1:
            parents = dict.fromkeys(operation.parent for operation in products)
            bodies = [children(parent, region) for parent in parents for region in range(len(parent.regions))]
            stretches = [stretch for body in bodies for stretch in _stretches(unit, body) if _has_several_sums(stretch)]
            everywhere = _count_uses([grid] if stretches else [])
            for stretch in stretches:
                _share(unit, stretch, everywhere)


def _count_uses(roots: Sequence[Operation]) -> Counter[str]:
    return Counter(name for root in roots for op in map(read, find(root)) if op for name, _ in op.uses())


def _stretches(unit: Unit, body: Sequence[Operation]) -> list[list[Operation]]:
    """Runs of ops that multiply, or that copy from tensors to a tile in LDS which the run has not used yet."""
    stretches: list[list[Operation]] = [[]]
    used: set[str] = set()
    past_lds = fetched_to_registers(body)
    for operation in body:
        belongs = isinstance(read(operation), ops.Tile | ops.LoadOperand | ops.Mma | ops.Map)
        names = [name for name, _ in uses_within(operation)] if belongs else []
        if ops.Map.matches(operation):
            *sources, target = map(unit.space, names)
            belongs = (
                (target == "lds" or names[-1] in past_lds) and set(sources) <= {"global"} and names[-1] not in used
            )
        if belongs:
            stretches[-1].append(operation)
            used.update(names)
        else:
            stretches.append([])
            used.clear()
    return stretches


def _has_several_sums(stretch: Sequence[Operation]) -> bool:
    """None of which is an operand."""
    products = [ops.Mma.of(operation) for operation in stretch if ops.Mma.matches(operation)]
    sums = {mma.acc for mma in products}
    return len(sums) > 1 and sums.isdisjoint(each.tile for mma in products for each in (mma.lhs, mma.rhs))


def _share(unit: Unit, stretch: list[Operation], everywhere: Counter[str]) -> None:
    private = {name for name, count in _count_uses(stretch).items() if count == everywhere[name]}
    fills = [each for each in filter(ops.Map.matches, stretch) if uses_within(each)[-1][0] in private]
    loads, products = (list(filter(kind.matches, stretch)) for kind in (ops.LoadOperand, ops.Mma))
    scales = {each.tile for operation in products for each in ops.Mma.of(operation).sum_scales}
    fills = [each for each in fills if unit.space(name := uses_within(each)[-1][0]) == "lds" or name in scales]
    spare = _merge(unit, fills, loads + products)
    spare_loads = _merge(unit, loads, products)
    if spare_loads:
        _interleave(stretch)
    for name, operation in (spare | spare_loads).items():
        operation.erase()
        unit.declaration(name).erase()
    unit.forget_buffers()


def _merge(unit: Unit, makers: Sequence[Operation], users: Sequence[Operation]) -> dict[str, Operation]:
    """Has `users` take the first of several tiles that are filled alike. Gives the others, and what fills them."""
    firsts: list[tuple[object, str]] = []
    renamed, spare = {}, {}
    for operation in makers:
        name, contents = _contents(unit, operation)
        if first := next((first for others, first in firsts if others == contents), None):
            renamed[name], spare[name] = first, operation
        else:
            firsts.append((contents, name))
    for operation in users if renamed else ():
        _redirect(operation, renamed)
    return spare


def _contents(unit: Unit, operation: Operation) -> tuple[str, object]:
    """The tile that a map or a `tk.load_operand` fills, and all that decides what it then holds, and where."""
    if ops.LoadOperand.matches(operation):
        load = ops.LoadOperand.of(operation)
        return load.result, (replace(load, result=""), replace(unit.tile(load.result), name=""))
    statement = read_map(operation)
    name, anonymous = statement.target.buffer, replace(statement.target, buffer="")
    return name, (replace(statement, target=anonymous, span=None), replace(unit.tile(name), name=""))


def _redirect(operation: Operation, renamed: Mapping[str, str]) -> None:
    def moved(operand: ops.Operand) -> ops.Operand:
        scales = operand.scales and renamed.get(operand.scales, operand.scales)
        return replace(operand, tile=renamed.get(operand.tile, operand.tile), scales=scales)

    match op := read(operation):
        case ops.LoadOperand():
            replace(op, source=moved(op.source)).store(operation)
        case ops.Mma():
            scales = tuple(replace(each, tile=renamed.get(each.tile, each.tile)) for each in op.sum_scales)
            replace(op, lhs=moved(op.lhs), rhs=moved(op.rhs), sum_scales=scales).store(operation)


def _interleave(stretch: list[Operation]) -> None:
    """Orders the products by their turn in their own sum, each after the loads that it is the first to need."""
    loads = {ops.LoadOperand.of(each).result: each for each in filter(ops.LoadOperand.matches, stretch)}
    counts, turns = Counter[str](), {}
    for operation in filter(ops.Mma.matches, stretch):
        counts[acc := ops.Mma.of(operation).acc] += 1
        turns[operation] = counts[acc]
    order = [each for each in stretch if ops.Tile.matches(each) or ops.Map.matches(each)]
    for operation in sorted(turns, key=turns.__getitem__):
        mma = ops.Mma.of(operation)
        order += [*(loads.pop(name) for name in mma.lhs.tiles + mma.rhs.tiles if name in loads), operation]
    if order[0] != stretch[0]:
        order[0].move_before(stretch[0])
    for earlier, later in pairwise(order):
        later.move_after(earlier)
