"""The instructions that shared passes need and that each vendor spells differently."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import llvm

from tilekernel.core.index import Index
from tilekernel.core.records import Argument
from tilekernel.passes.ir.dialect import Operation, Type, Value
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code import emit


@dataclass(frozen=True)
class Place:
    """One access to memory by one thread."""

    space: str
    buffer: str
    offset: Index  # in elements
    alignment: int  # in bytes
    cache: str = "default"
    scope: str | None = None
    constant: bool = False  # nothing writes the buffer during this launch
    unordered: bool = False  # see `ops.Map`

    def address(self) -> Value:
        return emit.address(self.space, self.buffer, self.offset)

    def alias_scopes(self) -> Any:
        """A scope is what LLVM keeps on a store, so it is how the simulator learns that a race is allowed."""
        scope = '[#llvm.alias_scope<id = "tk.unordered", domain = <id = "tk">>]'
        return ir.Attribute.parse(scope) if self.unordered else None


def _bits(kind: Type) -> int:
    return int(emit.scalar_type(kind).width * (kind.shape[0] if isinstance(kind, ir.VectorType) else 1))


def _words(value: Value) -> list[Value]:
    if (bits := _bits(value.type)) < 32:
        return [emit.resize(emit.bitcast(value, emit.integer(bits)), 32)]
    return emit.elements(emit.bitcast(value, emit.vector(bits // 32, emit.integer(32))))


def _from_words(words: Sequence[Value], kind: Type) -> Value:
    return emit.bitcast(emit.resize(words[0], _bits(kind)) if _bits(kind) < 32 else emit.from_elements(words), kind)


class Chip(ABC):
    """One for each vendor. Differences between that vendor's chips come from `unit.target`."""

    lds_immediate_bytes: int | None = None  # the reach of an LDS instruction's constant offset, if it is short
    register_address_space: int

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.target = unit.target

    @classmethod
    def of(cls, unit: Unit) -> "Chip":
        return unit.implementations(cls)[0](unit)

    def load(self, place: Place, kind: Type) -> Value:
        return llvm.LoadOp(kind, place.address(), alignment=place.alignment, invariant=place.constant).result

    def store(self, place: Place, value: Value) -> None:
        llvm.StoreOp(value, place.address(), alignment=place.alignment, alias_scopes=place.alias_scopes())

    def count_arrival(self, counter: Value) -> Value:
        """Adds 1 to an i32 in global memory, releasing and acquiring across the device. Gives the value before."""
        ordering, scope = llvm.AtomicOrdering.acq_rel, self.syncscope("agent")
        return llvm.AtomicRMWOp(llvm.AtomicBinOp.add, counter, emit.i32(1), ordering, syncscope=scope).result

    def finish_stores(self) -> None:  # noqa: B027 (optional)
        """Before a barrier, does what lets another wave release this one's stores across the device after it."""

    def anchor(self, value: Value) -> None:  # noqa: B027 (optional)
        """Keeps LLVM from working a value out any later than here."""

    def disguise(self, word: Value) -> Value:
        """The same i32, as a value that LLVM can neither trace back nor work out any earlier than here."""
        return word

    def swap_words(self, words: Sequence[Value], distance: int) -> tuple[Value, Value]:
        """At one of `lane_swaps`: the lower lane's two words, one in each lane, and then the higher lane's."""
        raise NotImplementedError

    def pin_order(self) -> None:  # noqa: B027 (optional)
        """Keeps the instruction scheduler from moving anything across this place, if it can be told."""

    def idle(self, slots: int) -> None:  # noqa: B027 (optional)
        """Passes the time of so many instructions, if only a count of them keeps a result from being read too soon."""

    def signal_barrier(self, global_memory: bool) -> None:  # noqa: B027 (optional)
        """The first half of a barrier, on a chip that has one."""

    def wait_at_barrier(self, global_memory: bool) -> None:
        """The rest of it."""
        self.barrier(global_memory)

    def hand_over(self) -> None:
        """A barrier that need wait for no access."""
        self.barrier(global_memory=False)

    def place_in_clusters(self, group_id: Value) -> tuple[Value, Value]:
        """`GROUP` and `CLUSTERED` in a grid of clusters, given what `group_id` built."""
        return group_id, emit.i32(1)

    def signal_cluster(self, wave: Value) -> None:  # noqa: B027 (optional)
        """Arrives at the cluster's barrier, if shared loads need one. Every wave runs it, with its own number."""

    def wait_for_cluster(self) -> None:  # noqa: B027 (optional)
        """Waits at that barrier."""

    def set_priority(self, level: int) -> None:  # noqa: B027 (optional)
        """Lets the wave issue ahead of those with a lower level, if the chip has priorities."""

    def uniform(self, value: Value) -> Value:
        """An i32 that a wave shares, moved to a scalar register if the chip has them."""
        return value

    def mask_and_flip(self, word: Value, mask: int, flips: int) -> Value:
        """`word & mask ^ flips`, which is one instruction on most chips."""
        return emit.binary("xor" if mask & flips else "or", emit.binary("and", word, mask), flips)

    def read_lane(self, value: Value, lane: Value) -> Value:
        """Another lane's `value`, of any type. Every lane of the wave must run it."""
        return _from_words([self.read_word(word, lane) for word in _words(value)], value.type)

    def pair(self, value: Value, distance: int, alike: int) -> tuple[Value, Value]:
        """The `value`s of a lane and of the one whose number differs by the bit `distance`, in either order.

        Lanes that differ only in the bits `alike` have the same. Every lane of the wave must run it.
        """
        first, second = zip(*(self.pair_words(word, distance, alike) for word in _words(value)))
        return _from_words(first, value.type), _from_words(second, value.type)

    @abstractmethod
    def pair_words(self, word: Value, distance: int, alike: int) -> tuple[Value, Value]:
        """`pair` for an i32. Their order depends only on the lane and the distance."""

    @abstractmethod
    def read_word(self, word: Value, lane: Value) -> Value:
        """The i32 `word` of the lane that each lane names, modulo the wave's size."""

    @abstractmethod
    def thread_id(self) -> Value: ...

    @abstractmethod
    def group_id(self) -> Value: ...

    @abstractmethod
    def barrier(self, global_memory: bool) -> None: ...

    @abstractmethod
    def syncscope(self, scope: str) -> str | None:
        """LLVM's name for `workgroup`, `agent` or `system`."""

    @abstractmethod
    def permute_bytes(self, low: Value, high: Value, picks: Sequence[int], skew: Value | None = None) -> Value:
        """Four of the eight bytes of two i32s, lowest first; those of `low` are 0 to 3. `skew` is added to each."""

    @abstractmethod
    def declare_lds(self, name: str, nbytes: int, alignment: int) -> None:
        """Builds the global that holds all of a function's LDS."""

    @abstractmethod
    def mark_kernel(self, function: Operation, grid: Operation, arguments: Sequence[Argument]) -> None:
        """Gives a function the attributes of a kernel that runs `grid`."""
