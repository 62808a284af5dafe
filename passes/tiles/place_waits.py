"""Waits for each engine's transfer as late as possible: where its buffers are next needed, or where the kernel ends.

    copy a = x[...] with via = tdm           copy a = x[...]
    copy b = y[...] with via = tdm     ->    copy b = y[...]
    ... = a                                  tk.wait {engine = "tdm", read = ["x"], written = ["a"]}
                                             ... = a

How many instructions a wait leaves in flight is for `lower-transfers` to say. A pipeline waits for its own copies,
and a wait in its `produce` region joins those at the top of each iteration.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import Use, conflict
from tilekernel.passes.ir.dialect import Operation, before, children, inside, uses_within
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.copies.engines import CountedEngine


@dataclass(frozen=True)
class _Flight:
    """A transfer that may not have finished."""

    engine: str
    loads: bool
    uses: tuple[Use, ...]


_Flights = tuple[_Flight, ...]  # the oldest first


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if any("engine" in operation.attributes for operation in ops.Map.within(grid)):
            placer = _Placer(unit, grid)
            flights = placer.block(grid, 0, ())
            with inside(grid), grid.location:
                placer.wait(flights, flights)


def _merged(*lists: Iterable[_Flight]) -> _Flights:
    return tuple(dict.fromkeys(flight for flights in lists for flight in flights))


class _Placer:
    """Each method takes the transfers in flight, and gives those after its part of the program."""

    def __init__(self, unit: Unit, grid: Operation) -> None:
        self.unit = unit
        self.engines = CountedEngine.of_grid(Scope(unit), block_size(grid))
        self.spaces = ("lds",) if ops.Grid.of(grid).independent else ("lds", "global")

    def block(self, parent: Operation, region: int, flights: _Flights) -> _Flights:
        for operation in children(parent, region):
            if ops.If.matches(operation):
                flights = _merged(self.block(operation, 0, flights), self.block(operation, 1, flights))
                continue
            if ops.Roles.matches(operation):
                flights = self.block(operation, 1, flights)
                with inside(operation, 1), operation.location:
                    flights = self.wait(flights, flights)
                continue
            uses = uses_within(operation)
            with before(operation):
                flights = self.wait(flights, self._in_the_way(flights, uses))
            if ops.For.matches(operation) or ops.Pipeline.matches(operation):
                flights = self._loop(operation, flights)
            elif ops.Map.matches(operation) and (engine := ops.Map.of(operation).engine) in self.engines:
                flights = _merged(flights, [_Flight(engine, self.unit.space(uses[-1][0]) == "lds", tuple(uses))])
        return flights

    def _loop(self, loop: Operation, entering: _Flights) -> _Flights:
        head = ops.For.of(loop) if ops.For.matches(loop) else ops.Pipeline.of(loop)
        body, flights = len(loop.regions) - 1, entering
        while True:
            left = self.block(loop, body, flights)
            carried = _merged(self._in_lds(each) if head.independent else each for each in left)
            if isinstance(head, ops.Pipeline):
                carried = self._before_producing(loop, head, carried)
            carried = _merged(flights, carried)
            if carried == flights:
                return _merged(entering, left)
            flights = carried
            for wait in ops.Wait.within(loop):
                wait.erase()

    def _before_producing(self, pipeline: Operation, head: ops.Pipeline, flights: _Flights) -> _Flights:
        """Ends the stores that read the ring, and those whose wait would drain the next loads if it came after them."""
        producers = {ops.Map.of(each).engine for each in children(pipeline) if ops.Map.matches(each)}
        due = self._in_the_way(flights, [(name, "write") for name in head.ring])
        uses = set(uses_within(pipeline))
        due += [each for each in flights if each.engine in producers and not each.loads and uses >= set(each.uses)]
        # A single buffer is filled again before the iteration ends.
        with inside(pipeline, int(head.stages == 1)), pipeline.location:
            return self.wait(flights, due)

    def _in_lds(self, flight: _Flight) -> _Flight:
        return replace(flight, uses=tuple(use for use in flight.uses if self.unit.space(use[0]) == "lds"))

    def _in_the_way(self, flights: _Flights, uses: Collection[Use]) -> list[_Flight]:
        shared = [use for use in uses if self.unit.space(use[0]) in self.spaces]
        return [each for each in flights if any(conflict(self.unit, a, b) for a in each.uses for b in shared)]

    def wait(self, flights: _Flights, due: Collection[_Flight]) -> _Flights:
        """Builds the waits for `due`. Earlier loads end with a load; only an empty counter proves that a store has."""
        for engine in dict.fromkeys(flight.engine for flight in due):
            own = [flight for flight in flights if flight.engine == engine]
            drains = any(flight in due and not flight.loads for flight in own)
            if not drains:
                last = max(number for number, flight in enumerate(own) if flight in due)
                own = [flight for flight in own[: last + 1] if flight.loads]
            uses = dict.fromkeys(use for flight in own for use in flight.uses)
            read, written = (tuple(name for name, how in uses if how == side) for side in ("read", "write"))
            ops.Wait(engine, read, written, drains).create()
            flights = tuple(flight for flight in flights if flight not in own)
        return flights
