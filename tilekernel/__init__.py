"""A kernel compiler for AMD GPUs.

import tilekernel as tk

module = tk.load("linear.tk")
y = module.linear(x, w, bias)
"""

from tilekernel import _startup, ops  # noqa: F401
from tilekernel.bundling.saving import save
from tilekernel.core.errors import CompileError, Error, LaunchError
from tilekernel.kernel import Kernel
from tilekernel.module import Module, load, loads
from tilekernel.runtime.timing import time_on_device
from tilekernel.torch_ops import register_torch_op

__all__ = [
    "CompileError",
    "Error",
    "Kernel",
    "LaunchError",
    "Module",
    "load",
    "loads",
    "ops",
    "register_torch_op",
    "save",
    "time_on_device",
]
