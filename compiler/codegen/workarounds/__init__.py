"""Every workaround for LLVM 22's AMDGPU back end, with its source and the version of LLVM that ends it.

They change the IR before it is optimised, LLVM's options, or the assembly before it is assembled. None consults the
checker, which therefore checks them too.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tilekernel.compiler.codegen.workarounds import assembly, ir
from tilekernel.compiler.codegen.workarounds.listing import Listing

Change = TypeVar("Change")

_PULL = "https://github.com/llvm/llvm-project/pull/"


@dataclass(frozen=True)
class Workaround(Generic[Change]):
    apply: Change
    chips: str  # a pattern of the names of those that need it
    source: str
    ended_by: int | None  # LLVM's major version, if a fix is known


IN_IR: tuple[Workaround[Callable[[str, str], str]], ...] = (
    Workaround(ir.keep_waits_of_fences, ".*", f"{_PULL}220357", 24),
    Workaround(ir.keep_atomics_apart, ".*", "SimplifyCFG, on `scatter_add` of tests/conformance/atomics.tk", None),
)
# An option stays set in the worker, so each is given for every chip.
IN_OPTIONS: tuple[Workaround[Callable[[str, str], str]], ...] = (
    Workaround(ir.unpair_doubles, ".*", f"{_PULL}224741", None),
)
IN_ASSEMBLY: tuple[Workaround[Callable[[Listing], None]], ...] = (
    Workaround(assembly.wait_for_stores_too, "gfx11..", f"{_PULL}220357", 24),
    Workaround(assembly.wait_before_system_stores, "gfx120.", f"{_PULL}220357", 24),
    Workaround(assembly.wait_for_writeback, "gfx9..", f"{_PULL}178316", 23),
    Workaround(assembly.recount_lds_waits, "gfx9..", f"{_PULL}179305", 23),
    Workaround(assembly.protect_stored_data, "gfx942|gfx950", f"{_PULL}197267", 23),
    Workaround(assembly.split_duals_of_one_parity, "gfx11..", f"{_PULL}220348", 24),
    Workaround(assembly.pad_coexecution, "gfx1250", f"{_PULL}183573, and issue 222932 there, which is open", None),
    Workaround(assembly.add_entry_sequence, "gfx1250", f"{_PULL}208467 and {_PULL}216897", 24),
)


def mend_ir(text: str, chip: str) -> str:
    for workaround in IN_IR:
        if re.fullmatch(workaround.chips, chip):
            text = workaround.apply(text, chip)
    return text


def options_for(text: str, chip: str) -> list[str]:
    # A branch has 16 bits. One is left spare, as what a branch spans may grow after LLVM has measured it.
    return ["--amdgpu-s-branch-bits=15", *(workaround.apply(text, chip) for workaround in IN_OPTIONS)]


def mend_assembly(text: str, chip: str) -> str:
    listing = Listing(text)
    for workaround in IN_ASSEMBLY:
        if re.fullmatch(workaround.chips, chip):
            workaround.apply(listing)
    return str(listing)
