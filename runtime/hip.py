"""AMD GPUs, through hip-python. docs/rocm.md lists the reports behind each workaround here."""

import ctypes
from collections.abc import Hashable
from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import Memory
from tilekernel.core.records import Launch, Variant
from tilekernel.runtime.device import Launcher
from tilekernel.runtime.gpu import ArgumentBuffer, Gpu, queue_of
from tilekernel.runtime.memory_pool import MemoryPool
from tilekernel.runtime.rocm import rocm

# A dispatch packet counts work-items in 32 bits, and HIP drops the bits above them without a word.
_MOST_WORK_ITEMS = (1 << 32) - 1
_MOST_IDLE_BYTES = 1 << 30
_ZEROS_BYTES = 4 << 20
# The first stepping of gfx1250 may add this to its name (ROCm/rocm-systems#10978).
_STRICT = "-strict"


def _checked(what: str, result: tuple[Any, ...]) -> Any:
    """The value that follows the status, if there is one."""
    status = result[0]
    if status:
        rocm().hip.hipGetLastError()  # or the next library to ask would take the failure for its own
        raise LaunchError(f"{what} failed: {rocm().hip.hipGetErrorString(status)[1]} ({status.name})")
    return result[1] if len(result) > 1 else None


def _text(field: bytes | str) -> str:
    return (field.decode() if isinstance(field, bytes) else field).partition("\0")[0]


def device_count() -> int:
    return int(_checked("hipGetDeviceCount", rocm().hip.hipGetDeviceCount()))


class _LaunchBuffer(ArgumentBuffer):
    """With the list that points `hipModuleLaunchKernel` at it, and room for the answer of `hipGetDevice`."""

    def __init__(self, launch: Launch, hip: Any) -> None:
        super().__init__(launch)
        self.device = (ctypes.c_int * 1)()
        self.extra = (ctypes.c_void_p * 5)(
            hip.HIP_LAUNCH_PARAM_BUFFER_POINTER,
            self.address,
            hip.HIP_LAUNCH_PARAM_BUFFER_SIZE,
            ctypes.addressof(self.size),
            hip.HIP_LAUNCH_PARAM_END,
        )


class HipDevice(Gpu):
    def __init__(self, index: int) -> None:
        super().__init__()
        self._rocm, self._hip = rocm(), rocm().hip
        self._rocm.require_usable()
        self.name, self.index = f"hip:{index}", index
        properties = _checked("hipGetDeviceProperties", self._hip.hipGetDeviceProperties(index))
        self._chip = _text(properties.gcnArchName).partition(":")[0]  # features follow: "gfx942:sramecc+:xnack-"
        self.target = self._chip.removesuffix(_STRICT)
        self.model = _text(properties.name)
        self.units = int(properties.multiProcessorCount)
        self.memory_bytes = int(properties.totalGlobalMem)
        self._modules: dict[bytes, Any] = {}
        # hipMallocAsync's memory can lose stores (ROCm/clr#288), and a call that fails keeps all that was left
        # (ROCm/rocm-systems#11642). A graph's own allocations are mapped in the same way, at every replay.
        self._pool = MemoryPool(self._obtain, self._release, min(self.memory_bytes // 16, _MOST_IDLE_BYTES))
        # Nothing tells when a graph is gone, so its blocks are never released, and serve that capture alone.
        self._graph_pool = MemoryPool(self._obtain, lambda address: None, self.memory_bytes)
        self._zeros = 0

    def require_usable(self) -> None:
        self._rocm.require_usable()

    def driver_version(self) -> str:
        return f"HIP {'.'.join(map(str, self._rocm.version))} for {self._chip}, from {self._rocm.library}"

    def _on_device(self, name: str, *arguments: Any) -> Any:
        """Calls HIP with this GPU current, and leaves the thread's own choice as it was."""
        hip = self._hip
        if self._rocm.forked:
            self.require_usable()
        try:
            current = _checked("hipGetDevice", hip.hipGetDevice())
            if current == self.index:
                return getattr(hip, name)(*arguments)
            _checked("hipSetDevice", hip.hipSetDevice(self.index))
            try:
                return getattr(hip, name)(*arguments)
            finally:
                _checked("hipSetDevice", hip.hipSetDevice(current))
        except RuntimeError as error:
            raise LaunchError(f"this ROCm is too old to have {name}: {error}") from None

    def _call(self, name: str, *arguments: Any) -> Any:
        return _checked(f"{name} on {self.name}", self._on_device(name, *arguments))

    def _failed_with(self, result: tuple[Any, ...], status: str) -> bool:
        """Whether a call failed in a way that is an answer rather than an error."""
        if result[0] != getattr(self._hip.hipError_t, status):
            return False
        self._hip.hipGetLastError()
        return True

    def _allocate(self, nbytes: int, stream: int) -> int | None:
        pool = self._graph_pool if self.is_capturing(stream) else self._pool
        return pool.allocate(nbytes, self._queue(pool, stream))

    def _free(self, address: int, stream: int) -> None:
        if not self._rocm.forked:  # or the child's finalizers would complain of its parent's arrays
            pool = self._graph_pool if address in self._graph_pool else self._pool
            pool.free(address, self._queue(pool, stream))

    def _queue(self, pool: MemoryPool, stream: int) -> Hashable:
        if pool is self._pool:
            return queue_of(stream)
        result = self._on_device("hipStreamGetCaptureInfo", stream)
        # A spoiled capture has no number, and its blocks go to no other.
        status = _checked("hipStreamGetCaptureInfo", result)
        active = status == self._hip.hipStreamCaptureStatus.hipStreamCaptureStatusActive
        return queue_of(stream), result[2] if active else object()

    def _obtain(self, nbytes: int) -> int | None:
        with self._rocm.outside_captures():
            result = self._on_device("hipMalloc", nbytes)
        if self._failed_with(result, "hipErrorOutOfMemory"):
            return None
        return int(_checked(f"hipMalloc on {self.name}", result))

    def _release(self, address: int) -> None:
        """hipFree waits for every stream first."""
        with self._rocm.outside_captures():
            self._call("hipFree", address)

    def allocate_shared(self, nbytes: int, on_host: bool) -> int:
        if on_host:
            return int(self._call("hipHostMalloc", nbytes, self._hip.hipHostMallocPortable))
        return int(self._call("hipMalloc", nbytes))

    def free_shared(self, address: int, on_host: bool) -> None:
        self._call("hipHostFree" if on_host else "hipFree", address)

    def upload(self, address: int, host_address: int, nbytes: int, stream: int) -> None:
        kind = self._hip.hipMemcpyKind.hipMemcpyHostToDevice
        self._call("hipMemcpyAsync", address, host_address, nbytes, kind, stream)

    def download(self, host_address: int, address: int, nbytes: int, stream: int) -> None:
        kind = self._hip.hipMemcpyKind.hipMemcpyDeviceToHost
        self._call("hipMemcpyAsync", host_address, address, nbytes, kind, stream)
        self.synchronize(stream)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self._call("hipMemcpyAsync", destination, source, nbytes, self._hip.hipMemcpyKind.hipMemcpyDefault, stream)

    def zero(self, address: int, nbytes: int, stream: int) -> None:
        if not self.is_capturing(stream):
            self._call("hipMemsetAsync", address, 0, nbytes, stream)
            return
        # On ROCm 7.0 a captured hipMemsetAsync fills with other bytes at replay (pytorch/pytorch#197377). A copy of
        # zeros, doubled until it covers the rest, needs no kernel of ours and so no compiler.
        self._zeros = self._zeros or self._make_zeros()
        done = min(nbytes, _ZEROS_BYTES)
        self.copy(address, self._zeros, done, stream)
        while done < nbytes:
            self.copy(address + done, address, min(done, nbytes - done), stream)
            done *= 2

    def _make_zeros(self) -> int:
        """On a stream of its own, as the caller's is being captured."""
        with self._rocm.outside_captures():
            stream, on_host = self.create_stream(), ctypes.create_string_buffer(_ZEROS_BYTES)
            try:
                zeros = self.allocate(_ZEROS_BYTES, stream, label="a buffer of zeros")
                self.upload(zeros, ctypes.addressof(on_host), _ZEROS_BYTES, stream)
                self.synchronize(stream)
            finally:
                self.destroy_stream(stream)
        return zeros

    def memory_kind(self, address: int) -> Memory | None:
        result = self._on_device("hipPointerGetAttributes", address)
        if self._failed_with(result, "hipErrorInvalidValue"):
            return None
        attributes, kinds = _checked("hipPointerGetAttributes", result), self._hip.hipMemoryType
        if attributes.isManaged or attributes.type == kinds.hipMemoryTypeManaged:
            return Memory.MANAGED
        if attributes.type == kinds.hipMemoryTypeHost:
            return Memory.PINNED_HOST if int(attributes.devicePointer or 0) == address else None
        if attributes.type != kinds.hipMemoryTypeDevice:
            return None
        if attributes.device != self.index:
            return Memory.PEER
        # Each flag of hipExtMallocWithFlags but the default may give memory on which float atomics are lost.
        return Memory.DEVICE if attributes.allocationFlags == self._hip.hipDeviceMallocDefault else Memory.FINE_GRAINED

    def most_groups(self, block: int) -> int:
        return _MOST_WORK_ITEMS // block

    def enable_peer(self, index: int) -> bool:
        if not self._call("hipDeviceCanAccessPeer", self.index, index):
            return False
        result = self._on_device("hipDeviceEnablePeerAccess", index, 0)
        if not self._failed_with(result, "hipErrorPeerAccessAlreadyEnabled"):
            _checked("hipDeviceEnablePeerAccess", result)
        return True

    def load(self, variant: Variant, launch: Launch) -> Launcher:
        """HIP takes the size of a cluster from the code object, whose code is also right if an old one does not."""
        if variant.code not in self._modules:
            # HIP may read the image later, so the dictionary's key keeps it alive.
            self._modules[variant.code] = self._load_module(variant.code)
        function = self._call("hipModuleGetFunction", self._modules[variant.code], launch.symbol.encode())
        return self._launcher(function, launch)

    def _launcher(self, function: Any, launch: Launch) -> Launcher:
        """Calls the runtime through ctypes, since hip-python's wrappers would cost nearly as much as all our checks."""
        runtime, library, index, block = self._rocm, ctypes.CDLL(self._rocm.library), self.index, launch.block
        get_device, launch_kernel = library.hipGetDevice, library.hipModuleLaunchKernel
        pointer = ctypes.c_void_p.from_param
        handle = pointer(int(function))
        idle: list[_LaunchBuffer] = []

        def start(groups: int, arguments: bytes, stream: int) -> None:
            try:
                buffer = idle.pop()
            except IndexError:
                buffer = _LaunchBuffer(launch, self._hip)
            buffer.bytes[:] = arguments
            if runtime.forked or get_device(buffer.device) or buffer.device[0] != index:
                rest = stream, None, ctypes.addressof(buffer.extra)
                (status,) = self._on_device("hipModuleLaunchKernel", function, groups, 1, 1, block, 1, 1, 0, *rest)
            else:
                status = launch_kernel(handle, groups, 1, 1, block, 1, 1, 0, pointer(stream), None, buffer.extra)
            idle.append(buffer)
            if status:
                _checked(f"launching {launch.symbol} on {self.name}", (self._hip.hipError_t(status),))

        return start

    def _load_module(self, code: bytes) -> Any:
        try:
            with self._rocm.outside_captures():  # a kernel's first call may come during one
                return self._call("hipModuleLoadData", code)
        except LaunchError as error:
            if self._chip == self.target:
                raise
            # The stepping lacks some instructions. ROCm rewrites code for it, under the plain name
            # (ROCm/rocm-systems#8387 and #11575).
            raise LaunchError(
                f"{self.name} is a {self._chip}, and ROCm refused code for {self.target} ({error}): "
                "set HSA_DISABLE_GFX12_STRICT=1, and it adapts that code to this chip"
            ) from None

    def synchronize(self, stream: int) -> None:
        self._call("hipStreamSynchronize", stream)

    def synchronize_all(self) -> None:
        self._call("hipDeviceSynchronize")

    def is_capturing(self, stream: int) -> bool:
        return stream != 0 and int(self._call("hipStreamIsCapturing", stream)) != 0

    def create_stream(self) -> int:
        return int(self._call("hipStreamCreateWithFlags", self._hip.hipStreamNonBlocking))

    def destroy_stream(self, stream: int) -> None:
        self._call("hipStreamDestroy", stream)

    def create_event(self) -> int:
        return int(self._call("hipEventCreate"))

    def destroy_event(self, event: int) -> None:
        self._call("hipEventDestroy", event)

    def record(self, event: int, stream: int) -> None:
        self._call("hipEventRecord", event, stream)

    def seconds_between(self, start: int, end: int) -> float:
        self._call("hipEventSynchronize", end)
        # Close events may have their times the wrong way round (ROCm/rocm-systems#9375).
        return max(float(self._call("hipEventElapsedTime", start, end)), 0.0) / 1000
