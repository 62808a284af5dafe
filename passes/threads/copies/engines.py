"""What a copy engine is to the passes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from tilekernel.core import statements as st
from tilekernel.core.index import Index
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.copies.transfers import Transfer, is_affine


class Engine(ABC):
    """Moves data between global memory and LDS without passing it through registers. Made for one grid."""

    name: ClassVar[str]  # its value of `via`
    generation: ClassVar[int]  # of the chips that may have it
    stores: ClassVar[bool] = False  # from LDS to global memory too
    multicasts: ClassVar[bool] = False  # the workgroups of a cluster can share a load of a box
    alignment: ClassVar[int] = 16  # of a tile that it fills, in bytes
    row_alignment: ClassVar[int] = MAX_ACCESS_BYTES  # that a tensor's rows need for its full speed, in bytes

    def __init__(self, scope: Scope, block: int) -> None:
        self.scope, self.block = scope, block
        self.unit, self.target = scope.unit, scope.unit.target

    @classmethod
    def of_grid(cls, scope: Scope, block: int) -> dict[str, Self]:
        """The target's engines of this kind by name, the most capable first."""
        target, kinds = scope.unit.target, scope.unit.implementations(cls)
        return {
            k.name: k(scope, block) for k in kinds if k.name in target.engines and k.generation == target.generation
        }

    @abstractmethod
    def refusal(self, transfer: Transfer) -> str | None:
        """In a few words, why it cannot take a transfer under any layout. May add guards."""

    @abstractmethod
    def fills(self, transfer: Transfer, layout: LdsLayout) -> bool:
        """Whether it can move a transfer that it takes, if the tile has this layout."""

    @abstractmethod
    def pays(self, transfer: Transfer, pipelined: bool) -> bool:
        """Whether `via = auto` should prefer it to the engines after it in the table, and to registers."""

    def fetches(self, access: st.Access, outer: Sequence[st.Axis], inner: Sequence[st.Axis]) -> bool:
        """Whether it would load the tiles of a whole operand at full speed, with their rows along `inner`.

        May add guards.
        """
        tensor, axes = self.unit.tensor(access.buffer), [*outer, *inner]
        offset, names = self.scope.within(axes).simplify(tensor.offset(access.at)), [axis.name for axis in axes]
        along_rows = [axis.name for axis in inner if offset.coefficient(axis.name) == 1]
        if tensor.packed or not (along_rows and is_affine(offset, names)):
            return False
        unit_elements = max(tensor.element.count_in(self.row_alignment), 1)
        return self.scope.divides(unit_elements, tensor.misalignment + offset.substitute({along_rows[0]: 0}))


class CountedEngine(Engine):
    """A wave's transfers in one direction finish in order, and it can wait until only so many instructions are left.

    The shared passes place its waits and lower it. Any other engine needs passes of its own, and feeds a pipeline
    only if it can carry out all of the `produce` region.
    """

    most_in_flight: ClassVar[int] = 63

    @abstractmethod
    def needs(self, transfer: Transfer) -> tuple[Index, ...]:
        """Limits, the same for all threads, under which `issue` can be used."""

    @abstractmethod
    def issue(self, transfer: Transfer) -> None:
        """Builds the transfer for wherever `needs` hold."""

    @abstractmethod
    def instructions(self, transfer: Transfer) -> int:
        """How many instructions of a load that `issue` builds every wave is sure to issue."""

    @abstractmethod
    def issue_at_edge(self, transfer: Transfer) -> None:
        """Builds the transfer for wherever `needs` fail. It may issue any number of instructions."""

    @abstractmethod
    def wait(self, left: int) -> None:
        """Builds a wait until the counter is at most `left`."""

    def _open_needs(self, transfer: Transfer) -> tuple[Index, ...]:
        return self.scope.needed(limit for limit in self.needs(transfer) if limit not in transfer.known)

    def count(self, transfer: Transfer) -> int:
        """What a load is sure to add to the counter."""
        return 0 if self._open_needs(transfer) else self.instructions(transfer)

    def lower(self, transfer: Transfer) -> None:
        """Builds the transfer for any place in its tensor."""
        if not (needs := self._open_needs(transfer)):
            self.issue(transfer)
        elif any(limit.constant is not None for limit in needs):
            self.issue_at_edge(transfer)
        else:
            holds = emit.test(needs)
            with emit.when(holds):
                self.issue(transfer)
            with emit.when(emit.binary("xor", holds, 1)):
                self.issue_at_edge(transfer)
