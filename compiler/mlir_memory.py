"""Keeps MLIR from growing with each compile of a long-lived process."""

import ctypes
import itertools
import sys
from pathlib import Path
from typing import Any

from mlir import _mlir_libs

from tilekernel.passes.ir.dialect import Operation, context

_COMPILES_IN_ONE = 500  # each leaves some tens of kilobytes
_compiles = itertools.count(1)

_C_API = ctypes.PyDLL(str(Path(_mlir_libs.__file__).with_name("libMLIRPythonCAPI.so")))
_translate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("mlirTranslateModuleToLLVMIRToString", _C_API))
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))
_unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def context_for_compile() -> Any:
    """A new one now and then, as a context never frees an attribute. No IR of an earlier compile may be in use."""
    if next(_compiles) % _COMPILES_IN_ONE == 0:
        _clear_caches()
    return context()


def _clear_caches() -> None:
    """Clears those of all the passes: one holds the context, and others its types."""
    for name, module in sys.modules.copy().items():
        if name.startswith("tilekernel.passes."):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


def llvm_ir_of(module: Operation) -> str:
    """As the bindings' `translate_module_to_llvmir`, which in LLVM 22 never frees the text that it copies."""
    text = _translate(_unwrap(module._CAPIPtr, b"mlir.ir.Operation._CAPIPtr"))
    try:
        return ctypes.string_at(text).decode()
    finally:
        _free(text)
