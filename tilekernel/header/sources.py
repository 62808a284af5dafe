"""The C runtime in `c/`, as text to paste into a header."""

import re
from functools import cache
from importlib.resources import files

_LOCAL_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_API = "api.h"


@cache
def api_text() -> str:
    """The types that callers see."""
    return _read(_API).strip()


@cache
def runtime_text() -> str:
    """Each file once, in place of its first `#include`. What both drivers' files include comes before either."""
    pasted = {_API}

    def paste(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        return _LOCAL_INCLUDE.sub(lambda match: paste(match[1]), _read(name).replace("#pragma once\n", "")) + "\n"

    return re.sub(r"\n{3,}", "\n\n", paste("run.h")).strip()


def _read(name: str) -> str:
    return (files(__package__) / "c" / name).read_text()
