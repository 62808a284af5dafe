"""Compiles a kernel with Triton and runs it in the simulator."""

import multiprocessing
import re
import struct
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import triton
import triton_kernels
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from tilekernel.core.records import Launch, Variant
from tilekernel.runtime.sim import SimDevice

TRITON_TYPES = {
    "float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64",
    "uint8": "u8", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
    "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5", "float8_e4m3fnuz": "fp8e4b8", "float8_e5m2fnuz": "fp8e5b16",
}  # fmt: skip
WAVES = 4


def build(name, target, signature, constants, attributes, options):
    kernel, wave = getattr(triton_kernels, name), 64 if target.startswith("gfx9") else 32
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(kernel, signature, constants, attributes)
    compiled = triton.compile(source, GPUTarget("hip", target, wave), {"num_warps": WAVES, **options})
    # Triton turns on clamping of f16 and fp8 overflow, a mode that the simulator lacks. No value here overflows.
    ir = re.sub(r".*call void @llvm.amdgcn.s.setreg\(i32 1473,.*", "", compiled.asm["llir"])
    return ir, Launch(compiled.name, None, compiled.metadata.num_warps * wave, compiled.metadata.shared, ())


def simulate(name, target, *arguments, groups=1, options=None, buffers=False, fresh=False, edit=str, **constants):
    """Takes NumPy arrays, which it updates, integers and tuples of them. Returns the IR that ran.

    `buffers` lets Triton use buffer instructions, and `fresh` compiles in a new process. `edit` changes
    the IR before it runs.
    """
    device = SimDevice(target)
    signature, attributes, layout, values, arrays = {}, {}, "", [], []
    for position, (parameter, argument) in enumerate(zip(getattr(triton_kernels, name).arg_names, arguments)):
        if isinstance(argument, np.ndarray):
            resident = device.array(argument.shape, argument.dtype)
            resident[...] = argument
            arrays.append((argument, resident))
            signature[parameter] = "*" + TRITON_TYPES[argument.dtype.name]
            attributes[position,] = [["tt.divisibility", 16]] + [["tt.pointer_range", 32]] * buffers
            layout, values = layout + "Q", [*values, resident.ctypes.data]
        elif isinstance(argument, tuple):
            signature[parameter] = ("i32",) * len(argument)
            layout, values = layout + "i" * len(argument), [*values, *argument]
        else:
            signature[parameter] = "i32"
            attributes[position,] = [["tt.divisibility", 16]] * (argument % 16 == 0)
            layout, values = layout + "i", [*values, argument]
    job = (name, target, signature | dict.fromkeys(constants, "constexpr"), constants, attributes, options or {})
    if fresh:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            ir, launch = pool.submit(build, *job).result()
    else:
        ir, launch = build(*job)
    packed = struct.pack(layout + "QQ", *values, 0, 0)  # Triton adds two scratch pointers
    device.load(Variant(target, (), (), b"", edit(ir)), launch)(groups, packed, 0)
    for argument, resident in arrays:
        argument[...] = resident
    return ir
