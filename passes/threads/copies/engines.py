"""What a copy engine is to the passes, and the table of each chip's engines."""

from abc import ABC, abstractmethod
from typing import ClassVar

from tilekernel.core.index import Index
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.forms import LdsLayout
from tilekernel.passes.threads.copies.transfers import Transfer


class Engine(ABC):
    """Moves data between global memory and LDS without passing it through registers. Made for one grid."""

    name: ClassVar[str]  # its value of `via`
    stores: ClassVar[bool] = False  # from LDS to global memory too
    alignment: ClassVar[int] = 16  # of a tile that it fills, in bytes

    def __init__(self, scope: Scope, block: int) -> None:
        self.scope, self.block = scope, block
        self.unit, self.target = scope.unit, scope.unit.target

    @abstractmethod
    def refusal(self, transfer: Transfer) -> str | None:
        """In a few words, why it cannot take a transfer under any layout. May add guards."""

    @abstractmethod
    def fills(self, transfer: Transfer, layout: LdsLayout) -> bool:
        """Whether it can move a transfer that it takes, if the tile has this layout."""

    @abstractmethod
    def pays(self, transfer: Transfer, pipelined: bool) -> bool:
        """Whether `via = auto` should prefer it to the engines after it in the table, and to registers."""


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
    def issue(self, transfer: Transfer) -> int:
        """Builds the transfer. Gives the number of counted instructions that every wave is sure to issue."""

    @abstractmethod
    def issue_at_edge(self, transfer: Transfer) -> None:
        """Builds the transfer for wherever `needs` fail. It may issue any number of instructions."""

    def commit(self, issued: int) -> int:
        """Ends a transfer. Gives what it adds to the counter, given the instructions that are sure."""
        return issued

    @abstractmethod
    def wait(self, left: int) -> None:
        """Builds a wait until the counter is at most `left`."""


def engines_for(scope: Scope, block: int) -> dict[str, Engine]:
    """The target's engines by name, the most capable first."""
    from tilekernel.passes.targets.amdgpu.lane_copies import AsyncCopies, BufferLoads, DirectLoads
    from tilekernel.passes.targets.amdgpu.tensor_dma import TensorDma
    from tilekernel.passes.targets.nvidia.cp_async import CpAsync
    from tilekernel.passes.targets.nvidia.tma import Tma

    target = scope.unit.target
    table: dict[tuple[str, int], tuple[type[Engine], ...]] = {
        ("amdgpu", 9): (BufferLoads, DirectLoads),
        ("amdgpu", 12): (TensorDma, AsyncCopies),
        ("nvidia", 9): (Tma, CpAsync),
    }
    kinds = table.get((target.vendor, target.generation), ())
    return {kind.name: kind(scope, block) for kind in kinds if kind.name in target.engines}


def counted_engines(scope: Scope, block: int) -> dict[str, CountedEngine]:
    return {name: each for name, each in engines_for(scope, block).items() if isinstance(each, CountedEngine)}
