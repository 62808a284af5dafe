"""Assembly as a list of lines that can be followed along branches, and added to."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from tilekernel.core.caching import cached_property

_REGISTERS = re.compile(r"\b([sva])(?:(\d+)|\[(\d+):(\d+)\])")


class Listing:
    """A line keeps its number whatever is inserted."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.inserted: defaultdict[int, list[str]] = defaultdict(list)  # the instructions to put before each line

    def __str__(self) -> str:
        lines = list(self.lines)
        for number, instructions in self.inserted.items():
            lines[number] = "".join(f"\t{instruction}\n" for instruction in instructions) + lines[number]
        return "\n".join(lines)

    def find(self, pattern: str) -> list[int]:
        """Gives the numbers of the instructions that begin with a pattern."""
        matches = re.compile(rf"\t(?:{pattern})").match
        return [number for number, line in enumerate(self.lines) if matches(line)]

    def instruction(self, number: int) -> str:
        return self.lines[number].strip()

    def next(self, number: int) -> int:
        """Gives the first instruction after a line in the text, or the end of its function."""
        number += 1
        while not (_is_instruction(self.lines[number]) or self.lines[number].startswith(".Lfunc_end")):
            number += 1
        return number

    def successors(self, number: int) -> list[int]:
        """Gives the instructions that can run straight after one. A long branch takes longer than any hazard."""
        name, _, target = self.instruction(number).partition(" ")
        taken = [self.next(self._labels[target])] if name.startswith(("s_branch", "s_cbranch")) else []
        ends = name.startswith(("s_branch", "s_endpgm", "s_setpc", "s_set_pc", "s_add_pc", ".Lfunc_end"))
        return taken if ends else [*taken, self.next(number)]

    def joins(self) -> set[int]:
        """Gives the instructions that a branch can lead to."""
        return set(map(self.next, self._labels.values()))

    def leading_to(self, number: int) -> Iterator[int]:
        """Gives the instructions that are sure to have run just before one, the latest first."""
        for earlier in range(number - 1, 0, -1):
            if _is_instruction(self.lines[earlier]):
                yield earlier
            elif self.lines[earlier].endswith(":") and not self.lines[earlier].startswith(".Ltmp"):
                return

    @cached_property
    def _labels(self) -> dict[str, int]:
        return {line[:-1]: number for number, line in enumerate(self.lines) if line.startswith(".LBB")}


def _is_instruction(line: str) -> bool:
    return line[:1] == "\t" and line[1:2].isalpha()


@lru_cache(maxsize=4096)
def operands(instruction: str) -> tuple[frozenset[str], ...]:
    """Gives the numbered registers of each operand. Those above v255 have their true numbers in a comment."""
    found = []
    for operand in instruction.partition(" ")[2].split(", "):
        file, single, first, last = (_REGISTERS.findall(operand) or [("", "", "1", "0")])[-1]
        found.append(frozenset(f"{file}{n}" for n in range(int(single or first), int(single or last) + 1)))
    return tuple(found)


@lru_cache(maxsize=4096)
def results_and_sources(instruction: str) -> tuple[frozenset[str], frozenset[str]]:
    """Gives the numbered registers that a VALU instruction writes, and the others that it names."""
    results, sources = frozenset[str](), frozenset[str]()
    for half in instruction.split(" :: "):
        written = 0 if half.startswith("v_cmpx") else 2 if "swap" in half else 1
        results, sources = results.union(*operands(half)[:written]), sources.union(*operands(half)[written:])
    return results, sources
