"""Keeps MLIR out of a process that ROCm may run in.

Some builds of ROCm, such as conda-forge's, load a shared LLVM. MLIR brings another. The dynamic linker merges their
"unique" symbols whatever their versions, and the second to load aborts with "Option 'pbqp' already exists".
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from tilekernel.compiler.worker import PICKLE_FRAMES, FunctionWorker
from tilekernel.core.interrupts import deferring_interrupts

_AMD_DRIVER = Path("/dev/kfd")
_MAPS = Path("/proc/self/maps")

_worker = FunctionWorker("the compiler")


def call_pipeline(function: str, *arguments: Any) -> Any:
    """Calls a function of `pipeline`, in a worker if need be. Not thread-safe."""
    if not _needs_worker():
        return _call(function, *arguments)
    with _room_to_pickle():
        return _worker.call(_call, function, *arguments)


def _needs_worker() -> bool:
    if "mlir.ir" in sys.modules:
        return False
    return _AMD_DRIVER.exists() or (_MAPS.exists() and b"/libLLVM" in _MAPS.read_bytes())


def _call(function: str, *arguments: Any) -> Any:
    with deferring_interrupts():
        pipeline = import_module("tilekernel.compiler.pipeline")
    return getattr(pipeline, function)(*arguments)


@contextmanager
def _room_to_pickle() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + PICKLE_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
