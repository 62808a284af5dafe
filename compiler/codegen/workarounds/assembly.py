"""The workarounds that change assembly."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice, takewhile

from tilekernel.compiler.codegen.workarounds.listing import Listing, operands, results_and_sources

_DIRECT_LOAD = r"global_load_(?:lds|.* lds)"
_TRANSCENDENTAL = r"v_(?:exp|log|rcp|rsq|sqrt|sin|cos|tanh)_(?!f64)"
_REPLAY_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), "
# The chip leaves these two registers undefined, and a prefetch of address 0 does nothing.
_ENTRY_SEQUENCE = ("s_mov_b64 s[64:65], 0", "v_nop", "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE")


def wait_for_stores_too(listing: Listing) -> None:
    """Completes `keep_waits_of_fences` on gfx11, where no intrinsic names the counter of stores."""
    for wait in listing.find(r"s_waitcnt vmcnt\(0\) expcnt\(0\) lgkmcnt\(0\)"):
        _precede(listing, listing.next(wait), "s_waitcnt_vscnt null, 0x0")


def wait_for_writeback(listing: Listing) -> None:
    """LLVM does not know that `buffer_wbl2` counts as an access, and may drop the wait after it."""
    for writeback in listing.find("buffer_wbl2"):
        _precede(listing, listing.next(writeback), "s_waitcnt vmcnt(0)")


def _precede(listing: Listing, number: int, instruction: str) -> None:
    if not listing.instruction(number).startswith(instruction):
        listing.inserted[number].append(instruction)


def wait_before_system_stores(listing: Listing) -> None:
    """RDNA4 must have nothing in flight at a store with system scope. In a loop, LLVM drops these waits too."""
    for store in listing.find(r"(?:buffer|global)_store.* scope:SCOPE_SYS"):
        before = next(listing.leading_to(store), store)
        first = before if listing.instruction(before).startswith("s_clause") else store
        earlier = map(listing.instruction, listing.leading_to(first))
        present = [*takewhile(lambda text: text.startswith("s_wait"), earlier)]
        for counter in ("loadcnt", "storecnt", "kmcnt"):
            if not any(counter in wait and wait.endswith(" 0x0") for wait in present):
                listing.inserted[first].append(f"s_wait_{counter} 0x0")


def recount_lds_waits(listing: Listing) -> None:
    """LLVM counts `global_load_lds` in `lgkmcnt` and the chip does not, so each such wait leaves too much in flight."""
    if not listing.find(_DIRECT_LOAD):
        return
    for wait in listing.find(r"s_waitcnt .*lgkmcnt\([1-9]"):
        head, _, count = listing.lines[wait].removesuffix(")").rpartition("(")
        counted = filter(re.compile(f"ds_|{_DIRECT_LOAD}").match, map(listing.instruction, listing.leading_to(wait)))
        # What came before the block is unknown, so the wait leaves none of it.
        left = sum(text.startswith("ds_") for text in islice(counted, int(count)))
        listing.lines[wait] = f"{head}({left})"


def protect_stored_data(listing: Listing) -> None:
    """A wide buffer store reads its data late. LLVM knows that only of one without a scalar offset."""
    for store in listing.find("buffer_store_dwordx[34]"):
        after = listing.instruction(number := listing.next(store))
        if after.startswith("v_") and results_and_sources(after)[0] & operands(listing.instruction(store))[0]:
            listing.inserted[number].append("s_nop 0")


def break_clauses(listing: Listing) -> None:
    """A run of accesses is replayed whole after a page fault, so it must keep its sources. LLVM checks only its end."""
    for kind in ("s_load", r"(?:global|buffer|scratch)_(?:load|store|atomic)"):
        following, read, written = 0, frozenset[str](), frozenset[str]()
        for number in listing.find(kind):
            registers = operands(text := listing.instruction(number))
            returns = int(bool(re.match(r"\w+_load(?!.*lds)|\w+_atomic.* (?:glc|sc0)", text)))
            results, sources = (
                frozenset[str]().union(*registers[:returns]),
                frozenset[str]().union(*registers[returns:]),
            )
            if number != following:
                read, written = sources, results
            elif written and (read | sources) & (written | results):
                listing.inserted[number].append("s_nop 0")
                read, written = sources, results
            else:
                read, written = read | sources, written | results
            following = listing.next(number)


def split_duals_of_one_parity(listing: Listing) -> None:
    """Where both halves of a dual instruction take a source from registers of one parity, one may get a stale value."""
    for dual in listing.find("v_dual_"):
        x, y = listing.instruction(dual).split(" :: ")
        if any(_parity(a) & _parity(b) for a, b in zip(operands(x)[1:3], operands(y)[1:3])):
            first, second = (y, x) if _feeds(x, y) else (x, y)
            assert not _feeds(first, second), "LLVM pairs two instructions only if one order of them is right"
            listing.inserted[dual].append(_single(first))
            listing.lines[dual] = f"\t{_single(second)}"


def _parity(registers: frozenset[str]) -> set[int]:
    return {int(name[1:]) % 2 for name in registers if name[0] == "v"}


def _feeds(first: str, second: str) -> bool:
    return not results_and_sources(first)[0].isdisjoint(results_and_sources(second)[1])


def _single(half: str) -> str:
    name, rest = half.replace("v_dual_", "v_").split(" ", 1)
    suffix = "" if name.startswith(("v_fmaak", "v_fmamk", "v_dot2acc")) else "_e32"
    return f"{name}{suffix} {rest}" + ", vcc_lo" * ("cndmask" in name)


def pad_coexecution(listing: Listing) -> None:
    """Keeps other VALU instructions off the registers of a WMMA or a transcendental for as long as that runs.

    LLVM overlooks the results of dual instructions and a WMMA's C operand, and counts copies to LDS as VALU work.
    """
    for number in listing.find(_TRANSCENDENTAL):
        results, sources = results_and_sources(listing.instruction(number))
        _pad_after(listing, number, 1, partial(_touches, results, sources, _TRANSCENDENTAL))
    for number in listing.find("v_wmma"):
        results, sources = results_and_sources(text := listing.instruction(number))
        slots = 0 if re.match(r"\w*x4_f", text) else 8 if "_iu" in text else 4
        if slots:
            _pad_after(listing, number, slots, partial(_touches, results, results | sources, "v_wmma"))
        _pad_after(listing, number, slots + 1, partial(_multiplies, results))


def _touches(unread: frozenset[str], unwritten: frozenset[str], exempt: str, text: str) -> bool:
    results, sources = results_and_sources(text)
    return bool(sources & unread or results & unwritten) and not re.match(exempt, text)


def _multiplies(registers: frozenset[str], text: str) -> bool:
    """Whether `text` is a WMMA with one of `registers` in A or B."""
    return text.startswith("v_wmma") and any(registers & factor for factor in operands(text)[1:3])


def _pad_after(listing: Listing, first: int, slots: int, conflicts: Callable[[str], bool]) -> None:
    """Puts `v_nop`s before any of the next `slots` VALU instructions that `conflicts` holds of."""
    paths, seen = [(number, slots) for number in listing.successors(first)], set()
    while paths:
        number, left = path = paths.pop()
        if path in seen:
            continue
        seen.add(path)
        if (text := listing.instruction(number)).startswith("v_"):
            left -= len(listing.inserted.get(number, ()))
            if conflicts(text):
                listing.inserted[number] += ["v_nop"] * left
                continue
            left -= 1
        if left > 0:
            paths += [(successor, left) for successor in listing.successors(number)]


def add_entry_sequence(listing: Listing) -> None:
    """A wave's first access to memory must be one that is in no clause, and must follow the choice of replay mode."""
    entries = listing.find(re.escape(_REPLAY_MODE))
    assert len(entries) == len(listing.find(r"\.amdhsa_kernel ")), "LLVM starts each kernel with the replay mode"
    for entry in entries:
        # LLVM may fold in the high bits of the first operands. They must not apply to the prefetch.
        high_bits = int(listing.instruction(entry).removeprefix(_REPLAY_MODE), 0) >> 12
        listing.lines[entry] = f"\t{_REPLAY_MODE}1"
        result_last = high_bits >> 2 | (high_bits & 3) << 6
        listing.inserted[entry + 1][:0] = [*_ENTRY_SEQUENCE, *[f"s_set_vgpr_msb {result_last:#x}"] * bool(high_bits)]
