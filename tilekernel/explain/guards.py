"""A variant's guards in words. They are many and overlap, so those of a kind are merged and implied ones left out."""

import math
from collections.abc import Iterable, Iterator

from tilekernel.core import launch_facts
from tilekernel.core.index import Atom, Index, product, symbol
from tilekernel.core.records import Interface
from tilekernel.core.spelling import counted, listed

_HUGE = 1 << 21  # an upper bound from here on is a limit of the hardware, not a choice
_LONGEST = 110  # characters of a formula that anyone would read
_INFIX = {"div": "//", "mod": "%", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}


def describe_guards(guards: Iterable[Index], interface: Interface) -> list[str]:
    conditions = _Conditions(interface)
    for guard in guards:
        conditions.add(guard)
    return list(conditions.sentences()) or ["the arguments are any that the kernel accepts"]


def _factors(truth: Index) -> tuple[Atom, ...]:
    """The parts of a conjunction; none if it is something else."""
    monomial = next(iter(truth.terms), ())
    return monomial if len(truth.terms) == 1 and all(atom.op in ("zero", "nonneg") for atom in monomial) else ()


class _Conditions:
    def __init__(self, interface: Interface) -> None:
        self.tensors = {p.name: p for p in interface.parameters if p.shape is not None}
        self.sizes = interface.sizes
        self.equal: dict[str, Index] = {}
        self.multiples: dict[str, int] = {}
        self.least: dict[Index, int] = {}
        self.most: dict[Index, int] = {}
        self.others: list[Index] = []
        self.limits = 0

    def add(self, truth: Index) -> None:
        factors = _factors(truth)
        for factor in factors:
            (self._add_zero if factor.op == "zero" else self._add_nonnegative)(factor.args[0])
        if not factors:
            self.others.append(truth)

    def _add_zero(self, value: Index) -> None:
        monomial = next(iter(value.terms))
        atom = monomial[0] if len(value.terms) == len(monomial) == 1 else None
        names = sorted((n for n in value.symbols if value.coefficient(n) in (1, -1)), key=lambda n: ".stride" not in n)
        if atom and atom.op == "nonneg":
            self._add_nonnegative(-atom.args[0] - 1)
        elif atom and atom.op == "mod" and (of := atom.args[0].atom) and not of.op and atom.args[1].constant:
            self.multiples[of] = math.lcm(self.multiples.get(of, 1), atom.args[1].offset)
        elif names and names[0] not in self.equal and (".stride" in names[0] or len(value.symbols) == 1):
            self.equal[names[0]] = symbol(names[0]) - value * (value.coefficient(names[0]) or 1)
        else:
            self.others.append(Atom.of("zero", (value,)).as_index)

    def _add_nonnegative(self, value: Index) -> None:
        varying = value - value.offset
        signs = {factor > 0 for factor in varying.terms.values()}
        if value.offset >= _HUGE and not _is_cost(value) and (signs != {False} or not self._is_plain(varying)):
            self.limits += 1
        elif signs == {True}:
            self.least[varying] = max(self.least.get(varying, -value.offset), -value.offset)
        elif signs == {False}:
            self.most[-varying] = min(self.most.get(-varying, value.offset), value.offset)
        else:
            self.others.append(Atom.of("nonneg", (value,)).as_index)

    @staticmethod
    def _is_plain(value: Index) -> bool:
        return not any(atom.op for atom in value.atoms())

    def sentences(self) -> Iterator[str]:
        yield from self._strides()
        yield from self._alignments()
        if self.equal.get(str(launch_facts.ALIASED)) == 0:
            yield "no written tensor overlaps another"
        for name, value in self.equal.items():
            if name.endswith(".memory") and value.constant is not None:
                yield f"{name.removesuffix('.memory')} is in {_memory(value.offset)} memory"
            elif name != str(launch_facts.ALIASED):
                yield f"{name} = {spell(value)}"
        texts = list(dict.fromkeys(filter(None, (*self._ranges(), *map(self._other, self.others)))))
        alternatives = [set(text.split(" or ")) for text in texts]
        yield from (text for text, own in zip(texts, alternatives) if not any(other < own for other in alternatives))
        if self.limits:
            yield f"offsets and counts fit in 32 bits and in the hardware's fields ({counted(self.limits, 'check')})"

    def _strides(self) -> Iterator[str]:
        dense = []
        for name, tensor in self.tensors.items():
            shape = tensor.shape or ()
            strides = [str(launch_facts.stride(name, axis)) for axis in range(len(shape))]
            if all(self.equal.get(stride) == product(shape[axis + 1 :]) for axis, stride in enumerate(strides)):
                dense.append(name)
                self.equal = {key: value for key, value in self.equal.items() if key not in strides}
        if dense:
            yield f"{listed(dense)} {'are' if dense[1:] else 'is'} dense and row-major"

    def _alignments(self) -> Iterator[str]:
        starts: dict[int, list[str]] = {}
        others: dict[int, list[str]] = {}
        for name, factor in self.multiples.items():
            tensor, _, fact = name.rpartition(".")
            if fact == "misalignment":
                starts.setdefault(self.tensors[tensor].type.nbytes(factor), []).append(tensor)
            else:
                others.setdefault(factor, []).append(name)
        for nbytes, names in starts.items():
            yield f"{listed(names)} start{'s' * (not names[1:])} at a multiple of {nbytes} bytes"
        for factor, names in others.items():
            yield f"{listed(names)} {'are multiples' if names[1:] else 'is a multiple'} of {factor}"

    def _ranges(self) -> Iterator[str]:
        for value in {**self.least, **self.most}:
            low, high = self.least.get(value), self.most.get(value)
            if low is not None and high is None and self._floor(value) >= low:
                continue
            if len(text := spell(value)) > _LONGEST:
                yield "the sizes lead to the same choice of tiles"
            elif low is None or high is None:
                yield f"{text} >= {low}" if high is None else f"{text} <= {high}"
            else:
                yield f"{text} = {low}" if low == high else f"{low} <= {text} <= {high}"

    def _floor(self, value: Index) -> int:
        """What the lower bounds of single sizes imply, for a formula that grows with them."""
        grows = all(
            atom.op in ("", "div") and (not atom.op or atom.args[1].constant) and _is_growing(atom.args[:1])
            for atom in value.atoms()
        )
        if not grows or (value.atom and not value.atom.op) or not value.symbols <= set(self.sizes):
            return -(1 << 63)
        return int(value.evaluate({name: self.least.get(symbol(name), 0) for name in value.symbols}))

    def _other(self, truth: Index) -> str:
        if truth.substitute({name: symbol(name) * factor for name, factor in self.multiples.items()}) == 1:
            return ""
        atom = truth.atom
        if atom and atom.op == "zero" and (inner := atom.args[0].atom) and inner.op == "zero":
            excluded = inner.args[0]
            varying, value = excluded - excluded.offset, -excluded.offset
            if self.least.get(varying, -math.inf) > value or value % self.multiples.get(str(varying), 1):
                return ""
        if len(text := spell_truth(truth)) <= _LONGEST:
            return text
        if _is_cost(truth):
            return "the cost model prefers the same tile and split"
        return f"a longer condition on {listed(sorted(truth.symbols))}"


def _is_growing(values: Iterable[Index]) -> bool:
    return all(factor > 0 for value in values for monomial, factor in value.terms.items() if monomial)


def _is_cost(value: Index) -> bool:
    """Only a product's cost divides by the number of units."""
    return any(atom.op == "div" and atom.args[1] == launch_facts.UNITS for atom in value.atoms())


def _memory(kind: int) -> str:
    return launch_facts.Memory(kind).name.lower().replace("_", " ")


def spell_truth(truth: Index, negated: bool = False) -> str:
    factors = _factors(truth)
    if len(factors) != 1:
        parts = [spell_truth(factor.as_index, negated) for factor in factors]
        return (" or " if negated else " and ").join(parts) or f"{spell(truth)} {'=' if negated else '!='} 0"
    value = factors[0].args[0]
    if factors[0].op == "zero" and _factors(value):
        return spell_truth(value, not negated)
    if factors[0].op == "zero" and (atom := value.atom) and atom.op == "mod":
        dividend = atom.args[0] if _is_growing([atom.args[0]]) or not _is_growing([-atom.args[0]]) else -atom.args[0]
        return f"{spell(dividend)} is {'not ' * negated}a multiple of {spell(atom.args[1])}"
    left = Index({monomial: factor for monomial, factor in value.terms.items() if factor > 0})
    sign = {"zero": ("=", "!="), "nonneg": (">=", "<")}[factors[0].op][negated]
    return f"{spell(left)} {sign} {spell(left - value)}"


def spell(value: Index) -> str:
    """As the language would write it."""
    text = ""
    for monomial, factor in sorted(value.terms.items(), key=lambda term: (not term[0], term[1] < 0, term[0])):
        alone = len(monomial) == 1 and abs(factor) == 1 and (factor > 0 or len(value.terms) > 1)
        parts = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + [_spell_atom(a, alone) for a in monomial]
        text += (" - " if factor < 0 else " + ") + " * ".join(parts)
    return "-" * text.startswith(" -") + text[3:] or "0"


def _spell_atom(atom: Atom, alone: bool) -> str:
    if not atom.op:
        return "units" if atom.as_index == launch_facts.UNITS else str(atom)
    if atom.op in ("zero", "nonneg"):
        return f"({spell_truth(atom.as_index)})"
    if atom.op == "div" and (divisor := atom.args[1].constant) and atom.args[0].offset == divisor - 1:
        return f"ceildiv({spell(atom.args[0] - divisor + 1)}, {divisor})"
    if atom.op not in _INFIX:
        return f"{atom.op}({', '.join(map(spell, atom.args))})"
    left, right = (text if " " not in (text := spell(arg)) else f"({text})" for arg in atom.args)
    text = f"{left} {_INFIX[atom.op]} {right}"
    return text if alone and atom.op in ("div", "mod") else f"({text})"
