"""Checks that loads are waited for before their registers are used, and LDS stores before a barrier.

It also checks the memory model. An *arrival* is the atomic by which a workgroup hands its stores to another:

    every wave:  wait for its stores;  barrier
    one wave:    write back;  wait;  arrival;  wait;  invalidate
    every wave:  barrier;  invalidate, where waves of a workgroup may have different caches
"""

import re
from typing import NamedTuple

from tilekernel.compiler.codegen.checker import counters
from tilekernel.compiler.codegen.checker.chips import Quirk
from tilekernel.compiler.codegen.checker.counters import Queue
from tilekernel.compiler.codegen.checker.functions import Function, Problem
from tilekernel.compiler.codegen.checker.instructions import Instruction, first_register

# What may be so on some path, besides the invalidations that are still owed.
_STORED = "a store since the last barrier"
_UNDRAINED = "a store was in flight at the last barrier"
_DIRTY = "no write-back since the last store or barrier"
_ARRIVED = "an arrival since the last barrier"
_OTHERS_STALE = "the waves that did not arrive have not invalidated"
_STORE_MAY_REPLAY = "a store may not be translated yet"

_SOURCES = counters.QUEUES["xcnt"]
# Before these, the chip itself waits until every address is translated.
_TRANSLATES = ("s_branch", "s_cbranch", "s_barrier", "s_getreg", "s_setreg", "s_sendmsg", "s_set_vgpr_msb")


class _State(NamedTuple):
    queues: dict[str, Queue]
    facts: frozenset[str]


def check(function: Function) -> list[Problem]:
    def run(state: _State, block: range, problems: list[Problem]) -> _State:
        return _Wave(function, state, problems).run(block)

    return function.follow(_State({}, frozenset({_DIRTY})), run, _join)


def _join(first: _State, second: _State) -> _State:
    both = {name: counters.merged(queue, second.queues.get(name, ())) for name, queue in first.queues.items()}
    return _State(second.queues | both, first.facts | second.facts)


class _Wave:
    """Runs one basic block."""

    def __init__(self, function: Function, state: _State, problems: list[Problem]) -> None:
        self.function, self.chip, self.problems = function, function.chip, problems
        self.queues, self.facts = dict(state.queues), set(state.facts)
        self.replays = Quirk.REPLAY in self.chip.quirks
        self.number = 0
        self._sum_up()

    def run(self, block: range) -> _State:
        code = self.function.code
        for self.number in block:
            instruction = code[self.number]
            if self.sources and instruction.name.startswith(_TRANSLATES):
                self._wait("xcnt", 0)
            if (instruction.reads | instruction.writes) & self.in_flight or instruction.writes & self.sources:
                self._check_registers(instruction)
            if "valu" not in instruction.traits:
                self._step(instruction)
        return _State(self.queues, frozenset(self.facts))

    def _step(self, instruction: Instruction) -> None:
        traits = instruction.traits
        if "salu" in traits:
            if "MSG_DEALLOC_VGPRS" in instruction.text and self.in_flight & counters.SCRATCH_WRITE:
                self._report("frees the registers while a store to scratch memory is in flight")
        elif "wait" in traits:
            for counter, count in instruction.waits:
                self._wait(counter, count)
        elif "barrier" in traits:
            self._barrier()
        elif not instruction.name.startswith("s_barrier"):
            self._order(instruction)
            self._issue(instruction)

    def _report(self, problem: str) -> None:
        self.problems.append((self.number, problem))

    def _holds(self, name: str) -> int:
        return self.queues[name][-1] if name in self.queues else 0

    def _sum_up(self) -> None:
        self.in_flight = self.sources = 0
        for name, queue in self.queues.items():
            if name in _SOURCES:
                self.sources |= queue[-1]
            else:
                self.in_flight |= queue[-1]

    def _wait(self, counter: str, count: int) -> None:
        names = counters.QUEUES.get(counter, ())
        # An access that has finished was translated, and so were those before it.
        if counter == "kmcnt":
            names += ("scalar sources",)
        elif counter == "loadcnt" and not ("stores" in self.queues and _STORE_MAY_REPLAY in self.facts):
            names += ("vector sources",)
        elif counter == "xcnt" and not count:
            self.facts.discard(_STORE_MAY_REPLAY)
        for name in names:
            if not count:
                self.queues.pop(name, None)
            elif name in self.queues and name not in counters.UNORDERED:
                self.queues[name] = self.queues[name][:count]
        self._sum_up()

    def _issue(self, instruction: Instruction) -> None:
        if entry := counters.entry_of(instruction, self.chip):
            self._push(*entry)
            if self.replays and entry[0] == "stores":
                self.facts.add(_STORE_MAY_REPLAY)
        if self.replays and not instruction.traits.isdisjoint(("vmem", "smem")):
            own, other = _SOURCES if "vmem" in instruction.traits else reversed(_SOURCES)
            self.queues.pop(other, None)  # the chip waits when it turns from one kind to the other
            self._push(own, instruction.reads | counters.ACCESS * ("atomic" not in instruction.traits))
        self._sum_up()

    def _push(self, name: str, entry: int) -> None:
        self.queues[name] = counters.pushed(self.queues.get(name, ()), entry)

    def _check_registers(self, instruction: Instruction) -> None:
        if early := instruction.reads & self.in_flight:
            self._report(f"reads {first_register(early)} before the load into it is waited for")
        elif early := instruction.writes & self._overtaken_by(instruction):
            self._report(f"writes {first_register(early)} before the load into it is waited for")
        if replayed := instruction.writes & self.sources:
            if "vmem" in instruction.traits:  # translated in order, so the older access is by then
                queue = self.queues.pop("vector sources", ())
                if younger := tuple(entry for entry in queue if not entry & replayed):
                    self.queues["vector sources"] = younger
            elif "smem" not in instruction.traits or replayed & self._holds("scalar sources"):
                self._report(f"writes {first_register(replayed)} while an access that reads it may be replayed")

    def _overtaken_by(self, instruction: Instruction) -> int:
        """What is in flight, but for the loads that are sure to write their registers before this one does."""
        name, _ = counters.entry_of(instruction, self.chip) or ("", 0)
        ordered = name == "lds" or (name == "loads" and (self.chip.generation < 12 or "_d16" in instruction.name))
        return self.in_flight & ~self._holds(name) if ordered else self.in_flight

    def _barrier(self) -> None:
        if self.in_flight & counters.LDS_WRITE:
            self._report("lets other waves go on before a store to LDS is waited for")
        if self.in_flight & counters.LDS_READ and self.chip.generation == 12 and "copy_in" in self.function.traits:
            self._report("lets other waves copy to LDS before a read of it is waited for")
        self._check_acquired()
        arrived = _ARRIVED in self.facts
        self.facts -= {_STORED, _UNDRAINED, _ARRIVED}
        self.facts.add(_DIRTY)
        if self.in_flight & counters.GLOBAL_WRITE:
            self.facts.add(_UNDRAINED)
        if arrived and self.chip.workgroup_invalidation:
            self.facts.add(_OTHERS_STALE)

    def _order(self, instruction: Instruction) -> None:
        """Follows the memory model through an access to global memory, or an operation on a cache."""
        traits = instruction.traits
        if "atomic" in traits and self._holds("vector sources") & counters.ACCESS:
            self._report("would be repeated if an earlier access were replayed")
        if counters.is_arrival(instruction) and not self.function.relaxed:
            self._arrive(instruction)
        elif "invalidation" in traits:
            self._invalidate(instruction)
        elif "writeback" in traits:
            self._write_back(instruction)
        elif "store" in traits and "scratch" not in traits:
            self._store(instruction)
        elif "copy_in" in traits or ("load" in traits and "scratch" not in traits):
            self._check_acquired()
            if _OTHERS_STALE in self.facts or (_ARRIVED in self.facts and self.function.waves > 1):
                self._report("may load stale data: the waves that did not arrive have not acquired")

    def _store(self, instruction: Instruction) -> None:
        self.facts |= {_STORED, _DIRTY}
        waits = Quirk.WAITS_BEFORE_SYSTEM_STORE in self.chip.quirks and "atomic" not in instruction.traits
        if waits and "SCOPE_SYS" in instruction.text and self.in_flight & counters.ACCESS:
            self._report("stores with system scope while earlier accesses are in flight")

    def _write_back(self, instruction: Instruction) -> None:
        if self.chip.generation > 9 and self.in_flight & counters.GLOBAL_WRITE:
            self._report("can overtake the stores that it should write back")
        if re.match(self.chip.writeback, instruction.text):
            self.facts.discard(_DIRTY)

    def _arrive(self, instruction: Instruction) -> None:
        if self.in_flight & counters.GLOBAL_WRITE:
            self._report("releases before the wave's own stores are waited for")
        if self.function.waves > 1 and not self.facts.isdisjoint((_STORED, _UNDRAINED)):
            self._report("releases for other waves, which did not wait for their stores before a barrier")
        if self.chip.writeback and _DIRTY in self.facts:
            self._report("releases with no write-back of the cache")
        if self.in_flight & counters.WRITEBACK:
            self._report("releases before the write-back of the cache is waited for")
        if self.chip.generation == 12 and not re.search("SCOPE_(DEV|SYS)", instruction.text):
            self._report("does not reach the whole device")
        self.facts |= {_ARRIVED, *self.chip.invalidations}

    def _invalidate(self, instruction: Instruction) -> None:
        if self.in_flight & counters.ARRIVAL and not self.function.relaxed:
            self._report("acquires before the arrival is waited for")
        self.facts -= {owed for owed in self.chip.invalidations if re.match(owed, instruction.text)}
        if self.chip.workgroup_invalidation and re.match(self.chip.workgroup_invalidation, instruction.text):
            self.facts.discard(_OTHERS_STALE)
            if _UNDRAINED in self.facts:
                self._report("acquires after a barrier before which stores were not waited for")

    def _check_acquired(self) -> None:
        if not self.facts.isdisjoint(self.chip.invalidations):
            self._report("follows an arrival with no invalidation of the cache")
            self.facts.difference_update(self.chip.invalidations)
        if Quirk.LATE_INVALIDATION in self.chip.quirks and self.in_flight & counters.INVALIDATION:
            self._report("comes before the invalidation of the cache is waited for")
