"""A kernel's index formulas, as the nodes that `c/formulas.h` evaluates."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from tilekernel.core.index import Atom, Index, Monomial, minimum, total
from tilekernel.core.records import Abbreviation
from tilekernel.runtime.bounds import witnesses_of

_DIGIT_BITS = 30  # a node holds an `int`, so a larger constant is built from digits


class Nodes:
    """Equal nodes are stored once."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[str, int, int], int] = {}
        self.constant(0)  # so that no kernel's table is empty

    def node(self, op: str, left: int, right: int = 0) -> int:
        return self.numbers.setdefault((f"TK_{op.upper()}", left, right), len(self.numbers))

    def constant(self, value: int) -> int:
        if abs(value) <= 1 << _DIGIT_BITS:
            return self.node("constant", value)
        high, low = divmod(value, 1 << _DIGIT_BITS)
        shifted = self.node("mul", self.constant(high), self.constant(1 << _DIGIT_BITS))
        return self.node("add", shifted, self.constant(low))

    def fold(self, op: str, operands: Sequence[int]) -> int:
        """As a balanced tree, since evaluation recurses."""
        if len(operands) == 1:
            return operands[0]
        half = len(operands) // 2
        return self.node(op, self.fold(op, operands[:half]), self.fold(op, operands[half:]))


class Scope:
    """Turns formulas into nodes, given the node of each name."""

    def __init__(self, nodes: Nodes, names: Mapping[str, int], abbreviations: Sequence[Abbreviation] = ()) -> None:
        self.nodes, self._known = nodes, dict(names)
        for each in abbreviations:
            self._known[each.name] = self.formula(each.value)

    def formula(self, index: Index) -> int:
        terms = [self._term(monomial, factor) for monomial, factor in sorted(index.terms.items())]
        return self.nodes.fold("add", terms) if terms else self.nodes.constant(0)

    def _term(self, monomial: Monomial, factor: int) -> int:
        factors = [self.atom(atom) for atom in monomial]
        return self.nodes.fold("mul", factors if factors and factor == 1 else [self.nodes.constant(factor), *factors])

    def atom(self, atom: Atom) -> int:
        if atom.op and atom not in self._known:
            self._known[atom] = self.nodes.node(atom.op, *map(self.formula, atom.args))
        return self._known[atom]


class BoxScope(Scope):
    """For formulas over `axes` too, which are bounded by intervals.

    Python fills the sizes in first, which turns `N * i - i` into one term. Here that is written `(N - 1) * i`.
    """

    def __init__(self, nodes: Nodes, names: Mapping[str, int], axes: Sequence[str]) -> None:
        super().__init__(nodes, {**names, **{name: nodes.node("position", n) for n, name in enumerate(axes)}})
        self._axes = set(axes)

    def formula(self, index: Index) -> int:
        if self._axes.isdisjoint(index.symbols):
            return super().formula(index)
        parts = _collected(index, self._axes).items()
        terms = [self.nodes.fold("mul", [self.formula(factor), *map(self.atom, atoms)]) for atoms, factor in parts]
        return self.nodes.fold("add", terms)

    def witnesses(self, margin: Index, where: Sequence[Index]) -> list[int]:
        """Those of Python, and the like for divisors that only a call makes constant."""
        found = list(dict.fromkeys(witnesses_of(margin, where)))
        found += [each for witness in found for each in _without_quotients_by_sizes(witness, self._axes)]
        return list(map(self.formula, found))


def _collected(index: Index, axes: Collection[str]) -> dict[Monomial, Index]:
    """The factor of each product of atoms that depend on `axes`."""
    factors: dict[Monomial, dict[Monomial, int]] = defaultdict(dict)
    for monomial, factor in sorted(index.terms.items()):
        moving = tuple(atom for atom in monomial if not atom.symbols.isdisjoint(axes))
        factors[moving][tuple(atom for atom in monomial if atom not in moving)] = factor
    return {moving: Index(terms) for moving, terms in factors.items()}


def _without_quotients_by_sizes(margin: Index, axes: Collection[str]) -> list[Index]:
    """For each such divisor `d`, what is negative if `margin` is or `d < 1`, with `a // d` as `(a - a % d) / d`."""
    cancelled: dict[Index, list[Index]] = defaultdict(list)
    for monomial, factor in _collected(margin, axes).items():
        if len(monomial) == 1 and monomial[0].op == "div":
            dividend, divisor = monomial[0].args
            if divisor.symbols and divisor.symbols.isdisjoint(axes):
                cancelled[divisor].append(factor * (dividend - dividend % divisor - monomial[0].as_index * divisor))
    return [minimum(margin * d + total(parts) + d - 1, d - 1) for d, parts in cancelled.items()]
