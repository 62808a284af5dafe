"""The one index representation: integer polynomials over symbols and a few operators.

Shapes, subscripts, addresses, bounds, guards and launch arguments are all an `Index`. It is always in normal
form, so equal formulas compare equal and `a - b` cancels. It prints, and `Index.parse` reads that back.
Arithmetic is exact, `//` and `%` floor, and a zero divisor gives 0. A truth value is 0 or 1.

Names that the compiler makes contain a dot, so they never meet a user's.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from typing import Any

from tilekernel.core.caching import cached_property

_SHIFT_LIMIT = 64

# Each works on Python integers and on NumPy arrays, `bit_length` apart, which only the host evaluates.
OPERATORS: dict[str, Callable[..., Any]] = {
    "div": lambda a, b: a // (b + (b == 0)) * (b != 0),
    "mod": lambda a, b: a % (b + (b == 0)),
    "min": lambda a, b: b + (a - b) * (a < b),
    "max": lambda a, b: b + (a - b) * (a > b),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: (a << b % _SHIFT_LIMIT) * (b >= 0) * (b < _SHIFT_LIMIT),
    "shr": lambda a, b: a >> (_SHIFT_LIMIT - 1 + (b - _SHIFT_LIMIT + 1) * (b >= 0) * (b < _SHIFT_LIMIT)),
    "nonneg": lambda a: (a >= 0) * 1,
    "zero": lambda a: (a == 0) * 1,
    "bit_length": lambda a: int(a).bit_length(),
}
_UNARY = ("nonneg", "zero", "bit_length")


class Atom(str):
    """A factor of a term: a symbol (`op` is empty) or an operator's result. It is its own printed form."""

    op: str
    args: tuple[Index, ...]
    symbols: frozenset[str]

    @staticmethod
    def of(op: str, args: tuple[Index, ...], name: str = "") -> Atom:
        atom = Atom(f"{op}({', '.join(map(str, args))})" if op else name)
        atom.op, atom.args = op, args
        atom.symbols = frozenset().union(*(arg.symbols for arg in args)) if op else frozenset((name,))
        return atom

    @cached_property
    def as_index(self) -> Index:
        return Index({(self,): 1})


Monomial = tuple[Atom, ...]


class Index:
    """A sum of terms, each an integer times a product of atoms. Immutable."""

    __slots__ = ("_hash", "_symbols", "_text", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {m: factor for m, factor in terms.items() if factor} if 0 in terms.values() else dict(terms)
        self._hash: int | None = None
        self._text: str | None = None
        self._symbols: frozenset[str] | None = None

    @staticmethod
    def of(value: IndexLike) -> Index:
        return value if isinstance(value, Index) else _constant(int(value))

    @staticmethod
    def parse(text: str) -> Index:
        """Reads what `str` prints. Raises `ValueError` on anything else."""
        return _parse(text)

    @property
    def constant(self) -> int | None:
        """The value, if it depends on nothing."""
        return self.offset if len(self.terms) == (() in self.terms) else None

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is exactly one."""
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def symbols(self) -> frozenset[str]:
        if self._symbols is None:
            self._symbols = frozenset().union(*(atom.symbols for monomial in self.terms for atom in monomial))
        return self._symbols

    def atoms(self) -> Iterator[Atom]:
        """Every atom, nested ones before those that hold them."""
        for atom in dict.fromkeys(atom for monomial in self.terms for atom in monomial):
            for arg in atom.args:
                yield from arg.atoms()
            yield atom

    def coefficient(self, name: str) -> Index | None:
        """How much this grows with each step of `name`; `None` if it is not linear in it."""
        slope: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            uses = [atom for atom in monomial if name in atom.symbols]
            if uses == [name]:
                slope[tuple(atom for atom in monomial if atom != name)] = factor
            elif uses:
                return None
        return Index(slope)

    def rewrite(self, rule: Callable[[Atom], IndexLike | None]) -> Index:
        """Replaces each outermost atom by what `rule` gives for it; `None` keeps it."""
        replaced = {atom: value for atom in set().union(*self.terms) if (value := rule(atom)) is not None}
        if not replaced:
            return self
        terms: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            if replaced.keys().isdisjoint(monomial):
                terms[monomial] = terms.get(monomial, 0) + factor
                continue
            term = reduce(operator.mul, [Index.of(replaced.get(atom, atom.as_index)) for atom in monomial])
            for key, part in term.terms.items():
                terms[key] = terms.get(key, 0) + part * factor
        return Index(terms)

    def substitute(self, values: Mapping[str, IndexLike]) -> Index:
        names = values.keys()

        def rule(atom: Atom) -> IndexLike | None:
            if not atom.op:
                return values.get(atom)
            if names.isdisjoint(atom.symbols):
                return None
            return call(atom.op, *[arg.substitute(values) for arg in atom.args])

        return self if names.isdisjoint(self.symbols) else self.rewrite(rule)

    def evaluate(self, values: Mapping[str, Any], known: dict[str, Any] | None = None) -> Any:
        """The value, given an integer or a NumPy array for each symbol. `known` shares work between calls."""
        known = {} if known is None else known
        result: Any = 0
        for monomial, factor in self.terms.items():
            term: Any = factor
            for atom in monomial:
                if atom.op and atom not in known:
                    known[atom] = OPERATORS[atom.op](*(arg.evaluate(values, known) for arg in atom.args))
                term = term * (known[atom] if atom.op else values[atom])
            result = result + term
        return result

    def __add__(self, other: IndexLike) -> Index:
        if not (added := Index.of(other).terms):
            return self
        terms = dict(self.terms)
        for monomial, factor in added.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Index(terms)

    def __mul__(self, other: IndexLike) -> Index:
        if not isinstance(other, Index):
            return Index({monomial: factor * int(other) for monomial, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right)) if left and right else left or right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Index(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: IndexLike) -> Index:
        if not (taken := Index.of(other).terms):
            return self
        terms = dict(self.terms)
        for monomial, factor in taken.items():
            terms[monomial] = terms.get(monomial, 0) - factor
        return Index(terms)

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, other: IndexLike) -> Index:
        return call("div", self, other)

    def __mod__(self, other: IndexLike) -> Index:
        return call("mod", self, other)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.constant == other
        return isinstance(other, Index) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()) if self.constant is None else self.constant)
        return self._hash

    def __str__(self) -> str:
        if self._text is None:
            text = ""
            for monomial, factor in sorted(self.terms.items(), key=lambda t: (not t[0], t[1] < 0, t[0])):
                factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + list(monomial)
                text += (" - " if factor < 0 else " + ") + "*".join(factors)
            self._text = ("-" if text.startswith(" -") else "") + text[3:] or "0"
        return self._text

    def __repr__(self) -> str:
        return f"Index.parse({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Index.parse, (str(self),)


IndexLike = Index | int


@lru_cache(maxsize=1 << 12)
def _constant(value: int) -> Index:
    return Index({(): value})


@lru_cache(maxsize=1 << 12)
def symbol(name: str) -> Index:
    return Atom.of("", (), name).as_index


def call(op: str, *operands: IndexLike) -> Index:
    """Applies one of `OPERATORS`, folding what needs no knowledge of the symbols."""
    return _call(op, *map(Index.of, operands))


@lru_cache(maxsize=1 << 14)
def _call(op: str, *args: Index) -> Index:
    constants = [arg.constant for arg in args]
    if None not in constants:
        return Index.of(OPERATORS[op](*constants))
    right = constants[-1]
    if op in ("div", "mod"):
        if right is not None:
            return _divide(args[0], right)[op == "mod"]
        if args[0] == 0:
            return args[0]
    elif op in ("min", "max"):
        if (gap := (args[0] - args[1]).constant) is not None:
            return args[(gap > 0) == (op == "min")]
    elif op in ("shl", "shr"):
        if right is not None and 0 <= right < _SHIFT_LIMIT:
            return args[0] * (1 << right) if op == "shl" else args[0] // (1 << right)
    elif op in ("or", "xor") and 0 in constants:
        return args[0] + args[1]
    elif op == "and" and right is not None and right >= 0 and right & (right + 1) == 0:
        return args[0] % (right + 1)
    elif op == "nonneg" and (common := math.gcd(*(f for m, f in args[0].terms.items() if m))) > 1:
        args = (args[0] // common,)
    elif op == "zero" and args[0].terms[max(args[0].terms)] < 0:
        args = (-args[0],)
    return Atom.of(op, args).as_index


def _divide(dividend: Index, divisor: int) -> tuple[Index, Index]:
    """Quotient and remainder by a constant, with every multiple of it taken out of the operator."""
    if divisor == 0:
        return Index.of(0), Index.of(0)
    if divisor < 0:
        quotient, remainder = _divide(-dividend, -divisor)
        return quotient, -remainder
    whole = Index({m: f // divisor for m, f in dividend.terms.items() if not m or f % divisor == 0})
    rest = dividend - whole * divisor
    if rest.constant is not None:
        return whole, rest
    common = math.gcd(divisor, *(f for m, f in rest.terms.items() if m))
    if common > 1:
        quotient, remainder = _divide(Index({m: f // common for m, f in rest.terms.items()}), divisor // common)
        return whole + quotient, remainder * common + rest.offset % common
    quotient, remainder = (Atom.of(op, (rest, Index.of(divisor))).as_index for op in ("div", "mod"))
    inner = rest.atom
    if inner and inner.op in ("div", "mod") and (first := inner.args[1].constant):
        if inner.op == "div":
            quotient = inner.args[0] // (first * divisor)
        elif first % divisor == 0:
            quotient, remainder = inner.args[0] // divisor % (first // divisor), inner.args[0] % divisor
    return whole + quotient, remainder


def total(parts: Iterable[IndexLike]) -> Index:
    terms: dict[Monomial, int] = {}
    for part in parts:
        for monomial, factor in Index.of(part).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return Index(terms)


def product(parts: Iterable[IndexLike]) -> Index:
    """Also the conjunction of truth values."""
    return reduce(lambda a, b: a * b, parts, Index.of(1))


def minimum(a: IndexLike, b: IndexLike) -> Index:
    return call("min", a, b)


def maximum(a: IndexLike, b: IndexLike) -> Index:
    return call("max", a, b)


def ceildiv(a: IndexLike, b: IndexLike) -> Index:
    divisor = Index.of(b).constant
    return (Index.of(a) + divisor - 1) // b if divisor and divisor > 0 else -(-Index.of(a) // b)


def at_least(a: IndexLike, b: IndexLike) -> Index:
    """1 where `a >= b`, else 0."""
    return call("nonneg", Index.of(a) - b)


def equal(a: IndexLike, b: IndexLike) -> Index:
    return call("zero", Index.of(a) - b)


def select(truth: Index, then: IndexLike, otherwise: IndexLike) -> Index:
    return truth * (Index.of(then) - otherwise) + otherwise


_TOKEN = re.compile(r"\d+|[^\W\d][\w.]*|\S")


@lru_cache(maxsize=1 << 14)
def _parse(text: str) -> Index:
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def take(token: str) -> bool:
        return tokens[-1] == token and bool(tokens.pop())

    def factor() -> Index:
        token = tokens.pop()
        if token.isdecimal():
            return Index.of(int(token))
        if not re.match(r"\w", token):
            raise ValueError(f"malformed index formula {text!r}")
        if not take("("):
            return symbol(token)
        args = [terms()]
        while take(","):
            args.append(terms())
        if not take(")") or token not in OPERATORS or len(args) != (1 if token in _UNARY else 2):
            raise ValueError(f"malformed call of {token!r} in index formula {text!r}")
        return call(token, *args)

    def terms() -> Index:
        parts, sign = [], -1 if take("-") else 1
        while sign:
            term = factor() * sign
            while take("*"):
                term = term * factor()
            parts.append(term)
            sign = 1 if take("+") else -1 if take("-") else 0
        return total(parts)

    result = terms()
    if tokens != [""]:
        raise ValueError(f"malformed index formula {text!r}")
    return result
