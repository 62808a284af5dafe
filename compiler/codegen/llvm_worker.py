"""The process in which LLVM runs. Its fatal errors cannot be caught, so they must not happen in the user's.

It is run as a script, and imports nothing of the project, so that it starts quickly.
"""

import os
import pickle
import signal
from functools import cache
from typing import Any

import llvmlite.binding as llvm

# Of CPU time for one module: about a hundred times what LLVM usually takes.
_PATIENCE_SECONDS = 120
_CHARACTERS_A_SECOND = 5000


@cache
def _machine(triple: str, chip: str, features: str) -> Any:
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu=chip, features=features, opt=3, reloc="pic", codemodel="default")


def _generate(
    text: str, triple: str, chip: str, features: str, flags: list[str], with_assembly: bool
) -> tuple[str, str]:
    for flag in flags:
        llvm.set_option("tilekernel", flag)
    machine = _machine(triple, chip, features)
    head = f'target datalayout = "{machine.target_data}"\ntarget triple = "{triple}"\n'
    body = "\n".join(line for line in text.split("\n") if not line.startswith("target "))
    module = llvm.parse_assembly(head + body, llvm.create_context())
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The passes have already chosen every vector width and unrolled what should be.
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    llvm.NewPassManager._dispose(passes)  # llvmlite 0.50's `close` finds another base's empty method, and frees nothing
    optimized = str(module)
    return optimized, machine.emit_assembly(module) if with_assembly else ""


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("tilekernel", "--nvptx-short-ptr")
    llvm.set_option("tilekernel", "--amdgpu-atomic-optimizer-strategy=None")  # the passes combine updates
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        request = pickle.load(requests)
        # LLVM can loop for ever. The signal ends this process, even if its parent is gone by then.
        signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE_SECONDS + len(request[0]) / _CHARACTERS_A_SECOND)
        pickle.dump(_generate(*request), replies)
        replies.flush()


if __name__ == "__main__":
    main()
