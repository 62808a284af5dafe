"""Finds and starts the one HIP runtime of this process. docs/rocm.md lists the reports behind each rule here."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilekernel.core.errors import LaunchError
from tilekernel.runtime.gpu import AFTER_FORK, UnusableGpu

# The first whose loader takes version 6 of the code object, which LLVM writes.
OLDEST_VERSION = (6, 2)
_RELAXED_CAPTURE = 2


class Rocm:
    """A started HIP runtime: `hip` is hip-python's module, and `library` the file that it has loaded."""

    def __init__(self) -> None:
        self.forked = False
        self._modules_checked = 0
        self.require_usable()
        self.hip = _start(next(iter(_loaded_libraries()), None) or _pytorch_library())
        self.library = _loaded_libraries()[0]
        number = self.hip.hipRuntimeGetVersion()[1]
        self.version = number // 10**7, number // 10**5 % 100, number % 10**5
        if self.version < OLDEST_VERSION:
            raise UnusableGpu(
                f"{self.library} is of ROCm {self.version[0]}.{self.version[1]}, and tilekernel needs "
                f"ROCm {OLDEST_VERSION[0]}.{OLDEST_VERSION[1]} or later"
            )
        # hip-python takes this function's argument for a result alone, so it could not set a mode.
        self._exchange_capture_mode = ctypes.CDLL(self.library).hipThreadExchangeStreamCaptureMode
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    def require_usable(self) -> None:
        """Refuses a forked child, and a second runtime, to which the first one's streams and memory mean nothing."""
        torch = sys.modules.get("torch")
        if self.forked or (hasattr(torch, "cuda") and torch.version.hip and torch.cuda._is_in_bad_fork()):  # type: ignore[union-attr]
            raise UnusableGpu(AFTER_FORK)
        if self._modules_checked == len(sys.modules):  # looking is slow, and a runtime comes with an import
            return
        if len(loaded := _loaded_libraries()) > 1:
            raise UnusableGpu(
                f"this process has loaded two HIP runtimes, {loaded[0]} and {loaded[1]}, which cannot share a GPU's "
                "memory or streams: import PyTorch, or whatever brings its own, before tilekernel's first call"
            )
        self._modules_checked = len(sys.modules)

    @contextmanager
    def outside_captures(self) -> Iterator[None]:
        """Lets this thread allocate, free and wait while a graph is being captured, which would else be spoiled."""
        mode = ctypes.c_int(_RELAXED_CAPTURE)
        self._exchange_capture_mode(ctypes.byref(mode))
        try:
            yield
        finally:
            self._exchange_capture_mode(ctypes.byref(mode))


@cache
def rocm() -> Rocm:
    return Rocm()


def _loaded_libraries() -> list[str]:
    paths = re.findall(rb" (/.*/libamdhip64[^/ \n]*\.so[.\w-]*)", Path("/proc/self/maps").read_bytes())
    return list(map(os.fsdecode, dict.fromkeys(paths)))


def _pytorch_library() -> str | None:
    """PyTorch loads its wheel's runtime whatever is loaded already (pytorch/pytorch#152941), so we take that one."""
    try:
        package = find_spec("torch")
    except ValueError:  # a stub stands in for it
        return None
    folders = (package and package.submodule_search_locations) or ()
    return next((str(path) for folder in folders for path in sorted(Path(folder).glob("lib/libamdhip64.so*"))), None)


def _start(library: str | None) -> Any:
    """With no `library`, hip-python looks in the ROCm SDK's wheels, in ROCM_PATH, in /opt/rocm and by the loader."""
    try:
        from hip import hip
        from rocm.bindings.util import paths
    except ImportError:
        raise LaunchError("AMD GPUs need the package hip-python: pip install 'hip-python>=10'") from None
    # ROCM_PATH cannot name it: the SDK's wheels come first, and a file whose name has a version is passed over.
    search = paths.get_library_path
    paths.get_library_path = lambda name: os.fsencode(library) if library else search(name)
    try:
        (status,) = hip.hipInit(0)
    except (RuntimeError, OSError) as error:
        if library:
            raise UnusableGpu(f"ROCm's libamdhip64 does not load: {error}") from None
        raise LaunchError("ROCm's libamdhip64 was not found: install ROCm, or set ROCM_PATH to its folder") from None
    finally:
        paths.get_library_path = search
    if status:
        raise LaunchError(f"ROCm found no usable AMD GPU ({status.name})")
    return hip
