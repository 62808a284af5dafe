"""The `tk` dialect.

Data flows through SSA values. Indices do not: they are formulas (`core.index`) in attributes, over names that
enclosing or earlier ops declare, and buffers go by name too. A formula stays whole and in normal form until
`outline-launches` turns it into instructions, so no pass has to recover an address from arithmetic.
Names are unique within a kernel, but for the axes of different maps.
"""

from dataclasses import dataclass, field
from typing import Literal

from tilekernel.core import records
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, maximum, minimum, product, select, total
from tilekernel.core.schedule import Schedule
from tilekernel.core.statements import Axis
from tilekernel.core.streamk import Partition
from tilekernel.passes.ir.dialect import Op
from tilekernel.passes.layout.forms import LdsLayout, ThreadLayout

# What the host sees.


class Kernel(Op, regions=("body",)):
    """Declarations, then steps that take effect in order."""

    name: str
    sizes: tuple[str, ...] = ()


class Tensor(Op):
    """A buffer in global memory: a parameter, or a view of the scratch memory or snapshot of the same name."""

    name: str
    element: Element
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    misalignment: Index  # in elements; see `core.launch_facts`
    volatile: bool = False  # a launch that reads it may write its memory under another name

    def offset(self, at: tuple[Index, ...]) -> Index:
        return total(position * stride for position, stride in zip(at, self.strides))

    def span(self) -> tuple[Index, Index]:
        """The offsets of the lowest and the highest element. Each is one atom, so one argument.

        In an empty tensor nothing lies between them.
        """
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides)]
        low, high = (total(bound(reach, 0) for reach in reaches) for bound in (minimum, maximum))
        filled = at_least(product(self.shape), 1)
        return minimum(low * filled, 0), maximum(select(filled, maximum(high, 0), -1), -1)


class Parameter(Op):
    """A scalar given at launch."""

    name: str
    element: Element


class HostStep(Op):
    """A step of the launch plan that is ready for the runtime: scratch memory, a snapshot or a launch."""

    step: records.Step


# Tiles.


class Grid(Op, regions=("body",)):
    """One workgroup for each point of `axes`. After `flatten-grids` the only axis is `group.id`."""

    axes: tuple[Axis, ...]
    schedule: Schedule = field(default_factory=dict)
    independent: bool = False  # no statement in it depends on another through global memory
    producers: int = 0  # threads launched besides the block's own; see `Roles`
    early: bool = False  # see `records.Launch`
    partition: Partition | None = None  # of a Stream-K grid, whose points are its jobs


class For(Op, regions=("body",)):
    """`name` counts from 0 to below `count`."""

    name: str
    count: Index
    schedule: Schedule = field(default_factory=dict)
    independent: bool = False  # no iteration depends on another through global memory


class If(Op, regions=("then", "otherwise")):
    """Takes `then` where `condition` is non-zero."""

    condition: Index


class Define(Op):
    """Names an index. Wherever it is used, it lies from 0 to below `bound`."""

    name: str
    value: Index
    bound: Index


class Let(Op, regions=("body",)):
    """Names a scalar that the workgroup shares. The body is that of a map with no axes, and ends in `tk.bind`."""


class Tile(Op):
    """A buffer in LDS or registers. Layout and allocation passes fill in the optional attributes."""

    name: str
    space: Literal["lds", "reg"]
    element: Element
    shape: tuple[int, ...]
    lds_layout: LdsLayout | None = None
    lds_address: int | None = None
    alignment: int = 16
    thread_layout: ThreadLayout | None = None
    fragment: int | None = None  # elements of a thread that stay together in one vector; by default, one step's
    slots: tuple[int, ...] = ()  # where each point of a block is kept among its step's elements; by default, in order


class Map(Op, regions=("body",)):
    """A `core.statements.Statement`, over whole tensors or, in a grid, over tiles. See `ir/maps.py`."""

    axes: tuple[Axis, ...]
    schedule: Schedule = field(default_factory=dict)
    layout: ThreadLayout | None = None
    loose: bool = False  # what is read outside is never used, so it need not be zero
    unordered: bool = False  # points may write one place, and any of them may win
    engine: str | None = None  # a plain copy between a tensor and LDS that `tdm`, `async` or `buffer` carries out


@dataclass(frozen=True)
class Operand:
    """A matrix that is the last two axes of an LDS tile."""

    tile: str
    k_last: bool  # the summed axis is the second of the two
    at: tuple[Index, ...] = ()  # on the tile's leading axes, such as a pipeline's stage


class Mma(Op):
    """`acc[m, n] += sum(lhs[m, k] * rhs[n, k])`, into a whole register tile."""

    acc: str
    lhs: Operand
    rhs: Operand
    asynchronous: bool = False  # a later op waits for it

    def uses(self) -> list[tuple[str, str]]:
        return [(self.lhs.tile, "read"), (self.rhs.tile, "read"), (self.acc, "write")]


class Pipeline(Op, regions=("produce", "consume")):
    """A loop over `name` whose `produce` region fills the LDS tiles `ring` up to `stages` iterations ahead.

    Each of those tiles has a leading axis of length `stages`, which both regions index with the symbol `stage`.
    """

    name: str
    count: Index
    stage: str
    stages: int
    ring: tuple[str, ...]
    independent: bool = False  # see `For`


@dataclass(frozen=True)
class Ring:
    """`barriers` holds an mbarrier for each stage that says it is full, then one for each that says it is empty."""

    barriers: str
    stages: int
    cluster: int = 1  # workgroups that must all release a stage before any of them refills it


class Roles(Op, regions=("produce", "consume")):
    """All that a workgroup does: one further thread runs `produce` while the block runs `consume`.

    The two meet only at `rings`, which need no barrier. The LDS tiles `owned` are in use from start to end.
    """

    rings: tuple[Ring, ...]
    owned: tuple[str, ...]
    registers: tuple[int, ...] = ()  # for a thread of each role, if they differ

    def uses(self) -> list[tuple[str, str]]:
        return [(name, "write") for name in self.owned]


# The body of a map: one op for each node of `core.statements`.


class Constant(Op, results=1):
    value: str


class Read(Op, results=1):
    buffer: str
    at: tuple[Index, ...]
    limits: tuple[Index, ...] = ()

    def uses(self) -> list[tuple[str, str]]:
        return [(self.buffer, "read")]


class Write(Op, operands=1):
    buffer: str
    at: tuple[Index, ...]
    limits: tuple[Index, ...] = ()
    combine: str | None = None

    def uses(self) -> list[tuple[str, str]]:
        return [(self.buffer, self.combine or "write")]


class Convert(Op, operands=1, results=1):
    pass


class Apply(Op, operands=None, results=1):
    op: str


class Pad(Op, operands=2, results=1):
    limits: tuple[Index, ...] = ()


class Join(Op, operands=None, results=1):
    position: Index
    ends: tuple[Index, ...]


class Dot(Op, operands=2, results=1):
    axes: tuple[Axis, ...]


# Between names and values, in a map's body and in per-thread code.


class Eval(Op, results=1):
    """The value of a formula, wrapped to the result's width."""

    value: Index


class Uniform(Op, results=1):
    """The value of a formula that a wave shares, as an i32 that is sure to be in a scalar register."""

    value: Index


class Test(Op, results=1):
    """An i1: whether all of `limits` are >= 0."""

    limits: tuple[Index, ...]


class Bind(Op, operands=1):
    """Names a value. An integer becomes a symbol, which ranges over `element` or from 0 to below `bound`."""

    name: str
    element: Element
    bound: Index | None = None
    reach: Index | None = None  # if known, a formula for the host that its absolute value does not pass


class Named(Op, results=1):
    """The value of a `tk.parameter` or a `tk.bind`."""

    name: str


class Address(Op, results=1):
    """A pointer to the element at `offset`, which must be within the buffer wherever the pointer is used.

    In a tensor the offset counts from position 0, in an LDS tile from its start, and in a register tile it is a
    constant that counts the thread's own elements.
    """

    buffer: str
    offset: Index


class Argument(Op, results=1):
    """A kernel argument of any kind. For a tensor map, a pointer to it."""

    argument: records.Argument


# Synchronisation.


class Wait(Op):
    """Each wave waits for its own transfers on `engine` that read and write these buffers; with `drains`, for all."""

    engine: str
    read: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    drains: bool = False

    def uses(self) -> list[tuple[str, str]]:
        return [(name, "read") for name in self.read] + [(name, "write") for name in self.written]


class Arrive(Op):
    """Counts the workgroup in at `counters[at]`, and sets the LDS tile `flag` to how many are still to come.

    The last of the `expected` puts the counter back to zero. With a global barrier on either side, that one then sees
    what the others wrote before they arrived. Nobody waits.
    """

    counters: str
    at: Index
    expected: Index
    flag: str

    def uses(self) -> list[tuple[str, str]]:
        return [(self.counters, "write"), (self.flag, "write")]


class Barrier(Op):
    """The workgroup meets, and its earlier LDS accesses are complete; with `global_memory`, its global ones too."""

    global_memory: bool = False
