"""Controls the stand-in for HIP, in a process of its own whose environment names the library."""

import ctypes
import itertools
import os
from contextlib import contextmanager

from tilekernel.runtime.devices import open_device

# Loaded by its path before hip-python looks for it, as PyTorch loads its own.
STANDIN = ctypes.CDLL(os.environ["STANDIN"])
_CAPTURES = itertools.count(1)

# Takes the image and its size, the symbol, the number of workgroups, and the arguments and their size.
executor = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_uint, ctypes.c_void_p, ctypes.c_size_t
)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
def _obtain(size):
    return open_device("sim:gfx942").allocate(size, 0)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _release(address):
    open_device("sim:gfx942").free(address, 0)


def connect(execute):
    """Its memory is the simulator's, and an `executor` gets its launches."""
    STANDIN.standin_connect(_obtain, _release, execute)


def state(name, kind=ctypes.c_int):
    return kind.in_dll(STANDIN, f"standin_{name}")


@contextmanager
def capturing(stream):
    """The stand-in carries out captured work at once, as if the graph were replayed."""
    state("capture").value, state("captured_stream", ctypes.c_size_t).value = next(_CAPTURES), stream
    try:
        yield
    finally:
        state("capture").value = 0
