"""Loading a source or a bundle."""

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tilekernel.core.errors import CompileError, Error, LaunchError
from tilekernel.core.spelling import suggestion
from tilekernel.kernel import Kernel, device_name
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.device import Device
from tilekernel.runtime.devices import split_name
from tilekernel.source import Source
from tilekernel.tracing import never_traced

BUNDLE_SUFFIX = ".tkb"


class NoSuchKernel(LaunchError, AttributeError, KeyError):
    """What `hasattr` and users of a mapping expect, and a `tk.Error` too."""

    def __str__(self) -> str:
        return str(self.args[0])


def missing_kernel(origin: Source | Bundle, name: str) -> Error:
    if isinstance(origin, Source) and name in origin.refused:
        return origin.refused[name]
    hint = suggestion(name, origin.interfaces) or f"; it has {', '.join(origin.interfaces) or 'none'}"
    return NoSuchKernel(f"{origin.filename} has no kernel {name}{hint}")


class Module:
    """The kernels of one file: `module.name` or `module["name"]`. Iterating gives their names.

    It has no other public attributes, so that no kernel's name is ever taken.
    """

    def __init__(self, origin: Source | Bundle, device: str | Device | None) -> None:
        if device is not None and not isinstance(device, Device):
            split_name(device)
        self.__origin, self.__device = origin, device
        self.__kernels = {name: Kernel(origin, name, device) for name in origin.interfaces}
        self.__dict__.update({name: kernel for name, kernel in self.__kernels.items() if not name.startswith("_")})

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.__kernels:
            raise missing_kernel(self.__origin, str(name))
        return self.__kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith(("__", "_Module__")):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__kernels)

    def __len__(self) -> int:
        return len(self.__kernels)

    def __repr__(self) -> str:
        return f"<tilekernel.Module {self.__origin.filename}: {', '.join(self)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self.__origin, device_name(self.__device))


def origin_of(module: Module) -> Source | Bundle:
    origin: Source | Bundle = vars(module)["_Module__origin"]
    return origin


@never_traced
def load(
    path: str | os.PathLike[str],
    device: str | Device | None = None,
    defines: Mapping[str, Any] | None = None,
    schedule: Mapping[str, Any] | None = None,
    *,
    preload: bool = True,
) -> Module:
    """Loads a `.tk` source or a `.tkb` bundle. A source is checked now, and each kernel compiled when it is called.

    `device` is "hip", "cuda", either with ":index", or "sim:TARGET"; `None` means where the arrays live.
    `defines` override `const`s, `schedule` overrides `with` keys, and `preload=False` turns off the preloading of
    kernel arguments.
    """
    return Module(read_origin(path, defines, schedule, preload), device)


@never_traced
def loads(
    text: str,
    device: str | Device | None = None,
    defines: Mapping[str, Any] | None = None,
    schedule: Mapping[str, Any] | None = None,
    *,
    preload: bool = True,
    filename: str | os.PathLike[str] = "<string>",
) -> Module:
    """As `load`, from the text of a source. Errors call it `filename`."""
    if not isinstance(text, str):
        raise CompileError(f"loads takes the text of a source, not {type(text).__name__}; load takes a path")
    _check_options(defines, schedule)
    as_if_read = io.StringIO(text.removeprefix("\ufeff"), newline=None).read()
    return Module(Source.of(as_if_read, _printable(str(filename)), defines, schedule, preload), device)


def read_origin(
    path: str | os.PathLike[str],
    defines: Mapping[str, Any] | None = None,
    schedule: Mapping[str, Any] | None = None,
    preload: bool = True,
) -> Source | Bundle:
    if not isinstance(path, str | bytes | os.PathLike):
        raise CompileError(f"load takes a path, not {type(path).__name__}")
    name = os.fsdecode(path)
    if "\0" in name or ("{" in name and "kernel " in name and not os.path.exists(name)):
        raise CompileError(f"load takes a path, not {name[:40]!r}; loads takes the text of a source")
    _check_options(defines, schedule)
    if Path(name).suffix.lower() != BUNDLE_SUFFIX:
        return Source.of(read_text(name), _printable(name), defines, schedule, preload)
    if defines or schedule or not preload:
        raise CompileError(f"{name} is compiled already, so defines, schedule and preload cannot change it")
    try:
        return Bundle.from_bytes(Path(name).read_bytes(), name)
    except OSError as error:
        raise CompileError(f"cannot read {name}: {error.strerror}") from None


def _printable(name: str) -> str:
    """A file's name need not be UTF-8, but the locations in the compiler's IR must."""
    return name.encode(errors="backslashreplace").decode()


def _check_options(defines: object, schedule: object) -> None:
    for name, given, example in (("defines", defines, {"T": "bf16"}), ("schedule", schedule, {"via": "async"})):
        if not isinstance(given, Mapping | None):
            raise CompileError(f"{name} must be a dictionary, such as {example}, not {given!r}")


def read_text(name: str) -> str:
    try:
        return Path(name).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CompileError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CompileError(f"{name} is not UTF-8 text, from line {line} on: save it as UTF-8") from None
