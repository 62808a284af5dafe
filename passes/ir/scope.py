"""What is known of indices at a place in a kernel: ranges, signs, divisibility and width."""

import math
from collections.abc import Iterable, Iterator, Mapping

from tilekernel.core.index import (
    Atom,
    Index,
    IndexLike,
    Monomial,
    at_least,
    call,
    equal,
    maximum,
    minimum,
    product,
    total,
)
from tilekernel.core.intervals import UNBOUNDED, Interval, interval
from tilekernel.core.proofs import Variable, proves_nonnegative
from tilekernel.core.statements import Axis
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, find, read
from tilekernel.passes.ir.unit import Unit, integer_range
from tilekernel.passes.layout.blocks import CLUSTERED, THREAD, WAVE

DEFAULT_BLOCK = 256
_DECLARATIONS = (ops.For, ops.Pipeline, ops.Turn, ops.Define, ops.Tally, ops.Bind, ops.Tile)


def block_size(grid: Operation) -> int:
    block = ops.Grid.of(grid).schedule.get("block", DEFAULT_BLOCK)
    assert isinstance(block, int)
    return block


class Scope:
    """`bounds` holds the symbols that run from 0 to below a formula, and `ranges` those that come from data."""

    def __init__(
        self, unit: Unit, bounds: Mapping[str, Index] | None = None, ranges: Mapping[str, Interval] | None = None
    ) -> None:
        self.unit = unit
        self.bounds = dict(bounds or {})
        self.ranges = dict(ranges or {})
        self.reaches: dict[str, Index] = {}  # see `ops.Bind`
        self._simplified: dict[str, Index | None] = {}
        self._simplest: dict[Index, Index] = {}
        self._intervals: dict[str, Interval] = {}
        self._signs: dict[Index, bool] = {}
        self._magnitudes: dict[str, Index] = {}

    @staticmethod
    def of_grid(unit: Unit, grid: Operation) -> "Scope":
        """Gives the scope of every name that the grid declares, but for the axes of its maps."""
        scope = Scope(unit, {axis.name: axis.extent for axis in ops.Grid.of(grid).axes})
        scope.bounds[CLUSTERED] = Index.of(2)
        scope.bounds[THREAD] = Index.of(block_size(grid))
        scope.bounds[WAVE] = Index.of(-(-block_size(grid) // unit.target.wave))
        for operation in find(grid, *(kind.OP_NAME for kind in _DECLARATIONS)):
            match op := read(operation):
                case ops.Tile():
                    unit.remember(op, operation)  # which spares the unit a walk of its own
                case ops.For(name=name, count=bound) | ops.Define(name=name, bound=bound):
                    scope.bounds[name] = maximum(scope.bounds.get(name, bound), bound)
                case ops.Pipeline(name=name, count=count, stage=stage, stages=stages):
                    scope.bounds |= {name: count, stage: Index.of(stages)}
                case ops.Turn(slots=slots, stages=stages):
                    scope.bounds |= {slot.name: Index.of(stages) for slot in slots}
                case ops.Bind(name=name, bound=Index() as bound) | ops.Tally(name=name, bound=bound):
                    scope.bounds[name] = bound
                case ops.Bind(name=name, reach=Index() as reach):
                    scope.reaches[name] = reach
                case ops.Bind(name=name, element=element):
                    scope.ranges[name] = integer_range(element)
        return scope

    def within(self, axes: Iterable[Axis]) -> "Scope":
        scope = Scope(self.unit, self.bounds, self.ranges)
        for axis in axes:
            scope.bounds[axis.name] = axis.extent
            scope.ranges.pop(axis.name, None)
        return scope

    def _range(self, name: str) -> Interval:
        if name not in self.ranges:
            if name in self.bounds:
                self.ranges[name] = 0, max(self.interval(self.bounds[name])[1] - 1, 0)
            else:
                self.ranges[name] = self.unit.host_range(name) or UNBOUNDED
        return self.ranges[name]

    def interval(self, index: Index) -> Interval:
        return interval(index, self._range, self._intervals)

    def is_nonnegative(self, index: Index) -> bool:
        """Whether that can be proved for every launch, with no guard."""
        if index not in self._signs:
            self._signs[index] = proves_nonnegative(index, self.interval, self._variables_in)
        return self._signs[index]

    def _variables_in(self, index: Index) -> Iterator[Variable]:
        names = filter(index.symbols.__contains__, reversed(self.bounds))
        return (Variable(name, (Index.of(0),), (self.bounds[name] - 1,)) for name in names)

    def needed(self, limits: Iterable[Index]) -> tuple[Index, ...]:
        """The limits that are not always true, simplified."""
        simple = dict.fromkeys(map(self.simplify, limits))
        return tuple(limit for limit in simple if not self.is_nonnegative(limit))

    def simplify(self, index: Index) -> Index:
        """Folds what the ranges decide, and joins `x % d + d * (x // d)` back into `x`."""
        if index not in self._simplest:
            self._simplest[index] = self._recombine(index.rewrite(self._simplify_atom))
        return self._simplest[index]

    def _recombine(self, index: Index) -> Index:
        atoms = _operators(index)
        for atom in sorted((atom for atom in atoms if atom.op == "mod"), key=lambda atom: (-len(atom), atom)):
            dividend, divisor = atom.args
            quotient = dividend // divisor
            parts = _operators(quotient) - _operators(dividend)
            if atoms.isdisjoint(parts):
                continue
            expanded = index.rewrite({atom: dividend - divisor * quotient}.get)
            if _operators(expanded).isdisjoint(parts) and self.unit.holds(at_least(divisor, 1)):
                return self._recombine(expanded)
        return index

    def _simplify_atom(self, atom: Atom) -> Index | None:
        if atom not in self._simplified:
            result = self._fold(atom.op, [self.simplify(arg) for arg in atom.args]) if atom.op else atom.as_index
            low, high = self.interval(result)
            result = Index.of(int(low)) if low == high else result
            self._simplified[atom] = None if result.atom == atom else result
        return self._simplified[atom]

    def _fold(self, op: str, args: list[Index]) -> Index:
        if op in ("min", "max"):
            for smaller, larger in (args, args[::-1]):
                if self.is_nonnegative(larger - smaller):
                    return smaller if op == "min" else larger
        if op == "nonneg" and self.is_nonnegative(args[0]):
            return Index.of(1)
        if op not in ("div", "mod"):
            return call(op, *args)
        dividend, divisor = args
        if self.is_nonnegative(dividend) and self.is_nonnegative(divisor - 1 - dividend):
            return dividend if op == "mod" else Index.of(0)
        if (constant := divisor.constant) and constant > 0:
            # A part that stays below some factor of the divisor cannot carry into the quotient.
            factors = {math.gcd(constant, factor) for monomial, factor in dividend.terms.items() if monomial}
            for factor in sorted((factors | {constant}) - {1}, reverse=True):
                small = Index({m: f if m else f % factor for m, f in dividend.terms.items() if f % factor})
                low, high = self.interval(small)
                if small != 0 and low // factor == high // factor:
                    small -= int(low // factor) * factor
                    coarse = self._fold(op, [(dividend - small) // factor, Index.of(constant // factor)])
                    return coarse if op == "div" else coarse * factor + small
        return call(op, *args)

    def split_host(self, index: Index) -> dict[Monomial, Index]:
        """`index` as a sum of products of device atoms, each with a coefficient that the host can compute."""
        parts: dict[Monomial, dict[Monomial, int]] = {}
        for monomial, factor in index.terms.items():
            device = tuple(atom for atom in monomial if not self.unit.on_host(atom))
            parts.setdefault(device, {})[tuple(atom for atom in monomial if atom not in device)] = factor
        return {device: Index(terms) for device, terms in parts.items()}

    def span(self, index: Index) -> tuple[Index, Index] | None:
        """The least and the greatest value, for the host, of a sum of multiples of bounded names."""
        parts = self.split_host(index)
        low = high = parts.pop((), Index.of(0))
        for (name, *others), factor in parts.items():
            if others or name not in self.bounds or not self.unit.on_host(self.bounds[name]):
                return None
            last = self.bounds[name] - 1
            low, high = low + minimum(factor, 0) * last, high + maximum(factor, 0) * last
        return self.simplify(low), self.simplify(high)

    def divides(self, divisor: int, *indices: Index) -> bool:
        """Whether all of `indices` are always multiples of `divisor`. May add guards."""
        if divisor == 1:
            return True
        coefficients = [c for index in indices for c in self.split_host(_congruent(index, divisor)).values()]
        return self.unit.holds(*dict.fromkeys(equal(coefficient % divisor, 0) for coefficient in coefficients))

    def fits_i32(self, index: Index) -> bool:
        """Whether the formula is within the range of an i32 in every launch. May add a guard."""
        low, high = self.interval(index)
        if low >= -(2**31) and high < 2**31:
            return True
        # Rounding the constant up lets the formulas of an unrolled loop share one guard.
        slack = 1 << max(abs(index.offset).bit_length(), 16)
        return self.unit.holds(at_least(2**31 - 1 - slack, self.magnitude(index - index.offset)))

    def magnitude(self, index: IndexLike) -> Index:
        """A formula for the host that is at least `abs(index)`."""
        terms = Index.of(index).terms.items()
        return total(product(map(self._atom_magnitude, monomial)) * abs(factor) for monomial, factor in terms)

    def _atom_magnitude(self, atom: Atom) -> Index:
        if atom not in self._magnitudes:
            self._magnitudes[atom] = self._bound_atom(atom)
        return self._magnitudes[atom]

    def _bound_atom(self, atom: Atom) -> Index:
        low, high = self.interval(atom.as_index)
        reach = max(-low, high)
        if reach < 2**16:
            return Index.of(int(reach))
        if self.unit.on_host(atom):
            return atom.as_index if low >= 0 else maximum(atom.as_index, -atom.as_index)
        if atom in self.reaches:
            return self.reaches[atom]
        if not atom.op:
            return self.magnitude(self.bounds[atom]) if atom in self.bounds else Index.of(int(min(reach, 2**63)))
        left, right = map(self.magnitude, atom.args)
        match atom.op:
            case "div" if self.unit.on_host(atom.args[1]):
                return left // maximum(atom.args[1], -atom.args[1]) + 1
            case "div" | "shr":
                return left
            case "mod":
                return right
            case "min" | "max":
                return maximum(left, right)
            case "shl":
                return call("shl", left, call("min", right, 63))
        return 2 * maximum(left, right)


def _congruent(index: Index, modulus: int) -> Index:
    """Equal to `index` modulo `modulus`, with the remainders that make no difference to that unwrapped."""
    parts = []
    for monomial, factor in index.terms.items():
        divisor = monomial[0].args[1].constant if len(monomial) == 1 and monomial[0].op == "mod" else None
        unwrap = divisor and divisor * factor % modulus == 0 and factor % modulus
        parts.append(_congruent(monomial[0].args[0] * factor, modulus) if unwrap else Index({monomial: factor}))
    return total(parts)


def _operators(index: Index) -> set[Atom]:
    """The formula's outermost atoms that are not symbols."""
    return {atom for monomial in index.terms for atom in monomial if atom.op}
