"""How calls find stored winners, and what they do with one that is wrong."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilekernel as tk
from tilekernel import source as source_module
from tilekernel.compiler.clauses import sites
from tilekernel.core.records import Launch
from tilekernel.runtime.devices import open_device
from tilekernel.source import Source
from tilekernel.tuning.identity import file_name

HERE = Path(__file__).parent
TEXT = (HERE / "version1.tk").read_text()
(FIXTURE,) = (HERE / "version1").iterdir()  # never regenerate it: it stands for the files that users have
DEVICE = "sim:gfx942"
X = np.arange(6 * 40, dtype=np.float32).reshape(6, 40)
TUNED_BLOCK = 192


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEKERNEL_TUNING", str(tmp_path))
    return Path(shutil.copy(FIXTURE, tmp_path))


def block_of(text=TEXT, x=X, **options):
    """Of the launch that a call makes."""
    kernel = tk.loads(text, DEVICE, **options).flip
    assert np.array_equal(kernel(x), x[::-1])
    (call,) = kernel._calls.values()
    plan = call.plan([0, 0])
    return next(step.block for step in plan.variant.steps if isinstance(step, Launch))


def name_for(text=TEXT, device=DEVICE, defines=None, schedule=None, **facts):
    source = Source.of(text, "any.tk", defines, schedule)
    example = source.typical_example("flip", "gfx942", {"M": 6, "N": 40, **facts})
    return file_name(source.tuning_identity("flip", open_device(device), example))


def test_a_version_1_file_is_used_by_any_later_compiler(stored, monkeypatch):
    monkeypatch.setattr(source_module, "toolchain", lambda: "a later one")
    assert block_of(filename="upgraded.tk") == TUNED_BLOCK


def test_a_warm_call_reads_no_file(stored):
    kernel = tk.loads(TEXT, DEVICE).flip
    kernel(X, dst=(dst := np.empty_like(X)))
    stored.write_text("damaged")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source_module, "read_winner", None)
        assert np.array_equal(kernel(X, dst=dst), X[::-1])


def test_a_new_process_finds_it_without_the_compiler(stored):
    assert block_of() == TUNED_BLOCK
    script = f"""
import sys, numpy as np, tilekernel as tk
kernel = tk.loads({TEXT!r}, {DEVICE!r}).flip
kernel(np.ones((6, 40), np.float32))
(call,) = kernel._calls.values()
print(call.plan([0, 0]).variant.steps[-1].block, sys.modules.keys() & {{"mlir", "lark", "tqdm"}})
"""
    done = subprocess.run([sys.executable, "-c", script], env=os.environ, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [str(TUNED_BLOCK), "set()"]


def test_what_the_user_says_wins(stored):
    assert block_of(schedule={"block": 64}) == 64
    assert block_of(TEXT.replace("[::-1]", "[::-1] with block = 128")) == 128


def test_clauses_fill_only_what_is_left_open():
    text = """kernel k(a: f32[N], out b: f32[N]) {
      copy b = a with groups = 3, cache = keep
      grid i in 0:N:64 with via = vector {
        if N > 5 { for j in 0:2 { copy b[i:+64] = a[i:+64] } }
      }
    }"""
    settings = {"occupancy": 2, "load_cache": "stream", "block": 64, "order": "grouped"}
    clauses = (*((0, *each) for each in settings.items()), (1, "block", 64), (2, "stages", 2), (2, "via", "async"))
    kernel = Source.of(text, "k.tk", schedule={"order": "random"}).tuned("k", clauses).program.kernels["k"]
    statement, grid, loop = sites(kernel)
    assert statement.schedule == {
        "groups": 3,
        "load_cache": "keep",
        "store_cache": "keep",
        "block": 64,
        "order": "random",
    }
    assert (grid.schedule["block"], loop.schedule, loop.body[0].schedule) == (64, {"stages": 2}, {"via": "vector"})


@pytest.mark.parametrize(
    "change",
    [
        {"text": "# about it }\n" + TEXT.replace("  copy", "\tcopy # {\n").replace("::-1]", " : :-1];")},
        {"text": "const kernel = (1)\nkernel other(out a: T[4]) { copy a = 0 }\n" + TEXT},
        {"text": TEXT.replace("UNUSED = 3", "UNUSED = 4")},
        {"text": TEXT.replace("f32", "u8"), "defines": {"T": "f32"}},
        {"M": 8, "N": 64},
        {"src.stride0": 400, "src.misalignment": 4},
    ],
)
def test_these_share_a_winner(change):
    assert name_for(**change) == FIXTURE.name


@pytest.mark.parametrize(
    "change",
    [
        {"text": TEXT.replace("::-1", ":, ::-1")},
        {"defines": {"T": "i32"}},
        {"schedule": {"via": "vector"}},
        {"device": "sim:gfx950"},
        {"M": 9},
        {"N": 41},
        {"src.misalignment": 1},
        {"src.stride0": 1, "src.stride1": 8},
    ],
)
def test_these_do_not(change):
    assert name_for(**change) != FIXTURE.name


def test_an_override_is_the_same_from_python_and_the_command_line():
    assert name_for(schedule={"tile": [8, 8], "block": 64}) == name_for(schedule={"block": "64", "tile": "8,8"})


def edited(**changes):
    return json.dumps(json.loads(FIXTURE.read_text()) | changes).encode()


def with_clause(site=0, **settings):
    return edited(clauses=[{"site": site, "with": settings}])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged"),
        (FIXTURE.read_bytes()[:-30], "is damaged"),
        (b"\xff\xfe\x00", "is damaged"),
        (b"[]", "is damaged"),
        (b"[" * 100_000, "is damaged"),
        (b"{}", "it lacks 'format'"),
        (edited(version=2, clauses="of a new kind"), "version 2, and this tilekernel reads up to 1: upgrade it"),
        (edited(**{"for": {}}), "not for the kernel, device and shapes"),
        (with_clause(block=1.5), "`block` cannot be 1.5"),
        (with_clause(scope="workgroup"), "`scope`, which only the user may"),
        (with_clause(block=5000), "does not compile .*from 1 to 1024"),
        (with_clause(retired=1), "does not compile .*no schedule key `retired`"),
        (with_clause(via="tdm"), "does not compile .*gfx942"),
        (with_clause(site=1, block=64), "does not compile .*site 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_gives_a_warning_and_the_default(stored, content, message):
    stored.write_bytes(content)
    with pytest.warns(UserWarning, match=f"flip runs untuned, as .*{stored.name}.*{message}"):
        assert block_of() != TUNED_BLOCK
    assert stored.read_bytes() == content


def test_a_file_as_an_editor_saves_it(stored):
    stored.write_bytes(b"\xef\xbb\xbf" + FIXTURE.read_bytes().replace(b"\n", b"\r\n"))
    assert block_of() == TUNED_BLOCK
