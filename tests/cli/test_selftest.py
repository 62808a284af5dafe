"""`tkc selftest`."""

import pytest

from tilekernel.cli import main
from tilekernel.cli.selftest.cases import cases_for
from tilekernel.cli.selftest.pytorch_peers import pytorch_work, time_pytorch
from tilekernel.compiler.worker import FunctionWorker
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


def selftest(capsys, device, *cases):
    status = main(["selftest", "--device", device, *(f"--case={case}" for case in cases)])
    return status, capsys.readouterr().out


def test_every_case_is_right(request, capsys):
    device = (request.config.getoption("--device") or ["sim:gfx1100"])[0]  # with one engine, it has the fewest cases
    status, report = selftest(capsys, device)
    assert status == 0 and report.endswith(" cases are right\n"), report
    assert device in report and "llvmlite" in report
    assert (" us at " in report) != device.startswith("sim:")


def test_each_failure_is_reported_and_the_rest_still_run(sabotaged, capsys, monkeypatch):
    def call(worker, function, subject, *rest, timeout, patient=FunctionWorker.call):
        hangs = getattr(subject, "kernel", "") == "extremes"  # the others must pass on a busy machine too
        return patient(worker, function, subject, *rest, timeout=timeout / 180 if hangs else timeout)

    monkeypatch.setattr(FunctionWorker, "call", call)
    cases = "functions", "in place", "reorder scatter", "min and max", "pipeline via tdm"
    status, report = selftest(capsys, "sim:gfx1250", *cases)
    crashed, wrong, fault, hung, right, _, total = report.splitlines()[-7:]
    assert crashed.startswith("CRASHED") and crashed.endswith("Memory access fault by GPU")
    assert wrong.startswith("WRONG") and "x differs in 10 of 4900 elements" in wrong
    assert fault.startswith("FAULT") and fault.endswith("an illegal instruction")
    assert hung.startswith("HUNG") and right.split() == ["ok", "grid", "pipeline", "via", "tdm"]
    assert (status, total) == (1, "4 of 5 cases FAILED")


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
