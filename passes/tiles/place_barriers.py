"""Puts a barrier before each op that touches what other threads may still be using.

copy t = src[...]            copy t = src[...]
copy dst[...] = t      ->    tk.barrier
                             copy dst[...] = t
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import Use, conflict
from tilekernel.passes.ir.dialect import Operation, before, children, uses_within
from tilekernel.passes.ir.unit import Unit


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        _Placer(unit, ops.Grid.of(grid).independent).block(grid, 0, frozenset())


class _Placer:
    """Each method takes the uses since the last barrier, and gives those after its part of the program."""

    def __init__(self, unit: Unit, independent: bool) -> None:
        self.unit = unit
        self.previous: Operation = None  # the op before the one that is being looked at
        self.spaces = ("lds",) if independent else ("lds", "global")

    def block(self, parent: Operation, region: int, pending: frozenset[Use]) -> frozenset[Use]:
        siblings = children(parent, region)
        for previous, operation in zip([None, *siblings], siblings):
            self.previous = previous
            if ops.For.matches(operation):
                pending = self._loop(operation, pending)
            elif ops.Pipeline.matches(operation):
                pending = self._pipeline(operation, pending)
            elif ops.Wait.matches(operation):  # other waves learn of what it ends at the next barrier
                pending |= self._shared(operation)
            elif ops.If.matches(operation):
                pending = self.block(operation, 0, pending) | self.block(operation, 1, pending)
            elif ops.Roles.matches(operation):
                pending = self.block(operation, 1, pending)
            elif ops.Barrier.matches(operation):
                pending = self._after_barrier(pending, ops.Barrier.of(operation).global_memory)
            else:
                pending = self._leaf(operation, pending)
        return pending

    def _loop(self, loop: Operation, pending: frozenset[Use]) -> frozenset[Use]:
        # The second walk sees what an iteration leaves to the next. A loop may also not run at all.
        left = self.block(loop, 0, pending)
        carried = self._only(left, "lds") if ops.For.of(loop).independent else left
        return pending | self.block(loop, 0, pending | carried)

    def _pipeline(self, pipeline: Operation, pending: frozenset[Use]) -> frozenset[Use]:
        """Its lowering starts each iteration with a barrier, and keeps `produce` clear of `consume`."""
        produced = frozenset().union(*map(self._shared, children(pipeline)))
        pending = self._make_way(pipeline, produced, pending)
        entering = self._only(pending, "global")
        left = self.block(pipeline, 1, entering)
        if not ops.Pipeline.of(pipeline).independent:
            left = self.block(pipeline, 1, entering | self._only(left, "global"))
        return pending | left

    def _shared(self, operation: Operation) -> frozenset[Use]:
        return frozenset(use for use in uses_within(operation) if self.unit.space(use[0]) in self.spaces)

    def _leaf(self, operation: Operation, pending: frozenset[Use]) -> frozenset[Use]:
        return self._make_way(operation, self._shared(operation), pending)

    def _make_way(self, operation: Operation, uses: frozenset[Use], pending: frozenset[Use]) -> frozenset[Use]:
        spaces = {self.unit.space(use[0]) for use in uses for earlier in pending if conflict(self.unit, earlier, use)}
        if spaces:
            if self.previous is not None and ops.Barrier.matches(self.previous):  # from a loop's first walk
                ops.Barrier.update(self.previous, global_memory=True)
            else:
                with before(operation):
                    ops.Barrier("global" in spaces).create()
            pending = self._after_barrier(pending, "global" in spaces)
        return pending | uses

    def _only(self, uses: frozenset[Use], space: str) -> frozenset[Use]:
        return frozenset(use for use in uses if self.unit.space(use[0]) == space)

    def _after_barrier(self, pending: frozenset[Use], global_memory: bool) -> frozenset[Use]:
        return frozenset() if global_memory else self._only(pending, "global")
