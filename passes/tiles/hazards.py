"""What `place-waits` and `place-barriers` share: which accesses clash, and a walk along a grid's control flow.

An access to a ring's tile is to one slot, which is counted from the current one and so comes nearer at each turn. That
keeps the states finite, and a loop is walked until the state at its head stops changing.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, read, uses_within
from tilekernel.passes.ir.names import names_used
from tilekernel.passes.ir.tiles import tile_bytes
from tilekernel.passes.ir.unit import Unit

State = TypeVar("State")


class Use(NamedTuple):
    """`how` is as in `Op.uses`. With a `ring`, it touches only the slot that will be current in `ahead` turns."""

    buffer: str
    how: str
    ring: ops.Ring | None = None
    ahead: int = 0

    def turned(self, ring: ops.Ring) -> "Use":
        """The same access, seen after a turn of `ring`."""
        return self._replace(ahead=(self.ahead - 1) % ring.stages) if self.ring == ring else self

    def outside(self, ring: ops.Ring) -> "Use":
        """The same access, seen after `ring` has ended and its slots have no names."""
        return Use(self.buffer, self.how) if self.ring == ring else self


class Walk(ABC, Generic[State]):
    """Carries a state through a grid. It may come to an op many times, the last time with a state that covers all."""

    def __init__(self, unit: Unit, grid: Operation) -> None:
        self.unit = unit
        self._spaces = ("lds",) if ops.Grid.of(grid).independent else ("lds", "global")
        self.rings = {ring.name: ring for ring in map(ops.Ring.of, ops.Ring.within(grid))}
        self._ring_of = {name: ring for ring in self.rings.values() for name in ring.tiles}
        turns = map(ops.Turn.of, ops.Turn.within(grid))
        self._slots = {slot.name: (turn.ring, slot.ahead) for turn in turns for slot in turn.slots}
        self._uses: dict[Operation, frozenset[Use]] = {}
        self._bytes: dict[str, range | None] = {}
        self._loops: dict[Operation, tuple[State, State]] = {}

    @abstractmethod
    def join(self, first: State, second: State) -> State:
        """A state that covers both."""

    @abstractmethod
    def without_tensors(self, state: State) -> State:
        """What matters of a state to an iteration that is independent of the ones before it."""

    @abstractmethod
    def step(self, siblings: Sequence[Operation], number: int, state: State) -> State:
        """The state after one of a block's ops. For one with regions it calls `through`."""

    def block(self, parent: Operation, region: int, state: State) -> State:
        siblings = children(parent, region)
        for number in range(len(siblings)):
            state = self.step(siblings, number, state)
        return state

    def through(self, operation: Operation, state: State) -> State:
        """The state after the regions of a branch, a loop, a ring or the roles."""
        if ops.If.matches(operation):
            return self.join(self.block(operation, 0, state), self.block(operation, 1, state))
        if ops.For.matches(operation):
            return self.join(state, self._loop(operation, state))
        return self.block(operation, len(operation.regions) - 1, state)

    def _loop(self, loop: Operation, entering: State) -> State:
        """Walks it again only for a state that it has not met, or each level of nesting would double the work."""
        head = ops.For.of(loop)
        if head.independent and any(map(ops.Turn.matches, children(loop))):
            entering = self.without_tensors(entering)  # the loops of a ring continue each other
        if loop in self._loops:
            met, end = self._loops[loop]
            if (entering := self.join(met, entering)) == met:
                return end
        start = entering
        for _ in itertools.count() if head.count.constant is None else range(max(head.count.constant, 1)):
            end = self.block(loop, 0, start)
            if (following := self.join(start, self.without_tensors(end) if head.independent else end)) == start:
                break
            start = following
        self._loops[loop] = entering, end
        return end

    def uses(self, operation: Operation) -> frozenset[Use]:
        """Its uses of what threads share. Those of a ring that turns within it are left to be met there."""
        if operation not in self._uses:
            self._uses[operation] = frozenset(self._find_uses(operation))
        return self._uses[operation]

    def _find_uses(self, operation: Operation) -> Iterable[Use]:
        if not isinstance(op := read(operation), ops.If | ops.For | ops.Ring):
            return self._own_uses(operation)
        body = [child for region in range(len(operation.regions)) for child in children(operation, region)]
        turned = {self.rings[ops.Turn.of(child).ring] for child in body if ops.Turn.matches(child)}
        found = [use for child in body for use in self.uses(child) if use.ring not in turned]
        return found + [Use(name, "write") for name in op.tiles] if isinstance(op, ops.Ring) else found

    def _own_uses(self, operation: Operation) -> Iterable[Use]:
        """An op uses the slot of a ring that it names, or if it names none or several, all of them."""
        uses = [Use(name, how) for name, how in uses_within(operation) if self.unit.space(name) in self._spaces]
        if not any(use.buffer in self._ring_of for use in uses):
            return uses
        named = [self._slots[name] for name in names_used(operation) if name in self._slots]

        def in_slot(use: Use) -> Use:
            ring = self._ring_of.get(use.buffer)
            distances = [ahead for name, ahead in named if ring and name == ring.name]
            return use._replace(ring=ring, ahead=distances[0]) if len(distances) == 1 else use

        return map(in_slot, uses)

    def in_lds(self, use: Use) -> bool:
        return self._lds_bytes(use.buffer) is not None

    def _lds_bytes(self, name: str) -> range | None:
        if name not in self._bytes:
            self._bytes[name] = None
            if isinstance(tile := self.unit.buffer(name), ops.Tile):
                assert tile.lds_address is not None
                self._bytes[name] = range(tile.lds_address, tile.lds_address + tile_bytes(tile))
        return self._bytes[name]

    def clashing(self, earlier: Collection[Use], later: Iterable[Use]) -> list[Use]:
        """Those of the `later` uses that must come after one of the `earlier`."""
        return [use for use in later if any(self._clash(each, use) for each in earlier)]

    def _clash(self, first: Use, second: Use) -> bool:
        if first.how == second.how != "write" and (first.buffer == second.buffer or first.how == "read"):
            return False
        if first.buffer == second.buffer:
            if first.ring and second.ring:
                return (first.ahead - second.ahead) % first.ring.stages == 0
            return True
        a, b = self._lds_bytes(first.buffer), self._lds_bytes(second.buffer)
        if a is None or b is None:
            return a is b and self.unit.may_alias()
        return a.start < b.stop and b.start < a.stop
