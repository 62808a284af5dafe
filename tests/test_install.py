"""The package works when installed away from the checkout, where its linked folders must have become real ones."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
OFFLINE = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *OFFLINE], check=True, capture_output=True)


def from_wheel(folder):
    litter = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    pip("wheel", shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=litter), "--wheel-dir", folder)
    return next(folder.glob("tilekernel-*.whl"))


def from_git(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_tkc_runs_from_an_installed_copy(package, tmp_path):
    site = tmp_path / "site"
    pip("install", "--no-compile", "--target", site, package(tmp_path))
    assert sorted(path.name.partition("-")[0] for path in site.iterdir()) == ["bin", "tilekernel", "tilekernel"]
    shutil.copy(ROOT / "examples" / "transpose.tk", tmp_path)
    matrix = np.arange(35, dtype=np.float32).reshape(5, 7)
    np.save(tmp_path / "src.npy", matrix)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "TILEKERNEL_CACHE": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert python("-c", "import tilekernel.passes as p; print(p.__file__)").startswith(str(site))
    assert "tk_run(" in python("-c", "from tilekernel.header.sources import runtime_text; print(runtime_text())")
    run = [site / "bin" / "tkc", "run", "transpose.tk", "--kernel", "transpose", "--device", "sim:gfx942"]
    python(*run, "src=src.npy", "--out", "results")
    assert np.array_equal(np.load(tmp_path / "results" / "dst.npy"), matrix.T)
    assert "sim:gfx942" in python(*run)


def test_the_small_install_is_printed_with_the_versions_that_the_package_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    printed = re.findall(r"'([\w-]+[>=]=\S+)'", (ROOT / "docs" / "bundles.md").read_text())
    assert len(printed) == 4 and set(printed) <= {*project["dependencies"], *project["optional-dependencies"]["cuda"]}


def test_without_the_compiler_each_command_works_or_says_that_it_needs_it():
    script = """
import sys
sys.modules.update(dict.fromkeys(["mlir", "lark", "llvmlite", "ziglang", "platformdirs", "tqdm"]))
from tilekernel.cli import main
for command in ("compile", "run", "bench", "tune", "explain", "opt"):
    assert main([command, "examples/transpose.tk"]) == 1
assert main(["transfer"]) == main(["selftest"]) == 1
assert main(["devices"]) == main(["streamk", "512", "512", "512", "--cus", "8"]) == 0
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TILEKERNEL_")}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("needs the compiler") == 8, done.stderr
