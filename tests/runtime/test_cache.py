"""The disk cache. A new `Source` stands for a new process."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilekernel as tk
from tilekernel import source
from tilekernel.core.records import Variant
from tilekernel.runtime.cache import Shelf
from tilekernel.source import Source

TEXT = "const C = 1\nkernel k(x: i32[N], out y: i32[N]) { copy y = x + C }"
SCRIPT = f"""
import sys, numpy as np, tilekernel as tk
x = np.zeros(64, np.int32)
assert tk.loads({TEXT!r}, "sim:gfx942").k(x[-x.ctypes.data % 256 // 4 :][:1]).tolist() == [1]
print(sorted({{"mlir", "lark", "llvmlite", "torch", "cupy", "jax", "hip", "cuda"}} & sys.modules.keys()))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEKERNEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Runs the kernel, and says how many times it was compiled."""
    counted = []
    monkeypatch.setattr(Source, "compile", lambda *given, real=Source.compile: counted.append(1) or real(*given))

    def run(text=TEXT, constant=1, schedule=(), preload=True, device="sim:gfx942"):
        counted.clear()
        module = tk.Module(Source(text, "k.tk", [("C", constant)], schedule, preload), device)
        x = np.zeros(128, np.int32)
        assert module.k(x[-x.ctypes.data % 256 // 4 :][:50]).tolist() == [constant] * 50
        return len(counted)

    return run


def test_the_key_is_source_options_target_and_toolchain(compiles, monkeypatch):
    assert [compiles(), compiles()] == [1, 0]
    assert compiles(text=TEXT + "\n") == compiles(constant=2) == compiles(preload=False) == 1
    assert compiles(schedule=[("block", 64)]) == compiles(device="sim:gfx90a") == 1
    assert compiles() == 0
    monkeypatch.setattr(source, "toolchain", lambda: "newer")
    assert compiles() == 1


def test_damaged_entries_are_rebuilt(compiles, folder):
    compiles()
    for damage in (lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])):
        for entry in folder.rglob("*.entry"):
            entry.write_bytes(damage(entry.read_bytes()))
        assert [compiles(), compiles()] == [1, 0]


def test_a_cache_that_cannot_be_written_costs_one_warning(compiles, folder):
    folder.write_text("a file is in the way")
    with pytest.warns(UserWarning, match="cannot write its cache") as caught:
        assert [compiles(), compiles()] == [1, 1]
    assert len(caught) == 1


def test_a_writer_killed_midway_leaves_no_entry(folder, monkeypatch):
    def die(*_):
        seen.append(Shelf("key").names())
        raise KeyboardInterrupt

    seen = []
    monkeypatch.setattr(os, "replace", die)
    with pytest.raises(KeyboardInterrupt):
        Shelf("key").write("name", Variant("gfx942", (), (), b"code", ""))
    assert seen == [[]]


def test_readers_never_see_half_an_entry(folder):
    shelf, variants = Shelf("key"), [Variant("gfx942", (), (), os.urandom(50_000), "") for _ in range(4)]

    def churn(variant):
        return all(shelf.write("name", variant) or shelf.read("name", Variant) in variants for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(churn, variants))


def test_processes_share_a_cache_and_a_warm_one_imports_no_compiler(folder):
    def start():
        return subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, text=True)

    cold = [start(), start()]
    assert any("mlir" in output for output in [process.communicate()[0] for process in cold])
    assert [process.returncode for process in cold] == [0, 0]
    assert start().communicate()[0] == "[]\n"


def test_the_cache_stays_within_its_limit_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setenv("TILEKERNEL_CACHE_SIZE", "400K")
    folder.mkdir()
    (folder / "notes.txt").write_text("not an entry")
    for number in range(60):
        Shelf(number).write("name", Variant("gfx942", (), (), os.urandom(20_000), ""))
        assert Shelf(0).read("name", Variant)
        assert sum(path.stat().st_size for path in folder.rglob("*.entry")) <= 400 << 10
        time.sleep(0.002)  # a file's time is coarse
    kept = [number for number in range(60) if Shelf(number).names()]
    assert len(kept) >= 10 and kept[1] > 30 and 59 in kept
    assert len(list(folder.glob("*/*/*"))) == len(kept) and (folder / "notes.txt").exists()
    monkeypatch.setenv("TILEKERNEL_CACHE_SIZE", "0")
    Shelf(0).write("name", Variant("gfx942", (), (), b"", ""))
    assert not list(folder.rglob("*.entry"))


def test_a_limit_that_is_no_size_costs_a_warning(compiles, monkeypatch):
    monkeypatch.setenv("TILEKERNEL_CACHE_SIZE", "plenty")
    with pytest.warns(UserWarning, match="must be a size such as 500M or 4G, not 'plenty'"):
        assert [compiles(), compiles()] == [1, 0]
