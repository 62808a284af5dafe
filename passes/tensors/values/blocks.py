"""The ops of one block as the planner of local tensors sees them: who writes and who reads each buffer."""

from bisect import bisect_right
from collections import defaultdict
from typing import Any

from tilekernel.core import statements as st
from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, uses_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.unit import Unit


def _is_local_tensor(operation: Operation) -> bool:
    return ops.Tensor.matches(operation) and ops.Tensor.of(operation).local


def local_tensors(block: Any) -> dict[str, Operation]:
    """The declarations of an MLIR block's own local tensors, by name."""
    found = filter(_is_local_tensor, (view.operation for view in block))
    return {ops.Tensor.of(operation).name: operation for operation in found}


class Block:
    """Ops go by their number in `operations`, which leaves out the declarations of the block's local tensors."""

    def __init__(self, unit: Unit, block: Any) -> None:
        self.unit, self.declarations, self._block = unit, local_tensors(block), block
        self.is_kernel = ops.Kernel.matches(block.owner.operation)
        self.operations = [view.operation for view in block if not _is_local_tensor(view.operation)][:-1]
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.writers: dict[str, list[int]] = defaultdict(list)
        self.statements: dict[int, st.Statement] = {}  # of the maps that touch a local tensor
        self.origins: dict[int, str | int] = {}  # see `ops.Map`
        for number, operation in enumerate(self.operations):
            uses = uses_within(operation)
            for name, how in uses:
                (self.readers if how == "read" else self.writers)[name].append(number)
            if ops.Map.matches(operation) and any(name in self.declarations for name, _ in uses):
                self.statements[number] = read_map(operation)
                self.origins[number] = ops.Map.of(operation).origin or number
        self._ends = {origin: number for number, origin in self.origins.items()}
        tensors = (name for name in self.writers if unit.space(name) == "global")
        self._writers_of_tensors = sorted(number for name in tensors for number in self.writers[name])

    def again(self) -> "Block":
        """The block as it is now."""
        return Block(self.unit, self._block)

    def reductions(self, *kinds: type[st.Reduction]) -> list[list[int]]:
        """The statements of each product or reduction of these kinds: one for each part of its state that is used."""
        groups: dict[tuple[object, st.Expr], list[int]] = {}
        for number, statement in self.statements.items():
            if isinstance(statement.value, kinds):
                groups.setdefault((self.origins[number], st.first_part(statement.value)), []).append(number)
        return list(groups.values())

    def defines(self, number: int) -> bool:
        """Whether the op is the one statement that gives a local tensor its values, and only statements read them."""
        statement = self.statements.get(number)
        if statement is None or (name := statement.target.buffer) not in self.declarations:
            return False
        return (
            st.walked_shape(statement.target, statement.axes) == self.unit.tensor(name).shape
            and not statement.combine
            and self.writers[name] == [number]
            and all(reader in self.statements for reader in self.readers[name])
        )

    def is_unchanged(self, number: int, between: range) -> bool:
        """Whether none of the ops `between` may write what a statement reads."""
        written = {name for name, writers in self.writers.items() if any(each in between for each in writers)}
        exposed = any(self.unit.space(name) == "global" for name in written) and self.unit.may_alias()
        return not exposed and written.isdisjoint(read.buffer for read in self.statements[number].reads())

    def may_move(self, number: int, to: int) -> bool:
        """Whether a statement's value is the same if it is worked out as a part of a later one."""
        if self.origins[number] == self.origins[to]:
            return True  # they were one statement when overlaps were dealt with
        last = self._ends[self.origins[to]]

        def intervene(writers: list[int]) -> bool:
            return bisect_right(writers, number) < bisect_right(writers, last)

        names = {read.buffer for read in self.statements[number].reads()}
        if any(intervene(self.writers[name]) for name in names):
            return False
        exposed = intervene(self._writers_of_tensors) and any(self.unit.space(name) == "global" for name in names)
        return not (exposed and self.unit.may_alias())


def positions_for(definition: st.Statement, read: st.Access) -> dict[str, Index]:
    """The point at which a definition gives the element that is read."""
    return {str(own): position for own, position in zip(definition.target.at, read.at) if own.atom}
