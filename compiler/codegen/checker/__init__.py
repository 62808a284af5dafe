"""Checks AMD assembly for missing waits, incomplete fences and hazards, on every path through each kernel.

It reads nothing but the assembly, and shares no table or parser with the passes or the workarounds, so that a wrong
fact there cannot cancel itself out. docs/machine-code.md lists the rules and their limits.
"""

from dataclasses import dataclass

from tilekernel.compiler.codegen.checker import barriers, copies, encodings, hazards, memory, scalar_forwarding
from tilekernel.compiler.codegen.checker.functions import functions_of

_CHECKS = (encodings.check, memory.check, barriers.check, copies.check, hazards.check, scalar_forwarding.check)


@dataclass(frozen=True)
class Finding:
    """One instruction that breaks a rule. `line` and `column` are in the source, and 0 without `.loc` directives."""

    function: str
    instruction: str
    problem: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"`{self.instruction}` in {self.function} {self.problem}"


def check_assembly(assembly: str) -> list[Finding]:
    """Gives the findings of each function in the order of its instructions."""
    findings = []
    for function in functions_of(assembly):
        for number, problem in sorted({found for check in _CHECKS for found in check(function)}):
            findings.append(Finding(function.name, function.code[number].text, problem, *function.places[number]))
    return findings
