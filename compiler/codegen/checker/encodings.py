"""Checks a kernel's entry, and the single instructions and fixed sequences that a chip gets wrong."""

import re
from collections.abc import Iterator
from itertools import dropwhile

from tilekernel.compiler.codegen.checker.chips import Quirk
from tilekernel.compiler.codegen.checker.functions import Function, Problem
from tilekernel.compiler.codegen.checker.instructions import VECTORS, Instruction, last_vector_register

_REPLAY_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"
_FIRST_ACCESS = re.compile(r"s_mov_b64 (s\[\d+:\d+\]), 0\nv_nop\nglobal_prefetch_b8 v0, \1 scope:SCOPE_SE")
_EVEN_VECTORS = VECTORS // 3


def check(function: Function) -> Iterator[Problem]:
    yield from ((0, problem) for problem in _at_entry(function))
    for number, instruction in enumerate(function.code):
        if "unknown" in instruction.traits:
            yield number, "is an instruction that the checker does not know"
        elif instruction.halves:
            yield from ((number, problem) for problem in _in_dual(function, *instruction.halves))
        elif instruction.name.startswith(("s_sendmsg", "s_set_vgpr_msb")):
            yield from ((number, problem) for problem in _in_sequence(function, function.code[number - 1], instruction))
        elif "64" in instruction.name:
            yield from ((number, problem) for problem in _in_wide(function, instruction))


def _at_entry(function: Function) -> Iterator[str]:
    quirks, descriptor = function.chip.quirks, function.descriptor
    if Quirk.REPLAY in quirks:
        texts = [instruction.text for instruction in function.code[:5]]
        if _REPLAY_MODE not in texts:
            yield "starts a kernel that does not set the replay mode"
        if not _FIRST_ACCESS.match("\n".join(dropwhile(_REPLAY_MODE.__eq__, texts))):
            yield "starts a kernel without the entry sequence: s_mov_b64, v_nop and global_prefetch_b8"
    if Quirk.SIXTEEN_INITIAL_SGPRS in quirks:
        system = sum(value for key, value in descriptor.items() if key.startswith("system_sgpr_workgroup"))
        if descriptor["user_sgpr_count"] + system < 16:
            yield "starts a kernel with fewer than 16 initial scalar registers"


def _in_dual(function: Function, x: Instruction, y: Instruction) -> Iterator[str]:
    quirks = function.chip.quirks
    sources = [(a, b) for a, b in zip(x.operands[1:3], y.operands[1:3]) if a & VECTORS and b & VECTORS]
    if Quirk.DUAL_PARITY in quirks and any(bool(a & _EVEN_VECTORS) == bool(b & _EVEN_VECTORS) for a, b in sources):
        yield "pairs two sources of one parity, of which one can lose its interlock"
    if "_f64" in x.name and y.reads & last_vector_register(function.descriptor["next_free_vgpr"], 16):
        yield "pairs a 64-bit operation with a read of the wave's last register"


def _in_sequence(function: Function, before: Instruction, instruction: Instruction) -> Iterator[str]:
    needs_nop = Quirk.NOP_BEFORE_DEALLOCATION in function.chip.quirks and "MSG_DEALLOC_VGPRS" in instruction.text
    if needs_nop and before.name != "s_nop":
        yield "needs an s_nop before it"
    if instruction.name == "s_set_vgpr_msb" and before.name.startswith("s_setreg") and "MODE" in before.text:
        yield "is dropped, straight after a write to the mode register"


def _in_wide(function: Function, instruction: Instruction) -> Iterator[str]:
    quirks, name = function.chip.quirks, instruction.name
    if Quirk.MAD_FORWARDING in quirks and re.match("v_mad_[iu]64", name):
        result, _, a, b, _ = instruction.operands
        if result & (a | b):
            yield "overwrites one of its own factors"
    if Quirk.SHIFT_BY_LAST_REGISTER in quirks and re.match(r"v_\w+rev_[bi]64", name):
        last = last_vector_register(function.descriptor["next_free_vgpr"], 8)
        if instruction.operands[1] == last:
            yield "takes its shift from the wave's last register"
