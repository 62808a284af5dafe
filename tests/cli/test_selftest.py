"""`tkc selftest`."""

import pytest

from tilekernel.cli import main
from tilekernel.cli.selftest.cases import cases_for
from tilekernel.cli.selftest.pytorch_peers import pytorch_work, time_pytorch
from tilekernel.passes.targets.table import TARGETS

# Python runs this as a worker starts. It spoils the compiler for four kernels, each in its own way.
SABOTAGE = """
import os, sys, time
from tilekernel.core.errors import LaunchError
from tilekernel.source import Source

def compile(source, name, *rest, honest=Source.compile):
    if name == "activate":
        os.write(2, b"Memory access fault by GPU")
        os.abort()
    if name == "scatter":
        raise LaunchError("an illegal instruction")
    if name == "extremes":
        time.sleep(600)
    text = source.text.replace("x[j, i] = x[i, j]", "x[j, i] = where(i + j == 9, x[j, i], x[i, j])")
    return honest(Source.of(text, source.filename, source.defines, source.schedule), name, *rest)

if sys.orig_argv[-1].endswith("/worker.py"):
    Source.compile = compile
"""


@pytest.fixture
def sabotaged(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    monkeypatch.syspath_prepend(tmp_path)


def selftest(capsys, device, *cases, timeout=180):
    status = main(["selftest", "--device", device, f"--timeout={timeout}", *(f"--case={case}" for case in cases)])
    return status, capsys.readouterr().out


def test_every_case_is_right(one_device, capsys):
    status, report = selftest(capsys, one_device)
    assert status == 0 and report.endswith(" cases are right\n"), report
    assert one_device in report and "llvmlite" in report
    assert (" us at " in report) != one_device.startswith("sim:")


def test_each_failure_is_reported_and_the_rest_still_run(sabotaged, capsys):
    status, report = selftest(capsys, "sim:gfx942", "functions", "in place", "reorder scatter", "atomic i32")
    crashed, wrong, fault, right, _, total = report.splitlines()[-6:]
    assert crashed.startswith("CRASHED") and crashed.endswith("Memory access fault by GPU")
    assert wrong.startswith("WRONG") and "x differs in 10 of 4900 elements" in wrong
    assert fault.startswith("FAULT") and fault.endswith("an illegal instruction")
    assert right.startswith("ok") and (status, total) == (1, "3 of 4 cases FAILED")


def test_a_hang_is_reported_and_the_rest_still_run(sabotaged, capsys):
    status, report = selftest(capsys, "sim:gfx942", "min and max", "timed copy", timeout=1)
    hung, following = report.splitlines()[-4:-2]
    assert status == 1 and hung.startswith("HUNG") and "timed copy" in following


@pytest.mark.parametrize("target", TARGETS)
def test_each_engine_has_each_kind_of_copy(target):
    cases, engines = cases_for(target), TARGETS[target].engines
    for kind in ("copy", "reorder", "gemm", "grid"):
        used = {case.via for case in cases if case.name.startswith(kind)}
        assert used == {"", *engines} or (used, engines) == ({""}, ("vector",))


def test_pytorch_does_each_timed_case():
    torch = pytest.importorskip("torch")
    timed = [case for case in cases_for("gfx942") if case.timed]
    results = [pytorch_work(torch, case, case.simulator_sizes, "cpu")() for case in timed]
    assert [tuple(result.shape) for result in results] == [(64, 256), (256, 64), (128, 128), (8, 64)]
    assert torch.version.hip or time_pytorch(timed[0], "hip:0") == "is not built for hip:0"
