"""Functions, blocks and instructions."""

from __future__ import annotations

from dataclasses import dataclass, field

from tilekernel.core.errors import Span
from tilekernel.runtime.sim.faults import Unsupported
from tilekernel.runtime.sim.ir.types import VOID, Array, Type


@dataclass(slots=True, eq=False)
class Operand:
    """A `%local` or `@global` by name, a constant, or a constant expression."""

    type: Type
    name: str = ""
    constant: Array | tuple[Array, ...] | None = None
    expression: Instruction | None = None


@dataclass(slots=True, eq=False)
class Instruction:
    opcode: str  # for a call, the callee's name
    text: str = ""
    result: str = ""
    type: Type = VOID  # the type that stands alone in it: a load's, a cast's or a call's result, a GEP's element
    operands: list[Operand] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # flags, predicates, orderings
    align: int = 1
    metadata: dict[str, str] = field(default_factory=dict)  # each node's text, with the nodes it names filled in
    span: Span | None = None
    is_used: bool = True
    is_uniform: bool = True  # LLVM may find that the lanes of a wave share all its operands

    def immediate(self, position: int) -> int:
        constant = self.operands[position].constant
        if constant is None or isinstance(constant, tuple):
            raise Unsupported(f"operand {position} must be a constant")
        return int(constant.flat[0])


@dataclass(eq=False)
class Block:
    label: str
    instructions: list[Instruction]  # phis first, the terminator last


@dataclass(frozen=True)
class SharedVariable:
    """A global in LDS. One of size 0 stands for whatever the launch adds."""

    size: int
    align: int


@dataclass(eq=False)
class Function:
    name: str
    parameters: list[Operand]
    blocks: list[Block]
    shared: dict[str, SharedVariable]  # those that it uses
    max_block: int
    cluster: tuple[int, ...] | None  # the workgroups on each axis of a cluster, if the code counts on them
