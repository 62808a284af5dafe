"""Arrays of any library that speaks DLPack, and JAX's, which may not be changed."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tilekernel.core.elements import Element
from tilekernel.runtime.arrays.library import Layout, Library, Signature, UnusableArray


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

_READ_ONLY, _COPIED = 1, 2
_KIND_CODES = {"signed": 0, "unsigned": 1, "float": 2, "complex": 5, "bool": 6}
_OWN_CODES = {
    Element.BF16: 4,
    Element.F8E4M3FN: 10,
    Element.F8E4M3FNUZ: 11,
    Element.F8E5M2: 12,
    Element.F8E5M2FNUZ: 13,
    Element.F8E8M0FNU: 14,
}
_ELEMENTS = {
    (_OWN_CODES.get(element, _KIND_CODES[element.kind]), element.bits): element
    for element in Element
    if not element.is_packed
}

# For each DLDeviceType: the driver, and what DLPack calls its default stream. Types 3 and 11 are pinned host memory.
_DEVICE_TYPES = {1: (None, None), 3: (None, None), 11: (None, None), 2: ("cuda", 1), 13: ("cuda", 1), 10: ("hip", 0)}


def _export(array: Any) -> tuple[Layout, int]:
    """The array is ready on the default stream. Its capsule is left unconsumed, so the array keeps its memory."""
    device_type, index = array.__dlpack_device__()
    if int(device_type) not in _DEVICE_TYPES:
        raise UnusableArray(f"is on a device of DLPack type {int(device_type)}, which kernels cannot reach")
    driver, stream = _DEVICE_TYPES[int(device_type)]
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # a library from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        tensor, flags = _Tensor.from_address(pointer), 0
    else:
        versioned = _VersionedTensor.from_address(pointer)
        if versioned.major != 1:
            raise UnusableArray(f"speaks DLPack {versioned.major}, and only version 1 is known")
        tensor, flags = versioned.tensor, versioned.flags
    if flags & _COPIED:
        raise UnusableArray("can be exported only as a copy")
    element = _ELEMENTS.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    if element is None:
        raise UnusableArray(f"holds DLPack type {tensor.code} of {tensor.bits} bits, which is no type of the language")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    place = f"{driver}:{index}" if driver else None
    layout = Layout.of(element, tensor.shape[: tensor.ndim], strides, place, writable=not flags & _READ_ONLY)
    return layout, (tensor.data or 0) + tensor.byte_offset


class DlpackLibrary(Library):
    has_streams = False

    def export(self, array: Any) -> tuple[Layout, int]:
        return _export(array)

    def inspect(self, array: Any) -> tuple[Signature, int]:
        layout, address = self.export(array)
        return (type(array), layout), address

    def layout(self, array: Any) -> Layout:
        return self.export(array)[0]

    def allocator(self, layout: Layout, like: Any) -> Callable[[], tuple[Any, int]]:
        if not hasattr(like, "__array_namespace__"):
            raise UnusableArray(f"must be passed, as there is no standard way to make a {type(like).__name__}")
        namespace, device = like.__array_namespace__(), like.device

        def allocate() -> tuple[Any, int]:
            array = namespace.zeros(layout.shape, dtype=getattr(namespace, layout.element.dtype.name), device=device)
            made, address = self.export(array)
            if replace(made, writable=True) != layout:
                where = made.place or "the host"
                raise UnusableArray(f"came from {namespace.__name__} as {made.element}{list(made.shape)} on {where}")
            return array, address

        return allocate


class JaxLibrary(DlpackLibrary):
    """A kernel writes only to arrays that it has just asked for, which nothing else has seen."""

    def export(self, array: Any) -> tuple[Layout, int]:
        layout, address = _export(array.block_until_ready())
        return replace(layout, writable=False), address
