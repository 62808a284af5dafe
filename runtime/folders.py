"""Where tilekernel keeps a user's files."""

import os
from pathlib import Path

from tilekernel.runtime.forking import EXCLUSIVE


def cache_folder() -> Path | None:
    return _folder("TILEKERNEL_CACHE", "user_cache_path", "")


def tuning_folder() -> Path | None:
    return _folder("TILEKERNEL_TUNING", "user_data_path", "tuning")


def _folder(variable: str, usual_place: str, subfolder: str) -> Path | None:
    """The one that `variable` names, else the system's usual one. `None` if that takes a home, and there is none."""
    try:
        if chosen := os.environ.get(variable):
            return Path(chosen).expanduser()
        with EXCLUSIVE:
            import platformdirs  # which an install for bundles alone lacks

        usual = Path(getattr(platformdirs, usual_place)("tilekernel"), subfolder)
    except RuntimeError:
        return None
    return usual if usual.is_absolute() else None  # older releases of platformdirs leave the `~` in
