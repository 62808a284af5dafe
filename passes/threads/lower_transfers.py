"""Turns each transfer into its engine's instructions, and then each wait into a count of them.

    tk.map {engine = "async"} { a = x[...] }           2 x global.load.async.to.lds
    tk.map {engine = "async"} { b = y[...] }     ->    4 x global.load.async.to.lds
    tk.wait {engine = "async", written = ["a"]}        s.wait.asynccnt 4

A count takes in only the loads that every wave is sure to have issued since, so it errs towards waiting longer.
"""

from collections.abc import Mapping

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, replacing, uses_within
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.copies.engines import CountedEngine, issue
from tilekernel.passes.threads.copies.transfers import transfer_of


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if ops.Wait.within(grid):
            engines = CountedEngine.of_grid(Scope.of_grid(unit, grid), block_size(grid))
            _lower_block(engines, grid, 0)


def _lower_block(engines: Mapping[str, CountedEngine], parent: Operation, region: int) -> None:
    # For each engine and each tile that this block has loaded: the count of the loads since. `None` is for the rest.
    since: dict[str, dict[str | None, int]] = {name: {None: 0} for name in engines}
    for operation in children(parent, region):
        if ops.Wait.matches(operation):
            wait = ops.Wait.of(operation)
            engine, counts = engines[wait.engine], since[wait.engine]
            left = 0 if wait.drains else min(counts.get(name, counts[None]) for name in wait.written)
            with replacing(operation):
                engine.wait(min(left, engine.most_in_flight))
        elif ops.Map.matches(operation) and (name := ops.Map.of(operation).engine or "") in engines:
            transfer = transfer_of(engines[name].scope, operation)
            with replacing(operation):
                sure = issue(engines[name], transfer)
            if transfer.loads:
                since[name] = {tile: count + sure for tile, count in since[name].items()} | {transfer.tile.name: 0}
        elif ops.For.matches(operation) or ops.If.matches(operation):
            for counts in since.values():
                counts.update((name, 0) for name, how in uses_within(operation) if how == "write")
            for inner in range(len(operation.regions)):
                _lower_block(engines, operation, inner)
