"""Picks the `Plan` for a call from what its addresses decide: alignment, overlap and the kind of memory."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from tilekernel.core import launch_facts
from tilekernel.core.errors import LaunchError
from tilekernel.core.launch_facts import ALIGNMENT, Memory, Overlap
from tilekernel.core.records import Parameter, Variant
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.device import Device
from tilekernel.runtime.function_builder import FunctionBuilder, list_of, tuple_of, word
from tilekernel.runtime.overlap import Footprint, may_share
from tilekernel.runtime.plan import Plan, Words

# Gives a variant whose guards hold, for a device and the values of a call's sizes, scalars and launch facts.
VariantFinder = Callable[[Device, Mapping[str, int]], Variant]

_Placement = tuple[Hashable, ...]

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
        given = [operand for operand in operands if operand.layout.count and not operand.is_new]
        self._pairs = [
            (written, other) for written in given if written.is_written for other in given if other is not written
        ]
        self._plans: dict[_Placement, Plan] = {}
        self._newest: tuple[_Placement, Plan]
        self._words = list_of(map(word, range(max(slots.values(), default=-1) + 1)))
        code = FunctionBuilder()
        code.add(f"{self._words} = words", f"return {tuple_of(self._placement_parts(code))}")
        self._placement: Callable[[Words], _Placement] = code.build("words")

    def plan(self, words: Words) -> Plan:
        placement = self._placement(words)
        return self._plans.get(placement) or self._new_plan(placement, words)

    def write_run(self, code: FunctionBuilder) -> None:
        """Adds what finds the plan and runs it, to a function that has `stream` and a variable for each word.

        Most calls of a signature have one plan, so the newest is written out, and only others are looked up.
        """
        placement, plan = self._newest
        tests = (f"({part}) == {code.constant(value)}" for part, value in zip(self._placement_parts(code), placement))
        with code.block(f"if {' and '.join(tests) or True}:"):
            plan.write_run(code, self._words)
        with code.block("else:"):
            code.add(f"{code.call(self.plan, f'words := {self._words}')}.run(words, stream)")

    def _placement_parts(self, code: FunctionBuilder) -> list[str]:
        """Gives expressions for all that a plan takes from the addresses."""
        filled = [operand for operand in self._operands if operand.layout.count]
        parts = [f"{word(operand.slot)} % {ALIGNMENT}" for operand in filled]
        for written, other in self._pairs:
            # Two spans meet where the gap between their addresses lies strictly between these two numbers.
            (low, high), (other_low, other_high) = written.layout.span, other.layout.span
            below, above = code.constant(other_low - high), code.constant(other_high - low)
            parts.append(f"gap if {below} < (gap := {word(written.slot)} - {word(other.slot)}) < {above} else None")
        return parts + [code.call(self._device.memory_kind, word(o.slot)) for o in filled if o.parameter.atomic_target]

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
    return Overlap.SAME_VIEW if a.footprint(words) == b.footprint(words) else Overlap.PARTIAL
