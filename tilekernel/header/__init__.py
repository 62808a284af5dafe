"""Writes a bundle as one header for C99 and C++: see docs/header.md.

The header is the runtime in `c/`, tables of the bundle's records for it to read, and a short function for each kernel.
"""

import hashlib
import re
from pathlib import Path

from tilekernel.core.errors import Error
from tilekernel.header import functions
from tilekernel.header.sources import api_text, runtime_text
from tilekernel.header.tables import Tables
from tilekernel.header.text import comment
from tilekernel.outputs import write_output
from tilekernel.runtime.bundle import Bundle

HEADER_SUFFIXES = (".h", ".hpp")

_BEGIN_C, _END_C = '#ifdef __cplusplus\nextern "C" {\n#endif', "#ifdef __cplusplus\n}\n#endif"
# Of C and C++. A function's name always has an underscore, so no other keyword can be one.
_KEYWORDS = re.compile(
    r"(and|not|or|xor)_eq|(const|dynamic|reinterpret|static)_cast|co_(await|return|yield)|(char(8|16|32)|wchar)_t"
    r"|static_assert|thread_local|typeof_unqual"
)


def write_header(bundle: Bundle, path: Path) -> str:
    """Gives what to tell the user."""
    write_output(path, header_text(bundle, path.name))
    held = f"{', '.join(bundle.interfaces)} for {', '.join(_targets(bundle))}"
    return f"wrote {path}: {held}\nIn one C or C++ file, define {_implementation_macro(path.name)} before including it."


def header_text(bundle: Bundle, filename: str) -> str:
    """The names in the header come from `filename`."""
    prefix = _prefix_of(filename)
    names = [_function_name(prefix, kernel.interface.name) for kernel in bundle.kernels]
    release = f"tilekernel_status tilekernel_release_{prefix}(void)"
    declarations = [
        api_text(),
        _BEGIN_C,
        *(functions.prototype(name, kernel.interface) for name, kernel in zip(names, bundle.kernels)),
        comment("Waits for the GPUs, and frees all that the calls have kept. No call may be under way.")
        + f"\n{release};",
        _END_C,
    ]
    library = f"tk_table_library_{prefix}"
    definitions = [
        *_runtime_and_tables(bundle, prefix),
        f"static tk_library {library} = {{&tk_table_all_{prefix}, PTHREAD_MUTEX_INITIALIZER, NULL, NULL}};",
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
        f"#if defined({_implementation_macro(filename)}) && !defined({guard}_DEFINED)\n#if {on_host}",
        f"#define {guard}_DEFINED",
        *definitions,
        "#endif\n#endif\n",
    ]
    return "\n\n".join(parts)


def _prefix_of(filename: str) -> str:
    words = "_".join(re.findall(r"[A-Za-z0-9]+", Path(filename).stem))
    return words if words[:1].isalpha() else f"kernels_{words}".rstrip("_")


def _implementation_macro(filename: str) -> str:
    return f"{_prefix_of(filename).upper()}_IMPLEMENTATION"


def _function_name(prefix: str, kernel: str) -> str:
    name, code = f"{prefix}_{kernel}", api_text() + runtime_text()
    ours = re.match(r"tk_(table_|\d)|tilekernel_release_", name) or name == f"{prefix.upper()}_IMPLEMENTATION"
    if ours or _KEYWORDS.fullmatch(name) or re.search(rf"\b{name}\b", code):
        raise Error(f"the kernel {kernel} would become the function {name}, a name that is taken: rename the header")
    return name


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
        f"{_implementation_macro(filename)}. {link}",
        "Each function takes a stream, the kernel's parameters, and then its sizes. A tensor is the address of its "
        "position 0, and its strides in elements, or NULL if it is dense in row-major order. A call queues its work "
        "on the stream and returns a status, whose `code` is 0 on success and whose `message` says what went wrong. "
        "Any thread may call.",
    )
