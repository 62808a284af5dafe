"""Writes a bundle as one header for C99 and C++: see docs/header.md.

The header is the runtime in `c/`, tables of the bundle's records for it to read, and a short function for each kernel.
"""

import hashlib
from pathlib import Path

from tilekernel.header import functions
from tilekernel.header.names import function_name, implementation_macro, prefix_of, release_name, table_name
from tilekernel.header.sources import api_text, runtime_text
from tilekernel.header.tables import Tables
from tilekernel.header.text import comment
from tilekernel.outputs import write_output
from tilekernel.runtime.bundle import Bundle

HEADER_SUFFIXES = (".h", ".hpp")

_BEGIN_C, _END_C = '#ifdef __cplusplus\nextern "C" {\n#endif', "#ifdef __cplusplus\n}\n#endif"


def write_header(bundle: Bundle, path: Path) -> str:
    """Gives what to tell the user."""
    write_output(path, header_text(bundle, path.name))
    held = f"{', '.join(bundle.interfaces)} for {', '.join(_targets(bundle))}"
    return f"wrote {path}: {held}\nIn one C or C++ file, define {implementation_macro(path.name)} before including it."


def header_text(bundle: Bundle, filename: str) -> str:
    """The names in the header come from `filename`."""
    prefix = prefix_of(filename)
    names = [function_name(prefix, kernel.interface.name) for kernel in bundle.kernels]
    release = f"tilekernel_status {release_name(prefix)}(void)"
    declarations = [
        api_text(),
        _BEGIN_C,
        *(functions.prototype(name, kernel.interface) for name, kernel in zip(names, bundle.kernels)),
        comment("Waits for the GPUs, and frees all that the calls have kept. No call may be under way.")
        + f"\n{release};",
        _END_C,
    ]
    library, tables, warned = (table_name(each, prefix) for each in ("library", "all", "warned"))
    definitions = [
        *_runtime_and_tables(bundle, prefix),
        f"static bool {warned}[{len(names)}];\n"
        f"static tk_library {library} = {{\n  &{tables}, {warned}, PTHREAD_MUTEX_INITIALIZER, NULL, NULL,\n}};",
        *(functions.definition(names[n], kernel.interface, library, n) for n, kernel in enumerate(bundle.kernels)),
        f"{release} {{ return tk_release(&{library}); }}",
    ]
    # With a digest in the guards, two different headers of one name clash, where one would else be skipped in silence.
    guard = f"TILEKERNEL_{prefix.upper()}_{_digest(*declarations, *definitions).upper()}"
    on_host = "!defined(__HIP_DEVICE_COMPILE__) && !defined(__CUDA_ARCH__)"
    parts = [
        _introduction(bundle, filename),
        f"#ifndef {guard}\n#define {guard}",
        *declarations,
        "#endif",
        f"#if defined({implementation_macro(filename)}) && !defined({guard}_DEFINED)\n#if {on_host}",
        f"#define {guard}_DEFINED",
        *definitions,
        "#endif\n#endif\n",
    ]
    return "\n\n".join(parts)


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def _targets(bundle: Bundle) -> list[str]:
    return list(dict.fromkeys(variant.target for kernel in bundle.kernels for variant in kernel.variants))


def _targets_by_driver(bundle: Bundle) -> dict[str, list[str]]:
    targets = _targets(bundle)
    cuda = [target for target in targets if target.startswith("sm_")]
    drivers = {"HIP": [target for target in targets if target not in cuda], "CUDA": cuda}
    return {driver: served for driver, served in drivers.items() if served}


def _runtime_and_tables(bundle: Bundle, prefix: str) -> list[str]:
    """Several headers' definitions in one file share one copy of the runtime."""
    drivers, version = _targets_by_driver(bundle), f"0x{_digest(runtime_text())}"
    choice = {"HIP": "0", "CUDA": "1"}[next(iter(drivers))] if len(drivers) == 1 else "defined(TILEKERNEL_CUDA)"
    parts = [
        f"#ifndef TK_RUNTIME\n#define TK_RUNTIME {version}",
        f"#if {choice}\n#define TK_ON_CUDA 1\n#else\n#define TK_ON_CUDA 0\n#endif",
        runtime_text(),
        f"#elif TK_RUNTIME != {version} || TK_ON_CUDA != {choice}\n"
        '#error "headers from two versions of tilekernel, or for two drivers, need a file each for their definitions"\n'
        "#endif",
    ]
    for driver, targets in drivers.items():
        tables = Tables(prefix)
        for kernel in bundle.kernels:
            tables.add_kernel(kernel.interface, [each for each in kernel.variants if each.target in targets], targets)
        parts += [f"#if {'!' * (driver == 'HIP')}TK_ON_CUDA", *tables.definitions(), "#endif"]
    return parts


def _introduction(bundle: Bundle, filename: str) -> str:
    drivers = _targets_by_driver(bundle)
    link = "Link with -lcuda." if "HIP" not in drivers else "Link with -lamdhip64."
    if len(drivers) > 1:
        link += " For NVIDIA, define TILEKERNEL_CUDA there too, and link with -lcuda instead."
    return comment(
        f"The kernels of {Path(bundle.filename).name}, for {', '.join(_targets(bundle))}. Written by tkc compile.",
        f"Include this wherever you call them. In exactly one C or C++ file, first define "
        f"{implementation_macro(filename)}. {link}",
        "Each function takes a stream, the kernel's parameters, and then its sizes. A tensor is the address of its "
        "position 0, and its strides in elements, or NULL if it is dense in row-major order. A call queues its work "
        "on the stream and returns a status, whose `code` is 0 on success and whose `message` says what went wrong. "
        "Any thread may call.",
    )
