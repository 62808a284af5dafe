"""Turns each transfer and each wait into its engine's instructions.

tk.map {engine = "async"} { a = x[...] }        2 x global.load.async.to.lds
tk.map {engine = "async"} { b = y[...] }   ->   4 x global.load.async.to.lds
tk.wait {engine = "async", left = 4}            s.wait.asynccnt 4
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import find, replacing
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.copies.engines import CountedEngine
from tilekernel.passes.threads.copies.transfers import transfer_of


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        found = find(grid, ops.Wait.OP_NAME, ops.Map.OP_NAME)
        maps, waits = ([*filter(kind.matches, found)] for kind in (ops.Map, ops.Wait))
        if not waits:
            continue
        scope = Scope.of_grid(unit, grid)
        engines = CountedEngine.of_grid(scope, block_size(grid))
        for operation in maps:
            if name := ops.Map.of(operation).engine:
                with replacing(operation):
                    engines[name].lower(transfer_of(scope, operation))
        for operation in waits:
            wait = ops.Wait.of(operation)
            with replacing(operation):
                engines[wait.engine].wait(wait.left)
