"""The table from an instruction's name to its rule.

A rule looks at an instruction once, when it is decoded, and returns the function that computes it from its operands'
values. The function of an `effect` takes the running `Batch` first. Neither kind may change an operand.
A barrier's rule returns a list of functions, which run in turn, so that the executor can pause between them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Unsupported
from tilekernel.runtime.sim.ir.records import Instruction

Compute = Callable[..., Any]
Decode = Callable[[Instruction, Chip], Compute | list[Compute]]


@dataclass(frozen=True)
class Rule:
    name: str
    decode: Decode
    needs: Has
    is_effect: bool


_RULES: dict[str, list[Rule]] = {}
_TYPE_SUFFIX = re.compile(r"\.(v\d+)?(i|f|bf|p)\d+$")


def pure(*names: str, needs: Has = Has.BASICS) -> Callable[[Decode], Decode]:
    return _registrar(names, needs, is_effect=False)


def effect(*names: str, needs: Has = Has.BASICS) -> Callable[[Decode], Decode]:
    return _registrar(names, needs, is_effect=True)


def _registrar(names: tuple[str, ...], needs: Has, is_effect: bool) -> Callable[[Decode], Decode]:
    def register(decode: Decode) -> Decode:
        for name in names:
            _RULES.setdefault(name, []).append(Rule(name, decode, needs, is_effect))
        return decode

    return register


def pure_function(op: Instruction, chip: Chip) -> Compute:
    """Decodes an instruction that is part of a constant or of another instruction."""
    rule = find_rule(op.opcode, chip.features)
    compute = rule.decode(op, chip)
    assert not rule.is_effect and not isinstance(compute, list)
    return compute


@cache
def find_rule(opcode: str, features: Has) -> Rule:
    name = opcode
    while name not in _RULES:
        name, stripped = _TYPE_SUFFIX.subn("", name)
        if not stripped:
            raise Unsupported(f"the simulator does not know {opcode}")
    for rule in _RULES[name]:
        if rule.needs in features:
            return rule
    raise Unsupported(f"the chip has no {name}")
