"""The stored results of tuning. They cost a GPU's time to make, so they are the user's data and not a cache.

Each is a small JSON file of its own, replaced whole, so tuners and readers need no locks.
"""

import json
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tilekernel.core.errors import Error
from tilekernel.core.schedule import KEYS, Clauses, ScheduleValue
from tilekernel.runtime.folders import tuning_folder
from tilekernel.runtime.storage import write_atomically
from tilekernel.tuning.identity import file_name, file_stem

FORMAT = "tilekernel tuning"
VERSION = 1
# A promise can lose updates, and `reduce = atomic` gives up the same bits on every run: both are the user's to choose.
NEVER_TUNED = frozenset({"reduce", *(name for name, key in KEYS.items() if key.promise)})


class UnusableFile(Error):
    pass


class DamagedFile(UnusableFile):
    """Unlike one that is newer or unreadable, it holds nothing that replacing it would lose."""


def path_of(owner: Mapping[str, Any]) -> Path:
    """`owner` is an `identity`."""
    if (folder := tuning_folder()) is None:
        raise Error("there is no home folder to keep tuned schedules in: set TILEKERNEL_TUNING, or pass --no-store")
    return folder / file_name(owner)


def stored_owners(kernel: str) -> Iterator[Any]:
    """What the files with a kernel's name say that they are for. `read_winner` checks the rest."""
    folder = tuning_folder()
    for path in sorted(folder.glob(f"{file_stem(kernel)}-*.json")) if folder else ():
        try:
            yield json.loads(path.read_text(encoding="utf-8-sig"))["for"]
        except (OSError, LookupError, RecursionError, TypeError, ValueError):
            warnings.warn(f"{path} is left out, as it cannot be read; `tkc tune` replaces it", stacklevel=1)


def read_winner(owner: Mapping[str, Any]) -> Clauses | None:
    if tuning_folder() is None:
        return None
    path = path_of(owner)
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        if record["format"] != FORMAT or type(version := record["version"]) is not int or version < 1:
            raise ValueError("it is not a tuning file")
        if version > VERSION:
            raise UnusableFile(
                f"{path} has format version {version}, and this tilekernel reads up to {VERSION}: upgrade it"
            )
        if record["for"] != owner:
            raise ValueError("it is not for the kernel, device and shapes that its name says")
        settings = {(_site(c["site"]), key): _value(key, v) for c in record["clauses"] for key, v in c["with"].items()}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UnusableFile(f"cannot read {path}: {error.strerror}") from None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DamagedFile(f"{path} is damaged ({reason}); `tkc tune` replaces it") from None
    return tuple((site, key, value) for (site, key), value in sorted(settings.items()))


def write_winner(owner: Mapping[str, Any], clauses: Clauses, measured: Mapping[str, Any]) -> Path:
    """`measured` is for people to read."""
    listed = [
        {"site": site, "with": {key: value for at, key, value in clauses if at == site}}
        for site in sorted({site for site, _, _ in clauses})
    ]
    record = {"format": FORMAT, "version": VERSION, "for": owner, "clauses": listed, "measured": measured}
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in record.items())
    path = path_of(owner)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, f"{{\n{lines}\n}}\n".encode())
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}; TILEKERNEL_TUNING names another folder") from None
    return path


def _site(site: object) -> int:
    if type(site) is not int or site < 0:
        raise ValueError(f"{site!r} is not the number of a site")
    return site


def _value(key: str, value: object) -> ScheduleValue:
    if key in NEVER_TUNED:
        raise ValueError(f"it sets `{key}`, which only the user may")
    if isinstance(value, list) and all(type(number) is int for number in value):
        return tuple(value)
    if isinstance(value, str) or type(value) is int:
        return value
    raise ValueError(f"`{key}` cannot be {value!r}")
