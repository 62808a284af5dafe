"""The table of chips. It is plain data, so a process that must not load MLIR may read it."""

from tilekernel.core.errors import CompileError
from tilekernel.passes.targets.amdgpu import families as amdgpu
from tilekernel.passes.targets.nvidia import families as nvidia
from tilekernel.passes.targets.target import Target

TARGETS = {target.name: target for target in (*amdgpu.CHIPS, *nvidia.CHIPS)}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise CompileError(f"unknown target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
