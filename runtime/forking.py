"""Keeps a forked child from inheriting a lock that another thread held, and that nobody would ever release."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

# Held while the compiler runs, as it is not thread-safe, and during late imports. A fork waits for it, so the child
# finds both whole.
EXCLUSIVE = threading.RLock()
os.register_at_fork(before=EXCLUSIVE.acquire, after_in_parent=EXCLUSIVE.release, after_in_child=EXCLUSIVE.release)


class cached_property(Generic[Value]):
    """As `functools.cached_property` from Python 3.12 on. In 3.11 that holds one lock for all instances."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
