"""Writes what a command makes."""

import errno
import os
import sys
from pathlib import Path

from tilekernel.core.errors import Error
from tilekernel.runtime.storage import write_atomically


def write_output(path: Path | None, content: str | bytes) -> None:
    """With no `path`, text goes to standard output. A full disk or a kill leaves an earlier file as it was."""
    if path is None:
        assert isinstance(content, str)
        sys.stdout.write(content)
        return
    data, target = content.encode() if isinstance(content, str) else content, Path(os.path.realpath(path))
    try:
        if _is_replaceable(path, target):
            write_atomically(target, data)
        else:
            path.write_bytes(data)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def require_folder(path: Path) -> None:
    """For a command that works long before it writes."""
    if path.is_dir() or not path.parent.is_dir():
        raise Error(f"cannot write {path}: {os.strerror(errno.EISDIR if path.is_dir() else errno.ENOENT)}")


def _is_replaceable(path: Path, target: Path) -> bool:
    """A device, a pipe and a file in a folder that is not the user's can only be written in place."""
    ordinary = not path.exists() or (target.is_file() and os.access(target, os.W_OK) and path.parts[1:2] != ("dev",))
    return ordinary and os.access(target.parent, os.W_OK)
