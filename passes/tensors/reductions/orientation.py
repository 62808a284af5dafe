"""Which way a reduction's terms lie in memory, and several axes walked as one that way."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.index import Index, ceildiv, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir.folds import reduction_of
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.folds import LANES_PER_LINE, power_of_two_below
from tilekernel.passes.tensors.axes import Axes, is_dense, length, offset_of, unflattened

# Enough loads in flight to cover memory latency, in few enough registers for several waves on a SIMD.
TERMS_PER_THREAD = 32
_WIDEST = 8  # elements that a thread takes side by side
_WIDEST_ACROSS = 4  # where each is another result's, and needs a state and a divisor of its own


@dataclass(frozen=True)
class Flattened:
    """Axes that are walked as one, slowest first. The last is padded to whole `run`s, so a vector keeps to one line."""

    axes: Axes
    run: int = 1

    @property
    def _in_runs(self) -> Axes:
        return *self.axes[:-1], *(st.Axis(axis.name, ceildiv(axis.extent, self.run)) for axis in self.axes[-1:])

    @property
    def length(self) -> Index:
        return length(self._in_runs) * self.run

    def positions(self, number: Index) -> dict[str, Index]:
        found = unflattened(number // self.run, self._in_runs)
        return found | {axis.name: found[axis.name] * self.run + number % self.run for axis in self.axes[-1:]}

    def limits(self, number: Index) -> list[Index]:
        """What keeps the padding out."""
        padded = (axis for axis in self.axes[-1:] if axis.extent % self.run != 0)
        return [axis.extent - 1 - self.positions(number)[axis.name] for axis in padded]


@dataclass(frozen=True)
class Orientation:
    """`lead` is the read that has most of the terms. Along `axis`, it is best read `width` elements at a time, and
    `line` of them fill a cache line.

    An `invariant` one comes from the formulas alone, as strides and alignment change with the size of the batch.
    """

    unit: Unit
    lead: st.Access | None
    axis: st.Axis | None
    is_along_terms: bool
    line: int
    invariant: bool
    terms_per_thread: int
    names: frozenset[str] = frozenset()  # of the statement's axes, own and reduced

    @staticmethod
    def of(unit: Unit, statement: st.Statement, others: Sequence[st.Statement] = ()) -> "Orientation":
        """The `others` share its threads, and so their registers."""
        reduced, invariant = reduction_of(statement).axes, is_invariant(statement)
        axes, names = statement.axes + reduced, {axis.name for axis in reduced}

        def weight(read: st.Access) -> tuple[int, int, int]:
            used = st.symbols_through(statement.gathers, read)
            return len(used & names), sum(axis.name in used for axis in axes), read.type.bits

        lead = max(statement.reads(), key=weight, default=None)
        terms = TERMS_PER_THREAD * 32 // max(map(_widest_bits, [statement, *(() if invariant else others)]))
        if invariant:
            is_along_terms = not (lead and lead.at) or bool(lead.at[-1].symbols & names)
            return Orientation(unit, lead, None, is_along_terms, LANES_PER_LINE * _WIDEST, True, terms)
        if lead is None or (axis := dense_axis(unit, lead, axes)) is None:
            return Orientation(unit, lead, None, True, LANES_PER_LINE, False, terms)
        line = LANES_PER_LINE * min(lead.type.count_in(MAX_ACCESS_BYTES), _WIDEST)
        return Orientation(unit, lead, axis, axis in reduced, line, False, terms, frozenset(a.name for a in axes))

    @property
    def width(self) -> int:
        return min(self.line // LANES_PER_LINE, _WIDEST if self.is_along_terms else _WIDEST_ACROSS)

    def least_rows(self, outer: Sequence[st.Axis]) -> int:
        """The results that a workgroup must take for its loads to fill cache lines."""
        if self.is_along_terms:
            return 1
        fewer = () if self.invariant else (size for size in (4, 16) if self.unit.expects_at_most(length(outer), size))
        return min(next(iter(fewer), self.line), self.line)

    def skew(self, terms: Flattened) -> Index:
        """How far past a vector's boundary a row starts, on a chip that can access vectors only at those."""
        unit, lead = self.unit, self.lead
        if lead is None or self.axis not in terms.axes or terms.run > 1 or unit.target.unaligned_access:
            return Index.of(0)
        names = {name for name in st.symbols_of(lead) if not unit.on_host(name)}
        start = offset_of(unit, lead).substitute({axis.name: 0 for axis in terms.axes})
        start += unit.tensor(lead.buffer).misalignment
        is_plain = offset_of(unit, lead).coefficient(self.axis.name) == 1 and names <= self.names
        if not is_plain or Scope(unit).divides(self.width, start) or unit.expects_at_most(terms.length, self.line):
            return Index.of(0)
        return start % self.width

    def most_held(self, outer: Sequence[st.Axis], block: int | None = None) -> int:
        """The terms of each of those that fit in its registers."""
        threads = power_of_two_below(block or self.unit.target.max_block)
        return max(self.terms_per_thread * threads // self.least_rows(outer), 1)

    def ordered(self, axes: Sequence[st.Axis]) -> Axes:
        """Slowest first."""
        if self.lead is None or self.invariant:
            return tuple(axes)
        offset = offset_of(self.unit, self.lead)
        steps = {axis: (slope := offset.coefficient(axis.name)) and self.unit.hint(slope) for axis in axes}
        by_step = sorted(axes, key=lambda axis: -abs(steps[axis] or 0)) if all(steps.values()) else axes
        return tuple(sorted(by_step, key=lambda axis: axis == self.axis))

    def flattened(self, axes: Sequence[st.Axis], statements: Sequence[st.Statement]) -> Flattened:
        """Needs no runs if the axes continue each other in all accesses, or if the last is too short for a vector."""
        plain = Flattened(self.ordered(axes))
        if len(axes) < 2 or self.axis not in axes or self.unit.expects_at_most(plain.axes[-1].extent, self.width - 1):
            return plain
        return plain if self.merges(plain.axes, statements) else Flattened(plain.axes, self.width)

    def merges(self, axes: Axes, statements: Sequence[st.Statement]) -> bool:
        scope, positions = Scope(self.unit), unflattened(symbol("flat.id"), axes)
        accesses = (access for statement in statements for access in (statement.target, *statement.reads()))
        formulas = (formula for access in accesses for formula in (offset_of(self.unit, access), *access.limits))
        return all(scope.simplify(each.substitute(positions)).coefficient("flat.id") is not None for each in formulas)


def _widest_bits(statement: st.Statement) -> int:
    """Of the values that it may keep in registers for each point. A position is narrowed if it can be."""
    value = statement.value
    held = value.terms if isinstance(value, st.Reduce) else (value,)
    return max([32, *(each.type.bits for each in held if not isinstance(each, st.IndexValue))])


def is_invariant(statement: st.Statement) -> bool:
    return statement.schedule.get("reduce") == "invariant"


def dense_axis(unit: Unit, access: st.Access, axes: Sequence[st.Axis]) -> st.Axis | None:
    """The last of `axes` along which the access goes from element to element."""
    return next((axis for axis in reversed(axes) if axis.extent != 1 and is_dense(unit, access, axis)), None)
