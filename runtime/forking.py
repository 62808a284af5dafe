"""Keeps a forked child from inheriting a lock that another thread held, and that nobody would ever release."""

import os
import threading

# Held while the compiler runs, as it is not thread-safe, and during late imports. A fork waits for it, so the child
# finds both whole.
EXCLUSIVE = threading.RLock()
os.register_at_fork(before=EXCLUSIVE.acquire, after_in_parent=EXCLUSIVE.release, after_in_child=EXCLUSIVE.release)
