"""`tk.save`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilekernel.bundling.request import Request, shared_out
from tilekernel.core.errors import Error
from tilekernel.module import BUNDLE_SUFFIX, Module, missing_kernel, origin_of
from tilekernel.outputs import require_folder, write_output
from tilekernel.runtime.devices import targets_named
from tilekernel.shapes import checked_units, checked_value
from tilekernel.source import Source, using_compiler

Shapes = Sequence[Mapping[str, int | str]]


def save(
    module: Module,
    path: str | os.PathLike[str],
    targets: str | Iterable[str],
    *,
    kernels: str | Iterable[str] | None = None,
    shapes: Shapes | Mapping[str, Shapes] = (),
    cus: int | Iterable[int] = (),
    family: bool = True,
    tuned: bool = True,
    jobs: int | None = None,
) -> None:
    """Compiles a module, with its defines and its schedule, to a `.tkb` bundle. It needs no GPU.

    Each of `shapes`, such as `{"M": 16, "a.order": "F"}`, gets a variant of its own for each number in `cus`. They are
    a list, or a dictionary of lists by kernel. `family=False` leaves out the variants for the usual calls, and
    `tuned=False` the stored results of tuning. `jobs` processes compile.
    """
    source = origin_of(module) if isinstance(module, Module) else None
    if not isinstance(source, Source):
        raise Error("save takes a module that was loaded from a source")
    if not isinstance(path, str | os.PathLike):
        raise Error(f"save takes a path, not {type(path).__name__}")
    require_bundle_suffix(Path(path))
    require_folder(Path(path))
    names = [*source.interfaces, *source.refused] if kernels is None else _listed(kernels)
    by_kernel, shared = (shapes, []) if isinstance(shapes, Mapping) else ({}, _listed(shapes))
    if not all(isinstance(own, list | tuple) for own in by_kernel.values()):
        raise Error(f"shapes must be a list of dictionaries, or have such a list for each kernel, not {shapes!r}")
    for name in (*names, *by_kernel):
        if not isinstance(name, str) or name not in source.interfaces:
            raise missing_kernel(source, str(name))
    listed = shared_out([source.interfaces[name] for name in names], shared)
    for name, own in by_kernel.items():
        if name not in listed:
            raise Error(f"shapes has {name}, and kernels does not")
        listed |= shared_out([source.interfaces[name]], own)
    units = checked_units("cus", _listed(cus))
    request = Request(listed, targets_named(map(str, _listed(targets))), units, bool(family), bool(tuned))
    processes = None if jobs is None else int(checked_value("jobs", jobs, range(1, 1 << 10)))
    with using_compiler(source.filename, source.text):
        from tilekernel.bundling.build import build_bundle
    write_output(Path(path), build_bundle(source, request, processes).to_bytes())


def require_bundle_suffix(path: Path) -> None:
    if path.suffix.lower() != BUNDLE_SUFFIX:
        raise Error(f"a bundle's name must end in {BUNDLE_SUFFIX}, which is how it is told from a source")


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]
