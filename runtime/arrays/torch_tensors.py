"""PyTorch tensors, read directly: DLPack would cost more than the rest of a warm call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch

from tilekernel.runtime.arrays.library import Layout, Library, Signature, UnusableArray, device_index, element_named
from tilekernel.runtime.function_builder import FunctionBuilder, argument, tuple_of, word

# PyTorch's ROCm builds call AMD GPUs "cuda" too.
_DRIVER = "hip" if torch.version.hip else "cuda"

# What the code that torch.compile generates uses to check and allocate tensors, at a fraction of the usual cost.
_INTERNALS = torch._C._dynamo.guards

_OPERATOR = "use an operator from tilekernel.register_torch_op"
_WAYS_TO_PLAIN = {
    "DTensor": "pass its .to_local()",
    "AsyncCollectiveTensor": "pass its .wait()",
    "FakeTensor": _OPERATOR,
    "FunctionalTensor": _OPERATOR,
}


def _increment_one_by_one(tensors: Sequence[Any]) -> None:
    for tensor in tensors:
        torch.autograd.graph.increment_version(tensor)


_increment_versions = torch._C._increment_version if torch.__version__ >= "2.6" else _increment_one_by_one


class TorchLibrary(Library):
    def inspect(self, array: Any) -> tuple[Signature, int]:
        return (type(array), array.dtype, array.shape, array.stride(), array.device), array.data_ptr()

    def layout(self, array: Any) -> Layout:
        _check_is_plain(array)
        place = f"{_DRIVER}:{array.device.index}" if array.device.type == "cuda" else None
        element = element_named(str(array.dtype).removeprefix("torch."))
        return Layout.of(element, array.shape, array.stride(), place)

    def fp4_layout(self, array: Any) -> Layout:
        return self.layout(array.view(torch.uint8) if str(array.dtype) == "torch.float4_e2m1fn_x2" else array)

    def check_memory(self, array: Any, layout: Layout) -> None:
        _check_is_plain(array)
        held, needed = array.untyped_storage().nbytes(), array.storage_offset() * array.itemsize + layout.span[1]
        if held < needed:
            raise UnusableArray(f"needs {needed} bytes of a storage that was freed or cut to {held}")

    def write_guard(self, code: FunctionBuilder, arrays: Mapping[int, tuple[Any, Layout]]) -> None:
        code.add(f"if {code.call(torch._C._len_torch_dispatch_stack)}: return NotImplemented")
        distinct: dict[int, int] = {}  # the first slot of each object, as the guards take none twice
        for slot, (tensor, layout) in arrays.items():
            name, first = argument(slot), distinct.setdefault(id(tensor), slot)
            needed = f"{name}.storage_offset() * {tensor.itemsize} + {code.constant(layout.span[1])}"
            # This also stops nested and sparse tensors, on which the guards would abort the process.
            unusable = f"{name}.is_nested or {name}.untyped_storage().nbytes() < {needed if layout.count else 0}"
            code.add(f"if {unusable if slot == first else f'{name} is not {argument(first)}'}: return NotImplemented")
        # These compare classes, types, devices, sizes, strides, `requires_grad` and dispatch keys, the thread's too.
        # So they notice lazy views, wrappers and tracers, though not every dispatch mode.
        tensors = [arrays[slot][0] for slot in distinct.values()]
        guards = _INTERNALS.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        code.add(f"if not {code.call(guards.check, *map(argument, distinct.values()))}: return NotImplemented")
        code.add(*(f"{word(slot)} = {argument(slot)}.data_ptr()" for slot in arrays))

    def mark_written(self, arrays: Sequence[Any]) -> None:
        _increment_versions(arrays)
        if torch.is_grad_enabled():
            for array in arrays:
                whole = array if array._base is None else array._base
                if array.requires_grad and whole.grad_fn is not None:
                    _WrittenByKernel.apply(whole)

    def write_marking(self, code: FunctionBuilder, arrays: Mapping[int, Any]) -> None:
        tracked = any(array.requires_grad for array in arrays.values())  # which the guards compare too
        code.add(code.call(self.mark_written if tracked else _increment_versions, tuple_of(map(argument, arrays))))

    def allocator(self, layout: Layout, like: Any) -> Callable[[], tuple[Any, int]]:
        device = torch.device("cuda", device_index(layout.place)) if layout.place else torch.device("cpu")
        shape, dtype = layout.shape, getattr(torch, layout.element.dtype.name)
        strides = Layout.of(layout.element, [max(length, 1) for length in shape]).strides  # PyTorch's are never 0
        index, current_index = device.index, torch._C._cuda_getDevice if layout.place else lambda: None
        # Unlike `torch.empty`, these give a plain tensor also under the transforms of `torch.func`.
        empty = _INTERNALS._empty_strided_cuda if layout.place else _INTERNALS._empty_strided_cpu

        def allocate() -> tuple[Any, int]:
            if current_index() != index:
                with torch.cuda.device(index):
                    return allocate()
            tensor = empty(shape, strides, dtype)
            return tensor, tensor.data_ptr()

        return allocate

    def stream_getter(self, place: str) -> Callable[[], int]:
        # What torch.compile's own launchers call; `torch.cuda.current_stream` takes some microseconds.
        return partial(torch._C._cuda_getCurrentRawStream, device_index(place))

    def using_stream(self, stream: int, place: str) -> AbstractContextManager[Any]:
        index = device_index(place)
        wrapped = torch.cuda.ExternalStream(stream, index) if stream else torch.cuda.default_stream(index)
        context: AbstractContextManager[Any] = torch.cuda.stream(wrapped)
        return context


def _check_is_plain(tensor: Any) -> None:
    if reason := _why_unusable(tensor):
        raise UnusableArray(reason)


def _why_unusable(tensor: Any) -> str | None:
    """Says why the bytes at a tensor's address are not its value, if they are not."""
    kind = type(tensor)
    if tensor.layout != torch.strided or tensor.is_nested:
        return "is a sparse or nested tensor, and a kernel needs a strided one"
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        advice = _WAYS_TO_PLAIN.get(kind.__name__, "pass a plain tensor")
        return f"is a {kind.__name__}, whose class defines its value, and a kernel reads only memory: {advice}"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor):
        return f"has no memory of its own under vmap, grad or functionalize: {_OPERATOR}"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"is on the device {tensor.device}, which kernels cannot reach"
    if tensor._is_zerotensor():
        return "is a tensor of zeros that has no memory: call .clone() on it"
    if tensor.is_conj() or tensor.is_neg():
        return "is a lazily conjugated or negated view: call .resolve_conj().resolve_neg() on it"
    return None


class _WrittenByKernel(torch.autograd.Function):  # type: ignore[misc]
    """Ends the history of a tensor that a kernel has changed, since its gradient would be that of the old value."""

    @staticmethod
    def forward(tensor: Any) -> Any:
        return tensor

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.mark_dirty(output)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _missing_gradient(gradient)


@torch.library.custom_op("tilekernel::missing_gradient", mutates_args=())  # type: ignore[untyped-decorator]
def _missing_gradient(gradient: torch.Tensor) -> torch.Tensor:
    """Raises. As an operator it does so when a backward pass runs, and not when `torch.compile` traces one."""
    raise RuntimeError(
        "a tilekernel kernel wrote into a tensor that this gradient flows through, and such a write has no gradient: "
        f"make it an `out` tensor, {_OPERATOR} and give that one, or write into its .detach() to ignore the write"
    )


_missing_gradient.register_fake(torch.empty_like)
