"""`tkc selftest`. This process only reports: workers open the device, so it outlives whatever a kernel does."""

import argparse
import os
import platform
from collections.abc import Iterator
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec

from tilekernel.cli.options import add_device_argument, positive
from tilekernel.cli.selftest.cases import Case, cases_for
from tilekernel.cli.selftest.pytorch_peers import time_pytorch
from tilekernel.cli.selftest.runner import RIGHT, Outcome, Subject, find_subject, run_case
from tilekernel.compiler.worker import FunctionWorker, WorkerDied
from tilekernel.core.errors import Error
from tilekernel.source import COMPILER_PACKAGES, installed_version, own_version, toolchain

_PACKAGES = (*COMPILER_PACKAGES, "numpy", "ml_dtypes", "hip-python", "cuda-bindings", "torch")
_DRIVER_VARIABLES = ("HSA_", "HIP_", "ROCR_", "AMD_", "CUDA_VISIBLE")
_GPU_RUNS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_argument(parser)
    add = parser.add_argument
    add("--case", action="append", metavar="TEXT", help="only those whose names hold this; may be repeated")
    add("--runs", type=positive, help=f"of each case; by default {_GPU_RUNS} on a GPU, and 1 on the simulator")
    add("--timeout", type=positive, default=180, metavar="SECONDS", help="after which a case counts as hung")


def run(options: argparse.Namespace) -> int:
    import_module("tilekernel.compiler.frontend")  # without the compiler, one error serves for all the cases
    with closing(FunctionWorker("the device")) as worker, closing(FunctionWorker("PyTorch")) as pytorch:
        subject = _subject(worker, options)
        cases = _chosen(cases_for(subject.target), options.case)
        runs = options.runs or (_GPU_RUNS if subject.is_gpu else 1)
        print(*_heading(subject, runs), "", sep="\n", flush=True)
        width, failures = max(len(case.label) for case in cases), 0
        for case in cases:
            outcome = _attempt(worker, case, subject.name, runs, options.timeout)
            failures += outcome.verdict != RIGHT
            detail = " ".join(outcome.detail.split())
            if outcome.seconds is not None:
                beside = _beside_pytorch(pytorch, case, subject.name, options.timeout)
                detail = f"{outcome.seconds * 1e6:.1f} us at {case.gpu_sizes}{beside}"
            print(f"{outcome.verdict:<7}  {case.label:<{width}}  {detail}".rstrip(), flush=True)
    print(
        f"\n{failures} of {len(cases)} cases FAILED" if failures else f"\n{len(cases)} of {len(cases)} cases are right"
    )
    return int(failures > 0)


def _subject(worker: FunctionWorker, options: argparse.Namespace) -> Subject:
    try:
        return worker.call(find_subject, options.device, timeout=max(options.timeout, 60))
    except TimeoutError:
        raise Error("the GPU's driver hung as it started") from None
    except WorkerDied as death:
        raise Error(f"the GPU's driver crashed as it started: {death.reason}") from None


def _chosen(cases: list[Case], texts: list[str] | None) -> list[Case]:
    for text in texts or ():
        if not any(text in case.label for case in cases):
            raise Error(f"no case has {text!r} in its name; there are {', '.join(case.label for case in cases)}")
    return [case for case in cases if not texts or any(text in case.label for text in texts)]


def _heading(subject: Subject, runs: int) -> Iterator[str]:
    packages = (f"{name} {version}" for name in _PACKAGES if (version := installed_version(name)))
    variables = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(_DRIVER_VARIABLES)]
    rows = {
        "tilekernel": [f"{own_version()}, compiler {toolchain()[:12]}"],
        "device": subject.lines,
        "system": [f"{platform.platform()}, Python {platform.python_version()}"],
        "packages": [", ".join(packages)],
        "variables": variables,
        "runs": [f"{runs} of each case"],
    }
    for name, lines in rows.items():
        yield from (f"{'' if number else name:<12}{line}" for number, line in enumerate(lines))


def _attempt(worker: FunctionWorker, case: Case, device: str, runs: int, timeout: int) -> Outcome:
    try:
        outcome = worker.call(run_case, case, device, runs, timeout=timeout)
    except TimeoutError:
        outcome = Outcome("HUNG", f"no answer after {timeout} s")
    except WorkerDied as death:
        outcome = Outcome("CRASHED", death.reason[-300:])
    except MemoryError:
        outcome = Outcome("FAULT", "out of host memory")
    if outcome.verdict != RIGHT:
        worker.close()  # after a fault a driver refuses all work, and a wrong kernel may have left scratch dirty
    return outcome


def _beside_pytorch(worker: FunctionWorker, case: Case, device: str, timeout: int) -> str:
    if not find_spec("torch"):
        return ""
    try:
        answer = worker.call(time_pytorch, case, device, timeout=timeout)
    except (Error, ImportError, OSError) as error:
        reason = error.reason if isinstance(error, WorkerDied) else repr(error)
        answer = f"failed: {reason.splitlines()[-1]}"
    return f"; PyTorch {answer}" if isinstance(answer, str) else f"; PyTorch {answer * 1e6:.1f} us"
