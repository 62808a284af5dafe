"""The `tk` dialect.

Data flows through SSA values. Indices do not: they are formulas (`core.index`) in attributes, over names that
enclosing or earlier ops declare, and buffers go by name too. A formula stays whole and in normal form until
`outline-launches` turns it into instructions, so no pass has to recover an address from arithmetic.
Names are unique within a kernel, but for the axes of different maps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tilekernel.core import records
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, at_least, maximum, minimum, product, select, total
from tilekernel.core.operators import ATOMIC_OPERATORS, operator_type
from tilekernel.core.schedule import Schedule
from tilekernel.core.statements import Axis
from tilekernel.core.streamk import Partition
from tilekernel.passes.ir.dialect import Op
from tilekernel.passes.ir.rules import Number, Site, Stage, Storage, Within, check_schedule, require
from tilekernel.passes.layout.blocks import CLUSTERED, GROUP, STEP, THREAD, WAVE
from tilekernel.passes.layout.codings import Coding
from tilekernel.passes.layout.folds import Reach
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.layout.registers import ThreadLayout

# What the host sees.


class Kernel(Op, regions=("body",), within=Within.MODULE, body=Within.KERNEL):
    """Declarations, then steps that take effect in order."""

    name: str
    sizes: tuple[str, ...] = ()


class Tensor(Op, within=Within.KERNEL | Within.GRID):
    """A buffer in global memory: a parameter, or a view of the scratch memory or snapshot of the same name."""

    name: str
    element: Element
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    misalignment: Index  # in elements; see `core.launch_facts`
    volatile: bool = False  # a launch that reads it may write its memory under another name
    local: bool = False  # a value between statements, which has no storage until a planner decides where it lives
    packed: bool = False  # memory holds only each byte's low nibble, two to a byte. A `tk.address` counts the pairs
    view_of: str | None = None  # the tensor whose memory it reads, if that has another name

    @staticmethod
    def dense(name: str, element: Element, shape: Sequence[IndexLike], local: bool = False) -> "Tensor":
        """One that is row-major and aligned, as scratch memory is."""
        strides = tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))
        return Tensor(name, element, tuple(map(Index.of, shape)), strides, Index.of(0), local=local)

    @property
    def space(self) -> str:
        return "local" if self.local else "global"

    @property
    def memory(self) -> str:
        """The name that the launch knows its memory by."""
        return self.view_of or self.name

    def verify(self, site: Site) -> None:
        if site.within is Within.GRID:
            require(self.local and all(each.constant for each in self.shape), "in a grid it must be local and constant")
        require(not self.local or site.stages & Stage.BEFORE_THREADS, "a local one must have storage by now")
        require(len(self.strides) == len(self.shape), "it must have a stride for each axis")
        site.declare(self.name, Storage(self.space, self.element, self.shape))

    def as_bytes(self) -> "Tensor":
        """The memory of a packed tensor as a plain one. Any other is itself."""
        if not self.packed:
            return self
        shape, strides = (*self.shape[:-1], self.shape[-1] // 2), (*(s // 2 for s in self.strides[:-1]), Index.of(1))
        return Tensor(self.name, Element.U8, shape, strides, self.misalignment // 2, self.volatile)

    def region(self) -> records.Region:
        """All of its memory."""
        array = self.as_bytes()
        return records.Region(array.name, Index.of(0), array.shape, array.strides)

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


class Parameter(Op, within=Within.KERNEL):
    """A scalar given at launch."""

    name: str
    element: Element


class HostStep(Op, within=Within.KERNEL):
    """A step of the launch plan that is ready for the runtime: scratch memory, a snapshot or a launch."""

    step: records.Step

    def verify(self, site: Site) -> None:
        if isinstance(self.step, records.Snapshot):
            for region in (self.step.read, self.step.written):
                site.buffer(region.tensor, "global")
                require(len(region.strides) == len(region.extents), "a region must have a stride for each axis")


# Tiles.


@dataclass(frozen=True)
class Workload:
    """What the planner expects of products whose sizes come from data: so many `tiles`, each of `iterations`."""

    tiles: Index
    iterations: Index


class Grid(Op, regions=("body",), within=Within.KERNEL, body=Within.GRID):
    """One workgroup for each point of `axes`. After `flatten-grids` the only axis is `group.id`."""

    axes: tuple[Axis, ...]
    schedule: Schedule = field(default_factory=dict)
    independent: bool = False  # no statement in it depends on another through global memory
    producers: int = 0  # threads launched besides the block's own; see `Roles`
    early: bool = False  # see `records.Launch`
    partition: Partition | None = None  # of a Stream-K grid, whose points are its jobs
    workload: Workload | None = None  # of a grid of grouped products
    uneven: bool = False  # its points differ in how long they take
    fusable: bool = False  # `fuse-launches` may give it one launch with its neighbours
    launch: str | None = None  # see `Map`

    @property
    def cluster(self) -> int:
        """The workgroups that take each point together, once `form-clusters` has decided."""
        size = self.schedule.get("cluster", 1)
        assert isinstance(size, int)
        return size

    def verify(self, site: Site) -> None:
        check_schedule(self.schedule)
        site.bind(axis.name for axis in self.axes)
        site.bound |= {GROUP, THREAD, WAVE, STEP, CLUSTERED}


class For(Op, regions=("body",)):
    """`name` counts from 0 to below `count`."""

    name: str
    count: Index
    schedule: Schedule = field(default_factory=dict)
    independent: bool = False  # no iteration depends on another through global memory
    unrolled: bool = False  # in the end, each of its few iterations has code of its own

    def verify(self, site: Site) -> None:
        check_schedule(self.schedule)
        site.bind([self.name])


class If(Op, regions=("then", "otherwise")):
    """Takes `then` where `condition` is non-zero."""

    condition: Index
    likely: bool = False  # it is no rare path, so its index arithmetic may be shared with the code around it


MOST_TABULATED = 31  # the bits of a positive i32


class Define(Op):
    """Names an index. Wherever it is used, it lies from 0 to below `bound`."""

    name: str
    value: Index
    bound: Index
    tabulated: bool = False  # a loop goes round and round its few values, so limits on it are tested for all at once

    def verify(self, site: Site) -> None:
        few = 0 < (self.bound.constant or 0) <= MOST_TABULATED
        require(few or not self.tabulated, f"to be tabulated, its bound must be a number up to {MOST_TABULATED}")
        site.declare(self.name, Number())


class Tally(Op, stages=Stage.FROM_TILES):
    """Names the sum of `value` over the earlier iterations of the `tk.for` that it stands in, modulo `bound`.

    `value` lies from 0 to below `bound`, which is at most 2^30.
    """

    name: str
    value: Index
    bound: Index

    def verify(self, site: Site) -> None:
        site.declare(self.name, Number())


class Let(Op, regions=("body",), body=Within.MAP):
    """Names a scalar that the workgroup shares. The body is that of a map with no axes, and ends in `tk.bind`."""

    def verify_body(self, site: Site, body: Sequence[Op]) -> None:
        require(body and isinstance(body[-1], Bind), "it must end in tk.bind")
        require(not any(isinstance(op, Write) for op in body), "it cannot hold a tk.write")
        body[-1].verify(site)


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

    @property
    def layout(self) -> ThreadLayout:
        """Of a register tile that has been given one."""
        assert self.thread_layout is not None, f"the tile {self.name} has no register layout"
        return self.thread_layout

    def verify(self, site: Site) -> None:
        require(min(self.shape, default=1) > 0, "none of its axes may be empty")
        if self.space == "reg":
            require(self.lds_layout is None and self.lds_address is None, "a register tile has no place in LDS")
        if self.thread_layout:
            require(self.thread_layout.covers(self.shape), "its layout must have one place for each element")
        site.declare(self.name, Storage(self.space, self.element, self.shape))


class Map(Op, regions=("body",), within=Within.KERNEL | Within.GRID, body=Within.MAP):
    """A `core.statements.Statement`, over whole tensors or, in a grid, over tiles. See `ir/maps.py`."""

    axes: tuple[Axis, ...]
    schedule: Schedule = field(default_factory=dict)
    layout: ThreadLayout | None = None
    loose: bool = False  # what is read outside is never used, so it need not be zero
    unordered: bool = False  # points may write one place, and any of them may win
    engine: str | None = None  # a plain copy between a tensor and LDS that `tdm`, `async` or `buffer` carries out
    given: tuple[Index, ...] = ()  # limits that are known to hold here, which spare an engine its branch for edges
    ahead: bool = False  # it loads for a later turn of a `Ring`, and is complete only where its result is first used
    receivers: tuple[int, ...] = ()  # by rank in the cluster, a mask of the workgroups that make this load together
    launch: str | None = None  # maps with the same one are independent, whatever tensors they share
    channels: int | None = None  # its last axis runs through pixels this long, and its limits hold for those beyond it
    origin: str | None = None  # the same in the maps that hoisting made of one, which read before any of them writes

    def verify(self, site: Site) -> None:
        require(site.within is Within.GRID or Stage.TENSORS in site.stages, "after the stage tensors it needs a grid")
        check_schedule(self.schedule)
        if self.layout:
            covered = self.layout.covers([axis.extent.offset for axis in self.axes])
            require(covered and self.layout.is_in_blocks, "its layout must deal out each point once, in whole blocks")
        site.bind(axis.name for axis in self.axes)

    def verify_body(self, site: Site, body: Sequence[Op]) -> None:
        writes = [op for op in body if isinstance(op, Write)]
        fetches = sum(isinstance(op, OldValue) for op in body)
        require(len(writes) == 1 + fetches and isinstance(body[-1], Write), "it must end in its one tk.write")
        is_stored = fetches == 1 and isinstance(body[-3], OldValue) and body[-2] is writes[0] and writes[1].combine
        require(not fetches or is_stored, "a tk.old_value and its tk.write must come just before an atomic tk.write")
        reduces = any(isinstance(op, Reduce) for op in body)
        require(not reduces or site.stages & Stage.BEFORE_THREADS, "its tk.reduce must be a tk.fold by now")


class Fusion(Op, regions=("body",), stages=Stage.BEFORE_THREADS, within=Within.KERNEL | Within.GRID):
    """A product or a reduction, and the maps that use its result at the same point. See `ir/fusions.py`."""

    unordered: bool = False  # see `Map`


class Fold(Op, regions=("body",), body=Within.MAP):
    """Reduces `axes` of register tiles, one for each part of a state. The body is a `tk.reduce` with the combiner.

    A result has the other axes, and then one that numbers the threads or waves if those are its `reach`, and else
    has length 1. Within a thread it adds to what the results hold. See `layout/folds.py`.
    """

    sources: tuple[str, ...]
    results: tuple[str, ...]
    axes: tuple[int, ...]
    reach: Reach

    def uses(self) -> list[tuple[str, str]]:
        read = self.sources + (self.results if self.reach == "thread" else ())
        return [(name, "read") for name in read] + [(name, "write") for name in self.results]

    def verify(self, site: Site) -> None:
        require(len(self.sources) == len(self.results) > 0, "it must have a source and a result for each part")
        require(self.reach != "workgroup" or site.stages & Stage.BEFORE_THREADS, "its waves must have met by now")
        for names in zip(self.sources, self.results):
            source, result = (site.buffer(name, "reg") for name in names)
            site.types_are(source.element, result.element)
            own = [size for axis, size in enumerate(source.shape) if axis not in self.axes]
            require(len(own) + len(self.axes) == len(source.shape), f"{names[0]} lacks one of these axes")
            require(own == list(result.shape[:-1]), f"{names[1]} must have the other axes of {names[0]}, and one more")

    def verify_body(self, site: Site, body: Sequence[Op]) -> None:
        require(body and isinstance(body[-1], Reduce), "it must end in tk.reduce")


class ConvertLayout(Op, stages=Stage.FROM_TILES):
    """Copies a register tile into one of another layout. No element leaves its wave."""

    source: str
    result: str

    def uses(self) -> list[tuple[str, str]]:
        return [(self.source, "read"), (self.result, "write")]

    def verify(self, site: Site) -> None:
        source, result = (site.buffer(name, "reg") for name in (self.source, self.result))
        site.types_are(source.element, result.element)
        require(source.shape == result.shape, f"{self.source} and {self.result} differ in shape")


@dataclass(frozen=True)
class Operand:
    """A matrix that is the last two axes of a tile, from its term `first_term` on."""

    tile: str
    k_last: bool = True  # the summed axis is the second of the two
    at: tuple[Index, ...] = ()  # on the tile's leading axes, such as a pipeline's stage
    first_term: int = 0
    parts: int = 1  # into which each wave's rows are cut
    part: int = 0  # the one of those that is meant
    scales: str | None = None  # a register tile of E8M0 codes, by row and by block of terms

    @property
    def tiles(self) -> tuple[str, ...]:
        return (self.tile, self.scales) if self.scales else (self.tile,)

    def verify(self, site: Site, *spaces: str) -> tuple[Index | int, ...]:
        """Gives its rows and its terms."""
        shape = site.buffer(self.tile, *spaces).shape
        require(len(shape) == len(self.at) + 2, f"{self.tile} has rank {len(shape)}, and no matrix at these positions")
        rows, terms = shape[-2:][:: 1 if self.k_last else -1]
        require(0 <= self.first_term < Index.of(terms).offset, f"{self.tile} has no term {self.first_term}")
        require(0 <= self.part < self.parts, f"{self.tile} has no part {self.part}")
        if self.scales:
            require(site.buffer(self.scales, "reg").shape[0] == rows, f"{self.scales} must have {rows} rows")
        return rows, terms


class LoadOperand(Op, stages=Stage.FROM_TILES):
    """Fills the register tile `result`, of rows by terms, from LDS: by plain reads, or by one of the chip's record.

    With a `coding`, the source is that one's box, in LDS or registers, and each term is `(code - zero) * scale`.
    """

    result: str
    source: Operand
    transposing: str | None = None
    coding: Coding | None = None
    zeros: str | None = None  # a register tile, by row and by group of terms
    scales: str | None = None  # likewise

    def uses(self) -> list[tuple[str, str]]:
        return [
            *((name, "read") for name in (self.source.tile, self.zeros, self.scales) if name),
            (self.result, "write"),
        ]

    def _verify_coded(self, site: Site, coding: Coding) -> None:
        source, (rows, terms) = site.buffer(self.source.tile, "lds", "reg"), coding.order.sizes
        site.types_are(coding.element, source.element)
        require(source.shape[len(self.source.at) :] == coding.shape, f"{self.source.tile} is not the coding's box")
        require(0 <= self.source.first_term < terms, f"{self.source.tile} has no term {self.source.first_term}")
        require(site.buffer(self.result, "reg").shape[:1] == (rows,), f"{self.result} must have {rows} rows")
        for name in filter(None, (self.zeros, self.scales)):
            fits = coding.group and site.buffer(name, "reg").shape == (rows, terms // coding.group)
            require(fits, f"{name} must have an element for each row and group")

    def verify(self, site: Site) -> None:
        if self.coding:
            self._verify_coded(site, self.coding)
            return
        require(not (self.zeros or self.scales), "zeros and scales need a coding")
        (rows, _), result = self.source.verify(site, "lds"), site.buffer(self.result, "reg")
        site.types_are(site.buffer(self.source.tile).element, result.element)
        fits = len(result.shape) == 2 and Index.of(result.shape[0]).offset <= Index.of(rows).offset
        require(fits, f"{self.result} must be a matrix of at most {rows} rows")


@dataclass(frozen=True)
class SumScale:
    """A vector of f32 in registers, with one element for each `run` positions along an `axis` of a product's sums."""

    tile: str
    axis: int
    run: int = 1


class ClearOperand(Op, stages=Stage.FROM_TILES):
    """Fills a `LoadOperand`'s register tile with zero bits. A map could not, as its layout may have gaps."""

    result: str

    def uses(self) -> list[tuple[str, str]]:
        return [(self.result, "write")]

    def verify(self, site: Site) -> None:
        site.buffer(self.result, "reg")


class Mma(Op, stages=Stage.FROM_TILES):
    """`acc[m, n] += sum(lhs[m, k] * rhs[n, k])`, into a whole register tile, over the terms that both have.

    `instruction` names a row of the chip's record. The operands are in registers, or in LDS where that row says so.
    """

    instruction: str
    acc: str
    lhs: Operand
    rhs: Operand
    asynchronous: bool = False  # a later op waits for it
    overwrites: bool = False  # it starts from zero, whatever `acc` holds; only for instructions that have that form
    anchored: bool = False  # LLVM may not move it past a branch that follows, away from the reads of its operands
    in_pairs: bool = False  # an operand of u8 holds pairs of fp4 terms
    in_turns: bool = False  # warpgroups alternate at the tensor cores, for each group of its instructions
    sum_scales: tuple[SumScale, ...] = ()  # what its sums are multiplied by before they are added to `acc`

    def uses(self) -> list[tuple[str, str]]:
        read = (*self.lhs.tiles, *self.rhs.tiles, *(scale.tile for scale in self.sum_scales))
        return [*((name, "read") for name in read), (self.acc, "write")]

    @property
    def is_scaled(self) -> bool:
        """Whether it is on a block-scaled instruction, and so one instruction deep. A scale that it lacks is 1."""
        return bool(self.lhs.scales or self.rhs.scales) or self.in_pairs

    def verify(self, site: Site) -> None:
        require(len(site.buffer(self.acc, "reg").shape) == 2, f"{self.acc} must be a matrix")
        for operand in (self.lhs, self.rhs):
            operand.verify(site, "lds", "reg")
        for scale in self.sum_scales:
            held = site.buffer(scale.tile, "reg")
            site.types_are(Element.F32, held.element, site.buffer(self.acc).element)
            require(len(held.shape) == 1 and scale.axis in (0, 1) and scale.run > 0, f"{scale.tile} scales no axis")


class Pipeline(Op, regions=("produce", "consume"), stages=Stage.FROM_TILES):
    """A loop over `name` whose `produce` region fills the LDS tiles `ring` up to `stages` iterations ahead.

    Each of those tiles has a leading axis of length `stages`, which both regions index with the symbol `stage`.
    """

    name: str
    count: Index
    stage: str
    stages: int
    ring: tuple[str, ...]
    independent: bool = False  # see `For`
    keeps_last: bool = False  # the last iteration's tiles are read after the loop

    def verify(self, site: Site) -> None:
        _require_slots(site, self.ring, self.stages)
        site.bind([self.name, self.stage])


def _require_slots(site: Site, tiles: Sequence[str], stages: int) -> None:
    for name in tiles:
        require(site.buffer(name, "lds").shape[0] == stages, f"{name} must have a place for each stage")


class Ring(Op, regions=("body",), stages=Stage.FROM_TILES):
    """All the turns of an expanded `Pipeline`. The LDS `tiles` have a leading axis of `stages` slots.

    One slot is *current*, at first slot 0. Nothing is loaded ahead for a turn that does not come.
    """

    name: str
    stages: int
    tiles: tuple[str, ...]

    def verify(self, site: Site) -> None:
        _require_slots(site, self.tiles, self.stages)
        site.bind([self.name])


@dataclass(frozen=True)
class Slot:
    """Names the slot of a ring that will be current `ahead` turns from now."""

    name: str
    ahead: int


class Turn(Op, stages=Stage.FROM_TILES):
    """Makes the next slot of a `Ring` the current one. The names in `slots` mean nothing after its next turn."""

    ring: str
    stages: int
    slots: tuple[Slot, ...]
    ping_pong: bool = False  # its loop is to be scheduled so; see `tiles/ping_pong.py`

    @property
    def works(self) -> bool:
        """A prologue's turns only load."""
        return any(slot.ahead == 0 for slot in self.slots)

    def verify(self, site: Site) -> None:
        require(self.ring in site.names, f"it must stand in the ring {self.ring}")
        for slot in self.slots:
            require(0 <= slot.ahead <= self.stages, f"the ring has no slot {slot.ahead} turns ahead")
            site.declare(slot.name, Number())


@dataclass(frozen=True)
class BarrierRing:
    """`barriers` holds an mbarrier for each stage that says it is full, then one for each that says it is empty."""

    barriers: str
    stages: int
    cluster: int = 1  # workgroups that must all release a stage before any of them refills it


class Roles(Op, regions=("produce", "consume"), stages=Stage.FROM_TILES):
    """All that a workgroup does: one further thread runs `produce` while the block runs `consume`.

    The two meet only at `rings`, which need no barrier. The LDS tiles `owned` are in use from start to end.
    """

    rings: tuple[BarrierRing, ...]
    owned: tuple[str, ...]
    registers: tuple[int, ...] = ()  # for a thread of each role, if they differ

    def uses(self) -> list[tuple[str, str]]:
        return [(name, "write") for name in self.owned]


# The body of a map: one op for each node of `core.statements`.


class Constant(Op, results=1, within=Within.MAP):
    value: str

    def number(self, element: Element) -> int | float:
        return (float if element.is_float or element.is_complex else int)(self.value)

    def verify(self, site: Site) -> None:
        assert site.result is not None
        self.number(site.result)


class Read(Op, results=1, within=Within.MAP):
    buffer: str
    at: tuple[Index, ...]
    limits: tuple[Index, ...] = ()

    def uses(self) -> list[tuple[str, str]]:
        return [(self.buffer, "read")]

    def verify(self, site: Site) -> None:
        site.access(self.buffer, self.at, site.result)


class Write(Op, operands=1, within=Within.MAP):
    buffer: str
    at: tuple[Index, ...]
    limits: tuple[Index, ...] = ()
    combine: str | None = None

    def uses(self) -> list[tuple[str, str]]:
        return [(self.buffer, self.combine or "write")]

    def verify(self, site: Site) -> None:
        require(self.combine in (None, *ATOMIC_OPERATORS), f"{self.combine} is not an operator of an atomic")
        site.access(self.buffer, self.at, site.operands[0])


class OldValue(Op, results=1, within=Within.MAP):
    """What the map's atomic write finds, converted to the result's type. See `Statement.into`."""


class Convert(Op, operands=1, results=1, within=Within.MAP):
    def verify(self, site: Site) -> None:
        source, result = site.operands[0], site.result
        require(source and result and result.is_complex >= source.is_complex, f"{source} does not convert to {result}")


class Apply(Op, operands=None, results=1, within=Within.MAP):
    op: str
    fast: bool = False

    def verify(self, site: Site) -> None:
        if self.op == "bitcast":
            widths = [element.bits for element in site.operands]
            require(site.result and widths == [site.result.bits], "a bitcast takes one operand as wide as its result")
        else:
            site.types_are(operator_type(self.op, site.operands), site.result)


class Pad(Op, operands=2, results=1, within=Within.MAP):
    limits: tuple[Index, ...] = ()

    def verify(self, site: Site) -> None:
        site.types_are(*site.operands, site.result)


class Join(Op, operands=None, results=1, within=Within.MAP):
    position: Index
    ends: tuple[Index, ...]

    def verify(self, site: Site) -> None:
        require(len(self.ends) == len(site.operands) - 1, "it must have an end for each piece but the last")
        site.types_are(*site.operands, site.result)


class Dot(Op, operands=2, results=1, stages=Stage.BEFORE_THREADS, within=Within.MAP):
    axes: tuple[Axis, ...]

    def verify(self, site: Site) -> None:
        site.bind(axis.name for axis in self.axes)


class Partial(Op, results=1, within=Within.MAP):
    """A part of one of the two states that a reduction's combiner joins."""

    side: int
    part: int

    def verify(self, site: Site) -> None:
        require(self.side in (0, 1), "its side must be 0 or 1")
        site.free.add(f"state.{self.part}")


class State(Op, operands=3, results=1, within=Within.MAP):
    """A part of a reduction's state: its term, its identity, and its value from two states. Its type is `none`.

    The operands of a `tk.reduce` must have one type, which the parts themselves need not.
    """

    def verify(self, site: Site) -> None:
        require(site.sources[1] is Constant, "its identity must be a constant")
        site.types_are(*site.operands)
        site.result = site.operands[0]


class Reduce(Op, operands=None, results=1, within=Within.MAP):
    """Its operands are a `tk.state` for each part."""

    axes: tuple[Axis, ...]
    part: int = 0

    def verify(self, site: Site) -> None:
        require(set(site.sources) == {State}, "each operand must be a tk.state")
        require(self.part in range(len(site.operands)), f"its state has no part {self.part}")
        site.types_are(site.operands[self.part], site.result)
        site.bind(axis.name for axis in self.axes)
        site.bind(f"state.{part}" for part in range(len(site.operands)))


# Between names and values, in a map's body and in per-thread code.


class Eval(Op, results=1, within=Within.MAP | Within.GRID):
    """The value of a formula, wrapped to the result's width."""

    value: Index

    def verify(self, site: Site) -> None:
        require(site.result in (None, Element.I64), "in a map its value is an i64")


class Uniform(Op, results=1, stages=Stage.THREADS):
    """The value of a formula that a wave shares, as an i32 that is sure to be in a scalar register."""

    value: Index


class Test(Op, results=1, stages=Stage.THREADS):
    """An i1: whether all of `limits` are >= 0."""

    limits: tuple[Index, ...]


class Bind(Op, operands=1, within=Within.MAP | Within.GRID):
    """Names a value. An integer becomes a symbol, which ranges over `element` or from 0 to below `bound`."""

    name: str
    element: Element
    bound: Index | None = None
    reach: Index | None = None  # if known, a formula for the host that its absolute value does not pass

    def verify(self, site: Site) -> None:
        site.types_are(self.element, *site.operands)
        site.declare(self.name, Number(self.element))


class Named(Op, results=1, within=Within.MAP | Within.GRID):
    """The value of a `tk.parameter` or a `tk.bind`."""

    name: str

    def verify(self, site: Site) -> None:
        found = site.names.get(self.name)
        require(isinstance(found, Number), f"no scalar {self.name} is declared")
        if found and site.within is Within.MAP:
            site.types_are(found.element, site.result)


class Address(Op, results=1, stages=Stage.THREADS):
    """A pointer to the element at `offset`, which must be within the buffer wherever the pointer is used.

    In a tensor the offset counts from position 0, in an LDS tile from its start, and in a register tile it is a
    constant that counts the thread's own elements.
    """

    buffer: str
    offset: Index

    def verify(self, site: Site) -> None:
        if site.buffer(self.buffer).space == "reg":
            require(self.offset.constant is not None, "an offset in a register tile must be a constant")


class Argument(Op, results=1, stages=Stage.THREADS):
    """A kernel argument of any kind. For a tensor map, a pointer to it."""

    argument: records.Argument


# Synchronisation.


class Wait(Op, stages=Stage.FROM_TILES):
    """Each wave waits until its counter for `engine` is at most `left`.

    That ends its transfers that read and write these buffers.
    """

    engine: str
    left: int = 0
    read: tuple[str, ...] = ()
    written: tuple[str, ...] = ()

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

    def verify(self, site: Site) -> None:
        site.types_are(Element.I32, site.buffer(self.counters, "global").element, site.buffer(self.flag, "lds").element)


class Barrier(Op):
    """The workgroup meets, and its earlier LDS accesses are complete; with `global_memory`, its global ones too."""

    global_memory: bool = False
    before_turn: str | None = None  # a ring whose next slot is read with no further barrier, so its loads must end here
    signals: bool = True  # `deal-accesses` may split it in two, of which one only signals and the other only waits
    waits: bool = True


class HandOver(Op, stages=Stage.FROM_TILES):
    """A barrier that no access relies on by itself: it keeps the two halves of a ping-pong one step apart."""


class ClusterSignal(Op, stages=Stage.FROM_TILES):
    """The workgroup arrives at its cluster's barrier, which orders no access. See `tiles/pace_clusters.py`."""


class ClusterWait(Op, stages=Stage.FROM_TILES):
    """Waits until each workgroup of the cluster has arrived."""


class Priority(Op, stages=Stage.FROM_TILES):
    """From here on the wave goes ahead of those with a lower `level`, on a chip that can be told."""

    level: int


class Among(Op, stages=Stage.FROM_TILES):
    """The accesses since the last `PinOrder` go among the products before the next. See `threads/deal_accesses.py`."""


class PinOrder(Op, stages=Stage.FROM_TILES):
    """The instruction scheduler moves nothing across it, on a chip whose scheduler can be told."""
