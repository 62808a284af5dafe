"""The disk cache. It only saves time: an entry that cannot be read is rebuilt, and one that cannot be written is lost.

An entry is a file that is never changed, only replaced whole, so processes need no locks. Past a size limit, the
entries that were used longest ago are evicted.
"""

import glob
import hashlib
import json
import os
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tilekernel.core.spelling import bytes_spelled
from tilekernel.runtime import storage
from tilekernel.runtime.folders import cache_folder
from tilekernel.runtime.storage import Record

_LAYOUT = "v1"  # of the folder. Keys name the toolchain, so entries of any format can share it
_SUFFIX = ".entry"
_USUAL_LIMIT = 1 << 30
_PAGE = 4096  # a file takes a whole number of these on a disk
_SLACK = 0.1  # the share of the limit that is written between two evictions


def digest(key: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]


class Shelf:
    """The entries that share a key."""

    def __init__(self, *key: Any) -> None:
        name, self._root = digest(key), cache_folder()
        self._folder = self._root and self._root / _LAYOUT / name[:2] / name[2:]

    def names(self) -> list[str]:
        if self._folder is None:
            return []
        return sorted(path.stem for path in _matching(self._folder, f"*{_SUFFIX}"))

    def read(self, name: str, kind: type[Record]) -> Record | None:
        if self._folder is None:
            return None
        path, record = self._folder / f"{name}{_SUFFIX}", None
        with suppress(OSError):
            try:
                record = storage.loads(kind, path.read_bytes())
                os.utime(path)  # eviction goes by the last use
            except storage.FormatError:
                path.unlink()
        return record

    def write(self, name: str, record: Any) -> None:
        if self._root is None or self._folder is None:
            _warn_once("tilekernel has no home folder for its cache; set TILEKERNEL_CACHE")
            return
        data = storage.dumps(record)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # another process has just evicted or deleted the folder
                storage.write_atomically(self._folder / f"{name}{_SUFFIX}", data)
                _count_written(self._root, len(data))
        except OSError as error:
            _warn_once(f"tilekernel cannot write its cache in {self._root} ({error.strerror}); set TILEKERNEL_CACHE")


def _size_limit() -> int:
    text = os.environ.get("TILEKERNEL_CACHE_SIZE")
    limit = bytes_spelled(text) if text else _USUAL_LIMIT
    if limit is None:
        _warn_once(f"TILEKERNEL_CACHE_SIZE is ignored: it must be a size such as 500M or 4G, not {text!r}")
        return _USUAL_LIMIT
    return limit


def _pages(nbytes: int) -> int:
    """That an entry takes, with one for its folder."""
    return -(-nbytes // _PAGE) + 1


def _count_written(root: Path, nbytes: int) -> None:
    """Evicts only now and then, as that looks at every entry. All processes append a byte for each page to one file."""
    limit = _size_limit() // _PAGE
    tally = root / _LAYOUT / f"written-{limit}"
    is_new = not tally.exists()  # so the cache may have grown under another limit, or under none
    with tally.open("ab") as file:
        file.write(bytes(_pages(nbytes)))
        if is_new or file.tell() > limit * _SLACK:
            file.truncate(0)
            _evict(root, limit * (1 - _SLACK))


def _evict(root: Path, pages: float) -> None:
    """Keeps the entries that were used last, as far as they fit. What killed writers have left counts among them."""
    files = []
    for path in _matching(root, f"v[0-9]*/[0-9a-f][0-9a-f]/{'[0-9a-f]' * 30}/*"):
        with suppress(OSError):
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        pages -= _pages(size)
        if pages < 0:
            with suppress(OSError):
                path.unlink()
                path.parent.rmdir()  # each only if it is empty
                path.parent.parent.rmdir()


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.glob`, this passes over folders that another process deletes meanwhile."""
    return [folder / name for name in glob.glob(pattern, root_dir=folder, include_hidden=True)]


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)
