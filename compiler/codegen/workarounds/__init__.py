"""Every workaround for LLVM 22's AMDGPU back end, with its source and the version of LLVM that ends it.

They change the IR before it is optimised, LLVM's options and features, or the assembly before it is assembled. None
consults the checker, which therefore checks them too.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tilekernel.compiler.codegen.workarounds import assembly, ir, joins
from tilekernel.compiler.codegen.workarounds.listing import Listing

Change = TypeVar("Change")

_PULL = "https://github.com/llvm/llvm-project/pull/"


@dataclass(frozen=True)
class Workaround(Generic[Change]):
    change: Change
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
IN_FEATURES = (
    # With 16-bit registers, LLVM makes copies between registers of different sizes, and then aborts.
    Workaround("-real-true16", "gfx11..", f"{_PULL}161290", None),
)
IN_ASSEMBLY: tuple[Workaround[Callable[[Listing], None]], ...] = (
    Workaround(assembly.wait_for_stores_too, "gfx11..", f"{_PULL}220357", 24),
    Workaround(assembly.wait_before_system_stores, "gfx120.", f"{_PULL}220357", 24),
    Workaround(assembly.wait_for_writeback, "gfx9..", f"{_PULL}178316", 23),
    Workaround(assembly.recount_lds_waits, "gfx9..", f"{_PULL}179305", 23),
    Workaround(assembly.protect_stored_data, "gfx942|gfx950", f"{_PULL}197267", 23),
    Workaround(assembly.break_clauses, "gfx9..", f"{_PULL}220806", None),
    Workaround(joins.pad_across_joins, "gfx9..", "`SKIPPED_EPILOGUE` of tests/machine/test_workarounds.py", None),
    Workaround(assembly.split_duals_of_one_parity, "gfx11..", f"{_PULL}220348", 24),
    Workaround(assembly.pad_coexecution, "gfx1250", f"{_PULL}183573, and issue 222932 there, which is open", None),
    Workaround(assembly.add_entry_sequence, "gfx1250", f"{_PULL}208467 and {_PULL}216897", 24),
)


def mend_ir(text: str, chip: str) -> str:
    for change in _needed(IN_IR, chip):
        text = change(text, chip)
    return text


def options_for(text: str, chip: str) -> list[str]:
    # A branch has 16 bits. One is left spare, as what a branch spans may grow after LLVM has measured it.
    return ["--amdgpu-s-branch-bits=15", *(change(text, chip) for change in _needed(IN_OPTIONS, chip))]


def features_for(chip: str) -> list[str]:
    """The assembler needs them too."""
    return _needed(IN_FEATURES, chip)


def mend_assembly(text: str, chip: str) -> str:
    listing = Listing(text)
    for change in _needed(IN_ASSEMBLY, chip):
        change(listing)
    return str(listing)


def _needed(workarounds: Iterable[Workaround[Change]], chip: str) -> list[Change]:
    return [workaround.change for workaround in workarounds if re.fullmatch(workaround.chips, chip)]
