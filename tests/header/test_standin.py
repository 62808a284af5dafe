"""Headers over the stand-in for HIP, with no AMD GPU."""

import os
import sys
from pathlib import Path

import pytest

from header import kit
from tilekernel.runtime.devices import open_device

pytest.importorskip("hip")


@kit.needs_hip_headers
def test_scenarios_over_the_stand_in(tmp_path):
    # Without conftest.py it keeps this session's cache, and with the simulator's units it finds variants there.
    environment = os.environ | {
        "STANDIN": kit.build_standin(tmp_path),
        "STANDIN_UNITS": str(open_device("sim:gfx942").units),
    }
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-W", "error::pytest.PytestUnraisableExceptionWarning"]
    kit.run(sys.executable, "-m", "pytest", *options, Path(__file__).with_name("scenarios.py"), env=environment)
