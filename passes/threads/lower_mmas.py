"""Lowers each `tk.load_operand` and `tk.mma` to the code of one thread.

tk.load_operand {result = "a", source = ...}        %a = llvm.load ... : vector<4xi32>
tk.mma {acc = "acc", lhs = {tile = "a"}, ...}   ->   %d = llvm.call_intrinsic "llvm.amdgcn.mfma..."(%b, %a, %c, ...)

Between neighbouring ops, operands and sums stay values, which spares LLVM most of their loads and stores. A product
that scales its sums ends only after a `tk.hand_over` that follows it, so the other wave's instructions hide that end.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.clones import replace_each
from tilekernel.passes.ir.dialect import Operation, children, find, read, uses_within
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import Blocks
from tilekernel.passes.threads.code.fragments import Fragments
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit
from tilekernel.passes.threads.matrix.operand_reads import OperandLoad, OperandReader
from tilekernel.passes.threads.matrix.unpacking import unpack

_NAMES = (ops.LoadOperand.OP_NAME, ops.ClearOperand.OP_NAME, ops.Mma.OP_NAME)
_HANDING_OVER = (ops.PinOrder.OP_NAME, ops.Priority.OP_NAME, ops.HandOver.OP_NAME)


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if stretches := _stretches(grid):
            scope, dead = Scope.of_grid(unit, grid), _used_only_where_loaded(grid, stretches)
            replace_each(stretches, partial(_lower, scope, dead))


def _stretches(grid: Operation) -> list[list[Operation]]:
    """The ops to lower, in groups that nothing but declarations comes between."""
    stretches: list[list[Operation]] = []
    for parent in dict.fromkeys(operation.parent for operation in find(grid, *_NAMES)):
        for region in range(len(parent.regions)):
            stretches.append([])
            for operation in children(parent, region):
                if operation.name in _NAMES or (operation.name in _HANDING_OVER and _is_unfinished(stretches[-1])):
                    stretches[-1].append(operation)
                elif not ops.Tile.matches(operation):
                    stretches.append([])
    return list(filter(None, stretches))


def _is_unfinished(stretch: list[Operation]) -> bool:
    last = next((each for each in reversed(stretch) if each.name in (*_NAMES, ops.HandOver.OP_NAME)), None)
    return last is not None and ops.Mma.matches(last) and bool(ops.Mma.of(last).sum_scales)


def _used_only_where_loaded(grid: Operation, stretches: list[list[Operation]]) -> set[str]:
    """The operand tiles that only products read, and only in a stretch that has loaded them."""
    loaded, needed = set(), {ops.Read.of(operation).buffer for operation in ops.Read.within(grid)}
    needed |= {ops.ConvertLayout.of(operation).source for operation in ops.ConvertLayout.within(grid)}
    for stretch in stretches:
        here = set()
        for operation in stretch:
            if ops.LoadOperand.matches(operation):
                here.add(ops.LoadOperand.of(operation).result)
            else:
                needed |= {name for name, _ in uses_within(operation)} - here
        loaded |= here
    return loaded - needed


def _lower(scope: Scope, dead: set[str], stretch: Sequence[Operation]) -> None:
    unit, fragments = scope.unit, Fragments(scope.unit)
    readers: dict[tuple[ops.Operand, Blocks], OperandReader] = {}
    for operation in stretch:
        with operation.location:
            if operation.name in _HANDING_OVER:
                operation.clone()
                continue
            fragments.catch_up()
            match op := read(operation):
                case ops.Mma():
                    MatrixUnit.of(unit, op).lower(scope, op, fragments)
                    if op.anchored:
                        fragments.catch_up()
                        for sums in fragments.read(op.acc):
                            fragments.chip.anchor(sums)
                case ops.LoadOperand(coding=coding) if coding:
                    unpack(scope, op, coding, fragments)
                case ops.ClearOperand():
                    fragments.clear(op.result)
                case ops.LoadOperand():
                    load = OperandLoad.of(unit, op)
                    if (key := (replace(op.source, first_term=0, part=0), load.blocks())) not in readers:
                        readers[key] = OperandReader(scope, *key)
                    load.build(readers[key], fragments)
    fragments.store(dead)
