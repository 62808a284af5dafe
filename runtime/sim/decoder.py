"""Turns a parsed kernel into closures over a list of registers, once for all its launches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilekernel.runtime.sim.instructions  # noqa: F401  (registers the rules)
from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip
from tilekernel.runtime.sim.faults import Fault, Kind, Side, Unsupported
from tilekernel.runtime.sim.ir.control_flow import schedule
from tilekernel.runtime.sim.ir.records import Block, Function, Instruction, Operand
from tilekernel.runtime.sim.ir.types import Type, round_up
from tilekernel.runtime.sim.rules import Compute, find_rule, pure_function
from tilekernel.runtime.sim.values import choose

Registers = list[Any]
Step = Callable[[Registers], None]

# Register 0 holds the batch, register 1 takes results that nothing uses, and the parameters follow.
BATCH, _DISCARD, FIRST_PARAMETER = 0, 1, 2

# Instructions whose result differs between the lanes of a wave whatever their operands are, and those where it cannot.
_PER_LANE = ("llvm.amdgcn.workitem.id", "llvm.amdgcn.mbcnt", "atomicrmw", "cmpxchg")
_PER_WAVE = ("llvm.amdgcn.readfirstlane", "llvm.amdgcn.readlane", "llvm.amdgcn.ballot")


@dataclass(frozen=True)
class Edge:
    place: int
    sources: list[int]  # of the target's phis


@dataclass(frozen=True)
class Code:
    """A decoded block. `edges` follow the terminator's labels."""

    phis: list[int]
    steps: list[Step]
    terminator: Instruction
    selector: int
    edges: list[Edge]


@dataclass(frozen=True)
class Program:
    parameters: list[Type]
    registers: Registers  # with the constants in place
    places: list[Code]
    loop_ends: frozenset[int]  # the places where a loop starts its next turn
    static_lds: int
    has_dynamic_lds: bool
    private_bytes: int
    max_block: int
    cluster: tuple[int, ...] | None


def decode(function: Function, chip: Chip) -> Program:
    return _Decoder(function, chip).program()


class _Decoder:
    def __init__(self, function: Function, chip: Chip) -> None:
        self.function, self.chip = function, chip
        self.schedule = schedule(function)
        self.blocks = {block.label: block for block in function.blocks}
        self.registers: Registers = [None] * (FIRST_PARAMETER + len(function.parameters))
        self.slots = {parameter.name: FIRST_PARAMETER + n for n, parameter in enumerate(function.parameters)}
        self.constant_slots: dict[int, int] = {}
        self.free_slots: list[int] = []
        self.private_bytes = self.static_lds = 0
        self.addresses: dict[str, int] = {}
        for name, variable in sorted(function.shared.items(), key=lambda item: not item[1].size):
            self.addresses[name] = round_up(self.static_lds, variable.align)
            self.static_lds = self.addresses[name] + variable.size
        self.users: dict[str, set[str]] = {}  # the blocks that use each value; a phi uses it at its edge's source
        self.last_use: dict[str, Instruction] = {}
        self.divergent: set[str] = set()  # the values that are sure to be in vector registers
        for label in self.schedule.first:
            for op in self.blocks[label].instructions:
                for position, operand in enumerate(op.operands):
                    if operand.name:
                        self._note_use(operand.name, op, label, position)
                if op.opcode.startswith(_PER_LANE) or not (op.is_uniform or op.opcode.startswith(_PER_WAVE)):
                    self.divergent.add(op.result)

    def _note_use(self, name: str, op: Instruction, label: str, position: int) -> None:
        users = self.users.setdefault(name, set())
        if name in self.divergent:
            op.is_uniform = False
        if op.opcode == "phi":
            users.update((op.labels[position], ""))  # "" keeps it alive to the end of its block
        else:
            users.add(label)
            self.last_use[name] = op

    def program(self) -> Program:
        codes = {label: self._block(self.blocks[label]) for label in self.schedule.first}
        return Program(
            [parameter.type for parameter in self.function.parameters],
            self.registers,
            [codes[label] for label in self.schedule.places],
            frozenset(self.schedule.again.values()),
            self.static_lds,
            any(not variable.size for variable in self.function.shared.values()),
            self.private_bytes,
            self.function.max_block,
            self.function.cluster,
        )

    def _block(self, block: Block) -> Code:
        *body, terminator = block.instructions
        phis, steps = [], []
        loop = self.schedule.innermost.get(block.label)
        temporaries: set[str] = set()
        for op in body:
            users = self.users.get(op.result, set())
            op.is_used = bool(users)
            try:
                if op.opcode == "phi":
                    phis.append(self._named(op.result))
                else:
                    steps.extend(self._steps(op, users == {block.label}, temporaries))
            except Unsupported as error:
                raise self._fault(error, op) from None
            if loop and not (users - {""} <= (loop.labels if loop.has_one_entry else {block.label})):
                steps.append(_keep_for_departed(self._named(op.result), self._new_slot()))
        try:
            if terminator.opcode not in ("br", "switch", "ret", "unreachable"):
                raise Unsupported(f"the simulator does not know {terminator.opcode}")
            selector = self._slot(terminator.operands[0]) if terminator.operands else _DISCARD
            edges = [self._edge(block.label, target) for target in terminator.labels]
        except Unsupported as error:
            raise self._fault(error, terminator) from None
        return Code(phis, steps, terminator, selector, edges)

    def _fault(self, error: Unsupported, op: Instruction) -> Fault:
        return Fault(Kind.UNSUPPORTED, f"{error} (on {self.chip.name})", [Side(op.text, op.span)])

    def _edge(self, source: str, target: str) -> Edge:
        phis = (op for op in self.blocks[target].instructions if op.opcode == "phi")
        sources = [self._slot(phi.operands[phi.labels.index(source)]) for phi in phis]
        return Edge(self.schedule.place(source, target), sources)

    def _steps(self, op: Instruction, is_temporary: bool, temporaries: set[str]) -> list[Step]:
        """Values that die in their own block share registers, so that their arrays are freed while still in cache."""
        sources = [self._slot(operand) for operand in op.operands]
        compute: Compute | list[Compute]
        if op.opcode == "alloca":
            compute = self._alloca(op)
        else:
            rule = find_rule(op.opcode, self.chip.features)
            compute = rule.decode(op, self.chip)
            if rule.is_effect:
                sources.insert(0, BATCH)
        for operand in op.operands:
            if operand.name in temporaries and self.last_use[operand.name] is op:
                temporaries.remove(operand.name)
                self.free_slots.append(self.slots[operand.name])
        if is_temporary:
            temporaries.add(op.result)
            self.slots[op.result] = self.free_slots.pop() if self.free_slots else self._new_slot()
        target = self._named(op.result) if op.is_used else _DISCARD
        if isinstance(compute, list):
            return [_bind(part, target, sources) for part in compute]
        return [_bind(compute, target, sources)]

    def _alloca(self, op: Instruction) -> Compute:
        address = np.array([round_up(self.private_bytes, op.align)], np.uint32)
        self.private_bytes = int(address[0]) + op.type.stride * (op.immediate(0) if op.operands else 1)
        return lambda *count: address

    def _slot(self, operand: Operand) -> int:
        if operand.name[:1] == "%":
            return self._named(operand.name)
        value = self._evaluate(operand)
        if id(value) not in self.constant_slots:
            self.constant_slots[id(value)] = self._new_slot(value)
        return self.constant_slots[id(value)]

    def _evaluate(self, operand: Operand) -> Any:
        if op := operand.expression:
            return pure_function(op, self.chip)(*map(self._evaluate, op.operands))
        if not operand.name:
            return operand.constant
        if operand.name not in self.addresses:
            raise Unsupported(f"{operand.name} is not in LDS")
        return np.array([self.addresses[operand.name]], np.uint32)

    def _named(self, name: str) -> int:
        if name not in self.slots:
            self.slots[name] = self._new_slot()
        return self.slots[name]

    def _new_slot(self, value: Any = None) -> int:
        self.registers.append(value)
        return len(self.registers) - 1


def _bind(compute: Compute, target: int, sources: list[int]) -> Step:
    if len(sources) == 1:
        (a,) = sources
        return lambda r: r.__setitem__(target, compute(r[a]))
    if len(sources) == 2:
        a, b = sources
        return lambda r: r.__setitem__(target, compute(r[a], r[b]))
    if len(sources) == 3:
        a, b, c = sources
        return lambda r: r.__setitem__(target, compute(r[a], r[b], r[c]))
    return lambda r: r.__setitem__(target, compute(*[r[source] for source in sources]))


def _keep_for_departed(slot: int, kept: int) -> Step:
    """Lanes that have left a loop keep the value from their own last turn."""

    def step(r: Registers) -> None:
        batch: Batch = r[BATCH]
        if not batch.is_full and r[kept] is not None:
            r[slot] = choose(batch.mask, r[slot], r[kept])
        r[kept] = r[slot]

    return step
