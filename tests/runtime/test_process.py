"""A process that is forked, interrupted or killed, or that has no home or no room, works or says why not."""

import errno
import os
import pwd
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.cli import main
from tilekernel.compiler import isolation, mlir_memory
from tilekernel.compiler.pipeline import emit_stage
from tilekernel.compiler.worker import FunctionWorker
from tilekernel.source import Source

TEXT = "kernel k(x: i32[N], out y: i32[N]) { copy y = x + 1 }"
TKC = [sys.executable, "-m", "tilekernel"]

FORKS = """
import os, signal, threading, numpy as np, tilekernel as tk
from tilekernel.runtime.forking import EXCLUSIVE

def fill(n):
    return tk.loads(f"kernel k(out b: i32[4]) {{ copy b = {n} }}", "sim:gfx942").k()[0]

thread = threading.Thread(target=lambda: [fill(n) for n in range(3)])
thread.start()
while EXCLUSIVE.acquire(blocking=False):  # until the thread is in the compiler
    EXCLUSIVE.release()
if not (child := os.fork()):
    signal.alarm(60)
    raise SystemExit(int(fill(7)))
thread.join()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), fill(8))
"""

BUSY_WORKER = """
import os, time
from tilekernel.compiler.worker import FunctionWorker
worker = FunctionWorker("a worker")
pid = worker.call(os.getpid)
if not (child := os.fork()):  # it outlives its parent, and must not keep the worker alive
    time.sleep(60)
    os._exit(0)
print(pid, child, flush=True)
worker.call(time.sleep, 60)
"""

NO_ROOM = f"""
import resource, signal, sys, numpy as np, tilekernel as tk
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(tk.loads({TEXT!r}, "sim:gfx942").k(np.zeros(2, np.int32)))
from tilekernel.cli import main
sys.exit(main(["compile", "k.tk", "-o", "k.s"]))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEKERNEL_CACHE", str(tmp_path / "cache"))
    Path("k.tk").write_text(TEXT)


def start(*command, **options):
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options)


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def children(pid):
    return [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]


def test_a_child_forked_during_another_threads_first_compile_can_compile():
    assert start(sys.executable, "-c", FORKS).communicate()[0] == "7 8\n"


def test_a_busy_worker_dies_with_its_parent():
    with start(sys.executable, "-c", BUSY_WORKER) as parent:
        worker, forked = map(int, parent.stdout.readline().split())
        parent.kill()
        try:
            assert soon(lambda: has_ended(worker))
        finally:
            os.kill(forked, signal.SIGKILL)


def test_a_killed_worker_is_not_called_our_fault_and_is_replaced():
    with closing(FunctionWorker("a worker")) as worker:
        with pytest.raises(tk.Error, match="a worker failed: it was killed, perhaps for lack of memory"):
            worker.call(signal.raise_signal, signal.SIGKILL)
        assert worker.call(abs, -3) == 3


@pytest.mark.parametrize("moment", ["importing", "working"])
def test_ctrl_c_ends_tkc_and_its_workers_quietly(moment):
    def default_handling():  # a shell has a job in the background ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    tkc = start(*TKC, "selftest", "--device", "sim:gfx942", preexec_fn=default_handling)
    maps = Path(f"/proc/{tkc.pid}/maps")
    assert soon(lambda: "numpy" in maps.read_text() if moment == "importing" else children(tkc.pid))
    workers = children(tkc.pid)
    for _ in range(2):
        tkc.send_signal(signal.SIGINT)
    assert (tkc.communicate()[1], tkc.returncode) == ("", 130)
    assert soon(lambda: all(map(has_ended, workers)))


def test_ctrl_c_waits_for_the_compilers_import(monkeypatch):
    def interrupted_import(name):
        signal.raise_signal(signal.SIGINT)
        imported.append(name)

    imported, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(isolation, "import_module", interrupted_import)
    with pytest.raises(KeyboardInterrupt):
        Source.of(TEXT, "k.tk").compile("k", "gfx942", None)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert imported == ["tilekernel.compiler.pipeline"]


def test_ctrl_c_in_a_walk_over_the_ir_is_not_called_our_fault():
    def interrupt(_):
        raise KeyboardInterrupt

    kernel = Source.of(TEXT, "k.tk").program.kernels["k"]
    with pytest.raises(KeyboardInterrupt):
        emit_stage(kernel, "gfx942", None, "tensors", observe=lambda _, unit: unit.module.walk(interrupt))


def test_no_home_costs_one_warning(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "TILEKERNEL_CACHE", "TILEKERNEL_TUNING"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.warns(UserWarning, match="no home folder for its cache; set TILEKERNEL_CACHE") as caught:
        assert list(tk.loads(TEXT, "sim:gfx942", filename="homeless.tk").k(np.zeros(2, np.int32))) == [1, 1]
    assert len(caught) == 1 and os.listdir() == ["k.tk"]


def test_a_full_disk_leaves_calls_working_and_an_earlier_output_whole():
    Path("k.s").write_text("earlier")
    process = start(sys.executable, "-B", "-c", NO_ROOM)
    printed, errors = process.communicate()
    assert (printed, process.returncode) == ("[1 1]\n", 1)
    assert errors.endswith(f"error: cannot write k.s: {os.strerror(errno.EFBIG)}\n") and "Traceback" not in errors
    assert Path("k.s").read_text() == "earlier" and sorted(os.listdir()) == ["cache", "k.s", "k.tk"]


def test_a_full_standard_output_is_one_error():
    with open("/dev/full", "w") as full:
        process = start(*TKC, "devices", stdout=full)
    assert (process.communicate()[1], process.returncode) == ("error: No space left on device\n", 1)


def test_an_output_keeps_its_link_and_its_mode():
    Path("real.mlir").touch(0o600)
    Path("link.mlir").symlink_to("real.mlir")
    assert main(["compile", "k.tk", "-o", "link.mlir"]) == 0
    assert "tk.kernel" in Path("real.mlir").read_text() and Path("real.mlir").stat().st_mode & 0o777 == 0o600


def test_mlirs_context_is_replaced_and_compiles_the_same(monkeypatch):
    def compiled():
        return Source.of(TEXT, "k.tk").compile("k", "gfx942", None)

    before, first = compiled(), mlir_memory.context()
    monkeypatch.setattr(mlir_memory, "_COMPILES_IN_ONE", 1)
    assert compiled() == before and mlir_memory.context() is not first
