"""Runs hand-written LLVM IR in the simulator."""

import struct
import textwrap

import llvmlite.binding as llvm
import numpy as np
import pytest

from tilekernel.core.records import Launch, Variant
from tilekernel.runtime.sim import Fault, SimDevice

# Every body starts with the thread's, workgroup's and wave's numbers, and with `%id`, which counts through the grid.
PROLOGUE = """
  %t = call i32 @llvm.amdgcn.workitem.id.x()
  %g = call i32 @llvm.amdgcn.workgroup.id.x()
  %w = udiv i32 %t, {wave}
  %before = mul i32 %g, {block}
  %id = add i32 %before, %t
"""
METADATA = """
!llvm.dbg.cu = !{!1000}
!llvm.module.flags = !{!1001}
!1000 = distinct !DICompileUnit(language: DW_LANG_C, file: !1002, emissionKind: LineTablesOnly)
!1001 = !{i32 2, !"Debug Info Version", i32 3}
!1002 = !DIFile(filename: "caf\\C3\\A9 test.tk", directory: "")
!1003 = distinct !DISubprogram(name: "k", file: !1002, type: !DISubroutineType(types: !{}), unit: !1000)
!0 = !{}
!1 = !{!"amdgpu-synchronize-as", !"local"}
!2 = !{!{!"tk.unordered", !{!"tk"}}}
"""
SHORTHAND = {
    "BARRIER": "RELEASE\ncall void @llvm.amdgcn.s.barrier()\n" + 'fence syncscope("workgroup") acquire',
    "RELEASE": 'fence syncscope("workgroup") release',
    "GLOBAL": "ptr addrspace(1)",
    "LDS": "ptr addrspace(3)",
}


def module(body, parameters, block, wave, lds=4096, attributes=""):
    """A line that ends in `; N` stands at line N of the source. LLVM checks the text and prints it its own way."""
    for short, full in SHORTHAND.items():
        body = body.replace(short, full)
    lines = [line.partition(" ; ") for line in textwrap.dedent(body).split("\n")]
    located = [f"{text}, !dbg !DILocation(line: {n}, column: 1, scope: !1003)" if n else text for text, _, n in lines]
    signature = ", ".join(f"ptr addrspace(1) %{name}" for name in parameters)
    parsed = llvm.parse_assembly(
        'target triple = "amdgcn-amd-amdhsa"\ntarget datalayout = "e-p3:32:32-p5:32:32-A5"\n'
        f"@lds = addrspace(3) global [{lds} x i8] poison, align 16\n"
        f"define amdgpu_kernel void @k({signature}) {attributes} !dbg !1003 {{\nentry:"
        + PROLOGUE.format(block=block, wave=wave)
        + "\n".join(located)
        + f"\nret void\n}}{METADATA}"
    )
    parsed.verify()
    return str(parsed)


def run(body, device="gfx1250", groups=1, block=64, cluster=1, lds=4096, attributes="", **arrays):
    """Each array is a parameter of that name, and is updated."""
    device = SimDevice(device) if isinstance(device, str) else device
    resident = {}
    for name, array in arrays.items():
        if device.memory_kind(array.ctypes.data) is None:
            resident[name] = device.array(array.shape, array.dtype)
            resident[name][...] = array
    ir = module(body, arrays, block, 64 if device.target.startswith("gfx9") else 32, lds, attributes)
    launcher = device.load(Variant(device.target, (), (), b"", ir), Launch("k", None, block, 0, (), cluster))
    launcher(groups, struct.pack(f"{len(arrays)}Q", *(a.ctypes.data for a in (arrays | resident).values())), 0)
    for name, array in resident.items():
        arrays[name][...] = array


def fault(kind, body, *lines, **options):
    """Runs `body`, which must give a fault of this kind, or of one of these, whose sides stand at these lines."""
    with pytest.raises(Fault) as raised:
        run(body, **options)
    assert raised.value.kind in (kind if isinstance(kind, tuple) else (kind,)), raised.value
    assert not lines or [side.span.line for side in raised.value.sides] == list(lines), raised.value
    return raised.value


def gfx9_wait(vmcnt=63, lgkmcnt=15):
    return f"call void @llvm.amdgcn.s.waitcnt(i32 {vmcnt & 15 | 0x70 | lgkmcnt << 8 | vmcnt >> 4 << 14})"


def words(count):
    return np.zeros(count, np.uint32)
