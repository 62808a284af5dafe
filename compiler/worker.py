"""A child process that stays up, and answers each pickled request with a pickled reply."""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tilekernel.core.errors import CompileError


class Worker:
    """Runs `script`, a path from this folder. Errors call it `name`."""

    def __init__(self, name: str, script: str) -> None:
        self.name = name
        self.owner = os.getpid()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).parent / script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is for the user's program to handle
        )
        atexit.register(self.stop)

    def usable(self) -> bool:
        return self.owner == os.getpid() and self.process.poll() is None

    def stop(self) -> None:
        if self.owner == os.getpid():
            self.process.kill()
            with contextlib.suppress(OSError, ValueError):
                self.process.communicate()
            self.log.close()

    def ask(self, *request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.process.wait()
            self.log.seek(0)
            reason = self.log.read().decode(errors="replace").strip()[-2000:] or f"status {self.process.returncode}"
            if self.process.returncode == -signal.SIGVTALRM:
                reason = "it did not finish"
            raise CompileError(f"{self.name} failed, which is a fault in tilekernel: {reason}") from None
        except BaseException:
            self.stop()  # its late reply must not answer the next request
            raise
