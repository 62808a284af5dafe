"""Whether two accesses touch no element in common: proved where it can be, and else guarded."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilekernel.core import launch_facts
from tilekernel.core import statements as st
from tilekernel.core.caching import cached_property
from tilekernel.core.index import Index, at_least, equal, maximum, minimum, product, total
from tilekernel.core.launch_facts import ALIASED, Overlap
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit

_FAR = 1 << 62


@dataclass(frozen=True)
class _Range:
    """The values of one position lie from `low` to `high`, a multiple of `step` past `start`."""

    low: Index
    high: Index
    start: Index
    step: int


@dataclass(frozen=True)
class Part:
    """What an access can touch of its tensor. Each axis has a few ranges, or none if the host cannot work them out."""

    tensor: str
    ranges: tuple[tuple[_Range, ...], ...]
    valid_if: tuple[Index, ...]  # or a position could wrap around in 64 bits, and land inside


def overlap_fact(unit: Unit, written: str, other: str) -> Index | None:
    """The two tensors' `Overlap`, where every call that gets past the guards so far binds it."""
    fact = launch_facts.overlap(written, other)
    return fact if str(fact) in (unit.example or ()) and unit.holds(equal(ALIASED, 1)) else None


class Parts:
    """Compares the parts of tensors that a kernel's whole-tensor statements touch."""

    def __init__(self, unit: Unit) -> None:
        self.unit, self.scope = unit, Scope(unit)
        self._sizes = set(ops.Kernel.of(unit.kernel).sizes)

    @cached_property
    def _scratch(self) -> set[str]:
        return self.unit.scratch_names()

    def of(self, access: st.Access, axes: Sequence[st.Axis]) -> Part:
        ranges = tuple(self._ranges(position, axes) for position in access.at)
        unchecked = [r for each in ranges for r in each if access.limits and not self._has_only_sizes(r.low, r.high)]
        valid_if = tuple(at_least(each.low, -_FAR) * at_least(_FAR, each.high) for each in unchecked)
        return Part(access.buffer, ranges, valid_if)

    def _has_only_sizes(self, *indices: Index) -> bool:
        return all(index.symbols <= self._sizes for index in indices)

    def _ranges(self, position: Index, axes: Sequence[st.Axis]) -> tuple[_Range, ...]:
        """An axis of length 2 may leap from one side of the tensor to the other, and touch nothing between."""
        leaping = (axis.name for axis in axes if axis.extent == 2 and position.coefficient(axis.name) not in (-1, 0, 1))
        name = next(leaping, None)
        sides = [position] if name is None else [position.substitute({name: side}) for side in (0, 1)]
        ranges = tuple(filter(None, (self._range(side, axes) for side in sides)))
        return ranges if len(ranges) == len(sides) else ()

    def _range(self, position: Index, axes: Sequence[st.Axis]) -> _Range | None:
        """It may be anything if an axis is empty, as nothing is touched then."""
        low = high = start = position.substitute({axis.name: 0 for axis in axes})
        step = 0
        for axis in dict.fromkeys(axis for axis in axes if axis.name in position.symbols):
            if (slope := position.coefficient(axis.name)) is None or not self.unit.on_host(slope):
                return None
            spread, step = slope * (axis.extent - 1), math.gcd(step, *slope.terms.values())
            if self.scope.is_nonnegative(slope):
                high += spread
            elif self.scope.is_nonnegative(-slope):
                low += spread
            else:
                low, high = low + minimum(spread, 0), high + maximum(spread, 0)
        return _Range(low, high, start, step) if self.unit.on_host(low) and self.unit.on_host(high) else None

    def may_share_memory(self, written: str, other: str) -> bool:
        """Whether two tensors may, the first of which is a target."""
        if written == other:
            return True
        if not self._scratch.isdisjoint((written, other)) or not self.unit.may_alias():
            return False
        return not self._lie(written, other, Overlap.NONE)

    def _lie(self, written: str, other: str, how: Overlap) -> bool:
        fact = overlap_fact(self.unit, written, other)
        return fact is not None and self.unit.holds(equal(fact, how))

    def are_disjoint(self, written: Part, other: Part) -> bool:
        if not self.may_share_memory(written.tensor, other.tensor):
            return True
        if written.tensor != other.tensor and not self._lie(written.tensor, other.tensor, Overlap.SAME_VIEW):
            return False
        return self._any_holds(self.reasons(written, other)) and self.unit.holds(*written.valid_if, *other.valid_if)

    def reasons(self, first: Part, second: Part) -> list[Index]:
        """Truths, any of which keeps two parts of one tensor from meeting."""
        found = (each for a, b in zip(first.ranges, second.ranges) if a and b for each in _reasons_on_axis(a, b))
        return [simple for truth in found if (simple := self.scope.simplify(truth)) != 0]

    def _any_holds(self, truths: list[Index]) -> bool:
        """A halo has hundreds of pairs, and few guards if each pair takes one that is simple or is there already."""
        if any(truth.constant or truth in self.unit.guards for truth in truths):
            return True
        # Scalars change from call to call, and so does the reason.
        stable = [truth for truth in truths if self._has_only_sizes(truth) and self.unit.hint(truth)]
        return self.unit.holds(min(stable, key=lambda truth: len(str(truth)), default=total(truths)))


def _reasons_on_axis(first: Sequence[_Range], second: Sequence[_Range]) -> list[Index]:
    pairs = [list(_reasons_of_pair(a, b)) for a in first for b in second]
    return pairs[0] if len(pairs) == 1 else [product(at_least(total(each), 1) for each in pairs)]


def _reasons_of_pair(a: _Range, b: _Range) -> Iterator[Index]:
    yield from (at_least(a.low, b.high + 1), at_least(b.low, a.high + 1))
    if (step := math.gcd(a.step, b.step)) > 1:
        yield at_least((a.start - b.start) % step, 1)
