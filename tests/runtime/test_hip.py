"""The HIP device, with no AMD GPU."""

import os
import shutil
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import pytest

pytest.importorskip("hip")
FOLDER = Path(__file__).parent / "hip_standin"


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("building the stand-in needs gcc")
    library = tmp_path_factory.mktemp("rocm") / "lib" / "libamdhip64.so"
    library.parent.mkdir()
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, FOLDER / "libamdhip64.c"], check=True)
    return library


def python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ROCM_")}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def test_scenarios_over_the_stand_in(standin):
    options = ["-q", "-p", "no:cacheprovider", "-W", "error::pytest.PytestUnraisableExceptionWarning"]
    done = python("-m", "pytest", *options, FOLDER / "scenarios.py", STANDIN=standin)
    assert done.returncode == 0, done.stdout + done.stderr


def test_rocm_without_a_gpu_says_so(standin):
    done = python("-m", "tilekernel", "devices", ROCM_PATH=standin.parent.parent, STANDIN_NO_GPU=1)
    assert "none: ROCm found no usable AMD GPU (hipErrorNoDevice)" in done.stdout


CALL = """
import numpy as np, tilekernel as tk
kernel = tk.loads("kernel k(out y: i32[4]) { copy y = 1 }", "hip").k
"""


def refusal(script, **variables):
    """The `LaunchError` that a call on the GPU gives, after `script`."""
    done = python("-c", f"{CALL}\n{script}\ntry: kernel()\nexcept tk.LaunchError as error: print(error)", **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_old_rocm_is_refused_by_its_version(standin):
    old = {"ROCM_PATH": standin.parent.parent, "STANDIN_VERSION": 60140093}
    assert f"{standin} is of ROCm 6.1, and tilekernel needs ROCm 6.2 or later" in refusal("", **old)


def test_an_unsupported_gpu_is_named_as_the_cause(standin, tmp_path):
    Path(tmp_path, "k.tk").write_text("kernel k(out y: i32[4]) { copy y = 1 }")
    script = f"""
import sys
from tilekernel.cli import main
sys.stderr = sys.stdout
for command in ("run", "bench", "tune", "explain"):
    assert main([command, "{tmp_path}/k.tk", "--device", "hip"]) == 1
assert main(["selftest", "--device", "hip"]) == main(["transfer", "--device", "hip"]) == 1
assert main(["run", "{tmp_path}/k.tk"]) == 0
tk.load("{tmp_path}/k.tk").k()
assert main(["compile", "{tmp_path}/k.tk", "--no-family", "-o", "{tmp_path}/k.tkb"]) == 0
try: tk.load("{tmp_path}/k.tkb", "hip").k()
except tk.LaunchError as error: print(error)
"""
    said = refusal(script, ROCM_PATH=standin.parent.parent, STANDIN_CHIP="gfx1030")
    assert said.count("(Stand-in GPU) is a gfx1030, and tilekernel does not support that GPU; it supports gfx90a") == 10


def test_an_early_gfx1250_is_told_what_to_set(standin):
    said = refusal("", ROCM_PATH=standin.parent.parent, STANDIN_CHIP="gfx1250-strict")
    assert "hip:0 is a gfx1250-strict, and ROCm refused code for gfx1250" in said
    assert "HSA_DISABLE_GFX12_STRICT=1" in said


def test_a_bundle_of_clusters_is_launched_like_any_other(standin, tmp_path):
    text = """kernel k(a: f16[64, 64], out c: f32[64, 64]) {
      gemm c = a @ a with tile = [32, 32, 32], split = tiles, cluster = 4
    }"""
    Path(tmp_path, "k.tk").write_text(text)
    script = f"""
import ctypes, numpy as np, tilekernel as tk
from tilekernel.cli import main
from tilekernel.runtime.hip import HipDevice
assert main(["compile", "{tmp_path}/k.tk", "--target", "gfx1250", "--no-family", "-o", "{tmp_path}/k.tkb"]) == 0
def watch(self, variant, launch, load=HipDevice.load):
    print("cluster", launch.cluster, b".cluster_dims\\x93\\x04\\x01\\x01" in variant.code)
    return load(self, variant, launch)
HipDevice.load = watch
tk.load("{tmp_path}/k.tkb", "hip").k(np.zeros((64, 64), np.float16))
print("launches", ctypes.c_int.in_dll(ctypes.CDLL("{standin}"), "standin_launches").value)
"""
    done = python("-c", script, ROCM_PATH=standin.parent.parent, STANDIN_CHIP="gfx1250")
    assert done.stdout.endswith("cluster 4 True\nlaunches 1\n"), done.stdout + done.stderr


def test_pytorchs_runtime_is_taken_before_pytorch_is_imported(standin, tmp_path):
    own = tmp_path / "torch" / "lib" / "libamdhip64.so.7"
    own.parent.mkdir(parents=True)
    shutil.copy(standin, own)
    (tmp_path / "torch" / "__init__.py").write_text(f"import ctypes; ctypes.CDLL('{own}')")
    script = f"""
import sys; sys.path.insert(0, "{tmp_path}")
from tilekernel.runtime.devices import open_device
open_device("hip")
assert "torch" not in sys.modules
import torch
print(open_device("hip").driver_version())
"""
    assert python("-c", script, ROCM_PATH=standin.parent.parent).stdout.endswith(f"from {own}\n")


def test_a_second_runtime_is_refused(standin, tmp_path):
    other = shutil.copy(standin, tmp_path)
    (tmp_path / "library.py").write_text(f"import ctypes; ctypes.CDLL('{other}')")
    script = f"import sys; tk.runtime.devices.open_device('hip'); sys.path.append('{tmp_path}'); import library"
    said = refusal(script, ROCM_PATH=standin.parent.parent)
    assert "has loaded two HIP runtimes" in said and str(other) in said and str(standin) in said


@pytest.mark.skipif(Path("/opt/rocm").exists() or bool(find_library("amdhip64")), reason="ROCm is installed")
def test_missing_rocm_says_so():
    from tilekernel import LaunchError
    from tilekernel.runtime.devices import open_device

    with pytest.raises(LaunchError, match="libamdhip64 was not found: install ROCm, or set ROCM_PATH"):
        open_device("hip")
