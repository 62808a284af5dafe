"""Configuration for `lit tests/lit`. `tests/test_lit.py` runs the same files under pytest."""

import atexit
import os
import shutil
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

import lit.formats

config = globals()["config"]  # lit puts it there
config.name = "tilekernel"
config.suffixes = [".tk", ".mlir"]
config.excludes = ["Inputs"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = tempfile.mkdtemp(prefix="tilekernel-lit-")
atexit.register(shutil.rmtree, config.test_exec_root, ignore_errors=True)

llvm_tools = Path(find_spec("llvm").submodule_search_locations[0], "bin")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), str(llvm_tools), os.environ["PATH"]])
config.environment["TILEKERNEL_CHECK_CODE"] = "1"
config.environment["TILEKERNEL_CACHE"] = str(Path(config.test_exec_root, "cache"))
