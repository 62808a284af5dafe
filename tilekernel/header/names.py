"""The names that a header defines. All come from the name of its file."""

import re
from pathlib import Path

from tilekernel.core.errors import Error
from tilekernel.header.sources import api_text, runtime_text

# Of C and C++. A function's name always has an underscore, so no other keyword can be one.
_KEYWORDS = re.compile(
    r"(and|not|or|xor)_eq|(const|dynamic|reinterpret|static)_cast|co_(await|return|yield)|(char(8|16|32)|wchar)_t"
    r"|static_assert|thread_local|typeof_unqual"
)


def prefix_of(filename: str) -> str:
    words = "_".join(re.findall(r"[A-Za-z0-9]+", Path(filename).stem))
    return words if words[:1].isalpha() else f"kernels_{words}".rstrip("_")


def implementation_macro(filename: str) -> str:
    return f"{prefix_of(filename).upper()}_IMPLEMENTATION"


def function_name(prefix: str, kernel: str) -> str:
    name, code = f"{prefix}_{kernel}", api_text() + runtime_text()
    ours = re.match(r"tk_(table_|\d)|tilekernel_release_", name) or name == f"{prefix.upper()}_IMPLEMENTATION"
    if ours or _KEYWORDS.fullmatch(name) or re.search(rf"\b{name}\b", code):
        raise Error(f"the kernel {kernel} would become the function {name}, a name that is taken: rename the header")
    return name


def release_name(prefix: str) -> str:
    return f"tilekernel_release_{prefix}"


def table_name(table: str, prefix: str) -> str:
    """`table` has no underscore, so those of two headers differ."""
    return f"tk_table_{table}_{prefix}"
