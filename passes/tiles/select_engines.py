"""Gives each transfer the copy engine that `via` asks for, or that suits the target and the job.

    tk.map {schedule = {via = "tdm"}} { t[r, c] = src[i + r, j + c] }   ->   tk.map {engine = "tdm"} { ... }

A transfer that an engine cannot take gives way to the next in the target's table, and in the end to registers.
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, span_of, uses_within
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.threads.copies.engines import CountedEngine, Engine
from tilekernel.passes.threads.copies.transfers import Transfer, as_transfer

_BLOCKWISE = ("sub", "threads", "thread_order", "read", "write")


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if not any(ops.Tile.of(tile).space == "lds" for tile in ops.Tile.within(grid)):
            continue
        scope = Scope.of_grid(unit, grid)
        engines, producers = list(Engine.of_grid(scope, block_size(grid)).values()), set()
        for pipeline in ops.Pipeline.within(grid):
            producers.update(_select_producers(scope, engines, pipeline))
        for operation in ops.Map.within(grid):
            if operation not in producers and {"global", "lds"} <= {unit.space(n) for n, _ in uses_within(operation)}:
                _record(unit, operation, *_choose(scope, engines, operation, pipelined=False))


def _select_producers(scope: Scope, engines: list[Engine], pipeline: Operation) -> list[Operation]:
    produce = [operation for operation in children(pipeline) if not ops.Define.matches(operation)]
    maps = [operation for operation in produce if ops.Map.matches(operation)]
    if ops.Pipeline.of(pipeline).stages == 1:  # only registers can hold what comes next
        engines = []
    choices = [_choose(scope, engines, operation, pipelined=True) for operation in maps]
    for engine in engines:
        if not isinstance(engine, CountedEngine) and 0 < [chosen for chosen, _ in choices].count(engine) < len(produce):
            others = [other for other in engines if other is not engine]
            choices = [_choose(scope, others, operation, pipelined=True) for operation in maps]
    for operation, choice in zip(maps, choices):
        _record(scope.unit, operation, *choice)
    return maps


def _choose(scope: Scope, engines: list[Engine], operation: Operation, pipelined: bool) -> tuple[Engine | None, str]:
    """The engine, and why it is not the one that was asked for, if it is not."""
    head = ops.Map.of(operation)
    via = head.schedule.get("via", "auto")
    if via == "vector":
        return None, ""
    if head.layout or not head.schedule.keys().isdisjoint(_BLOCKWISE):
        return None, "it has a thread mapping of its own"
    transfer = as_transfer(scope, operation)
    if isinstance(transfer, str):
        return None, transfer
    reason, reached = "the loop's other copies cannot take it", all(engine.name != via for engine in engines)
    for engine in engines:
        reached = reached or engine.name == via
        if reached and (engine.name == via or engine.pays(transfer, pipelined)):
            if (refusal := _refusal(engine, transfer)) is None:
                return engine, reason
            reason = refusal if engine.name == via else reason
    return None, reason


def _refusal(engine: Engine, transfer: Transfer) -> str | None:
    if not (transfer.loads or engine.stores):
        return "that engine only loads"
    if refusal := engine.refusal(transfer):
        return refusal
    # All engines that fill one tile must agree on its layout, and a dense one suits any counted engine.
    layout = transfer.tile.lds_layout or (LdsLayout() if isinstance(engine, CountedEngine) else None)
    return "that engine cannot fill the tile's layout" if layout and not engine.fills(transfer, layout) else None


def _record(unit: Unit, operation: Operation, engine: Engine | None, reason: str) -> None:
    via, uses = ops.Map.of(operation).schedule.get("via", "auto"), uses_within(operation)
    chosen = engine.name if engine else "vector"
    if engine:
        ops.Map.update(operation, engine=engine.name)
        tile = unit.tile(next(name for name, _ in reversed(uses) if unit.space(name) == "lds"))
        if tile.alignment < engine.alignment:
            unit.update_buffer(tile.name, alignment=engine.alignment)
    span, (target, _, made) = span_of(operation), uses[-1][0].partition(".")
    source = next((name for name, _ in reversed(uses[:-1]) if unit.space(name) == "global"), None)
    # The user has never heard of a tile that a pass made.
    what = (
        f"of {source.partition('.')[0]} to LDS"
        if made and source and unit.space(uses[-1][0]) == "lds"
        else f"to {target}"
    )
    instead = f", not {via}: {reason}" if via not in ("auto", chosen) else ""
    if engine or via != "auto" or (source and uses[-1][1] == "write" and unit.space(uses[-1][0]) == "lds"):
        unit.note(f"{f'line {span.line}: ' if span else ''}the copy {what} goes via {chosen}{instead}")
