"""The small interface behind which HIP, CUDA and the simulator stand."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tilekernel.core.launch_facts import Memory
from tilekernel.core.records import Launch, Variant

# Starts a loaded function, given the number of workgroups, the packed arguments and a stream.
Launcher = Callable[[int, bytes, int], None]


class Device(ABC):
    """Addresses and streams are integers; stream 0 is the default one. Every failure is a `LaunchError`."""

    name: str  # as users write it: "hip:0", "sim:gfx942"
    target: str
    units: int

    @abstractmethod
    def allocate(self, nbytes: int, stream: int, misalignment: int = 0, label: str = "") -> int:
        """Exactly `nbytes`, starting `misalignment` bytes past a multiple of 256. Reports call it `label`."""

    @abstractmethod
    def free(self, address: int, stream: int) -> None:
        """Gives back what `allocate` returned, once the stream's earlier work is done."""

    @abstractmethod
    def upload(self, address: int, host_address: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def download(self, host_address: int, address: int, nbytes: int, stream: int) -> None:
        """Returns when the bytes are there."""

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def zero(self, address: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def memory_kind(self, address: int) -> Memory | None:
        """`None` for pageable host memory, which the device cannot reach."""

    @abstractmethod
    def load(self, variant: Variant, launch: Launch) -> Launcher: ...

    @abstractmethod
    def synchronize(self, stream: int) -> None: ...

    def synchronize_all(self) -> None:
        """Waits for every stream."""
        self.synchronize(0)
