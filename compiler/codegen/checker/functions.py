"""Splits assembly into functions, and follows their control flow."""

import heapq
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from tilekernel.compiler.codegen.checker.chips import CHIPS, Chip
from tilekernel.compiler.codegen.checker.instructions import Instruction, decode
from tilekernel.core.caching import cached_property

State = TypeVar("State")
# An instruction's number in its function, and the rest of a sentence about it.
Problem = tuple[int, str]

# The instructions alone do not tell an atomic that only fetches from an arrival that lacks its fences.
RELAXED = "; all atomics here are relaxed"

_KERNEL = re.compile(r"^\s*\.amdhsa_kernel (\S+)$(.*?)\.end_amdhsa_kernel", re.MULTILINE | re.DOTALL)
_BLOCK_LABEL = re.compile(r"\.LBB\d+_\d+")


@dataclass
class Function:
    name: str
    chip: Chip
    descriptor: dict[str, int]  # the fields of `.amdhsa_kernel`, without their prefix
    waves: int  # of a workgroup
    relaxed: bool = False  # it is marked with `RELAXED`
    code: list[Instruction] = field(default_factory=list)
    places: list[tuple[int, int]] = field(default_factory=list)  # each instruction's line and column in the source
    labels: dict[str, int] = field(default_factory=dict)

    @cached_property
    def traits(self) -> frozenset[str]:
        """Those of all its instructions."""
        return frozenset().union(*{instruction.traits for instruction in self.code})

    @cached_property
    def successors(self) -> list[tuple[int, ...]]:
        """The instructions that can come straight after each."""
        found: list[tuple[int, ...]] = [(number + 1,) for number in range(len(self.code))]
        for number, instruction in enumerate(self.code):
            if "end" in instruction.traits:
                found[number] = ()
            elif "branch" in instruction.traits:
                falls = found[number] if instruction.name.startswith("s_cbranch") else ()
                found[number] = (self._target(number), *falls)
        # A branch that is never taken may name a label at the very end.
        return [each if len(self.code) not in each else tuple(set(each) - {len(self.code)}) for each in found]

    def _target(self, branch: int) -> int:
        """A long branch names its label in the addition before it."""
        labels = (_BLOCK_LABEL.search(self.code[number].text) for number in range(branch, -1, -1))
        return self.labels[next(filter(None, labels))[0]]

    @cached_property
    def blocks(self) -> dict[int, range]:
        """The basic blocks, by their first instruction."""
        starts = {0, len(self.code), *self.labels.values()}
        starts.update(number + 1 for number, each in enumerate(self.successors) if each != (number + 1,))
        ordered = sorted(starts)
        return {start: range(start, end) for start, end in pairwise(ordered)}

    def after(self, block: int) -> tuple[int, ...]:
        return self.successors[self.blocks[block][-1]]

    def follow(
        self,
        entry: State,
        run: Callable[[State, range, list[Problem]], State],
        join: Callable[[State, State], State],
    ) -> list[Problem]:
        """Runs the blocks until the state at the start of each covers every path to it, and gives their problems."""
        states, waiting = {0: entry}, [0]
        problems: dict[int, list[Problem]] = {}
        while waiting:
            block = heapq.heappop(waiting)
            problems[block] = []
            left = run(states[block], self.blocks[block], problems[block])
            for successor in self.after(block):
                joined = join(states[successor], left) if successor in states else left
                if joined != states.get(successor):
                    states[successor] = joined
                    if successor not in waiting:
                        heapq.heappush(waiting, successor)
        return [problem for found in problems.values() for problem in found]

    @cached_property
    def predecessors(self) -> dict[int, list[int]]:
        """The blocks that can come straight before each."""
        found: dict[int, list[int]] = {block: [] for block in self.blocks}
        for block in self.blocks:
            for successor in self.after(block):
                found[successor].append(block)
        return found

    def loops(self) -> dict[int, list[int]]:
        """The instructions of each natural loop, those of its inner loops included, by its head."""
        found = {}
        for head, latches in self._back_edges().items():
            body = {head}
            while latches:
                if (block := latches.pop()) not in body:
                    body.add(block)
                    latches += self.predecessors[block]
            found[head] = [number for block in sorted(body) for number in self.blocks[block]]
        return found

    def _back_edges(self) -> dict[int, list[int]]:
        """For each block, those that lead back to it in a depth-first search."""
        edges: dict[int, list[int]] = {}
        seen, path = {0}, {0: iter(self.after(0))}
        while path:
            block = next(reversed(path))
            successor = next(path[block], None)
            if successor is None:
                path.popitem()
            elif successor in path:
                edges.setdefault(successor, []).append(block)
            elif successor not in seen:
                seen.add(successor)
                path[successor] = iter(self.after(successor))
        return edges


def functions_of(assembly: str) -> Iterator[Function]:
    """Gives the kernels of one module."""
    chip = CHIPS[re.findall(r"-(gfx\w+)", assembly[assembly.rindex("amdhsa.target:") :])[0]]
    sizes = re.findall(r"\.max_flat_workgroup_size: (\d+)\s+\.name: +(\S+)", assembly)
    waves = {name: -(-int(size) // chip.wave) for size, name in sizes}
    for kernel in _KERNEL.finditer(assembly):
        name, fields = kernel[1], re.findall(r"\.amdhsa_(\w+) (\d+)$", kernel[2], re.MULTILINE)
        function = Function(name, chip, {key: int(value) for key, value in fields}, waves[name])
        _read_body(function, assembly[assembly.rindex(f"\n{name}:", 0, kernel.start()) : kernel.start()])
        yield function


def _read_body(function: Function, body: str) -> None:
    place, function.relaxed = (0, 0), RELAXED in body
    for line in body.split("\n")[2:]:
        text = line.partition(";")[0].strip()
        if text and text[0] != ".":
            function.code.append(decode(text))
            function.places.append(place)
        elif text.startswith(".LBB"):
            function.labels[text[:-1]] = len(function.code)
        elif text.startswith(".loc") and (words := text.split())[2] != "0":
            place = int(words[2]), int(words[3])
