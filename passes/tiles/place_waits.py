"""Waits for each engine's transfer as late as it can, and for no more of the later ones than it must.

    copy a = x[...] with via = tdm           copy a = x[...]
    copy b = y[...] with via = tdm     ->    copy b = y[...]
    ... = a                                  tk.wait {engine = "tdm", left = 1, read = ["x"], written = ["a"]}
                                             ... = a

A wait stands where the transfer's buffers are next needed, or where the kernel ends. Other waves learn of it only at
a barrier, so if the block already has one between the transfer and that place, the wait goes ahead of the last such.
A count takes in only the loads that every wave is sure to have issued since, on every path and in every iteration.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, inside, read
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.copies.engines import CountedEngine
from tilekernel.passes.threads.copies.transfers import transfer_of
from tilekernel.passes.tiles.hazards import Use, Walk


@dataclass(frozen=True)
class _Flight:
    """A transfer that may not have finished. It has no `tensor` where nothing can clash with that."""

    engine: str
    tile: Use
    tensor: Use | None

    @property
    def loads(self) -> bool:
        return self.tile.how == "write"

    @property
    def is_ahead(self) -> bool:
        """Whether it loads for a later turn of a ring. Nothing writes what it reads before that turn."""
        return self.loads and self.tile.ahead > 0

    @property
    def uses(self) -> tuple[Use, ...]:
        return (self.tile,) if self.tensor is None or self.is_ahead else (self.tensor, self.tile)


# For each, the least that later loads have added to its engine's counter. For a store it is always 0.
_Flights = Mapping[_Flight, int]


def _merged(flights: Iterable[tuple[_Flight, int]]) -> _Flights:
    merged: dict[_Flight, int] = {}
    for flight, since in flights:
        merged[flight] = min(since, merged.get(flight, since))
    return merged


def _changed(flights: _Flights, change: Callable[[_Flight], _Flight]) -> _Flights:
    return _merged((change(flight), since) for flight, since in flights.items())


def _current_loads(ring: ops.Ring, flights: _Flights) -> list[_Flight]:
    return [flight for flight in flights if flight.tile.ring == ring and flight.loads and not flight.is_ahead]


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        if any("engine" in operation.attributes for operation in ops.Map.within(grid)):
            _Placer(unit, grid).run(grid)


class _Placer(Walk[_Flights]):
    def __init__(self, unit: Unit, grid: Operation) -> None:
        super().__init__(unit, grid)
        self.scope = Scope.of_grid(unit, grid)
        self.engines = CountedEngine.of_grid(self.scope, block_size(grid))
        self._transfers: dict[Operation, tuple[_Flight, int]] = {}
        # The waits before an op, or with `True` at the end of its last region.
        self._waits: dict[tuple[Operation, bool], list[ops.Wait]] = {}

    def run(self, grid: Operation) -> None:
        flights = self.block(grid, 0, {})
        self._wait(grid, flights, flights, at_end=True)
        for (operation, at_end), waits in self._waits.items():
            place = inside(operation, len(operation.regions) - 1) if at_end else before(operation)
            with place, operation.location:
                for wait in waits:
                    wait.create()

    def join(self, first: _Flights, second: _Flights) -> _Flights:
        return _merged([*first.items(), *second.items()])

    def without_tensors(self, state: _Flights) -> _Flights:
        """A load into a ring keeps its tensor, which matters only in the turn that it is for."""
        return _changed(state, lambda each: each if each.loads and each.tile.ring else replace(each, tensor=None))

    def step(self, siblings: Sequence[Operation], number: int, state: _Flights) -> _Flights:
        operation = siblings[number]
        match op := read(operation):
            case ops.If():
                return self.through(operation, state)
            case ops.Roles():
                state = self.through(operation, state)
                return self._wait(operation, state, state, at_end=True)
            case ops.Turn():
                return self._turn(operation, self.rings[op.ring], state)
            case ops.Barrier():
                following = (siblings[later] for later in range(number + 1, len(siblings)))
                phase = itertools.takewhile(lambda each: not ops.Barrier.matches(each), following)
                due = [each for each in state if each.tile.ring and each.tile.ring.name == op.before_turn]
                due = [each for each in due if each.loads and each.tile.ahead <= 1]
                return self._make_way(operation, list(phase) if state else [], state, due)
        state = self._make_way(operation, [operation], state)
        match op:
            case ops.For():
                return self.through(operation, state)
            case ops.Ring():
                return self._end_ring(operation, op, self.through(operation, state))
            case ops.Map(engine=str() as engine):
                return self._issue(operation, engine, state)
        return state

    def _make_way(
        self, operation: Operation, users: Sequence[Operation], flights: _Flights, due: Sequence[_Flight] = ()
    ) -> _Flights:
        uses = {use for user in users for use in self.uses(user)} if flights else ()
        return self._wait(operation, flights, [*due, *(each for each in flights if self.clashing(each.uses, uses))])

    def _turn(self, operation: Operation, ring: ops.Ring, flights: _Flights) -> _Flights:
        """A load that nothing has read ends with its turn. A store may go on until its slot is filled again."""
        flights = self._wait(operation, flights, _current_loads(ring, flights))
        return _changed(flights, lambda flight: replace(flight, tile=flight.tile.turned(ring)))

    def _end_ring(self, operation: Operation, ring: ops.Ring, flights: _Flights) -> _Flights:
        flights = {each: since for each, since in flights.items() if not (each.tile.ring == ring and each.is_ahead)}
        flights = self._wait(operation, flights, _current_loads(ring, flights), at_end=True)
        return _changed(flights, lambda flight: replace(flight, tile=flight.tile.outside(ring)))

    def _issue(self, operation: Operation, engine: str, flights: _Flights) -> _Flights:
        if operation not in self._transfers:
            transfer = transfer_of(self.scope, operation)
            uses = {use.buffer: use for use in self.uses(operation) if use.how == "read"}
            uses |= {use.buffer: use for use in self.uses(operation) if use.how == "write"}
            flight = _Flight(engine, uses[transfer.tile.name], uses.get(transfer.tensor.name))
            self._transfers[operation] = flight, self.engines[engine].count(transfer) if transfer.loads else 0
        flight, count = self._transfers[operation]
        flights = {each: since + count * (each.engine == engine and each.loads) for each, since in flights.items()}
        return {**flights, flight: 0}

    def _wait(self, place: Operation, flights: _Flights, due: Collection[_Flight], at_end: bool = False) -> _Flights:
        """Plans the waits for `due`. Loads end in order; only an empty counter proves that a store has."""
        waits = self._waits[place, at_end] = []
        for engine in dict.fromkeys(flight.engine for flight in due):
            counts = (flights[flight] for flight in due if flight.engine == engine)
            left = min(*counts, self.engines[engine].most_in_flight)
            ended = [f for f, since in flights.items() if f.engine == engine and since >= left]
            uses = dict.fromkeys((use.buffer, use.how) for flight in ended for use in flight.uses)
            read, written = (tuple(name for name, how in uses if how == side) for side in ("read", "write"))
            waits.append(ops.Wait(engine, left, read, written))
            flights = {flight: since for flight, since in flights.items() if flight not in ended}
        return flights
