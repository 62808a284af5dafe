"""From LLVM IR to something that a driver loads: LLVM in a worker process that stays up, then LLD."""

import importlib.util
import subprocess
from pathlib import Path

from tilekernel.compiler.worker import Worker
from tilekernel.core.errors import CompileError
from tilekernel.passes.targets.target import Target

_worker: Worker | None = None


def start() -> Worker:
    """Call it early, and the worker starts while the passes run."""
    global _worker
    if _worker is None or not _worker.usable():
        _worker = Worker("LLVM", "codegen/llvm_worker.py")
    return _worker


def generate(llvm_ir: str, target: Target, output: str) -> tuple[str, bytes]:
    """The optimised IR, and by `output`: nothing for `llvm`, assembly for `asm`, loadable code for `bin`."""
    if target.vendor == "nvidia":
        optimized, code = start().ask(llvm_ir, "nvptx64-nvidia-cuda", f"{target.name}a", "+ptx83", output)
        return optimized, code
    optimized, code = start().ask(
        llvm_ir, "amdgcn-amd-amdhsa", target.name, "", "object" if output == "bin" else output
    )
    return optimized, _link(code) if output == "bin" else code


def _link(relocatable: bytes) -> bytes:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise CompileError("linking a code object needs the ziglang package: pip install 'ziglang==0.17.*'")
    # Through pipes, as the disk may be full. Ctrl-C is for the user's program to handle.
    command = [str(Path(package.origin).with_name("zig")), "ld.lld", "-shared", "/dev/stdin", "-o", "-"]
    done = subprocess.run(command, input=relocatable, capture_output=True, check=False, start_new_session=True)
    if done.returncode:
        raise CompileError(f"the linker failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
