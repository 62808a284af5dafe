"""What the compiler hands the runtime: a kernel's interface and its variants. Plain data, stored in bundles.

Every `Index` here is a formula over sizes, integer scalars and `launch_facts`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

from tilekernel.core.elements import Element
from tilekernel.core.errors import Span
from tilekernel.core.index import Index
from tilekernel.core.statements import Axis

_ZERO = Index.of(0)


@dataclass(frozen=True)
class Encoding:
    """What a tensor that is packed, or has a `layout`, keeps in its array's last axes, which must be dense."""

    type: Element  # as declared
    lengths: tuple[Index, ...]  # of those axes, as declared
    digits: tuple[Index, ...]  # the lengths of the axes that accesses have in their place, in the order of memory
    layout: str = ""


@dataclass(frozen=True)
class Parameter:
    """`type` and `shape` are the array's. For a 4-bit tensor that is u8, with a last axis of half the length.

    A scalar of a narrow type is passed as an f64 or an i32, and the kernel converts it.
    """

    name: str
    type: Element
    mode: Literal["in", "out", "inout"]
    shape: tuple[Index, ...] | None  # `None` for a scalar
    atomic_target: bool = False  # so the launch must find out its kind of memory
    fully_written: bool = False  # before any read, so an `out` allocated for the caller needs no zeroing
    encoding: Encoding | None = None

    @property
    def declared_type(self) -> Element:
        return self.encoding.type if self.encoding else self.type

    @property
    def is_packed(self) -> bool:
        return self.declared_type.is_packed and self.shape is not None

    @property
    def dense_axes(self) -> int:
        """How many of its last axes must be dense."""
        return len(self.encoding.lengths) if self.encoding else 0

    @property
    def declared_shape(self) -> tuple[Index, ...]:
        shape = self.shape or ()
        return shape[: -self.dense_axes] + self.encoding.lengths if self.encoding else shape

    def declared_lengths(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the tensor that an array of `shape` holds."""
        return (*shape[:-1], 2 * shape[-1]) if self.is_packed else tuple(shape)


@dataclass(frozen=True)
class Requirement:
    """Must be non-zero before launch. An error shows `message` and the values of the symbols."""

    condition: Index
    message: str
    span: Span


@dataclass(frozen=True)
class BoundsCheck:
    """`0 <= position < extent` must hold at every point of `axes` where all of `where` are >= 0."""

    tensor: str
    subscript: str  # as the user wrote it
    position: Index
    extent: Index
    axes: tuple[Axis, ...]
    where: tuple[Index, ...]
    span: Span


@dataclass(frozen=True)
class Interface:
    name: str
    parameters: tuple[Parameter, ...]
    sizes: tuple[str, ...]
    requirements: tuple[Requirement, ...]
    bounds: tuple[BoundsCheck, ...]


@dataclass(frozen=True)
class PointerArgument:
    """8 bytes: the address of position 0 of a tensor parameter, a `Scratch`, a `Snapshot` or an `ArgumentTable`."""

    buffer: str


@dataclass(frozen=True)
class IndexArgument:
    """`value`, wrapped to `bits` (32 or 64)."""

    value: Index
    bits: int


@dataclass(frozen=True)
class ScalarArgument:
    """A scalar parameter's own bytes, padded with zeros to at least 4."""

    name: str
    type: Element


@dataclass(frozen=True)
class TensorMapArgument:
    """A 128-byte TMA descriptor, passed by value. Axes run innermost first; positions outside read as zero."""

    buffer: str
    element_size: int
    offset: Index  # of its first element in `buffer`, in elements
    extents: tuple[Index, ...]
    strides: tuple[Index, ...]  # in elements, for each axis but the innermost
    box: tuple[int, ...]
    swizzle: int  # in bytes: 0, 32, 64 or 128


@dataclass(frozen=True)
class WindowMapArgument(TensorMapArgument):
    """One for TMA's im2col mode. Its axes are channels, spatial ones and images, and its `box` channels and pixels."""

    lower: tuple[Index, ...]  # for each spatial axis, the first pixel's position
    upper: tuple[Index, ...]  # and how far the last lies past the axis's last position
    steps: tuple[Index, ...]


@dataclass(frozen=True)
class EdgeMapArgument(TensorMapArgument):
    """One for the last tile of a tensor, whose box has only `rows` along its second axis."""

    rows: Index


# Packed in order, each at its natural alignment; a tensor map's is 64.
Argument = PointerArgument | IndexArgument | ScalarArgument | TensorMapArgument | WindowMapArgument | EdgeMapArgument


@dataclass(frozen=True)
class Launch:
    """Runs the function `symbol` on a one-dimensional grid. Skipped where `groups` is 0."""

    symbol: str
    groups: Index
    block: int
    lds_bytes: int  # static on AMD, where the code object holds it; dynamic on NVIDIA
    arguments: tuple[Argument, ...]
    cluster: int = 1
    early: bool = False  # it may start before the previous launch ends, as it waits for that itself


@dataclass(frozen=True)
class Scratch:
    """Device memory that lives until the call's last step, and that no other stream shares.

    If `zeroed`, it holds zeros at first and the kernels leave it so, which lets a stream keep it between calls.
    """

    name: str
    nbytes: Index
    zeroed: bool = False


@dataclass(frozen=True)
class Region:
    """The elements `offset + sum(position * stride)` of a tensor parameter, for each position within `extents`."""

    tensor: str
    offset: Index
    extents: tuple[Index, ...]
    strides: tuple[Index, ...]


@dataclass(frozen=True)
class Snapshot:
    """Binds `name` to the tensor of `read`, or to a copy of it if the next launch could overwrite what it reads.

    A copy has the same strides and misalignment. None is needed where the regions share no memory, or where
    `in_step` says that both list the statement's points in one order and they are the very same elements.
    """

    name: str
    read: Region
    written: Region
    in_step: bool
    may_copy: bool = True  # if not, a call that would need the copy is refused


@dataclass(frozen=True)
class ArgumentTable:
    """Device memory that holds `arguments`, packed as a launch's are: those that the next launch has no room for."""

    name: str
    arguments: tuple[Argument, ...]


Step = Scratch | Snapshot | ArgumentTable | Launch


@dataclass(frozen=True)
class Abbreviation:
    """A name that a variant's guards, steps and later abbreviations use for `value`."""

    name: str
    value: Index


@dataclass(frozen=True)
class Variant:
    """A kernel compiled for a class of arguments. It is right where every guard is non-zero."""

    target: str
    guards: tuple[Index, ...]
    steps: tuple[Step, ...]
    code: bytes  # an AMD code object, or PTX
    llvm: str  # the optimised IR that `code` came from, for the simulator; empty on NVIDIA
    notes: tuple[str, ...] = ()  # what was chosen and why
    abbreviations: tuple[Abbreviation, ...] = ()
    preferences: tuple[Index, ...] = ()  # where these are non-zero too, it is what the compiler would make
    cycles: Index = _ZERO  # an estimate, from the planners that have a cost model
    penalty: Index = _ZERO  # of a bundle's variants that are right for a call, the first with the least runs

    @property
    def conditions(self) -> tuple[Index, ...]:
        return self.guards + self.preferences

    def completed(self, facts: Mapping[str, int]) -> dict[str, int]:
        """A call's facts, and the abbreviations' values for it."""
        values = dict(facts)
        for each in self.abbreviations:
            values[each.name] = each.value.evaluate(values)
        return values

    def in_full(self, formulas: Iterable[Index]) -> tuple[Index, ...]:
        """With each abbreviation's value in its place."""
        meanings: dict[str, Index] = {}
        for each in self.abbreviations:
            meanings[each.name] = each.value.substitute(meanings)
        return tuple(formula.substitute(meanings) for formula in formulas)

    def serves(self, facts: Mapping[str, int]) -> bool:
        """Whether compiling for this call would give this variant."""
        return self._all_hold(self.conditions, facts)

    def is_right_for(self, facts: Mapping[str, int]) -> bool:
        return self._all_hold(self.guards, facts)

    def _all_hold(self, truths: tuple[Index, ...], facts: Mapping[str, int]) -> bool:
        values = self.completed(facts)
        known: dict[str, int] = {}
        return all(truth.evaluate(values, known) for truth in truths)


def formulas_in(value: Any) -> Iterator[Index]:
    """Every `Index` in a record or a tuple of records, however deep."""
    if isinstance(value, Index):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from formulas_in(item)
    elif is_dataclass(value):
        for field in fields(value):
            yield from formulas_in(getattr(value, field.name))
