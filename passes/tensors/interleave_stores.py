"""Makes one statement of those that fill neighbouring elements in turn, so that it can store whole vectors.

    reorder o[h, w, 0] = r[h, w]
    reorder o[h, w, 1] = g[h, w]   ->   reorder o[h, w, c] = where(c >= 1, g[h, w], r[h, w])

They must share a `launch`, which says that their order does not matter.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, equal, symbol, total
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, replacing
from tilekernel.passes.ir.limits import holds, restrict
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.axes import pin_sizes

_MAX_PIXEL_BYTES = 64
_CHANNEL = "channel.at"


@dataclass(frozen=True)
class _Strand:
    """A statement that fills the channels from `start` to below `stop`, which count along the target's axis `along`.

    Its axes have names that depend on the target alone, and `_CHANNEL` stands for any that walked the channels.
    """

    operation: Operation
    statement: st.Statement
    along: int
    start: int
    stop: int

    @property
    def target(self) -> st.Access:
        """At any channel."""
        at = list(self.statement.target.at)
        first = at[self.along].substitute({_CHANNEL: self.start})
        at[self.along] = first - self.start + symbol(_CHANNEL)
        return replace(self.statement.target, at=tuple(at))

    def slope(self, unit: Unit, number: int) -> Index:
        """Of the target's offset along one of the statement's axes, or 0 if it has none."""
        offset = unit.tensor(self.target.buffer).offset(self.target.at)
        return offset.coefficient(self.statement.axes[number].name) or Index.of(0)


def run(unit: Unit) -> None:
    steps = unit.steps(ops.Map)
    for launch, operations in itertools.groupby(steps, lambda operation: ops.Map.of(operation).launch):
        kinds: dict[Hashable, list[_Strand]] = defaultdict(list)
        for strand in filter(None, (_strand(unit, each) for each in operations if launch)):
            statement = strand.statement
            kinds[strand.target, len(statement.axes), tuple(sorted(statement.schedule.items()))].append(strand)
        for strands in (run for kind in kinds.values() for run in _neighbours(kind) if len(run) > 1):
            if (row := _row_axis(unit, strands)) is not None:
                period = strands[0].slope(unit, row)
                with replacing(strands[0].operation):
                    build_map(_interleaved(unit, strands, row), launch=launch)
                for strand in strands[1:]:
                    strand.operation.erase()
                pin_sizes(unit, period.symbols)


def _strand(unit: Unit, operation: Operation) -> _Strand | None:
    statement = read_map(operation)
    target, strides = statement.target, unit.tensor(statement.target.buffer).strides
    if statement.combine or "tile" in statement.schedule or 1 not in strides:
        return None
    if any(unit.tensor(read.buffer).volatile for read in statement.reads()):  # it may be the target by another name
        return None
    along = max(number for number, stride in enumerate(strides) if stride == 1)
    position, outer, count = target.at[along], list(statement.axes), 1
    elsewhere = frozenset().union(*(index.symbols for index in (*target.at[:along], *target.at[along + 1 :])))
    names: dict[str, Index] = {}
    for axis in statement.axes:
        if axis.extent.constant and position.coefficient(axis.name) == 1 and axis.name not in elsewhere and not names:
            names[axis.name], count = symbol(_CHANNEL) - position.offset, axis.extent.constant
            outer.remove(axis)
    outer.sort(key=lambda axis: [axis.name not in each.symbols for each in target.at])
    axes = tuple(st.Axis(f"outer.{number}", axis.extent) for number, axis in enumerate(outer))
    names |= {old.name: symbol(new.name) for old, new in zip(outer, axes)}
    renamed = replace(statement.substitute(names), axes=axes)
    if any(_CHANNEL in limit.symbols for limit in renamed.target.limits) or st.gathers_for(statement.gathers, target):
        return None
    return _Strand(operation, renamed, along, position.offset, position.offset + count)


def _neighbours(strands: list[_Strand]) -> Iterator[list[_Strand]]:
    """Cuts them into runs that leave no channel out."""
    run: list[_Strand] = []
    for strand in sorted(strands, key=lambda strand: strand.start):
        if run and run[-1].stop != strand.start:
            yield run
            run = []
        run.append(strand)
    yield run


def _row_axis(unit: Unit, strands: Sequence[_Strand]) -> int | None:
    """The axis that steps from one pixel to the next, if the strands fill all that lies between.

    Their axes must be of the same lengths, but for a row that ends in the middle of a pixel.
    """
    first, count = strands[0], strands[-1].stop - strands[0].start
    numbers = range(len(first.statement.axes))
    row = next((number for number in numbers if abs(unit.hint(first.slope(unit, number)) or 0) == count), None)
    if row is None or first.target.type.nbytes(count) > _MAX_PIXEL_BYTES:
        return None
    lengths = [[strand.statement.axes[number].extent for strand in strands] for number in numbers]
    truths = [equal(each[0], length) for number, each in enumerate(lengths) if number != row for length in each]
    truths += [at_least(a, b) for a, b in itertools.pairwise([*lengths[row], lengths[row][0] - 1])]
    return row if unit.holds(*dict.fromkeys(truths)) else None


def _interleaved(unit: Unit, strands: Sequence[_Strand], row: int) -> st.Statement:
    first, channel, count = strands[0], symbol(_CHANNEL), strands[-1].stop - strands[0].start
    pixel, lengths = first.statement.axes[row], [strand.statement.axes[row].extent for strand in strands]
    target, is_ragged = first.target, not unit.holds(equal(lengths[0], lengths[-1]))
    if is_ragged:
        elements = total(length * (strand.stop - strand.start) for length, strand in zip(lengths, strands))
        place = symbol(pixel.name) * count + channel - first.start
        target = replace(target, limits=(*target.limits, elements - 1 - place))
    gathers: dict[st.Expr, str] = {}
    value, *others = (
        _value(unit, strand, target, [length - 1 - symbol(pixel.name)] * is_ragged, gathers)
        for strand, length in zip(strands, lengths)
    )
    for strand, other in zip(strands[1:], others):
        value = st.where(holds([channel - strand.start]), other, value)
    axes = (*first.statement.axes, st.Axis(_CHANNEL, Index.of(count)))
    named = tuple(st.Gather(name, each) for each, name in gathers.items())
    whole = replace(first.statement, axes=axes, target=target, value=value, gathers=named)
    return whole.substitute({_CHANNEL: channel + first.start})


def _value(unit: Unit, strand: _Strand, target: st.Access, limits: list[Index], gathers: dict[st.Expr, str]) -> st.Expr:
    """The strand's value, safe to work out all over `target`. Its gathers join `gathers`, which has each value once."""
    statement, channel = strand.statement, symbol(_CHANNEL)
    own_channels = [channel - strand.start, strand.stop - 1 - channel]
    names: dict[str, Index] = {}

    def made_safe(node: st.Expr) -> st.Expr:
        if not isinstance(node, st.Access):
            return node
        if node == statement.target:
            return target  # an update in place must not look at other threads' elements
        return restrict(node, limits + own_channels * (_CHANNEL in st.symbols_of(node)))

    for gather in statement.gathers:
        value = st.transform(st.substitute(gather.value, names), made_safe)
        names[gather.name] = symbol(gathers.setdefault(value, unit.fresh(gather.name)))
    return st.transform(st.substitute(statement.value, names), made_safe)
