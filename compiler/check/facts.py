"""What is known about a kernel's symbols, what follows from that, and what is left for the launch to check."""

import math

from tilekernel.compiler.check import formulas
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Atom, Index, at_least, ceildiv, equal, maximum, symbol
from tilekernel.core.intervals import UNBOUNDED, Interval, interval
from tilekernel.core.proofs import Variable, proves_nonnegative
from tilekernel.core.records import BoundsCheck, Requirement

_REAL_EXTENT = 1 << 48  # no size or count of iterations is larger
_I64 = -(1 << 63), (1 << 63) - 1
_SMALL_FORMULA = 16  # terms; a proof is not worth the time on a larger one


class Facts:
    def __init__(self) -> None:
        self.requirements: dict[Index, Requirement] = {}
        self.bounds: list[BoundsCheck] = []
        self._launch_symbols: set[str] = set()
        self._reach: dict[str, Interval] = {}  # of the symbols that data can take to the ends of their types
        self._walks: dict[str, Index] = {}  # such a loop variable, as its start and a number of steps
        self._intervals: dict[str, Interval] = {}
        self._variables: dict[str, tuple[int, Variable]] = {}  # each with its place in the order of declaration
        self._declarations = 0
        self._least: dict[Index, int] = {}  # for formulas with no constant term
        self._rewrites: dict[str, Index] = {}  # `K` to `32*K`, after `require K % 32 == 0`

    def add_size(self, name: str) -> None:
        self._launch_symbols.add(name)
        self._intervals[name] = 0, math.inf

    def add_integer(self, name: str, element: Element, at_launch: bool = False) -> None:
        """A scalar parameter, a `let` or a gather."""
        values = (Element.I64 if element is Element.U64 else element).integers
        self._intervals[name] = self._reach[name] = values.start, values.stop - 1
        if at_launch:
            self._launch_symbols.add(name)

    def add_axis(self, name: str, extent: Index | None) -> None:
        """Replaces what was known of an earlier statement's axis of that name. The extent may come later."""
        self._add_variable(name, (Index.of(0),), () if extent is None else (extent - 1,))

    def add_range(self, name: str, start: Index, stop: Index | None, step: Index, count: Index) -> None:
        """`stop` is `None` if the range has a u64 for a bound, so that its variable may wrap."""
        last = () if step.constant is None else (start + (count - 1) * step,)
        if stop is None or self.may_wrap(start) or self.may_wrap(stop - start):
            self._add_variable(name, (), ())
        elif self.is_nonnegative(step):
            self._add_variable(name, (start,), (stop - 1, *last))
        elif self.is_nonnegative(-step):
            self._add_variable(name, (stop + 1, *last), (start,))
        else:
            self._add_variable(name, (), ())
        if self._has_data(start) or self._has_data(step):
            ends = _I64 if stop is None else (*interval(start, self._real), *interval(stop, self._real))
            low, high = self._intervals[name]
            self._reach[name] = max(low, min(ends), _I64[0]), min(high, max(ends), _I64[1])
            if self.may_wrap(start) or (stop is not None and self.may_wrap(stop)):
                self._reach[name] = _I64
            self._walks[name] = start + step * symbol(f"{name}.steps")

    def _add_variable(self, name: str, lows: tuple[Index, ...], highs: tuple[Index, ...]) -> None:
        low = max((self._interval(bound)[0] for bound in lows), default=-math.inf)
        high = min((self._interval(bound)[1] for bound in highs), default=math.inf)
        self._intervals[name] = low, max(low, high)
        self._declarations += 1
        variable = Variable(name, tuple(filter(_is_small, lows)), tuple(filter(_is_small, highs)))
        self._variables[name] = self._declarations, variable

    def known_at_launch(self, *indices: Index) -> bool:
        return all(index.symbols <= self._launch_symbols for index in indices)

    def require(self, condition: Index, message: str, span: Span) -> None:
        """Has the launch check that `condition` is non-zero. What is checked afterwards may rely on it."""
        if condition == 0 or self._interval(condition) == (0, 0):
            raise CompileError(message, span)
        if condition.constant is not None:
            return
        self.requirements.setdefault(condition, Requirement(condition, message, span))
        if len(condition.terms) == 1:
            for atom in next(iter(condition.terms)):
                if atom.op == "nonneg":
                    self._learn_nonnegative(atom.args[0])
                elif atom.op == "zero":
                    self._learn_zero(atom.args[0])

    def require_nonnegative(self, index: Index, message: str, span: Span) -> None:
        if not self.is_nonnegative(index):
            self.require(at_least(index, 0), message, span)

    def require_equal(self, a: Index, b: Index, message: str, span: Span) -> None:
        if self.are_equal(a, b):
            return
        if not self.known_at_launch(a - b):
            raise CompileError(f"{message}; a window, `lo:+n`, has a length that is known beforehand", span)
        self.require(equal(a, b), message, span)

    def _learn_nonnegative(self, index: Index) -> None:
        varying = index - index.offset
        self._least[varying] = max(-index.offset, self._least.get(varying, -index.offset))

    def _learn_zero(self, index: Index) -> None:
        self._learn_nonnegative(index)
        self._learn_nonnegative(-index)
        if (atom := index.atom) and atom.op == "mod" and (divisor := atom.args[1].constant):
            name = atom.args[0].atom
            if name and not name.op:
                known = self._rewrites.get(name, symbol(name)).terms[(name,)]
                if (multiple := math.lcm(known, divisor)) in Element.I64.integers:
                    self._rewrites[name] = symbol(name) * multiple

    def are_equal(self, a: Index, b: Index) -> bool:
        return a == b or (self.is_nonnegative(a - b) and self.is_nonnegative(b - a))

    def at_least_zero(self, index: Index) -> Index:
        return index if self.is_nonnegative(index) else maximum(index, 0)

    def count(self, start: Index, stop: Index, step: Index) -> Index:
        """The length of Python's `range`; 0 for a step of 0."""
        count = ceildiv(start - stop, -step) if (step.constant or 0) < 0 else ceildiv(stop - start, step)
        forwards = self.is_nonnegative(step) and self.is_nonnegative(stop - start)
        return count if forwards else self.at_least_zero(count)

    def is_nonnegative(self, index: Index) -> bool:
        """Whether `index >= 0` can be shown, also where the device works it out in 64 bits."""
        if index.constant is not None:
            return index.constant >= 0
        if self.may_wrap(index):
            return False
        return proves_nonnegative(index, self._interval, self._variables_in, self._is_required)

    def _variables_in(self, index: Index) -> list[Variable]:
        found = [self._variables[name] for name in index.symbols if name in self._variables] if _is_small(index) else []
        return [variable for _, variable in sorted(found, reverse=True)]

    def _is_required(self, index: Index) -> bool:
        """Whether `index >= 0` follows from what the launch checks."""
        if self._least.get(index - index.offset, -math.inf) + index.offset >= 0:
            return True
        rewritable = any(name in self._rewrites for name in index.symbols) and _is_small(index)
        return rewritable and self._interval(index.substitute(self._rewrites))[0] >= 0

    def _interval(self, index: Index) -> Interval:
        return interval(index, lambda name: self._intervals.get(name, UNBOUNDED))

    def overflows_inside(self, index: Index) -> bool:
        """Whether an operator on data could go wrong on the device, where the same operation as written would not.

        A formula holds `a < b` as a test of `b - a - 1`, and `ceildiv(a, 4)` as `(a + 3) // 4`.
        """
        return self._has_data(index) and any(map(self._overflows, index.atoms()))

    def _overflows(self, atom: Atom) -> bool:
        if not atom.op or self.known_at_launch(*atom.args) or not self.may_wrap(atom.as_index):
            return False
        if atom.symbols.isdisjoint(self._variables):
            return True
        # Passes make much of a formula in a loop's variable, such as `min(64, hi - k)` or `(k - lo) // 64`.
        return atom.op in ("nonneg", "div", "mod") and self.may_wrap(atom.as_index.substitute(self._walks))

    def may_wrap(self, index: Index) -> bool:
        """Whether data could overflow 64 bits in it. A proof in exact arithmetic then says nothing of the device."""
        if not self._has_data(index):
            return False
        parts = [index, *(arg for atom in index.atoms() for arg in atom.args)]
        return any(low < _I64[0] or high > _I64[1] for low, high in (interval(part, self._real) for part in parts))

    def _has_data(self, index: Index) -> bool:
        return any(name in self._reach for name in index.symbols)

    def _real(self, name: str) -> Interval:
        """The values that a symbol can have in a run that ends."""
        low, high = self._intervals.get(name, UNBOUNDED)
        return self._reach.get(name) or (max(low, -_REAL_EXTENT), min(high, _REAL_EXTENT))


def _is_small(index: Index) -> bool:
    return len(index.terms) <= _SMALL_FORMULA and formulas.within_limits(index)
