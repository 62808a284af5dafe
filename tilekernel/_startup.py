"""Makes Ctrl-C end `tkc` at once, and quietly. The package imports this first, as its other imports take a while.

Python's own handling would print a traceback during those imports, lose the signal inside a finalizer, and wait for a
GPU that hangs. A program that only imports tilekernel keeps its own.
"""

import os
import signal
import sys
import threading


def _is_tkc() -> bool:
    if sys.argv[:1] == ["-m"]:  # Python is importing the package whose `__main__` it will run
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == __package__
    return bool(sys.argv) and os.path.basename(sys.argv[0]) == "tkc"


def _exit_on_interrupt() -> None:
    """Workers end with their parent, and files are replaced whole, so there is nothing to clean up."""
    os._exit(128 + signal.sigwait({signal.SIGINT}))


if _is_tkc() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # in all later threads too
    threading.Thread(target=_exit_on_interrupt, daemon=True).start()
