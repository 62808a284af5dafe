"""Child processes that stay up, answer each pickled request with a pickled reply, and never outlive their parent."""

import atexit
import fcntl
import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tilekernel.core.errors import CompileError, Error

Result = TypeVar("Result")

PICKLE_FRAMES = 10000  # pickling recurses through the deepest expression that a source may have
_SECONDS_TO_DIE = 10  # a process that is stuck in a GPU's driver may never
_QUOTED_BYTES = 2000


class WorkerDied(CompileError):
    """A worker ended without a reply. `reason` holds its last words, or how it ended."""

    reason = ""


class Worker:
    """Runs `script`, a path from this folder. Errors call it `name`."""

    def __init__(self, name: str, script: str) -> None:
        self.name = name
        self._log = os.fdopen(os.memfd_create("log"), "w+b")  # not on a disk, which may be full
        watched, self._lifeline = os.pipe()
        search_path = [*filter(None, sys.path), str(Path(__file__).parents[2])]
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).parent / script)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
                pass_fds=[watched],
                start_new_session=True,  # Ctrl-C is for the user's program to handle
            )
            _kill_at_hangup(watched, self.process.pid)
        finally:
            os.close(watched)
        _running.add(self)

    def usable(self) -> bool:
        """Whether it can take a request. One that has died is cleaned up."""
        if self in _running and self.process.poll() is not None:
            self.stop()
        return self in _running

    def stop(self) -> None:
        try:
            _running.remove(self)
        except KeyError:
            return
        self.process.kill()
        os.close(self._lifeline)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_DIE)
        for stream in filter(None, (self.process.stdin, self.process.stdout, self._log)):
            with suppress(OSError):
                stream.close()

    def ask(self, *request: Any, timeout: float | None = None) -> Any:
        """Raises `TimeoutError`, and stops the worker, if no reply has begun after `timeout` seconds."""
        assert self.process.stdin and self.process.stdout
        try:
            try:
                pickle.dump(request, self.process.stdin)
                self.process.stdin.flush()
                if timeout is not None and not select.select([self.process.stdout], [], [], timeout)[0]:
                    raise TimeoutError
                return pickle.load(self.process.stdout)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                raise self._death() from None
        except BaseException:
            self.stop()  # a late reply must not answer the next request
            raise

    def _death(self) -> WorkerDied:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_DIE)
        self._log.seek(0)
        status, words = self.process.returncode or 0, self._log.read()[-_QUOTED_BYTES:].decode(errors="replace").strip()
        if status in (-signal.SIGKILL, -signal.SIGTERM):
            reason = "it was killed, perhaps for lack of memory"
            error = WorkerDied(f"{self.name} failed: {reason}")
        else:
            ending = signal.strsignal(-status) if status < 0 else f"status {status}"
            reason = "it did not finish" if status == -signal.SIGVTALRM else words or str(ending)
            error = WorkerDied(f"{self.name} failed, which is a fault in tilekernel: {reason}")
        error.reason = reason
        return error


class FunctionWorker:
    """Calls functions in a worker, which starts at the first call and again whenever it has ended."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._worker: Worker | None = None

    def call(self, function: Callable[..., Result], *arguments: Any, timeout: float | None = None) -> Result:
        if self._worker is None or not self._worker.usable():
            self._worker = Worker(self._name, Path(__file__).name)
        reply: Result = self._worker.ask(function, *arguments, timeout=timeout)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        if self._worker:
            self._worker.stop()


def _kill_at_hangup(pipe: int, group: int) -> None:
    """Has Linux kill a process group when the other end of `pipe` closes, as it does however this process ends.

    `PR_SET_PDEATHSIG` would not do: it fires when the thread that started the worker ends.
    """
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _stop_all() -> None:
    for worker in list(_running):
        worker.stop()


def _disown_all() -> None:
    """A forked child leaves its parent's workers alone, and must not keep them alive."""
    while _running:
        os.close(_running.pop()._lifeline)


_running: set[Worker] = set()
atexit.register(_stop_all)
os.register_at_fork(after_in_child=_disown_all)


def _serve_calls() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.setrecursionlimit(PICKLE_FRAMES)
    while requests.peek(1):
        try:
            function, *arguments = pickle.load(requests)
            reply = function(*arguments)
        except (Error, ImportError, MemoryError, OSError) as error:
            reply = error
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve_calls()
