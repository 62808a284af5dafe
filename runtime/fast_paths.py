"""Keeps the functions that warm calls run, and finds the one for a call."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tilekernel.runtime.call import FastPath

_SHAPES_KEPT = 1024
_PATHS_FOR_SHAPES = 4  # more would take longer to try than an ordinary call takes


class FastPaths:
    """Callers try `last` themselves, as one more frame would be felt, and then `run`."""

    def __init__(self) -> None:
        self.last: FastPath = lambda *_: NotImplemented
        self._by_shapes: dict[Hashable, tuple[FastPath, ...]] = {}

    def run(self, positional: Sequence[Any], keywords: Mapping[str, Any], stream: int | None) -> Any:
        """Gives the call's result, or `NotImplemented` if no path takes it."""
        for path in self._by_shapes.get(_shapes(positional, keywords), ()):
            if (result := path(positional, keywords, stream)) is not NotImplemented:
                self.last = path
                return result
        return NotImplemented

    def add(self, write: Callable[..., FastPath], positional: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        """Writes a path for arguments that a call has just run on. `write` is its `fast_path`."""
        shapes = _shapes(positional, keywords)
        if len(paths := self._by_shapes.get(shapes, ())) < _PATHS_FOR_SHAPES:
            if len(self._by_shapes) >= _SHAPES_KEPT:
                self._by_shapes.clear()
            self.last = write(positional, keywords)
            self._by_shapes[shapes] = (*paths, self.last)


def _shapes(positional: Sequence[Any], keywords: Mapping[str, Any]) -> Hashable:
    """A hash of the shapes and the integers. It only narrows the search, since each path checks all for itself."""
    arguments = (*positional, *keywords.values()) if keywords else positional
    try:
        return hash(tuple([each if type(each) is int else getattr(each, "shape", None) for each in arguments]))
    except Exception:  # the ordinary call names the argument
        return None
