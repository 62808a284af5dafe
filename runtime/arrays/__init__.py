"""Finds the library of an argument, by its type."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tilekernel.core.errors import LaunchError
from tilekernel.runtime.arrays.library import Layout, Library, Signature, UnusableArray

# The module and class of an array, and ours for it. A module that is not imported yet can have made no array.
_LIBRARIES = (
    ("numpy", "ndarray", "numpy_arrays", "NumpyLibrary"),
    ("torch", "Tensor", "torch_tensors", "TorchLibrary"),
    ("cupy", "ndarray", "cupy_arrays", "CupyLibrary"),
    (f"{__name__}.resident", "ResidentArray", "resident", "ResidentLibrary"),
    ("jaxlib._jax", "ArrayImpl", "dlpack", "JaxLibrary"),
    ("jax", "Array", "dlpack", "JaxLibrary"),
)


@cache
def _library(module: str, name: str) -> Library:
    library: Library = getattr(import_module(f"{__name__}.{module}"), name)()
    return library


def library_of(kind: type) -> Library | None:
    for module, array_class, *ours in _LIBRARIES:
        if issubclass(kind, getattr(sys.modules.get(module), array_class, ())):
            return _library(*ours)
    return _library("dlpack", "DlpackLibrary") if hasattr(kind, "__dlpack__") else None


def describe(name: str, value: Any, is_fp4: bool = False) -> tuple[Library, Layout]:
    """`name` is what an error calls the value."""
    library = library_of(type(value))
    if library is None or isinstance(value, np.generic):
        raise LaunchError(f"{name} must be an array (NumPy, or any with DLPack), not {type(value).__name__}")
    try:
        layout = library.fp4_layout(value) if is_fp4 else library.layout(value)
        library.inspect(value)
    except UnusableArray as reason:
        raise LaunchError(f"{name} {reason}") from None
    except Exception as error:  # each library has its own ways to refuse
        raise LaunchError(f"{name} cannot give its memory to a kernel: {error}") from error
    return library, layout


def is_host_scalar(value: Any) -> bool:
    """Whether it is an array of rank 0 on the host, which stands for its number. Indexing a tensor gives one."""
    if getattr(value, "ndim", None) != 0 or not hasattr(value, "item"):
        return False
    try:
        library, layout = describe("a scalar", value)
        library.check_memory(value, layout)
    except (LaunchError, UnusableArray):
        return False
    return layout.place is None


# A scalar of these types may shape a tensor or bound a loop, so its value is part of a call's signature.
INTEGERS = (int, np.integer, np.bool_)

Inspector = Callable[[Any], tuple[Signature, Any]]


class _Inspectors(dict[type, Inspector]):
    """For each type of argument, what gives a value's signature and the word that a launch takes from it."""

    def __missing__(self, kind: type) -> Inspector:
        if issubclass(kind, INTEGERS):
            self[kind] = lambda value: (int(value), int(value))
        elif not issubclass(kind, np.generic) and (library := library_of(kind)):
            self[kind] = library.inspect
        else:
            self[kind] = lambda value: (kind, value)
        return self[kind]


INSPECTORS = _Inspectors()
