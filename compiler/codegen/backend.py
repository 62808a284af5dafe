"""From LLVM IR to something that a driver loads: LLVM in a worker process that stays up, an assembler, and LLD."""

import importlib.util
import re
import subprocess
from pathlib import Path

from tilekernel.compiler.codegen.checker import check_assembly
from tilekernel.compiler.codegen.checker.functions import RELAXED
from tilekernel.compiler.codegen.workarounds import features_for, mend_assembly, mend_ir, options_for
from tilekernel.compiler.worker import Worker
from tilekernel.core.errors import CompileError, Diagnostic, Span
from tilekernel.passes.targets.target import Target

_AMD_TRIPLE = "amdgcn-amd-amdhsa"
_LINE_DIRECTIVES = re.compile(r"^(\t\.(loc|file|cfi_\w+)\b.*|\.L(tmp|func_begin)\d+:)\n", re.MULTILINE)
_FUNCTIONS = re.compile(r'^define [^@]*@"?([^"(]+)(.*?)^}', re.MULTILINE | re.DOTALL)
_ORDERINGS = re.compile(r"= atomicrmw .* (\w+), align")
_DEEP_NEST = 10  # loops
_MOST_FINDINGS = 5  # one missing wait can spoil hundreds of instructions

_worker: Worker | None = None


def start() -> Worker:
    """Call it early, and the worker starts while the passes run."""
    global _worker
    if _worker is None or not _worker.usable():
        _worker = Worker("LLVM", "codegen/llvm_worker.py")
    return _worker


def generate(llvm_ir: str, target: Target, with_assembly: bool = True, loop_depth: int = 0) -> tuple[str, str]:
    """Gives the optimised IR, and the assembly that ships."""
    # LLVM's analysis of loops that start at one another's variables takes twice as long with each level, unless it
    # is kept from simplifying deep sums. The worker keeps an option until it is set again, and 32 is LLVM's default.
    options = [f"--scalar-evolution-max-arith-depth={4 if loop_depth > _DEEP_NEST else 32}"]
    if target.vendor == "nvidia":
        optimized, ptx = start().ask(
            llvm_ir, "nvptx64-nvidia-cuda", f"{target.name}a", "+ptx83", options, with_assembly
        )
        return optimized, ptx
    chip = target.name
    mended, features = mend_ir(llvm_ir, chip), ",".join(features_for(chip))
    options += options_for(llvm_ir, chip)
    optimized, assembly = start().ask(mended, _AMD_TRIPLE, chip, features, options, with_assembly)
    return optimized, _with_relaxed_marked(mend_assembly(assembly, chip), optimized)


def _with_relaxed_marked(assembly: str, llvm_ir: str) -> str:
    """Tells the checker of the functions that have atomics, of which none releases or acquires."""
    for name, body in _FUNCTIONS.findall(llvm_ir) if "atomicrmw" in llvm_ir else ():
        if set(_ORDERINGS.findall(body)) == {"monotonic"}:
            assembly = re.sub(rf"^{re.escape(name)}:.*\n", rf"\g<0>{RELAXED}\n", assembly, count=1, flags=re.MULTILINE)
    return assembly


def require_safe(assembly: str, target: Target, kernel: Span) -> None:
    """Raises the checker's findings in AMD assembly, each at the source line that its `.loc` gives."""
    findings = check_assembly(assembly)[:_MOST_FINDINGS]
    diagnostics = [
        Diagnostic(
            f"the machine code for {target.name} is unsafe, which is a fault in tilekernel: {finding}",
            Span(kernel.file, finding.line, max(finding.column, 1)) if finding.line else kernel,
        )
        for finding in findings
    ]
    if diagnostics:
        raise CompileError(diagnostics)


def without_lines(assembly: str) -> str:
    return _LINE_DIRECTIVES.sub("", assembly)


def loadable(assembly: str, target: Target) -> bytes:
    """Gives a code object. PTX is loaded as it is."""
    if target.vendor == "nvidia":
        return assembly.encode()
    assembler = ["clang", "-cc1as", "-triple", _AMD_TRIPLE, "-target-cpu", target.name, "-filetype", "obj"]
    assembler += [word for feature in features_for(target.name) for word in ("-target-feature", feature)]
    relocatable = _run_zig("the assembler", assembler, assembly.encode())
    return _run_zig("the linker", ["ld.lld", "-shared"], relocatable)


def _run_zig(tool: str, arguments: list[str], given: bytes) -> bytes:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise CompileError("making a code object needs the ziglang package: pip install 'ziglang==0.17.*'")
    # Through pipes, as the disk may be full. Ctrl-C is for the user's program to handle.
    command = [str(Path(package.origin).with_name("zig")), *arguments, "/dev/stdin", "-o", "-"]
    done = subprocess.run(command, input=given, capture_output=True, check=False, start_new_session=True)
    if done.returncode:
        raise CompileError(f"{tool} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
