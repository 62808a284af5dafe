"""Picks the `Plan` for a call from what its addresses decide: alignment, overlap and the kind of memory."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tilekernel.core import launch_facts
from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import ALIGNMENT, Memory, Overlap
from tilekernel.core.records import Parameter, Variant
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.device import Device
from tilekernel.runtime.function_builder import FunctionBuilder, list_of, word
from tilekernel.runtime.overlap import Footprint, may_share
from tilekernel.runtime.plan import Plan, Words

# Gives a variant whose guards hold, for a device and the values of a call's sizes, scalars and launch facts.
VariantFinder = Callable[[Device, Mapping[str, int]], Variant]

_PLANS_KEPT = 256


@dataclass(frozen=True)
class Operand:
    """A tensor of a call."""

    parameter: Parameter
    layout: Layout
    slot: int  # of its address among the call's words
    is_new: bool  # allocated for the caller, so it overlaps nothing

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def is_written(self) -> bool:
        return self.parameter.mode != "in"

    def footprint(self, words: Words) -> Footprint:
        return Footprint.of(self.layout, words[self.slot])


class _Pair(NamedTuple):
    """The slots of two tensors. Their spans meet where their addresses differ by strictly between the bounds."""

    written: int
    other: int
    below: int
    above: int

    @staticmethod
    def of(written: Operand, other: Operand) -> "_Pair":
        (low, high), (other_low, other_high) = written.layout.span, other.layout.span
        return _Pair(written.slot, other.slot, other_low - high, other_high - low)

    def gap(self, words: Words) -> int | None:
        gap: int = words[self.written] - words[self.other]
        return gap if self.below < gap < self.above else None


class _Placement(NamedTuple):
    """All that a plan takes from the addresses."""

    misalignments: tuple[int, ...]
    gaps: tuple[int | None, ...]
    kinds: tuple[Memory | None, ...]  # of the targets of atomics


class Planner:
    """Makes and keeps the plans of calls that differ only in their addresses and floating scalars."""

    def __init__(
        self,
        device: Device,
        operands: tuple[Operand, ...],
        slots: Mapping[str, int],
        values: Mapping[str, int],
        find: VariantFinder,
    ) -> None:
        self._device, self._operands, self._slots, self._values, self._find = device, operands, slots, values, find
        self._filled = [operand for operand in operands if operand.layout.count]
        self._atomic_slots = [operand.slot for operand in self._filled if operand.parameter.atomic_target]
        given = [operand for operand in self._filled if not operand.is_new]
        self._pairs = [_Pair.of(a, b) for a, b in itertools.permutations(given, 2) if a.is_written]
        self._plans: dict[_Placement, Plan] = {}
        self._newest: tuple[_Placement, Plan]

    def plan(self, words: Words) -> Plan:
        placement = _Placement(
            tuple([words[operand.slot] % ALIGNMENT for operand in self._filled]),
            tuple([pair.gap(words) for pair in self._pairs]),
            tuple([self._device.memory_kind(words[slot]) for slot in self._atomic_slots]),
        )
        return self._plans.get(placement) or self._new_plan(placement, words)

    def write_run(self, code: FunctionBuilder, count: int) -> None:
        """Adds what finds the plan and runs it, to a function that has `stream` and variables for `count` words.

        Most calls of a signature have one plan, so the newest is written out, and only others are looked up.
        """
        (placement, plan), words = self._newest, list_of(map(word, range(count)))
        with code.block(f"if {' and '.join(self._tests_for(code, placement))}:"):
            plan.write_run(code, words)
        with code.block("else:"):
            code.add(f"{code.call(self.plan, f'words := {words}')}.run(words, stream)")

    def _tests_for(self, code: FunctionBuilder, placement: _Placement) -> Iterator[str]:
        """Gives expressions that are all true exactly where the words have this placement."""
        offsets = dict(zip([word(operand.slot) for operand in self._filled], placement.misalignments))
        aligned = [address for address, offset in offsets.items() if not offset]
        yield f"not ({' | '.join(aligned) or 0}) & {ALIGNMENT - 1}"
        yield from (f"{address} % {ALIGNMENT} == {offset}" for address, offset in offsets.items() if offset)
        for pair, gap in zip(self._pairs, placement.gaps):
            difference = f"{word(pair.written)} - {word(pair.other)}"
            if gap is None:
                yield f"not {code.constant(pair.below)} < {difference} < {code.constant(pair.above)}"
            else:
                yield f"{difference} == {code.constant(gap)}"
        for slot, kind in zip(self._atomic_slots, placement.kinds):
            yield f"{code.call(self._device.memory_kind, word(slot))} is {code.constant(kind)}"

    def _new_plan(self, placement: _Placement, words: Words) -> Plan:
        facts, layouts = self._facts(words), {operand.name: operand.layout for operand in self._operands}
        plan = Plan(self._device, self._find(self._device, facts), facts, layouts, self._slots, words)
        if len(self._plans) >= _PLANS_KEPT:
            self._plans.clear()
        self._plans[placement], self._newest = plan, (placement, plan)
        return plan

    def _facts(self, words: Words) -> dict[str, int]:
        facts = {**self._values, str(launch_facts.UNITS): self._device.units}
        for operand in self._operands:
            facts |= self._facts_of(operand, words[operand.slot] if operand.layout.count else 0)
        overlaps = {
            str(launch_facts.overlap(written.name, other.name)): int(_overlap(written, other, words))
            for written, other in itertools.permutations(self._operands, 2)
            if written.is_written
        }
        aliased = any(overlaps.values())
        return facts | {str(launch_facts.ALIASED): int(aliased)} | (overlaps if aliased else {})

    def _facts_of(self, operand: Operand, address: int) -> dict[str, int]:
        name, layout, size = operand.name, operand.layout, operand.layout.element.whole_bytes
        if address % size:
            raise LaunchError(
                f"{name} is at the address {address:#x}, which is not aligned to its {size}-byte elements"
            )
        facts = {str(launch_facts.stride(name, axis)): stride for axis, stride in enumerate(layout.strides)}
        facts[str(launch_facts.misalignment(name))] = address % ALIGNMENT // size
        if operand.parameter.atomic_target:
            kind = self._device.memory_kind(address) if layout.count else Memory.DEVICE
            if kind is None:
                raise LaunchError(f"{name} is in memory that {self._device.name} cannot reach")
            facts[str(launch_facts.memory(name))] = int(kind)
        return facts


def _overlap(a: Operand, b: Operand, words: Words) -> Overlap:
    if a.is_new or b.is_new or not may_share(a.footprint(words), b.footprint(words)):
        return Overlap.NONE
    is_plain = a.parameter.encoding is None and b.parameter.encoding is None  # so equal positions are one place
    return Overlap.SAME_VIEW if is_plain and a.footprint(words) == b.footprint(words) else Overlap.PARTIAL
