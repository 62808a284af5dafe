"""Runs the checker on what a newer LLVM makes of our IR, and exits with 1 at a finding that nothing explains.

pip install --no-deps --target /tmp/triton triton==3.9.0
PYTHONPATH=tests python -m machine.sweep examples --keep /tmp/ir
PYTHONPATH=/tmp/triton python tests/machine/newer_llvm.py /tmp/ir/*.ll
"""

import sys
from collections import Counter
from pathlib import Path

from triton.backends.amd.compiler import compile_amdgpu

from tilekernel.compiler.codegen.checker import check_assembly

# Findings that are right, as the LLVM in Triton 3.9 has no fix for them yet.
KNOWN = ("of one parity", "joins a clause")
OFF = ("enable_fp_fusion", "disable_optimization", "canonicalize_gep", "dump_ir", "enable_timing")


def outcome_of(path):
    text, chip = path.read_text(), path.name.partition("-")[0]
    if "llvm.amdgcn.tensor." in text:
        return "skipped, as TDM's intrinsics have changed"
    options = {"flags": [], "disabled_passes": "", **dict.fromkeys(OFF, False)}
    findings = check_assembly(compile_amdgpu(text, "amdgcn-amd-amdhsa", chip, "", **options))
    if unexplained := [each for each in findings if not any(known in each.problem for known in KNOWN)]:
        print(f"{path}: {unexplained[0]}", flush=True)
        return "unsafe"
    return "with a known fault" if findings else "safe"


if __name__ == "__main__":
    outcomes = Counter(outcome_of(Path(name)) for name in sys.argv[1:])
    print(dict(outcomes))
    sys.exit(int("unsafe" in outcomes))
