"""Checks RDNA4's hazard on scalar registers.

Once a VALU instruction has read one of a pair of them, the chip may not see that a later write to the pair is still on
its way. So each read of such a write needs an `s_wait_alu` before it.
"""

from typing import NamedTuple

from tilekernel.compiler.codegen.checker.chips import Quirk
from tilekernel.compiler.codegen.checker.functions import Function, Problem
from tilekernel.compiler.codegen.checker.instructions import SCALARS, VCC, first_register

_EVEN = SCALARS // 3


class _State(NamedTuple):
    exposed: int = 0  # the pairs that a VALU instruction has read
    from_salu: int = 0  # those of their registers with a write on its way
    from_valu: int = 0


def check(function: Function) -> list[Problem]:
    if Quirk.SCALAR_FORWARDING not in function.chip.quirks:
        return []

    def run(state: _State, block: range, problems: list[Problem]) -> _State:
        exposed, from_salu, from_valu = state
        for number in block:
            instruction = function.code[number]
            traits, reads, writes = instruction.traits, instruction.reads & SCALARS, instruction.writes & SCALARS
            if "smem" in traits or instruction.name.startswith("buffer"):
                from_salu = from_valu = 0
            elif "wait" in traits:
                from_salu *= ("sa_sdst", 0) not in instruction.waits
                from_valu &= ~(VCC * (("va_vcc", 0) in instruction.waits))
                from_valu &= VCC if ("va_sdst", 0) in instruction.waits else SCALARS
            elif (reads or writes) and ("valu" in traits or "salu" in traits):
                if "salu" in traits:  # it waits by itself for what the VALU writes (Mesa's `parse_depctr_wait`)
                    if reads & VCC and from_valu & VCC:
                        from_salu, from_valu = from_salu & ~VCC, from_valu & ~VCC
                    from_valu &= VCC if (reads | writes) & ~VCC else SCALARS
                if early := reads & (from_salu | from_valu * ("valu" in traits)):
                    problems.append((number, f"reads {first_register(early)} with no s_wait_alu since it was written"))
                if writes & exposed & VCC:
                    from_salu, from_valu = from_salu & ~VCC, from_valu & ~VCC
                if "valu" in traits:
                    exposed |= ((reads | reads >> 1) & _EVEN) * 3
                    from_valu |= writes & exposed
                else:
                    from_salu |= writes & exposed
        return _State(exposed, from_salu, from_valu)

    return function.follow(_State(), run, lambda first, second: _State(*(a | b for a, b in zip(first, second))))
