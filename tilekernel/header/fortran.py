"""A Fortran module that declares a header's functions."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from tilekernel.core.records import Interface
from tilekernel.header.functions import Formal, formals_of
from tilekernel.header.names import function_name, prefix_of, release_name
from tilekernel.header.text import plain, wrapped
from tilekernel.runtime.binding import signature_text

FORTRAN_SUFFIX = ".f90"

_LONGEST_NAME = 63
_IMPORTED = ("c_char", "c_double", "c_int", "c_int64_t", "c_null_char", "c_ptr")
_OWN_NAMES = (*_IMPORTED, "iso_c_binding", "tilekernel_status", "tilekernel_message")
_STATUS = """\
  ! `code` is 0 on success.
  type, bind(c) :: tilekernel_status
    integer(c_int) :: code
    character(kind=c_char) :: message(1020)
  end type"""
_MESSAGE = """\
  function tilekernel_message(status) result(text)
    type(tilekernel_status), intent(in) :: status
    character(:), allocatable :: text
    integer :: length
    do length = 0, size(status%message) - 1
      if (status%message(length + 1) == c_null_char) exit
    end do
    text = transfer(status%message(:length), repeat(" ", length))
  end function"""


def fortran_text(interfaces: Sequence[Interface], source: str, filename: str) -> str:
    """For the header whose name differs from `filename` only in its suffix."""
    prefix = prefix_of(filename)
    symbols = [release_name(prefix), *(function_name(prefix, interface.name) for interface in interfaces)]
    module, release, *names = _distinct([prefix, *symbols], _OWN_NAMES)
    functions = [
        _function(name, symbol, formals_of(interface), signature_text(interface))
        for name, symbol, interface in zip(names, symbols[1:], interfaces)
    ]
    parts = [
        _comment(f"The functions of {Path(filename).stem}.h, for the kernels of {Path(source).name}.", "")
        + "\n! Written by tkc compile. A tensor whose strides are left out is dense, with its LAST axis contiguous.",
        f"module {module}\n  use, intrinsic :: iso_c_binding, only: {', '.join(_IMPORTED)}\n  implicit none\n"
        f"  private :: {', '.join(_IMPORTED)}",
        _STATUS,
        "  interface",
        *functions,
        _function(release, symbols[0], [], "Waits for the GPUs, and frees all that the calls have kept."),
        "  end interface",
        "contains",
        _MESSAGE,
        "end module\n",
    ]
    return "\n\n".join(parts)


def _function(name: str, symbol: str, formals: Sequence[Formal], about: str) -> str:
    dummies = _distinct([formal.label for formal in formals], (*_OWN_NAMES, name))
    listed = " &\n".join(f"        {line}" for line in wrapped(f"({', '.join(dummies)})", 100))
    label = "&\n        &".join(symbol[start : start + 100] for start in range(0, len(symbol), 100))
    lines = [
        _comment(about, "    "),
        f'    function {name} &\n{listed} &\n        bind(c, name="{label}")',
        "      import",
        f"      type(tilekernel_status) :: {name}",
        *(f"      {formal.in_fortran} :: {dummy}" for formal, dummy in zip(formals, dummies)),
        "    end function",
    ]
    return "\n".join(lines)


def _comment(text: str, indent: str) -> str:
    return "\n".join(f"{indent}! {line}" for line in wrapped(plain(text), 110))


def _distinct(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Fortran's names are short, start with a letter and ignore case. One that is taken gets `_2`, or else `_3`."""
    used, found = {name.lower() for name in taken}, []
    for name in names:
        stem = name if name[0].isalpha() else f"x{name}"
        suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        candidates = (stem[: _LONGEST_NAME - len(suffix)] + suffix for suffix in suffixes)
        found.append(next(each for each in candidates if each.lower() not in used))
        used.add(found[-1].lower())
    return found
