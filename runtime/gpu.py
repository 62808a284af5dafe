"""What real GPUs can do beyond `Device`, and what the HIP and CUDA ones share."""

import ctypes
import threading
from abc import abstractmethod
from collections.abc import Sequence

from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import ALIGNMENT
from tilekernel.core.records import Launch
from tilekernel.runtime.arguments import place_arguments
from tilekernel.runtime.device import Device

AFTER_FORK = (
    "this process was forked after its parent had started the GPU's driver, which does not survive that: "
    "start it with multiprocessing's spawn or forkserver method"
)
# In CUDA and HIP alike, this one handle names a different stream in each thread.
_PER_THREAD_STREAM = 2


class UnusableGpu(LaunchError):
    """There is a GPU or its driver, and something that the user should hear of keeps kernels off it."""


def queue_of(stream: int) -> tuple[int, int]:
    """Equal for the work that runs in order on one stream."""
    return stream, threading.get_native_id() if stream == _PER_THREAD_STREAM else 0


class Gpu(Device):
    """Events are integers, as addresses and streams are."""

    index: int
    model: str  # "AMD Instinct MI300X"
    memory_bytes: int

    def __init__(self) -> None:
        self._bases: dict[int, int] = {}

    def allocate(self, nbytes: int, stream: int, misalignment: int = 0, label: str = "") -> int:
        padded = nbytes + misalignment + ALIGNMENT
        base = self._allocate(padded, stream) if padded < 1 << 63 else None
        if base is None:
            raise LaunchError(f"{self.name} is out of memory: {label or 'an allocation'} needs {nbytes} bytes")
        address = base + -base % ALIGNMENT + misalignment
        self._bases[address] = base
        return address

    def free(self, address: int, stream: int) -> None:
        self._free(self._bases.pop(address), stream)

    def encode_tensor_map(
        self,
        address: int,
        element_size: int,
        extents: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        swizzle: int,
        window: Sequence[Sequence[int]] = (),
    ) -> bytes:
        """The bytes of a `TensorMapArgument`. `strides` count bytes. A `window` is two corners and the steps."""
        raise LaunchError(f"{self.name} has no tensor maps")

    def require_usable(self) -> None:
        """Raises `UnusableGpu` if this process can no longer use the GPU, and its driver would not say so."""

    @abstractmethod
    def driver_version(self) -> str:
        """For a bug report."""

    @abstractmethod
    def _allocate(self, nbytes: int, stream: int) -> int | None:
        """In the stream's order, so also inside a graph. `None` if there is no room."""

    @abstractmethod
    def _free(self, address: int, stream: int) -> None: ...

    @abstractmethod
    def allocate_shared(self, nbytes: int, on_host: bool) -> int:
        """Pinned host memory, or memory here that `enable_peer` opens to other GPUs, as it does not `allocate`'s."""

    @abstractmethod
    def free_shared(self, address: int, on_host: bool) -> None: ...

    @abstractmethod
    def most_groups(self, block: int) -> int:
        """How many workgroups of this size one launch can hold."""

    @abstractmethod
    def enable_peer(self, index: int) -> bool:
        """Lets kernels here reach the memory of another GPU of the same driver, if they can."""

    @abstractmethod
    def is_capturing(self, stream: int) -> bool: ...

    @abstractmethod
    def create_stream(self) -> int:
        """One that does not wait for the default stream."""

    @abstractmethod
    def destroy_stream(self, stream: int) -> None: ...

    @abstractmethod
    def create_event(self) -> int: ...

    @abstractmethod
    def destroy_event(self, event: int) -> None: ...

    @abstractmethod
    def record(self, event: int, stream: int) -> None: ...

    @abstractmethod
    def seconds_between(self, start: int, end: int) -> float:
        """Waits for `end`."""


class ArgumentBuffer:
    """A launch's packed arguments at a fixed address, in the two forms that drivers take.

    Drivers copy the bytes before their launch call returns, but release the GIL first. So a launcher takes a buffer
    out of a list of idle ones, or makes one, and puts it back afterwards, which costs less than a lock.
    """

    def __init__(self, launch: Launch) -> None:
        offsets, size = place_arguments(launch.arguments)
        self._storage = ctypes.create_string_buffer(size + ALIGNMENT)
        start = -ctypes.addressof(self._storage) % ALIGNMENT
        self.bytes = memoryview(self._storage).cast("B")[start : start + size]
        self.address = ctypes.addressof(self._storage) + start
        self.size = ctypes.c_size_t(size)
        self._pointers = (ctypes.c_void_p * len(offsets))(*(self.address + offset for offset in offsets))
        self.pointers = ctypes.addressof(self._pointers)
