"""NVIDIA GPUs, through cuda-bindings. Work goes to the primary context, which PyTorch, CuPy and JAX share."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import Memory
from tilekernel.core.records import Launch, Variant
from tilekernel.runtime.arguments import TENSOR_MAP_BYTES
from tilekernel.runtime.device import Launcher
from tilekernel.runtime.gpu import AFTER_FORK, ArgumentBuffer, Gpu, UnusableGpu

_LDS_WITHOUT_ASKING = 48 * 1024
_PORTABLE_CLUSTER = 8
_KINDS_KEPT = 4096
_TENSOR_MAP_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


@cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise LaunchError("NVIDIA GPUs need the package cuda-bindings: pip install 'cuda-bindings>=12.8'") from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise LaunchError("the NVIDIA driver (libcuda) is not installed") from None
    if status:
        _refuse_forked_child(status)
        raise LaunchError(f"the NVIDIA driver found no usable GPU ({status.name})")
    return driver


def _refuse_forked_child(status: Any) -> None:
    if status.name == "CUDA_ERROR_NOT_INITIALIZED":  # which after cuInit has no other cause
        raise UnusableGpu(AFTER_FORK)


def _checked(what: str, result: tuple[Any, ...]) -> Any:
    """The value that follows the status, if there is one."""
    status = result[0]
    if status:
        _refuse_forked_child(status)
        text = _driver().cuGetErrorString(status)[1] or b"unknown error"
        raise LaunchError(f"{what} failed: {text.decode()} ({status.name})")
    return result[1] if len(result) > 1 else None


def device_count() -> int:
    return int(_checked("cuDeviceGetCount", _driver().cuDeviceGetCount()))


class _LaunchBuffer(ArgumentBuffer):
    """With the configuration that `cuLaunchKernelEx` takes, and the values that it holds, which are slow to set."""

    def __init__(self, launch: Launch, config: Any) -> None:
        super().__init__(launch)
        self.config, self.groups, self.stream = config, 0, 0


class CudaDevice(Gpu):
    def __init__(self, index: int) -> None:
        super().__init__()
        cu = self._cu = _driver()
        self.name, self.index = f"cuda:{index}", index
        self._handle = _checked("cuDeviceGet", cu.cuDeviceGet(index))
        self.target = f"sm_{self._attribute('COMPUTE_CAPABILITY_MAJOR')}{self._attribute('COMPUTE_CAPABILITY_MINOR')}"
        self.units = self._attribute("MULTIPROCESSOR_COUNT")
        self.model = _checked("cuDeviceGetName", cu.cuDeviceGetName(256, self._handle)).split(b"\0")[0].decode()
        self.memory_bytes = int(_checked("cuDeviceTotalMem", cu.cuDeviceTotalMem(self._handle)))
        self._context = 0  # retained at first use, as it takes device memory
        self._modules: dict[bytes, Any] = {}
        self._kinds: dict[int, Memory | None] = {}
        self._allocation_query = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
        self._pointer_queries = [
            getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
            for name in ("MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL", "DEVICE_POINTER")
        ]

    def driver_version(self) -> str:
        number = int(_checked("cuDriverGetVersion", self._cu.cuDriverGetVersion()))
        return f"CUDA {number // 1000}.{number % 1000 // 10}"

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked("cuDeviceGetAttribute", self._cu.cuDeviceGetAttribute(attribute, self._handle)))

    def _primary_context(self, handle: Any) -> int:
        return int(_checked("cuDevicePrimaryCtxRetain", self._cu.cuDevicePrimaryCtxRetain(handle)))

    def _in_context(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the driver with this GPU current, and leaves the thread's own choice as it was."""
        cu = self._cu
        self._context = self._context or self._primary_context(self._handle)
        if int(cu.cuCtxGetCurrent()[1] or 0) == self._context:
            return function(*arguments)
        _checked("cuCtxPushCurrent", cu.cuCtxPushCurrent(cu.CUcontext(self._context)))
        try:
            return function(*arguments)
        finally:
            cu.cuCtxPopCurrent()

    def _call(self, name: str, *arguments: Any) -> Any:
        result = self._in_context(getattr(self._cu, name), *arguments)
        return _checked(f"{name} on {self.name}", result)

    def _allocate(self, nbytes: int, stream: int) -> int | None:
        result = self._in_context(self._cu.cuMemAllocAsync, nbytes, stream)
        if result[0] == self._cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        return int(_checked(f"cuMemAllocAsync on {self.name}", result))

    def _free(self, address: int, stream: int) -> None:
        self._call("cuMemFreeAsync", address, stream)

    def allocate_shared(self, nbytes: int, on_host: bool) -> int:
        if on_host:
            return int(self._call("cuMemHostAlloc", nbytes, self._cu.CU_MEMHOSTALLOC_PORTABLE))
        return int(self._call("cuMemAlloc", nbytes))

    def free_shared(self, address: int, on_host: bool) -> None:
        self._call("cuMemFreeHost" if on_host else "cuMemFree", address)

    def upload(self, address: int, host_address: int, nbytes: int, stream: int) -> None:
        self._call("cuMemcpyHtoDAsync", address, host_address, nbytes, stream)

    def download(self, host_address: int, address: int, nbytes: int, stream: int) -> None:
        self._call("cuMemcpyDtoHAsync", host_address, address, nbytes, stream)
        self.synchronize(stream)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self._call("cuMemcpyAsync", destination, source, nbytes, stream)

    def zero(self, address: int, nbytes: int, stream: int) -> None:
        self._call("cuMemsetD8Async", address, 0, nbytes, stream)

    def memory_kind(self, address: int) -> Memory | None:
        # Every call with an atomic asks. An allocation's number is quicker to get, and is never used again.
        status, number = self._cu.cuPointerGetAttribute(self._allocation_query, address)
        if status or not number:
            return self._ask_memory_kind(address)
        kind = self._kinds.get(number)
        if kind is None:
            if len(self._kinds) >= _KINDS_KEPT:
                self._kinds.clear()
            kind = self._kinds[number] = self._ask_memory_kind(address)
        return kind

    def _ask_memory_kind(self, address: int) -> Memory | None:
        queries = self._pointer_queries
        kind, managed, owner, mapped = self._call("cuPointerGetAttributes", len(queries), queries, address)
        if not int(kind):
            return None
        if managed:
            return Memory.MANAGED
        if int(kind) == self._cu.CUmemorytype.CU_MEMORYTYPE_HOST:
            return Memory.PINNED_HOST if int(mapped) == address else None
        return Memory.DEVICE if int(owner) == self.index else Memory.PEER

    def most_groups(self, block: int) -> int:
        return (1 << 31) - 1

    def enable_peer(self, index: int) -> bool:
        cu = self._cu
        peer = _checked("cuDeviceGet", cu.cuDeviceGet(index))
        if not self._call("cuDeviceCanAccessPeer", self._handle, peer):
            return False
        result = self._in_context(cu.cuCtxEnablePeerAccess, cu.CUcontext(self._primary_context(peer)), 0)
        if result[0] != cu.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED:
            _checked("cuCtxEnablePeerAccess", result)
        return True

    def load(self, variant: Variant, launch: Launch) -> Launcher:
        cu = self._cu
        if variant.code not in self._modules:
            self._modules[variant.code] = self._load_module(variant.code)
        function = self._call("cuModuleGetFunction", self._modules[variant.code], launch.symbol.encode())
        attributes = cu.CUfunction_attribute
        if launch.lds_bytes > _LDS_WITHOUT_ASKING:
            attribute = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call("cuFuncSetAttribute", function, attribute, launch.lds_bytes)
        if launch.cluster > _PORTABLE_CLUSTER:
            attribute = attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            self._call("cuFuncSetAttribute", function, attribute, 1)
        return self._launcher(function, launch)

    def _launcher(self, function: Any, launch: Launch) -> Launcher:
        """Passes a pointer to each argument, as the driver alone knows where it pads before a tensor map."""
        cu, context = self._cu, self._context
        current, launch_kernel = cu.cuCtxGetCurrent, cu.cuLaunchKernelEx
        idle: list[_LaunchBuffer] = []

        def start(groups: int, arguments: bytes, stream: int) -> None:
            try:
                buffer = idle.pop()
            except IndexError:
                buffer = _LaunchBuffer(launch, self._launch_config(launch))
            buffer.bytes[:] = arguments
            if groups != buffer.groups or stream != buffer.stream:
                buffer.config.gridDimX, buffer.config.hStream = groups, cu.CUstream(stream)
                buffer.groups, buffer.stream = groups, stream
            # The driver refuses a launch from another context. Asking first pays only where that could spoil a capture.
            elsewhere = stream and int(current()[1] or 0) != context
            if elsewhere or launch_kernel(buffer.config, function, buffer.pointers, 0)[0]:
                result = self._in_context(launch_kernel, buffer.config, function, buffer.pointers, 0)
                _checked(f"launching {launch.symbol} on {self.name}", result)
            idle.append(buffer)

        return start

    def _load_module(self, ptx: bytes) -> Any:
        text = ptx + b"\0"
        result = self._in_context(self._cu.cuModuleLoadData, text)
        if result[0] != self._cu.CUresult.CUDA_ERROR_INVALID_PTX:
            return _checked(f"loading a kernel on {self.name}", result)
        log, option = bytearray(4096), self._cu.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        self._in_context(self._cu.cuModuleLoadDataEx, text, 2, options, [log, len(log)])
        reason = log.partition(b"\0")[0].decode(errors="replace")
        raise LaunchError(f"the driver of {self.name} refused a kernel's PTX: {reason}")

    def _launch_config(self, launch: Launch) -> Any:
        attributes, kinds = [], self._cu.CUlaunchAttributeID
        if launch.cluster > 1:
            attributes.append(self._cu.CUlaunchAttribute())
            attributes[-1].id = kinds.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster = attributes[-1].value.clusterDim
            cluster.x, cluster.y, cluster.z = launch.cluster, 1, 1
        if launch.early:
            attributes.append(self._cu.CUlaunchAttribute())
            attributes[-1].id = kinds.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attributes[-1].value.programmaticStreamSerializationAllowed = 1
        config = self._cu.CUlaunchConfig()
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.blockDimX, config.sharedMemBytes = launch.block, launch.lds_bytes
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config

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
        cu = self._cu
        if window:
            lower, upper, steps = map(list, window)
            shape = [lower, upper, *box, [cu.cuuint32_t(step) for step in (1, *steps, 1)]]
        else:
            shape = [[cu.cuuint32_t(extent) for extent in box], [cu.cuuint32_t(1) for _ in box]]
        result = self._in_context(
            cu.cuTensorMapEncodeIm2col if window else cu.cuTensorMapEncodeTiled,
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_TENSOR_MAP_TYPES[element_size]}"),
            len(extents),
            address,
            [cu.cuuint64_t(extent) for extent in extents],
            # The driver wants a list even at rank 1, where it reads none of it.
            [cu.cuuint64_t(stride) for stride in strides or (0,)],
            *shape,
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        what = f"encoding a tensor map at {address:#x} (extents {extents}, byte strides {strides}, box {box})"
        tensor_map = _checked(what, result)
        return ctypes.string_at(tensor_map.getPtr(), TENSOR_MAP_BYTES)

    def synchronize(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def synchronize_all(self) -> None:
        self._call("cuCtxSynchronize")

    def is_capturing(self, stream: int) -> bool:
        return stream != 0 and int(self._call("cuStreamIsCapturing", stream)) != 0

    def create_stream(self) -> int:
        return int(self._call("cuStreamCreate", int(self._cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def destroy_stream(self, stream: int) -> None:
        self._call("cuStreamDestroy", stream)

    def create_event(self) -> int:
        return int(self._call("cuEventCreate", 0))

    def destroy_event(self, event: int) -> None:
        self._call("cuEventDestroy", event)

    def record(self, event: int, stream: int) -> None:
        self._call("cuEventRecord", event, stream)

    def seconds_between(self, start: int, end: int) -> float:
        self._call("cuEventSynchronize", end)
        return float(self._call("cuEventElapsedTime", start, end)) / 1000
