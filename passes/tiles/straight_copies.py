"""Finds the iterations of a pipeline whose copies are straight code: no edge costs them a branch or a new mask."""

from collections.abc import Mapping, Sequence

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, minimum, product
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.names import name_declared
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.threads.copies.engines import CountedEngine
from tilekernel.passes.threads.copies.transfers import cuts_runs, transfer_of, whole_box


def simplified_map(scope: Scope, operation: Operation) -> st.Statement:
    """The map's statement, with its limits in the form in which `StraightCopies` names them."""
    statement = read_map(operation)
    return statement.map_indices(scope.within(statement.axes).simplify)


class StraightCopies:
    """`produce` holds the copies for the iteration `counter`, and the scalars that they need."""

    def __init__(
        self, scope: Scope, engines: Mapping[str, CountedEngine], produce: Sequence[Operation], counter: str
    ) -> None:
        self.scope, self.engines, self.counter = scope, engines, counter
        self._scalars = set(map(name_declared, produce))
        self._defines = [ops.Define.of(operation) for operation in produce if ops.Define.matches(operation)]
        # Each limit that straight copies rely on, and the same as a formula of `counter` and the loop's constants.
        self.assumed: dict[Index, Index] = {}
        for copy in filter(ops.Map.matches, produce):
            self._assume_for(copy)

    def iterations(self, count: Index) -> Index:
        """How many of `count` iterations, from the first, have everything that is assumed."""
        truths = []
        for formula in self.scope.needed(self.assumed.values()):
            first = formula.substitute({self.counter: 0})
            if (fall := (first - formula.substitute({self.counter: 1})).offset) > 0:
                count = minimum(count, first // fall + 1)
            else:
                truths.append(at_least(first, 0))
        return count * product(truths)

    def _assume_for(self, copy: Operation) -> None:
        statement, head = simplified_map(self.scope, copy), ops.Map.of(copy)
        assert head.layout is not None
        gathers = {gather.name for gather in statement.gathers}
        for limit in (limit for access in statement.reads() for limit in access.limits):
            if gathers.isdisjoint(limit.symbols) and (whole := whole_box(limit, statement.axes)) is not None:
                runs = () if head.engine else zip(statement.axes, head.layout.sub)
                if self.counter in self._inlined(whole).symbols or any(
                    cuts_runs(self.scope, limit, axis.name, width) for axis, width in runs
                ):
                    self._assume(whole)
        if head.engine:
            for limit in self.engines[head.engine].needs(transfer_of(self.scope, copy).given(self.assumed)):
                self._assume(limit)

    def _inlined(self, index: Index) -> Index:
        for define in reversed(self._defines):
            index = index.substitute({define.name: define.value})
        return index

    def _assume(self, limit: Index) -> None:
        """Assumes a limit only if the first iteration at which it fails can be told before the loop."""
        formula = self._inlined(limit)
        slope = formula.coefficient(self.counter)
        if slope is not None and slope.constant is not None and formula.symbols.isdisjoint(self._scalars):
            self.assumed[limit] = formula
