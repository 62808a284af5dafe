"""A kernel, as Python calls it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilekernel.bundling.fallback import WatchedKernel
from tilekernel.core.errors import LaunchError
from tilekernel.core.records import Interface
from tilekernel.runtime.arrays import INSPECTORS, is_host_scalar
from tilekernel.runtime.arrays.numpy_arrays import address_of, is_irregular, regular_copy
from tilekernel.runtime.binding import bind, name_arguments, signature_text
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.call import Call
from tilekernel.runtime.device import Device
from tilekernel.runtime.fast_paths import FastPaths
from tilekernel.runtime.overlap import Footprint, may_share
from tilekernel.runtime.placement import VariantFinder
from tilekernel.source import Source
from tilekernel.tracing import dynamo_is_imported, dynamo_is_watching, hidden_from_dynamo, intercept

_SIGNATURES_KEPT = 1024


class Kernel:
    """Takes every parameter but the `out` ones by position, and any parameter or size by keyword.

    Returns the `out` tensors: one, a tuple, or `None`.
    """

    def __init__(self, origin: Source | Bundle, name: str, device: str | Device | None) -> None:
        self.name = name
        self.interface: Interface = origin.interfaces[name]
        self._origin, self._device = origin, device
        self._find: VariantFinder = (
            WatchedKernel(origin, name).variant_for if isinstance(origin, Bundle) else partial(origin.variant_for, name)
        )
        self._stream: int | None = None
        self._calls: dict[Hashable, Call] = {}
        self._fast_paths = FastPaths()

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        if dynamo_is_imported() and dynamo_is_watching():  # `never_traced`, without the cost of its frame
            return hidden_from_dynamo(self._call)(positional, keywords)
        result = self._fast_paths.last(positional, keywords, self._stream)
        return self._call(positional, keywords) if result is NotImplemented else result

    def _call(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if (result := self._fast_paths.run(positional, keywords, self._stream)) is not NotImplemented:
            return result
        if (result := intercept(self, positional, keywords)) is not NotImplemented:
            return result
        arguments = (*positional, *keywords.values())
        try:
            inspected = [INSPECTORS[type(argument)](argument) for argument in arguments]
        except Exception:
            bind(self.interface, name_arguments(self.interface, positional, keywords))  # names the parameter
            raise
        signature, words = (*keywords, *[part for part, _ in inspected]), [word for _, word in inspected]
        if (call := self._calls.get(signature)) is None:
            return self._first_call(name_arguments(self.interface, positional, keywords), signature, words)
        result = call.run(arguments, words, self._stream)
        self._fast_paths.add(call.fast_path, positional, keywords)
        return result

    def _first_call(self, named: dict[str, Any], signature: Hashable, words: list[Any]) -> Any:
        tensors = {parameter.name for parameter in self.interface.parameters if parameter.shape is not None}
        scalars = {name: value for name, value in named.items() if name not in tensors}
        if numbers := {name: value.item() for name, value in scalars.items() if is_host_scalar(value)}:
            return self(**named | numbers)
        if copied := [name for name, value in named.items() if is_irregular(value)]:
            return self._call_on_copies(named, copied)
        cropping = self._origin.cropping(self.name) if isinstance(self._origin, Source) else None
        call = Call(self.interface, named, self._device, self._find, None, cropping)
        if len(self._calls) >= _SIGNATURES_KEPT:
            self._calls.clear()
        self._calls[signature] = call
        return call.run(list(named.values()), words, self._stream)

    def on(self, stream: Any) -> Kernel:
        """The same kernel, launching on a stream: PyTorch's, CuPy's, or a handle as an integer."""
        if hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
        else:
            handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if not isinstance(handle, int) or not 0 <= handle < 1 << 64:
            raise LaunchError(f"{stream!r} is not a stream")
        bound = Kernel.__new__(Kernel)
        bound.__dict__.update(self.__dict__, _stream=handle)
        return bound

    def _call_on_copies(self, named: Mapping[str, Any], copied: list[str]) -> Any:
        """Calls the kernel on native copies of NumPy arrays that no device can address as they are."""
        written = [p.name for p in self.interface.parameters if p.mode != "in" and p.name in named]
        arrays = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
        copies = {name: regular_copy(arrays[name]) for name in copied}
        prints = {name: Footprint(address_of(a), a.itemsize, a.shape, a.strides) for name, a in arrays.items()}
        for name in copied:
            copies[name].flags.writeable = arrays[name].flags.writeable
            for other in arrays:
                if other != name and {name, other} & set(written) and may_share(prints[name], prints[other]):
                    raise LaunchError(f"{name} is byte-swapped or misaligned, so it may not share memory with {other}")
        results = self(**{**named, **copies})
        for name in copies.keys() & written:
            arrays[name][...] = copies[name]
        originals = {id(array): arrays[name] for name, array in copies.items()}
        if isinstance(results, tuple):
            return tuple(originals.get(id(result), result) for result in results)
        return originals.get(id(results), results)

    def __repr__(self) -> str:
        return f"<tilekernel.Kernel {signature_text(self.interface)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A stream means nothing in another process, so it stays behind."""
        return Kernel, (self._origin, self.name, device_name(self._device))


def device_name(device: str | Device | None) -> str | None:
    return device.name if isinstance(device, Device) else device
